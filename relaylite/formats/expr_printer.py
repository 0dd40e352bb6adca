"""Prints one expression or global function.

Atoms print in place. So does a node that has one user and is a let's value or a block's result.
Any other node gets a line `%N = ...;` in the first block that needs it. Text is produced in its
final order, piece by piece, so the time is linear however deep the nesting.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

from relaylite.formats.spelling import (
    write_double,
    write_key,
    write_name,
    write_scalar,
    write_string,
    write_variable,
)
from relaylite.formats.type_args import instantiating_calls, unrecoverable_calls
from relaylite.formats.type_printer import Namer, TypePrinter
from relaylite.ir.attrs import REQUIRED, SCHEMAS, Attrs
from relaylite.ir.expr import (
    Call,
    Clause,
    Constant,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    Id,
    If,
    Let,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.renaming import unique_binders
from relaylite.ir.traversal import ATOMS, Task, binders, children, pattern_vars, post_order, run

Annotate = Callable[[Any], object]

#: Deeper blocks are indented no further, or the text would grow with the square of the depth.
_DEEPEST_INDENT = 32
_NEWLINES = ["\n" + "  " * depth for depth in range(_DEEPEST_INDENT + 1)]
_WITH_BLOCKS = (Function, If, Match, Let)


class ExprPrinter:
    """Prints the expressions of one text. Temporaries count through all of them.

    `inferred_on_reading` says that the reader will recover most type arguments by itself.
    """

    def __init__(
        self,
        types: TypePrinter,
        mod: IRModule | None,
        annotate: Annotate | None,
        *,
        old_style: bool,
        inferred_on_reading: bool,
    ) -> None:
        self.types = types
        self.mod = mod
        self.annotate = annotate
        self.old_style = old_style
        self.inferred_on_reading = inferred_on_reading
        self._numbers: Iterator[int] = count()
        self._start(Tuple(()))

    def _start(self, root: Expr) -> Expr:
        """Forget the previous expression and survey this one. Gives the node to print."""
        nodes = post_order(root)
        bound = [var for node in nodes if isinstance(node, _WITH_BLOCKS) for var in binders(node)]
        if len(set(bound)) < len(bound):
            nodes = post_order(root := unique_binders(root))
        self._position = {node: position for position, node in enumerate(nodes)}
        self._users = Counter(child for node in nodes for child in children(node))
        self._with_type_args = (
            unrecoverable_calls(nodes, self.mod)
            if self.inferred_on_reading
            else instantiating_calls(nodes)
        )
        self._namer = Namer()
        self._names: dict[Expr | Id, str] = {}
        self._prepared: set[Expr] = set()
        self._out: list[str] = []
        self._depth = 0
        self._newline = "\n"
        return root

    # Entry points

    def expression(self, root: Expr) -> str:
        if isinstance(root, Constructor):
            return self.types.constructor(root)
        run(self._block(self._start(root)))
        return "".join(self._out)

    def definition(self, name: str, function: Function) -> str:
        root = self._start(function)
        assert isinstance(root, Function)
        run(self._function(f"def @{write_variable(name)}", root))
        return "".join(self._out)

    def pattern(self, pattern: Pattern) -> str:
        run(self._pattern(pattern))
        return "".join(self._out)

    def clause(self, clause: Clause) -> str:
        root = self._start(Match(Tuple(()), [clause]))
        assert isinstance(root, Match)
        run(self._clause(root.clauses[0]))
        return "".join(self._out)

    # Blocks

    def _indent(self, change: int) -> str:
        self._depth += change
        self._newline = _NEWLINES[min(self._depth, _DEEPEST_INDENT)]
        return self._newline

    def _bracketed(self, body: Expr, brackets: str = "{}", *, opened: bool = False) -> Task[None]:
        self._out.append(brackets[0] + self._indent(1))
        yield self._block(body, opened=opened)
        self._out.append(self._indent(-1) + brackets[1])

    def _block(self, node: Expr, *, opened: bool = False) -> Task[None]:
        """Write the lines of a block. `opened` says that `node` is a let to write out here."""
        out, bound = self._out, []
        while isinstance(node, Let) and (opened or self._users[node] <= 1):
            opened = False
            var, value = node.var, node.value
            bound.append(var)
            in_place = not isinstance(value, ATOMS) and self._users[value] == 1
            recursive = self._position.get(var, len(self._position)) <= self._position[value]
            if recursive and not (in_place and isinstance(value, Function)):
                # The value's temporaries use the variable, so they must come after its binder.
                out.append(f"let {self._binder(var)} = ")
                yield from self._bracketed(value, "()")
            elif in_place:
                yield from self._prepare(value)
                out.append(f"let {self._binder(var)} = ")
                yield from self._node(value)
            else:
                yield from self._name([value])
                out.append(f"let {self._binder(var)} = {self._atom(value)}")
            out.append(";" + self._newline)
            node = node.body
        if isinstance(node, ATOMS) or self._users[node] > 1:
            yield from self._name([node])
            out.append(self._atom(node))
        else:
            yield from self._prepare(node)
            yield from self._node(node)
        self._unbind(bound)

    def _prepare(self, node: Expr) -> Task[None]:
        """Write the lines that the operands of `node` need."""
        self._prepared.add(node)
        if isinstance(node, Call):
            return self._name([*node.args, node.op])
        if isinstance(node, _WITH_BLOCKS):
            return self._name(children(node)[:1] if isinstance(node, If | Match) else ())
        return self._name(children(node))

    def _name(self, operands: Sequence[Expr]) -> Task[None]:
        """Give each operand a name: first everything beneath them, then they, left to right."""
        out, names = self._out, self._names
        for operand in operands:
            if isinstance(operand, Var):
                if operand not in names:
                    end = "" if self.old_style else ";"
                    out.append(f"free_var {self._binder(operand)}{end}{self._newline}")
            elif not isinstance(operand, ATOMS) and operand not in self._prepared:
                yield self._prepare(operand)
        for operand in operands:
            if not isinstance(operand, ATOMS) and operand not in names:
                gap = len(out)
                out.append("")  # its number comes after those of the temporaries inside it
                yield from self._node(operand)
                names[operand] = f"%{next(self._numbers)}"
                out[gap] = f"{names[operand]} = "
                out.append(";" + self._newline)

    # Nodes

    def _node(self, node: Expr) -> Task[None]:
        """Write a compound node whose operands have names."""
        out = self._out
        if not isinstance(node, _WITH_BLOCKS):
            out.append(self._flat(node))
        elif isinstance(node, Function):
            yield from self._function("fn ", node)
            out.append(self._comment(node))
        elif isinstance(node, Let):
            yield from self._bracketed(node, "{}" if self.old_style else "()", opened=True)
        elif isinstance(node, If):
            out.append(f"if ({self._atom(node.cond)}) ")
            yield from self._bracketed(node.true_branch)
            out.append(" else ")
            yield from self._bracketed(node.false_branch)
        else:
            out.append(f"{'match' if node.complete else 'match?'} ({self._atom(node.data)}) {{")
            self._indent(1)
            for clause in node.clauses:
                out.append(self._newline)
                yield from self._clause(clause)
                out.append(",")
            out.append(self._indent(-1) + "}")

    def _function(self, opening: str, function: Function) -> Task[None]:
        with self.types.parameters(function.type_params) as type_params:
            items = [*map(self._binder, function.params), *self.attributes(function.attrs)]
            result = f"-> {self.types.text(function.ret_type)} " if function.ret_type else ""
            self._out.append(f"{opening}{type_params}({', '.join(items)}) {result}")
            yield from self._bracketed(function.body)
        self._unbind(function.params)

    def _clause(self, clause: Clause) -> Task[None]:
        yield self._pattern(clause.lhs)
        self._out.append(" => ")
        yield from self._bracketed(clause.rhs)
        self._unbind(pattern_vars(clause.lhs))

    def _pattern(self, pattern: Pattern) -> Task[None]:
        out = self._out
        if not isinstance(pattern, PatternConstructor | PatternTuple):
            out.append(self._binder(pattern.var) if isinstance(pattern, PatternVar) else "_")
            return
        if isinstance(pattern, PatternConstructor):
            out.append(self.types.constructor(pattern.constructor))
            if not pattern.patterns:
                return
        out.append("(")
        for position, field in enumerate(pattern.patterns):
            if position:
                out.append(", ")
            yield self._pattern(field)
        out.append(")")

    def _flat(self, node: Expr) -> str:
        if isinstance(node, Call):
            return self._call(node) + self._comment(node)
        parts = [self._atom(part) for part in children(node)]
        match node:
            case Tuple():
                return f"({', '.join(parts)}{',' * (len(parts) == 1)}){self._comment(node)}"
            case TupleGetItem():
                if isinstance(node.tuple_value, Constant):
                    parts[0] = f"({parts[0]})"  # or `1.0` would be a number
                return f"{parts[0]}.{node.index}{self._comment(node)}"
            case RefCreate():
                return f"ref({parts[0]})"
            case RefRead():
                return f"{parts[0]}^" if self.old_style else f"ref_read({parts[0]})"
            case RefWrite():
                layout = "({} := {})" if self.old_style else "ref_write({}, {})"
                return layout.format(*parts)
        raise TypeError(f"cannot print a {type(node).__name__}")

    def _call(self, call: Call) -> str:
        callee = call.op
        text = self.types.constructor(callee) if isinstance(callee, Constructor) else None
        text = text or self._atom(callee)
        if call in self._with_type_args:
            text += f"[{', '.join(map(self.types.text, call.type_args))}]"
        items = [*map(self._atom, call.args), *self._call_attributes(call)]
        if isinstance(callee, Constructor) and not callee.inputs and not items:
            return text
        return f"{text}({', '.join(items)})"

    def _atom(self, node: Expr) -> str:
        """An atom, or the name of a compound node."""
        if node in self._names:
            return self._names[node]
        if isinstance(node, Op):
            return write_name(node.name)
        if isinstance(node, Constant):
            text = write_scalar(node.data) or self.types.metadata.reference(node)
            self._names[node] = text + self._comment(node)
            return self._names[node]
        if isinstance(node, GlobalVar):
            return f"@{write_variable(node.name_hint)}"
        assert isinstance(node, Constructor)
        # Bare, a constructor without fields would mean a call of it.
        return ("" if node.inputs else "&") + self.types.constructor(node)

    def _binder(self, var: Var) -> str:
        stem = var.name_hint if var.name_hint[:1].isalpha() else f"v{var.name_hint}"
        name = f"%{write_variable(self._namer.claim(stem))}"
        self._names[var], self._names[var.vid] = name, f"&{name}"
        if var.type_annotation is not None:
            name += f": {self.types.text(var.type_annotation)}"
        return name + self._comment(var)

    def _unbind(self, variables: Sequence[Var]) -> None:
        for var in variables:
            self._names.pop(var, None)
            self._names.pop(var.vid, None)

    def _comment(self, node: Expr) -> str:
        if self.annotate is not None:
            note = self.annotate(node)
            return "" if note is None else str(note)
        facts = f" ty={self.types.comment(node.known_type)}" if node.known_type else ""
        if node.span is not None:
            facts += f" span={node.span}"
        if "*" in facts:
            facts = facts.replace("*/", "* /").replace("/*", "/ *")
        return facts and f" /*{facts} */"

    # Attributes

    def _call_attributes(self, call: Call) -> list[str]:
        attrs, op = call.attrs, call.op
        schema = op.schema if isinstance(op, Op) else None
        if attrs is None:
            return ["attrs_type_key=None"] if schema else []
        items = self.attributes(attrs)
        if schema:
            implied = attrs.type_key == schema.type_key
        else:
            implied = isinstance(op, Op) and attrs.type_key == op.attrs_type_key and bool(items)
        return items if implied else [*items, f"attrs_type_key={write_string(attrs.type_key)}"]

    def attributes(self, attrs: Attrs) -> list[str]:
        """`key=value` for each field that differs from its default."""
        schema, items = SCHEMAS.get(attrs.type_key), []
        for key, value in attrs.items():
            text = self.attribute_value(value)
            default = schema.fields[key].default if schema and key in schema.fields else REQUIRED
            if value != default or text == "-0f":
                items.append(f"{write_key(key)}={text}")
        return items

    def attribute_value(self, value: Any) -> str:
        if value is None or isinstance(value, int):
            return str(value if value is None or isinstance(value, bool) else int(value))
        if isinstance(value, float):
            return write_double(value)
        if isinstance(value, str):
            return write_string(value)
        if isinstance(value, tuple | list):
            return f"[{', '.join(map(self.attribute_value, value))}]"
        if isinstance(value, dict):
            pairs = (": ".join(map(self.attribute_value, pair)) for pair in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, Var | Id) and value in self._names:
            return self._names[value]
        if isinstance(value, GlobalVar):
            return self._atom(value)
        return self.types.metadata.reference(value)
