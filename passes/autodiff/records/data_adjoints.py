"""The adjoints of lists, trees and other data.

The adjoint of a data type is another, with a case for each of its cases that has active slots, and
one more, `Zero`. So a part that nothing used costs nothing, and a sum costs no more than the
smaller of its terms did to build. The values themselves stay as they are.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from relaylite.ir.expr import Var, typed_var
from relaylite.ir.types import Type
from relaylite.passes.autodiff.forms import header_of
from relaylite.passes.autodiff.records.activity import Activity
from relaylite.passes.autodiff.records.adjoints import (
    ALWAYS,
    Adjoint,
    Adjoints,
    either,
    new_pair,
    paired,
)
from relaylite.passes.autodiff.records.shapes import has_open_shape
from relaylite.passes.flat.code import (
    BOOL,
    Atom,
    Block,
    Case,
    Control,
    Routine,
    Step,
    Test,
    Zeros,
    leaf_types,
    type_of,
)
from relaylite.passes.flat.data import DataTypes, is_data


class _Mirror(NamedTuple):
    """The case of an adjoint. It has a value and a flag for each of these `slots`."""

    case: Case
    slots: list[int]

    def new_fields(self) -> list[Var]:
        return [var for of in self.case.fields[::2] for var in new_pair(of)]


class DataAdjoints:
    """`later` takes work that must be done before the derivative is complete."""

    def __init__(
        self, data: DataTypes, activity: Activity, later: Callable[[Callable[[], None]], None]
    ) -> None:
        self._data = data
        self._activity = activity
        self._later = later
        self._types: dict[Type, Type] = {}
        self._originals: dict[Type, Type] = {}
        self._mirrors: dict[Case, _Mirror | None] = {}
        self._adders: dict[Type, Routine] = {}
        self._fillers: dict[Type, Routine] = {}

    def type_of(self, of: Type) -> Type:
        """The type of the adjoint of a tensor or of data."""
        if not is_data(of):
            return of
        of = self._activity.representative(of)
        if of not in self._types:
            name = _name(of)
            made = self._types[of] = self._data.new_type(f"{name}_adjoint", f"{name}_zero")
            self._originals[made] = of
        return self._types[of]

    def _mirror(self, case: Case) -> _Mirror | None:
        case = self._activity.representative_case(case)
        if case not in self._mirrors:
            types = leaf_types(case.fields)
            slots = [n for n in range(len(types)) if (case, n) in self._activity]
            self._mirrors[case] = None
            if slots:
                fields = [of for n in slots for of in (self.type_of(types[n]), BOOL)]
                made = self._data.new_case(self.type_of(case.owner), f"{case.name}_adjoint", fields)
                self._mirrors[case] = _Mirror(made, slots)
        return self._mirrors[case]

    def build(self, case: Case, parts: Sequence[Adjoint | None], into: Adjoints) -> Adjoint | None:
        """The adjoint of a value of this case, from those of its slots."""
        mirror = self._mirror(case)
        if mirror is None or not any(parts):
            return None
        types = zip(mirror.slots, mirror.case.fields[::2], strict=True)
        fields = [atom for n, of in types for atom in into.pair(parts[n], of)]
        step = Step(mirror.case, fields, [typed_var("d", mirror.case.owner)])
        return Adjoint(into.block.add(step)[0])

    def split(self, case: Case, whole: Atom, into: Adjoints) -> dict[int, Adjoint]:
        """The opposite of `build`: the adjoints of the active slots."""
        mirror = self._mirror(case)
        if mirror is None or isinstance(whole, Zeros):
            return {}
        fields, outputs = mirror.new_fields(), mirror.new_fields()
        present = Block(results=[*fields], tests=[Test(whole, mirror.case, fields)])
        absent = Block(results=[x for of in mirror.case.fields[::2] for x in into.pair(None, of)])
        into.block.add(Step(Control.MATCH, [whole], outputs, [present, absent]))
        return dict(zip(mirror.slots, paired(outputs), strict=True))

    # Sums

    def adder(self, of: Type) -> Routine:
        """The routine that sums two adjoints of this type."""
        if of not in self._adders:
            body = Block(params=[typed_var("a", of), typed_var("b", of)])
            self._adders[of] = Routine(f"{_name(of)}/add", body, [of])
            self._later(lambda: self._write_adder(body, of))
        return self._adders[of]

    def _write_adder(self, body: Block, of: Type) -> None:
        first, second = body.params
        arms = [Block(results=[second], tests=[Test(first, self._data.zero(of), [])])]
        for case in self._data.cases(self._originals[of]).values():
            if (mirror := self._mirror(case)) is None:
                continue
            left, right = mirror.new_fields(), mirror.new_fields()
            arm = Block(tests=[Test(first, mirror.case, left), Test(second, mirror.case, right)])
            into, fields = Adjoints(arm, self.adder), []
            for a, b in zip(paired(left), paired(right), strict=True):
                total = Adjoint(into.sum(a.value, b.value), either(a.flag, b.flag))
                fields += into.pair(total, type_of(a.value))
            arm.results = [*arm.add(Step(mirror.case, fields, [typed_var("d", of)]))]
            arms.append(arm)
        arms.append(Block(results=[first]))
        body.results = [*body.add(Step(Control.MATCH, [first, second], [typed_var("d", of)], arms))]

    # Gradients

    def filled(self, value: Var, adjoint: Adjoint | None, into: Adjoints) -> Atom:
        """The gradient that an adjoint stands for: shaped like `value`, with its zeros written."""
        of = type_of(value)
        if is_data(of):
            sparse = adjoint.value if adjoint else Zeros(self.type_of(of))
            return into.block.add(self._filler(of).call([value, sparse]))[0]
        found = into.retyped(adjoint, of).value if adjoint else Zeros(of)
        if has_open_shape(value) and (adjoint is None or adjoint.flag != ALWAYS):
            return into.sum(into.block.apply("zeros_like", [value], of), found)
        return found

    def _filler(self, of: Type) -> Routine:
        if of not in self._fillers:
            body = Block(params=[typed_var("x", of), typed_var("d", self.type_of(of))])
            self._fillers[of] = Routine(f"{_name(of)}/gradient", body, [of])
            self._later(lambda: self._write_filler(body, of))
        return self._fillers[of]

    def _write_filler(self, body: Block, of: Type) -> None:
        (value, adjoint), arms = body.params, []
        for case in self._data.cases(of).values():
            fields = [typed_var("x", slot) for slot in leaf_types(case.fields)]
            arms.append(arm := Block(tests=[Test(value, case, fields)]))
            into = Adjoints(arm, self.adder)
            parts = self.split(case, adjoint, into)
            filled = [self.filled(var, parts.get(n), into) for n, var in enumerate(fields)]
            built = arm.add(Step(case, filled, [typed_var("d", case.owner)]))
            arm.results = [arm.retyped(built[0], of)]
        body.results = [*body.add(Step(Control.MATCH, [value], [typed_var("d", of)], arms))]


def _name(of: Type) -> str:
    header = header_of(of)
    assert header is not None
    return header.name_hint
