"""The names that a script spells `R.name`: functions, types, literals and every operator."""

import sys
import typing
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from relaylite.relax import expr, op, types
from relaylite.relax.block_builder import emit
from relaylite.relax.expr import TupleGetItem, const
from relaylite.relax.op import *  # noqa: F403
from relaylite.relax.script.parser import parse_function
from relaylite.relax.script.source import Definition, definition_of, is_class_body
from relaylite.relax.script.statements import dataflow, func_attr, match_cast, output

__all__ = [
    "Any",
    "Callable",
    "Object",
    "Shape",
    "Tensor",
    "Tuple",
    "TupleGetItem",
    "const",
    "dataflow",
    "emit",
    "func_attr",
    "function",
    "match_cast",
    "output",
    "prim_value",
    "shape",
    "tuple",
]
__all__ += op.__all__

_Given: typing.TypeAlias = typing.Any  # In this module, `Any` is a type of Relax.


def function(
    f: _Given = None, pure: bool = True, private: bool = False, check_well_formed: bool = True
) -> _Given:
    """Parse a `def` as a function of Relax. Its body is never run.

    In a class, parsing waits for `ir_module`, so that the functions can call each other.
    """
    if f is None:
        return partial(function, pure=pure, private=private)
    if isinstance(f, Definition):
        return replace(f, pure=pure, private=private)
    frame = sys._getframe(1)
    definition = replace(definition_of(f, frame), pure=pure, private=private)
    return definition if is_class_body(frame) else parse_function(definition)


def Tensor(
    shape: _Given = None,
    dtype: _Given = None,
    vdevice: object = None,
    ndim: int = types.UNKNOWN_RANK,
) -> types.TensorType:
    """A tensor type. A size may be a string, such as "n" or "2 * n"."""
    if isinstance(shape, str) and dtype is None:
        shape, dtype = None, shape
    return types.TensorType(shape, dtype, vdevice, ndim)


def Tuple(*fields: _Given) -> types.TupleType:
    """A tuple type, from its fields or from one list of them."""
    is_listed = len(fields) == 1 and isinstance(fields[0], Iterable)
    return types.TupleType(fields[0] if is_listed else fields)


def Callable(params: _Given, ret: _Given, purity: bool = True) -> types.FuncType:
    """A function type."""
    return types.FuncType(params if isinstance(params, Iterable) else [params], ret, purity)


def tuple(*fields: _Given) -> expr.Tuple:
    """A tuple literal."""
    return expr.Tuple(fields)


def prim_value(value: _Given) -> _Given:
    """`value`. Operators take such numbers as attributes."""
    return value


Shape = types.ShapeType
Any = Object = types.AnyType
shape = expr.ShapeExpr
