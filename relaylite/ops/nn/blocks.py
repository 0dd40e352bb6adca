"""Operators that move blocks of an image into its channels, its batch or new axes, and back.

Each splits some axes, reorders the pieces and merges them again, which a `_Shuffle` describes.
Each is undone by its partner, which is therefore its gradient.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul
from typing import Any, NamedTuple

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import Dim, Shape
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.facts import Movement
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.fields import Ints
from relaylite.ops.nn.padding import cropped, padded_shape
from relaylite.ops.registry import defop
from relaylite.ops.shapes import dims_of


class _Shuffle(NamedTuple):
    """The pieces of the data's axes and of the result's, by name, and the size of each piece."""

    before: Sequence[Sequence[str]]
    after: Sequence[Sequence[str]]
    sizes: dict[str, Any]

    @property
    def shape(self) -> list[Any]:
        return [reduce(mul, map(self.sizes.__getitem__, pieces)) for pieces in self.after]

    def _steps(self) -> tuple[list[int], list[int]]:
        source = [piece for pieces in self.before for piece in pieces]
        order = [source.index(piece) for pieces in self.after for piece in pieces]
        return [self.sizes[piece] for piece in source], order

    def of_array(self, x: Array) -> Array:
        split, order = self._steps()
        return x.reshape(split).transpose(order).reshape(self.shape)

    def of_expr(self, x: Expr) -> Expr:
        split, order = self._steps()
        return ops.reshape(ops.transpose(ops.reshape(x, split, True), order), self.shape, True)


def _divided(dim: Dim, factor: int, what: str) -> Dim:
    shapes.check_at_least(1, [factor], "a block's size")
    if shapes.differ(dim % factor, 0):
        raise OperandError(f"{what} {dim} does not divide by {factor}")
    return dim // factor


def depth_to_space(data: Expr, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Call:
    """Spread the channels over square blocks of pixels.

    The place in a block varies slowest along the channels ("DCR"), or fastest ("CRD").
    """
    return _DEPTH_TO_SPACE.call(data, block_size=block_size, layout=layout, mode=mode)


def space_to_depth(data: Expr, block_size: int, layout: str = "NCHW") -> Call:
    """Gather each square block of pixels into the channels of one."""
    return _SPACE_TO_DEPTH.call(data, block_size=block_size, layout=layout)


def _pixel_shuffle(to_space: bool, shape: Shape, block_size: int, layout: str, mode: str) -> Any:
    if sorted(layout) != sorted("NCHW") or len(shape) != len(layout):
        raise OperandError(
            f"expected four axes named N, C, H and W, got {layout!r} for {shapes.show(shape)}"
        )
    sizes = dict(zip(layout, shape, strict=True), h=block_size, w=block_size)
    deep = [{"C": "hwC" if mode == "DCR" else "Chw"}.get(letter, letter) for letter in layout]
    wide = [{"H": "Hh", "W": "Ww"}.get(letter, letter) for letter in layout]
    shapes.check_at_least(1, [block_size], "block_size")
    if to_space:
        sizes["C"] = _divided(sizes["C"], block_size**2, "the channel count")
        return _Shuffle(deep, wide, sizes)
    sizes["H"] = _divided(sizes["H"], block_size, "the height")
    sizes["W"] = _divided(sizes["W"], block_size, "the width")
    return _Shuffle(wide, deep, sizes)


def _define_pixel_shuffle(name: str, description: str, gradient: Callable[..., Any]) -> Op:
    def shuffle(shape: Shape, **attributes: Any) -> Any:
        return _pixel_shuffle(name == "depth_to_space", shape, **attributes)

    return defop(
        f"nn.{name}",
        description,
        operands="data",
        level=5,
        schema=_PIXEL_ATTRS,
        type_rule=lambda data, **rest: TensorType(shuffle(data.shape, **rest).shape, data.dtype),
        reference=lambda x, **rest: shuffle(x.shape, **rest).of_array(x),
        gradient=gradient,
        movement=Movement.COPY,
        expansion=lambda x, **rest: shuffle(dims_of(x), **rest).of_expr(x),
    )


_PIXEL_ATTRS = Schema(
    "relay.attrs.SubPixelAttrs",
    block_size=fields.integer(1),
    layout=fields.text("NCHW"),
    mode=fields.choice("DCR", "CRD"),
)
_DEPTH_TO_SPACE = _define_pixel_shuffle(
    "depth_to_space",
    "Spread the channels over square blocks of pixels.",
    lambda dy, y, x, **rest: [_SPACE_TO_DEPTH.call(dy, **rest)],
)
_SPACE_TO_DEPTH: Op = _define_pixel_shuffle(
    "space_to_depth",
    "Gather square blocks of pixels into the channels.",
    lambda dy, y, x, **rest: [_DEPTH_TO_SPACE.call(dy, **rest)],
)


def space_to_batch_nd(data: Expr, block_shape: Any, paddings: Any, pad_value: float = 0) -> Call:
    """Pad the axes after the first, then make an example of each place in their blocks."""
    return _SPACE_TO_BATCH.call(
        data, block_shape=block_shape, paddings=paddings, pad_value=pad_value
    )


def batch_to_space_nd(data: Expr, block_shape: Any, crops: Any) -> Call:
    """Undo `space_to_batch_nd`: interleave the examples in blocks, then crop."""
    return _BATCH_TO_SPACE.call(data, block_shape=block_shape, crops=crops)


def _widths(rank: int, block_shape: Ints, pairs: Sequence[Ints], name: str) -> list[Ints]:
    """The paddings or crops, for every axis."""
    if rank <= len(block_shape):
        raise OperandError(f"data: expected rank {len(block_shape) + 1} or more, got {rank}")
    if len(pairs) != len(block_shape) or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise OperandError(f"{name}: expected {len(block_shape)} pairs of sizes, got {pairs}")
    shapes.check_at_least(1, block_shape, "block_shape")
    return [(0, 0), *pairs, *[(0, 0)] * (rank - 1 - len(pairs))]


def _batch_shuffle(to_space: bool, shape: Sequence[Dim], block_shape: Ints) -> _Shuffle:
    axes = [f"axis {axis}" for axis in range(len(shape))]
    blocks = [f"block {index}" for index in range(len(block_shape))]
    sizes = dict(zip([*axes, *blocks], [*shape, *block_shape], strict=True))
    batched = [[*blocks, axes[0]], *([axis] for axis in axes[1:])]
    spread = [[axis] for axis in axes]
    for pieces, block in zip(spread[1:], blocks, strict=False):
        pieces.append(block)
    if to_space:
        sizes[axes[0]] = _divided(shape[0], math.prod(block_shape), "the batch size")
        return _Shuffle(batched, spread, sizes)
    for axis, size in zip(axes[1:], block_shape, strict=False):
        sizes[axis] = _divided(sizes[axis], size, "the padded size")
    return _Shuffle(spread, batched, sizes)


def _to_batch(shape: Shape, block_shape: Ints, paddings: Any) -> tuple[list[Ints], _Shuffle]:
    widths = _widths(len(shape), block_shape, paddings, "paddings")
    return widths, _batch_shuffle(False, padded_shape(shape, widths), block_shape)


def _to_space(shape: Shape, block_shape: Ints, crops: Any) -> tuple[_Shuffle, list[Ints]]:
    widths: list[Ints] = [
        (-low, -high) for low, high in _widths(len(shape), block_shape, crops, "crops")
    ]
    return _batch_shuffle(True, shape, block_shape), widths


def _space_to_batch(x: Array, pad_value: float, **attributes: Any) -> Array:
    widths, shuffle = _to_batch(x.shape, **attributes)
    return shuffle.of_array(np.pad(x, widths, constant_values=np.array(pad_value).astype(x.dtype)))


def _space_to_batch_expansion(x: Expr, pad_value: float, **attributes: Any) -> Expr:
    widths, shuffle = _to_batch(dims_of(x), **attributes)
    return shuffle.of_expr(ops.nn.pad(x, widths, const(pad_value, "float64")))


def _batch_to_space_type(data: TensorType, **attributes: Any) -> TensorType:
    shuffle, widths = _to_space(data.shape, **attributes)
    return TensorType(padded_shape(shuffle.shape, widths), data.dtype)


def _batch_to_space(x: Array, **attributes: Any) -> Any:
    shuffle, widths = _to_space(x.shape, **attributes)
    return cropped(shuffle.of_array(x), widths)


def _batch_to_space_expansion(x: Expr, **attributes: Any) -> Expr:
    shuffle, widths = _to_space(dims_of(x), **attributes)
    return ops.nn.pad(shuffle.of_expr(x), widths)


_SPACE_TO_BATCH = defop(
    "nn.space_to_batch_nd",
    "Pad, then make an example of each place in a block.",
    operands="data",
    level=5,
    schema=Schema(
        "relay.attrs.SpaceToBatchNDAttrs",
        block_shape=fields.integers((1, 1)),
        paddings=fields.integer_rows(),
        pad_value=fields.real(0.0),
    ),
    type_rule=lambda data, pad_value, **rest: TensorType(
        _to_batch(data.shape, **rest)[1].shape, data.dtype
    ),
    reference=_space_to_batch,
    gradient=lambda dy, y, x, block_shape, paddings, pad_value: [
        batch_to_space_nd(dy, block_shape, paddings)
    ],
    expansion=_space_to_batch_expansion,
)
_BATCH_TO_SPACE = defop(
    "nn.batch_to_space_nd",
    "Interleave examples in blocks, then crop.",
    operands="data",
    level=5,
    schema=Schema(
        "relay.attrs.BatchToSpaceNDAttrs",
        block_shape=fields.integers((1, 1)),
        crops=fields.integer_rows(),
    ),
    type_rule=_batch_to_space_type,
    reference=_batch_to_space,
    gradient=lambda dy, y, x, block_shape, crops: [space_to_batch_nd(dy, block_shape, crops)],
    movement=Movement.COPY,
    expansion=_batch_to_space_expansion,
)


def layout_transform(data: Expr, src_layout: str, dst_layout: str) -> Call:
    """Reorder named axes, as from "NCHW" to "NHWC". In "NCHW4c", C counts blocks of 4 channels."""
    return _LAYOUT_TRANSFORM.call(data, src_layout=src_layout, dst_layout=dst_layout)


def _blocks_in(layout: str) -> tuple[list[str], dict[str, int]]:
    """A letter for each axis, and the size of each that is a block."""
    letters = re.findall("[A-Za-z]", layout)
    blocks = {letter: int(size) for size, letter in re.findall(r"(\d+)([a-z])", layout)}
    if not re.fullmatch(r"([A-Z]|[1-9]\d*[a-z])*", layout) or len(set(letters)) < len(letters):
        raise OperandError(f"expected a layout such as NCHW or NCHW4c, got {layout!r}")
    if stray := [letter for letter in blocks if letter.upper() not in letters]:
        raise OperandError(f"layout {layout!r} has blocks of {stray[0].upper()}, but no such axis")
    return letters, blocks


def _relayouts(shape: Shape, src_layout: str, dst_layout: str) -> tuple[_Shuffle, _Shuffle]:
    """To the layout without blocks, and from that to the new one."""
    (old, old_blocks), (new, new_blocks) = _blocks_in(src_layout), _blocks_in(dst_layout)
    plain = [letter for letter in old if letter.isupper()]
    if len(old) != len(shape) or set(plain) != set(filter(str.isupper, new)):
        raise OperandError(f"cannot take {shapes.show(shape)} from {src_layout} to {dst_layout}")

    def whole(blocks: dict[str, int]) -> list[str]:
        return [axis + axis.lower() if axis.lower() in blocks else axis for axis in plain]

    sizes: dict[str, Any] = dict(zip(old, shape, strict=True))
    for letter, size in old_blocks.items():
        sizes[letter] = shapes.same_dim(size, sizes[letter], f"{src_layout} and axis {letter}")
    merging = _Shuffle(old, whole(old_blocks), sizes)
    sizes = dict(zip(plain, merging.shape, strict=True)) | new_blocks
    for letter, size in new_blocks.items():
        sizes[letter.upper()] = _divided(sizes[letter.upper()], size, f"{letter.upper()} of size")
    return merging, _Shuffle(whole(new_blocks), new, sizes)


def _layout_transform(x: Array, **layouts: str) -> Array:
    merging, cutting = _relayouts(x.shape, **layouts)
    return cutting.of_array(merging.of_array(x))


def _layout_expansion(x: Expr, **layouts: str) -> Expr:
    merging, cutting = _relayouts(dims_of(x), **layouts)
    return cutting.of_expr(merging.of_expr(x))


_LAYOUT_TRANSFORM = defop(
    "layout_transform",
    "Reorder named axes, and merge or cut their blocks.",
    operands="data",
    level=5,
    schema=Schema(
        "relay.attrs.LayoutTransformAttrs", src_layout=fields.text(""), dst_layout=fields.text("")
    ),
    type_rule=lambda data, **rest: TensorType(_relayouts(data.shape, **rest)[1].shape, data.dtype),
    reference=_layout_transform,
    gradient=lambda dy, y, x, src_layout, dst_layout: [
        layout_transform(dy, dst_layout, src_layout)
    ],
    movement=Movement.COPY,
    expansion=_layout_expansion,
)
