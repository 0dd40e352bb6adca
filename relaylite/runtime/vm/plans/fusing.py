"""Joins the steps of a call into as few nodes as batching allows.

A node costs more than a kernel on a hundred floats, so the steps between two products become one
node with several results. It runs the ordinary kernels one after another, so it needs no compile
and rounds exactly as its parts would. Small steps of any kind can join, and large ones if flat.

Note [What a fused node waits for]
A fused node waits for all its operands, and so do all its results. Two rules keep that from
holding up a product that could have joined a batch:

- Steps join if they come after the same products. Otherwise one joins the other only if nothing
  else in the call reads it.
- A *running total* is a sum, concatenation or update of one of the call's operands, that is only
  handed on: `total + loss`, or a bias's gradient. Its operand may come from the previous example,
  so no result but its own ever waits for it.
"""

from collections import defaultdict
from collections.abc import Sequence

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels import chains
from relaylite.runtime.vm.kernels.chains import Chain, Link, Place
from relaylite.runtime.vm.memory import Shape
from relaylite.runtime.vm.plans.builder import Source, Step, Value
from relaylite.runtime.vm.plans.plan import Plan

#: Filling or adding a tensor of this many bytes costs about as much as a node.
_TINY_BYTES = 2 << 10
_APART, _SMALL = -1, 0
_LINE = 64


def fused(steps: list[Step], outputs: Sequence[Value]) -> list[Step]:
    """Steps that give the same outputs, without those that nothing needs."""
    graph = _Graph(steps, outputs)
    if len(graph.steps) < 2:
        return graph.steps
    return [step for group in graph.groups() for step in _joined(group, graph)]


def _size_class(step: Step) -> int:
    """Steps can join those of their class: _SMALL, or a large flat step's count of elements."""
    plan = step.plan
    sizes = [x.shape.size for x in step.inputs] + [x.shape.size for x in step.results]
    if plan.kind != at.BY_KERNEL or len(sizes) > chains.MAX_PLACES:
        return _APART
    if plan.accumulates or plan.swaps_rows or plan.starts_from is not None:
        return _SMALL if max(sizes) <= _TINY_BYTES else _APART
    if plan.is_sum and any(_takes_addend(x) for x in step.inputs):
        return _APART
    if max(sizes) <= at.SMALL_BYTES:
        return _SMALL
    return plan.parts if plan.flat else _APART


def _takes_addend(term: Value) -> bool:
    """Whether a sum with this term is best left to the step that makes the term."""
    step = term.source and term.source.step
    if not step or not step.plan.accumulates or step.plan.kind == at.ROW_PRODUCT:
        return False
    return _size_class(step) == _APART


class _Graph:
    def __init__(self, steps: list[Step], outputs: Sequence[Value]) -> None:
        self.returned = {value.source for value in outputs}
        self.readers: dict[Source | None, list[Step]] = defaultdict(list)
        self.steps: list[Step] = []
        for step in reversed(steps):
            if step.plan.kind == at.GUARD or self.escapes(step) or self.readers_of(step):
                self.steps.append(step)
                for value in step.inputs:
                    self.readers[value.source].append(step)
        self.steps.reverse()

    def escapes(self, step: Step) -> bool:
        return not self.returned.isdisjoint(step.results)

    def readers_of(self, step: Step) -> list[Step]:
        return [reader for result in step.results for reader in self.readers[result]]

    def _running_totals(self) -> set[Step]:
        handed_on: set[Step] = set()
        for step in reversed(self.steps):
            combines = (
                step.plan.neutral or step.plan.zero_if_all or step.plan.starts_from is not None
            )
            if combines and handed_on.issuperset(self.readers_of(step)):
                handed_on.add(step)
        totals: set[Step] = set()
        for step in filter(handed_on.__contains__, self.steps):
            sources = [x.source for x in step.inputs if x.source and not x.source.constant]
            if any(source.step is None or source.step in totals for source in sources):
                totals.add(step)
        return totals

    def groups(self) -> list[list[Step]]:
        """The steps in groups, each of which reads only itself and earlier ones."""
        classes = {step: _size_class(step) for step in self.steps}
        totals = self._running_totals()
        place = {step: number for number, step in enumerate(self.steps)}

        def can_join(maker: Step, reader: Step) -> bool:
            if not _APART != classes[maker] == classes[reader]:
                return False
            if any(other.plan.kind == at.GUARD for other in self.readers_of(maker)):
                return False
            if maker in totals and maker.results[0].shape.size > _TINY_BYTES:
                return False  # each may absorb a product that some other call has made
            if maker in totals and self.escapes(maker):
                return False  # a product may be waiting for it, but not for the next total
            if self.escapes(maker) and "float" not in maker.results[0].shape.dtype:
                return False  # a branch may be waiting for it
            read = (x for x in reader.inputs if x.source in maker.results)
            return classes[maker] == _SMALL or all(x.shape.elements == classes[maker] for x in read)

        # `after` has a bit for each step that must have run, in a node of its own, beforehand.
        after: dict[Step, int] = {}
        group_of = {step: [step] for step in self.steps}

        def merge(one: list[Step], other: list[Step]) -> None:
            if one is not other:
                other += one
                group_of.update(dict.fromkeys(one, other))

        for step in self.steps:
            makers = [x.source.step for x in step.inputs if x.source and x.source.step]
            near = [m for m in makers if can_join(m, step) and (m in totals) == (step in totals)]
            after[step] = 0
            for maker in makers:
                after[step] |= after[maker] | (0 if maker in near else 1 << place[maker])
            for maker in near:
                if after[maker] == after[step]:
                    merge(group_of[step], group_of[maker])
        for step in reversed(self.steps):
            group = group_of[step]
            edges = [(m, r) for m in group for r in self.readers_of(m) if group_of[r] is not group]
            if not edges or any(group_of[r] is not group_of[edges[0][1]] for _, r in edges):
                continue
            target = group_of[edges[0][1]]
            waits = not totals.isdisjoint(target) and any(map(self.escapes, group))
            if not waits and all(can_join(*edge) for edge in edges):
                merge(group, target)
        return self._in_order(group_of, place)

    def _in_order(
        self, group_of: dict[Step, list[Step]], place: dict[Step, int]
    ) -> list[list[Step]]:
        """Each group runs where its last step did, unless something needs it before that."""
        guards: dict[Source | None, list[Step]] = defaultdict(list)
        for step in self.steps:
            for value in step.inputs if step.plan.kind == at.GUARD else ():
                guards[value.source].append(step)
        ordered, seen = [], set()
        for step in self.steps:
            group_of[step].sort(key=place.__getitem__)
            waiting = [(group_of[step], False)] if step is group_of[step][-1] else []
            while waiting:
                group, is_ready = waiting.pop()
                if is_ready:
                    ordered.append(group)
                elif id(group) not in seen:
                    seen.add(id(group))
                    waiting.append((group, True))
                    for member in reversed(group):
                        for source in filter(None, (x.source for x in member.inputs)):
                            earlier = [g for g in guards[source] if place[g] < place[member]]
                            needed = [*earlier, *filter(None, [source.step])]
                            waiting += [(group_of[other], False) for other in needed]
        return ordered


def _joined(group: list[Step], graph: _Graph) -> list[Step]:
    """One step that does a group's work, or the group itself if scratch cannot hold that."""
    if len(group) == 1:
        return group
    members, by_blocks = set(group), _size_class(group[0]) != _SMALL
    made = [source for step in group for source in step.results]
    results = [x for x in made if x in graph.returned or not members.issuperset(graph.readers[x])]
    read = (
        x for step in group for x in step.inputs if not x.source or x.source.step not in members
    )
    inputs = {x.source or x.shape: Value(x.source.shape, x.source) if x.source else x for x in read}
    places = {key: Place(n, 0) for n, key in enumerate([*inputs, *results[1:]])}
    places[results[0]] = Place(chains.IN_RESULT, 0)
    last_reader = {x.source: step for step in group for x in step.inputs}
    temporary_bytes = _place_temporaries(group, places, last_reader, by_blocks)
    if temporary_bytes > at.SCRATCH_BYTES // 2:
        return group
    links = []
    for step in group:
        plan, (out, *further) = step.plan, (places[source] for source in step.results)
        bases = [places[x.source or x.shape] for x in step.inputs]
        given = [
            p._replace(offset=p.offset + x.offset) for p, x in zip(bases, step.inputs, strict=True)
        ]
        if plan.accumulates or plan.starts_from is not None:
            shape = step.results[0].shape
            if plan.starts_from is None:
                links.append(Link(chains.clear_bytes(), (), shape.size, 1, [out]))
            else:
                links.append(
                    Link(chains.copy_bytes(), (), shape.size, 2, [out, given[plan.starts_from]])
                )
        listed = [out, *given, *further]
        links.append(Link(plan.kernel, tuple(plan.parameters), plan.parts, len(listed), listed))
    plan = Plan(
        chains.links_by_blocks() if by_blocks else chains.whole_links(),
        Chain(len(links), links, temporary_bytes),
        parts=group[0].plan.parts if by_blocks else 1,
        work=sum(step.plan.work or 0 for step in group),
    )
    if by_blocks:
        writer = group.index(next(step for step in group if results[0] in step.results))
        size = results[0].shape.size, results[0].shape.elements
        plan.overwrites = [
            position
            for position, x in enumerate(inputs.values())
            if x.source and (x.shape.size, x.shape.elements) == size
            if x.shape.elements == plan.parts and group.index(last_reader[x.source]) <= writer
            if all(
                y.offset == 0 and y.shape.size == size[0]
                for step in group
                for y in step.inputs
                if y.source is x.source
            )
        ]
    name = "+".join(dict.fromkeys(step.name for step in group))
    return [Step(plan, list(inputs.values()), name, results)]


def _place_temporaries(
    group: list[Step],
    places: dict[Source | Shape, Place],
    last_reader: dict[Source | None, Step],
    by_blocks: bool,
) -> int:
    """Give every other result a place in scratch, and return the bytes that they take."""
    free: dict[int, list[int]] = defaultdict(list)
    held: dict[Source, int] = {}
    end = 0
    for step in group:
        for source in step.results:
            if source not in places:
                item = source.shape.size // source.shape.elements if by_blocks else 0
                size = held[source] = (
                    item * chains.BLOCK_ELEMENTS or (source.shape.size + _LINE - 1) & -_LINE
                )
                if not free[size]:
                    free[size].append(end)
                    end += size
                places[source] = Place(chains.IN_SCRATCH, free[size].pop(), item)
        for value in step.inputs:
            if value.source in held and last_reader[value.source] is step:
                free[held.pop(value.source)].append(places[value.source].offset)
    return end
