"""The order of the bindings that `Gradient` makes, its checkpoints, and what it refuses."""

import numpy as np
import pytest
from helpers.relax_programs import check_gradient, dataflow_module, listing, module_of, run

import relaylite
from relaylite import relax, transform
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.errors import RelayError
from relaylite.ir.traversal import post_order
from relaylite.relax import op
from relaylite.relax.script import I, R, T
from relaylite.relax.testing import nn
from relaylite.relax.transform import Gradient

V = R.Tensor((2,), "float64")
S = R.Tensor((), "float64")
M = R.Tensor((2, 2), "float64")
SEED = 'gv_adjoint = R.ones(R.shape([]), dtype="float64")'
X = np.array([0.3, -0.7])


def program(signature, body, result="gv"):
    return dataflow_module(signature, body, result, V=V, S=S, M=M)


def sweep_of(signature, body, *chosen):
    """The bindings of the adjoint function that follow the seed."""
    mod = program(signature, body)
    variables = {var.name: var for var in relax.analysis.bound_vars(mod["main"])}
    mod = Gradient("main", [variables[name] for name in chosen] or None)(mod)
    relax.analysis.check_well_formed(mod)
    lines = listing(mod["main_adjoint"])
    return lines[lines.index(SEED) + 1 :]


def test_the_whole_adjoint_function():
    @R.function
    def main_adjoint(x: V, y: S):
        R.func_attr({"note": 1})
        with R.dataflow():
            z = x * y
            total = R.sum(z)
            seed = R.ones((), "float64")
            dz = R.broadcast_to(seed, (2,))
            dx = dz * y
            dy = R.collapse_sum_to(dz * x, ())
            x_out = dx
            y_out = dy
            R.output(total, x_out, y_out)
        return (total, (x_out, y_out))

    @I.ir_module
    class Before:
        @R.function(private=True)
        def main(x: V, y: S):
            R.func_attr({"note": 1})
            with R.dataflow():
                unused = R.tan(x)
                total = R.sum(x * y)
                R.output(total, unused)
            return total

    after = Gradient("main")(Before)
    assert_structural_equal(after["main_adjoint"], main_adjoint)
    assert after["main"] is Before["main"] and "main_adjoint" not in Before
    assert not set(after["main_adjoint"].params) & set(Before["main"].params)


def test_an_alias_passes_its_adjoint_on_and_sums_keep_the_old_value_on_the_left():
    assert sweep_of("x: S", "a = x\ngv = a - x") == [
        "a_adjoint = gv_adjoint",
        "x_adjoint = R.negative(gv_adjoint)",
        "x_adjoint_1 = R.add(x_adjoint, a_adjoint)",
        "x_adjoint_out = x_adjoint_1",
    ]


def test_inner_nodes_of_both_partials_precede_the_first_contribution():
    assert sweep_of("x: S, y: S", "gv = x / y")[:4] == [
        "lv = R.negative(gv_adjoint)",
        "lv1 = R.multiply(lv, gv)",
        "x_adjoint = R.divide(gv_adjoint, y)",
        "y_adjoint = R.divide(lv1, y)",
    ]


def test_a_shared_object_is_bound_once_and_sqrt_reuses_its_result():
    assert sum("sigmoid" in line for line in sweep_of("x: S", "gv = R.nn.silu(x)")) == 1
    assert sweep_of("x: S", "gv = R.sqrt(x)")[1] == "x_adjoint = R.divide(lv, gv)"


def test_projections_fill_and_update_a_tuple():
    assert sweep_of("t: R.Tuple(S, R.Tuple(V))", "a = t[0]\nb = t[0]\ngv = a + b")[2:] == [
        'lv = R.zeros(R.shape([2]), dtype="float64")',
        "t_adjoint = (b_adjoint, (lv,))",
        "lv1 = t_adjoint[0]",
        "lv2 = R.add(lv1, a_adjoint)",
        "lv3 = t_adjoint[1]",
        "t_adjoint_1 = (lv2, lv3)",
        "t_adjoint_out = t_adjoint_1",
    ]


def test_unused_parameters_get_zeros_and_intermediates_can_be_asked_for():
    assert sweep_of("x: S, n: R.Tensor((3,), 'int32')", "gv = x")[-2:] == [
        'n_adjoint = R.zeros(R.shape([3]), dtype="int32")',
        "n_adjoint_out = n_adjoint",
    ]
    assert sweep_of("x: S", "a = R.exp(x)\ngv = -a", "a") == [
        "a_adjoint = R.negative(gv_adjoint)",
        "a_adjoint_out = a_adjoint",
    ]


def test_the_gradient_of_a_transposed_weight_is_one_product():
    sweep = sweep_of("x: M, w: M", "t = R.permute_dims(w)\nz = R.matmul(x, t)\ngv = R.sum(z)")
    products = [line for line in sweep if "matmul" in line]
    assert products == [
        "x_adjoint = R.matmul(z_adjoint, w, out_dtype=None)",
        "w_adjoint = R.matmul(lv, x, out_dtype=None)",
    ]


def test_an_output_that_is_a_double_transpose_stays_an_output():
    body = "a = x * x\nb = R.permute_dims(a)\nc = R.permute_dims(b)\ngv = R.sum(c)"
    mod = Gradient("main")(program("x: M", body, "gv, c"))
    relax.analysis.check_well_formed(mod)
    (_, c), (dx,) = run(mod, np.eye(2) + 1, name="main_adjoint")
    np.testing.assert_array_equal([c, dx], [(np.eye(2) + 1) ** 2, 2 * np.eye(2) + 2])


def test_target_index_picks_a_field():
    mod = program("x: V", "a = R.sum(x)\nb = R.sum(x * x)", "a, b")
    (_, b), (dx,) = run(Gradient("main", target_index=1)(mod), X, name="main_adjoint")
    np.testing.assert_allclose([b, *dx], [X @ X, *(2 * X)])


@pytest.mark.parametrize(
    "steps",
    [
        lambda x: x.astype("int32"),
        lambda x: x.astype("bool"),
        lambda x: op.cumsum(x, 0, "int32"),
        op.argmax,
    ],
    ids=["integers", "booleans", "cumsum", "argmax"],
)
def test_no_derivative_passes_through_integers(steps):
    mod = module_of(lambda x: op.sum(steps(x).astype("float64") * x), V)
    check_gradient(mod, np.array([2.5, 3.5]))


# Calls


@I.ir_module
class Calls:
    @R.function
    def main(x: V):
        cls = Calls
        with R.dataflow():
            a, b = cls.layer(x, R.const(2.0, "float64"))
            c, _ = cls.layer(a * b, R.sum(x))
            gv = R.sum(c)
            R.output(gv)
        return gv

    @R.function(private=True)
    def layer(x: R.Tensor(("n",), "float64"), scale: S):
        n = T.int64()
        row = R.reshape(R.grad.start_checkpoint(x), (1, n))
        return Calls.squash(R.reshape(row, (n,)) * scale), x

    @R.function(private=True)
    def squash(x: R.Tensor(dtype="float64")):
        return R.tanh(x)


def test_a_gradient_passes_through_calls():
    check_gradient(Calls, X)


def test_a_call_that_cannot_be_inlined_is_refused_by_name_unless_it_is_constant():
    @I.ir_module
    class Branching:
        @R.function
        def pick(x: S):
            if x > R.const(0, "float64"):  # noqa: SIM108
                y = x
            else:
                y = -x
            return y

        @R.function
        def main(x: S, y: S):
            with R.dataflow():
                gv = Branching.pick(x) * y
                R.output(gv)
            return gv

    with pytest.raises(RelayError, match=r"cannot differentiate .*pick\(x\)"):
        Gradient("main")(Branching)
    check_gradient(Branching, np.array(-2.0), np.array(3.0), fixed=[0])


# Checkpoints


def test_a_checkpoint_is_recomputed_once_just_before_it_is_read():
    body = """
        start = R.grad.start_checkpoint(x)
        a = R.exp(start)
        b = R.sin(a)
        end = R.grad.end_checkpoint(b)
        gv = R.log(end)
    """
    assert sweep_of("x: S", body)[:4] == [
        "a_cp = R.exp(x)",
        "b_cp = R.sin(a_cp)",
        "b_adjoint = R.divide(gv_adjoint, b_cp)",
        "lv = R.cos(a_cp)",
    ]


def test_a_start_marker_keeps_what_an_end_marker_did_not():
    body = """
        a = R.exp(R.grad.start_checkpoint(x))
        b = R.sin(R.grad.start_checkpoint(R.grad.end_checkpoint(a)))
        gv = R.grad.end_checkpoint(b)
    """
    assert not any("_cp" in line for line in sweep_of("x: S", body))


def test_a_marker_that_is_an_output_becomes_an_alias_but_stands_for_its_operand():
    mod = program("x: S", "a = R.exp(x)\nend = R.grad.end_checkpoint(a)\ngv = a * a", "gv, end")
    mod = Gradient("main", mod["main"].body.body[1])(mod)
    assert "end = a" in listing(mod["main_adjoint"])
    assert run(mod, np.array(0.0), name="main_adjoint")[1] == (2,)


def chain(segments, **options):
    def total(x):
        blocks = [lambda value: op.tanh(value) * op.sin(value)] * 6
        return op.sum(nn.emit_checkpoint_sequential(blocks, segments, x, **options))

    return module_of(total, V)


@pytest.mark.parametrize(
    ("segments", "options", "starts"),
    [(1, {}, 0), (3, {}, 2), (3, {"checkpoint_last": True}, 3), ([1, 4], {}, 2), (4, {}, 5)],
)
def test_sequential_checkpoints_leave_the_gradient_right(segments, options, starts):
    mod = chain(segments, **options)
    assert mod.script().count("start_checkpoint") == starts
    check_gradient(mod, X)


def test_checkpoint_wraps_several_results_and_emits_nothing():
    x = relax.Var("x", V)
    first, second = nn.checkpoint(lambda a, power: (a + a, a), x, 2)
    assert str(second) == "R.grad.end_checkpoint(R.grad.start_checkpoint(x))"
    assert first.args[0].args[0] is second.args[0]
    with pytest.raises(TypeError, match="expected a variable"):
        relax.BlockBuilder().normalize(op.grad.start_checkpoint(relax.const(1.0)))


def test_merging_common_subexpressions_keeps_the_recomputation():
    mod = Gradient("main")(chain(3))
    written = mod["main_adjoint"].script().count("R.tanh")
    passes = [transform.ToGraphNormalForm(), transform.EliminateCommonSubexpr()]
    with transform.PassContext(opt_level=3):
        merged = transform.Sequential(passes)(relax.lower(mod))
    calls = [n for n in post_order(merged["main_adjoint"]) if isinstance(n, relaylite.Call)]
    assert sum(call.op.name == "tanh" for call in calls) == written > 6


def test_a_long_chain_needs_no_recursion():
    def total(x):
        value = op.grad.start_checkpoint(x)
        for _ in range(1500):
            value = op.sin(value)
        return op.sum(value)

    mod = Gradient("main")(module_of(total, V))
    assert len(mod["main_adjoint"].body.bindings) > 4 * 1500
    assert_structural_equal(mod, mod.clone())


# Refusals


@pytest.mark.parametrize(
    ("signature", "body", "result", "index", "message"),
    [
        ("x: V", "gv = x + x", "gv", 0, "must be a float scalar"),
        ("x: R.Tensor((), 'int32')", "gv = x + x", "gv", 0, "must be a float scalar"),
        ("x: R.Tensor((), 'bfloat16')", "gv = x", "gv", 0, "must be a float scalar"),
        ("x: S", "gv = (x, x)", "gv", 0, "must be a float scalar"),
        ("x: S", "gv = x + x", "gv", 1, "out of range"),
        ("x: S", "a = x\nb = x", "a, b", -1, "out of range"),
        ("x: S", "gv = R.match_cast(x, S)", "gv", 0, "match_cast"),
        ("x: V", "gv = R.max(x)", "gv", 0, r"R.max\(x.*relax.max has no gradient"),
    ],
)
def test_a_function_that_has_no_gradient_is_refused(signature, body, result, index, message):
    with pytest.raises(RuntimeError, match=f"Gradient of main: .*{message}"):
        Gradient("main", target_index=index)(program(signature, body, result))


def test_bad_requests_are_refused():
    mod = program("x: S, n: R.Tuple(S, R.Tensor((), 'int32'))", "gv = x + x")
    x, n = mod["main"].params
    for requested, message in [([x, x], "twice"), (n, "floats"), (relax.Var("x", S), "not a var")]:
        with pytest.raises(RuntimeError, match=message):
            Gradient("main", requested)(mod)
    with pytest.raises(ValueError, match="no function @other"):
        Gradient("other")(mod)


def test_other_bodies_and_other_languages_are_refused():
    @I.ir_module
    class Module:
        @R.function
        def plain(x: S):
            return x + x

        @T.prim_func
        def loop(a: T.Buffer((T.int64(2),), "float32")):
            for i in T.grid(2):
                a[i] = T.float32(0)

    with pytest.raises(RuntimeError, match="exactly one dataflow block"):
        Gradient("plain")(Module)
    with pytest.raises(RuntimeError, match="not a function of Relax"):
        Gradient("loop")(Module)
