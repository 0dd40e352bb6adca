"""`einsum`: sums of products over labelled axes, as in NumPy.

It runs as matrix products. Each operand first loses the axes that concern it alone, and then
pairs are multiplied: first those that share an axis, and of them the one that writes least.
"""

import math
import re
from collections.abc import Sequence
from itertools import combinations
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import Dim
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, Tuple, const
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.composing import as_tuple, counting, members_of
from relaylite.ops.registry import Contributions, OpPattern, defop
from relaylite.ops.shapes import rank_of, type_of

_SUBSCRIPTS = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def einsum(data: Any, equation: str) -> Call:
    """The sum of products of the tensors in `data` that `equation`, such as "ij,jk->ik", spells."""
    return _EINSUM.call(as_tuple(data), equation=equation)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """A letter for each axis of each operand and of the result. `...` takes unused letters."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    inputs = left.split(",")
    if not all(map(_SUBSCRIPTS.fullmatch, (*inputs, output))):
        raise OperandError(f"equation: expected letters, commas, '...' and '->', got {equation!r}")
    if len(inputs) != len(ranks):
        raise OperandError(f"{equation!r} has {len(inputs)} operands, but got {len(ranks)}")
    unnamed = [rank - len(labels.replace(".", "")) for labels, rank in zip(inputs, ranks)]  # noqa: B905
    for labels, count, rank in zip(inputs, unnamed, ranks, strict=True):
        if count < 0 or (count and "." not in labels):
            raise OperandError(f"subscripts {labels!r} do not fit an operand of rank {rank}")
    spare = "".join(letter for letter in ascii_letters if letter not in equation)[: max(unnamed)]
    if len(spare) < max(unnamed):
        raise OperandError(f"{equation!r} has more than {len(ascii_letters)} distinct axes")
    if not arrow:
        output = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    if spare and "." not in output:
        raise OperandError(f"the result of {equation!r} needs '...' for the unnamed axes")
    for letter in output.replace(".", ""):
        if letter not in left or output.count(letter) > 1:
            raise OperandError(f"the result of {equation!r} repeats {letter!r}, or alone has it")
    spelled = zip(inputs, unnamed, strict=True)
    inputs = [labels.replace("...", spare[len(spare) - count :]) for labels, count in spelled]
    return inputs, output.replace("...", spare)


def _sizes(inputs: Sequence[str], operands: Sequence[TensorType]) -> dict[str, Dim]:
    """The size of each label. Between operands, a size of 1 is broadcast."""
    sizes: dict[str, Dim] = {}
    for labels, operand in zip(inputs, operands, strict=True):
        own: dict[str, Dim] = {}
        for label, dim in zip(labels, operand.shape, strict=True):
            own[label] = shapes.same_dim(own.get(label, dim), dim, f"the sizes of {label!r}")
        for label, dim in own.items():
            if 1 not in (known := sizes.get(label, 1), dim):
                shapes.same_dim(known, dim, f"the sizes of {label!r}")
            (sizes[label],) = shapes.broadcast_shapes((known,), (dim,))
    return sizes


def _einsum_type(operands: Sequence[TensorType], equation: str) -> TensorType:
    inputs, output = _parse(equation, [len(operand.shape) for operand in operands])
    sizes = _sizes(inputs, operands)
    return TensorType([sizes[label] for label in output], shapes.same_dtype(*operands))


def _spelled(inputs: Sequence[str], output: str) -> str:
    return f"{','.join(inputs)}->{output}"


def _einsum(operands: Sequence[Array], equation: str) -> Any:
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in operands]
    equation = _spelled(*_parse(equation, [x.ndim for x in operands]))
    return np.einsum(equation, *wide, optimize=all(x.size and 1 not in x.shape for x in wide))


def _distinct(labels: str) -> str:
    return "".join(dict.fromkeys(labels))


def _among(labels: str, others: str) -> str:
    return "".join(label for label in labels if label in others)


def _outside(labels: str, others: str) -> str:
    return "".join(label for label in labels if label not in others)


def _einsum_gradient(dy: Expr, y: Expr, data: Expr, equation: str) -> Contributions:
    operands = members_of(data)
    inputs, output = _parse(equation, list(map(rank_of, operands)))

    def contribution(at: int, x: Expr, labels: str) -> Expr:
        others = [output, *inputs[:at], *inputs[at + 1 :]]
        shared = _among(_distinct(labels), "".join(others))
        dx: Expr = einsum([dy, *operands[:at], *operands[at + 1 :]], _spelled(others, shared))
        for axis, label in enumerate(labels):
            if label not in shared or labels.index(label) < axis:
                dx = ops.expand_dims(dx, axis)
        for axis, label in enumerate(labels):
            if (first := labels.index(label)) < axis:
                on_diagonal = ops.equal(counting(x, first), counting(x, axis))
                dx = ops.where(on_diagonal, dx, shapes.scalar(0, x))
        # Along any axis, either side may have been the one that was broadcast.
        return ops.collapse_sum_like(dx + ops.zeros_like(x), x)

    return [Tuple(map(contribution, range(len(operands)), operands, inputs))]


class _Factor(NamedTuple):
    """A tensor with a label for each axis. Axes of size 1 have been dropped."""

    tensor: Expr
    labels: str


class _Evaluation:
    """Builds the products for one set of static sizes."""

    def __init__(self, sizes: dict[str, Any]) -> None:
        self.sizes = sizes

    def size(self, labels: str) -> int:
        return int(math.prod(self.sizes[label] for label in labels))

    def grouped(self, factor: _Factor, *groups: str) -> Expr:
        """The tensor with one axis for each group of labels, of size 1 for an empty one."""
        order = [factor.labels.index(label) for label in "".join(groups)]
        tensor = factor.tensor if order == sorted(order) else ops.transpose(factor.tensor, order)
        is_grouped = all(len(group) == 1 for group in groups)
        return tensor if is_grouped else ops.reshape(tensor, list(map(self.size, groups)))

    def spread(self, factor: _Factor, labels: str) -> Expr:
        """The tensor, shaped to broadcast along `labels`."""
        return self.grouped(factor, *(_among(label, factor.labels) for label in labels))

    def diagonal(self, x: Expr, labels: str) -> _Factor:
        """An operand without its axes of size 1, and with one axis for each repeated label."""
        dims = type_of(x).concrete_shape
        if 1 in dims:
            x = ops.squeeze(x, [axis for axis, dim in enumerate(dims) if dim == 1])
            labels = "".join(label for label, dim in zip(labels, dims, strict=True) if dim != 1)
        kept = _distinct(labels)
        if kept == labels:
            return _Factor(x, labels)
        index = dict(zip(kept, np.indices([self.sizes[label] for label in kept]), strict=True))
        places = np.ravel_multi_index(
            [index[label] for label in labels], [self.sizes[label] for label in labels]
        )
        return _Factor(ops.take(x, const(places, "int64")), kept)

    def summed(self, factor: _Factor, needed: str) -> _Factor:
        axes = [axis for axis, label in enumerate(factor.labels) if label not in needed]
        tensor = ops.sum(factor.tensor, axes) if axes else factor.tensor
        return _Factor(tensor, _among(factor.labels, needed))

    def product(self, a: _Factor, b: _Factor, needed: str) -> _Factor:
        rows, columns = _outside(a.labels, b.labels), _outside(b.labels, a.labels)
        shared = _among(a.labels, b.labels)
        batch, inner = _among(shared, needed), _outside(shared, needed)
        is_outer = rows and columns and not shared  # which a sum of them can batch
        if not (inner and rows + columns) and not is_outer:
            labels = a.labels + columns
            whole = _Factor(self.spread(a, labels) * self.spread(b, labels), labels)
            return self.summed(whole, needed)
        # A product can read either operand transposed, which saves a copy.
        flip_a, flip_b = a.labels.endswith(inner + rows), b.labels.endswith(columns + inner)
        flip_a &= bool(rows)
        lead = [batch] if batch else []
        left = self.grouped(a, *lead, *((inner, rows) if flip_a else (rows, inner)))
        right = self.grouped(b, *lead, *((columns, inner) if flip_b else (inner, columns)))
        multiply: Any = ops.nn.batch_matmul if batch else ops.nn.matmul
        result = multiply(left, right, transpose_a=flip_a, transpose_b=flip_b)
        labels = batch + rows + columns
        return _Factor(ops.reshape(result, [self.sizes[label] for label in labels]), labels)

    def result(self, factors: list[_Factor], output: str) -> Expr:
        def needed_besides(*chosen: int) -> str:
            return output + "".join(f.labels for at, f in enumerate(factors) if at not in chosen)

        def cost(pair: tuple[int, int]) -> tuple[bool, int]:
            a, b = (factors[at].labels for at in pair)
            needed = needed_besides(*pair)
            inner = _outside(_among(a, b), needed)
            copied = [x for x in (a, b) if not (x.startswith(inner) or x.endswith(inner))]
            written = map(self.size, [_among(_distinct(a + b), needed), *copied])
            return not set(a) & set(b), sum(written)

        factors = [self.summed(factor, needed_besides(at)) for at, factor in enumerate(factors)]
        while len(factors) > 1:
            first, second = min(combinations(range(len(factors)), 2), key=cost)
            factors[first] = self.product(
                factors[first], factors[second], needed_besides(first, second)
            )
            del factors[second]
        return self.spread(factors[0], output)


def _einsum_expansion(data: Expr, equation: str) -> Expr:
    operands = members_of(data)
    inputs, output = _parse(equation, list(map(rank_of, operands)))
    sizes, dtype = _sizes(inputs, list(map(type_of, operands))), type_of(operands[0]).dtype
    if 0 in sizes.values():
        return ops.zeros([sizes[label] for label in output], dtype)
    evaluation = _Evaluation(sizes)
    factors = list(map(evaluation.diagonal, operands, inputs))
    if dtype != "float16":
        return evaluation.result(factors, output)
    wide = [_Factor(ops.cast(tensor, "float32"), labels) for tensor, labels in factors]
    return ops.cast(evaluation.result(wide, output), dtype)


_EINSUM = defop(
    "einsum",
    "A sum of products over labelled axes.",
    operands="(data)",
    level=11,
    pattern=OpPattern.OPAQUE,
    schema=Schema("relay.attrs.EinsumAttrs", equation=fields.text("")),
    type_rule=_einsum_type,
    reference=_einsum,
    gradient=_einsum_gradient,
    expansion=_einsum_expansion,
)
