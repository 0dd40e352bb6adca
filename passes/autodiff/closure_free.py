"""Whole modules through the flat form: specialised, and differentiated without closures.

Each function here gives a new module in which the entry keeps its name. A program that the flat
form declines takes the general route, by `gradient`'s tape of closures.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from relaylite.infer import infer_module, infer_reachable
from relaylite.infer.diagnostics import Undetermined
from relaylite.ir.anf import normalize_function
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Call, Expr, Function, GlobalVar, Var
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import collector_paused, free_vars, post_order
from relaylite.ir.types import FuncType, TupleType, Type
from relaylite.ops.derivative import GRAD
from relaylite.passes.autodiff.program import Program, Selection, normalized, place_of
from relaylite.passes.autodiff.records.derivatives import Differentiator
from relaylite.passes.autodiff.records.templates import Templates
from relaylite.passes.autodiff.reverse import reverse
from relaylite.passes.flat.code import (
    Budget,
    Control,
    Declined,
    Derivative,
    Routine,
    Step,
    leaf_types,
    reachable,
    steps_in,
    type_of,
)
from relaylite.passes.flat.data import DataTypes
from relaylite.passes.flat.emission import emit
from relaylite.passes.flat.implications import has_effect
from relaylite.passes.flat.inlining import inline
from relaylite.passes.flat.pruning import prune
from relaylite.passes.framework.typed_nodes import grounded
from relaylite.passes.partial.specialization import specialize


@collector_paused()
def specialized(mod: IRModule, name: str) -> IRModule:
    """A module in which the functions that `@name` reaches take no known function, and have one
    type each. It is `mod` itself if that is so already, or cannot be had.

    Every fault stays, except that a program with `grad` loses the work that nothing uses.
    """
    try:
        _, functions = infer_reachable(mod.get_global_var(name), mod)
    except Undetermined:
        return mod
    entry = functions[name]
    nodes = [node for function in functions.values() for node in post_order(function.body)]
    if any(isinstance(node, Function) for node in nodes) or _passes_a_global(nodes):
        try:
            return _specialized(entry, functions, name, mod, has_grad=GRAD in nodes)
        except Declined:
            pass
    return mod


@collector_paused()
def expand_grad(function: Function, name: str, mod: IRModule) -> IRModule | None:
    """A module whose `@name` does what `function` does without `grad`; None if it reaches none.

    Its other globals have names that `mod` lacks.
    """
    if not (calls := _grad_calls(function, mod)):
        return None
    entry, functions = infer_reachable(function, mod)
    try:
        if free_vars(function):
            raise Declined("the function around it has free variables")
        return _specialized(entry, functions, name, mod, has_grad=True)
    except Declined as reason:
        raise RelayError(f"{place_of(calls[0])}grad: cannot expand it, since {reason}") from None


def without_grad(function: Function, mod: IRModule | None) -> Function:
    """`function`, or its equal in which each `grad` is written out, with new globals in `mod`."""
    known = mod or IRModule()
    name = known.unused_name("expanded")
    expanded = expand_grad(function, name, known)
    if expanded is None:
        return function
    entry = expanded[name]
    del expanded[name]
    if mod is None and expanded.get_global_vars():
        raise RelayError("grad: this derivative needs globals: pass a module to hold them")
    known.update(expanded)
    return entry


def closure_free_gradient(mod: IRModule, name: str, wrt: Selection | None) -> IRModule | None:
    """What `gradient` gives for `@name`, in first-order functions; None if that cannot be had."""
    try:
        return flat_gradient(Program("gradient", mod[name], mod, wrt), name)
    except Declined:
        return None


@collector_paused()
def flat_gradient(program: Program, name: str) -> IRModule:
    """As `closure_free_gradient`, but it raises `Declined`."""
    seeded = program.result_type
    while isinstance(seeded, TupleType):
        if not seeded.fields:
            raise Declined("the result has no tensor to seed")
        seeded = seeded.fields[0]
    flat = _Flattener(program.mod or IRModule())
    routine = flat.lower(program.entry, name, program.globals)
    routine = flat.differentiator.gradient(routine, _leaf_positions(program))
    result = TupleType([program.result_type, program.gradient_type])
    return flat.finish(routine, program.entry.params, result)


@collector_paused()
def closure_free_pullback(mod: IRModule, name: str, wrt: Selection | None) -> IRModule | None:
    """As `closure_free_gradient`, but `@name` gives `(value, fn (cotangent) { gradients })`."""
    program, flat = Program("vjp", mod[name], mod, wrt), _Flattener(mod)
    pullback = FuncType([grounded(program.result_type)], program.gradient_type)
    try:
        routine = flat.lower(program.entry, name, program.globals)
        routine = flat.differentiator.pullback(routine, _leaf_positions(program), pullback)
        return flat.finish(
            routine, program.entry.params, TupleType([program.result_type, pullback])
        )
    except Declined:
        return None


def _specialized(
    entry: Function, functions: dict[str, Function], name: str, mod: IRModule, *, has_grad: bool
) -> IRModule:
    if has_grad:
        entry, functions = normalized(entry, post_order(entry), functions)
    else:
        entry, functions = normalize_function(entry), _all_normalized(functions)
    flat = _Flattener(mod, [var.name_hint for var in mod.get_global_vars()] if has_grad else ())
    routine = inline(flat.lower(entry, name, functions), flat.budget)
    assert entry.ret_type is not None
    return flat.finish(routine, entry.params, entry.ret_type, keeps_faults=not has_grad)


def _all_normalized(functions: Mapping[str, Function]) -> dict[str, Function]:
    return {name: normalize_function(function) for name, function in functions.items()}


def _passes_a_global(nodes: Iterable[Expr]) -> bool:
    return any(isinstance(x, GlobalVar) for n in nodes if isinstance(n, Call) for x in n.args)


def _grad_calls(function: Function, mod: IRModule) -> list[Expr]:
    found: list[Expr] = []
    pending, seen = [function], set()
    while pending:
        for node in post_order(pending.pop()):
            if isinstance(node, Call) and node.op is GRAD:
                found.append(node)
            elif isinstance(node, GlobalVar) and node in mod and node.name_hint not in seen:
                seen.add(node.name_hint)
                pending.append(mod[node])
    return found


def _leaf_positions(program: Program) -> list[int]:
    """The positions of the differentiated parameters' leaves, among those of all."""
    counts = (len(leaf_types([type_of(param)])) for param in program.entry.params)
    starts = [0, *accumulate(counts)]
    return [leaf for n in program.wrt for leaf in range(starts[n], starts[n + 1])]


class _Flattener:
    """One trip into the flat form and back."""

    def __init__(self, mod: IRModule, taken: Sequence[str] = ()) -> None:
        self._taken = taken
        self.budget, self._data = Budget(), DataTypes(mod)
        templates = Templates(lambda rule: self._lower_untyped(rule, mod), self.budget)
        self.differentiator = Differentiator(self._data, templates, self.budget)

    def lower(self, entry: Function, name: str, functions: Mapping[str, Function]) -> Routine:
        """The flat form of typed functions in A-normal form, with each `grad` expanded."""
        whole = specialize(entry, name, functions, self._data, self.budget)
        for routine in reachable(whole):
            for step in steps_in(routine.body):
                if isinstance(step.action, Derivative):
                    step.action = self._derivative(*step.action)
        return whole

    def _lower_untyped(self, function: Function, mod: IRModule, name: str = "rule") -> Routine:
        entry, functions = infer_reachable(function, mod)
        return self.lower(normalize_function(entry), name, _all_normalized(functions))

    def _derivative(self, routine: Routine, wrt: Sequence[int]) -> Routine:
        steps = (step for reached in reachable(routine) for step in steps_in(reached.body))
        if any(isinstance(step.action, Derivative) for step in steps):
            raise Declined("a function takes its own derivative, to no fixed order")
        try:
            return self.differentiator.gradient(routine, wrt)
        except Declined:
            copy = inline(routine, self.budget)
            result = TupleType(copy.result_types)
            mod = emit(copy, copy.params, result, self._data, ())
            function = reverse(Program("grad", mod[copy.name], mod, wrt), None)
            self._data.reserve(mod)
            return self._lower_untyped(function, mod, copy.name)

    def finish(
        self, entry: Routine, params: Sequence[Var], result: Type, *, keeps_faults: bool = False
    ) -> IRModule:
        prune(entry, _may_fail if keeps_faults else has_effect)
        entry = inline(entry, self.budget)
        return infer_module(emit(entry, params, grounded(result), self._data, self._taken))


def _may_fail(step: Step) -> bool:
    """Or have an effect, or never end."""
    return has_effect(step) or not step.blocks or step.action is Control.PARTIAL_MATCH
