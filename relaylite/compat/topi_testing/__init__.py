"""The NumPy references of `topi.testing`, which operator tests compare against.

They are written from the operators' definitions, apart from the code that they are used to check.
"""

from relaylite.compat.topi_testing import tensors, windows
from relaylite.compat.topi_testing.tensors import *  # noqa: F403
from relaylite.compat.topi_testing.windows import *  # noqa: F403

__all__ = [*tensors.__all__, *windows.__all__]
