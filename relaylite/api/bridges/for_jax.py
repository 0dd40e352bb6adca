"""The bridge to JAX.

Note [A derivative in JAX]
JAX differentiates forwards, and gets reverse mode by transposing the linear part. So a call has a
custom JVP whose tangents come from one linear primitive: as it stands it runs our forward mode,
and transposed it runs the backward half. Between the halves JAX can carry only arrays, so the
forward half leaves its closure in a table and hands out a *ticket*. JAX may drop, repeat or batch
a step, so the table is small, and a ticket that is not found costs another forward run.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress, count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from relaylite.api.bridges.calls import Backward, Call, Runner
from relaylite.api.bridges.derivatives import Differentiable, Typed
from relaylite.ir.dims import is_static
from relaylite.ir.errors import ArgumentError, ExecutionError
from relaylite.ir.traversal import Task, run
from relaylite.ir.types import TupleType
from relaylite.runtime.objects import require_fit

_MAX_WAITING = 16
_Wanted = tuple[bool, ...]


class _Map(NamedTuple):
    """A linear map between the `wanted` inputs of a step and its `used` real outputs. Its operands
    are a ticket, all the inputs, and the tangents or, if it goes `backward`, the cotangents."""

    step: "_Step"
    wanted: _Wanted
    used: _Wanted
    backward: bool

    def outlines(self) -> list[Any]:
        step = self.step
        if self.backward:
            return [*compress(step.inputs, self.wanted)]
        return [step.outputs[position] for position in compress(step.call.real, self.used)]

    def on_arrays(self, ticket: Any, *operands: Any) -> list[Any]:
        step, rest = self.step, self.step.waiting.pop(int(ticket), None)
        if not self.backward:
            return self._through(lambda typed: typed.run, operands)
        # Without 64-bit mode, JAX has narrowed what the program gave as float64.
        pairs = zip(self._cotangents(operands), step.call.real, strict=True)
        cotangents = [dy if dy is None else np.asarray(dy, step.dtypes[n]) for dy, n in pairs]
        rest = rest or step.call.forward(operands[: len(self.wanted)], self.wanted)[1]
        return rest(cotangents)

    def differentiably(self, *operands: Any) -> list[Any]:
        """The same with no ticket, through a bridge of its own."""
        pairs = zip(self._through(Bridged, operands), self.outlines(), strict=True)
        return [jnp.asarray(x, like.dtype).reshape(like.shape) for x, like in pairs]

    def _through(self, runner: Runner, operands: Sequence[Any]) -> list[Any]:
        call, inputs = self.step.call, operands[: len(self.wanted)]
        if self.backward:
            return call.pulled(runner, inputs, self.wanted, self._cotangents(operands))
        return [
            *compress(call.pushed(runner, inputs, self.wanted, operands[len(inputs) :]), self.used)
        ]

    def _cotangents(self, operands: Sequence[Any]) -> list[Any]:
        given = iter(operands[len(self.wanted) :])
        return [next(given) if is_used else None for is_used in self.used]


class Bridged:
    """What `to_jax` returns. It pickles."""

    def __init__(self, function: Differentiable) -> None:
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Mapping[str, Any]) -> Any:
        call = Call(self._function, args, kwargs, jax.Array)
        inputs = call.taken_inputs()
        step = _Step(call, inputs)
        outputs, _ = step.evaluate((False,) * len(inputs), *inputs)
        return step.result.filled(outputs)


def _is_traced(values: Sequence[Any]) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def _outline(array: Any) -> Any:
    return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype))


def _on_host(function: Callable[..., Any], outlines: Sequence[Any], *inputs: Any) -> list[Any]:
    """`function` on NumPy arrays: at once if they are known, and else when JAX has them."""

    def fitted(*arrays: Any) -> list[Any]:
        pairs = zip(function(*arrays), outlines, strict=True)
        return [np.asarray(x, like.dtype).reshape(like.shape) for x, like in pairs]

    if not _is_traced(inputs):
        return [jax.device_put(x) for x in fitted(*map(np.asarray, inputs))]
    # A callback only borrows its arguments, and the backward half reads them later.
    return jax.pure_callback(  # type: ignore[no-any-return]
        lambda *lent: fitted(*map(np.array, lent)),
        list(outlines),
        *inputs,
        vmap_method="sequential",
    )


class _Step:
    """One call in a JAX program, which under `jit` is run many times."""

    def __init__(self, call: Call, inputs: Sequence[Any]) -> None:
        self.call, self.inputs = call, [_outline(x) for x in inputs]
        self.waiting: dict[int, Backward] = {}
        self._tickets = count(1)
        self._is_outlined = False

    def evaluate(self, wanted: _Wanted, *inputs: Any) -> tuple[list[Any], Any]:
        """The outputs and a ticket."""
        if not _is_traced(inputs):
            *outputs, ticket = self._forward(wanted, *map(np.asarray, inputs))
            return [jax.device_put(y) for y in outputs], ticket
        function = jax.custom_jvp(partial(self._staged, wanted))
        function.defjvp(self._differentiated, symbolic_zeros=True)
        return function(*inputs)  # type: ignore[no-any-return]

    def _forward(self, wanted: _Wanted, *arrays: Any) -> list[Any]:
        ticket = 0
        if any(wanted):
            ticket = next(self._tickets) % 2**31
            outputs, self.waiting[ticket] = self.call.forward(arrays, wanted)
            self.waiting.pop(ticket - _MAX_WAITING, None)
        else:
            outputs = self.call.run(arrays)
        self._note(outputs)
        return [*outputs, np.int32(ticket)]

    def _note(self, outputs: Sequence[Any]) -> None:
        if not self._is_outlined:
            self._is_outlined, self.result = True, self.call.result
            self.dtypes, self.outputs = [y.dtype for y in outputs], [*map(_outline, outputs)]
        elif [*map(_outline, outputs)] != self.outputs or not self.result.is_like(self.call.result):
            raise ExecutionError(
                "to_jax: the form or the sizes of the result depend on the values of the "
                "arguments, which jax.jit and jax.vmap cannot follow"
            )

    def _staged(self, wanted: _Wanted, *inputs: Any) -> tuple[list[Any], Any]:
        if not _is_traced(inputs):
            return self.evaluate(wanted, *inputs)
        if not self._is_outlined:
            ones = [np.full(x.shape, x.dtype.kind == "f", x.dtype) for x in self.inputs]
            self._note(self.call.outputs_of(self.call.attempt(ones, _likely_result)))
        if self.call.generators:
            raise ArgumentError(
                "to_jax: under jax.jit or jax.vmap a NumPy generator would repeat its draws: "
                "draw with jax.random, and pass the arrays"
            )
        outlines = [*self.outputs, jax.ShapeDtypeStruct((), np.int32)]
        *outputs, ticket = _on_host(partial(self._forward, wanted), outlines, *inputs)
        return outputs, ticket

    def _differentiated(self, inputs: Sequence[Any], given: Sequence[Any]) -> Any:
        is_zero = jax.custom_derivatives.SymbolicZero
        wanted = tuple(not isinstance(dx, is_zero) and dx.dtype.kind == "f" for dx in given)
        outputs, ticket = self.evaluate(wanted, *inputs)
        tangents = [dx for dx, want in zip(given, wanted, strict=True) if want]
        of = _Map(self, wanted, (True,) * len(self.call.real), backward=False)
        linear = _LINEAR.bind(ticket, *inputs, *tangents, of=of)
        found = dict(zip(self.call.real, linear, strict=True))
        moves = [found.get(n, np.zeros(y.shape, jax.float0)) for n, y in enumerate(outputs)]
        return (outputs, ticket), (moves, np.zeros((), jax.float0))


def _likely_result(typed: Typed, args: Sequence[Any]) -> Any:
    """A value with the result's form and sizes: from its type, or else from a trial run."""
    require_fit(typed.params, args)

    def blank(form: Any) -> Task[Any]:
        if form.is_tensor and is_static(form.type.shape):
            return form.give(np.zeros(form.type.shape, form.type.dtype))
        if not isinstance(form.type, TupleType):
            raise LookupError
        fields = []
        for part in form.case(0).forms:
            fields.append((yield blank(part)))
        return form.case(0).build(fields)

    try:
        return run(blank(typed.result))
    except LookupError:
        return typed.run(*args)


def _apply(*operands: Any, of: _Map) -> list[Any]:
    return _on_host(of.on_arrays, of.outlines(), *operands)


def _abstract(*_: Any, of: _Map) -> list[Any]:
    return [jax.core.ShapedArray(x.shape, x.dtype) for x in of.outlines()]


def _transposed(given: Sequence[Any], *operands: Any, of: _Map) -> list[Any]:
    known, moves = operands[: 1 + len(of.wanted)], operands[1 + len(of.wanted) :]
    if not of.backward:  # See Note [Outputs that nothing used].
        are_real = iter([type(dy) is not ad.Zero for dy in given])
        of = of._replace(used=tuple(is_used and next(are_real) for is_used in of.used))
        given = [dy for dy in given if type(dy) is not ad.Zero]
    flipped = of._replace(backward=not of.backward)
    pairs = zip(
        _LINEAR.bind(*known, *map(ad.instantiate_zeros, given), of=flipped), moves, strict=True
    )
    return [*(None for _ in known), *(dx if ad.is_undefined_primal(x) else None for dx, x in pairs)]


def _tangents(operands: Sequence[Any], given: Sequence[Any], *, of: _Map) -> Any:
    moving = [n for n, dx in enumerate(given) if n and type(dx) is not ad.Zero]

    def function(*moved: Any) -> list[Any]:
        changed = dict(enumerate(operands)) | dict(zip(moving, moved, strict=True))
        return of.differentiably(*[*changed.values()][1:])

    return jax.jvp(function, [operands[n] for n in moving], [given[n] for n in moving])


def _batched(operands: Sequence[Any], axes: Sequence[int | None], **params: Any) -> Any:
    pairs = enumerate(zip(operands, axes, strict=True))
    mapped = {n: jnp.moveaxis(x, axis, 0) for n, (x, axis) in pairs if axis is not None}

    def one(rows: dict[int, Any]) -> Any:
        return _LINEAR.bind(*(rows.get(n, x) for n, x in enumerate(operands)), **params)

    results = jax.lax.map(one, mapped)
    return results, [0] * len(results)


_LINEAR = Primitive("relaylite_derivative")
_LINEAR.multiple_results = True
_LINEAR.def_impl(_apply)
_LINEAR.def_abstract_eval(_abstract)
mlir.register_lowering(_LINEAR, mlir.lower_fun(_apply, multiple_results=True))
ad.primitive_jvps[_LINEAR] = _tangents
ad.primitive_transposes[_LINEAR] = _transposed
batching.primitive_batchers[_LINEAR] = _batched
