"""From a Python callable and the kinds of its arguments to a module."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relaylite.ir.expr import Function, Var
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import collector_paused
from relaylite.python import calls, vocabulary
from relaylite.python.arguments import Forms, describe
from relaylite.python.context import PROMOTION, Context, Ended
from relaylite.python.errors import (
    CompileError,
    NeedsConstant,
    Refusal,
    StartAgain,
    certain_error,
    report,
)
from relaylite.python.flow import finished, labelled
from relaylite.python.kinds import Kind, Lattice, Listed, OneOf, is_overgrown, plain, varying
from relaylite.python.outside import OUTSIDE, Absence, Guard, Outside, Source
from relaylite.python.packing import kind_of, nodes_in, pack, unpack
from relaylite.python.program import Program
from relaylite.python.roots import root_value
from relaylite.python.values import Value, as_value, iterator_over
from relaylite.runtime.forms import Form

_MOST_ATTEMPTS = 200


@dataclass(frozen=True)
class Signature:
    """The kinds of some arguments, of which the last few are given by `keywords`."""

    kinds: tuple[Kind, ...]
    keywords: tuple[str, ...]
    family: dict[Hashable, Kind]

    @property
    def is_overgrown(self) -> bool:
        return any(map(is_overgrown, [*self.kinds, Listed(OneOf(self.family.values()))]))


@dataclass(frozen=True)
class Lowered:
    """`@main` takes the arguments, and then the values of `passed`."""

    module: IRModule
    params: Sequence[Form]
    result: Form
    passed: Sequence[Source]
    guards: Sequence[Guard | Absence]


class Interpreter(Context):
    def __init__(self, lattice: Lattice, outside: Outside, general: set[Hashable], unrolls: bool):
        super().__init__(Program(lattice), general, unrolls=unrolls)
        self._outside = outside

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Value:
        named = {name: as_value(value) for name, value in kwargs.items()}
        return calls.call(self, as_value(function), [as_value(arg) for arg in args], named)

    def outer(self, holder: Any, name: str) -> Value:
        return self._outside.get(Source(holder, (name,)), self._is_ours(holder))

    def rely_on_absence(self, holder: Any, name: str) -> None:
        if not self._is_ours(holder):
            source = Source(holder, (name,))
            self._outside.guards[source.key] = Absence(source)

    def _is_ours(self, holder: Any) -> bool:
        return vocabulary.is_foreign(holder) or bool(
            self.frame
            and self.frame.definition.is_library
            and holder is self.frame.definition.namespace
        )

    def imported(self, value: Any) -> Value:
        found = self._outside.computed(value)
        return iterator_over(found) if isinstance(value, Iterator) else found


def lower(
    root: Source,
    signature: Signature,
    names: Sequence[str],
    passed: dict[Hashable, Source] | None,
    passed_kinds: dict[Hashable, Kind],
    *,
    is_thorough: bool = False,
) -> Lowered:
    """A thorough attempt unrolls all that it can, and never takes an integer for a float."""
    general: set[Hashable] = set()
    family = signature.family
    for _ in range(_MOST_ATTEMPTS):
        lattice, outside = Lattice(family, kept_apart=True), Outside(passed)
        sources = list(passed.values()) if passed else []
        found = describe(lattice, [source.get() for source in sources], exactly=is_thorough)
        for source, kind in zip(sources, found, strict=True):
            known = kind if is_thorough else passed_kinds.get(source.key, kind)
            passed_kinds[source.key] = plain(lattice.join(known, kind))
        lattice.kept_apart = is_thorough or PROMOTION in general
        cx = Interpreter(lattice, outside, general, is_thorough)
        every = [*signature.kinds, *(passed_kinds[source.key] for source in sources)]
        try:
            with collector_paused():
                return _attempt(cx, outside, root, signature, names, sources, every)
        except StartAgain:
            family = lattice.family
        except Refusal as refusal:
            span = refusal.span or cx.span
            error = CompileError(report(span, refusal.cause, refusal.remedy), span)
            error.needs_constant = isinstance(refusal, NeedsConstant)
            raise error from None
        except RecursionError:
            cause, remedy = "this is nested too deeply", "pass deep data as an argument"
            raise CompileError(report(cx.span, cause, remedy), cx.span) from None
    raise CompileError("the classes of this program nest in ever new ways")


def _attempt(
    cx: Interpreter,
    outside: Outside,
    root: Source,
    signature: Signature,
    names: Sequence[str],
    sources: Sequence[Source],
    every: Sequence[Kind],
) -> Lowered:
    program, body = cx.program, cx.path.block
    names = [
        *names,
        *(
            str(source.path[-1]).strip("_-").replace("cell_contents", "captured")
            for source in sources
        ),
    ]
    params = [Var(name, program.type_of(kind)) for name, kind in zip(names, every, strict=True)]
    values = [unpack(cx, kind, param) for kind, param in zip(every, params, strict=True)]
    count = len(signature.kinds)
    for position, (name, value) in enumerate(zip(names, values, strict=True)):
        why = f"(part of) the argument {name!r}" if position < count else OUTSIDE
        for node in nodes_in(cx, value):
            node.own(dict.fromkeys(node.classes - {np.random.Generator}, why))
    outside.values.update(zip((source.key for source in sources), values[count:], strict=True))
    first = count - len(signature.keywords)
    named = dict(zip(signature.keywords, values[first:count], strict=True))
    function = root_value(cx, outside, root)
    try:
        result = labelled(cx, body, lambda: cx.call(function, *values[:first], **named))
    except Ended:
        program.check_family()
        if cx.last_fault is None:
            raise Refusal("this function never returns", "give it a way to end") from None
        raised, span = cx.last_fault
        message = report(span, f"{raised.error.__name__}: {raised.message}")
        error: Any = raised.error
        raise certain_error(error)(message, span) from None
    cx.require_current([cx.output, *nodes_in(cx, result)])
    kind = varying(plain(cx.lattice.settled(kind_of(cx, result))))
    of = program.type_of(kind)
    cx.path.block.end = pack(cx, result, kind)
    forms = Forms(program)
    inputs, output = [forms.of(each) for each in every], forms.of(kind)
    program.check_family()
    program.module.define("main", Function(params, finished(cx, body, of), of))
    return Lowered(program.module, inputs, output, sources, list(outside.guards.values()))
