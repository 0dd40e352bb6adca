"""Keeps the versions of one Python function, and finds or makes the one that suits a call.

Note [Few compiles]
A call first tries the version that ran last. Laying the arguments out for the VM is the whole test,
so a warm call inspects nothing twice. If no version suits, the new arguments' kinds are joined with
those of a version that they are akin to, which the result replaces. A size that has differed once
is then `?` for good, so each function is compiled only as often as a kind can widen.

Strings and the lengths of tuples could widen a kind for ever, and make each compile dearer than the
last. So a join that `is_overgrown` is not made. A new version starts, and the oldest is dropped.

If the general code is refused, say because a loop has to be unrolled over an integer argument, the
function is compiled for these very sizes and integers instead. Such versions are joined in turn,
for as long as the join compiles.
"""

import inspect
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from relaylite.ir.module import IRModule
from relaylite.python.arguments import are_akin, describe
from relaylite.python.errors import CompileError
from relaylite.python.kinds import Kind, Lattice, is_overgrown, plain
from relaylite.python.lowering import Lowered, Signature, lower
from relaylite.python.outside import Source, can_be_passed
from relaylite.python.roots import outline
from relaylite.runtime.crossing import Misfit

#: Beyond this many versions, even unlike arguments are joined; and the oldest are dropped.
_MOST_APART, _MOST_KEPT = 8, 32
_MOST_ATTEMPTS = 8


@dataclass(frozen=True, eq=False)
class Version:
    signature: Signature
    lowered: Lowered
    run: Any
    is_exact: bool


class Versions:
    """`build` makes a lowered function callable. It must raise `Misfit` before it runs anything."""

    def __init__(self, root: Any, build: Callable[[Lowered], Any]) -> None:
        self._first, self._build = root, build
        self._root = Source(threading.local(), ("function",))
        self._versions: tuple[Version, ...] = ()
        self._family: dict[Hashable, Kind] = {}
        self._passed: dict[Hashable, Source] = {}
        self._passed_kinds: dict[Hashable, Kind] = {}
        self._lock = threading.RLock()
        self.compiles = 0

    def call(
        self, args: Sequence[Any], kwargs: dict[str, Any], action: Any = None, root: Any = None
    ) -> Any:
        """With `action`, that is given what `build` made and the values, in place of a call.
        `root` is a callable with the outline of the first."""
        self._root.holder.function = self._first if root is None else root
        keywords, values = tuple(kwargs), (*args, *kwargs.values())
        tried: list[Version] = []
        for attempt in range(_MOST_ATTEMPTS):
            for version in self._versions:
                if version in tried or not _takes(version, values, keywords):
                    continue
                tried.append(version)
                if not self._is_current(version):
                    continue
                passed = version.lowered.passed
                every = (*values, *(source.get() for source in passed)) if passed else values
                try:
                    result = action(version.run, every) if action else version.run(*every)
                except Misfit:
                    if attempt + 1 == _MOST_ATTEMPTS:
                        raise
                    continue
                if self._versions[:1] != (version,):
                    self._keep(version)
                return result
            with self._lock:  # Another thread may have made a version meanwhile.
                if all(v in tried or not _takes(v, values, keywords) for v in self._versions):
                    self._compile(values, keywords, is_joined=attempt == 0)
        raise CompileError("the function's globals keep changing while it is compiled")

    def _is_current(self, version: Version) -> bool:
        for guard in version.lowered.guards:
            if not guard.holds():
                break
        else:
            return True
        for guard in version.lowered.guards:
            try:
                if not guard.holds() and can_be_passed(guard.source.get()):
                    self._passed[guard.source.key] = guard.source
            except (LookupError, AttributeError, ValueError):
                continue  # It has been deleted, which the next compile will report.
        self._versions = tuple(other for other in self._versions if other is not version)
        return False

    def _keep(self, version: Version, replaced: Version | None = None) -> None:
        others = (other for other in self._versions if other not in (version, replaced))
        self._versions = (version, *others)[:_MOST_KEPT]

    def _compile(self, values: Sequence[Any], keywords: tuple[str, ...], is_joined: bool) -> None:
        others = [v for v in self._versions if is_joined and _takes(v, values, keywords)]
        signature, replaced = _described(values, keywords, self._family if is_joined else {}), None
        if signature.is_overgrown:
            signature, others = _described(values, keywords, {}), []
        general = [v for v in others if not v.is_exact]
        for other in (v for v in general if v.signature.family.keys() <= signature.family.keys()):
            is_akin = all(map(are_akin, other.signature.kinds, signature.kinds))
            if is_akin or len(general) >= _MOST_APART:
                joined = _joined(other.signature, signature)
                if not joined.is_overgrown:
                    signature, replaced = joined, other
                    break
        if is_joined:
            self._family = signature.family
        if not is_joined or any(map(is_overgrown, self._passed_kinds.values())):
            self._passed_kinds.clear()
        earlier = next((v for v in others if v.is_exact), None)
        lowered, used = lower_somehow(
            self._root, signature, values, self._passed, self._passed_kinds, earlier
        )
        self.compiles += 1
        is_exact = used is not signature
        version = Version(used, lowered, self._build(lowered), is_exact)
        self._keep(version, None if is_exact else replaced)


def _described(
    values: Sequence[Any],
    keywords: tuple[str, ...],
    family: dict[Hashable, Kind],
    *,
    exactly: bool = False,
) -> Signature:
    lattice = Lattice(family, kept_apart=True)
    return Signature(tuple(describe(lattice, values, exactly=exactly)), keywords, lattice.family)


def _joined(old: Signature, new: Signature) -> Signature:
    lattice = Lattice(new.family, kept_apart=True)
    kinds = tuple(plain(lattice.join(*pair)) for pair in zip(old.kinds, new.kinds, strict=True))
    return Signature(kinds, new.keywords, lattice.family)


def _takes(version: Version, values: Sequence[Any], keywords: tuple[str, ...]) -> bool:
    return version.signature.keywords == keywords and len(version.signature.kinds) == len(values)


_shared: OrderedDict[Hashable, Versions] = OrderedDict()
_sharing = threading.Lock()


def shared_versions(root: Any, options: Hashable, build: Callable[[Lowered], Any]) -> Versions:
    """The versions of the callables with the outline of `root`, if some were made lately."""
    key = outline(root), options
    with _sharing:
        found = _shared[key] = _shared.pop(key) if key in _shared else Versions(root, build)
        if len(_shared) > _MOST_KEPT:
            _shared.popitem(last=False)
    return found


def lower_somehow(
    root: Source,
    signature: Signature,
    values: Sequence[Any],
    passed: dict[Hashable, Source] | None,
    passed_kinds: dict[Hashable, Kind],
    earlier: Version | None = None,
) -> tuple[Lowered, Signature]:
    """The code for `signature`, or failing that for `values` alone. See Note [Few compiles]."""
    names = [
        *_parameter_names(root.get(), len(values) - len(signature.keywords)),
        *signature.keywords,
    ]
    try:
        return lower(root, signature, names, passed, passed_kinds), signature
    except CompileError as error:
        refusal = error
    options = [signature, _described(values, signature.keywords, {}, exactly=True)]
    if earlier is not None:  # What differs between the two may not be what has to be known.
        exact = _described(values, signature.keywords, earlier.signature.family, exactly=True)
        if not (joined := _joined(earlier.signature, exact)).is_overgrown:
            options.insert(1, joined)
    for narrower in options:
        try:
            return lower(
                root, narrower, names, passed, dict(passed_kinds), is_thorough=True
            ), narrower
        except CompileError as error:
            refusal = error if refusal.needs_constant and not error.needs_constant else refusal
    raise refusal


def _parameter_names(function: Any, count: int) -> list[str]:
    try:
        found = inspect.signature(getattr(function, "function", function)).parameters.values()
    except (TypeError, ValueError):
        return [f"argument{n}" for n in range(count)]
    names = [p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"argument{n}" for n in range(len(names), count))][:count]


def module_for(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> IRModule:
    """A module for these arguments, with every global compiled in."""
    values = (*args, *kwargs.values())
    signature = _described(values, tuple(kwargs), {})
    root = Source(SimpleNamespace(function=function), ("function",))
    return lower_somehow(root, signature, values, None, {})[0].module
