"""The part of the vocabulary that emits code. Importing this fills the table."""

from relaylite.python.library import arrays, derivatives, linear_algebra, sequences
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
    "arrays",
    "check_arguments",
    "derivatives",
    "elementwise",
    "entries",
    "entry_for",
    "is_foreign",
    "is_pure",
    "language",
    "linear_algebra",
    "randomness",
    "reductions",
    "sequences",
    "shapes",
    "unsupported",
]
