"""The calls that a script writes as statements. Each gives a record for the parser to act on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from relaylite.relax.expr import as_expr
from relaylite.relax.types import as_type


class dataflow:
    """`with R.dataflow():` holds a dataflow block."""


class output:
    """`R.output(x, ...)` ends a dataflow block, and names what stays visible after it."""

    def __init__(self, *variables: Any) -> None:
        self.variables = variables


@dataclass(frozen=True)
class func_attr:
    """`R.func_attr({...})` adds attributes to the function."""

    attrs: Mapping[str, Any]


class match_cast:
    """`y = R.match_cast(x, type)` checks a type at run time, and may define new sizes."""

    def __init__(self, value: Any, ty: Any) -> None:
        self.value = as_expr(value)
        self.ty = as_type(ty)
