"""`relay.testing`, the references of `topi.testing`, and values that programs make in passing."""

import os

import numpy as np
import pytest
import tvm
from numpy.testing import assert_allclose
from tvm import relay, topi
from tvm.relay import testing
from tvm.relay.testing.temp_op_attr import TempOpAttr

x, y = relay.var("x", shape=(2, 3)), relay.var("y", shape=(3,))


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


def run(function, *arguments):
    return relay.create_executor("reference").evaluate(function)(*arguments)


@pytest.mark.parametrize("mode", ["higher_order", "first_order"])
@pytest.mark.parametrize("body", [x * y + x, x <= y, relay.Tuple([x - y, y])], ids=type)
def test_check_grad_accepts_right_gradients_in_float32(body, mode):
    testing.check_grad(relay.Function([x, y], body), mode=mode, eps=1e-3, scale=0.1, atol=1e-4)


def test_check_grad_finds_a_wrong_rule_among_the_inputs_chosen():
    function = relay.Function([x, y], relay.negative(x) + y)
    inputs = [np.zeros((2, 3), "float32"), np.zeros(3, "float32")]
    with TempOpAttr("negative", "FPrimalGradient", lambda call, grad: [grad]):
        testing.check_grad(function, inputs, test_inputs=inputs[1:])
        with pytest.raises(AssertionError, match="the gradient for %x"):
            testing.check_grad(function)
    with pytest.raises(ValueError, match="at least one of the inputs"):
        testing.check_grad(function, inputs, test_inputs=[inputs[0].copy()])


def test_check_numerical_grads():
    a, b = np.array([1.0, 2.0]), np.array([3.0, 5.0])

    def dot(a, b):
        return a @ b

    tvm.testing.check_numerical_grads(dot, [a, b], [b, a])
    tvm.testing.check_numerical_grads(dot, {"b": b, "a": a}, {"a": b})
    for wrong in (a, b * np.nan, b[:1]):
        with pytest.raises(AssertionError, match="the gradient for input 0"):
            tvm.testing.check_numerical_grads(dot, [a, b], [wrong])


def test_random_tensors():
    uniform = testing.rand("float32", 20, 5)
    assert uniform.shape == (20, 5) and 0 <= uniform.numpy().min() < uniform.numpy().max() < 1
    normal = testing._np_randn_from_type(relay.TensorType((4000,)), scale=0.5, mean=3)
    assert_allclose([normal.mean(), normal.std()], [3, 0.5], atol=0.05)


def test_a_workload_has_every_parameter_but_the_data():
    data = relay.var("data", shape=(1, 3, 8, 8))
    net = relay.nn.conv2d(data, relay.var("weight"), channels=4, kernel_size=(3, 3))
    net = relay.nn.bias_add(net, relay.var("bias"))

    def fill(name, array):
        assert not array.any()
        array += len(name)

    mod, params = testing.create_workload(net, fill)
    assert mod["main"].ret_type.shape == (1, 4, 6, 6)
    assert {name: value.shape for name, value in params.items()} == {
        "weight": (4, 3, 3, 3),
        "bias": (4,),
    }
    assert (params["bias"].numpy() == 4).all()
    draws = [testing.create_workload(net, seed=seed)[1]["weight"].numpy() for seed in (1, 1, 2)]
    assert (draws[0] == draws[1]).all() and (draws[0] != draws[2]).any()


def test_the_perceptron_agrees_with_numpy():
    mod, params = testing.mlp.get_workload(2, num_classes=3, image_shape=(2, 2))
    data = np.random.randn(2, 2, 2).astype("float32")
    hidden = data.reshape(2, 4)
    for layer in "123":
        scores = hidden @ params[f"fc{layer}_weight"].numpy().T + params[f"fc{layer}_bias"].numpy()
        hidden = np.maximum(scores, 0)
    result = relay.create_executor(mod=mod).evaluate()(data, **params)
    assert_allclose(result, np.exp(scores) / np.exp(scores).sum(1, keepdims=True), rtol=1e-5)


def test_the_lstm_agrees_with_numpy():
    mod, params = testing.lstm.get_workload(2, 3)
    data, weights = np.random.randn(1, 3).astype("float32"), dict(params.items())
    h = c = np.zeros((1, 3))
    for step in "01":
        gates = data @ weights[f"i2h_{step}_weight"].numpy().T
        admit, keep, new, emit = np.split(gates + h @ weights[f"h2h_{step}_weight"].numpy().T, 4, 1)
        c = c / (1 + np.exp(-keep)) + np.tanh(new) / (1 + np.exp(-admit))
        h = np.tanh(c) / (1 + np.exp(-emit))
    assert_allclose(relay.create_executor(mod=mod).evaluate()(data=data, **params), h, atol=1e-6)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("max", {}), ("avg", {"count_include_pad": True}), ("avg", {"count_include_pad": False})],
)
def test_the_pooling_reference_agrees_with_the_operator(kind, options, ceil_mode):
    window = {"pool_size": (2, 3), "strides": (2, 2), "padding": (1, 0, 2, 1), **options}
    data = relay.var("data", shape=(2, 2, 5, 6), dtype="float64")
    pooled = getattr(relay.nn, f"{kind}_pool2d")(data, ceil_mode=ceil_mode, **window)
    values = np.random.randn(2, 2, 5, 6)
    dy = np.random.randn(*topi.utils.get_const_tuple(pooled.checked_type.shape))
    _, (found,) = run(relay.transform.vjp(relay.Function([data], pooled)), values, dy)
    expected = topi.testing.pool_grad_nchw(
        values, dy, pool_type=kind, ceil_mode=ceil_mode, **window
    )
    assert_allclose(found, expected)


@pytest.mark.parametrize("groups", [1, 2])
def test_the_convolution_reference_agrees_with_the_operator(groups):
    values, weight = np.random.randn(2, 4, 6, 7), np.random.randn(6, 4 // groups, 3, 2)
    w = relay.var("w", shape=weight.shape, dtype="float64")
    result = relay.nn.conv2d(relay.const(values, "float64"), w, (2, 1), (1, 0), groups=groups)
    dy = np.random.randn(*result.checked_type.concrete_shape)
    _, (found,) = run(relay.transform.vjp(relay.Function([w], result)), weight, dy)
    reference = topi.testing.conv2d_backward_weight_python
    assert_allclose(found, reference(dy, values, (3, 2), (2, 1), (1, 0), groups=groups))


def test_padding_is_spelt_out():
    pad = topi.nn.utils.get_pad_tuple
    assert pad((1, 2), (3, 3)) == (1, 2, 1, 2) and pad("SAME", (4, 3)) == (2, 1, 1, 1)


def test_any_target_can_be_named_and_entered():
    with tvm.target.Target("cuda -libs=cudnn", host="llvm") as target:
        assert tvm.target.Target.current() is target
    assert tvm.target.Target.current() is None
    assert tvm.target.Target(target).kind.name == tvm.target.cuda().kind.name == "cuda"
    assert tvm.target.VirtualDevice(tvm.cpu(), target).target is target
    assert relay.backend.Executor("graph", {"link-params": True})["link-params"]


def test_only_the_cpu_exists():
    assert tvm.testing.enabled_targets() == testing.ctx_list() == [("llvm", tvm.cpu())]
    assert tvm.device("llvm -mcpu=native", 0) == tvm.nd.array(1).device
    assert (tvm.gpu().device_type, tvm.cuda(0).exist) == (2, False)
    assert not tvm.contrib.cudnn.exists() and not tvm.module.enabled("cuda")
    with pytest.raises(tvm.TVMError, match="devices other than the CPU"):
        tvm.nd.array(1, tvm.cuda())


def test_scalars_of_the_tensor_compiler_serve_as_dimensions():
    n = tvm.te.size_var("n")
    shape = relay.TensorType((n, tvm.tir.IntImm("int64", 2), tvm.script.tir.int32(3))).shape
    assert shape == (n, 2, 3)
    assert isinstance(shape[0], tvm.tir.SizeVar) and isinstance(shape[1], tvm.tir.IntImm)


def test_containers():
    items, table = tvm.ir.container.Array([1, x]), tvm.ir.container.Map({"a": [1]})
    assert items == tvm.runtime.convert((1, x)) and items[0].value == 1
    assert isinstance(relay.Tuple([x]).fields, tvm.ir.container.Array)
    assert isinstance(table, tvm.ir.container.Map) and table.items()[0] == ("a", (1,))
    assert isinstance(x, tvm.runtime.Object) and not isinstance(1.5, tvm.runtime.Object)


def test_global_functions():
    tvm.register_func("tests.length", len, override=True)
    assert tvm.get_global_func("tests.length") is len
    assert tvm.get_global_func("relay.ext.dnnl", True) is None
    with pytest.raises(tvm.TVMError, match="already registered"):
        tvm.register_func("tests.length")(len)


def test_a_temporary_folder_goes_with_its_object():
    folder = tvm.contrib.util.tempdir()
    path = folder.temp_dir
    (folder / "a").touch()
    assert folder.listdir() == ["a"]
    del folder
    assert not os.path.exists(path)
