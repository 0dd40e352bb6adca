"""Reads and updates of single elements, as loads and stores with their checks.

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

from relaylite.ops import terms
from relaylite.ops.scattering import scatter_mode
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels import formulas
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.tier.calls import Make, OperatorCall, shape_of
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


class _Slice(NamedTuple):
    """The part of a tensor at some checked indices, with None for each axis that remains."""

    tensor: Value
    indices: tuple[Leaf | None, ...]


def forget_tensors(steps: Steps) -> None:
    """After a call, which may update a tensor in place unless something here still needs it."""
    steps.forget(lambda key, fact: isinstance(fact, _Slice) or key[0] in ("size", at.SHAPE))


def size_of(steps: Steps, tensor: Value, field: int) -> Leaf:
    """A field of a tensor's shape."""
    part = steps.known.get((_Slice, tensor))
    if part is not None and field >= at.DIMS:
        remaining = [axis for axis, index in enumerate(part.indices) if index is None]
        return size_of(steps, part.tensor, at.DIMS + remaining[field - at.DIMS])
    key = "size", shape_of(steps, tensor), field
    if key not in steps.known:
        steps.known[key] = steps.compute("int64", lambda e, shape: e.word(shape, field), key[1])
    size: Leaf = steps.known[key]
    return size


def element(call: OperatorCall, position: int, offset: int) -> Leaf:
    """One element of an operand."""
    if call.few_elements(position):
        found: Leaf = call.elements(position).flat[offset]
        return found
    steps, tensor = call.steps, call.operands[position]
    size = size_of(steps, tensor, at.ELEMENTS)
    checked = _checked(call, steps.literal(offset, "int64"), size, "fast")
    return _load(steps, tensor, checked, call.types[position].dtype)


def indexed(call: OperatorCall) -> Make | None:
    if call.name == "add":
        return _accumulated(call)
    if call.name == "strided_set":
        return _set(call)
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
    if _picks_elements(call, table, indices):
        return partial(_read, call)
    is_slice = call.name == "take" and not call.types[indices].shape
    return partial(_sliced, call) if is_slice and not call.steps.patient else None


# Places


def _picks_elements(call: OperatorCall, table: int, indices: int) -> bool:
    """Whether each index, or column of them, stands for one element."""
    rank, dims = len(call.types[table].shape), call.types[indices].concrete_shape
    lookup = _LOOKUPS[call.name]
    if not math.prod(dims):
        return False
    if lookup == "take":
        return rank == 1 or call.attributes["axis"] is None
    return dims[0] == rank if lookup == "gather_nd" else rank == 1 or math.prod(dims) == 1


def _places(call: OperatorCall, table: int, indices: int) -> list[tuple[Value, Leaf]]:
    """The tensor and the checked offset of each element that a call picks."""
    steps, tensor, given = call.steps, call.operands[table], call.elements(indices)
    rank, lookup = len(call.types[table].shape), _LOOKUPS[call.name]
    mode = call.attributes["mode"] if lookup == "take" else "index"
    if lookup == "take" and rank > 1:
        size = size_of(steps, tensor, at.ELEMENTS)
        return [(tensor, _checked(call, index, size, mode)) for index in given.flat]
    if lookup == "gather" and rank > 1:
        columns = [[steps.literal(0, "int64")] * rank]
        columns[0][call.attributes["axis"]] = given.flat[0]
    else:
        columns = given.reshape(rank, -1).T.tolist()
    whole = _Slice(tensor, (None,) * rank)
    part = steps.known.get((_Slice, tensor), whole) if call.name == lookup else whole
    places = []
    for column in columns:
        sizes = [size_of(steps, tensor, at.DIMS + axis) for axis in range(rank)]
        checked = iter([_checked(call, *pair, mode) for pair in zip(column, sizes, strict=True)])
        offset, *rest = [index or next(checked) for index in part.indices]
        for axis, index in enumerate(rest, 1):
            size = size_of(steps, part.tensor, at.DIMS + axis)
            offset = steps.compute("int64", lambda e, a, b, c: a * b + c, offset, size, index)
        places.append((part.tensor, offset))
    return places


def _checked(call: OperatorCall, index: Leaf, size: Leaf, mode: str) -> Leaf:
    """An index within `size`, by a mode of `take`."""

    def emit(e: Emitter, given: Any, size: Any) -> Any:
        index = given if given.dtype == "int64" else given.astype("int64")
        return e.index_within(index, size, mode)

    key = "size", index, size, mode
    if key not in call.steps.known:
        call.steps.known[key] = call.steps.compute("int64", emit, index, size, removable=False)
    checked: Leaf = call.steps.known[key]
    return checked


def _load(steps: Steps, tensor: Value, offset: Leaf, dtype: str) -> Leaf:
    def emit(e: Emitter, tensor: Any, offset: Any) -> Any:
        return e.load(e.data(tensor) + offset * item_bytes(dtype), dtype)

    return steps.compute(dtype, emit, steps.boxed(tensor), offset)


def _stored(steps: Steps, tensor: Value, writes: Sequence[tuple[Leaf, Leaf]], mode: str) -> Leaf:
    """A tensor with an element written or combined at each of some checked offsets."""

    def emit(e: Emitter, tensor: Any, offset: Any, value: Any) -> None:
        place = e.word(tensor, at.DATA) + offset * item_bytes(value.dtype)
        if mode != "update":
            term = terms.apply(_PRIMITIVES[mode], *terms.operands_of([value.dtype] * 2))
            value = formulas.emit(term, [e.load(place, value.dtype), value])
        e.store(place, value)

    shape = shape_of(steps, tensor)
    steps.forget(lambda key, fact: isinstance(fact, _Slice) and fact.tensor is tensor)
    result = steps.consume(Emitter.unshared, steps.boxed(tensor), removable=False)
    steps.known[at.SHAPE, result] = shape
    for offset, value in writes:
        steps.effect(emit, result, offset, value)
    return result


# Reads


def _read(call: OperatorCall) -> Value:
    steps, source = call.steps, call.operands[0]
    indices = call.elements(1).ravel()
    if call.name == "take" and call.few_elements(0) and len(indices) == 1:
        known, choices = indices[0].known, call.elements(0).ravel()
        if known is not None and 0 <= known < len(choices):
            return call.result_of([choices[known]])
    if isinstance(source, Small | Sparse):
        call.operands = [steps.boxed(source), *call.operands[1:]]
    return call.result_of(
        [_load(steps, *place, call.result.dtype) for place in _places(call, 0, 1)]
    )


def _sliced(call: OperatorCall) -> Value:
    steps, rank = call.steps, len(call.types[0].shape)
    tensor, axis = steps.boxed(call.operands[0]), call.attributes["axis"] % rank
    size = size_of(steps, tensor, at.DIMS + axis)
    index = _checked(call, call.elements(1).item(), size, call.attributes["mode"])
    part = steps.known.get((_Slice, tensor), _Slice(tensor, (None,) * rank))
    indices = list(part.indices)
    indices[[n for n, fixed in enumerate(indices) if fixed is None][axis]] = index
    result = steps.issue(call.instruction.position, call.operands, removable=True)
    steps.known[_Slice, result] = _Slice(part.tensor, tuple(indices))
    return result


# Updates. Patient code leaves them to `issue`, which may defer and batch them.


def _updated(call: OperatorCall) -> Make | None:
    mode = scatter_mode(call.site.op, call.attributes)
    if call.steps.patient or not call.few_elements(2) or not _picks_elements(call, 0, 1):
        return None
    if mode != "update" and (mode not in _PRIMITIVES or call.result.dtype == "bool"):
        return None

    def make() -> Value:
        offsets = [offset for _, offset in _places(call, 0, 1)]
        writes = list(zip(offsets, call.elements(2).flat, strict=True))
        return _stored(call.steps, call.operands[0], writes, mode)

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
        for size, begin, end, stride in np.array(values, object).reshape(4, rank).T:
            holds &= (begin >= 0) & (begin < size) & end.compare("==", begin + 1)
            holds &= stride.compare("==", 1)
        return holds

    def make() -> Value:
        sizes = [size_of(steps, call.operands[0], at.DIMS + axis) for axis in range(rank)]
        bounds = [call.converted(x, "int64") for n in range(2, 5) for x in call.elements(n)]
        offset = bounds[0]
        for size, index in zip(sizes[1:], bounds[1:], strict=False):
            offset = steps.compute("int64", lambda e, a, b, c: a * b + c, offset, size, index)
        writes = [(offset, call.elements(1).flat[0])]
        fast = partial(_stored, steps, call.operands[0], writes, "update")
        return call.guarded(is_one_element, [*sizes, *bounds], fast)

    return make


def _sparse(call: OperatorCall) -> Make | None:
    steps, part = call.steps, call.operands[0]
    if steps.patient or not call.result.dtype.startswith("float"):
        return None
    is_row = call.name == "take_backward" and call.attributes["axis"] == 0
    if isinstance(part, Sparse) and is_row and not call.types[2].shape:
        return partial(_sparse_in_row, call, part)
    if not call.few_elements(0) or math.prod(call.types[0].concrete_shape) != 1:
        return None
    if not _picks_elements(call, 1, 2):
        return None

    def make() -> Value:
        ((_, offset),) = _places(call, 1, 2)
        return _sparse_result(call, offset, call.elements(0).flat[0])

    return make


def _sparse_in_row(call: OperatorCall, part: Sparse) -> Value:
    steps, table = call.steps, call.operands[1]
    rows = size_of(steps, table, at.DIMS)
    row = _checked(call, call.elements(2).item(), rows, call.attributes["mode"])
    length = size_of(steps, part.shape, at.ELEMENTS)
    offset = steps.compute("int64", lambda e, a, b, c: a * b + c, row, length, part.offset)
    # This fails only if the row does not belong to the table.
    offset = _checked(call, offset, size_of(steps, table, at.ELEMENTS), "fast")
    return _sparse_result(call, offset, part.element)


def _sparse_result(call: OperatorCall, offset: Leaf, element: Leaf) -> Sparse:
    operands = [call.operands[0], call.shape(1), call.operands[2]]
    return Sparse(call.shape(1), offset, element, call.instruction.position, operands)


def _accumulated(call: OperatorCall) -> Make | None:
    """The sum of a tensor and the gradient of a lookup in it."""
    tensor, part = call.operands
    if not isinstance(part, Sparse):
        tensor, part = part, tensor
    if not isinstance(part, Sparse) or not all(declared.shape for declared in call.types):
        return None
    steps, writes, shape = call.steps, [(part.offset, part.element)], part.shape
    add = partial(_stored, steps, tensor, writes, "add")
    return lambda: call.if_same_shape(shape_of(steps, tensor), shape, add)
