"""Prints Relax as script text, which parses back to an equal program.

A constant of rank 0 is written in place. Any other is an entry of `metadata`, which is defined at
the top if `show_meta` is set.
"""

import json
import keyword
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from relaylite.ir.errors import RelayError
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.tensor import NDArray
from relaylite.ir.traversal import Task, collector_paused, run
from relaylite.relax import expr, types
from relaylite.relax.modules import all_functions
from relaylite.relax.sizes import Size
from relaylite.relax.traversal import LEAVES, size_variables, walk
from relaylite.relax.types import each

_RESERVED = ("I", "R", "T", "Module", "cls", "metadata", "float", *keyword.kwlist)
_CONSTANTS, _TENSORS = "relax.expr.Constant", "tensor"
_INDENT = "    "


@collector_paused()
def to_script(node: Any, show_meta: bool) -> str:
    printer = _Printer()
    run(printer.root(node))
    text = "\n".join(printer.lines)
    if not printer.metadata:
        return text
    if not show_meta:
        is_program = isinstance(node, IRModule | expr.Function)
        return text + "\n\n# script(show_meta=True) also defines `metadata`." * is_program
    lines = ["metadata = {"]
    for key, tensors in printer.metadata.items():
        suffix = ".data" if key == _TENSORS else ""
        entries = [f"{_INDENT * 2}{_constant(tensor)}{suffix}," for tensor in tensors]
        lines += [f'{_INDENT}"{key}": [', *entries, f"{_INDENT}],"]
    return "\n".join([*lines, "}", "", text])


def _number(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    if not math.isfinite(value):
        return f'float("{value}")'
    # The shortest digits for a narrow float go through a double, which can round them wrongly.
    short = float(str(value))
    return repr(short if type(value)(short) == value else float(value))


def _constant(tensor: NDArray) -> str:
    values = [_number(value) for value in np.asarray(tensor).flat]
    if not tensor.shape:
        return f'R.const({values[0]}, "{tensor.dtype}")'
    return f'R.const([{", ".join(values)}], "{tensor.dtype}", shape={tensor.shape})'


def _parenthesized(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.metadata: dict[str, dict[NDArray, int]] = defaultdict(dict)
        self.in_module = False
        self.start_function()

    def start_function(self) -> None:
        self.names: dict[Any, str] = {}
        self.taken = set(_RESERVED)
        self.counts: Counter[str] = Counter()
        self.declared: set[Size] = set()

    def name(self, variable: Any) -> str:
        """The name of a variable or of a size variable, different from all others."""
        if variable not in self.names:
            name = stem = re.sub(r"[^0-9A-Za-z_]|^(?=\d|$)", "_", variable.name)
            while name in self.taken:
                self.counts[stem] += 1
                name = f"{stem}_{self.counts[stem]}"
            self.taken.add(name)
            self.names[variable] = name
        return self.names[variable]

    def write(self, depth: int, text: str) -> None:
        self.lines.append(_INDENT * depth + text)

    def root(self, node: Any) -> Task[None]:
        if isinstance(node, IRModule):
            yield self.module(node)
        elif isinstance(node, expr.BaseFunc):
            symbol = str(node.attrs.get("global_symbol", ""))
            yield self.global_function(symbol if symbol.isidentifier() else "main", node, 0)
        elif isinstance(node, types.Type):
            self.write(0, (yield self.type(node)))
        elif isinstance(node, expr.Binding):
            yield self.binding(node, 0)
        elif isinstance(node, expr.BindingBlock):
            yield self.blocks([node], 0)
        elif isinstance(node, expr.SeqExpr | expr.If):
            yield self.assign("result", node, 0)
        else:
            self.write(0, (yield self.expression(node)))

    # Definitions

    def module(self, mod: IRModule) -> Task[None]:
        self.in_module = True
        self.lines += ["@I.ir_module", "class Module:"]
        if mod.attrs:
            self.write(1, f"I.module_attrs({(yield self.attribute(dict(mod.attrs.items())))})")
        for name, function in all_functions(mod).items():
            if not isinstance(function, expr.BaseFunc) or not name.isidentifier():
                raise RelayError(f"cannot print function {name!r} in a script of Relax")
            self.lines += [""] * (len(self.lines) > 2)
            yield self.global_function(name, function, 1)

    def global_function(self, name: str, function: expr.BaseFunc, depth: int) -> Task[None]:
        if isinstance(function, expr.PrimFunc):
            for line in function.source.splitlines():
                self.write(depth, line)
            return
        assert isinstance(function, expr.Function)
        self.start_function()
        self.taken.update(() if self.in_module else [name])
        calls = any(isinstance(node, expr.GlobalVar) for node in walk(function))
        opening = ["cls = Module"] if calls and self.in_module else []
        yield self.function(name, function, depth, opening, is_local=False)

    def function(
        self, name: str, node: expr.Function, depth: int, opening: Sequence[str], is_local: bool
    ) -> Task[None]:
        attrs = dict(node.attrs.items())
        options = ["pure=False"] * (not node.is_pure)
        options += ["private=True"] * ("global_symbol" not in attrs and not is_local)
        if attrs.get("global_symbol") == name:
            del attrs["global_symbol"]
        params = []
        for param in node.params:
            params.append(f"{self.name(param)}: {(yield self.type(param.ty))}")
        self.write(depth, "@R.function" + (f"({', '.join(options)})" if options else ""))
        self.write(depth, f"def {name}({', '.join(params)}) -> {(yield self.type(node.ret_ty))}:")
        outer = set(self.declared)
        for size in size_variables(node):
            if size not in outer:
                self.declared.add(size)
                self.write(depth + 1, f"{self.name(size)} = T.int64()")
        if attrs:
            self.write(depth + 1, f"R.func_attr({(yield self.attribute(attrs))})")
        for line in opening:
            self.write(depth + 1, line)
        yield self.blocks(node.body.blocks, depth + 1)
        self.write(depth + 1, f"return {(yield self.expression(node.body.body))}")
        self.declared = outer

    # Statements

    def blocks(self, blocks: Iterable[expr.BindingBlock], depth: int) -> Task[None]:
        for block in blocks:
            is_dataflow = isinstance(block, expr.DataflowBlock)
            if is_dataflow:
                self.write(depth, "with R.dataflow():")
            for binding in block.bindings:
                yield self.binding(binding, depth + is_dataflow)
            if is_dataflow:
                bound = [binding.var for binding in block.bindings]
                outputs = [self.name(v) for v in bound if not isinstance(v, expr.DataflowVar)]
                self.write(depth + 1, f"R.output({', '.join(outputs)})")

    def binding(self, node: expr.Binding, depth: int, target: str = "") -> Task[None]:
        if isinstance(node.value, expr.Function):
            yield self.function(self.name(node.var), node.value, depth, (), is_local=True)
            return
        target = target or f"{self.name(node.var)}: {(yield self.type(node.var.ty))}"
        if isinstance(node, expr.MatchCast):
            value, ty = (yield self.expression(node.value)), (yield self.type(node.ty))
            self.write(depth, f"{target} = R.match_cast({value}, {ty})")
        else:
            yield self.assign(target, node.value, depth)

    def assign(self, target: str, value: expr.Expr, depth: int) -> Task[None]:
        if isinstance(value, expr.If):
            self.write(depth, f"if {(yield self.expression(value.cond))}:")
            yield self.branch(target, value.true_branch, depth + 1)
            self.write(depth, "else:")
            yield self.branch(target, value.false_branch, depth + 1)
        elif isinstance(value, expr.SeqExpr):
            yield self.branch(target, value, depth)
        else:
            self.write(depth, f"{target} = {(yield self.expression(value))}")

    def branch(self, target: str, node: expr.SeqExpr, depth: int) -> Task[None]:
        """A branch ends by assigning `target`, directly if its last binding is its result."""
        block = node.blocks[-1] if node.blocks else expr.DataflowBlock(())
        last = None if isinstance(block, expr.DataflowBlock) else block.bindings[-1]
        is_direct = (
            last is not None
            and last.var is node.body
            and not isinstance(last.value, (*LEAVES, expr.Tuple, expr.Function))
            and target.endswith(f": {(yield self.type(last.var.ty))}")
        )
        if last is not None and is_direct:
            yield self.blocks([*node.blocks[:-1], expr.BindingBlock(block.bindings[:-1])], depth)
            yield self.binding(last, depth, target)
        else:
            yield self.blocks(node.blocks, depth)
            yield self.assign(target, node.body, depth)

    # Expressions

    def expression(self, node: expr.Expr) -> Task[str]:
        match node:
            case expr.Var():
                return self.name(node)
            case expr.GlobalVar():
                return f"cls.{node.name}" if self.in_module else node.name
            case expr.Constant():
                return (
                    self.entry(_CONSTANTS, node.data) if node.data.shape else _constant(node.data)
                )
            case expr.ShapeExpr():
                return f"R.shape([{', '.join(map(self.size, node.values))}])"
            case expr.Tuple():
                fields = yield from each(self.expression, node.fields)
                return _parenthesized(fields) if fields else "R.tuple()"
            case expr.TupleGetItem(tuple_value=whole):
                text = yield self.expression(whole)
                is_literal = isinstance(whole, expr.Tuple)  # Indexing one would give its field.
                return (
                    f"R.TupleGetItem({text}, {node.index})"
                    if is_literal
                    else f"{text}[{node.index}]"
                )
            case expr.Call(op=op):
                args = yield from each(self.expression, node.args)
                for key, value in node.attrs.items() if node.attrs else ():
                    args.append(f"{key}={(yield self.attribute(value))}")
                if isinstance(op, Op):
                    return f"R{op.name.removeprefix('relax')}({', '.join(args)})"
                return f"{(yield self.expression(op))}({', '.join(args)})"
        raise RelayError(f"cannot print a {type(node).__name__} as an operand: normalize it first")

    def entry(self, key: str, tensor: NDArray) -> str:
        entries = self.metadata[key]
        return f'metadata["{key}"][{entries.setdefault(tensor, len(entries))}]'

    def attribute(self, value: Any) -> Task[str]:
        if isinstance(value, str):
            return json.dumps(value, ensure_ascii=False)
        if isinstance(value, NDArray):
            return self.entry(_TENSORS, value)
        if isinstance(value, tuple | list):
            return f"[{', '.join((yield from each(self.attribute, value)))}]"
        if isinstance(value, Mapping):
            keys = yield from each(self.attribute, value)
            values = yield from each(self.attribute, value.values())
            return "{" + ", ".join(map("{}: {}".format, keys, values)) + "}"
        if isinstance(value, expr.Expr | types.Type):
            visit: Any = self.type if isinstance(value, types.Type) else self.expression
            return str((yield visit(value)))
        return _number(value)

    # Types

    def size(self, dim: Any) -> str:
        """A size is quoted until its variables are declared, as it is in a signature."""
        if not isinstance(dim, Size):
            return str(dim)
        text = dim.text(self.name)
        return text if self.declared.issuperset(dim.variables()) else f'"{text}"'

    def type(self, node: types.Type) -> Task[str]:
        parts = yield from each(self.type, node.parts)
        if isinstance(node, types.TupleType):
            return f"R.Tuple({', '.join(parts)})"
        if isinstance(node, types.FuncType):
            return f"R.Callable({_parenthesized(parts[:-1])}, {parts[-1]}, {node.purity})"
        if not isinstance(node, types.ShapedType):
            return "R.Object"
        is_tensor = isinstance(node, types.TensorType)
        if node.dims is not None:
            sizes = [self.size(dim) for dim in node.dims]
            parts.append(_parenthesized(sizes) if is_tensor else f"[{', '.join(sizes)}]")
        if node.dtype:
            parts.append(f'dtype="{node.dtype}"')
        if node.dims is None and node.ndim != types.UNKNOWN_RANK:
            parts.append(f"ndim={node.ndim}")
        return f"R.{'Tensor' if is_tensor else 'Shape'}({', '.join(parts)})"
