"""Compiles a function that calls itself, as a local function of the IR.

Its parameters are what differs between the calls, and the contents of the outer boxes that it
changes, which it also gives back. At first it is taken never to return, so only its base cases
count. Each further attempt assumes what the one before found.
"""

from collections.abc import Callable

from relaylite.ir.expr import Function, Var
from relaylite.ir.types import bundle_type
from relaylite.python.blocks import Exit, Path
from relaylite.python.context import Context, Ended
from relaylite.python.errors import Refusal
from relaylite.python.flow import Passes, bundle, finished, unbundle
from relaylite.python.junction import Junction
from relaylite.python.kinds import NEVER
from relaylite.python.packing import nodes_in
from relaylite.python.values import Fields, Node, Value, copy_identity

_PASSED_DOWN = "an argument of a recursive call"


class Recursion:
    def __init__(self, cx: Context, name: str) -> None:
        self.cx, self.label = cx, object()
        self._name = Var(name)
        self._passes = Passes(cx)
        self.inputs, self._outputs = (Junction(cx, self._passes.since) for _ in range(2))
        self._start: Path = cx.path
        self._known = 0
        self._changes_shared = False

    @property
    def _changes(self) -> int:
        return self.inputs.changes + self._outputs.changes + self._changes_shared

    def compile(self, arguments: Fields, run: Callable[[Fields], object]) -> Value:
        """Define the function and call it. `run` compiles its body, which leaves by `label`."""
        cx, passes, inputs, outputs = self.cx, self._passes, self.inputs, self._outputs
        while True:
            body = passes.start()
            inputs.take_in([Exit(None, passes.entry, arguments)])
            self._known, writes = self._changes, cx.writes_to_shared
            params = [Var("v", of) for of in inputs.types]
            inner, _ = inputs.arrive(params)
            assert isinstance(inner, Fields)
            for node in nodes_in(cx, inner):
                if node.born > inputs.since and not self._is_carried(node):
                    node.own(dict.fromkeys(node.classes, _PASSED_DOWN) | node.owners)
            self._start = cx.path.continued_in(body)
            cx.follow(lambda: run(inner))  # noqa: B023
            if any(waiting.label is not self.label for waiting in passes.exits):
                raise Refusal("a recursive function leaves a loop outside it", "return a value")
            for waiting in passes.exits:
                self._carry(waiting.path)
            outputs.take_in(passes.exits)
            self._changes_shared |= cx.writes_to_shared != writes
            if not passes.wants_other_forms() and self._changes == self._known:
                break
        for waiting in passes.exits:
            waiting.path.block.end = bundle(outputs.passed(waiting))
        of = bundle_type(outputs.types)
        cx.path, cx.exits = passes.entry, passes.waiting
        function = Function(params, finished(cx, body, of), of, span=cx.span)
        cx.path.block.steps.append((self._name, function))
        return self._call(arguments)

    def _is_carried(self, node: Node) -> bool:
        return any(node in nodes_in(self.cx, self.cx.peek(box)) for box in self.inputs.carried)

    def _carry(self, path: Path) -> None:
        boxes = self.inputs.changed(path, self._start)
        self.inputs.carry(boxes)
        self._outputs.carry(boxes)

    def recur(self, arguments: Fields) -> Value:
        """Compile a call from inside the function."""
        if self.cx.read_at.get(self.cx.output, 0) > self.inputs.since:  # The callee prints.
            self.cx.read(self.cx.output)
        self._carry(self.cx.path)
        self.inputs.take_in([Exit(None, self.cx.path, arguments)])
        return self._call(arguments)

    def _call(self, arguments: Fields) -> Value:
        cx, inputs, outputs = self.cx, self.inputs, self._outputs
        is_final = self._changes == self._known  # If not, this code will be thrown away.
        atoms = inputs.passed(Exit(None, cx.path, arguments)) if is_final else []
        types = outputs.types
        result = cx.invoke(self._name, atoms, bundle_type(types))
        if outputs.kind is NEVER:
            raise Ended
        given = nodes_in(cx, arguments)
        self._spoil_callers_objects()
        value, nodes = outputs.arrive(unbundle(cx, result, types))
        for node in nodes:
            if _PASSED_DOWN in node.owners.values():
                node.owners = {cls: why for cls, why in node.owners.items() if why != _PASSED_DOWN}
                copy_identity([node], given)
        return value

    def _spoil_callers_objects(self) -> None:
        """The junction knows of outer objects only, and not of those in the calling frame."""
        cx = self.cx
        written: list[Node] = list(self._outputs.carried)
        written += [node for node in self._outputs.spoilt if isinstance(node, Node)]
        for box in self._outputs.carried:
            cx.spoil(lease for lease in box.leases if lease.born > self.inputs.since)
            written += nodes_in(cx, cx.peek(box)) if self._changes_shared else []
        for node in written:
            cx.spoil(other for other in node.neighbours if other.born > self.inputs.since)
