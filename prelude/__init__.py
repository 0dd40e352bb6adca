"""The prelude layer."""
