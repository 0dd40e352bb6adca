"""Operators against NumPy, their types, and programs lowered to the core and run on the VM."""

import math
import pickle

import numpy as np
import pytest
from helpers.relax_programs import module_of, run, type_of

import relaylite
from relaylite import relax
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.errors import RelayError
from relaylite.relax import op
from relaylite.relax.script import I, R, T, from_source

random = np.random.default_rng(0)
X, Y, ROW = random.normal(size=(3, 4)), random.normal(size=(3, 4)), random.normal(size=4)
IMAGE = np.arange(25.0).reshape(1, 1, 5, 5)
STANDARD = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5)
TANH_GATE = np.tanh(math.sqrt(2 / math.pi) * (X + 0.044715 * X**3))

VALUES = {
    "R.square(x)": X * X,
    "x // y": X // Y,
    "R.ewise_fma(x, y, x)": X * Y + X,
    "R.clip(x, -0.5, 1)": X.clip(-0.5, 1),
    "R.arange(1, 7, 2)": np.array([1, 3, 5]),
    "R.full((2,), R.const(3), 'float64')": np.full(2, 3.0),
    "R.ones_like(x, 'int64')": np.ones((3, 4), "int64"),
    "R.one_hot(R.argmax(x, 1), 1.0, 0.0, 4)": np.eye(4, dtype="float32")[X.argmax(1)],
    "R.argmin(x)": X.argmin(),
    "R.tril(x, 1)": np.tril(X, 1),
    "R.shape_to_tensor(R.shape_of(x))": np.array([3, 4]),
    "R.reshape(x, (0, 2, -1))": X.reshape(3, 2, 2),
    "R.squeeze(R.expand_dims(x, [0, -1]), 0)": X[..., None],
    "R.collapse_sum_like(x, row)": X.sum(0),
    "R.split(x, 3, 1)[2]": X[:, 4:],
    "R.split(x, [1, 9], 1)[1]": X[:, 1:],
    "R.stack([x, y], 1)": np.stack([X, Y], 1),
    "R.strided_slice(x, [1], [-1], [0], [-2])": X[:, -1:0:-2],
    "R.flip(x, 0)": X[::-1],
    "R.tile(row, (2, 2))": np.tile(ROW, (2, 2)),
    "R.repeat(x, 2)": X.repeat(2),
    "R.sum(x, [])": X,
    "R.std(x, 0, True)": X.std(0, keepdims=True),
    "R.prod(x, -1) + R.max(x) - R.min(x)": X.prod(-1) + X.max() - X.min(),
    "R.cumsum(x, 1, exclusive=True)": X.cumsum(1) - X,
    "R.matmul(row, row)": ROW @ ROW,
    "R.linear(x, y, R.sum(x, 1))": X @ Y.T + X.sum(1),
    "R.nn.gelu(x)": X * (1 + np.vectorize(math.erf)(X / math.sqrt(2))) / 2,
    "R.nn.gelu_tanh(x)": X * (1 + TANH_GATE) / 2,
    "R.nn.leakyrelu(x, 0.5)": np.maximum(X, X / 2),
    "R.nn.layer_norm(x, row, row, -1)": STANDARD * ROW + ROW,
    "R.nn.pad(x, [0, 1, 2, 0], pad_value=7)": np.pad(X, [(0, 1), (2, 0)], constant_values=7),
    "R.nn.cross_entropy_with_logits(x, y)": -(X * Y).sum() / 3,
    "R.nn.nll_loss(x, R.argmax(x, 1))": -X.max(1).mean(),
    "R.nn.conv1d(R.reshape(row, (1, 1, 4)), R.ones((1, 1, 4), 'float64'))": [[[ROW.sum()]]],
    # No window starts in the padding behind the data, and only the given padding counts.
    "R.nn.max_pool2d(image, 2, 2, 1, 1, True)": IMAGE[..., ::2, ::2],
    "R.nn.avg_pool2d(image, (1, 4), (5, 2), (0, 1, 0, 0), 1, True, True)": np.array(
        [[[[3 / 4, 10 / 4]]]]
    ),
    "R.nn.avg_pool2d(image, (1, 3), (5, 3), 0, 1, True, True)": np.array([[[[1, 3.5]]]]),
}


@pytest.mark.parametrize("text", VALUES)
def test_an_operator_agrees_with_numpy_and_with_its_type(text):
    arguments = {"x": X, "y": Y, "row": ROW, "image": IMAGE}
    signature = ", ".join(f"{name}: {type_of(value)}" for name, value in arguments.items())
    function = from_source(f"@R.function\ndef main({signature}):\n return {text}")
    expected = np.asarray(VALUES[text])
    assert function.ret_ty == type_of(expected)
    np.testing.assert_allclose(run(function, *arguments.values()), expected, strict=True)
    assert_structural_equal(from_source(function.script()), function)


def tensor(*sizes, **options):
    return R.Tensor(sizes or None, **{"dtype": "float32", **options})


@pytest.mark.parametrize(
    ("formula", "operands", "expected"),
    [
        (lambda x: op.concat([x, x]), [tensor("n", 2)], tensor("2 * n", 2)),
        (lambda x: op.reshape(x, (2, -1)), [tensor("n", 6)], tensor(2, "3 * n")),
        (op.flatten, [tensor("n + 1", "m")], tensor("m * n + m")),
        (op.add, [tensor("2 * (n + 1)"), tensor("n + n + 2")], tensor("2 * n + 2")),
        (op.add, [tensor("n"), tensor("m")], tensor(ndim=1)),
        (lambda x: op.nn.max_pool2d(x, 2, 2), [tensor(1, 1, "2 * h", 4)], tensor(1, 1, "h", 2)),
        (op.matmul, [tensor(ndim=2), tensor(3, 4)], tensor(ndim=2)),
        (op.less, [tensor(), tensor(2)], tensor(dtype="bool")),
        (op.sum, [tensor()], R.Tensor((), "float32")),
        (op.exp, [tensor(2, dtype=None)], tensor(2, dtype=None)),
        (op.grad.nll_loss_backward, [tensor(1), tensor("n", 5), tensor(2)], tensor("n", 5)),
        (op.grad.max_pool2d_backward, [tensor(1), tensor(3, 2, 9, 9)], tensor(3, 2, 9, 9)),
    ],
)
def test_types_of_symbolic_and_unknown_operands(formula, operands, expected):
    assert formula(*(relax.Var("x", ty) for ty in operands)).ty == expected


def test_operands_that_do_not_fit_are_refused():
    x, builder = relax.Var("x", tensor(2, "n")), relax.BlockBuilder()
    with pytest.raises(TypeError, match="dtypes must agree"):
        builder.normalize(x + relax.const(1))
    with pytest.raises(ValueError, match="do not broadcast"):
        builder.normalize(x + relax.Var("y", tensor(3, 1)))
    with pytest.raises(TypeError, match="expected a TensorType"):
        builder.normalize(op.exp(R.shape([2])))
    with pytest.raises(ValueError, match="numbers of elements differ"):
        builder.normalize(op.reshape(x, ("2 * n + 1",)))
    with pytest.raises(TypeError, match="const"):
        x * 2


@I.ir_module
class Programs:
    @R.function
    def power(x: R.Tensor(("n",), "float64"), k: R.Tensor((), "int32")) -> R.Tensor(
        ("n",), "float64"
    ):
        if k > R.const(0):  # noqa: SIM108
            y = x * Programs.power(x, k - R.const(1))
        else:
            y = R.ones_like(x)
        return y

    @R.function
    def resize(x: R.Tensor(dtype="float64"), grid: R.Shape(["rows", "columns"])):
        rows, columns, n = T.int64(), T.int64(), T.int64()
        y = R.match_cast(x, R.Tensor((n, n), "float64"))
        return R.reshape(y, (rows, columns)), R.shape([n * 2 - 1, n // 2])

    @R.function
    def either(flag: R.Tensor((), "bool"), x: R.Tensor((4,), "float64")):
        @R.function
        def scaled(y: R.Tensor((4,), "float64")):
            return x * y

        if flag:  # noqa: SIM108
            y = scaled(x)
        else:
            y = R.concat([x, x])
        return Programs.double(y), Programs.double(R.const(2))

    @R.function(private=True)
    def double(x: R.Tensor):
        return x + x

    @R.function
    def dot(pair: R.Tuple(R.Tensor(("n",), "float64"), R.Tensor(("n",), "float64"))):
        return R.sum(pair[0] * pair[1])


@pytest.fixture(scope="module")
def vm():
    return relax.VirtualMachine(pickle.loads(pickle.dumps(relax.build(Programs, "llvm"))))


def test_recursion_branches_and_closures(vm):
    np.testing.assert_allclose(vm["power"](ROW, 3).numpy(), ROW**3)
    for flag, expected in [(True, 2 * ROW**2), (False, np.tile(2 * ROW, 2))]:
        doubled, four = vm["either"](flag, ROW)
        np.testing.assert_allclose(doubled.numpy(), expected)
        assert int(four) == 4


def test_shapes_are_values_and_sizes_are_checked(vm):
    reshaped, shape = vm["resize"](np.eye(4), (2, 8))
    assert (reshaped.shape, shape) == ((2, 8), (7, 2))
    assert float(vm["dot"]([ROW, ROW])) == pytest.approx(ROW @ ROW)
    with pytest.raises(RelayError, match=r"match_cast of y: expected shape \(3, 3\), got \(3, 4\)"):
        vm["resize"](X, (2, 6))
    with pytest.raises(RelayError, match="match_cast of y: expected"):
        vm["resize"](ROW, (2, 2))
    with pytest.raises(RelayError, match=r"argument pair: expected shape \(4,\), got \(1,\)"):
        vm["dot"]((ROW, ROW[:1]))


def test_bad_calls_are_refused(vm):
    with pytest.raises(TypeError, match=r"expected 2 arguments \(x, k\), got 1"):
        vm["power"](ROW)
    with pytest.raises(TypeError, match="float32"):
        vm["power"](ROW.astype("float32"), 1)
    with pytest.raises(KeyError, match="no function @missing"):
        vm["missing"]
    with pytest.raises(NotImplementedError, match="cuda"):
        relax.build(Programs, "cuda")


def test_parameters_can_be_given_when_building():
    executable = relax.build(module_of(op.subtract, type_of(X), type_of(Y)), params={"x0": X})
    np.testing.assert_array_equal(relax.VirtualMachine(executable)["main"](Y).numpy(), X - Y)
    with pytest.raises(ValueError, match="no parameter called 'w'"):
        relax.build(executable.mod, params={"w": X})


def test_the_core_differentiates_a_lowered_recursive_function():
    mod = relaylite.transform.InferType()(relax.lower(Programs))
    x = relaylite.var("x", shape=(4,), dtype="float64")
    cube = relaylite.Function(
        [x], relaylite.sum(mod.get_global_var("power")(x, relaylite.const(3)))
    )
    mod["main"] = relaylite.transform.gradient(cube, mod)
    _, (dx,) = relaylite.create_executor(mod=mod).evaluate()(ROW)
    np.testing.assert_allclose(dx.numpy(), 3 * ROW**2)


def test_time_evaluator_calls_a_function_on_its_arguments():
    x = relax.Var("x", R.Tensor((3, 4), "float64"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(op.add(x, x)))
    timed = relax.VirtualMachine(relax.build(builder.get())).time_evaluator("main", repeat=2)
    assert len(timed(X).results) == 2
    with pytest.raises(RelayError, match="expected 1 arguments"):
        timed()


def test_an_open_function_keeps_a_bounded_number_of_instances(monkeypatch):
    monkeypatch.setattr(relax.vm, "MAX_INSTANCES", 3)
    x = relax.Var("x", R.Tensor(dtype="float64"))
    executable = relax.build(relax.Function([x], x))
    for size in range(1, 9):
        assert executable.call("main", np.ones(size)).shape == (size,)
    assert len(executable._compiled) <= 3
