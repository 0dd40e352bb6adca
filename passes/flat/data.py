"""The data types of a flat program: instances of the source's, and those that are made for it."""

from collections.abc import Iterable

from relaylite.ir.expr import Constructor
from relaylite.ir.module import IRModule
from relaylite.ir.type_traversal import field_types
from relaylite.ir.types import GlobalTypeVar, Type, TypeCall, TypeData, definition_of
from relaylite.passes.flat.code import Case


def is_data(of: Type) -> bool:
    return isinstance(of, TypeCall | GlobalTypeVar)


class Names:
    """Hands out names that nothing has yet."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._numbers: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._numbers[stem] = self._numbers.get(stem, 0) + 1
            name = f"{stem}{self._numbers[stem]}"
        self._taken.add(name)
        return name


class DataTypes:
    def __init__(self, mod: IRModule) -> None:
        self._type_names, self._case_names = Names([]), Names([])
        self._cases: dict[Type, dict[str, Case]] = {}
        self._made: set[Type] = set()
        #: The definitions of the types that were not made here.
        self.given: dict[GlobalTypeVar, TypeData] = {}
        self.reserve(mod)

    def reserve(self, mod: IRModule) -> None:
        """Take in the data types of a module, whose names no made one may then have."""
        for header, data in mod.type_definitions.items():
            if header not in self.given and not self.is_made(TypeCall(header, [])):
                self.given[header] = data
                self._type_names.fresh(header.name_hint)
                for constructor in data.constructors:
                    self._case_names.fresh(constructor.name_hint)

    def cases(self, of: Type) -> dict[str, Case]:
        """By name, in the order of their definition."""
        of = of if isinstance(of, TypeCall) else TypeCall(of, [])
        if of not in self._cases:
            self._cases[of] = {
                maker.name_hint: Case(maker.name_hint, of, list(field_types(maker, of)), maker)
                for maker in definition_of(of).constructors
            }
        return self._cases[of]

    def case(self, constructor: Constructor, of: Type) -> Case:
        return self.cases(of)[constructor.name_hint]

    def zero(self, of: Type) -> Case:
        return next(case for case in self._cases[of].values() if case.is_zero)

    def is_made(self, of: Type) -> bool:
        return of in self._made

    def new_type(self, stem: str, zero: str | None = None) -> Type:
        """With `zero`, it starts with a case of about that name, for `Zeros` to stand for."""
        made = TypeCall(GlobalTypeVar(self._type_names.fresh(stem)), [])
        self._cases[made] = {}
        self._made.add(made)
        if zero is not None:
            self.new_case(made, zero).is_zero = True
        return made

    def new_case(self, owner: Type, stem: str, fields: Iterable[Type] = ()) -> Case:
        case = Case(self._case_names.fresh(stem), owner, list(fields))
        self._cases[owner][case.name] = case
        return case
