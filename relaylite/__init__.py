"""A Relay-style functional IR with automatic differentiation.

`import relaylite as relay` reads like `tvm.relay`. For programs that say `import tvm`, see
`relaylite.compat`.
"""

import importlib as _importlib
import typing as _typing

from relaylite import _moved, _wiring, analysis, ops, patterns, testing, transform  # noqa: F401
from relaylite import ops as op
from relaylite._version import __version__
from relaylite.api.bridges import to_jax, to_torch
from relaylite.api.callables import compile, constructors, grad, jacobian, jvp, value_and_grad, vjp
from relaylite.api.data import Data, freeze
from relaylite.api.functions import lower
from relaylite.formats import (
    fromtext,
    load_json,
    load_param_dict,
    parse,
    parse_expr,
    save_json,
    save_param_dict,
)
from relaylite.ir.binding import bind, bind_params_by_name
from relaylite.ir.dims import AnyDim as Any
from relaylite.ir.dims import SizeVar
from relaylite.ir.equality import assert_structural_equal, structural_equal, structural_hash
from relaylite.ir.errors import (
    ArgumentError,
    DiagnosticError,
    ExecutionError,
    OperandError,
    RelayError,
    UnsupportedError,
)
from relaylite.ir.expr import (
    Call,
    Clause,
    Constant,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    Var,
    const,
    var,
)
from relaylite.ir.functors import (
    ExprFunctor,
    ExprMutator,
    ExprVisitor,
    TypeFunctor,
    TypeMutator,
    TypeVisitor,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.scope_builder import ScopeBuilder, while_loop
from relaylite.ir.span import SourceName, Span
from relaylite.ir.tensor import NDArray
from relaylite.ir.types import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeData,
    TypeRelation,
    TypeVar,
    scalar_type,
)
from relaylite.ir.types import Kind as TypeKind
from relaylite.ops import annotation, nn
from relaylite.ops import image as image
from relaylite.ops import random as random
from relaylite.prelude import Prelude
from relaylite.runtime import ADT, ConstructorValue, RefValue, create_executor
from relaylite.views.drawing import draw

__all__ = [
    "ADT",
    "Any",
    "ArgumentError",
    "Call",
    "Clause",
    "Constant",
    "Constructor",
    "ConstructorValue",
    "Data",
    "DiagnosticError",
    "ExecutionError",
    "Expr",
    "ExprFunctor",
    "ExprMutator",
    "ExprVisitor",
    "FuncType",
    "Function",
    "GlobalTypeVar",
    "GlobalVar",
    "IRModule",
    "If",
    "IncompleteType",
    "Let",
    "Match",
    "NDArray",
    "Op",
    "OperandError",
    "Pattern",
    "PatternConstructor",
    "PatternTuple",
    "PatternVar",
    "PatternWildcard",
    "Prelude",
    "RefCreate",
    "RefRead",
    "RefType",
    "RefValue",
    "RefWrite",
    "RelayError",
    "ScopeBuilder",
    "SizeVar",
    "SourceName",
    "Span",
    "TensorType",
    "Tuple",
    "TupleGetItem",
    "TupleType",
    "TupleWrapper",
    "Type",
    "TypeCall",
    "TypeData",
    "TypeFunctor",
    "TypeKind",
    "TypeMutator",
    "TypeRelation",
    "TypeVar",
    "TypeVisitor",
    "UnsupportedError",
    "Var",
    "__version__",
    "analysis",
    "annotation",
    "assert_structural_equal",
    "bind",
    "bind_params_by_name",
    "compile",
    "const",
    "constructors",
    "create_executor",
    "draw",
    "freeze",
    "fromtext",
    "grad",
    "jacobian",
    "jvp",
    "load_json",
    "load_param_dict",
    "lower",
    "nn",
    "op",
    "parse",
    "parse_expr",
    "patterns",
    "save_json",
    "save_param_dict",
    "scalar_type",
    "structural_equal",
    "structural_hash",
    "testing",
    "to_jax",
    "to_torch",
    "transform",
    "value_and_grad",
    "var",
    "vjp",
    "while_loop",
]

# Every operator's builder is here too. The registry's functions and the limits stay in `op`.
_builders = {
    name: builder
    for name in ops.__all__
    if getattr(builder := getattr(ops, name), "__module__", ops.registry.__name__)
    not in (ops.registry.__name__, ops.limiting.__name__)
}
globals().update(_builders)
__all__ += _builders

_moved.install()

#: These load on first use, which keeps `import relaylite` quick.
_ON_FIRST_USE = ("models", "relax", "to_sympy")

if _typing.TYPE_CHECKING:
    from relaylite.ops import *  # noqa: F403
    from relaylite.views.formulas import to_sympy as to_sympy


def __getattr__(name: str) -> _typing.Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "to_sympy":
        return _importlib.import_module(f"{__name__}.views.formulas").to_sympy
    return _importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_ON_FIRST_USE})
