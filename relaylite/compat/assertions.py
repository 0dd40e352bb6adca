"""The numerical assertions of `tvm.testing`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from relaylite.compat import eras
from relaylite.testing.gradients import differences

__all__ = ["assert_allclose", "check_numerical_grads"]


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """NumPy's assertion, except that from 0.8 on a scalar does not stand for a whole tensor."""
    actual, desired = np.asanyarray(actual), np.asanyarray(desired)
    if actual.shape != desired.shape and eras.release() not in eras.EAGER:
        raise AssertionError(f"expected shape {desired.shape}, got {actual.shape}")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def check_numerical_grads(
    function: Callable[..., Any],
    input_values: Mapping[str, Any] | Sequence[Any],
    grad_values: Mapping[str, Any] | Sequence[Any],
    function_value: Any = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Assert that `grad_values` are the gradients of a scalar `function` at `input_values`.

    Both are lists, or dicts of keyword arguments. A gradient of n elements passes if its distance
    from the finite differences is at most `atol * sqrt(n)` plus `rtol` times its own norm.
    """
    inputs = {key: np.array(value) for key, value in _keyed(input_values).items()}

    def run() -> Any:
        by_name = isinstance(input_values, Mapping)
        return function(**inputs) if by_name else function(*inputs.values())

    for key, claimed in _keyed(grad_values).items():
        claimed = np.asarray(claimed, "float64")
        if claimed.shape != inputs[key].shape:
            raise AssertionError(
                f"the gradient for input {key!r} has shape {claimed.shape}: "
                f"expected {inputs[key].shape}"
            )
        measured = differences(run, inputs[key], delta, -delta)
        allowed = atol * np.sqrt(claimed.size) + rtol * np.linalg.norm(claimed)
        if not np.linalg.norm(measured - claimed) <= allowed:
            raise AssertionError(
                f"the gradient for input {key!r} is\n{claimed}\n"
                f"but finite differences give\n{measured}"
            )


def _keyed(values: Mapping[str, Any] | Sequence[Any]) -> dict[Any, Any]:
    return dict(values) if isinstance(values, Mapping) else dict(enumerate(values))
