"""The exceptions that Relax adds to the core's. All derive from `RelayError`."""

from relaylite.ir.errors import DiagnosticError, RelayError


class TypeMismatch(RelayError, TypeError, ValueError):
    """An expression has no type: its operands' dtypes, shapes or kinds do not fit."""


class InvalidArgument(RelayError, ValueError):
    """A pass, a loss, an optimizer or a trainer was given something that it cannot work with."""


class ScriptError(DiagnosticError):
    """A script is at fault. The message shows the line."""
