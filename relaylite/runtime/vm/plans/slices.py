"""Plans for slices whose bounds are operands: their shapes, reads, writes and gradients."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from relaylite.ops.shapes import axis_indices
from relaylite.runtime.vm.kernels import slices
from relaylite.runtime.vm.memory import Shape
from relaylite.runtime.vm.plans.builder import Request
from relaylite.runtime.vm.plans.indexing import combination
from relaylite.runtime.vm.plans.plan import Guard, Plan


class _Cut(NamedTuple):
    bounds: slices.Bounds
    sizes: slices.Sizes
    #: The positions of the three bounds among the call's operands
    reads: list[int]

    def guard(self) -> Guard:
        return Guard(self.reads, slices.check_bounds(self.bounds), self.sizes)


def _cut(call: Request, whole: Shape, part_dims: Sequence[int]) -> _Cut | None:
    """None if the operator refuses bounds of these lengths, or a part of this shape."""
    vectors, dims, axes = call.operands[-3:], whole.dims, call.attributes.get("axes")
    along = list(range(len(dims)) if axes is None else axis_indices(axes, len(dims)))
    lengths = tuple(vector.elements for vector in vectors)
    cut = along[: max(lengths)]
    depth = max(cut, default=-1) + 1
    if max(lengths[:2]) > len(along) or tuple(part_dims[depth:]) != dims[depth:]:
        return None
    bounds = slices.Bounds(
        tuple(vector.dtype for vector in vectors),
        lengths,
        tuple(cut.index(axis) if axis in cut else -1 for axis in range(depth)),
        call.attributes.get("slice_mode") == "size",
    )
    sizes = slices.Sizes(list(dims), list(part_dims), len(dims), math.prod(dims[depth:]))
    return _Cut(bounds, sizes, list(range(len(call.operands)))[-3:])


def measured(call: Request) -> Plan | None:
    cut = _cut(call, call.operands[0], call.operands[0].dims)
    return None if cut is None else Plan(slices.slice_shape(cut.bounds), cut.sizes, work=0)


def read(call: Request) -> Plan | None:
    whole, dims = call.operands[0], call.attributes["measured"].tolist()
    are_constant = all(bound.known is not None for bound in call.inputs[1:])
    if are_constant or -1 in dims or (cut := _cut(call, whole, dims)) is None:
        return None
    result = call.builder.shape(dims, whole.dtype)
    kernel = slices.move_slice(cut.bounds, whole.dtype, True, None)
    reads = [*cut.reads, 0]
    return Plan(kernel, cut.sizes, work=result.size, reads=reads, zero_if_any=(3,), result=result)


def written(call: Request) -> Plan | None:
    whole, part = call.operands[:2]
    if (cut := _cut(call, whole, part.dims)) is None:
        return None
    return Plan(
        slices.move_slice(cut.bounds, whole.dtype, False, None),
        cut.sizes,
        work=part.size,
        reads=[*cut.reads, 1, 0],
        starts_from=4,
        zero_if_all=(3, 4),
        guard=cut.guard(),
    )


def added_back(call: Request) -> Plan | None:
    part, whole = call.operands[:2]
    if (cut := _cut(call, whole, part.dims)) is None:
        return None
    return Plan(
        slices.move_slice(cut.bounds, whole.dtype, False, combination("add", whole.dtype)),
        cut.sizes,
        work=part.size,
        reads=[*cut.reads, 0],
        accumulates=True,
        sparse=True,
        zero_if_any=(3,),
        guard=cut.guard(),
    )
