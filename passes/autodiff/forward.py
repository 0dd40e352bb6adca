"""Forward mode: a box holds a value and its tangent.

Note [Transposing rules]
A gradient rule is linear in `dy`, and the forward rule is its transpose, which is the gradient
of the rule with respect to `dy`. So no operator needs a second rule. Being linear, that gradient
reads the rule's own intermediate values only for their shapes, and zeros stand in for them.

Where a constant and an active value can arrive at one place, the box has a flag that says whether
its tangent is real. A tangent that is not takes no part, since its zero could meet an infinity.
"""

from collections.abc import Sequence
from functools import reduce

from relaylite.infer import infer_local
from relaylite.ir.dims import is_static
from relaylite.ir.expr import Expr, Function, If, Tuple, TupleGetItem, Var, const, typed_var
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.traversal import rewrite
from relaylite.ir.types import FuncType, RefType, TensorType, TupleType, Type, scalar_type
from relaylite.ops import add, logical_or, zeros, zeros_like
from relaylite.passes.autodiff.activity import Activity
from relaylite.passes.autodiff.boundary import Boundary, Side, Walk
from relaylite.passes.autodiff.first_order import Tracer, tensors_in
from relaylite.passes.autodiff.flow_graph import Operation
from relaylite.passes.autodiff.forms import Leaf
from relaylite.passes.autodiff.program import Program
from relaylite.passes.autodiff.rules import Rule, Template, flatten, unflatten, unshared
from relaylite.passes.autodiff.sweep import Step, Tensor
from relaylite.passes.autodiff.translation import Translation
from relaylite.passes.autodiff.twins import Twins


def forward(program: Program) -> Function:
    """The value and its tangent, given one tangent for each differentiated parameter."""
    program.require_tensor(program.result_type)
    activity = Activity(program)
    activity.spread(activity.output)
    _set_flags(activity)
    chosen = [program.inputs[position] for position in program.wrt]
    tangents = [Var(f"d{param.name_hint}", param.checked_type) for param in chosen]
    translation = _Forward(activity)
    body = translation.entry(tangents)
    translation.translate_globals()
    translation.twins.commit()
    return program.function(tangents, body, TupleType([program.result_type] * 2))


def _set_flags(activity: Activity) -> None:
    wrt = set(activity.program.wrt)
    stack = activity.leaves(x for n, x in enumerate(activity.inputs) if n not in wrt)
    for definition in (*activity.bodies, *activity.data_types.values()):
        stack += [x for x in definition.leaves if not all(source.active for source in x.sources)]
    for form in activity.within(activity.inputs[position] for position in wrt):
        if isinstance(form.type, FuncType | RefType):
            stack += activity.leaves([form])
    while stack:
        leaf = stack.pop()
        if leaf.active and not leaf.flagged:
            leaf.flagged = True
            stack += leaf.targets
            for user in leaf.users:
                if user.active and all(x.flagged for x in user.inputs if x and x.active):
                    stack += filter(None, user.outputs)


def _box_type(leaf: Leaf) -> Type:
    return TupleType([leaf.type, leaf.type, *([scalar_type("bool")] if leaf.flagged else [])])


class _Transpose:
    """What the tangents at some positions add to each result. See Note [Transposing rules]."""

    def __init__(self, transform: str, rule: Rule, positions: tuple[int, ...]) -> None:
        self.tangents = [typed_var("t", rule.operand_types[position]) for position in positions]
        whole = [_fitted(x, t) for x, t in zip(rule.at(positions), self.tangents, strict=True)]
        params = [rule.dy, rule.result, *(x for x in rule.operands if isinstance(x, Var))]
        linear = Function([*params, *self.tangents], Tuple(whole))
        tracer = Tracer(Program(transform, linear, None, [0]))
        results = tensors_in(tracer.run_entry())
        for tensor, tangent in zip(results, self.tangents, strict=True):
            tracer.seed(tensor, tangent)
        (gradient,) = tracer.gradients()
        inlined: dict[Expr, Expr] = {rule.dy: _zeros_for(rule.result)}
        stand_ins = {tensor.value for tensor in tracer.varied}

        def inline(expr: Expr) -> Expr:
            return rewrite(expr, lambda old, new: inlined.get(old, new))

        for var, value in tracer.block.bindings:
            inlined[var] = (var in stand_ins and _static_zeros(var.known_type)) or inline(value)
        self.template = Template([x for x, _ in flatten(inline(gradient), rule.result_type) if x])


def _fitted(contribution: Expr, like: Var) -> Expr:
    """A contribution may count on being broadcast when it is added to an adjoint."""
    if infer_local(contribution) is like.type_annotation:
        return contribution
    return add(zeros_like(like), contribution)


def _static_zeros(of: Type | None) -> Expr | None:
    if isinstance(of, TensorType) and is_static(of.shape):
        return zeros(of.concrete_shape, of.dtype)
    return None


def _zeros_for(value: Var) -> Expr:
    of = value.checked_type
    return unflatten([zeros_like(x) for x, _ in flatten(value, of) if x], of)


class _Forward(Translation):
    def __init__(self, activity: Activity) -> None:
        super().__init__(activity, Twins(activity, "_jvp", _box_type))
        self._transposes: dict[tuple[Rule, tuple[int, ...]], _Transpose] = {}

    def entry(self, tangents: Sequence[Var]) -> Expr:
        activity, boundary = self.activity, Boundary(self)
        pairing = Walk(
            (Side.PLAIN, Side.PLAIN), Side.BOXED, lambda leaf, both: self.box(Tensor(*both), leaf)
        )
        program = activity.program
        boxed = {
            n: boundary.convert(pairing, activity.inputs[n], program.params[n], tangent)
            for n, tangent in zip(program.wrt, tangents, strict=True)
        }
        _, result = boundary.run_entry(boxed)
        reading = Walk(
            (Side.BOXED,), Side.PLAIN, lambda _, box: TupleGetItem(box[0], 1), is_derivative=True
        )
        both = [boundary.convert(w, activity.output, result) for w in (boundary.unboxing, reading)]
        return self.block.finish(Tuple(both))

    def box(self, tensor: Tensor, leaf: Leaf) -> Expr:
        flag = [tensor.flag or const(tensor.derivative is not None)] if leaf.flagged else []
        tangent = tensor.derivative or zeros_like(unshared(tensor.value))
        return Tuple([unshared(tensor.value), tangent, *flag])

    def differentiate(self, operation: Operation, step: Step) -> None:
        by_flag: dict[Expr | None, list[int]] = {}
        for position, tensor in step.inputs.items():
            by_flag.setdefault(tensor.flag, []).append(position)
        terms = [self._terms(step, flag, tuple(positions)) for flag, positions in by_flag.items()]
        flags = [flag for flag in by_flag if flag is not None]
        is_real = None if None in by_flag else self.block.atom(reduce(logical_or, flags), "flag")
        for output, leaf, *own in zip(step.outputs, operation.outputs, *terms, strict=True):
            if leaf is not None and leaf.active:
                output.derivative = self.block.atom(reduce(add, own), "dx")
                output.flag = is_real

    def _terms(self, step: Step, flag: Expr | None, positions: tuple[int, ...]) -> list[Expr]:
        """For each result, what the tangents at `positions` add to it if `flag` holds."""
        rule = step.rule
        if (rule, positions) not in self._transposes:
            transform = self.activity.program.transform
            self._transposes[rule, positions] = _Transpose(transform, rule, positions)
        transpose = self._transposes[rule, positions]
        atoms = rule.placeholders(step.operands, step.result)
        for placeholder, position in zip(transpose.tangents, positions, strict=True):
            tangent = step.inputs[position].derivative
            assert tangent is not None
            atoms[placeholder] = tangent
        if flag is None:
            return transpose.template.emit(self.block, atoms)
        guarded = LetBuilder()
        real = guarded.finish(unflatten(transpose.template.emit(guarded, atoms), rule.result_type))
        absent = unflatten([zeros_like(output.value) for output in step.outputs], rule.result_type)
        either = self.block.bind(If(flag, real, absent), "dx")
        return [term for term, _ in flatten(either, rule.result_type) if term]
