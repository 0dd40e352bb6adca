"""Two ways to run now what can be run now, and emit the rest.

`evaluator` is PartialEvaluate, with `source`, `values` and `unfolding`. `specialization` makes the
flat form, with `frames` and `static_values`; it follows functions and references, but no numbers.
"""
