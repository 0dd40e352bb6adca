"""What scripts written for Relay do in passing: tuning passes, analyses, pictures and the like."""

import numpy as np
import pytest
import tvm
from tvm import relay
from tvm.contrib import relay_viz

import relaylite
from relaylite.compat import idle_passes


def network():
    x, w = relay.var("x", shape=(1, 2, 4, 4)), relay.var("w", shape=(2, 2, 1, 1))
    first = relay.nn.relu(relay.nn.conv2d(x, w))
    both = relay.nn.conv2d(first, w) + relay.nn.conv2d(x, w)
    return relay.transform.InferType()(tvm.IRModule.from_expr(both / relay.const(4.0)))


@pytest.mark.parametrize("name", sorted(set(idle_passes.__all__) - {"LayoutConfig"}))
def test_a_tuning_pass_changes_nothing(name):
    options = [{"nn.conv2d": ["NHWC", "default"]}] if name == "ConvertLayout" else []
    steps = tvm.transform.Sequential([getattr(relay.transform, name)(*options)])
    with tvm.transform.PassContext(opt_level=4), relay.transform.LayoutConfig([0]):
        tvm.ir.assert_structural_equal(steps(network()), network())


def test_a_tuning_registration_gives_its_function_back():
    @relay.op.register_alter_op_layout("nn.conv2d", level=101)
    def alter(attrs, inputs, tinfos, out_type):
        return "altered"

    assert alter(*[None] * 4) == "altered"
    assert relay.op.op.register_legalize("nn.conv2d", alter) is alter
    relay.backend.te_compiler.get().clear()


def test_analyses():
    mod, analysis = network(), relay.analysis
    assert analysis.list_op_freqs(mod) == {"nn.conv2d": 3, "nn.relu": 1, "add": 1, "divide": 1}
    assert analysis.count_layers(mod["main"], ["nn.conv2d"]) == 2
    assert analysis.all_dtypes(relay.argmax(mod["main"].body)) == {"float32", "int32"}
    one = relay.const(1)
    assert analysis.check_constant(relay.Tuple([one, relay.Tuple([one])]))
    assert not analysis.check_constant(one + one) and not analysis.check_constant(relay.var("x"))


@pytest.mark.parametrize(
    "divisor, operator", [([4.0, 0.5], "multiply"), ([4.0, 0.0], "divide"), ([4, 2], "divide")]
)
def test_div_to_mul(divisor, operator):
    constant = relay.const(divisor)
    x = relay.var("x", shape=(2,), dtype=constant.data.dtype)
    body = relay.transform.DivToMul()(tvm.IRModule.from_expr(x / constant))["main"].body
    assert body.op.name == operator
    assert body.args[1].data.numpy().tolist() == ([0.25, 2] if operator == "multiply" else divisor)


def test_change_batch():
    mod = network()
    changed = relay.transform.ChangeBatch({mod["main"].params[0]: 0}, batch_size=8)(mod)
    assert changed["main"].ret_type.shape == (8, 2, 4, 4)


BATCHED_BODIES = {
    "let": "let %y = %x + %w; let %flat = reshape(%y, newshape=[-1]); reshape_like(%flat, %x)",
    "inner": "let %f = fn (%a, %b) { %a + %b }; %f(%x, %w)",
    "same_shape": "let %f = fn (%a, %b) { %a + sum(%b) * %w }; %f(%x, ones(shape=[4, 3], "
    'dtype="float32") / 12f)',
    "match": "match (Some(%x)) { Some(%y) => %y + %w, None => %x }",
    "prelude": "@hd(@map(fn (%y) { %y + %w }, Cons(%x, Nil)))",
    "reference": "let %r = ref(%x); ref_write(%r, ref_read(%r) + %w); ref_read(%r)",
    "loop": "let %f = fn (%n: int32, %y) { if (%n == 0) { %y } else { %f(%n - 1, %y + %w) } }; "
    "%f(1, %x)",
    "uncalled": "let %f = fn (%u: Tensor[(5), float32]) { %x }; let %y = %x + %w; %y",
    "open_size": "let %y: Tensor[(4, ?), float32] = %x; %y + %w",
}


@pytest.mark.parametrize("kind", BATCHED_BODIES)
def test_change_batch_infers_inner_types_again(kind):
    mod = relaylite.parse(
        '#[version = "0.0.5"]\n'
        "def @main(%x: Tensor[(4, 3), float32], %w: Tensor[(3), float32])"
        f"{{ {BATCHED_BODIES[kind]} }}",
        init_module=relaylite.Prelude().mod,
    )
    changed = relay.transform.ChangeBatch({mod["main"].params[0]: 0}, batch_size=7)(mod)
    x, w = np.arange(21, dtype="float32").reshape(7, 3), np.float32([1, 2, 3])
    found = relaylite.create_executor("reference", changed).evaluate()(x, w)
    np.testing.assert_allclose(found.numpy(), x + w, rtol=1e-6)


def test_printing_instruments(capsys):
    tools = tvm.ir.instrument
    steps = tvm.transform.Sequential([relay.transform.DeadCodeElimination()])
    for instrument, heading in [
        (tools.PrintBeforeAll(), "Before Running Pass: sequential"),
        (tools.PrintAfterAll(), "After Running Pass: sequential"),
        (tools.PassPrintingInstrument([], ["DeadCodeElimination"]), "Pass: DeadCodeElimination"),
    ]:
        mod = network()
        with tvm.transform.PassContext(instruments=[instrument]):
            steps(mod)
        printed = capsys.readouterr().out
        assert heading in printed and "nn.conv2d" in printed
    assert "Before" not in printed and "sequential" not in printed


def test_a_pass_applied_to_some_functions():
    mod = relay.parse('#[version = "0.0.5"]\ndef @f() { 1 + 2 }\ndef @fg() { 3 + 4 }')
    only = tvm.ir.transform.ApplyPassToFunction
    folded = only(relay.transform.FoldConstant(), "f")(mod)
    assert isinstance(folded["f"].body, relay.Constant) and folded["fg"] is mod["fg"]
    with pytest.raises(tvm.TVMError, match="no function matches 'h'"):
        only(relay.transform.FoldConstant(), "h", True)(mod)


def test_small_names():
    x, y = relay.var("x"), relay.var("x")
    assert x.handle.value == x.handle.value != y.handle.value
    assert tvm.runtime.container.ShapeTuple([2, 3]) == (2, 3)
    assert tvm.tir.indexdiv(7, 2) == 3 and tvm.tir.floordiv(tvm.te.size_var(), 2) is relay.Any()
    assert tvm.device_from_target(tvm.target.Target("llvm")) == tvm.cpu()
    assert tvm.ir.Call is relaylite.relax.Call
    call = relay.expr.CallWithFields(relay.nn.softmax(x, axis=0), args=[y])
    assert (call.op.name, call.args, call.attrs.axis) == ("nn.softmax", (y,), 0)


def test_optimize_binds_parameters():
    mod, params = relay.optimize(network(), "llvm", {"w": np.ones((2, 2, 1, 1), "float32")})
    assert [param.name_hint for param in mod["main"].params] == ["x"] and not params


def test_relay_viz(tmp_path, capsys, monkeypatch):
    relay_viz.RelayVisualizer(network()).render()
    assert "nn.relu" in capsys.readouterr().out
    monkeypatch.setattr(
        "graphviz.pipe", lambda program, form, source, quiet: form.encode() + source
    )
    plotter = relay_viz.DotPlotter(graph_attr={"color": "red"})
    shown = relay_viz.RelayVisualizer(network(), {}, plotter, relay_viz.DotVizParser())
    shown.render(str(tmp_path / "net"))
    source = relaylite.draw(network()).dot
    assert (tmp_path / "net").read_text("utf-8") == source
    assert (tmp_path / "net.pdf").read_text("utf-8") == "pdf" + source


@pytest.mark.parametrize("era", ["0.6", "0.7"])
def test_the_builders_of_old_eras_keep_their_meaning(era, follow):
    follow(era)
    rows, a = np.array([True, False]), np.arange(4, dtype="float32").reshape(2, 2)
    image, kernel = a[:1].reshape(1, 2, 1, 1), a.reshape(2, 2, 1, 1)
    chosen = relay.where(*map(relay.const, (rows, a, -a)))
    spread = relay.nn.conv2d_transpose(
        relay.const(image), relay.const(kernel), kernel_layout="OIHW"
    )
    unnamed = relay.nn.conv2d_transpose(relay.const(image), relay.const(kernel))
    mod = tvm.IRModule.from_expr(relay.Tuple([chosen, spread, unnamed]))
    for program in (mod, tvm.parser.fromtext(mod.astext())):
        chosen, spread, unnamed = relaylite.compile(program)()
        np.testing.assert_array_equal(chosen, np.where(rows[:, None], a, -a))
        np.testing.assert_array_equal([spread.ravel(), unnamed.ravel()], [a[0] @ a] * 2)
