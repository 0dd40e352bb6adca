"""The part of the vocabulary that emits code. Importing this fills the table."""

from relaylite.python.library import linear_algebra
from relaylite.python.table import (
    check_arguments,
    entries,
    entry_for,
    is_foreign,
    is_pure,
    unsupported,
)
from relaylite.python.vocabulary import elementwise, language, randomness, reductions, shapes

__all__ = [
    "check_arguments",
    "elementwise",
    "entries",
    "entry_for",
    "is_foreign",
    "is_pure",
    "language",
    "linear_algebra",
    "randomness",
    "reductions",
    "shapes",
    "unsupported",
]
