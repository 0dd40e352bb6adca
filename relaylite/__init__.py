"""A Relay-style functional IR with automatic differentiation."""

from relaylite import _wiring, ops  # noqa: F401
from relaylite._version import __version__

__all__ = ["__version__"]
