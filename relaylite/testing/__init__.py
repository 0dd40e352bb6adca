"""Helpers for testing programs, passes and gradient rules, and classic networks to try them on."""

from relaylite.ir.features import count_ops
from relaylite.testing import (
    dcgan,
    densenet,
    dqn,
    inception_v3,
    layers,
    lstm,
    mlp,
    mobilenet,
    resnet,
    resnet_3d,
    squeezenet,
    synthetic,
    vgg,
)
from relaylite.testing.gradients import check_grad, rand
from relaylite.testing.nat import count, make_nat_expr, make_nat_value
from relaylite.testing.running import run_infer_type, run_opt_pass
from relaylite.testing.workloads import create_workload

__all__ = [
    "check_grad",
    "count",
    "count_ops",
    "create_workload",
    "dcgan",
    "densenet",
    "dqn",
    "inception_v3",
    "layers",
    "lstm",
    "make_nat_expr",
    "make_nat_value",
    "mlp",
    "mobilenet",
    "rand",
    "resnet",
    "resnet_3d",
    "run_infer_type",
    "run_opt_pass",
    "squeezenet",
    "synthetic",
    "vgg",
]
