"""Reading and writing parts of an array, by NumPy's rules for basic and advanced indices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from relaylite.ir.dims import ANY
from relaylite.python.context import Context
from relaylite.python.errors import NeedsConstant, Raises, Refusal
from relaylite.python.tensors import (
    Size,
    arange,
    broadcast,
    broadcast_together,
    cast,
    claimed,
    int64,
    integer,
    is_float,
    require_fit,
    size_at,
    sizes_of,
    tensor,
    transposed,
    vector,
    view,
    with_axes,
)
from relaylite.python.values import (
    Box,
    Fields,
    Static,
    Tensor,
    Value,
    is_long_tuple,
    is_none,
    is_tuple,
)

_FIRST, _LAST = -(2**63), 2**63 - 1


class Stretch(NamedTuple):
    """A slice, with both of its ends filled in."""

    start: Size = 0
    stop: Size = _LAST
    step: Size = 1


_WHOLE = Stretch()
#: For each axis of the array a stretch or some integers, with None wherever an axis is added.
Index = list[Stretch | Tensor | None]


def get_part(cx: Context, array: Value, key: Value) -> Value | Tensor:
    x = tensor(cx, array)
    index = _parsed(cx, x, key)
    if _is_parted(cx, key, index):
        return _get(cx, with_axes(cx, x, 0), [int64(0), *index])
    scalars = [entry for entry in index if isinstance(entry, Tensor) and not entry.rank]
    if _is_advanced(index) or len(scalars) == x.rank == len(index):
        return _get(cx, x, index)
    part = view(cx, array, lambda x: _get(cx, x, index), lambda x, new: _put(cx, x, index, new))
    if isinstance(part, Box) and part.view and _trimmed(index) == scalars:
        part.view.position = tuple(scalars)
    return part


def set_part(cx: Context, array: Box, key: Value, new: Any, mode: str = "update") -> None:
    """`array[key] = new`; or with a `mode` such as "add", what `np.add.at` does."""
    x, given = tensor(cx, array), tensor(cx, new)
    require_fit(cx, given, x.dtype)
    given, entries = cast(cx, given, x.dtype), _entries(cx, key)
    mask = entries[0] if len(entries) == 1 else None
    if isinstance(mask, Tensor) and mask.dtype == "bool" and not given.rank and mode == "update":
        _check_mask(cx, x, 0, mask)
        cx.write(array, cx.op("where", with_axes(cx, mask, -1, x.rank - mask.rank), given, x))
        return
    index = _parsed(cx, x, key)
    if _is_parted(cx, key, index):
        grown = _put(cx, with_axes(cx, x, 0), [int64(0), *index], given, mode)
        cx.write(array, cx.op("squeeze", grown, axis=[0]))
        return
    while (
        (shown := array.view) and shown.position and not _is_advanced(index)
    ):  # as in `a[i][j] = v`
        array, index = shown.base, [*shown.position, *index]
    cx.write(array, _put(cx, tensor(cx, array), index, given, mode))


def nonzero(cx: Context, mask: Tensor) -> list[Tensor]:
    found = cast(cx, cx.op("argwhere", mask), "int64")
    return [cx.op("take", found, int64(axis), axis=1) for axis in range(mask.rank)]


def stretch(cx: Context, part: Fields) -> Stretch:
    start, stop, step = (None if is_none(cx.decided(x)) else integer(cx, x) for x in part.items)
    step = 1 if step is None else step
    if step == 0:
        raise Raises(ValueError, "slice step cannot be zero")
    ends: list[Size]
    if isinstance(step, int):
        ends = [0, _LAST] if step > 0 else [_LAST, _FIRST]
    else:
        ahead = cx.op("greater", step, int64(0))
        ends = [cx.op("where", ahead, int64(a), int64(b)) for a, b in ((0, _LAST), (_LAST, _FIRST))]
    return Stretch(ends[0] if start is None else start, ends[1] if stop is None else stop, step)


def _entries(cx: Context, key: Value) -> list[Any]:
    key = cx.decided(key)
    if is_long_tuple(key):
        raise NeedsConstant("the length of this index is not known", "write out its parts")
    entries: list[Any] = []
    for item in map(cx.decided, key.items if isinstance(key, Fields) and is_tuple(key) else [key]):
        if isinstance(item, Fields) and item.cls is slice:
            entries.append(stretch(cx, item))
        elif isinstance(item, Static) and (item.value is None or item.value is Ellipsis):
            entries.append(item.value)
        else:
            found = tensor(cx, item)
            if is_float(found) and not found.rank:
                integer(cx, item)
            if is_float(found) and found.shape != (0,):
                raise Raises(IndexError, "arrays used as indices must be of integer type")
            if found.dtype == "bool" and not found.rank:
                raise Refusal("an array is indexed by a single bool", "convert it with `int`")
            entries.append(found if found.dtype == "bool" else cast(cx, found, "int64"))
    return entries


def _parsed(cx: Context, x: Tensor, key: Value) -> Index:
    entries = _entries(cx, key)
    used = sum(
        entry.rank if isinstance(entry, Tensor) and entry.dtype == "bool" else 1
        for entry in entries
        if entry is not None and entry is not Ellipsis
    )
    if used > x.rank:
        raise Raises(IndexError, f"too many indices for an array of {x.rank} dimensions")
    index: Index = []
    for entry in entries if any(e is Ellipsis for e in entries) else [*entries, Ellipsis]:
        if entry is Ellipsis:
            index += [_WHOLE] * (x.rank - used)
        elif isinstance(entry, Tensor) and entry.dtype == "bool":
            _check_mask(cx, x, sum(e is not None for e in index), entry)
            index += nonzero(cx, entry)
        else:
            index.append(entry)
    for size, entry in zip(x.shape, (e for e in index if e is not None), strict=True):
        known = entry.data if isinstance(entry, Tensor) else None
        if (
            known is not None
            and isinstance(size, int)
            and np.any((known < -size) | (known >= size))
        ):
            raise Raises(IndexError, f"index {known} is out of range for an axis of size {size}")
    return index


def _check_mask(cx: Context, x: Tensor, start: int, mask: Tensor) -> None:
    if start + mask.rank > x.rank:
        raise Raises(IndexError, f"too many indices for an array of {x.rank} dimensions")
    for axis in range(mask.rank):
        fits = cx.op("equal", int64(size_at(cx, x, start + axis)), int64(size_at(cx, mask, axis)))
        if not fits.data:
            cx.check(fits, IndexError, "the boolean index does not match the indexed array")


def _is_advanced(index: Index) -> bool:
    return any(isinstance(entry, Tensor) and entry.rank for entry in index)


def _is_parted(cx: Context, key: Value, index: Index) -> bool:
    """Whether `...` stands between advanced indices. Their axes then go first even if it is empty,
    which an index into one more axis, at the front, brings about."""
    if not _is_advanced(index) or isinstance(index[0], Tensor):
        return False
    marks = [e is Ellipsis for e in _entries(cx, key) if e is Ellipsis or isinstance(e, Tensor)]
    return any(marks[1:-1])


def _trimmed(index: Index) -> Index:
    kept = list(index)
    while kept and kept[-1] == _WHOLE:
        kept.pop()
    return kept


def _leading_scalars(index: Index) -> list[Tensor]:
    found = []
    for entry in index:
        if not isinstance(entry, Tensor) or entry.rank:
            break
        found.append(entry)
    return found


def _pick(cx: Context, x: Tensor, positions: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Index adjacent axes from `axis` on, which is 0 if there are several."""
    if len(positions) == 1:
        return cx.op("take", x, positions[0], axis=axis, mode="index")
    return cx.op("gather_nd", x, cx.op("stack", broadcast_together(cx, positions), axis=0))


def _sliced(cx: Context, x: Tensor, parts: dict[int, Stretch]) -> Tensor:
    if not parts:
        return x
    begin, end, strides = zip(*parts.values(), strict=True)
    if all(isinstance(bound, int) for bound in (*begin, *end, *strides)):
        return cx.op("strided_slice", x, begin=begin, end=end, strides=strides, axes=list(parts))
    bounds = [vector(cx, sizes) for sizes in (begin, end, strides)]
    found = cx.op("dyn.strided_slice", x, *bounds, axes=list(parts))
    return claimed(cx, found, [ANY if n in parts else size for n, size in enumerate(x.shape)])


def _stretches(index: Index) -> dict[int, Stretch]:
    axes = enumerate(entry for entry in index if entry is not None)
    return {axis: entry for axis, entry in axes if isinstance(entry, Stretch) and entry != _WHOLE}


def _get(cx: Context, x: Tensor, index: Index) -> Tensor:
    if not _is_advanced(index) and (leading := _leading_scalars(index)):
        x, index = _pick(cx, x, leading), index[len(leading) :]
    x = _sliced(cx, x, _stretches(index))
    for axis, entry in enumerate(index):
        x = with_axes(cx, x, axis) if entry is None else x
    picked = {axis: entry for axis, entry in enumerate(index) if isinstance(entry, Tensor)}
    if len(picked) < 2 or not _is_advanced(index):
        for axis in reversed(picked):
            x = _pick(cx, x, [picked[axis]], axis)
        return x
    others = [axis for axis in range(x.rank) if axis not in picked]
    found = _pick(cx, transposed(cx, x, [*picked, *others]), list(picked.values()))
    new, before = found.rank - len(others), _place(list(picked))
    order = [*range(new, new + before), *range(new), *range(new + before, found.rank)]
    return transposed(cx, found, order)


def _place(axes: Sequence[int]) -> int:
    """Where the axes of advanced indices go: in their own place if adjacent, and else first."""
    return axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


def _fitted(cx: Context, new: Tensor, sizes: Sequence[Size]) -> Tensor:
    if new.rank > len(sizes):
        new = cx.op("squeeze", new, axis=list(range(new.rank - len(sizes))))
    return broadcast(cx, new, sizes)


def _put(cx: Context, x: Tensor, index: Index, new: Tensor, mode: str = "update") -> Tensor:
    if any(entry is None for entry in index):
        grown, axes = x, [axis for axis, entry in enumerate(index) if entry is None]
        for axis in axes:
            grown = with_axes(cx, grown, axis)
        grown = _put(cx, grown, [_WHOLE if e is None else e for e in index], new, mode)
        return cx.op("squeeze", grown, axis=axes)
    index, leading = _trimmed(index), _leading_scalars(index)
    picked = {axis: entry for axis, entry in enumerate(index) if isinstance(entry, Tensor)}
    if not index and mode == "update":
        return _fitted(cx, new, sizes_of(cx, x))
    if len(picked) == len(leading) < len(index) and mode == "update":
        if leading:
            row = _put(cx, _pick(cx, x, leading), index[len(leading) :], new)
            return _put(cx, x, list(leading), row)
        new = _fitted(cx, new, sizes_of(cx, _sliced(cx, x, _stretches(index))))
        stretches = [entry for entry in index if isinstance(entry, Stretch)]
        bounds = zip(*stretches, *[_WHOLE] * (x.rank - len(index)), strict=True)
        return cx.op("strided_set", x, new, *(vector(cx, sizes) for sizes in bounds))
    positions = cx.op("stack", broadcast_together(cx, _grids(cx, x, index or [_WHOLE])), axis=0)
    sizes = sizes_of(cx, positions, 1) + sizes_of(cx, x, max(len(index), 1))
    return cx.op("scatter_nd", x, positions, _fitted(cx, new, sizes), mode=mode)


def _grids(cx: Context, x: Tensor, index: Index) -> list[Tensor]:
    """For each axis the positions that `index` takes, shaped so as to broadcast to the result."""
    picked = {axis: entry for axis, entry in enumerate(index) if isinstance(entry, Tensor)}
    new = max((entry.rank for entry in picked.values()), default=0)
    before = _place(list(picked)) if picked else 0
    stretches, seen, grids = len(index) - len(picked), 0, []
    for axis, entry in enumerate(index):
        if isinstance(entry, Tensor):
            grids.append(with_axes(cx, entry, -1, (stretches - before) * bool(entry.rank)))
        else:
            positions = _sliced(cx, arange(cx, size_at(cx, x, axis)), _stretches([entry]))
            seen += 1
            grids.append(with_axes(cx, positions, -1, stretches - seen + new * (seen <= before)))
    return grids
