"""Computes an operator call in line, if it is on a few elements, and otherwise issues it.

A *rule* looks at a call and gives a function that adds its steps, or None if it does not apply.
Arithmetic comes from the operator's own formula, as a kernel's does, so the bits are the same.
Whatever is unusual at run time, such as a division by zero, is left to `issue`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from relaylite import ops
from relaylite.ir.errors import OperandError
from relaylite.ir.facts import Movement
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops import terms
from relaylite.ops.reductions import reduced_axes
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.compiler.instructions import Instruction
from relaylite.runtime.vm.compiler.short import is_short
from relaylite.runtime.vm.kernels import formulas
from relaylite.runtime.vm.memory import intern_shape, shape_of
from relaylite.runtime.vm.plans.sites import OperatorSite, RegionSite, TypeCheck
from relaylite.runtime.vm.tier import indexing
from relaylite.runtime.vm.tier.calls import Make, OperatorCall, few_dims, static_dims
from relaylite.runtime.vm.tier.emitter import Emitter
from relaylite.runtime.vm.tier.steps import Steps, Unsuitable
from relaylite.runtime.vm.tier.values import DTYPES, Leaf, Small, Value

#: A declared size may be absurd, and no shape is made for one above this.
_MOST_ELEMENTS = 1 << 28
#: A reduction -> the primitive that takes in one more element, and the result for none
_REDUCTIONS = {
    **dict.fromkeys(("sum", "collapse_sum_like", "mean"), ("+", 0.0)),
    "prod": ("*", 1.0),
    "all": ("&", 1.0),
    "any": ("|", 0.0),
    "max": ("maximum", -math.inf),
    "min": ("minimum", math.inf),
}


def applied(steps: Steps, instruction: Instruction, operands: Sequence[Value]) -> Value:
    site = instruction.detail
    if is_product(site) and not steps.patient:
        raise Unsuitable("it has products to batch")  # See Note [Patient code].
    call = _described(steps, instruction, operands)
    if call is None:
        return steps.issue(instruction.position, operands, removable=instruction.removable)
    if isinstance(site, TypeCheck):
        return _checked(call)
    if make := _measured(call) or _unchanged(call):
        return make()
    make = indexing.indexed(call) or _elementwise(call) or _moved(call) or _reduced(call)
    if make is None:
        return call.issue()
    read = [x for n, x in enumerate(operands) if n not in site.op.facts.shape_only]
    boxed = [x for x in read if isinstance(x, Leaf) and x.counted]
    if steps.patient and boxed:
        return call.guarded(_are_ready, boxed, make)
    return make()


def is_product(site: Any) -> bool:
    if isinstance(site, RegionSite):
        return any(is_product(member.site) for member in site.members)
    if not isinstance(site, OperatorSite):
        return False
    return len(site.op.facts.linear) > 1 and site.op.facts.formula is None


def _are_ready(e: Emitter, *values: Any) -> Any:
    plans = e.constant(0)
    for value in values:
        plans |= e.is_pending(value)
    return plans.compare("==", 0)


def _described(
    steps: Steps, instruction: Instruction, operands: Sequence[Value]
) -> OperatorCall | None:
    """None unless it is a built-in operator on tensors of known ranks and dtypes."""
    site = instruction.detail
    if not isinstance(site, OperatorSite) or not site.built_in or site.op.is_stateful:
        return None
    types: list[Any] = [
        part
        for declared in site.types
        for part in (declared.fields if isinstance(declared, TupleType) else [declared])
    ]
    if not all(isinstance(t, TensorType) and t.dtype in DTYPES for t in types):
        return None
    try:
        result = ops.result_type(site.op, site.types, site.attrs)  # type: ignore[arg-type]
    except OperandError:
        return None
    if site.field is not None and isinstance(result, TupleType):
        result = result.fields[site.field]
    if not isinstance(result, TensorType) or result.dtype not in DTYPES:
        return None
    return OperatorCall(steps, instruction, operands, types, result)


def _checked(call: OperatorCall) -> Value:
    """Only `issue` can refuse, and it has to even if no element is read."""
    (value,), dims = call.operands, static_dims(call.result)
    if isinstance(value, Small) and value.dims == dims:
        return value
    if dims is None or math.prod(dims) > _MOST_ELEMENTS:
        return call.issue()
    shape = intern_shape(dims, call.result.dtype)
    wanted = call.steps.immortal(lambda e: e.shape(shape))
    return call.if_same_shape(call.shape(0), wanted, lambda: value)


def _measured(call: OperatorCall) -> Make | None:
    """An operator that reads nothing but a shape."""
    steps, dtype = call.steps, call.result.dtype
    if call.facts.shape_only != (0,) or len(call.types) != 1 or not call.types[0].shape:
        return None
    if call.facts.fill == 0 and dtype == call.types[0].dtype:
        # A shape is its own zero, but a large one has no data until it is first asked for.
        return lambda: call.guarded(
            lambda e, shape: e.word(shape, at.DATA).astype("bool"),
            [call.shape(0)],
            lambda: call.shape(0),
        )
    if call.name == "ndarray_size":
        fields = [at.ELEMENTS]
    elif call.name == "shape_of":
        fields = [at.DIMS + axis for axis in range(len(call.types[0].shape))]
    else:
        return None

    def make() -> Value:
        sizes = [indexing.size_of(steps, call.operands[0], field) for field in fields]
        return call.result_of([call.converted(size, dtype) for size in sizes])

    return make


def _unchanged(call: OperatorCall) -> Make | None:
    """A reshape or the like, of sizes unknown until now, that may turn out to change nothing."""
    if not call.facts.idle_on_same_type or not call.types[0].shape:
        return None
    source, like, dims = call.types[0], call.facts.shaped_like, static_dims(call.result)
    if (len(source.shape), source.dtype) != (len(call.result.shape), call.result.dtype):
        return None
    if call.few_elements(0) and dims is not None:
        return None
    if dims is not None and math.prod(dims) <= _MOST_ELEMENTS:
        shape = intern_shape(dims, source.dtype)
        wanted: Callable[[], Leaf] = partial(call.steps.immortal, lambda e: e.shape(shape))
    elif like and len(call.types) == 2 and call.has_default_attributes():
        wanted = partial(call.shape, like)
    else:
        return None
    return lambda: call.if_same_shape(call.shape(0), wanted(), lambda: call.operands[0])


def _elementwise(call: OperatorCall) -> Make | None:
    dims, facts, dtype = few_dims(call.result), call.facts, call.result.dtype
    if dims is None or facts.sizing or not call.all_have_few_elements():
        return None
    if any(_is_known_zero(call.instruction.inputs[n]) for n in call.read):
        return None
    operands = terms.operands_of([call.types[n].dtype for n in call.read])
    if facts.fill is not None:
        return lambda: call.result_of([call.steps.literal(facts.fill, dtype)] * math.prod(dims))
    if facts.converts and len(operands) == 1:
        term = operands[0].astype(dtype)
    elif facts.formula is not None and operands:
        term = terms.term_of(call.site.op, operands, dtype, call.attributes)
    else:
        return None
    if not formulas.can_emit(term):
        return None
    fault = terms.fault_of(term)

    def make() -> Value:
        columns = [np.broadcast_to(call.elements(n), dims).ravel() for n in call.read]
        rows = list(zip(*columns, strict=True))

        def compute() -> Value:
            return call.result_of([call.term(term, *row) for row in rows])

        if fault is None:
            return compute()
        faults = [call.term(fault, *row) for row in rows]
        return call.guarded(lambda e, *xs: sum(x.astype("int64") for x in xs) < 1, faults, compute)

    return make


def _is_known_zero(operand: Any) -> bool:
    return isinstance(operand, int) and operand == shape_of(operand).address


def _moved(call: OperatorCall) -> Make | None:
    """An operator that only moves elements: its reference, run on their numbers, says where to."""
    if few_dims(call.result) is None or call.facts.sizing:
        return None
    all_dims = [static_dims(declared) for declared in call.types]
    if any(dims is None or not 0 < math.prod(dims) <= 1 << 16 for dims in all_dims):
        return None
    if call.facts.movement == Movement.NONE:
        return None
    picks_few = len(call.read) == 1 and (is_short(call.result) or call.result.shape in ((), (1,)))
    if not picks_few and not call.all_have_few_elements():
        return None
    if call.result.dtype != call.types[call.read[0]].dtype:
        return None
    numbers, sources = [], list[tuple[int, int]]()
    for n, dims in enumerate(all_dims):
        count = math.prod(dims or ())
        numbers.append(np.arange(len(sources), len(sources) + count).reshape(dims or ()))
        sources += [(n, offset) for offset in range(count)]
    picked = [sources[n] for n in np.ravel(call.site.evaluate(numbers))]
    return lambda: call.result_of([indexing.element(call, n, offset) for n, offset in picked])


def _reduced(call: OperatorCall) -> Make | None:
    """A reduction of a short tensor, in the order of its kernel."""
    dims, dtype = few_dims(call.result), call.result.dtype
    if call.name not in _REDUCTIONS or dims is None or not call.few_elements(0):
        return None
    source, count = call.types[0].concrete_shape, math.prod(dims)
    if call.types[0].dtype != dtype:
        return None
    if call.count(0) == count:
        return lambda: call.result_of(list(call.elements(0).flat))
    is_exact = call.name in ("all", "any") or (call.name == "sum" and "int" in dtype)
    if dtype != "float64" and not is_exact:
        return None
    if call.name == "collapse_sum_like":
        axes = [n for n, dim in enumerate((1,) * (len(source) - len(dims)) + dims) if dim == 1]
    else:
        axes = sorted(
            reduced_axes(len(source), call.attributes["axis"], call.attributes["exclude"])
        )
    (primitive, start), length = _REDUCTIONS[call.name], call.count(0) // count
    operands = terms.operands_of([dtype] * length)
    total = reduce(partial(terms.apply, primitive), operands, operands[0].like(start))
    total = total / length if call.name == "mean" else total

    def make() -> Value:
        groups = np.moveaxis(call.elements(0), axes, range(-len(axes), 0)).reshape(count, length)
        return call.result_of([call.term(total, *group) for group in groups])

    return make
