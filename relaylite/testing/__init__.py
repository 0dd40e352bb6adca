"""Helpers for testing programs, passes and gradient rules, and two small networks."""

from relaylite.ir.features import count_ops
from relaylite.testing import lstm, mlp
from relaylite.testing.gradients import check_grad, rand
from relaylite.testing.nat import count, make_nat_expr, make_nat_value
from relaylite.testing.running import run_infer_type, run_opt_pass
from relaylite.testing.workloads import create_workload

__all__ = [
    "check_grad",
    "count",
    "count_ops",
    "create_workload",
    "lstm",
    "make_nat_expr",
    "make_nat_value",
    "mlp",
    "rand",
    "run_infer_type",
    "run_opt_pass",
]
