"""The builders of the neural-network operators."""

from relaylite.ops.nn.activations import (
    dropout,
    dropout_raw,
    leaky_relu,
    log_softmax,
    relu,
    softmax,
)
from relaylite.ops.nn.convolution import conv1d, conv2d, conv2d_backward_weight, conv2d_transpose
from relaylite.ops.nn.linear import batch_flatten, batch_matmul, bias_add, dense, matmul
from relaylite.ops.nn.losses import cross_entropy, cross_entropy_with_logits, nll_loss
from relaylite.ops.nn.normalization import batch_norm, layer_norm
from relaylite.ops.nn.padding import dilate, pad
from relaylite.ops.nn.pooling import (
    avg_pool2d,
    avg_pool2d_grad,
    global_avg_pool2d,
    max_pool2d,
    max_pool2d_grad,
)

__all__ = [
    "avg_pool2d",
    "avg_pool2d_grad",
    "batch_flatten",
    "batch_matmul",
    "batch_norm",
    "bias_add",
    "conv1d",
    "conv2d",
    "conv2d_backward_weight",
    "conv2d_transpose",
    "cross_entropy",
    "cross_entropy_with_logits",
    "dense",
    "dilate",
    "dropout",
    "dropout_raw",
    "global_avg_pool2d",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "matmul",
    "max_pool2d",
    "max_pool2d_grad",
    "nll_loss",
    "pad",
    "relu",
    "softmax",
]
