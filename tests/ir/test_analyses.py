"""Variables, scoping, match coverage, features and the call graph."""

import pytest

import relaylite as relay
from relaylite import analysis
from relaylite.analysis import Feature

HEADER = '#[version = "0.0.5"]\n'
PRELUDE = relay.Prelude().mod
x, y, z = (relay.var(name) for name in "xyz")


def names(variables):
    return "".join(var.name_hint for var in variables)


@pytest.mark.parametrize(
    ("text", "every", "bound", "free"),
    [
        ("free_var %a; free_var %f; %f(%a, %a)", "fa", "", "fa"),
        ("free_var %a; let %b = %a; %b", "ba", "b", "a"),
        ("free_var %c; fn (%a, %b) { (%c, %b, let %d = 1; %a) }", "abcd", "abd", "c"),
        ("free_var %a; free_var %c; match (%c) { _ => %a, (%b, %d) => %d }", "cabd", "bd", "ca"),
    ],
)
def test_variables_are_listed_by_first_appearance(text, every, bound, free):
    expr = relay.parse_expr(text)
    assert names(analysis.all_vars(expr)) == every
    assert (names(analysis.bound_vars(expr)), names(analysis.free_vars(expr))) == (bound, free)


def test_a_variable_that_is_bound_anywhere_is_not_free():
    assert analysis.free_vars(relay.Tuple([x, relay.Function([x], y)])) == [y]


def test_type_variables_of_types_and_of_annotations():
    a, b, c = map(relay.TypeVar, "abc")
    function = relay.Function([relay.Var("v", relay.RefType(a))], x, b, [c])
    for source in (relay.FuncType([a], b, [c]), function):
        assert names(analysis.all_type_vars(source)) == "cab"
        assert analysis.bound_type_vars(source) == [c]
        assert analysis.free_type_vars(source) == [a, b]


SHARED = relay.Function([x], x)
ARM = relay.Clause(relay.PatternVar(x), x)


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (x + y, True),
        (relay.Let(x, relay.Function([], x()), x), True),
        (relay.Let(y, SHARED, relay.Let(z, SHARED, y)), True),
        (relay.Match(y, [ARM]), True),
        (relay.Let(x, y, relay.Let(x, y, x)), False),
        (relay.Tuple([SHARED, relay.Function([x], y)]), False),
        (relay.Function([x, x], x), False),
        (relay.Tuple([SHARED, x]), False),
        (relay.Match(y, [ARM, ARM]), False),
        (relay.Match(y, [ARM, relay.Clause(relay.PatternWildcard(), x)]), False),
    ],
)
def test_well_formed(expr, expected):
    assert analysis.well_formed(expr) is expected


def pattern(spec):
    """A pattern from None, a list for a tuple, or a constructor's name with its fields."""
    if spec is None:
        return relay.PatternWildcard()
    if isinstance(spec, list):
        return relay.PatternTuple(map(pattern, spec))
    name, *fields = [spec] if isinstance(spec, str) else spec
    cases = [*PRELUDE.get_type("List")[1:], *PRELUDE.get_type("Option")[1:]]
    constructor = next(case for case in cases if case.name_hint == name)
    return relay.PatternConstructor(constructor, map(pattern, fields))


def match(specs):
    return relay.Match(x, [relay.Clause(pattern(spec), x) for spec in specs])


@pytest.mark.parametrize(
    ("clauses", "missed"),
    [
        ([], [None]),
        ([None], []),
        (["Nil"], [("Cons", None, None)]),
        (["Nil", ("Cons", None, None)], []),
        ([("Cons", None, "Nil")], [("Cons", None, ("Cons", None, None)), "Nil"]),
        ([("Some", "None"), "None"], [("Some", ("Some", None))]),
        ([["None", None], [None, "Nil"]], [[("Some", None), ("Cons", None, None)]]),
        ([[]], []),
        ([("Cons", [], None)], ["Nil"]),
    ],
)
def test_unmatched_cases(clauses, missed):
    found = analysis.unmatched_cases(match(clauses), PRELUDE)
    relay.assert_structural_equal(found, list(map(pattern, missed)))


@pytest.mark.parametrize("clauses", [["Nil", "None"], [("Some",)]])
def test_patterns_that_cannot_belong_together_are_refused(clauses):
    with pytest.raises(relay.RelayError, match="match: "):
        analysis.unmatched_cases(match(clauses), PRELUDE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 1", "Call Op Constant"),
        ("%0 = 1 + 1; (%0, %0)", "Call Op Constant Tuple Graph"),
        ("let %a = 1; (%a, %a).0", "Let Var Constant Tuple TupleGetItem"),
        ("let %f = fn () { %f() }; %f", "Let Var Function Call LetRec"),
        ("ref_write(@r, ref_read(ref(@r)))", "GlobalVar RefWrite RefRead RefCreate"),
    ],
)
def test_features(text, expected):
    found = analysis.detect_feature(relay.parse_expr(text))
    assert found == {Feature[f"f{name}"] for name in expected.split()}


def test_features_of_a_module_and_an_expression():
    references = {Feature.fRefCreate, Feature.fRefRead, Feature.fRefWrite}
    found = analysis.detect_feature(PRELUDE)
    assert found == set(Feature) - references - {Feature.fGraph, Feature.fLetRec}
    assert analysis.detect_feature(relay.RefRead(x), PRELUDE) == found | {Feature.fRefRead}


def test_post_order_visit_and_count_ops_see_a_shared_node_once():
    total = x + x
    body = total * total
    seen = []
    analysis.post_order_visit(function := relay.Function([y, x], body), seen.append)
    assert seen == [y, x, body.op, total.op, total, body, function]
    assert analysis.count_ops(body + body) == {"add": 2, "multiply": 1}


def test_basic_block_normal_form():
    shared = x + x
    branches = relay.If(y, shared * shared, shared)
    analysis.check_basic_block_normal_form(relay.Function([x, y], relay.Let(z, shared, branches)))
    for broken in (relay.Function([x, y], branches), relay.If(y, x, -x)):
        with pytest.raises(relay.RelayError, match="not in basic-block normal form"):
            analysis.check_basic_block_normal_form(broken)


def test_call_graph():
    mod = relay.parse(
        HEADER + "def @loop() -> int32 { @loop() } def @main() { (@loop(), @loop(), @loop) }"
    )
    graph = analysis.CallGraph(mod)
    assert graph.module is mod
    assert (graph.ref_count(mod.get_global_var("loop")), graph.ref_count("main")) == (2, 0)
    assert graph.global_call_count("main") == 1
    assert graph.is_recursive("loop") and not graph.is_recursive("main")
    assert "@loop, #refs = 2" in graph.print_var("loop") and graph.print_var("main") in str(graph)
    with pytest.raises(relay.RelayError, match="no function @lop"):
        graph.ref_count("lop")


def test_depth():
    body, variables = x, [relay.var("v") for _ in range(5000)]
    for var in variables:
        body = relay.Let(var, y, relay.If(var, body, var))
    assert analysis.free_vars(body) == [y, x] and analysis.bound_vars(body) == variables[::-1]
    assert analysis.well_formed(body) and not analysis.all_type_vars(body)
    assert analysis.detect_feature(body) == {Feature.fLet, Feature.fIf, Feature.fVar}


def test_a_lone_operator_name_is_not_searched_for_others():
    data = relay.var("data", shape=(2,))
    assert analysis.count_layers(relay.tanh(relay.tan(data)), "tanh") == 1
