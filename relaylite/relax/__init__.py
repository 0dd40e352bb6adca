"""Relax: programs as blocks of bindings, with their own gradient and training.

Relax has its own nodes, since the order of bindings and the aliases among them count in its
equality. Everything else is the core's: an operator is typed by lowering it to core operators,
and a function runs by being lowered to the core IR.

    types, expr, sizes      what a program is made of
    block_builder, script   two ways to write one
    op                      the operators and their gradient rules
    transform, training     Gradient, losses and optimizers
    lowering, vm            the way to the core IR and the VM
"""

import relaylite.relax.structure  # noqa: F401
from relaylite.relax import analysis, hooks, op, script, testing, training, transform
from relaylite.relax.block_builder import BlockBuilder
from relaylite.relax.expr import (
    BaseFunc,
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    GlobalVar,
    If,
    MatchCast,
    SeqExpr,
    ShapeExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    const,
)
from relaylite.relax.lowering import lower
from relaylite.relax.script import printer
from relaylite.relax.sizes import size_var
from relaylite.relax.types import AnyType, FuncType, ShapeType, TensorType, TupleType, Type
from relaylite.relax.vm import Executable, VirtualMachine, build

hooks.to_script, hooks.from_source = printer.to_script, script.from_source
hooks.shape_literal = ShapeExpr

__all__ = [
    "AnyType",
    "BaseFunc",
    "Binding",
    "BindingBlock",
    "BlockBuilder",
    "Call",
    "Constant",
    "DataflowBlock",
    "DataflowVar",
    "Executable",
    "Expr",
    "FuncType",
    "Function",
    "GlobalVar",
    "If",
    "MatchCast",
    "SeqExpr",
    "ShapeExpr",
    "ShapeType",
    "TensorType",
    "Tuple",
    "TupleGetItem",
    "TupleType",
    "Type",
    "Var",
    "VarBinding",
    "VirtualMachine",
    "analysis",
    "build",
    "const",
    "lower",
    "op",
    "script",
    "size_var",
    "testing",
    "training",
    "transform",
]
