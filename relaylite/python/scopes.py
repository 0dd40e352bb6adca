"""What the text of a function says about its variables: which are its own, which it takes from
around it, and where each is last needed."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

FunctionNode = ast.FunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Names = frozenset[str]

#: A generator expression that is passed to one of these is used up before the statement ends.
_CONSUMERS = {"sum", "min", "max", "any", "all", "list", "tuple", "sorted", "next", "dict", "set"}
_NONE: Names = frozenset()


class Scope:
    """The names in some nodes. A nested function or comprehension counts as reading those that it
    takes from outside, and `captured` has the ones that it may read later on."""

    def __init__(self, nodes: Iterable[ast.AST], parameters: Iterable[str] = ()) -> None:
        self.read: set[str] = set()
        self.bound = set(parameters)
        self.captured: set[str] = set()
        self.nonlocals: set[str] = set()
        self.globals: set[str] = set()
        self.yields = False
        self._consumed: set[ast.AST] = set()
        stack = list(nodes)
        while stack:
            stack += self._visit(stack.pop())
        self.own = self.bound - self.nonlocals - self.globals
        self.free = (self.read | self.nonlocals) - self.own - self.globals

    def _visit(self, node: ast.AST) -> Iterable[ast.AST]:
        match node:
            case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
                self.read.add(name)
            case ast.Name(name) | ast.MatchAs(_, str(name)) | ast.MatchStar(str(name)):
                self.bound.add(name)
            case ast.MatchMapping(rest=str(name)) | ast.ClassDef(name):
                self.bound.add(name)
            case ast.alias(name, alias):
                self.bound.add(alias or name.partition(".")[0])
            case ast.Nonlocal(names):
                self.nonlocals.update(names)
            case ast.Global(names):
                self.globals.update(names)
            case ast.Yield() | ast.YieldFrom():
                self.yields = True
            case ast.AnnAssign(target, _, value):
                return [target, value] if value else []
            case ast.Call(ast.Name(name), args) if name in _CONSUMERS:
                self._consumed.update(args)
            case ast.FunctionDef() | ast.Lambda():
                free = function_scope(node).free
                self.read |= free
                self.captured |= free
                outside = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
                if isinstance(node, ast.Lambda):
                    return outside
                self.bound.add(node.name)
                return outside + node.decorator_list
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                inner, targets = comprehension_scope(node)
                is_lazy = isinstance(node, ast.GeneratorExp) and node not in self._consumed
                self.read |= inner.read - targets
                self.captured |= (inner.read if is_lazy else inner.captured) - targets
                self.bound |= inner.bound - targets  # by `:=`
                return [node.generators[0].iter]
        return ast.iter_child_nodes(node)


def parameters_of(node: FunctionNode) -> list[str]:
    args = node.args
    every = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
    return [arg.arg for arg in every if arg]


def function_scope(node: FunctionNode) -> Scope:
    return Scope([node.body] if isinstance(node, ast.Lambda) else node.body, parameters_of(node))


def comprehension_scope(node: Comprehension) -> tuple[Scope, set[str]]:
    """The names in all but the first iterable, and those of them that its `for`s bind."""
    first, *others = node.generators
    results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    targets = Scope(clause.target for clause in node.generators).bound
    return Scope([first.target, *first.ifs, *others, *results]), targets


class Liveness:
    """`dying[statement]` has the variables that nothing reads once that statement is done, or has
    jumped. Forgetting those keeps them out of loops' parameters and branches' results."""

    def __init__(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        self._body, self._tracked = body, frozenset(scope.own - scope.captured)
        self._dying: dict[ast.AST, Names] = {}
        self._scopes: dict[ast.AST, Scope] = {}

    @cached_property
    def dying(self) -> dict[ast.AST, Names]:
        self._block(self._body, _NONE, _NONE, _NONE)
        return self._dying

    def _scope(self, node: ast.AST) -> Scope:
        if node not in self._scopes:
            self._scopes[node] = Scope([node])
        return self._scopes[node]

    def _block(self, body: Sequence[ast.stmt], live: Names, broken: Names, again: Names) -> Names:
        """What is live before `body`, given what is after it, after a `break` and a `continue`."""
        for statement in reversed(body):
            if isinstance(statement, ast.Break | ast.Continue | ast.Return | ast.Raise):
                targets: dict[type, Names] = {ast.Break: broken, ast.Continue: again}
                live = targets.get(type(statement), _NONE)
            self._dying[statement] = self._tracked - live
            live = self._statement(statement, live, broken, again)
        return live

    def _statement(self, node: ast.stmt, after: Names, broken: Names, again: Names) -> Names:
        match node:
            case ast.If(test, body, orelse):
                arms = (self._block(arm, after, broken, again) for arm in (body, orelse))
                return _NONE.union(self._scope(test).read, *arms)
            case ast.Match(subject, cases):
                live = after | self._scope(subject).read
                for case in cases:
                    guard = self._scope(case.guard).read if case.guard else _NONE
                    inside = self._block(case.body, after, broken, again) | guard
                    pattern = self._scope(case.pattern)
                    live |= (inside - pattern.bound) | pattern.read
                return live
            case ast.While(test, body, orelse):
                head = self._block(orelse, after, broken, again) | self._scope(test).read
                while not (found := self._block(body, head, after, head)) <= head:
                    head |= found
                return head
            case ast.For(target, source, body, orelse):
                names = self._scope(target)
                head = self._block(orelse, after, broken, again) | names.read
                while not (found := self._block(body, head, after, head) - names.bound) <= head:
                    head |= found
                return head | self._scope(source).read
            case ast.With(items, body):
                reads = (self._scope(item).read for item in items)
                return self._block(body, after, broken, again).union(*reads)
        return after.difference(_surely_bound(node)) | self._scope(node).read


def _surely_bound(node: ast.stmt) -> Iterator[str]:
    if isinstance(node, ast.Assign):
        yield from Scope(node.targets).bound
    elif isinstance(node, ast.AnnAssign) and node.value:
        yield from Scope([node.target]).bound
    elif isinstance(node, ast.FunctionDef):
        yield node.name
