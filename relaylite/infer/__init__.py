"""Type inference: `solver` unifies, `checker` states the rules, `program` orders the globals."""

from relaylite.infer.kinds import check_kind
from relaylite.infer.program import infer_expr, infer_local, infer_module, infer_reachable

__all__ = ["check_kind", "infer_expr", "infer_local", "infer_module", "infer_reachable"]
