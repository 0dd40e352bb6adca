"""Every gradient rule, on the VM, against finite differences."""

from functools import partial

import numpy as np
import pytest
from helpers.relax_programs import check_gradient, module_of, run, type_of

import relaylite
from relaylite import Op, relax
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.errors import RelayError
from relaylite.relax import op
from relaylite.relax.script import R, from_source

random = np.random.default_rng(0)


def positive(*shape):
    return random.uniform(0.5, 1.5, shape)


def signed(*shape):
    return positive(*shape) * random.choice([-1.0, 1.0], shape)


def classes(count, *shape):
    return random.integers(0, count, shape)


CASES = []


def case(name, formula, *values, fixed=()):
    CASES.append(pytest.param(name, formula, values, fixed, id=f"{name}-{len(CASES)}"))


def cases(name, values, *options, fixed=()):
    builder = getattr(op.nn, name[3:]) if name.startswith("nn.") else getattr(op, name)
    for keywords in options or [{}]:
        case(name, partial(builder, **keywords), *values, fixed=fixed)


for name in ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum"):
    cases(name, [positive(2, 3), positive(2, 3)])
    cases(name, [positive(2, 1), positive(2, 1, 3)])
for name in ("negative", "exp", "sin", "cos", "tanh", "sigmoid", "abs", "nn.relu", "nn.silu"):
    cases(name, [signed(2, 3)])
for name in ("log", "sqrt"):
    cases(name, [positive(2, 3)])
for name in ("sum", "mean", "variance"):
    cases(name, [signed(2, 3, 2)], {}, {"axis": (0, -1)}, {"axis": 1, "keepdims": True})
for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
    compare = getattr(op, name)
    case(name, lambda x, y, f=compare: f(x, y).astype("float64") * x, signed(3), signed(3))
case("zeros", lambda x: op.zeros((3,), "float64") + x, signed(3))
case("ones", lambda x: op.ones((3,), "float64") * x, signed(3))
case("zeros_like", lambda x: op.zeros_like(x) + x, signed(3))
case("ones_like", lambda x: op.ones_like(x) * x, signed(3))
case("full", lambda x: op.full((3,), relax.const(2, "float64")) * x, signed(3))
case("full_like", lambda x: op.full_like(x, relax.const(2, "float64")) * x, signed(3))

cases("cumsum", [signed(2, 3)], {}, {"axis": 1}, {"axis": 0, "dtype": "float64"})
cases("cumsum", [signed(2, 3)], {"exclusive": True}, {"axis": -1, "exclusive": True})
cases("permute_dims", [signed(2, 3, 4)], {}, {"axes": (2, 0, 1)}, {"axes": (-1, 0, -2)})
cases("reshape", [signed(2, 3)], {"shape": (3, -1, 1)})
cases("broadcast_to", [signed(2, 1)], {"shape": (2, 2, 3)})
cases("expand_dims", [signed(2, 3)], {"axis": (0, -1, 2)})
cases("astype", [signed(3)], {"dtype": "float64"})
cases("triu", [signed(3, 4)], {}, {"k": 1}, {"k": -1})
cases("split", [signed(2, 3)], {"indices_or_sections": 1})
case("split", lambda x: op.split(x, 3, 1)[1], signed(2, 5))
case("split", lambda x: op.concat(op.split(x, [1, 2])), signed(3, 2))
case("concat", lambda x, y: op.concat([x, y, x], -1), signed(2, 1), signed(2, 3))
case("concat", lambda x: op.concat([x]), signed(2))
cases("take", [signed(3, 4), np.array([[1, 1], [3, 1]])], {"axis": 1}, {})
cases("take", [signed(3), np.array([-1, 4])], {"mode": "wrap"}, {"mode": "clip"})
cases("where", [signed(2, 3) > 0, signed(2, 3), signed(2, 3)])
cases("where", [signed(2, 3) > 0, signed(3), signed(2, 1)])
for left in ((3,), (2, 3), (2, 1, 2, 3)):
    for right in ((3,), (3, 2), (2, 3, 2)):
        cases("matmul", [signed(*left), signed(*right)])
case("matmul", lambda x, w: op.permute_dims(op.linear(x, w)), signed(2, 3), signed(4, 3))

for name in ("nn.softmax", "nn.log_softmax"):
    cases(name, [signed(2, 3)], {}, {"axis": 0})
for shape in ((3,), (2, 3)):
    cases("nn.cross_entropy_with_logits", [signed(*shape), signed(*shape)])
cases("nn.nll_loss", [signed(3), classes(3)])
for reduction in ("mean", "sum", "none"):
    options = {"reduction": reduction, "ignore_index": 1}
    cases("nn.nll_loss", [signed(4, 3), np.array([0, 1, 2, 2])], options)
    cases("nn.nll_loss", [signed(2, 3, 2), classes(3, 2, 2), positive(3)], options, fixed=[2])
for name in ("nn.max_pool2d", "nn.avg_pool2d"):
    sliding = {"pool_size": 3, "strides": 2, "padding": 1}
    cases(
        name,
        [signed(1, 1, 6, 5)],
        {"pool_size": 2, "dilation": (2, 1)},
        {**sliding, "count_include_pad": True},
        {**sliding, "ceil_mode": True},
        {**sliding, "ceil_mode": True, "count_include_pad": True},
        {**sliding, "pool_size": 2, "ceil_mode": True, "count_include_pad": True},
    )
    cases(name, [signed(1, 4, 3, 2)], {"pool_size": 2, "layout": "NHWC"})
cases(
    "nn.conv2d",
    [signed(2, 2, 5, 4), signed(2, 2, 2, 2)],
    {},
    {"strides": 2, "padding": (1, 0, 2, 1)},
    {"strides": (2, 1), "dilation": 2, "padding": 1},
)
cases("nn.conv2d", [signed(2, 4, 3, 3), signed(2, 2, 2, 2)], {"groups": 2, "strides": 2})


@pytest.mark.parametrize(("name", "formula", "values", "fixed"), CASES)
def test_a_rule_agrees_with_finite_differences(name, formula, values, fixed):
    def weighted_total(*params):
        result = formula(*params)
        return op.sum(result * relax.const(signed(*result.ty.dims), "float64"))

    mod = check_gradient(module_of(weighted_total, *map(type_of, values)), *values, fixed=fixed)
    assert_structural_equal(from_source(mod.script(show_meta=True)), mod)


def test_the_cases_cover_all_52_rules():
    names = [name for name in Op.list_op_names() if name.startswith("relax.")]
    with_rules = {name for name in names if Op.get(name).has_attr("FPrimalGradient")}
    assert with_rules == {f"relax.{entry.values[0]}" for entry in CASES}
    assert len(with_rules) == 52


def test_slopes_at_kinks_and_ties():
    def total(x):
        return op.sum(op.abs(x) + op.nn.relu(x)) + op.sum(op.nn.max_pool2d(x, 2))

    x = np.zeros((1, 1, 2, 2))
    mod = relax.transform.Gradient("main")(module_of(total, type_of(x)))
    assert run(mod, x, name="main_adjoint")[1][0].ravel().tolist() == [3, 2, 2, 2]


def test_an_adjoint_has_the_dtype_of_its_variable():
    def total(x, w):
        return op.sum(op.matmul(x, w, out_dtype="float64")) + op.sum(x.astype("float64"))

    x, w = np.ones((2, 3), "float32"), np.ones((3, 4), "float32")
    mod = relax.transform.Gradient("main")(module_of(total, type_of(x), type_of(w)))
    dx, dw = run(mod, x, w, name="main_adjoint")[1]
    np.testing.assert_array_equal(dx, 5 * x, strict=True)
    np.testing.assert_array_equal(dw, 2 * w, strict=True)


def test_rules_work_on_symbolic_sizes():
    def total(x, w, labels):
        flat = op.reshape(x, (-1,))
        logits = op.nn.log_softmax(op.matmul(x, w) + op.mean(flat) * op.sum(op.variance(x, 0)))
        return op.nn.nll_loss(logits, labels) + op.nn.cross_entropy_with_logits(logits, logits)

    x_type, w_type = R.Tensor(("n", "m"), "float64"), R.Tensor(("m", "k"), "float64")
    mod = module_of(total, x_type, w_type, R.Tensor(("n",), "int64"))
    check_gradient(mod, signed(3, 2), signed(2, 4), classes(4, 3))


def test_rules_work_on_unknown_sizes():
    unknown = R.Tensor(dtype="float64", ndim=2)
    mod = module_of(lambda x, y, unused: op.sum(op.sin(x * y)), unknown, unknown, unknown)
    check_gradient(mod, signed(2, 1), signed(2, 3), signed(1, 2))


def test_a_rule_can_be_called_directly_and_its_no_grad_runs():
    def partials(x, g):
        builder, call = relax.BlockBuilder.current(), op.reshape(x, (3, 2))
        return call.op.get_attr("FPrimalGradient")(builder.emit(call), call, g, builder)

    x, g = signed(6), signed(3, 2)
    dx, shape = run(module_of(partials, type_of(x), type_of(g)), x, g)
    np.testing.assert_array_equal(dx, g.ravel())
    assert shape == (3, 2)


def test_a_registered_rule_is_used():
    mod = module_of(lambda x: op.sum(op.sinh(x)), relax.TensorType((3,), "float64"))
    with pytest.raises(RelayError, match=r"relax\.sinh has no gradient"):
        relax.transform.Gradient("main")(mod)
    op.register_gradient("relax.sinh", lambda z, call, g, builder: [g * op.cosh(call.args[0])])
    try:
        check_gradient(mod, signed(3))
    finally:
        Op.get("relax.sinh").reset_attr("FPrimalGradient")


#: The rules whose pinned form gives another answer than the core's at some point. See relax.md.
DIFFERENT_AT_KINKS = {"maximum", "minimum", "power"}


@pytest.mark.parametrize(("name", "formula", "values", "fixed"), CASES)
def test_a_rule_is_the_cores_derivative_even_at_ties_and_zeros(name, formula, values, fixed):
    rng = np.random.default_rng(1)
    floats = [at for at, x in enumerate(values) if x.dtype.kind == "f"]
    points = [
        rng.integers(0, 2, x.shape) * 1.0 if at in floats else x for at, x in enumerate(values)
    ]
    chosen = [at for at in floats if at not in fixed]
    mod = module_of(lambda *params: op.sum(op.sin(formula(*params))), *map(type_of, values))
    with_adjoint = relax.transform.Gradient("main", [mod["main"].params[at] for at in chosen])(mod)
    _, ours = run(with_adjoint, *points, name="main_adjoint")
    _, cores = relaylite.value_and_grad(relax.lower(mod), wrt=chosen)(*points)
    pairs = zip(ours, cores, strict=True)
    agree = all(np.allclose(a, b, equal_nan=True) for a, b in pairs)
    assert agree == (name not in DIFFERENT_AT_KINKS)


@pytest.mark.parametrize("length", [0, 1, 5, 12])
def test_a_split_beyond_the_end_of_a_symbolic_axis_gives_short_pieces(length):
    mod = module_of(lambda x: op.split(x, [2, 9]), relax.TensorType(("n",), "float64"))
    x = signed(length)
    assert [p.tolist() for p in run(mod, x)] == [p.tolist() for p in np.split(x, [2, 9])]


def test_gradient_takes_a_global_for_a_name():
    mod = module_of(op.sum, relax.TensorType((2,), "float32"))
    assert "main_adjoint" in relax.transform.Gradient(mod.get_global_var("main"))(mod)
