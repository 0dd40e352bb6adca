"""The passes, the pass manager and the derivative transforms."""

from relaylite import passes as _passes
from relaylite.infer import infer_local as InferTypeLocal
from relaylite.passes import *  # noqa: F403
from relaylite.passes import autodiff as _autodiff
from relaylite.passes.autodiff import *  # noqa: F403
from relaylite.patterns.partitioning import MergeComposite

__all__ = ["InferTypeLocal", "MergeComposite"]
__all__ += _passes.__all__
__all__ += _autodiff.__all__
