"""Dataflow patterns: matching, rewriting and partitioning."""

import numpy as np
import pytest

import relaylite as relay
from relaylite.patterns import (
    DFPatternCallback,
    FunctionPattern,
    dominates,
    has_dtype,
    has_shape,
    has_type,
    is_constant,
    is_expr,
    is_if,
    is_let,
    is_op,
    is_tuple,
    is_tuple_get_item,
    is_var,
    rewrite,
    wildcard,
)

x, y, z = (relay.var(name, shape=(2, 2)) for name in "xyz")
one = relay.const(1.0)
relu, tanh, dense = relay.nn.relu, relay.tanh, relay.nn.dense
any_relu, any_dense = is_op("nn.relu"), is_op("nn.dense")
elementwise = wildcard().has_attr({"TOpPattern": 0})(wildcard())
same = relay.assert_structural_equal


class Rule(DFPatternCallback):
    def __init__(self, pattern, build, **options):
        super().__init__(**options)
        self.pattern, self.callback = pattern, build


def wrapped(params, body, label, **attrs):
    return relay.Function(params, body, attrs={"PartitionedFromPattern": label, **attrs})


def fresh(count):
    return [relay.var(f"p{n}") for n in range(count)]


def twice(pattern):
    return pattern + pattern


def diamond(top):
    return tanh(relu(top)) + relu(top)


DIAMOND = dominates(any_dense(wildcard(), wildcard()), elementwise, wildcard() + wildcard())
A, B, C = is_var("x"), is_var("y"), is_var("z")
shared = dense(x, y)

CASES = [
    (is_var(), [x], [one, relu(x)]),
    (A, [x], [y]),
    (is_constant(), [one], [x]),
    (is_expr(relay.const(1.0)), [one], [relay.const(2.0), relay.const(1), x]),
    (is_op("add"), [relay.op.get("add")], [x + y]),
    (wildcard()(None), [relu(x), x + y], [x]),
    (wildcard()(wildcard()), [relu(x)], [x + y]),
    (A + B, [x + y, y + x], [x - y, x + z]),
    (A - B, [x - y], [y - x]),
    (twice(wildcard()), [x + x], [x + y, relu(x) + relu(x)]),
    ((A * B) / C, [x * y / z, x * (y / z), y * (x / z), x / z * y], [z * (x / y), x * y * z]),
    (A * (B / C), [x * y / z, y * x / z], [x * z / y]),
    (is_tuple([A, wildcard()]), [relay.Tuple([x, y])], [relay.Tuple([y, x]), relay.Tuple([x])]),
    (is_tuple(None), [relay.Tuple([]), relay.Tuple([x, y])], [x]),
    (is_tuple_get_item(wildcard(), 1), [relay.split(x, 2)[1]], [relay.split(x, 2)[0]]),
    (is_tuple_get_item(wildcard()), [*relay.split(x, 2)], [x]),
    (is_if(wildcard(), A, B), [relay.If(z, x, y)], [relay.If(z, y, x)]),
    (is_let(A, wildcard(), A), [relay.Let(x, y, x)], [relay.Let(x, y, y)]),
    (FunctionPattern([A], twice(A)), [relay.Function([x], x + x)], [relay.Function([x, y], x + x)]),
    (FunctionPattern(None, wildcard()), [relay.Function([x, y], x)], [x]),
    (A.optional(any_relu), [x, relu(x)], [tanh(x)]),
    (has_type(relay.TensorType((2, 2))), [x, relu(x)], [relay.sum(x), relay.op.get("add")]),
    (has_dtype("int32"), [relay.argmax(x)], [x, relay.Tuple([])]),
    (has_shape([2]), [relay.sum(x, 0)], [x]),
    (
        is_let(has_shape([2]), wildcard(), wildcard()),
        [relay.Let(*fresh(1), relay.sum(x, 0), y)],
        [],
    ),
    (elementwise, [relu(x)], [relay.sum(x)]),
    (wildcard().has_attr({"axis": [0]}), [relay.sum(x, 0)], [relay.sum(x, 1), relay.sum(x), x + y]),
    (wildcard().has_attr({"dtype": "int8"}), [x.astype("int8")], [x.astype("int16")]),
    (wildcard().has_attr({"K": "v"}), [relay.Function([], x, attrs={"K": "v"})], [x]),
    (
        DIAMOND,
        [diamond(shared), shared + relu(shared), relu(shared) + x],
        [relu(shared) + relu(dense(x, y)), relu(shared) + relu(x), diamond(x), x + y]
        + [relu(shared) + relay.transpose(shared)],
    ),
]


@pytest.mark.parametrize("pattern, fitting, others", CASES)
def test_matching(pattern, fitting, others):
    assert [pattern.match(node) for node in fitting + others] == [
        node in fitting for node in fitting + others
    ]
    assert type(pattern).__name__ in str(pattern)


def test_a_failed_alternative_forgets_what_it_bound():
    either = wildcard()
    assert ((either - is_constant()) | (wildcard() - either)).match(x - y)


def test_a_redirected_wildcard_is_recursive():
    again = wildcard()
    chain = any_relu(again) | any_dense(None)
    again.redirect_to(chain)
    assert chain.match(relu(relu(shared))) and not chain.match(relu(relu(x)))
    assert "WildcardPattern(p" in str(chain)
    rule = Rule(chain, lambda pre, post, met: tanh(post), rewrite_once=True)
    same(rule.rewrite(relu(relu(shared))), tanh(relu(relu(shared))))
    again.redirect_to(again | A)
    assert again.match(x) and not again.match(y)


def test_fields_and_misuse():
    assert is_tuple([A, B])[1] is B and len(is_tuple([A, B])) == 2
    assert is_tuple_get_item(A).index == -1 and has_shape((2, 3)).shape == (2, 3)
    assert A.has_attr({"k": 1}).attrs["k"] == 1 and (A | B).right is B
    with pytest.raises(TypeError, match="expected a pattern, got Var: wrap it in is_expr"):
        any_relu(x)
    with pytest.raises(TypeError, match="has set `pattern`"):
        DFPatternCallback().rewrite(x)
    with pytest.raises(TypeError, match="the result of Rule.callback"):
        Rule(A, lambda *_: None).rewrite(x)


def test_rules_run_in_rounds_until_nothing_changes():
    kept = wildcard()
    plus_zero = Rule(kept + is_expr(relay.const(0.0)), lambda pre, post, met: met[kept][0])
    minus_itself = Rule(kept - kept, lambda *_: relay.const(0.0))
    same(rewrite([plus_zero, minus_itself], relu((y - y) + x + (z - z))), relu(x))
    with pytest.raises(relay.RelayError, match="after 100 rounds"):
        Rule(any_relu(A), lambda pre, post, met: tanh(post)).rewrite(relu(x))


def test_a_callback_sees_the_old_and_the_rewritten_operands():
    seen = []

    def build(pre, post, met):
        seen.append((pre, post, met[operand][0]))
        return tanh(post.args[0])

    operand, program = wildcard(), relu(relu(x))
    same(Rule(any_relu(operand), build).rewrite(program), tanh(tanh(x)))
    pre, post, met = seen[1]
    assert pre is program and post.args[0] is met and met.op.name == "tanh"


def test_require_type_infers_and_keeps_free_variables():
    (local,) = fresh(1)
    program = relay.Let(local, relay.sum(x, 0), relu(local))
    build = lambda pre, post, met: relay.zeros(pre.checked_type.shape, "float32")  # noqa: E731
    result = Rule(any_relu(wildcard()), build, require_type=True).rewrite(program)
    assert result.body.attrs.shape == (2,) and relay.analysis.free_vars(result) == [x]


def test_partition_takes_leaves_as_inputs_and_keeps_constants_inside():
    p, q = fresh(2)
    pattern = any_relu(any_dense(wildcard(), wildcard()) * is_constant())
    function = wrapped([p, q], relu(one * dense(p, q)), "nn.dense_multiply_nn.relu_", K="v")
    found = pattern.partition(tanh(relu(one * dense(x + y, z))), {"K": "v"})
    same(found, tanh(function(x + y, z)))
    assert [p.name_hint for p in found.args[0].op.params] == ["FunctionVar_0_0", "FunctionVar_0_1"]
    assert pattern.partition(found) is found


def test_partition_of_tuples_and_functions():
    p, q = fresh(2)
    joined = wrapped([p, q], relay.concatenate([p, q], 0), "Tuple_concatenate_")
    same(is_op("concatenate")(is_tuple(None)).partition(relay.concatenate([x, y], 0)), joined(x, y))
    inner = relay.Function([z], z + z)
    outer = wrapped([p, q], inner(p) + q, "add_FunctionCall_add_")
    pattern = FunctionPattern(None, wildcard() + wildcard())(None) + wildcard()
    same(pattern.partition(inner(x) + y), outer(x, y))
    assert FunctionPattern(None, wildcard()).partition(inner) is inner


def test_a_match_is_dropped_if_it_overlaps_leaks_or_fails_its_check():
    (p,) = fresh(1)
    pair = any_relu(any_relu(wildcard()))
    expected = wrapped([p], relu(relu(p)), "nn.relu_nn.relu_")(relu(x))
    same(pair.partition(relu(relu(relu(x)))), expected)
    inner = relu(x)
    leaking, plain = relu(inner) + inner, relu(inner)
    assert pair.partition(leaking) is leaking
    assert pair.partition(plain, check=lambda root: False) is plain
    returning = (any_relu(wildcard()) - wildcard()).partition(inner - tanh(inner))
    assert returning.op.attrs["PartitionedFromPattern"] == "nn.relu_subtract_"


def test_dominators_are_partitioned_unless_a_route_bypasses_them():
    label = "nn.dense_nn.relu_tanh_nn.relu_add_"
    first, second = (wrapped(ps, diamond(dense(*ps)), label) for ps in (fresh(2), fresh(2)))
    same(DIAMOND.partition(diamond(dense(diamond(shared), z))), second(first(x, y), z))
    bypassed = diamond(shared) * shared
    assert DIAMOND.partition(bypassed) is bypassed


def test_merge_composite():
    table = [
        ("never", any_relu(wildcard()), lambda root: root.checked_type.shape == (9,)),
        ("fused", any_relu(any_dense(None))),
        ("alone", any_relu(wildcard())),
    ]
    mod = relay.IRModule.from_expr(relu(relu(shared)))
    merged = relay.transform.MergeComposite(table)(mod)
    body = merged["main"].body
    assert [call.op.attrs["Composite"] for call in (body, body.args[0])] == ["alone", "fused"]
    a = np.array([[1, -2], [3, 4]], "float32")
    np.testing.assert_array_equal(relay.compile(merged)(a, -a), np.maximum(a @ -a.T, 0))


COUNTER = """#[version = "0.0.5"]
def @next(%r: ref(int32)) {{ ref_write(%r, ref_read(%r) * 2 + 1); ref_read(%r) }}
def @main() {{ let %r = ref(0); let %v = {}; (%v, ref_read(%r)) }}"""
P, Q = wildcard(), wildcard()


@pytest.mark.parametrize(
    "text, pattern, build",
    [
        ("@next(%r) - @next(%r)", P - Q, lambda pre, post, met: -met[Q][0] + met[P][0]),
        ("@next(%r) * 0", P * is_expr(relay.const(0)), lambda *_: relay.const(0)),
        (
            "where(False, @next(%r), @next(%r))",
            is_op("where")(None),
            lambda pre, post, met: relay.If(*post.args),
        ),
        (
            "-@next(let %u = -1; %r)",
            is_op("negative")(P),
            lambda pre, post, met: relay.const(0) - pre.args[0],
        ),
    ],
)
def test_a_rewrite_keeps_effects_and_their_order(text, pattern, build):
    mod = relay.parse(COUNTER.format(text))
    expected, main = relay.compile(mod)(), mod["main"]
    for changed in (rewrite(Rule(pattern, build), main, mod), pattern.partition(main)):
        assert not relay.structural_equal(changed, main)
        mod["main"] = changed
        assert relay.compile(mod)() == expected


@pytest.mark.parametrize(
    "text, pattern",
    [
        ("if (False) { @next(%r) } else { 0 }", is_if(wildcard(), P, Q)),
        ("-@next(%r)", is_op("negative")(wildcard()(P))),
        ("let %f = fn (%c) { @next(%c) }; -%f(%r)", is_op("negative")(wildcard()(P))),
    ],
)
def test_a_match_whose_effects_cannot_be_kept_is_left(text, pattern):
    main = (mod := relay.parse(COUNTER.format(text)))["main"]
    assert pattern.partition(main) is main and mod


def test_a_local_function_is_followed_unless_its_variable_is_bound_twice():
    f, cell = fresh(2)
    pure, reading = relay.Function([], x), relay.Function([], relay.RefRead(cell))
    pattern, program = any_relu(wildcard()()), relay.Let(f, pure, relu(f()))
    assert pattern.partition(program) is not program
    rebound = relay.Tuple([relay.Let(f, reading, relu(f())), program])
    assert pattern.partition(rebound) is rebound


@pytest.mark.parametrize(
    "arm, is_moved",
    [("%n + 1", True), ("%q + 1", True), ("6 / %n", False), ("@main(%n - 1) + 1", False)],
)
def test_partition_moves_no_failure_out_of_its_branch(arm, is_moved):
    body = f"let %q = 6 / (%n + 1); if (%n == 0) {{ %q }} else {{ {arm} }}"
    mod = relay.parse(f'#[version = "0.0.5"]\ndef @main(%n: int32) -> int32 {{ {body} }}')
    main = mod["main"]
    changed = is_if(wildcard(), P, Q).partition(main)
    assert (changed is not main) == is_moved
    mod["main"] = changed
    assert relay.compile(mod)(0) == 6


def test_a_quotient_of_integers_is_not_regrouped():
    a, b, c = (relay.var(name, shape=(), dtype="int32") for name in "xyz")
    assert ((A * B) / C).match(a * b / c) and not ((A * B) / C).match(a * (b / c))
    assert not (A * (B / C)).match(a * b / c)


def test_depth():
    depth, chain, again = 5000, x, wildcard()
    for _ in range(depth):
        chain = relu(chain) + one
    again.redirect_to(any_relu(again) | (again + wildcard()) | any_dense(None))
    path = elementwise | (wildcard() + wildcard())
    for hopeless in (again, dominates(any_dense(None), path, wildcard() + wildcard())):
        assert hopeless.partition(chain) is chain
    swap = Rule(any_relu(has_dtype("float32")), lambda pre, post, met: tanh(post.args[0]))
    assert relay.analysis.count_ops(swap.rewrite(chain)) == {"tanh": depth, "add": depth}
    deep = wildcard()
    for _ in range(depth):
        deep = any_relu(deep) + is_constant()
    assert deep.match(chain)
