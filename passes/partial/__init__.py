"""PartialEvaluate: runs now what can be run now, and emits the rest."""
