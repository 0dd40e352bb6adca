"""The part of the vocabulary that emits code.

Importing this fills the table, so whoever looks a function up does it through here.
"""

from relaylite.python.library import linear_algebra  # noqa: F401
from relaylite.python.table import check_arguments as check_arguments
from relaylite.python.table import entries as entries
from relaylite.python.table import entry_for as entry_for
from relaylite.python.table import is_foreign as is_foreign
from relaylite.python.table import is_pure as is_pure
from relaylite.python.table import unsupported as unsupported
from relaylite.python.vocabulary import (  # noqa: F401
    elementwise,
    language,
    randomness,
    reductions,
    shapes,
)
