"""Building nodes, types, attributes and tensors."""

import copy
import pickle

import numpy as np
import pytest

import relaylite as relay
from relaylite.ir import tensor
from relaylite.ir.reflection import EnvFunc, convert, make_node

F32 = relay.scalar_type("float32")


def test_expressions_compare_by_identity_and_types_by_structure():
    x = relay.var("x")
    assert x.same_as(x) and x != relay.var("x") and x + x != x + x
    assert relay.TupleType([F32]) == relay.TupleType([relay.TensorType((), "float")])
    assert relay.TensorType((2,)) != relay.TensorType((2,), "float64")
    assert relay.TypeVar("a") != relay.TypeVar("a")
    assert relay.IncompleteType() != relay.IncompleteType()


def test_function_types_ignore_the_names_of_their_parameters_but_not_the_kinds():
    def identity(kind=relay.TypeKind.Type):
        a = relay.TypeVar("a", kind)
        return relay.FuncType([a], a, [a])

    assert identity() == identity() and hash(identity()) == hash(identity())
    assert identity() != identity(relay.TypeKind.ShapeVar)


def test_a_variable_takes_a_type_a_dtype_or_a_shape():
    assert relay.var("x", dtype="int32").type_annotation is None
    assert relay.var("x", "int").type_annotation == relay.scalar_type("int32")
    assert relay.var("x", shape=[2], dtype="uint1").type_annotation.dtype == "bool"
    with pytest.raises(ValueError, match="not both"):
        relay.var("x", F32, shape=(2,))


def test_dimensions():
    shaped = relay.TensorType((np.int64(2), 3))
    assert shaped.shape[0] + 1 == 3 and shaped.shape[1].value == 3
    assert [type(size) for size in shaped.concrete_shape] == [int, int]
    with pytest.raises(TypeError, match="only at run time"):
        _ = relay.TensorType((relay.Any(),)).concrete_shape
    for shape in ((-1,), (1.5,), "xx"):
        with pytest.raises(relay.RelayError, match="expected sizes"):
            relay.TensorType(shape)


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (1, None, "int32"),
        (1.0, None, "float32"),
        (True, None, "bool"),
        (np.ones(2), None, "float32"),
        (np.ones(2, "int8"), None, "int8"),
        (tensor.array(np.ones(2)), None, "float64"),
        (2**40, "int64", "int64"),
        (1, np.float16, "float16"),
        (1, F32, "float32"),
    ],
)
def test_the_dtype_of_a_constant(value, dtype, expected):
    assert relay.const(value, dtype).data.dtype == expected


def test_a_tensor_is_converted_to_a_numpy_dtype():
    tensor = relay.const(1.5).data
    assert relay.const(tensor, np.dtype("float64")).data.dtype == "float64"


def test_a_constant_holds_the_tensor_that_it_is_given():
    data = tensor.array([1, 2])
    assert relay.Constant(data).data is data


@pytest.mark.parametrize("value", [2**40, [0, -(2**31) - 1], "one", None])
def test_const_refuses_what_it_would_lose(value):
    with pytest.raises(ValueError, match="const"):
        relay.const(value)


def test_sequence_fields_equal_the_converted_lists():
    x, a = relay.var("x"), relay.TypeVar("a")
    fields = [
        (relay.Tuple([x]).fields, [x]),
        (x(x).args, [x]),
        (x(x).type_args, []),
        (relay.Function([x], x, a, [a]).params, [x]),
        (relay.Function([x], x, a, [a]).type_params, [a]),
        (relay.FuncType([a], a).arg_types, [a]),
        (relay.TupleType([a]).fields, [a]),
        (relay.TensorType([1, 2]).shape, [1, 2]),
    ]
    for field, items in fields:
        assert field == convert(items)
        assert field.same_as(field) and not field.same_as(convert(items))


def test_python_operators_build_calls():
    x, y = relay.var("x"), relay.var("y")
    calls = [x + y, x - y, x * y, x / y, x < y, x <= y, x > y, x >= y]
    names = "add subtract multiply divide less less_equal greater greater_equal"
    assert [call.op.name for call in calls] == names.split()
    assert all(call.args == (x, y) for call in calls)
    assert (-x).op.name == "negative" and x.astype("int8").attrs.dtype == "int8"


@pytest.mark.parametrize("number", [1, 1.5, np.ones(2)])
def test_a_bare_number_is_no_operand(number):
    for build in (lambda x: x + number, lambda x: number * x):
        with pytest.raises(TypeError, match="const"):
            build(relay.var("x"))


def test_a_part_of_the_wrong_class_is_refused_at_once():
    x = relay.var("x")
    builds = [
        lambda: relay.Let(x + x, x, x),
        lambda: relay.Function(["x"], x),
        lambda: relay.Var("x", "float32"),
        lambda: relay.Match(x, [x]),
        lambda: relay.TupleType([x]),
    ]
    for build in builds:
        with pytest.raises(TypeError, match="expected a"):
            build()


def test_a_tuple_wrapper_unpacks():
    parts = relay.split(relay.var("x", shape=(6,)), 3)
    assert [part.index for part in parts] == [0, 1, 2] and parts[-1].index == 2
    assert parts[0].tuple_value is parts.astuple()
    with pytest.raises(IndexError):
        parts[3]


def test_function_attributes_are_changed_on_a_copy():
    plain = relay.Function([], relay.const(1))
    labelled = plain.with_attr("Inline", 1).with_attr({"Compiler": "a", "Note": None})
    assert not plain.attrs
    assert labelled.attrs["Inline"].value == 1 and labelled.attrs.Compiler == "a"
    assert labelled.without_attr("Inline").attrs.keys() == ["Compiler", "Note"]


def test_records_have_defaults_and_compare_by_content():
    record = make_node("attrs.TestAttrs", name="a")
    assert (record.axis, record.padding) == (10, (0, 0))
    assert record == make_node("attrs.TestAttrs", name="a", padding=[0, 0])
    assert record != make_node("attrs.TestAttrs", name="a", axis=1)
    assert make_node("DictAttrs", x=1) == make_node("DictAttrs", x=1)
    for key, fields in [("attrs.TestAttrs", {}), ("attrs.TestAttrs", {"nme": "a"}), ("Nope", {})]:
        with pytest.raises(relay.RelayError):
            make_node(key, **fields)


def test_a_relation_is_known_by_its_name():
    name = "tvm.relay.type_relation.Broadcast"
    assert EnvFunc.get(name) == EnvFunc.get(name) != EnvFunc.get(name[:-9] + "Identity")
    with pytest.raises(relay.RelayError, match="Broadcast"):
        EnvFunc.get("Brodcast")


def test_a_span_is_a_range_or_a_point():
    span, point = relay.Span(None, 1, 2, 3, 4), relay.Span(relay.SourceName("f"), 5, 6)
    assert (span.source_name, span.line, span.end_line, span.end_column) == (None, 1, 2, 4)
    assert (point.source.name, point.lineno, point.col_offset, str(point)) == ("f", 5, 6, "f:5:6")


def test_a_copy_is_the_node_itself_and_a_pickle_an_equal_one():
    x = relay.var("x", F32)
    function = relay.Function([x], x + x)
    assert copy.deepcopy(function) is function
    relay.assert_structural_equal(pickle.loads(pickle.dumps(function)), function)


def test_a_tensor_copies_unless_asked_to_share():
    source = np.arange(4.0)
    copied, shared = tensor.array(source), tensor.from_dlpack(source)
    source[0] = 9
    copied.numpy()[1] = 9
    assert copied.numpy().tolist() == [0, 1, 2, 3] and shared.numpy()[0] == 9
    assert tensor.from_dlpack(copied.to_dlpack()).shape == (4,)


def test_a_tensor_is_filled_in_place():
    target = tensor.empty((2,), "int32")
    tensor.array([1, 2]).copyto(target)
    target[1:] = 5
    assert (target.numpy().tolist(), target.dtype) == ([1, 5], "int32")
    with pytest.raises(ValueError, match=r"expected shape \(2,\)"):
        target.copyfrom([1, 2, 3])


def test_a_function_type_without_a_result_gives_the_empty_tuple():
    assert relay.FuncType([F32], None) == relay.FuncType([F32], relay.TupleType([]))


def test_parameter_values_travel_with_a_function():
    x = relay.var("x", shape=(2,))
    plain = relay.Function([x], x).set_attribute("name", "f")
    assert not plain.get_params() and not plain.virtual_device_
    carrying = plain.set_params({x: tensor.array(np.float32([1, 2]))})
    loaded = relay.load_json(relay.save_json(carrying))
    ((var, value),) = loaded.get_params().items()
    assert var is loaded.params[0] and value.data.numpy().tolist() == [1, 2]
    assert loaded.get_attribute("name") == "f"
