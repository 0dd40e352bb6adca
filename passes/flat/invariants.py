"""Moves out of loops and recursions the work that is the same at every call.

Then it is done once, is in no record, and its adjoint is one running sum. A weight that is scaled
or sliced inside a model also stays one tensor, which lets the VM batch its products. Only work that
has no effect and cannot fail is moved, since the path taken may never have done it.
"""

from collections import defaultdict
from collections.abc import Sequence

from relaylite.ir.expr import Var
from relaylite.ops.registry import may_fail
from relaylite.passes.flat.code import (
    Atom,
    Block,
    Budget,
    Control,
    Operator,
    Routine,
    Step,
    blocks_in,
    cycles,
    is_free_view,
    like,
    reachable,
    steps_in,
)


def hoist_invariants(entry: Routine, budget: Budget) -> bool:
    """Change the program in place, and say whether anything moved.

    Nothing may call `entry`, and no variable may be bound twice.
    """
    routines, has_moved = reachable(entry), False
    members_of = cycles(routines)
    calls: dict[Routine, list[tuple[Routine, Block, Step]]] = defaultdict(list)
    for routine in routines:
        for block in blocks_in(routine.body):
            for step in block.steps:
                if isinstance(step.action, Routine):
                    calls[step.action].append((routine, block, step))
    for routine in routines:  # inner cycles first, so that work moves out as far as it can
        members = members_of[routine]
        if routine is not members[0]:
            continue
        sites = [site for member in members for site in calls[member]]
        inner = [(caller, step) for caller, _, step in sites if members_of[caller] is members]
        outer = [
            (block, step) for caller, block, step in sites if members_of[caller] is not members
        ]
        if inner and all(step.action is routine for _, step in outer):
            has_moved |= _hoist(members, inner, outer, budget)
    return has_moved


def _origins(head: Routine, calls: Sequence[tuple[Routine, Step]]) -> dict[Atom, Atom]:
    """For each parameter in a cycle that always holds what the `head` was first given, which."""
    targets: dict[Atom, list[Var]] = defaultdict(list)
    params: set[Atom] = set()
    for caller, step in calls:
        assert isinstance(step.action, Routine)
        params.update(caller.params)
        for atom, param in zip(step.inputs, step.action.params, strict=True):
            targets[atom].append(param)
    found: dict[Atom, Atom | None] = dict.fromkeys(targets.keys() - params)
    found.update((param, param) for param in head.params)
    changed = list(found)
    while changed:
        source = changed.pop()
        for param in targets.get(source, ()):
            origin = found[source] if found.get(param, found[source]) is found[source] else None
            if param not in found or found[param] is not origin:
                found[param] = origin
                changed.append(param)
    return {param: origin for param, origin in found.items() if origin is not None}


def _hoist(
    members: Sequence[Routine],
    inner: Sequence[tuple[Routine, Step]],
    outer: Sequence[tuple[Block, Step]],
    budget: Budget,
) -> bool:
    head, origins = members[0], _origins(members[0], inner)
    work: list[Step] = []
    moved: dict[Step, None] = {}
    for member in members:
        for step in steps_in(member.body):
            variables = [atom for atom in step.inputs if isinstance(atom, Var)]
            if variables and all(var in origins for var in variables) and _can_move(step):
                work.append(_copied(step, origins))
                if not is_free_view(step):
                    moved[step] = None
    values = [origins[var] for step in moved for var in step.outputs]
    if not moved:
        return False
    budget.spend(len(work) * (len(members) + len(inner) + len(outer)))
    for block, call in outer:
        names: dict[Atom, Atom] = dict(zip(head.params, call.inputs, strict=True))
        place = block.steps.index(call)
        block.steps[place:place] = [_copied(step, names) for step in work]
        call.inputs = call.inputs + [names[value] for value in values]
    added = {member: {value: like(value) for value in values} for member in members}
    for member, params in added.items():
        member.body.params = [*member.params, *params.values()]
        for block in blocks_in(member.body):
            steps, block.steps = block.steps, []
            for step in steps:
                aliases = (Step(Control.RETYPE, [params[origins[x]]], [x]) for x in step.outputs)
                block.steps += aliases if step in moved else [step]
    for caller, call in inner:
        call.inputs = call.inputs + [*added[caller].values()]
    return True


def _can_move(step: Step) -> bool:
    action = step.action
    if not isinstance(action, Operator) or action.op.is_stateful:
        return False
    return action.op.facts.fill is None and not may_fail(action.op, action.operand_types)


def _copied(step: Step, names: dict[Atom, Atom]) -> Step:
    """The step over what `names` has for its inputs. `names` gains its outputs."""
    inputs = [names.get(atom, atom) for atom in step.inputs]
    copy = Step(step.action, inputs, list(map(like, step.outputs)), (), step.place)
    names.update(zip(step.outputs, copy.outputs, strict=True))
    return copy
