"""The points on which releases of Relay conflict, and the spellings that only old ones have."""

import numpy as np
import pytest
import tvm
from tvm import relay
from tvm.relay import ir_pass, transform
from tvm.relay.backend.interpreter import TensorValue, TupleValue, Value

F32 = relay.scalar_type("float32")
x = relay.var("x", F32)
DOUBLE = relay.Function([x], x + x)
ILL_TYPED = relay.Function([x], x + relay.const(1))


@pytest.fixture(params=[(None, "Module"), ("0.6", "Module"), ("0.7", "IRModule")], ids=str)
def eager_module(request, follow):
    era, name = request.param
    follow(era)
    return getattr(relay, name)()


def test_the_version_follows_the_era(follow):
    assert tvm.__version__ == "0.19.0"
    follow("0.6dev")
    assert tvm.__version__ == "0.6.0"


# Storing a function


def test_an_old_module_renames_and_infers_what_it_stores(eager_module):
    eager_module["f"] = DOUBLE
    assert eager_module["f"].params[0] is not x and eager_module["f"].ret_type == F32
    assert "/* ty=float32 */" in eager_module.astext()
    assert isinstance(eager_module, tvm.IRModule) and isinstance(tvm.IRModule(), relay.Module)


def test_an_old_module_refuses_an_ill_typed_function_and_keeps_the_last(eager_module):
    eager_module["f"] = DOUBLE
    with pytest.raises(tvm.error.DiagnosticError):
        eager_module["f"] = ILL_TYPED
    assert eager_module.get_global_var("f").checked_type == relay.FuncType([F32], F32)
    with pytest.raises(tvm.TVMError):
        type(eager_module).from_expr(ILL_TYPED)


def test_an_old_module_waits_for_a_global_that_is_defined_later(eager_module):
    f, g = relay.GlobalVar("f"), relay.GlobalVar("g")
    eager_module[f] = relay.Function([x], g(x))
    eager_module[g] = relay.Function([x], f(x) + x, F32)
    assert eager_module[f].ret_type == F32


def test_an_old_module_stays_typed_through_a_pass(eager_module):
    eager_module["f"] = DOUBLE
    assert transform.ToANormalForm()(eager_module)["f"].body.var.type_annotation == F32


def test_a_new_module_stores_as_given_and_infers_on_demand():
    mod = tvm.IRModule({"f": DOUBLE})
    assert mod["f"] is DOUBLE and mod["f"].checked_type == relay.FuncType([F32], F32)
    mod["g"] = ILL_TYPED
    with pytest.raises(tvm.error.DiagnosticError):
        transform.InferType()(mod)


@pytest.mark.parametrize("era", [None, "0.7"])
def test_only_the_oldest_module_takes_free_variables(era, follow):
    follow(era)
    old = relay.Module()
    with pytest.warns(UserWarning, match="%x become parameters"):
        old["main"] = relay.Function([], x)
    assert old[old.entry_func].checked_type == relay.FuncType([F32], F32)
    with pytest.raises(tvm.TVMError, match="free variables"):
        tvm.IRModule()["main"] = relay.Function([], x)


@pytest.mark.parametrize(("era", "width"), [(None, relay.Any()), ("0.7", 1)])
def test_branches_of_a_static_and_an_open_size(era, width, follow):
    follow(era)
    branches = [relay.var("v", shape=(size,)) for size in (1, relay.Any())]
    typed = relay.testing.run_infer_type(relay.If(relay.const(True), *branches))
    assert typed.checked_type.shape == (width,)


# Passes


@pytest.mark.parametrize("options", [{}, {"ignore_impurity": True}])
def test_writes_that_nobody_reads_are_dead_with_or_without_the_flag(options):
    source = relay.parse_expr("fn (%x: float32) { let %r = ref(%x); ref_write(%r, -%x); %x }")
    result = relay.testing.run_opt_pass(source, transform.DeadCodeElimination(**options))
    assert result.body is result.params[0]


def test_passes_on_bare_expressions_add_no_annotations():
    backward = ir_pass.gradient(relay.Function([x], x))
    simplified = ir_pass.dead_code_elimination(ir_pass.partial_evaluate(backward), inline_once=True)
    expected = relay.Function([x], relay.Tuple([x, relay.Tuple([relay.ones_like(x)])]))
    assert ir_pass.alpha_equal(simplified, expected)
    assert ir_pass.infer_type(DOUBLE).ret_type == F32
    assert ir_pass.to_a_normal_form(x + x).var.type_annotation is None


def test_optimize_on_expr_runs_at_level_three():
    @transform.function_pass(opt_level=3)
    def negate(func, mod, ctx):
        return relay.Function(func.params, -func.body)

    assert transform.OptimizeOnExpr(relay.const(1), negate).op.name == "negative"


def test_running_a_function_leaves_main_alone(eager_module):
    eager_module["main"] = relay.const(1)
    before = eager_module["main"]
    executor = relay.create_executor(mod=eager_module, ctx=tvm.context("llvm", 0))
    assert executor.evaluate(DOUBLE)(2).asnumpy() == 4 and eager_module["main"] is before


def test_gradients_that_were_once_wrong_are_right_in_every_era(follow):
    follow("0.6")
    a, w = relay.var("a", shape=(2, 3), dtype="float64"), relay.var("w", None, (4, 3), "float64")
    layer = relay.tanh(relay.nn.dense(relay.concatenate([a, a * a], 0), w))
    relay.testing.check_grad(relay.Function([a, w], layer * layer), scale=1)


# Equality


def test_in_0_6_an_object_on_both_sides_is_equal_outright(follow):
    a, b = relay.TypeVar("a"), relay.TypeVar("b")
    functions = relay.Function([x], x), relay.Function([relay.var("y", F32)], x)
    types = relay.FuncType([], a, [a]), relay.FuncType([], a, [b])
    assert not relay.alpha_equal(*functions) and types[0] != types[1]
    follow("0.6")
    assert relay.alpha_equal(*functions) and types[0] == types[1]
    relay.analysis.assert_graph_equal(*functions)


def test_the_hash_of_0_6_takes_globals_by_name_as_its_equality_does(follow):
    follow("0.6")
    hashes = [relay.analysis.structural_hash(relay.GlobalVar(name)) for name in "ffg"]
    assert hashes[0] == hashes[1] != hashes[2]


def test_each_assertion_raises_the_class_that_its_era_catches():
    with pytest.raises(tvm.TVMError):
        relay.analysis.assert_alpha_equal(DOUBLE, ILL_TYPED)
    with pytest.raises(ValueError):
        tvm.ir.assert_structural_equal(DOUBLE, ILL_TYPED)


def test_a_scalar_stands_for_a_tensor_in_old_comparisons(follow):
    with pytest.raises(AssertionError, match="shape"):
        tvm.testing.assert_allclose(np.ones(3), 1)
    follow("0.7")
    tvm.testing.assert_allclose(np.ones(3), 1)


# Natural numbers


def test_each_way_of_defining_nat_has_its_own_names():
    old, new = relay.prelude.Prelude(), relay.prelude.Prelude()
    relay.testing.add_nat_definitions(old)
    new.mod.import_from_std("nat.rly")
    assert (old.z.name_hint, old.s.name_hint, old.add.name_hint) == ("z", "s", "add")
    assert [case.name_hint for case in new.mod.get_type("nat")[1:]] == ["zero", "succ"]
    for p, double in [(old, old.double), (new, new.mod.get_global_var("nat_double"))]:
        run = relay.create_executor(mod=p.mod).evaluate
        assert relay.testing.count(p, run(double(relay.testing.make_nat_expr(p, 3)))) == 6
        assert relay.testing.count(p, run(double)(relay.testing.make_nat_value(p, 2))) == 4


# Text


def test_only_0_6_prints_the_old_text(follow):
    assert DOUBLE.astext().startswith('#[version = "0.0.5"]\n') and str(DOUBLE).startswith("fn")
    follow("0.6")
    assert str(DOUBLE).startswith("v0.0.4\n")
    assert relay.analysis.graph_equal(relay.fromtext(str(DOUBLE)), DOUBLE)
    assert isinstance(relay.fromtext("v0.0.4\ndef @f() { 1 }"), relay.Module)


def test_an_operator_prints_bare_and_is_wrapped_in_its_repr():
    assert (str(relay.op.get("add")), repr(relay.op.get("add"))) == ("add", "Op(add)")


# Parameters that moved


def test_old_positional_arguments_are_known_by_their_type():
    assert relay.take(x, x, 0, "wrap").attrs.mode == "wrap"
    assert relay.strided_slice(x, [0], [1], [1], "size").attrs.slice_mode == "size"
    assert relay.nn.avg_pool2d(x, (2, 2), (1, 1), (1, 1), "NHWC").attrs.layout == "NHWC"


@pytest.mark.parametrize(
    ("era", "fourth", "field"),
    [(None, (2, 2), "dilation"), (None, (0, 2), "padding"), ("0.7", (2, 2), "padding")],
)
def test_the_fourth_argument_of_pooling(era, fourth, field, follow):
    follow(era)
    for pool in (relay.nn.max_pool2d, relay.nn.avg_pool2d):
        assert pool(x, (3, 3), (1, 1), fourth).attrs[field][:2] == fourth


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("rank", [1, 3])
def test_in_0_7_padding_comes_fourth_at_every_rank(rank, kind, follow):
    follow("0.7")
    attrs = getattr(relay.nn, f"{kind}_pool{rank}d")(x, 3, 1, (2,) * rank).attrs
    assert (attrs.padding, attrs.dilation) == ((2, 2) * rank, (1,) * rank)


def test_in_0_6_register_sets_an_attribute(follow):
    follow("0.6")
    relay.op.op.register("exp", "old_spelling", 1)
    assert relay.op.get("exp").get_attr("old_spelling") == 1
    relay.op.get("exp").reset_attr("old_spelling")


# Values


def test_results_answer_to_the_classes_of_0_6():
    pair = relay.var("pair")
    run = relay.create_executor().evaluate(relay.Function([pair], pair))
    result = run(TupleValue(TensorValue(np.ones(2)), Value.from_scalar(3)))
    assert isinstance(result, TupleValue) and isinstance(result, Value)
    assert isinstance(result[0], TensorValue) and not isinstance(result, TensorValue)
    assert result.fields[1].data.asnumpy().dtype == "int32"


def test_an_old_module_takes_another_entry(eager_module):
    eager_module["double"] = DOUBLE
    eager_module.entry_func = eager_module.get_global_var("double")
    assert relay.create_executor(mod=eager_module).evaluate()(2.0).numpy() == 4


def test_0_6_reads_back_an_operator_as_str_gave_it(follow):
    follow("0.6")
    assert relay.fromtext(str(relay.op.get("nn.dense"))) is relay.op.get("nn.dense")
