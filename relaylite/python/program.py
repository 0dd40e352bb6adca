"""The module that is being built: the IR type of each kind, and the definitions that those need."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

from relaylite import ops
from relaylite.formats import parse
from relaylite.ir.expr import Call, Constructor, Expr, GlobalVar, Tuple, const
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import post_order
from relaylite.ir.types import (
    UNIT,
    GlobalTypeVar,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeData,
    definition_of,
)
from relaylite.prelude.libraries import library
from relaylite.python import kinds
from relaylite.python.errors import NeedsConstant, Refusal, StartAgain
from relaylite.python.kinds import RECURSIVE, Form, Kind, Lattice

INT = TensorType((), "int64")

_LISTS = """#[version = "0.0.5"]
// Item 0 is at the root, those at odd places are on the left, and the others on the right.
type Table[A] { Entry(A, Table[A], Table[A]), Vacant }

def @reverse_onto[A](%xs: List[A], %done: List[A]) -> List[A] {
  match (%xs) { Cons(%x, %rest) => @reverse_onto(%rest, Cons(%x, %done)), Nil => %done }
}
def @count_on[A](%xs: List[A], %count: int64) -> int64 {
  match (%xs) { Cons(_, %rest) => @count_on(%rest, %count + 1i64), Nil => %count }
}
def @table_get[A](%table: Table[A], %i: int64) -> A {
  match? (%table) {
    Entry(%x, %left, %right) => if (%i == 0i64) { %x } else {
      let %half = (%i - 1i64) / 2i64;
      if (%i == %half + %half + 1i64) { @table_get(%left, %half) }
      else { @table_get(%right, %half) }
    },
  }
}
def @table_put[A](%table: Table[A], %i: int64, %new: A) -> Table[A] {
  match (%table) {
    Entry(%x, %left, %right) => if (%i == 0i64) { Entry(%new, %left, %right) } else {
      let %half = (%i - 1i64) / 2i64;
      if (%i == %half + %half + 1i64) { Entry(%x, @table_put(%left, %half, %new), %right) }
      else { Entry(%x, %left, @table_put(%right, %half, %new)) }
    },
    Vacant => Entry(%new, Vacant, Vacant),
  }
}
def @table_fill[A](%table: Table[A], %i: int64, %xs: List[A]) -> Table[A] {
  match (%xs) {
    Cons(%x, %rest) => @table_fill(@table_put(%table, %i, %x), %i + 1i64, %rest),
    Nil => %table,
  }
}
def @table_items[A](%table: Table[A], %count: int64, %done: List[A]) -> List[A] {
  if (%count == 0i64) { %done } else {
    @table_items(%table, %count - 1i64, Cons(@table_get(%table, %count - 1i64), %done))
  }
}
"""


@cache
def _lists() -> IRModule:
    return parse(_LISTS, "lists", library("prelude.rly"))


class Program:
    def __init__(self, lattice: Lattice) -> None:
        self.module, self.lattice = IRModule(), lattice
        self._types: dict[Kind, Type] = {}
        self._constructors: dict[Kind, dict[Hashable, tuple[Kind, Constructor]]] = {}
        self._tagged: dict[tuple[Type, ...], Sequence[Constructor]] = {}
        self._taken = {"List", "Cons", "Nil", "Table", "Entry", "Vacant"}
        self._family: dict[Hashable, Kind] | None = None

    def type_of(self, kind: Kind) -> Type:
        if kind not in self._types:
            self._types[kind] = self._type_of(kind)
        return self._types[kind]

    def _type_of(self, kind: Kind) -> Type:
        if isinstance(kind, kinds.Number):
            return TensorType((), kind.dtype)
        if isinstance(kind, kinds.Array):
            return TensorType(kind.shape, kind.dtype)
        if isinstance(kind, kinds.Record):
            return TupleType(map(self.type_of, kind.parts))
        if isinstance(kind, kinds.Listed):
            cells = self.cells_type(kind.item, kind.form)
            return cells if kind.form is Form.FORWARD else TupleType([INT, cells])
        if isinstance(kind, kinds.OneOf) or kind is RECURSIVE:
            return self._define(kind)
        if kind is kinds.OPAQUE:
            raise NeedsConstant(
                "an iterator, or an object that contains itself, is made under a branch or a loop"
                " and used after it",
                "make a list of the items, or move the use to where it is made",
            )
        return UNIT

    def cells_type(self, item: Kind, form: Form) -> Type:
        return self._list_type(form)[0](self.type_of(item))  # type: ignore[no-any-return]

    def cells_constructors(self, form: Form) -> tuple[Constructor, Constructor]:
        """`Cons` and `Nil`, or their like in a table."""
        return self._list_type(form)[1:]

    def _list_type(self, form: Form) -> tuple[Any, ...]:
        home, name = (_lists(), "Table") if form is Form.TABLE else (library("prelude.rly"), "List")
        found = home.get_type(name)
        if found[0] not in self.module:
            self.module[found[0]] = home[found[0]]
        return found

    def helper(self, name: str) -> GlobalVar:
        """One of the functions on lists above."""
        var = _lists().get_global_var(name)
        if var not in self.module:
            self.module.define(var, _lists()[var])
            self._list_type(Form.FORWARD)
            for node in post_order(_lists()[var]):
                if isinstance(node, GlobalVar):
                    self.helper(node.name_hint)
        return var

    # Data types

    def constructors(self, kind: Kind) -> dict[Hashable, tuple[Kind, Constructor]]:
        """The cases of a choice, by key."""
        self.type_of(kind)
        self.check_family()
        return self._constructors[kind]

    def check_family(self) -> None:
        if self._family is not None and self._family != self.lattice.family:
            raise StartAgain

    def _define(self, kind: Kind) -> Type:
        cases = self.lattice.cases(kind)
        if len(cases) > kinds.MOST_CASES:
            raise Refusal(
                f"{len(cases)} different strings or classes can stand in one place",
                "number them before the call, and pass the numbers",
            )
        if kind is RECURSIVE:
            self._family = dict(self.lattice.family)
        header = self._declare("Node" if kind is RECURSIVE else "Either")
        self._types[kind] = header()
        made = self._constructors[kind] = {}
        for case in cases:
            fields = [self.type_of(part) for part in fields_of(case)]
            made[case.key] = case, Constructor(self._name(_title(case)), fields, header)
        self.module[header] = TypeData(header, [], [maker for _, maker in made.values()])
        return header()

    def tagged(self, payloads: Sequence[TupleType]) -> Sequence[Constructor]:
        """The constructors of a type that says by which way some code was left, and with what."""
        key = tuple(payloads)
        if key not in self._tagged:
            header = self._declare("Exit")
            made = [Constructor(self._name("Way"), payload.fields, header) for payload in payloads]
            self.module[header] = TypeData(header, [], made)
            self._tagged[key] = made
        return self._tagged[key]

    def _declare(self, stem: str) -> GlobalTypeVar:
        header = GlobalTypeVar(self._name(stem))
        self.module[header] = TypeData(header, [], [])
        return header

    def _name(self, stem: str) -> str:
        """A name that no type and no constructor has."""
        name, number = stem, 1
        while name in self._taken:
            number += 1
            name = f"{stem}{number}"
        self._taken.add(name)
        return name

    def placeholder(self, of: Type, unfinished: frozenset[Type] = frozenset()) -> Expr:
        """Any value of a type, to follow a fault. Raises LookupError if it must be `unfinished`."""
        if isinstance(of, TensorType):
            shape = [size if isinstance(size, int) else 0 for size in of.shape]
            return ops.zeros(shape, of.dtype) if shape else const(0, of.dtype)
        if isinstance(of, TupleType):
            return Tuple([self.placeholder(field, unfinished) for field in of.fields])
        assert isinstance(of, TypeCall)
        makers = sorted(definition_of(of).constructors, key=lambda maker: len(maker.inputs))
        for maker in makers if of not in unfinished else ():
            try:
                fields = [self.placeholder(field, unfinished | {of}) for field in maker.inputs]
            except LookupError:
                continue
            return Call(maker, fields, type_args=of.args)
        raise LookupError(of)


def fields_of(case: Kind) -> Sequence[Kind]:
    """What the constructor for a case holds."""
    if isinstance(case, kinds.Record):
        return case.parts
    return [] if isinstance(case, kinds.Fixed) else [case]


def _title(case: Kind) -> str:
    if isinstance(case, kinds.Record):
        name = getattr(case.cls, "__name__", "closure")
    elif isinstance(case, kinds.Fixed):
        name = case.value if isinstance(case.value, str) else type(case.value).__name__
    else:
        name = case.dtype if isinstance(case, kinds.Number) else type(case).__name__
    name = "".join(letter for letter in name[:30] if letter.isascii() and letter.isalnum())
    is_free = name[:1].isupper() and name not in ("Tensor", "True", "False", "Any")
    return name if is_free else f"Is{name.capitalize()}"
