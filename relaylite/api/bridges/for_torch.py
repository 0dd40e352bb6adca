"""The bridge to PyTorch: each call is one node of its autograd graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from relaylite.api.bridges.calls import Call
from relaylite.api.bridges.derivatives import Differentiable
from relaylite.ir.errors import ArgumentError


class Bridged:
    """What `to_torch` returns. It pickles, and may be an attribute of an `nn.Module`."""

    def __init__(self, function: Differentiable) -> None:
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # There is nothing here that it could trace.
            return torch.compiler.disable(self._call)(args, kwargs)
        return self._call(args, kwargs)

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        call = Call(self._function, args, kwargs, torch.Tensor)
        inputs = call.taken_inputs()
        wanted = [torch.is_grad_enabled() and x.requires_grad for x in inputs]
        outputs = _Step.apply(call, wanted, *inputs)
        return call.result.filled(outputs)


def _arrays(tensors: Sequence[Any]) -> list[Any]:
    """On the CPU these are views, unless a tensor is sparse, or lazily negated or conjugated."""
    try:
        dense = (x.to_dense() if x is not None and x.is_sparse else x for x in tensors)
        return [x if x is None else x.numpy(force=True) for x in dense]
    except (TypeError, NotImplementedError) as error:
        kinds = ", ".join(sorted({f"{x.dtype} on {x.device}" for x in tensors if x is not None}))
        raise ArgumentError(f"to_torch: cannot read a tensor among {kinds}: {error}") from None


def _like(value: Any, tensor: Any) -> Any:
    """A derivative as a tensor. It is a list if `tensor` was given for the list of its rows."""
    if isinstance(value, list) and value:
        value = torch.stack([_like(row, tensor[0]) for row in value])
    elif not isinstance(value, torch.Tensor):
        value = torch.from_numpy(np.asarray(value))
    return value.reshape(tensor.shape).to(tensor.device, tensor.dtype)


class _Step(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: Call, wanted: list[bool], *inputs: Any) -> tuple[Any, ...]:
        ctx.call, ctx.wanted = call, wanted
        if any(wanted):
            arrays, ctx.rest = call.forward(_arrays(inputs), wanted)
        else:
            arrays = call.run(_arrays(inputs))
        device = next((x.device for x in inputs if not x.is_cpu), "cpu")
        outputs = [torch.from_numpy(array).to(device) for array in arrays]
        ctx.save_for_backward(*inputs)  # so that PyTorch refuses to go on if one is overwritten
        ctx.save_for_forward(*inputs)
        ctx.mark_non_differentiable(*(y for y in outputs if not y.is_floating_point()))
        # A large output is the very memory that the backward half reads.
        pairs = zip(outputs, arrays, strict=True)
        large = [y for y, array in pairs if any(wanted) and array.base is not None]
        ctx.shared = [(y.detach(), y._version) for y in large]
        ctx.set_materialize_grads(False)
        ctx.device, ctx.output_count = device, len(outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        call, wanted, inputs = ctx.call, ctx.wanted, ctx.saved_tensors
        rest, shared, ctx.rest, ctx.shared = ctx.rest, ctx.shared, None, []
        cotangents = [given[position] for position in call.real]
        if torch.is_grad_enabled():  # as with `create_graph`, so this step needs a derivative too
            gradients = call.pulled(Bridged, inputs, wanted, cotangents)
        else:
            if rest is None or any(y._version != version for y, version in shared):
                _, rest = call.forward(_arrays(inputs), wanted)
            gradients = rest(_arrays(cotangents))
        found, pairs = iter(gradients), zip(inputs, wanted, strict=True)
        return None, None, *(_like(next(found), x) if want else None for x, want in pairs)

    @staticmethod
    def jvp(ctx: Any, _call: None, _wanted: None, *given: Any) -> tuple[Any, ...]:
        call, inputs = ctx.call, ctx.saved_tensors
        wanted = [dx is not None and dx.is_floating_point() for dx in given]
        tangents = _arrays([dx for dx, want in zip(given, wanted, strict=True) if want])
        pushed = call.pushed(lambda typed: typed.run, _arrays(inputs), wanted, tangents)
        found = {
            n: torch.from_numpy(np.asarray(dy)) for n, dy in zip(call.real, pushed, strict=True)
        }
        return tuple(
            found[n].to(ctx.device) if n in found else None for n in range(ctx.output_count)
        )
