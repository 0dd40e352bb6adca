"""The exceptions that relaylite raises for a user's mistake. All derive from `RelayError`."""

from relaylite.ir.span import Span


class RelayError(RuntimeError):
    """A program, a file or an argument is at fault. The message names the place and the cause."""


class DiagnosticError(RelayError):
    """A parse or type error. `span` is its place in the source, where one is known."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message)
        self.span = span


class OperandError(RelayError):
    """An operator refuses its operands or attributes. The catcher adds its name and place."""


class ExecutionError(RelayError):
    """A running program failed: no clause matched, an index was out of range, a limit was hit."""


class Raised(RelayError):
    """A program raised an error of its own. The executor adds the place, and makes it an
    `ExecutionError` that is also a `kind`."""

    def __init__(self, message: str, kind: type[Exception] | None = None) -> None:
        super().__init__(message)
        self.kind = kind


class UnsupportedError(RelayError, NotImplementedError):
    """A part of TVM that relaylite leaves out was used."""


class ArgumentError(RelayError, TypeError, ValueError):
    """A value given to a function does not have the type of its parameter."""
