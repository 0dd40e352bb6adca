"""The data types that stand for function types after Defunctionalization.

Each function type has a `Family`: a data type with a case per function value, and the function
that applies one. A data type that declares a field of function type gets a twin for each list of
type arguments.
"""

from dataclasses import dataclass, field
from functools import cache

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import (
    Clause,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    Let,
    Match,
    PatternConstructor,
    PatternVar,
    Var,
)
from relaylite.ir.module import IRModule
from relaylite.ir.type_traversal import field_types, rewrite_type, type_rewriter
from relaylite.ir.types import (
    FuncType,
    GlobalTypeVar,
    Type,
    TypeCall,
    TypeData,
    definition_of,
    with_any_sizes,
)
from relaylite.passes.framework.typed_nodes import has_open_size
from relaylite.passes.functions.data_types import declares_function

#: The most copies of one function or data type. Only recursion at ever new types needs more.
MAX_COPIES = 1000


@dataclass
class Family:
    header: GlobalTypeVar
    apply: GlobalVar
    params: list[Var]
    result: Type
    cases: list[Constructor] = field(default_factory=list)
    clauses: list[Clause] = field(default_factory=list)

    def add_clause(self, case: Constructor, fields: list[Var], body: Expr) -> None:
        if has_open_size(self.result):  # The cases may give different sizes.
            result = Var("x", self.result)
            body = Let(result, body, result)
        self.clauses.append(Clause(PatternConstructor(case, map(PatternVar, fields)), body))


class Representation:
    """Lowers types that have no variables. New definitions reach `mod` only in `publish`.

    A function of static sizes may be passed for one of `Any` sizes, and the reverse. So in a
    program that has `Any`, set `blurs`: function types that differ only in sizes are then one.
    """

    def __init__(self, mod: IRModule, *, blurs: bool) -> None:
        self.mod = mod
        self.functions: dict[GlobalVar, Function] = {}
        self.lower = type_rewriter(self._lower_part)
        self._blurs = blurs
        self._counts: dict[str, int] = {}
        self._names: set[str] = set()
        self._families: dict[Type, Family] = {}
        self._family_of: dict[Type, Family] = {}
        self._twins: dict[Type, GlobalTypeVar] = {}
        self._twin_cases: dict[Type, dict[str, Constructor]] = {}
        self._unfinished: list[TypeCall] = []
        self._declares_function = cache(declares_function)

    def name(self, stem: str) -> str:
        """A name that neither the module nor an earlier call has."""
        name = self.mod.unused_name(stem)
        while name in self._names:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = self.mod.unused_name(f"{stem}{self._counts[stem]}")
        self._names.add(name)
        return name

    def family(self, signature: Type) -> Family:
        return self._family_of[self.lower(signature)]

    def constructor(self, source: Constructor, adt: Type) -> Constructor:
        """What builds a value of type `adt` in the place of `source`."""
        if not self._declares_function(source.belong_to):
            return source
        lowered = self.lower(adt)
        self._finish_twins()
        return self._twin_cases[lowered][source.name_hint]

    def publish(self) -> None:
        self._finish_twins()
        for twin in self._twins.values():
            self.mod[twin] = TypeData(twin, [], self._twin_cases[twin()].values())
        for family in self._families.values():
            self.mod[family.header] = TypeData(family.header, [], family.cases)
            callee = Var("f", family.header())
            body = Match(callee, family.clauses, complete=bool(family.clauses))
            self.mod.define(family.apply, Function([callee, *family.params], body, family.result))
        for var, function in self.functions.items():
            self.mod.define(var, function)

    def _lower_part(self, t: Type) -> Type:
        if isinstance(t, FuncType):
            if t.type_params:
                raise RelayError(
                    f"Defunctionalization: a function of the polymorphic type {t} is stored or "
                    "passed at that type; annotate it with one instance of the type"
                )
            return self._new_family(self._blurred(t)).header()
        if isinstance(t, TypeCall) and self._is_twinned(t.func):
            key = self._blurred(t)
            assert isinstance(key, TypeCall) and isinstance(t.func, GlobalTypeVar)
            if key not in self._twins:
                self._twins[key] = GlobalTypeVar(self.name(f"{t.func.name_hint}_first_order"))
                self._unfinished.append(key)
            return self._twins[key]()
        return t

    def _is_twinned(self, header: Type) -> bool:
        is_ours = isinstance(header, GlobalTypeVar) and header.definition is None
        return not is_ours and self._declares_function(header)

    def _new_family(self, signature: Type) -> Family:
        assert isinstance(signature, FuncType)
        if signature not in self._families:
            header, apply = GlobalTypeVar(self.name("Closure")), GlobalVar(self.name("apply"))
            params = [Var("x", t) for t in signature.arg_types]
            family = Family(header, apply, params, signature.ret_type)
            self._families[signature] = self._family_of[header()] = family
        return self._families[signature]

    def _blurred(self, root: Type) -> Type:
        return rewrite_type(root, with_any_sizes) if self._blurs else root

    def _finish_twins(self) -> None:
        while self._unfinished:
            adt = self._unfinished.pop()
            if len(self._twins) > MAX_COPIES:
                raise RelayError(f"Defunctionalization: {adt.func} recurs at ever new types")
            twin = self._twins[adt]
            self._twin_cases[twin()] = {
                old.name_hint: Constructor(
                    f"{twin.name_hint}_{old.name_hint}",
                    map(self.lower, field_types(old, adt)),
                    twin,
                )
                for old in definition_of(adt).constructors
            }
