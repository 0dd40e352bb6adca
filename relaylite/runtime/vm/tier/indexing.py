"""Reads and updates of a few elements, as loads and stores with their checks.

An index is checked against the tensor's actual shape, whatever its type says. An update writes in
place if nothing else holds the tensor, and otherwise copies it first.

`take(take(%a, %i, axis=0), %j)` is one load. The inner call is still issued, but what it picked is
remembered as a `_Slice`, and the outer call reads through that. So the inner one is usually dead.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from relaylite.ir.dims import is_static
from relaylite.ir.errors import ExecutionError
from relaylite.ir.types import TensorType
from relaylite.ops import terms
from relaylite.ops.scattering import scatter_mode
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.compiler.short import is_short
from relaylite.runtime.vm.kernels import formulas
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.tier.calls import Make, OperatorCall, few_dims, shape_of
from relaylite.runtime.vm.tier.emitter import Emitter
from relaylite.runtime.vm.tier.steps import Steps
from relaylite.runtime.vm.tier.values import Leaf, Small, Sparse, Value

#: An operator -> the lookup that reads where it reads, writes or adds
_LOOKUPS = {
    **{name + end: name for name in ("take", "gather", "gather_nd") for end in ("", "_backward")},
    **dict.fromkeys(("scatter", "scatter_add", "scatter_elements"), "gather"),
    "scatter_nd": "gather_nd",
}
_PRIMITIVES = {"add": "+", "mul": "*", "min": "minimum", "max": "maximum"}

#: Offsets, with the element for each
_Writes = Sequence[tuple[Leaf, Leaf]]


class _Slice(NamedTuple):
    """The part of a tensor at some checked indices, with None for each axis that remains."""

    tensor: Value
    indices: tuple[Leaf | None, ...]


def forget_tensors(steps: Steps) -> None:
    """After a call, which may update a tensor in place unless something here still needs it."""
    steps.forget(lambda key, fact: key[0] in (_Slice, "size", at.SHAPE))


def size_of(steps: Steps, tensor: Value, field: int) -> Leaf:
    """ELEMENTS, or one of the DIMS."""
    known: Any = tensor.known if isinstance(tensor, Leaf) else None
    if isinstance(tensor, Small) or known is not None:
        dims = tensor.dims if isinstance(tensor, Small) else known.shape
        return _number(steps, math.prod(dims) if field == at.ELEMENTS else dims[field - at.DIMS])
    part = steps.known.get((_Slice, tensor))
    if part is not None and field >= at.DIMS:
        remaining = [axis for axis, index in enumerate(part.indices) if index is None]
        return size_of(steps, part.tensor, at.DIMS + remaining[field - at.DIMS])
    shape = shape_of(steps, tensor)
    return _once(steps, field, lambda e, shape: e.word(shape, field), shape)


def _once(steps: Steps, name: Any, emit: Any, *inputs: Leaf, removable: bool = True) -> Leaf:
    """A size or an offset, which many elements of a call have in common."""
    key = "size", name, *inputs
    if key not in steps.known:
        steps.known[key] = steps.compute("int64", emit, *inputs, removable=removable)
    found: Leaf = steps.known[key]
    return found


def _number(steps: Steps, number: int) -> Leaf:
    return _once(steps, ("number", number), lambda e: e.constant(number))


def _within_row(steps: Steps, row: Leaf, length: Leaf, index: Leaf) -> Leaf:
    return _once(steps, "offset", lambda e, a, b, c: a * b + c, row, length, index)


def _checked(steps: Steps, index: Leaf, size: Leaf, mode: str) -> Leaf:
    """An index within `size`, by a mode of `take`."""

    def emit(e: Emitter, index: Any, size: Any) -> Any:
        return e.index_within(
            index if index.dtype == "int64" else index.astype("int64"), size, mode
        )

    return _once(steps, mode, emit, index, size, removable=False)


def element(call: OperatorCall, position: int, offset: int) -> Leaf:
    """One element of an operand."""
    if call.few_elements(position):
        found: Leaf = call.elements(position).flat[offset]
        return found
    steps, tensor = call.steps, call.operands[position]
    checked = _checked(steps, _number(steps, offset), size_of(steps, tensor, at.ELEMENTS), "fast")
    return _load(steps, tensor, checked, call.types[position].dtype)


def indexed(call: OperatorCall) -> Make | None:
    if rule := {"add": _accumulated, "strided_set": _set, "slice_backward": _spread}.get(call.name):
        return rule(call)
    if call.name not in _LOOKUPS or call.attributes.get("batch_dims"):
        return None
    is_gradient = call.name.endswith("_backward")
    table, indices = (1, 2) if is_gradient else (0, 1)
    if not call.types[table].shape or not call.few_elements(indices):
        return None
    if call.types[indices].dtype == "uint64":
        return None
    if call.facts.updates:
        return _updated(call)
    if is_gradient:
        return _sparse(call)
    if _picks_few(call, table, indices, call.result):
        return partial(_read, call)
    is_slice = call.name == "take" and not call.types[indices].shape
    return partial(_sliced, call) if is_slice and not call.steps.patient else None


# Places


def _indexed_axes(call: OperatorCall, table: int, indices: int) -> range | None:
    """None if the table is taken as flat."""
    if _LOOKUPS[call.name] == "gather_nd":
        return range(call.types[indices].concrete_shape[0])
    axis = call.attributes["axis"]
    return None if axis is None else range(axis := axis % len(call.types[table].shape), axis + 1)


def _picks_few(call: OperatorCall, table: int, indices: int, picked: TensorType) -> bool:
    """Whether the types say how many elements a call picks, and which they are but for indices."""
    axes, dims = _indexed_axes(call, table, indices), few_dims(picked)
    if dims is None or not (is_short(picked) or math.prod(dims) <= call.count(indices)):
        return False
    if axes is None or _LOOKUPS[call.name] == "gather":
        return True
    return is_static([dim for n, dim in enumerate(call.types[table].shape) if n not in axes])


def _places(
    call: OperatorCall,
    table: int,
    indices: int,
    picked: TensorType,
    *,
    through_slices: bool = False,
) -> tuple[Value, list[Leaf]]:
    """The tensor that a call picks elements of, and their checked offsets."""
    steps, tensor, given = call.steps, call.operands[table], call.elements(indices)
    axes, lookup = _indexed_axes(call, table, indices), _LOOKUPS[call.name]
    mode = call.attributes["mode"] if lookup == "take" else "index"
    rank = len(call.types[table].shape)
    if axes is None and rank > 1:
        size = size_of(steps, tensor, at.ELEMENTS)
        return tensor, [_checked(steps, index, size, mode) for index in given.flat]
    first, rows = axes[0] if axes else 0, []
    for place in np.ndindex(picked.concrete_shape):
        if lookup == "gather_nd":
            split = given.ndim - 1
            rows.append([*given[(slice(None), *place[:split])], *place[split:]])
        elif lookup == "gather":
            rows.append([*place[:first], given[place], *place[first + 1 :]])
        else:
            stop = first + given.ndim
            rows.append([*place[:first], given[place[first:stop]], *place[stop:]])
    sizes = [size_of(steps, tensor, at.DIMS + axis) for axis in range(rank)]
    for last, size in zip(rows[-1], sizes, strict=True):
        if isinstance(last, int):
            _checked(steps, _number(steps, last), size, "fast")
    whole = _Slice(tensor, (None,) * rank)
    part = steps.known.get((_Slice, tensor), whole) if through_slices else whole
    offsets = []
    for row in rows:
        own = iter(
            [
                _number(steps, x) if isinstance(x, int) else _checked(steps, x, size, mode)
                for x, size in zip(row, sizes, strict=True)
            ]
        )
        offset, *rest = [index or next(own) for index in part.indices]
        for axis, index in enumerate(rest, 1):
            offset = _within_row(steps, offset, size_of(steps, part.tensor, at.DIMS + axis), index)
        offsets.append(offset)
    return part.tensor, offsets


def _load(steps: Steps, tensor: Value, offset: Leaf, dtype: str) -> Leaf:
    def select(e: Emitter, offset: Any, chosen: Any, *others: Any) -> Any:
        for n, other in enumerate(others, 1):
            chosen = offset.compare("==", n).choose(other, chosen)
        return chosen

    def load(e: Emitter, tensor: Any, offset: Any) -> Any:
        return e.load(e.data(tensor) + offset * item_bytes(dtype), dtype)

    if isinstance(tensor, Small):
        return steps.compute(dtype, select, offset, *tensor.elements)
    return steps.compute(dtype, load, steps.boxed(tensor), offset)


def _stored(steps: Steps, tensor: Value, writes: _Writes, mode: str) -> Value:
    """A tensor with an element written or combined at each of some checked offsets."""

    def combined(old: Any, new: Any) -> Any:
        if mode == "update":
            return new
        term = terms.apply(_PRIMITIVES[mode], *terms.operands_of([new.dtype] * 2))
        return formulas.emit(term, [old, new])

    def select(n: int, e: Emitter, old: Any, offset: Any, new: Any) -> Any:
        return offset.compare("==", n).choose(combined(old, new), old)

    def store(e: Emitter, tensor: Any, offset: Any, new: Any) -> None:
        place = e.word(tensor, at.DATA) + offset * item_bytes(new.dtype)
        e.store(place, combined(e.load(place, new.dtype), new))

    if isinstance(tensor, Sparse) and tensor.dense:
        tensor = tensor.dense
    if isinstance(tensor, Small):
        elements = tensor.elements
        for write in writes:
            elements = [
                steps.compute(tensor.dtype, partial(select, n), old, *write)
                for n, old in enumerate(elements)
            ]
        return Small(tensor.dims, tensor.dtype, elements)
    shape = shape_of(steps, tensor)
    steps.forget(lambda key, fact: isinstance(fact, _Slice) and fact.tensor is tensor)
    result = steps.consume(Emitter.unshared, steps.boxed(tensor), removable=False)
    steps.known[at.SHAPE, result] = shape
    for write in writes:
        steps.effect(store, result, *write)
    return result


# Reads


def _read(call: OperatorCall) -> Value:
    tensor, offsets = _places(call, 0, 1, call.result, through_slices=True)
    return call.result_of([_load(call.steps, tensor, x, call.result.dtype) for x in offsets])


def _sliced(call: OperatorCall) -> Value:
    steps, rank = call.steps, len(call.types[0].shape)
    tensor, axis = steps.boxed(call.operands[0]), call.attributes["axis"] % rank
    size = size_of(steps, tensor, at.DIMS + axis)
    index = _checked(steps, call.elements(1).item(), size, call.attributes["mode"])
    part = steps.known.get((_Slice, tensor), _Slice(tensor, (None,) * rank))
    indices = list(part.indices)
    indices[[n for n, fixed in enumerate(indices) if fixed is None][axis]] = index
    result = steps.issue(call.instruction.position, call.operands, removable=True)
    steps.known[_Slice, result] = _Slice(part.tensor, tuple(indices))
    return result


# Updates. Patient code leaves them to `issue`, which may defer and batch them.


def _updated(call: OperatorCall) -> Make | None:
    mode = scatter_mode(call.site.op, call.attributes)
    if call.steps.patient or not call.few_elements(2) or not _picks_few(call, 0, 1, call.types[2]):
        return None
    if mode != "update" and (mode not in _PRIMITIVES or call.result.dtype == "bool"):
        return None
    if mode == "add" and call.result.dtype == "float32" and call.count(2) > 1:
        return None  # terms that meet in one place are summed in float64

    def make() -> Value:
        writes = zip(_places(call, 0, 1, call.types[2])[1], call.elements(2).flat, strict=True)
        return _stored(call.steps, call.operands[0], list(writes), mode)

    return make


def _set(call: OperatorCall) -> Make | None:
    """A `strided_set` of one element."""
    steps, rank = call.steps, len(call.types[0].shape)
    if steps.patient or not rank or not all(map(call.few_elements, range(1, 5))):
        return None
    if [call.types[n].shape for n in range(1, 5)] != [(1,) * rank, *[(rank,)] * 3]:
        return None

    def is_one_element(e: Emitter, *values: Any) -> Any:
        holds = e.constant(True, "bool")
        for axis in range(rank):
            size, begin, end, stride = values[axis::rank]
            holds &= (begin >= 0) & (begin < size) & end.compare("==", begin + 1)
            holds &= stride.compare("==", 1)
        return holds

    def make() -> Value:
        sizes = [size_of(steps, call.operands[0], at.DIMS + axis) for axis in range(rank)]
        bounds = [call.converted(x, "int64") for n in range(2, 5) for x in call.elements(n)]
        offset = bounds[0]
        for size, index in zip(sizes[1:], bounds[1:], strict=False):
            offset = _within_row(steps, offset, size, index)
        writes = [(offset, call.elements(1).flat[0])]
        fast = partial(_stored, steps, call.operands[0], writes, "update")
        return call.guarded(is_one_element, [*sizes, *bounds], fast)

    return make


# The gradients of reads


def _sparse(call: OperatorCall) -> Make | None:
    steps, part = call.steps, call.operands[0]
    if steps.patient or not call.result.dtype.startswith("float"):
        return None
    axes = _indexed_axes(call, 1, 2)
    if call.count(2) != len(axes or [0]) and call.result.dtype != "float64":
        return None  # terms that meet in one place are summed in float64
    if call.few_elements(0) and _picks_few(call, 1, 2, call.types[0]):
        return lambda: _sparse_result(
            call,
            list(zip(_places(call, 1, 2, call.types[0])[1], call.elements(0).flat, strict=True)),
        )
    is_row = call.name == "take_backward" and axes == range(1) and not call.types[2].shape
    return partial(_sparse_in_row, call, part) if isinstance(part, Sparse) and is_row else None


def _sparse_in_row(call: OperatorCall, part: Sparse) -> Value:
    steps, table = call.steps, call.operands[1]
    rows, length = size_of(steps, table, at.DIMS), size_of(steps, part.shape, at.ELEMENTS)
    row = _checked(steps, call.elements(2).item(), rows, call.attributes["mode"])
    size = size_of(steps, table, at.ELEMENTS)
    # The check fails only if the row does not belong to the table.
    writes = [
        (_checked(steps, _within_row(steps, row, length, offset), size, "fast"), value)
        for offset, value in part.writes
    ]
    return _sparse_result(call, writes)


def _spread(call: OperatorCall) -> Make | None:
    """The gradient of a short slice with constant bounds: its reference says where it goes."""
    like, *bounds = (getattr(x, "known", None) for x in call.operands[1:])
    if call.steps.patient or not call.few_elements(0) or any(x is None for x in (like, *bounds)):
        return None
    numbers = np.arange(1, call.count(0) + 1).reshape(call.types[0].concrete_shape)
    try:
        placed = call.site.evaluate([numbers.astype(call.result.dtype), like, *bounds]).ravel()
    except ExecutionError:
        return None

    def make() -> Value:
        given, offsets = call.elements(0).ravel(), np.flatnonzero(placed).tolist()
        writes = [(_number(call.steps, n), given[int(placed[n]) - 1]) for n in offsets]
        return _sparse_result(call, writes)

    return make


def _sparse_result(call: OperatorCall, writes: _Writes) -> Sparse:
    steps, shape, dense = call.steps, call.shape(1), None
    if is_short(call.result) and getattr(call.operands[1], "known", None) is not None:
        zeros = [steps.literal(0, call.result.dtype)] * call.count(1)
        dense = _stored(steps, call.result_of(zeros), writes, "add")
    operands = [call.operands[0], shape, *call.operands[2:]]
    assert dense is None or isinstance(dense, Small)
    return Sparse(shape, writes, call.instruction.position, operands, dense)


def _accumulated(call: OperatorCall) -> Make | None:
    """The sum of a tensor and the gradient of a lookup in it."""
    tensor, part = call.operands
    if not isinstance(part, Sparse):
        tensor, part = part, tensor
    if not isinstance(part, Sparse) or not all(declared.shape for declared in call.types):
        return None
    add, shape = partial(_stored, call.steps, tensor, part.writes, "add"), part.shape
    small = tensor.dense if isinstance(tensor, Sparse) else tensor
    if isinstance(small, Small) and part.dense:
        return add if small.dims == part.dense.dims else None
    return lambda: call.if_same_shape(shape_of(call.steps, tensor), shape, add)
