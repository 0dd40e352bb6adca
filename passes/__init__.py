"""The passes layer."""
