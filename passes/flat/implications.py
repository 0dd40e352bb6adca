"""The small tools that the analyses of flat programs share."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, TypeVar

from relaylite.passes.flat.code import Derivative, Opaque, Operator, Routine, Step, blocks_in

K = TypeVar("K")
V = TypeVar("V")


class Implications:
    """The least set of claims that is closed under some rules. Any hashable thing is a claim."""

    def __init__(self) -> None:
        self.holding: set[Hashable] = set()
        self._waiting: dict[Hashable, list[tuple[Hashable, Hashable]]] = defaultdict(list)
        self._news: list[Hashable] = []

    def assume(self, claim: Hashable) -> None:
        if claim not in self.holding:
            self.holding.add(claim)
            self._news.append(claim)

    def rule(self, premise: Hashable, conclusion: Hashable, provided: Hashable = None) -> None:
        """`conclusion` holds if `premise` does, and `provided` too if that is given."""
        if premise not in self.holding:
            self._waiting[premise].append((conclusion, provided))
        elif provided is None or provided in self.holding:
            self.assume(conclusion)
        else:
            self._waiting[provided].append((conclusion, None))

    def consequences(self) -> Iterator[Hashable]:
        """Each claim as it comes to hold. Rules may be added meanwhile."""
        while self._news:
            claim = self._news.pop()
            for conclusion, provided in self._waiting.pop(claim, ()):
                self.rule(claim, conclusion, provided)
            yield claim

    def solve(self) -> set[Hashable]:
        for _ in self.consequences():
            pass
        return self.holding


def containing(routines: Sequence[Routine], is_wanted: Callable[[Step], bool]) -> set[Hashable]:
    """The wanted steps, and the steps, blocks and routines that can run one."""
    found = Implications()
    for routine in routines:
        found.rule(routine.body, routine)
        for block in blocks_in(routine.body):
            for step in block.steps:
                action = step.action
                if is_wanted(step):
                    found.assume(step)
                elif isinstance(action, Routine | Derivative):
                    found.rule(action if isinstance(action, Routine) else action.routine, step)
                elif not step.blocks:
                    continue
                for inner in step.blocks:
                    found.rule(inner, step)
                found.rule(step, block)
    return found.solve()


def has_effect(step: Step) -> bool:
    """Whether the step itself must run, in its turn."""
    action = step.action
    return isinstance(action, Opaque) or (isinstance(action, Operator) and action.op.is_stateful)


class BranchingMap(Generic[K, V]):
    """A map whose changes within an arm of a branch can be taken back, and listed."""

    def __init__(self) -> None:
        self._values: dict[K, V | None] = {}
        self._replaced: list[dict[K, V | None]] = []

    def get(self, key: K) -> V | None:
        return self._values.get(key)

    def set(self, key: K, value: V | None) -> None:
        if self._replaced:
            self._replaced[-1].setdefault(key, self._values.get(key))
        self._values[key] = value

    def enter_arm(self) -> None:
        self._replaced.append({})

    def leave_arm(self) -> dict[K, V | None]:
        """Go back to how things were before the arm, and give what it had changed."""
        replaced = self._replaced.pop()
        changes = {key: self._values[key] for key in replaced}
        self._values.update(replaced)
        return changes
