"""Losses and optimizers against NumPy, the passes that join them, and a network that learns."""

import numpy as np
import pytest
from helpers.relax_programs import dataflow_module, listing, module_of, run, to_numpy, type_of

from relaylite import IRModule, relax, transform
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.tensor import array
from relaylite.relax.script import I, R, from_source
from relaylite.relax.training import AppendLoss, SetupTrainer, Trainer, loss, optimizer

random = np.random.default_rng(0)
P, TARGETS, WEIGHTS = random.normal(size=(4, 3)), random.normal(size=(4, 3)), np.arange(1.0, 4)
CLASSES = np.array([0, 1, 2, 2])
ONE_HOT = np.eye(3, dtype="int64")[CLASSES]
PICKED = (np.log(np.exp(P).sum(1, keepdims=True)) - P)[range(4), CLASSES]
V = R.Tensor((2,), "float64")


@pytest.mark.parametrize(
    ("chosen", "others", "expected"),
    [
        (loss.L1Loss(), [TARGETS], abs(P - TARGETS).mean()),
        (loss.MSELoss("sum"), [TARGETS], ((P - TARGETS) ** 2).sum()),
        (loss.MSELoss("none"), [TARGETS], (P - TARGETS) ** 2),
        (loss.CrossEntropyLoss(), [CLASSES], PICKED.mean()),
        (loss.CrossEntropyLoss("sum", 1), [CLASSES, WEIGHTS], PICKED @ [1, 0, 3, 3]),
        (loss.CategoricalCrossEntropyLoss("sum"), [ONE_HOT, WEIGHTS], PICKED @ [1, 2, 3, 3]),
        (loss.CategoricalCrossEntropyLoss("mean", 2), [ONE_HOT], PICKED[:2].mean()),
    ],
)
def test_a_loss_has_its_value(chosen, others, expected):
    function = chosen(*map(type_of, [P, *others]))
    np.testing.assert_allclose(run(function, P, *others, name=chosen.name), expected)


def sgd(p, g, t, memory):
    return p - 0.1 * (g + 0.2 * p)


def momentum(p, g, t, memory):
    g = g + 0.2 * p
    memory["v"] = 0.9 * memory.get("v", 0) + 0.7 * g
    return p - 0.1 * (g + 0.9 * memory["v"])


def adam(p, g, t, memory):
    memory["m"] = 0.9 * memory.get("m", 0) + 0.1 * g
    memory["v"] = 0.999 * memory.get("v", 0) + 0.001 * g * g
    return p - 0.1 * memory["m"] / (1 - 0.9**t) / (np.sqrt(memory["v"] / (1 - 0.999**t)) + 1e-8)


@pytest.mark.parametrize(
    ("chosen", "formula"),
    [
        (optimizer.SGD(0.1, 0.2), sgd),
        (optimizer.MomentumSGD(0.1, 0.9, 0.3, 0.2, nesterov=True), momentum),
        (optimizer.Adam(0.1), adam),
    ],
)
def test_an_optimizer_follows_its_formula(chosen, formula):
    params = expected = (P, WEIGHTS)
    chosen.init([relax.Var("p", type_of(value)) for value in params])
    step = relax.VirtualMachine(relax.build(chosen.get_function()))[chosen.name]
    state, memories = chosen.state, [{}, {}]
    for t in (1, 2, 3):
        gradients = [random.normal(size=value.shape) for value in expected]
        params, state = step(params, gradients, state)
        expected = list(map(formula, expected, gradients, (t, t), memories))
    assert int(state[0]) == 3
    for actual, wanted in zip(to_numpy(params), expected, strict=True):
        np.testing.assert_allclose(actual, wanted)


def test_the_order_of_an_optimizers_bindings():
    function = optimizer.MomentumSGD(0.5, 0.25, 0.9).init(relax.Var("w", V)).get_function()
    assert [line.replace(', "float64"', "") for line in listing(function)] == [
        "num_steps = optim_states[0]",
        'num_steps_new = R.add(num_steps, R.const(1, "int64"))',
        "w = params[0]",
        "w_grad = gradients[0]",
        "w_v = optim_states[1]",
        "lv = R.multiply(R.const(0.25), w_v)",
        "lv1 = R.multiply(R.const(0.1), w_grad)",
        "w_v_new = R.add(lv, lv1)",
        "lv2 = R.multiply(R.const(0.5), w_v_new)",
        "w_new = R.subtract(w, lv2)",
        "params_new = (w_new,)",
        "optim_states_new = (num_steps_new, w_v_new)",
    ]


def test_an_optimizer_refuses_bad_parameters():
    x = relax.Var("x", V)
    single, whole = (relax.Var("y", R.Tensor((2,), dtype)) for dtype in ("float32", "int32"))
    for params in ([x, x], [x, single], whole, relax.Tuple([x]), relax.Var("t", R.Tuple(V)), []):
        with pytest.raises(ValueError, match="SGD|expected a Var"):
            optimizer.SGD(0.1).init(params)
    with pytest.raises(RuntimeError, match="init"):
        optimizer.SGD(0.1).get_function()


def test_append_loss_joins_the_blocks():
    @R.function
    def main_loss(x: V, targets: V):
        with R.dataflow():
            a = x + x
            b = x * x
            gv = R.sum(R.abs(a - targets))
            R.output(b, gv)
        return gv, b

    mod = dataflow_module("x: V", "a = x + x\nb = x * x", "a, b", V=V)
    l1 = loss.L1Loss("sum")
    assert_structural_equal(AppendLoss("main", l1(V, V))(mod)["main_loss"], main_loss)
    other = R.Tensor((3,), "float64")
    for function, count in [(l1(other, other), 1), (l1(V, V), 3), (loss.L1Loss("none")(V, V), 1)]:
        with pytest.raises(RuntimeError, match="AppendLoss to main"):
            AppendLoss("main", function, count)(mod)
    nested = module_of(lambda x: x + x, V)
    nested["main"] = relax.Function(
        (main := nested["main"]).params,
        relax.SeqExpr(main.body.blocks, [main.body.body, [main.body.body]]),
    )
    with pytest.raises(RuntimeError, match="nested tuple"):
        AppendLoss("main", l1(V, V))(nested)


@I.ir_module
class Perceptron:
    I.module_attrs({"param_num": 3, "state_num": 1})

    @R.function
    def backbone(
        x: R.Tensor(("n", 2), "float32"),
        w0: R.Tensor((2, 8), "float32"),
        b0: R.Tensor((8,), "float32"),
        w1: R.Tensor((8, 2), "float32"),
        steps: R.Tensor((), "float32"),
    ):
        with R.dataflow():
            logits = R.matmul(R.tanh(R.matmul(x, w0) + b0), w1)
            counted = steps + R.const(1.0)
            R.output(logits, counted)
        return logits, counted


XOR_INPUTS, XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], "float32"), np.array([0, 1, 1, 0])


def new_trainer(**options):
    types = [R.Tensor(("n", 2), "float32"), R.Tensor(("n",), "int64")]
    setup = SetupTrainer(loss.CrossEntropyLoss(), optimizer.Adam(0.05), types)
    mod = transform.Sequential([setup, relax.transform.LegalizeOps()])(Perceptron)
    assert_structural_equal(from_source(mod.script(show_meta=True)), mod)
    return Trainer(mod, relax.VirtualMachine(relax.build(mod)), **options)


def test_a_perceptron_learns_exclusive_or():
    np.random.seed(0)
    trainer = new_trainer()
    trainer.xaiver_uniform_init_params()
    losses = [float(trainer.update(XOR_INPUTS, XOR)) for _ in range(150)]
    assert losses[0] > 0.5 and losses[-1] < 0.01
    assert float(trainer.export_states()["steps"]) == 150

    assert trainer.profile_adjoint(XOR_INPUTS, XOR).peak_tensor_bytes > 0

    other = new_trainer()
    other.load_params(trainer.export_params())
    logits, _ = other.predict(XOR_INPUTS[:3])
    assert logits.numpy().argmax(1).tolist() == [0, 1, 1]


def test_a_trainer_refuses_what_does_not_fit_and_loses_nothing():
    trainer = new_trainer(zero_init_param_state=False)
    with pytest.raises(RuntimeError, match="w0, b0, w1: no value yet"):
        trainer.predict(XOR_INPUTS)
    trainer.zero_init_params()
    with pytest.raises(ValueError, match="w1: expected"):
        trainer.load_params({"b0": np.ones(8, "float32"), "w1": np.ones(3, "float32")})
    assert not trainer.export_params()["b0"].numpy().any()
    with pytest.raises(ValueError, match="unknown params"):
        trainer.load_params({"w9": XOR})
    with pytest.raises(ValueError, match="expected 1 targets, got 2"):
        trainer.update(XOR_INPUTS, [XOR, XOR])
    with pytest.raises(ValueError, match="param_num"):
        SetupTrainer(loss.MSELoss(), optimizer.SGD(1), [V, V])(Perceptron.without_attr("param_num"))


def test_an_optimizer_takes_any_iterable_of_parameters():
    weight = relax.Var("w", relax.TensorType((2,)))
    assert optimizer.SGD(0.1).init({"w": weight}.values()).param_list == [weight]


def test_adam_on_float16_survives_zero_small_and_large_gradients():
    chosen = optimizer.Adam(0.125).init(relax.Var("p", R.Tensor((4,), "float16")))
    mod = IRModule({"main": chosen.get_function()})
    p, g, state = np.ones(4, "float16"), np.float16([0, 1e-4, -1, 1000]), chosen.state
    expected, m, v = np.ones(4), 0, 0
    for t, gradient in enumerate([g, 0 * g, g], 1):
        (p,), state = run(mod, (p,), (gradient,), state)
        m, v = 0.9 * m + 0.1 * np.float64(gradient), 0.999 * v + 0.001 * np.float64(gradient) ** 2
        expected -= 0.125 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        assert p.dtype == "float16"
        np.testing.assert_allclose(p, expected, rtol=2e-3)


def test_adam_keeps_a_stored_state_of_float16():
    chosen = optimizer.Adam(0.125).init(relax.Var("p", R.Tensor((2,), "float16")))
    chosen.state = (
        chosen.state[0],
        *(array(x.numpy().astype("float16")) for x in chosen.state[1:]),
    )
    mod = IRModule({"main": chosen.get_function()})
    (p,), state = run(mod, (np.float16([1, 1]),), (np.float16([0, 2]),), chosen.state)
    assert p.tolist() == [1, 0.875] and {x.dtype.name for x in state[1:]} == {"float16"}


def test_the_deviation_of_float16_outlasts_its_variance():
    builder, x = relax.BlockBuilder(), relax.Var("x", R.Tensor((2,), "float16"))
    with builder.function("main", [x]):
        builder.emit_func_output(relax.op.std(x))
    found = run(builder.get(), np.float16([-1000, 1000]))
    assert found == 1000 and found.dtype == "float16"
