"""Operators and gradient rules that a user defines."""

import subprocess
import sys

import numpy as np
import pytest
from helpers.derivatives import assert_close, direction, dot, runner, slope
from helpers.executor_kinds import KINDS

from relaylite import ops
from relaylite.formats import astext, load_json, parse, save_json
from relaylite.infer import infer_module
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.errors import ExecutionError, RelayError
from relaylite.ir.expr import Function, Let, Tuple, TupleGetItem, Var, const, var
from relaylite.ir.module import IRModule
from relaylite.ir.types import TensorType, TupleType
from relaylite.ir.variables import well_formed
from relaylite.ops import custom_op
from relaylite.passes.autodiff import gradient, hvp, jvp, vjp

MODES = ["higher_order", "first_order"]
VECTOR, MATRIX = np.array([0.3, -0.8, 1.1]), np.array([[0.9, 0.4, -0.5], [0.2, -1.3, 0.7]])

softplus = custom_op(
    "test.softplus",
    lambda x, beta=1.0: np.logaddexp(0, beta * x) / beta,
    lambda dy, y, x, beta=1.0: dy * ops.sigmoid(const(beta, "float64") * x),
)
hypot = custom_op("test.hypot", np.hypot, lambda dy, y, a, b: [dy * a / y, dy * b / y])
moments = custom_op(
    "test.moments",
    lambda x: (x.sum(), (x * x).sum()),
    lambda dy, y, x: [TupleGetItem(dy, 0) + TupleGetItem(dy, 1) * (x + x)],
    type_rule=lambda x: TupleType([TensorType((), x.dtype)] * 2),
)
# A linear operator that is its own gradient.
mirror = custom_op("test.mirror", np.flip, lambda dy, y, x: [mirror(dy)])


def function_of(build, *point):
    params = [var(f"x{n}", shape=np.shape(x), dtype="float64") for n, x in enumerate(point)]
    return Function(params, build(*params))


def run(function, *point, kind="vm"):
    return runner(IRModule(), function, kind)(*point)


def model(v, m):
    both = moments(softplus(hypot(mirror(v), m), beta=2.0))
    return TupleGetItem(both, 0) * TupleGetItem(both, 1)


@pytest.mark.parametrize("kind", KINDS)
def test_values(kind):
    inner = np.log1p(np.exp(2 * np.sqrt(VECTOR[::-1] ** 2 + MATRIX**2))) / 2
    value = run(function_of(model, VECTOR, MATRIX), VECTOR, MATRIX, kind=kind)
    assert_close(value, inner.sum() * (inner**2).sum(), 1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_attributes_that_python_calls_equal_stay_apart(kind):
    filled = custom_op(
        "test.filled",
        lambda x, value: np.full(x.shape, value),
        type_rule=lambda x, value: TensorType(x.shape, np.asarray(value).dtype),
    )
    values = [0, 0.0, -0.0, False]
    function = function_of(lambda x: Tuple([filled(x, value=v) for v in values]), VECTOR)
    for found, value in zip(run(function, VECTOR, kind=kind), values, strict=True):
        found, expected = np.asarray(found), np.full(3, value)
        assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())


def test_derivatives_in_both_directions_and_again():
    point = (VECTOR, MATRIX)
    function, toward = function_of(model, *point), direction(point, 0)
    expected = slope(runner(IRModule(), function), point, toward)
    assert_close(run(jvp(function), *point, *toward)[1], expected)
    assert_close(dot(run(vjp(function), *point, 2.0)[1], toward), 2 * expected)
    for mode in MODES:
        assert_close(dot(run(gradient(function, mode=mode), *point)[1], toward), expected)
    _, curvature = slope(runner(IRModule(), gradient(function)), point, toward)
    assert_close(run(hvp(function), *point, *toward)[1], curvature)
    assert_close(run(vjp(gradient(function)), *point, (0.0, toward))[1], curvature)


def test_text_and_json():
    mod = infer_module(IRModule.from_expr(function_of(model, VECTOR, MATRIX)))
    assert "beta=2" in astext(mod) and "attrs_type_key" not in astext(mod)
    for copy in parse(astext(mod)), load_json(save_json(mod)):
        assert_structural_equal(copy, mod)
        assert_close(runner(copy)(VECTOR, MATRIX), runner(mod)(VECTOR, MATRIX), 0)


def test_defining_a_name_again_replaces_the_operator():
    function = function_of(custom_op("test.again", np.sin, lambda dy, y, x: [dy]), 0.0)
    assert_close(run(function, 0.0), 0.0)
    custom_op("test.again", np.cos)
    assert_close(run(function, 0.0), 1.0)
    with pytest.raises(RelayError, match="test.again has no gradient"):
        gradient(function)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("add", np.add), "add is a built-in operator"),
        ((np.sin, np.cos), "expected a name"),
        (("test.bad", None), "function: expected a callable, got None"),
        (("test.bad", np.sin, [1]), "gradient: expected a callable"),
    ],
)
def test_bad_definitions(args, message):
    with pytest.raises(RelayError, match=message):
        custom_op(*args)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:2], r"returned Tensor\[\(2\), float64\]: expected Tensor\[\(3\), float64\]"),
        (lambda x: x.astype("float32"), r"returned Tensor\[\(3\), float32\]: expected"),
        (lambda x: x + 1j, "returned a value of type complex128 array"),
        (lambda x: None, "returned None"),
        (lambda x: 1.0, "returned a value of type float"),
        (lambda x: (x, x), r"returned \(Tensor"),
        (lambda x: {}["key"], "raised KeyError: 'key'"),
        (lambda x: np.negative(x, out=x), "raised ValueError: .*read-only"),
    ],
)
def test_a_faulty_function(function, message, kind):
    x = VECTOR.copy()
    with pytest.raises(ExecutionError, match=f"test.faulty: its function {message}"):
        run(function_of(custom_op("test.faulty", function), x), x, kind=kind)
    np.testing.assert_equal(x, VECTOR)


@pytest.mark.parametrize("kind", KINDS)
def test_a_function_may_reuse_its_buffer(kind):
    buffer = np.zeros(3)
    double = custom_op("test.double", lambda x: np.add(x, x, out=buffer))
    function = function_of(lambda x: Tuple([double(x), double(-x)]), VECTOR)
    assert_close(run(function, VECTOR, kind=kind), (2 * VECTOR, -2 * VECTOR))


@pytest.mark.parametrize("transform", [gradient, jvp])
@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda dy, y, x: [dy, dy], "must return a list of 1"),
        (lambda dy, y, x: [ops.tile(dy, 2)], r"operand 0: expected Tensor\[\(3\), .*\(6\)"),
        (lambda dy, y, x: [ops.cast(dy, "float32")], "operand 0: expected .*float32"),
        (lambda dy, y, x: [dy * const(2)], "operand 0 is ill-typed"),
    ],
)
def test_a_faulty_rule(rule, message, transform):
    function = function_of(custom_op("test.faulty", np.sin, rule), VECTOR)
    with pytest.raises(RelayError, match=f"gradient of test.faulty .*{message}"):
        transform(function)


@pytest.mark.parametrize("mode", MODES)
def test_a_missing_rule_matters_only_on_the_path(mode):
    cube = custom_op("test.cube_without_rule", lambda a: a**3)
    function = function_of(lambda x, y: Let(Var("unused"), cube(x), x * cube(y)), 5.0, 2.0)
    with pytest.raises(RelayError, match="test.cube_without_rule has no gradient"):
        gradient(function, mode=mode)
    assert_close(run(gradient(function, mode=mode, wrt=[0]), 5.0, 2.0), (40.0, (8.0,)))


def test_a_registered_rule_may_bind_variables():
    op = ops.register("test.cube")
    op.add_type_rel("Identity")
    op.reference = lambda a: a**3

    @ops.register_gradient("test.cube")
    def _(call, dy):
        square = Var("square")
        return [Let(square, call.args[0] * call.args[0], dy * const(3, "float64") * square)]

    function = function_of(lambda x: op(op(x)), 2.0)
    for mode in MODES:
        derivative = gradient(function, mode=mode)
        assert well_formed(derivative)
        assert_close(run(derivative, 2.0), (512.0, (2304.0,)))
    assert_close(run(jvp(function), 2.0, 1.0), (512.0, 2304.0))


def test_a_rule_may_replace_a_built_in_one():
    function = function_of(ops.round, 0.3)
    with ops.TempOpAttr("round", "FPrimalGradient", lambda call, dy: [dy]):
        assert_close(run(gradient(function), 0.3), (0.0, (1.0,)))
    assert_close(run(gradient(function), 0.3), (0.0, (0.0,)))


def test_a_program_can_take_a_name_that_the_first_release_left_free():
    script = """
import numpy as np, relaylite as relay
x = relay.var("x", shape=())
mine = relay.custom_op("log1p", lambda x: 2 * x)
print(relay.compile(mine(x))(1.0), round(float(relay.compile(relay.log1p(x))(1.0)), 3))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["2.0", "0.693"]
