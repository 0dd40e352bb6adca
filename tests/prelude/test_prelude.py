"""The standard libraries, run on the reference evaluator and held to plain Python."""

from functools import reduce

import pytest

from relaylite.formats import parse, parse_expr
from relaylite.infer import infer_module
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.errors import ExecutionError, RelayError
from relaylite.ir.expr import const
from relaylite.ir.module import IRModule
from relaylite.prelude import Prelude
from relaylite.runtime import ADT, ConstructorValue, create_executor

HEADER = '#[version = "0.0.5"]\n'
XS = [3, 1, 4, 1, 5]
TREE = "Rose(1, Cons(Rose(2, Cons(Rose(3, Nil), Nil)), Cons(Rose(4, Nil), Nil)))"
COUNT_TO_4 = "fn (%n) { if (%n < 4) { Some((%n + 1, %n * %n)) } else { None } }"
RUNNING_SUM = "fn (%total, %x) { (%total + %x, %total) }"


def listed(items):
    return reduce(lambda rest, item: f"Cons({item}, {rest})", reversed(items), "Nil")


def nat(n):
    return "succ(" * n + "zero" + ")" * n


def plain(value):
    """Lists as lists, naturals and scalars as ints, and anything else as a tuple."""
    if not isinstance(value, ADT):
        return int(value)
    fields = tuple(map(plain, value))
    match value.constructor.name_hint if isinstance(value, ConstructorValue) else None:
        case "Nil":
            return []
        case "Cons":
            return [fields[0], *fields[1]]
        case "zero":
            return 0
        case "succ":
            return fields[0] + 1
    return fields


def evaluate(text):
    mod = IRModule()
    mod.import_from_std("nat.rly")
    mod.import_from_std("gradient.rly")
    expr = parse_expr(f"let %xs = {listed(XS)}; {text}", init_module=mod)
    return plain(create_executor("reference", mod=mod).evaluate(expr))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@id(%xs)", XS),
        ("@compose(fn (%x) { %x + 1 }, fn (%x) { %x * 10 })(2)", 2 * 10 + 1),
        ("@flip(fn (%a, %b) { %a - %b })(1, 5)", 5 - 1),
        ("@iterate(fn (%x) { %x * 2 }, 5)(3)", 3 * 2**5),
        ("@iterate(fn (%x) { %x * 2 }, 0)(3)", 3),
        ("(@hd(%xs), @tl(%xs), @nth(%xs, 2))", (XS[0], XS[1:], XS[2])),
        ("(@length(%xs), @length(Nil), @sum(%xs), @sum(Nil))", (len(XS), 0, sum(XS), 0)),
        ("@update(%xs, 3, 9)", [*XS[:3], 9, *XS[4:]]),
        ("@map(fn (%x) { (%x, %x * %x) }, %xs)", [(x, x * x) for x in XS]),
        ("@foldl(fn (%n, %x) { %n * 10 + %x }, 9, %xs)", 931415),
        ("@foldr(fn (%x, %n) { %n * 10 + %x }, 9, %xs)", 951413),
        ("@foldr1(fn (%x, %n) { %n * 10 + %x }, %xs)", 51413),
        ("@concat(%xs, Cons(9, Nil))", [*XS, 9]),
        ("@filter(fn (%x) { %x > 1 }, %xs)", [x for x in XS if x > 1]),
        ("@zip(%xs, @tl(%xs))", list(zip(XS, XS[1:], strict=False))),
        ("@zip(@tl(%xs), %xs)", list(zip(XS[1:], XS, strict=False))),
        ("@rev(%xs)", XS[::-1]),
        (f"@map_accuml({RUNNING_SUM}, 0, %xs)", (14, [sum(XS[:i]) for i in range(5)][::-1])),
        (f"@map_accumr({RUNNING_SUM}, 0, %xs)", (14, [sum(XS[i + 1 :]) for i in range(5)])),
        (f"@unfoldr({COUNT_TO_4}, 0)", [0, 1, 4, 9]),
        (f"@unfoldl({COUNT_TO_4}, 0)", [9, 4, 1, 0]),
        (f"@tmap(fn (%x) {{ -%x }}, {TREE})", (-1, [(-2, [(-3, [])]), (-4, [])])),
        (f"@size({TREE})", 4),
        (f"(@nat_double({nat(3)}), @nat_add({nat(2)}, {nat(3)}))", (6, 5)),
        (f"(@nat_nth(%xs, {nat(2)}), @nat_update(%xs, {nat(1)}, 9))", (4, [3, 9, 4, 1, 5])),
        (f"@nat_iterate(fn (%x) {{ %x * 2 }}, {nat(3)})(1)", 8),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_functions(text, expected):
    assert evaluate(text) == expected


@pytest.mark.parametrize("text", ["@nth(%xs, 5)", "@nth(%xs, -1)", "@update(%xs, 5, 0)"])
def test_a_position_outside_the_list_fails(text):
    with pytest.raises(ExecutionError):
        evaluate(text)


def test_grad_cells():
    cells = {0: "Zero(fn () { 0 })", 1: "One(fn () { 1 })", 7: "Raw(7)"}
    pairs = [(a, b) for a in cells for b in cells]
    for name, symbol, expected in (("Add", "+", int.__add__), ("Multiply", "*", int.__mul__)):
        combine = f"@{name}GradCell(fn (%a, %b) {{ %a {symbol} %b }}"
        results = listed([f"@FromGradCell({combine}, {cells[a]}, {cells[b]}))" for a, b in pairs])
        assert evaluate(results) == [expected(a, b) for a, b in pairs]


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        ("map", "fn [A, B](fn (A) -> B, List[A]) -> List[B]"),
        ("foldl", "fn [A, B](fn (A, B) -> A, A, List[B]) -> A"),
        ("foldr", "fn [A, B](fn (A, B) -> B, B, List[A]) -> B"),
        ("unfoldl", "fn [A, B](fn (A) -> Option[(A, B)], A) -> List[B]"),
        ("map_accumr", "fn [A, B, C](fn (A, B) -> (A, C), A, List[B]) -> (A, List[C])"),
        ("sum", "fn (List[int32]) -> int32"),
    ],
)
def test_functions_arrive_typed(name, signature):
    assert str(Prelude().mod[name].known_type) == signature


def test_attributes():
    p = Prelude()
    assert len(p.mod.functions) == 24
    assert all(getattr(p, var.name_hint) is var for var in p.mod.functions)
    names = [x.name_hint for x in (p.l, p.cons, p.nil, p.optional, p.some, p.none, p.tree, p.rose)]
    assert names == ["List", "Cons", "Nil", "Option", "Some", "None", "Tree", "Rose"]
    p.mod["one_int32"] = const(1)
    assert p.get_global_var("one", "int32").name_hint == "one_int32"


def test_modules_do_not_affect_each_other():
    first = Prelude()
    first.mod["id"] = const(1)
    assert len(Prelude().mod["id"].params) == 1


def test_importing_twice_changes_nothing():
    mod = Prelude().mod
    before = mod.functions_items()
    mod.import_from_std("prelude.rly")
    assert mod.functions_items() == before


def test_a_library_joins_definitions_loaded_from_text():
    loaded = parse(Prelude().mod.astext())
    del loaded["map"]
    loaded.import_from_std("nat.rly")
    fresh = IRModule()
    fresh.import_from_std("nat.rly")
    assert_structural_equal(infer_module(loaded), fresh)


def test_a_definition_that_does_not_fit_is_reported():
    with pytest.raises(RelayError, match="prelude.rly does not fit"):
        Prelude(parse(HEADER + "def @hd() { 1 }"))


def test_core_and_unknown_libraries():
    mod = IRModule()
    mod.import_from_std("core.rly")
    assert len(mod.get_type("Storage")) == 1
    with pytest.raises(RelayError, match="unknown standard library 'other.rly'"):
        mod.import_from_std("other.rly")
