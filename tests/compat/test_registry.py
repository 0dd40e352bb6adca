"""Users' operators and operator attributes, in the legacy spelling."""

import itertools

import pytest
import tvm
from tvm import relay
from tvm.relay.op import op as registry
from tvm.relay.testing import run_infer_type
from tvm.relay.testing.temp_op_attr import TempOpAttr

from relaylite.ir import op as op_module

VECTOR, MATRIX = relay.var("v", shape=(3,)), relay.var("m", shape=(2, 1))
_numbers = itertools.count()


@pytest.fixture
def op():
    name = f"legacy.custom{next(_numbers)}"
    registry.register(name, "for one test")
    yield registry.get(name)
    del op_module._registry[name]


def test_a_name_is_registered_once(op):
    with pytest.raises(tvm.TVMError, match="already registered"):
        registry.register(op.name)
    with pytest.raises(tvm.TVMError, match="not registered"):
        registry.get("legacy.missing")


def test_an_operator_describes_itself(op):
    op.set_num_inputs(1)
    op.add_argument("data", "Tensor", "the input")
    op.set_support_level(1)
    registry.register_pattern(op.name, registry.OpPattern.ELEMWISE)
    registry.register_stateful(op.name, False)
    assert (op.num_inputs, op.support_level, op.arguments[0].name) == (1, 1, "data")
    assert (op.get_attr("TOpPattern"), op.get_attr("TOpIsStateful")) == (0, False)


def test_the_higher_level_wins_and_a_tie_is_refused(op):
    @tvm.ir.register_op_attr(op.name, "key")
    def first():
        pass

    tvm.ir.register_op_attr(op.name, "key", "lower", level=9)
    assert op.get_attr("key") is first and op.get_attr("other") is None
    with pytest.raises(tvm.TVMError, match="level 10"):
        tvm.ir.register_op_attr(op.name, "key", "tie")
    with TempOpAttr(op.name, "key", "for now"):
        assert op.get_attr("key") == "for now"
    assert op.get_attr("key") is first
    op.reset_attr("key")
    assert not op.has_attr("key")


@pytest.mark.parametrize(
    ("rule", "shape"),
    [
        (("Broadcast",), (2, 3)),
        (("Swap", lambda types, attrs: relay.TensorType(types[1].shape[::-1])), (1, 2)),
    ],
)
def test_a_type_rule_is_enough_to_infer_print_and_parse(op, rule, shape):
    op.add_type_rel(*rule)
    function = run_infer_type(relay.Function([VECTOR, MATRIX], op(VECTOR, MATRIX)))
    assert function.ret_type.shape == shape
    tvm.ir.assert_structural_equal(relay.parse_expr(function.astext()), function)


def test_a_gradient_rule_replaces_the_built_in_one():
    with TempOpAttr("exp", "FPrimalGradient", lambda call, grad: [-grad]):
        backward = relay.transform.gradient(relay.Function([VECTOR], relay.exp(VECTOR)))
    _, (slope,) = relay.create_executor().evaluate(backward)([1, 2, 3])
    assert slope.numpy().tolist() == [-1, -1, -1]


@pytest.mark.parametrize(
    ("level", "names"),
    [
        (1, "add subtract multiply divide exp log sqrt rsqrt tanh nn.dense nn.softmax"),
        (2, "nn.conv2d nn.max_pool2d nn.avg_pool2d"),
        (3, "ceil floor trunc round sign abs negative cast reshape transpose"),
        (4, "equal less greater sum mean max"),
        (10, "annotation.checkpoint annotation.stop_fusion"),
    ],
)
def test_support_levels(level, names):
    assert {registry.get(name).support_level for name in names.split()} == {level}
