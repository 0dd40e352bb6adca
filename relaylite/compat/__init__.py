"""The compat layer."""
