"""The runtime/vm layer."""
