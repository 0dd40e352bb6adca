"""LazyGradientInit: tensors of zeros and ones are made only where their elements are needed.

Most are resolved now: they are followed through lets, tuples, operators (`zeros_and_ones`) and
references used in straight-line code. Where it depends on the run, after a branch or in a reference
that branches and closures share, the tensor travels as a GradCell and arithmetic matches on it
(`uses`). No cell crosses a call or enters a data type, so every function keeps its type.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from relaylite import ops
from relaylite.infer import infer_module
from relaylite.ir.anf import normalize_function
from relaylite.ir.expr import (
    Call,
    Clause,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Match,
    Pattern,
    PatternConstructor,
    PatternVar,
    PatternWildcard,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
    const,
    typed_var,
)
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import (
    ATOMS,
    Task,
    children,
    collector_paused,
    post_order,
    run,
    with_children,
)
from relaylite.ir.types import TensorType, Type
from relaylite.passes.framework.instruments import PassInfo
from relaylite.passes.framework.manager import (
    BuiltInFunctionPass,
    FunctionPass,
    is_optimizable,
    register_pass,
)
from relaylite.passes.framework.typed_nodes import has_static_shape
from relaylite.passes.lazy import zeros_and_ones
from relaylite.passes.lazy.uses import Uses
from relaylite.passes.lazy.zeros_and_ones import Fill, Operand, Same, Scalar


@register_pass
def LazyGradientInit() -> FunctionPass:
    """`lazy_gradient_init`, then InferType."""
    return BuiltInFunctionPass(lazy_gradient_init, PassInfo(2, "LazyGradientInit"))


@collector_paused()
def lazy_gradient_init(mod: IRModule) -> IRModule:
    """Avoid making zeros and ones, adding zeros, and multiplying by either.

    Adds GradCell to the result and keeps every signature. A function that makes neither is left as
    it is. A product with zeros becomes zeros, even where the other factor is NaN or infinite.
    """
    mod = mod.clone()
    mod.import_from_std("gradient.rly")
    mod = infer_module(mod)
    mentioned, candidates = set(), []
    for var, function in mod.functions_items():
        nodes = post_order(function)
        mentioned |= {node.name_hint for node in nodes if isinstance(node, GlobalVar)}
        if is_optimizable(function) and any(map(_is_maker, nodes)):
            candidates.append(var)
    rewritten = {}
    for var in candidates:
        function = normalize_function(mod[var])
        rewriter = _Rewriter(mod, Uses(function, is_entry=var.name_hint not in mentioned))
        rewritten[var] = run(rewriter.function(function))
    return mod.with_functions(rewritten)


def _is_maker(node: Expr) -> bool:
    return isinstance(node, Op) and node.facts.fill is not None


class _Block(LetBuilder):
    """`depth` counts the blocks around it, and `nesting` the functions among them."""

    __slots__ = ("depth", "nesting", "is_open")

    def __init__(self, outer: "_Block | None" = None, *, is_function: bool = False) -> None:
        super().__init__()
        self.depth: int = outer.depth + 1 if outer else 0
        self.nesting: int = outer.nesting + is_function if outer else 0
        self.is_open = True

    def encloses(self, other: "_Block") -> bool:
        return self.is_open and self.depth <= other.depth


@dataclass
class _Cell:
    """A variable that holds a GradCell."""

    var: Var
    type: TensorType


@dataclass(eq=False)
class _Lazy:
    """A value that has not been emitted: a fill, a cell's tensor, or a tuple with such a field.
    `made` is its latest atom, and the block that binds that."""

    recipe: "Fill | _Cell | list[_Value]"
    block: _Block
    made: tuple[Expr, _Block] | None = None


@dataclass
class _KnownRef:
    """A reference that need not exist, since `contents` follows its writes."""

    contents: "_Value"


@dataclass
class _CellRef:
    """A reference that holds a GradCell in place of a tensor."""

    var: Var
    type: TensorType


_Value = Expr | _Lazy | _KnownRef | _CellRef


class _Rewriter:
    def __init__(self, mod: IRModule, uses: Uses) -> None:
        self.uses = uses
        self.values: dict[Expr, _Value] = {}
        self.shaped_like: dict[Expr, Expr] = {}
        self.block = _Block()
        _, *self.constructors = mod.get_type("GradCell")
        self.unbox = mod.get_global_var("FromGradCell")
        # The program may have had a GradCell of its own.
        self.has_cells = [c.name_hint for c in self.constructors] == ["Raw", "One", "Zero"]

    def function(self, source: Function) -> Task[Function]:
        outer, self.block = self.block, _Block(self.block, is_function=True)
        result = yield self.statements(source.body)
        body = self.close(self.force(result))
        self.block = outer
        function = with_children(source, [body])
        assert isinstance(function, Function)
        return function

    def close(self, result: Expr) -> Expr:
        self.block.is_open = False
        return self.block.finish(result)

    def value_of(self, atom: Expr) -> _Value:
        return self.values.get(atom, atom)

    def statements(self, node: Expr) -> Task[_Value]:
        while isinstance(node, Let):
            var, step = node.var, node.value
            value: _Value
            if isinstance(step, Function):
                value = yield self.function(step)
            elif isinstance(step, If | Match):
                value = yield self.branch(var, step)
            else:
                value = self.step(var, step)
            # An annotation that widens or narrows a size has to stay.
            widens = var.known_type is not step.known_type
            if widens or (isinstance(value, Expr) and not isinstance(value, ATOMS)):
                self.block.let(var, self.force(value))
            else:
                self.values[var] = value
            node = node.body
        return self.value_of(node)

    def step(self, var: Var, step: Expr) -> _Value:
        """The step's value: lazy, an atom, or an expression still to be bound."""
        if isinstance(step, ATOMS):
            return self.value_of(step)
        values = [self.value_of(part) for part in children(step)]
        if isinstance(step, Call) and isinstance(step.op, Op):
            value = self.operator(step, values[1:])
            if zeros_and_ones.copies_shape(step) and (model := self.like(values[2])):
                self.shaped_like[var] = model
            return value
        if all(isinstance(value, Expr) for value in values):
            return self.rebuilt(step, values)
        subject = values[0]
        if isinstance(step, Tuple):
            return _Lazy(values, self.block)
        if isinstance(step, TupleGetItem):
            assert isinstance(subject, _Lazy) and isinstance(subject.recipe, list)
            return subject.recipe[step.index]
        if isinstance(step, RefCreate) and isinstance(subject, _Lazy):
            contents = step.value.known_type
            if self.uses.is_straight_line(var):
                return _KnownRef(subject)
            if self.can_box(contents) and self.uses.may_hold_cell(var):
                assert isinstance(contents, TensorType)
                return _CellRef(
                    self.block.bind(RefCreate(self.box(subject)), var.name_hint), contents
                )
        if isinstance(step, RefRead) and isinstance(subject, _KnownRef):
            return subject.contents
        if isinstance(step, RefRead) and isinstance(subject, _CellRef):
            cell = self.block.bind(RefRead(subject.var), "cell")
            return _Lazy(_Cell(cell, subject.type), self.block)
        if isinstance(step, RefWrite) and isinstance(subject, _KnownRef):
            subject.contents = values[1]
            return Tuple([])
        if isinstance(step, RefWrite) and isinstance(subject, _CellRef):
            return RefWrite(subject.var, self.box(values[1]))
        return self.rebuilt(step, values)

    def rebuilt(self, step: Expr, values: Sequence[_Value]) -> Expr:
        parts = tuple([self.force(value) for value in values])
        return step if parts == children(step) else with_children(step, parts)

    def branch(self, var: Var, step: If | Match) -> Task[_Value]:
        subject, *sources = children(step)
        parts, outer, arms = [self.force(self.value_of(subject))], self.block, []
        for source in sources:
            self.block = _Block(outer)
            arms.append((self.block, (yield self.statements(source))))
            self.block.is_open = False  # so that the next arm does not use what this one made
        result = var.known_type
        boxes = (
            self.can_box(result)
            and self.uses.feeds_only_arithmetic(var)
            and all(source.known_type is result for source in sources)
            and any(isinstance(value, _Lazy) for _, value in arms)
        )
        for block, value in arms:
            self.block, block.is_open = block, True
            parts.append(self.close(self.box(value) if boxes else self.force(value)))
        self.block = outer
        if not boxes:
            return with_children(step, parts)
        assert isinstance(result, TensorType)
        return _Lazy(_Cell(outer.bind(with_children(step, parts), "cell"), result), outer)

    # Operators

    def operator(self, call: Call, args: Sequence[_Value]) -> _Value:
        assert isinstance(call.op, Op)
        op, result = call.op, call.checked_type
        if not _is_maker(op) and all(isinstance(arg, Expr) for arg in args):
            return self.rebuilt(call, [call.op, *args])
        operands = [
            Operand(source.checked_type, fill.number if fill else None, self.like(arg))
            for source, arg, fill in zip(call.args, args, map(_fill_of, args), strict=True)
        ]
        outcome = zeros_and_ones.simplify(op, operands, result)
        if isinstance(outcome, Fill):
            return _Lazy(outcome, self.block)
        if isinstance(outcome, Same):
            if operands[outcome.position].type is result:
                return args[outcome.position]
            assert isinstance(result, TensorType)
            return ops.broadcast_to(self.force(args[outcome.position]), result.concrete_shape)
        if isinstance(outcome, Scalar):
            fill = _fill_of(args[outcome.position])
            assert fill is not None
            args = list(args)
            args[outcome.position] = const(fill.number, fill.type.dtype)
        elif (
            zeros_and_ones.takes_second_shape(op)
            and operands[0].type is result
            and has_static_shape(result)
        ):
            return args[0]
        elif op.facts.neutral:
            for position, arg in enumerate(args):
                if isinstance(arg, _Lazy) and isinstance(arg.recipe, _Cell):
                    return self.dispatch(call, args, position, arg.recipe)
        return self.rebuilt(call, [call.op, *args])

    def dispatch(self, call: Call, args: Sequence[_Value], position: int, cell: _Cell) -> Match:
        """The call, specialised for each thing that the cell at `position` may turn out to hold."""
        outer, clauses = self.block, []
        for constructor, number in zip(self.constructors, (None, 1, 0), strict=True):
            self.block = _Block(outer)
            field: Pattern = PatternWildcard()
            known = list(args)
            if number is None:
                known[position] = tensor = typed_var("raw", cell.type)
                field = PatternVar(tensor)
            else:
                known[position] = _Lazy(Fill(number, cell.type), self.block)
            arm = self.close(self.force(self.operator(call, known)))
            clauses.append(Clause(PatternConstructor(constructor, [field]), arm))
        self.block = outer
        return Match(cell.var, clauses)

    def like(self, value: _Value) -> Expr | None:
        """An atom of the output that has the same shape as `value`."""
        if isinstance(value, Expr):
            return self.shaped_like.get(value, value)
        fill = _fill_of(value)
        return fill.like if fill else None

    # Emitting lazy values

    def can_box(self, t: Type | None) -> bool:
        return self.has_cells and has_static_shape(t) and t.shape != ()

    def box(self, value: _Value) -> Expr:
        raw, one, zero = self.constructors
        recipe = value.recipe if isinstance(value, _Lazy) else None
        if isinstance(recipe, _Cell):
            return recipe.var
        if isinstance(recipe, Fill):
            return Call(one if recipe.number else zero, [Function([], recipe.build())])
        return Call(raw, [self.force(value)])

    def force(self, value: _Value) -> Expr:
        """The value as ordinary code would have it."""
        return value if isinstance(value, Expr) else run(self.emit(value))

    def emit(self, value: _Value) -> Task[Expr]:
        if isinstance(value, Expr):
            return value
        assert isinstance(value, _Lazy), "a reference that escapes is never replaced"
        if value.made is not None and value.made[1].encloses(self.block):
            return value.made[0]
        # In the branch that needs it, but never in a function that may be called many times.
        outer, recipe = self.block, value.recipe
        block = self.block = outer if outer.nesting == value.block.nesting else value.block
        if isinstance(recipe, Fill):
            step = recipe.build()
        elif isinstance(recipe, _Cell):
            step = Call(self.unbox, [recipe.var])
        else:
            fields = []
            for field in recipe:
                fields.append((yield self.emit(field)))
            step = Tuple(fields)
        self.block = outer
        value.made = block.atom(step), block
        return value.made[0]


def _fill_of(value: _Value) -> Fill | None:
    return value.recipe if isinstance(value, _Lazy) and isinstance(value.recipe, Fill) else None
