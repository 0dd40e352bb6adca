"""Draws a program's dataflow graph. Graphviz is optional, and needed only to make a picture.

Each step of the A-normal form is a node, and each use of a value an edge. Functions, branches and
match clauses are boxes around their steps. Edges across the picture make it unreadable, so some
operands are written in their user's label instead: constants, globals, and in the inner boxes of a
function with many parameters, those parameters.
"""

import html
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from relaylite.api.sources import Entry, Source, as_module, own_functions, select
from relaylite.formats import write_atomically
from relaylite.formats.spelling import write_scalar
from relaylite.infer import infer_module
from relaylite.infer.diagnostics import describe
from relaylite.ir.anf import normalize_function
from relaylite.ir.errors import DiagnosticError, RelayError
from relaylite.ir.expr import (
    Call,
    Constant,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    RefCreate,
    RefRead,
    RefWrite,
    TupleGetItem,
    Var,
)
from relaylite.ir.facts import Facts
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import ATOMS, Task, children, let_chain, pattern_vars, post_order, run
from relaylite.ir.types import UNIT, Type

__all__ = ["Drawing", "draw"]

_PICTURES = ("svg", "png", "pdf")
#: Graphviz takes minutes over a few thousand nodes, which a notebook should not do unasked.
_MOST_NODES_SHOWN = 500
_LONGEST_LINE = 48
_MOST_WIRED_PARAMETERS = 3
_EFFECTS = {RefCreate: "ref", RefRead: "ref_read", RefWrite: "ref_write"}

_VARIABLE = 'fillcolor="#dbeafe" style="filled,rounded"'
_OPERATOR = 'fillcolor="#ffffff"'
_CALL = 'fillcolor="#dcfce7"'
_CONTROL = 'fillcolor="#fef3c7"'
_DATA = 'fillcolor="#ede9fe"'
_EFFECT = 'fillcolor="#fee2e2"'
_RESULT = 'fillcolor="#e5e7eb" style="filled,rounded,bold"'
_SHAPE_ONLY = 'style=dotted color="#9ca3af" arrowhead=empty weight=0'
_DEFAULTS = (
    'graph [fontname="Helvetica" fontsize=12 labeljust=l nodesep=0.25 ranksep=0.3 color="#9ca3af"]',
    'node [fontname="Helvetica" fontsize=11 shape=box style=filled height=0.3 margin="0.1,0.04"]',
    'edge [fontname="Helvetica" fontsize=9 arrowsize=0.6 color="#4b5563"]',
)


class Drawing:
    """A dataflow graph. `dot` is its Graphviz source. A notebook shows it as a picture."""

    def __init__(self, dot: str) -> None:
        self.dot = dot

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .svg, .png or .pdf picture, or the .dot source, by the suffix of `path`."""
        suffix = Path(path).suffix.lower().removeprefix(".")
        if suffix not in (*_PICTURES, "dot", "gv"):
            expected = "a name that ends in .svg, .png, .pdf or .dot"
            raise RelayError(f"{os.fspath(path)}: expected {expected}")
        write_atomically(path, self._render(suffix) if suffix in _PICTURES else self._encoded())

    def _repr_svg_(self) -> str:
        return self._render("svg").decode()

    def _encoded(self) -> bytes:
        return self.dot.encode(errors="backslashreplace")

    def _render(self, picture_format: str) -> bytes:
        try:
            import graphviz
        except ImportError:
            raise RelayError("a picture needs the graphviz package: pip install graphviz") from None
        try:
            return bytes(graphviz.pipe("dot", picture_format, self._encoded(), quiet=True))
        except graphviz.ExecutableNotFound:
            advice = "install the system package graphviz"
            raise RelayError(f"a picture needs Graphviz's dot program: {advice}") from None
        except graphviz.CalledProcessError as error:
            raise RelayError(f"dot failed: {error.stderr.decode(errors='replace')}") from None


def draw(mod: Source, entry: Entry | None = None) -> Drawing:
    """The dataflow graph of a program, or of `entry` and what it calls, without the Prelude.

    An ill-typed program is drawn too, without its types.
    """
    program = as_module(mod) if entry is None else select(mod, entry)[0]
    names = own_functions(program) or [var.name_hint for var in program.get_global_vars()]
    with suppress(DiagnosticError):
        # Under new globals, since inference would tie the caller's to this passing module.
        functions = {var.name_hint: function for var, function in program.functions_items()}
        program = infer_module(IRModule(functions, program.type_definitions))
    graph = _Graph()
    for name in names:
        run(graph.function(normalize_function(program[name]), f"@{name}"))
    lines = [*_DEFAULTS, *graph.nodes, *graph.edges]
    return Drawing("".join(["digraph {\n", *(f"  {line}\n" for line in lines), "}\n"]))


def notebook_svg(node: Expr | IRModule) -> str | None:
    """The picture that a notebook shows, or None if it had better show the text."""
    if not isinstance(node, IRModule) and not children(node):
        return None
    with suppress(RelayError):
        program = as_module(node)
        size = sum(len(post_order(program[name])) for name in own_functions(program))
        if 0 < size <= _MOST_NODES_SHOWN:
            return draw(program)._repr_svg_()
    return None


class _Graph:
    """The statements of a graph. Edges are kept apart: one inside a box would pull its ends in."""

    def __init__(self) -> None:
        self.nodes: list[str] = []
        self.edges: list[str] = []
        self._numbers = itertools.count()
        self._node_of: dict[Expr, str] = {}
        self._aliases: dict[Expr, Expr] = {}
        self._named_below: dict[Expr, int] = {}  # the depth beyond which a variable has no edges
        self._depth = 0

    def function(self, function: Function, title: str, node: str | None = None) -> Task[None]:
        """A box whose last node is the result, or for a local function, the closure `node`."""
        with self._box(title):
            self._variables(function.params)
            if len(function.params) > _MOST_WIRED_PARAMETERS:
                self._named_below.update(dict.fromkeys(function.params, self._depth))
            result = yield self._block(function.body)
            if node is None:
                node = self._node("result", None, _RESULT)
            else:
                self._node(title, None, _CALL, node)
            self._edge(result, node)

    def _block(self, block: Expr) -> Task[str]:
        bindings, result = let_chain(block)
        last_effect = None
        for var, step in bindings:
            if isinstance(step, Function):
                node = self._node_of[var] = self._new_name()  # first, since it may call itself
                yield self.function(step, "fn", node)
            elif isinstance(step, If | Match):
                self._node_of[var] = yield self._choice(step)
            elif children(step) or not isinstance(step, ATOMS):
                node = self._node_of[var] = self._step(step)
                if type(step) in _EFFECTS:
                    if last_effect is not None:
                        self._edge(last_effect, node, 'style=dotted color="#dc2626"')
                    last_effect = node
            else:
                self._aliases[var] = self._aliases.get(step, step)
        return self._atom(result)

    def _choice(self, step: If | Match) -> Task[str]:
        subject = self._atom(children(step)[0])
        results = []
        if isinstance(step, If):
            for title, branch in (("then", step.true_branch), ("else", step.false_branch)):
                with self._box(title, "dashed"):
                    results.append((yield self._block(branch)))
        else:
            for clause in step.clauses:
                with self._box((yield _pattern_text(clause.lhs)), "dashed"):
                    for field in self._variables(pattern_vars(clause.lhs)):
                        self._edge(subject, field, "style=dashed")
                    results.append((yield self._block(clause.rhs)))
        node = self._node("if" if isinstance(step, If) else "match", step.known_type, _CONTROL)
        self._edge(subject, node, "style=dashed")
        # An arm that only hands on an outer value has no box to show which arm it is.
        arms = ["then", "else"] if isinstance(step, If) else [_case(c.lhs) for c in step.clauses]
        for result, arm in zip(results, arms, strict=True):
            self._edge(result, node, f"label=<{_line(arm)}>")
        return node

    def _step(self, step: Expr) -> str:
        operands, attributes = [self._aliases.get(x, x) for x in children(step)], ""
        facts = operands[0].facts if operands and isinstance(operands[0], Op) else Facts()
        if isinstance(step, Call) and isinstance(operands[0], Var):
            name, style = "call", _CALL
        elif isinstance(step, Call):
            style = {Op: _OPERATOR, Constructor: _DATA}.get(type(operands[0]), _CALL)
            name, attributes = _atom_text(operands.pop(0)), _attributes(step)
        elif isinstance(step, TupleGetItem):
            name, style = f".{step.index}", _DATA
        else:
            name = _EFFECTS.get(type(step), "tuple")
            style = _DATA if name == "tuple" else _EFFECT
        wired = [n for n, operand in enumerate(operands) if self._has_edge(operand)]
        title = name
        if len(wired) < len(operands):
            shown = ("·" if n in wired else _atom_text(x) for n, x in enumerate(operands))
            title = f"{name}({', '.join(shown)})"
        node = self._node(title, step.known_type, style, note=attributes)
        for n in set(facts.shape_only).intersection(wired):
            wired.remove(n)
            self._edge(self._atom(operands[n]), node, _SHAPE_ONLY)
        is_ordered = len(wired) > 1 and not facts.commutative
        for n in wired:
            role = ("fn" if n == 0 else n - 1) if name == "call" else n
            self._edge(self._atom(operands[n]), node, f'label=" {role}"' if is_ordered else "")
        return node

    def _has_edge(self, atom: Expr) -> bool:
        return isinstance(atom, Var) and self._depth <= self._named_below.get(atom, self._depth)

    def _variables(self, variables: Sequence[Var]) -> list[str]:
        for var in variables:
            declared = var.known_type or var.type_annotation
            self._node_of[var] = self._node(f"%{var.name_hint}", declared, _VARIABLE)
        return [self._node_of[var] for var in variables]

    def _atom(self, atom: Expr) -> str:
        atom = self._aliases.get(atom, atom)
        return self._node_of.get(atom) or self._node(_atom_text(atom), None, _OPERATOR)

    def _new_name(self) -> str:
        return f"n{next(self._numbers)}"

    def _node(
        self, title: str, known: Type | None, style: str, name: str | None = None, note: str = ""
    ) -> str:
        name = name or self._new_name()
        notes = [note, "" if known in (None, UNIT) else describe(known or UNIT)]
        small = "".join(
            f'<br/><font point-size="9" color="#4b5563">{_line(text)}</font>'
            for text in notes
            if text
        )
        self.nodes.append(f"{name} [label=<{_line(title)}{small}> {style}]")
        return name

    def _edge(self, source: str, target: str, style: str = "") -> None:
        self.edges.append(f"{source} -> {target}" + (f" [{style}]" if style else ""))

    @contextmanager
    def _box(self, title: str, line: str = "solid") -> Iterator[None]:
        opening = f'label=<<b>{_line(title)}</b>> style="rounded,{line}"'
        self.nodes.append(f"subgraph cluster_{self._new_name()} {{ {opening}")
        self._depth += 1
        yield
        self._depth -= 1
        self.nodes.append("}")


def _line(text: str) -> str:
    """`text` cut to fit a label, and escaped for one."""
    text = "".join(c if c.isprintable() else "?" for c in text[: _LONGEST_LINE + 1]) or " "
    cut = text if len(text) <= _LONGEST_LINE else text[: _LONGEST_LINE - 1] + "…"
    return html.escape(cut, quote=False).replace("\\", "\\\\")


def _atom_text(atom: Expr) -> str:
    if isinstance(atom, Constant):
        scalar = None if atom.data.shape else write_scalar(atom.data)
        return scalar or f"const {describe(atom.checked_type)}"
    if isinstance(atom, Op):
        return atom.name
    if isinstance(atom, Constructor):
        return atom.name_hint
    assert isinstance(atom, GlobalVar | Var)
    return ("%" if isinstance(atom, Var) else "@") + atom.name_hint


def _attributes(call: Call) -> str:
    """The attributes that differ from their defaults."""
    schema = call.op.schema if isinstance(call.op, Op) else None
    defaults = {key: field.default for key, field in schema.fields.items()} if schema else {}
    return ", ".join(
        f"{key}={value}"
        for key, value in (call.attrs.items() if call.attrs else ())
        if value is not None and value != defaults.get(key)
    )


def _case(pattern: Pattern) -> str:
    return pattern.constructor.name_hint if isinstance(pattern, PatternConstructor) else ""


def _pattern_text(pattern: Pattern) -> Task[str]:
    if not isinstance(pattern, PatternConstructor | PatternTuple):
        return f"%{pattern.var.name_hint}" if isinstance(pattern, PatternVar) else "_"
    fields = []
    for field in pattern.patterns:
        fields.append((yield _pattern_text(field))[:_LONGEST_LINE])
    return f"{_case(pattern)}({', '.join(fields)})" if fields else _case(pattern) or "()"
