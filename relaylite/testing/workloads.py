"""Gives a network random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod, sqrt

import numpy as np

from relaylite.infer import infer_module
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Expr
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import Array, NDArray
from relaylite.ir.types import TensorType

__all__ = ["Constant", "Initializer", "Xavier", "create_workload"]

Workload = tuple[IRModule, dict[str, NDArray]]


class Initializer:
    """Fills a parameter in place, according to how its name ends.

    Scales and variances become ones, shifts and means stay zeros, and the rest are weights.
    """

    def __call__(self, desc: str, arr: Array) -> None:
        if desc.endswith(("gamma", "var")):
            arr[...] = 1
        elif not desc.endswith(("bias", "beta", "mean")):
            self._init_weight(desc, arr)

    def _init_weight(self, name: str, arr: Array) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not say how to fill {name}")


@dataclass
class Constant(Initializer):
    """Every weight is `value`."""

    value: float = 1.0

    def _init_weight(self, name: str, arr: Array) -> None:
        arr[...] = self.value


@dataclass
class Xavier(Initializer):
    """Random weights of scale `sqrt(magnitude / fan)`, where the fan is "in", "out" or "avg"."""

    rnd_type: str = "uniform"
    factor_type: str = "avg"
    magnitude: float = 3

    def _init_weight(self, name: str, arr: Array) -> None:
        outputs, inputs, *window = (*arr.shape, 1, 1)
        fans = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}
        if self.factor_type not in fans or self.rnd_type not in ("uniform", "gaussian"):
            raise ArgumentError(f"{self}: expected uniform or gaussian, and in, out or avg")
        scale = sqrt(self.magnitude / max(fans[self.factor_type] * prod(window), 1))
        if self.rnd_type == "uniform":
            arr[...] = np.random.uniform(-scale, scale, arr.shape)
        else:
            arr[...] = np.random.normal(0, scale, arr.shape)


def create_workload(
    net: Expr, initializer: Callable[[str, Array], object] | None = None, seed: int = 0
) -> Workload:
    """The inferred module for `net`, and a value for each parameter except `data`.

    Each starts as zeros, and `initializer(name, array)` fills it while NumPy's global generator
    is seeded with `seed`.
    """
    mod = infer_module(IRModule.from_expr(net))
    fill = initializer or Xavier()
    params = {}
    state = np.random.get_state()
    np.random.seed(seed)
    try:
        for param in mod["main"].params:
            name, tensor = param.name_hint, param.checked_type
            if name == "data":
                continue
            if not isinstance(tensor, TensorType):
                raise ArgumentError(f"create_workload: expected %{name} to be a tensor: {tensor}")
            values = np.zeros(tensor.concrete_shape, tensor.dtype)
            fill(name, values)
            params[name] = NDArray(values)
    finally:
        np.random.set_state(state)
    return mod, params
