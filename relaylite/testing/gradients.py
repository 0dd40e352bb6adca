"""Checks `gradient` against finite differences.

Random values come from NumPy's global generator, so `numpy.random.seed` makes a test repeatable.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Function
from relaylite.ir.tensor import Array, NDArray
from relaylite.ir.types import TensorType, Type
from relaylite.passes.autodiff import gradient
from relaylite.runtime import ADT, create_executor
from relaylite.testing.running import run_infer_type


def rand(dtype: Any, *shape: int) -> NDArray:
    """A tensor drawn uniformly from [0, 1)."""
    return NDArray(np.asarray(np.random.rand(*shape), dtype))


def normal_tensor(t: Type, scale: float = 1, mean: float = 0) -> Array:
    """An array of type `t`, drawn from a normal distribution."""
    if not isinstance(t, TensorType):
        raise ArgumentError(f"cannot draw a random value of type {t}: expected a tensor type")
    return np.asarray(mean + scale * np.random.randn(*t.concrete_shape)).astype(t.dtype)


def check_grad(
    func: Function,
    inputs: Sequence[Any] | None = None,
    test_inputs: Sequence[Any] | None = None,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    scale: float | None = None,
    mean: float = 0,
    mode: str = "higher_order",
    target_devices: Iterable[tuple[Any, Any]] | None = None,
    executor_kind: str = "debug",
) -> None:
    """Assert that the gradient of the sum of `func`'s result agrees with finite differences.

    Without `inputs`, they are drawn with the given `mean` and deviation `scale`. Its default,
    `10 * eps`, keeps values small enough for float32 to show a step of `eps`. `test_inputs`
    picks, by identity, the inputs whose gradients are checked.
    """
    forward = cast(Function, run_infer_type(func))
    backward = gradient(forward, mode=mode)
    if inputs is None:
        deviation = 10 * eps if scale is None else scale
        inputs = [normal_tensor(param.checked_type, deviation, mean) for param in forward.params]
    chosen = inputs if test_inputs is None else test_inputs
    positions = [at for at, value in enumerate(inputs) if any(value is other for other in chosen)]
    if not positions:
        raise ArgumentError("check_grad: expected test_inputs to hold at least one of the inputs")
    values = [
        np.array(np.asarray(value), getattr(param.checked_type, "dtype", None))
        if at in positions
        else value
        for at, (param, value) in enumerate(zip(forward.params, inputs, strict=True))
    ]
    for target, device in target_devices or [("llvm", None)]:
        executor = create_executor(executor_kind, device=device, target=target)
        _, gradients = executor.evaluate(backward)(*values)
        run = partial(_seeded, executor.evaluate(forward), values, mode == "first_order")
        for at in positions:
            claimed = np.asarray(gradients[at], "float64")
            agrees = partial(np.isclose, claimed, atol=atol, rtol=rtol)
            np.testing.assert_allclose(
                claimed,
                _slopes(run, values[at], eps, agrees),
                atol=atol,
                rtol=rtol,
                err_msg=f"the gradient for %{forward.params[at].name_hint}",
            )


def _slopes(
    run: Callable[[], Any], varied: Array, eps: float, agrees: Callable[[Array], Any]
) -> Array:
    """Central differences, except where only a one-sided difference `agrees`.

    Within `eps` of a kink, such as a near tie in `max`, only one side shows the true slope.
    """
    central = differences(run, varied, eps, -eps)
    if agrees(central).all():
        return central
    estimates = [central, differences(run, varied, eps, 0), differences(run, varied, 0, -eps)]
    return np.select([agrees(slopes) for slopes in estimates], estimates, central)


def differences(run: Callable[[], Any], varied: Array, first: float, second: float) -> Array:
    """The slope of the sum of `run()` between two steps from each element of `varied`.

    `varied` is an array that `run` reads.
    """
    slopes = np.zeros(varied.shape)
    if varied.dtype.kind != "f":
        return slopes
    for index in np.ndindex(varied.shape):
        centre = varied[index]
        points, outputs = [], []
        for step in (first, second):
            varied[index] = float(centre) + step
            points.append(float(varied[index]))
            outputs.append(np.array(np.asarray(run()), "float64"))
        varied[index] = centre
        # The step that was really taken, which rounding makes differ from the one asked for.
        width = points[0] - points[1] or first - second
        slopes[index] = np.sum(outputs[0] - outputs[1]) / width
    return slopes


def _seeded(function: Callable[..., Any], values: list[Any], seeds_all: bool) -> Array:
    """The elements of the result that `gradient` seeds with ones."""
    tensors, pending = [np.zeros(0)], [function(*values)]
    while pending:
        value = pending.pop()
        if isinstance(value, ADT):
            pending += value.fields if seeds_all else value.fields[:1]
        else:
            tensors.append(np.array(np.asarray(value), "float64").ravel())
    return np.concatenate(tensors)
