import pytest

import relaylite as relay
from relaylite.formats import parse
from relaylite.infer import check_kind
from relaylite.ir.errors import DiagnosticError, RelayError
from relaylite.ir.expr import Constructor
from relaylite.ir.module import IRModule
from relaylite.ir.types import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    Kind,
    RefType,
    TensorType,
    TupleType,
    TypeCall,
    TypeData,
    TypeRelation,
    TypeVar,
)
from relaylite.runtime import ConstructorValue, create_executor

TENSOR, A, SHAPE = TensorType((2,)), TypeVar("a"), TypeVar("s", 1)
RELATION = TypeRelation(None, [TENSOR, A], 1, None)
BOX = GlobalTypeVar("Box")
DEFINITION = TypeData(BOX, [A], [Constructor("Box", [A], BOX)])
MOD = IRModule(None, {BOX: DEFINITION})


@pytest.mark.parametrize(
    ("t", "kind"),
    [
        (SHAPE, Kind.ShapeVar),
        (IncompleteType(2), Kind.BaseType),
        (BOX, Kind.AdtHandle),
        (RELATION, Kind.Constraint),
        (DEFINITION, Kind.TypeData),
        (TupleType([TENSOR, RefType(BOX(A))]), Kind.Type),
        (FuncType([A], TENSOR, [A, SHAPE], [RELATION]), Kind.Type),
    ],
    ids=range(7),
)
def test_kind(t, kind):
    assert check_kind(t, MOD) == kind


@pytest.mark.parametrize(
    "t",
    [
        TupleType([TENSOR, TupleType([SHAPE])]),
        RefType(SHAPE),
        FuncType([SHAPE], TENSOR),
        FuncType([], RELATION),
        FuncType([], TENSOR, [], [TENSOR]),
        TypeRelation(None, [SHAPE], 1, None),
        TypeCall(A, []),
        BOX(),
        BOX(SHAPE),
        GlobalTypeVar("Undefined")(),
        TypeData(BOX, [], [Constructor("Box", [SHAPE], BOX)]),
        TypeData(GlobalTypeVar("Other"), [], [Constructor("Box", [], BOX)]),
    ],
    ids=range(12),
)
def test_ill_kinded(t):
    with pytest.raises(DiagnosticError):
        check_kind(t, MOD)


def test_the_head_must_be_defined_in_the_given_module():
    with pytest.raises(DiagnosticError, match="type Box is not defined"):
        check_kind(BOX(TENSOR), IRModule())


def test_a_value_of_a_type_with_too_many_arguments_is_refused():
    mod = parse('#[version = "0.0.5"] type Box[A] { In(A) } def @main(%x: Box[int, int]) { %x }')
    box = mod.get_type("Box")[1]
    with pytest.raises(RelayError, match="type arguments: expected 1, got 2"):
        create_executor("reference", mod=mod).evaluate()(ConstructorValue(box.tag, [1], box))


@pytest.mark.parametrize("name", ["Some", "Stray"])
def test_a_constructor_that_its_type_does_not_list_is_refused(name):
    mod = relay.parse('#[version = "0.0.5"] type Box { Some(int32), Empty }')
    box, some, _ = mod.get_type("Box")
    stray = relay.Constructor(name, [relay.TupleType([])], box)
    stray.tag = some.tag
    with pytest.raises(relay.DiagnosticError, match=f"{name}: the type Box has no such"):
        relay.create_executor(mod=mod).evaluate(stray(relay.Tuple([])))


def test_an_operator_that_needs_an_attribute_is_no_value():
    with pytest.raises(relay.DiagnosticError, match=r"f\.rly:1:.*split: .* only be called"):
        relay.parse('#[version = "0.0.5"] def @main() { (split, sin) }', "f.rly")
