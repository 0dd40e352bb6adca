"""`to_torch` and `to_jax`: programs as functions that another framework can differentiate.

derivatives         compiles the derivatives of a program, each when it is first needed
calls               sees one call as a function from flat tensors to flat arrays
for_torch, for_jax  tell the framework about that function

Each is imported on first use.
"""

import importlib
from collections.abc import Callable
from typing import Any

from relaylite.api.sources import Entry
from relaylite.ir.errors import UnsupportedError

__all__ = ["to_jax", "to_torch"]


def to_torch(mod: Any, entry: Entry = "main", *, batching: bool = True) -> Callable[..., Any]:
    """As `compile`, but over PyTorch's tensors, and as a step of its autograd graph.

    Tensors may stand anywhere in the arguments, and each array or number in the result is one.
    """
    return _bridged("torch", mod, entry, batching)


def to_jax(mod: Any, entry: Entry = "main", *, batching: bool = True) -> Callable[..., Any]:
    """As `compile`, but over JAX's arrays, and fit for `jax.grad`, `jax.jit` and `jax.vmap`."""
    return _bridged("jax", mod, entry, batching)


def _bridged(framework: str, mod: Any, entry: Entry, batching: bool) -> Callable[..., Any]:
    from relaylite.api.bridges.derivatives import differentiable  # It loads the Python front end.

    try:
        importlib.import_module(framework)
    except ImportError as error:
        advice = f"pip install 'relaylite[{framework}]'"
        raise UnsupportedError(f"to_{framework} needs {framework}: {advice}") from error
    bridge = importlib.import_module(f"{__name__}.for_{framework}")
    function: Callable[..., Any] = bridge.Bridged(differentiable(mod, entry, batching))
    return function
