"""Operators whose meaning has changed, and how to say the old meaning in today's operators.

A stored call keeps the meaning that it had for whoever stored it. So each reader works out a
file's `Dialect`, and builds its calls through this one table, as do the builders of the old eras.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

from relaylite import ops
from relaylite.formats.spelling import CURRENT_VERSION, OLD_VERSION
from relaylite.ir.attrs import FieldKind
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Expr
from relaylite.ir.op import Op
from relaylite.ir.types import TensorType


class Dialect(Enum):
    OLD_RELAY = auto()  # TVM 0.6 and 0.7
    FORMAT_1 = auto()  # what relaylite wrote beside version 1 of its JSON
    CURRENT = auto()  # TVM 0.8 to 0.19, and relaylite since


#: (operands, attributes) -> the call in today's operators, or None if it has not changed
_Upgrade = Callable[[Sequence[Expr], Mapping[str, Any]], Expr | None]


def _batch_matmul(args: Sequence[Expr], attributes: Mapping[str, Any]) -> Expr | None:
    """It had no attributes, and always transposed its second operand."""
    return None if attributes else Op.get("nn.batch_matmul").call(*args, transpose_b=True)


def _where(args: Sequence[Expr], attributes: Mapping[str, Any]) -> Expr | None:
    """A vector condition chose along the first axis."""
    if len(args) != 3 or attributes:
        return None
    condition, x, y = args
    own, rank = (None if t is None else len(t.shape) for t in map(_tensor_type, (condition, x)))
    if own is None or (own == 1 and rank is None):
        # With every axis reversed, broadcasting starts from the first, whatever the ranks.
        return ops.transpose(ops.where(*map(ops.transpose, args)))
    if own != 1 or rank is None or rank <= 1:
        return None
    return ops.where(ops.expand_dims(condition, 1, rank - 1), x, y)


def _tensor_type(operand: Expr) -> TensorType | None:
    try:
        found = operand.checked_type
    except RelayError:  # It depends on what has not been read yet.
        return None
    return found if isinstance(found, TensorType) else None


def _conv2d_transpose(args: Sequence[Expr], attributes: Mapping[str, Any]) -> Expr | None:
    """The kernel's layout was named with I and O exchanged."""
    if not isinstance(layout := attributes.get("kernel_layout"), str):
        return None
    exchanged = {"kernel_layout": layout.translate(str.maketrans("IO", "OI"))}
    return Op.get("nn.conv2d_transpose").call(*args, **{**attributes, **exchanged})


def _pad(args: Sequence[Expr], attributes: Mapping[str, Any]) -> Expr | None:
    """The filler was an attribute."""
    fill = attributes.get("pad_value", 0)
    if len(args) != 1 or "pad_width" not in attributes or not isinstance(fill, int | float):
        return None
    mode = attributes.get("pad_mode", "constant")
    return ops.nn.pad(args[0], attributes["pad_width"], float(fill), mode)


def _over_no_axes(name: str, args: Sequence[Expr], attributes: Mapping[str, Any]) -> Expr | None:
    """An empty list named no axis, where it now names all. That is to reduce a new axis of one."""
    if attributes.get("axis") != () or attributes.get("exclude"):
        return None
    over_new_axis = {**attributes, "axis": [0], "keepdims": False}
    return Op.get(name).call(*(ops.expand_dims(x, 0) for x in args), **over_new_axis)


def _exact(name: str, args: Sequence[Expr], attributes: Mapping[str, Any]) -> Expr | None:
    """On floats it followed NumPy, which does not round the quotient before taking its floor."""
    on_integers = any((t := _tensor_type(x)) and "int" in t.dtype for x in args)
    return None if on_integers else Op.get(f"exact_{name}").call(*args, **attributes)


_REDUCTIONS = "sum mean prod max min all any logsumexp argmax argmin variance".split()  # noqa: SIM905

#: A call of `nn.pad` shows its age by its form, and some releases after 0.7 still wrote it so.
_BY_FORM: dict[str, _Upgrade] = {"nn.pad": _pad}
_UPGRADES: dict[Dialect, dict[str, _Upgrade]] = {
    Dialect.OLD_RELAY: {
        **_BY_FORM,
        "nn.batch_matmul": _batch_matmul,
        "nn.conv2d_transpose": _conv2d_transpose,
        "where": _where,
    },
    Dialect.FORMAT_1: {
        **{name: partial(_over_no_axes, name) for name in _REDUCTIONS},
        **{name: partial(_exact, name) for name in ("floor_divide", "floor_mod")},
    },
    Dialect.CURRENT: _BY_FORM,
}
#: The fields that an old record may have, and that only an upgrade reads.
RETIRED_FIELDS = {"relay.attrs.PadAttrs": {"pad_value": FieldKind.FLOAT}}


def upgraded(
    dialect: Dialect, callee: Expr, args: Sequence[Expr], attributes: Mapping[str, Any]
) -> Expr | None:
    """What a call meant in `dialect`, or None if it means the same today."""
    upgrade = _UPGRADES[dialect].get(callee.name) if isinstance(callee, Op) else None
    return upgrade(args, attributes) if upgrade else None


# Texts

#: The dialect of a text that shows nothing but its version. Era 0.7 claims the later one too.
UNMARKED = {OLD_VERSION: Dialect.OLD_RELAY, CURRENT_VERSION: Dialect.CURRENT}
#: A comment that says a text is in the current dialect, whatever its header suggests.
_MARK = "// Operators as in Relay 0.19"
#: Relay 0.6 never put a type in a comment on a parameter.
_TYPED_PARAMETER = re.compile(r"^def @[^{\n]* /\* ty=", re.MULTILINE)
#: A reduction whose type, in the comment after it, has more than one element.
_NOT_REDUCED = re.compile(
    rf"\b(?:{'|'.join(_REDUCTIONS)})\([^\n]{{0,400}}?axis=\[\][\w ,=]*\)"
    r" /\* ty=Tensor\[\((?!(?:1, )*1\))"
)


def marked(body: str, version: str) -> str:
    """A printed program, with a mark if its version alone would give a call another meaning."""
    changed = [f"{name}(" for name in _UPGRADES[UNMARKED[version]].keys() - _BY_FORM.keys()]
    if version == OLD_VERSION:  # Its comments could pass for those of format 1.
        changed += ["axis=[]", "floor_"]
    return f"{_MARK}\n{body}" if any(spelling in body for spelling in changed) else body


def dialect_of_text(source: str, version: str | None, of_metadata: Dialect | None) -> Dialect:
    """Metadata names its writer. Without any, only comments can tell what the header does not."""
    if _MARK in source[:100]:
        return Dialect.CURRENT
    if of_metadata is not None:
        return of_metadata
    if version == OLD_VERSION and _TYPED_PARAMETER.search(source):
        return Dialect.FORMAT_1
    if "axis=[]" in source and _NOT_REDUCED.search(source):
        return Dialect.FORMAT_1
    return UNMARKED[version or CURRENT_VERSION]
