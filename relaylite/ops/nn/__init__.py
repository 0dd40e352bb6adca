"""The builders of the neural-network operators."""

from relaylite.ops.nn.activations import (
    dropout,
    dropout_raw,
    leaky_relu,
    log_softmax,
    relu,
    softmax,
)
from relaylite.ops.nn.linear import batch_flatten, batch_matmul, bias_add, dense, matmul

__all__ = [
    "batch_flatten",
    "batch_matmul",
    "bias_add",
    "dense",
    "dropout",
    "dropout_raw",
    "leaky_relu",
    "log_softmax",
    "matmul",
    "relu",
    "softmax",
]
