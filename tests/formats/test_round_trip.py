"""Whatever is saved, as text of either version or as JSON, loads as an equal program."""

import pickle

import numpy as np
import pytest

from relaylite import ops
from relaylite.formats import astext, load_json, parse, parse_expr, save_json
from relaylite.infer import infer_module
from relaylite.ir.dims import ANY, SizeVar
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.expr import (
    Call,
    Clause,
    Constant,
    Constructor,
    Function,
    GlobalVar,
    If,
    Let,
    Match,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    RefCreate,
    RefRead,
    Tuple,
    TupleGetItem,
    Var,
    const,
    var,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.reflection import EnvFunc, make_node
from relaylite.ir.types import (
    FuncType,
    GlobalTypeVar,
    Kind,
    RefType,
    TensorType,
    TupleType,
    TypeData,
    TypeRelation,
    TypeVar,
    scalar_type,
)
from relaylite.prelude import Prelude

INT = scalar_type("int32")
ODD_NAMES = ["", "a b", "a.0", "x/", "%", '"\\\n', "é", "\ud800", "*/", "fn", "type", "_", "True"]
ODD_NAMES += ["add", "int32", "Tensor", "inff", "METADATA", "relation", "0"]


def check(node):
    is_module = isinstance(node, IRModule)
    node = infer_module(node) if is_module else node
    read = parse if is_module else parse_expr
    for copy in (
        read(astext(node)),
        read(astext(node, version="0.0.4")),
        load_json(save_json(node)),
    ):
        assert_structural_equal(copy, node, map_free_vars=not is_module)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floats_keep_every_bit(dtype):
    info, size = np.finfo(dtype), np.dtype(dtype).itemsize
    edges = [info.max, info.min, info.tiny, info.smallest_subnormal, 1 / 3, -0.0, np.inf, np.nan]
    random = np.frombuffer(np.random.default_rng(0).bytes(400 * size), dtype)
    odd_nan = np.frombuffer(b"\xff" * size, dtype)
    values = np.concatenate([np.array(edges, dtype), -np.array(edges, dtype), random, odd_nan])
    back = parse_expr(Tuple([Constant(value) for value in values]).astext())
    assert b"".join(field.data.numpy().tobytes() for field in back.fields) == values.tobytes()


def test_float_attributes_keep_every_bit():
    values = (0.1, 1 / 3, 1e-300, 5e-324, 1.7976931348623157e308, -0.0, 2.0, -np.inf, np.nan)
    function = Function([], const(0)).with_attr("values", values)
    for back in (parse_expr(function.astext()), load_json(save_json(function))):
        assert repr(back.attrs["values"]) == repr(values)


def test_constants_of_every_kind():
    scalars = [const(1, dtype) for dtype in ("bool", "int8", "int16", "uint64", "int64")]
    check(Tuple([*scalars, const(np.zeros((0, 2))), const([[True]]), TupleGetItem(const(1), 0)]))


@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
def test_odd_names(name):
    header, param = GlobalTypeVar(name), TypeVar(name)
    constructor = Constructor(name, [param], header)
    x, y, helper = Var(name, header(INT)), Var(name), GlobalVar(name)
    body = Match(x, [Clause(PatternConstructor(constructor, [PatternVar(y)]), y + y)])
    mod = IRModule(
        {helper: Function([x], body)}, {header: TypeData(header, [param], [constructor])}
    )
    mod["main"] = Function([], helper(constructor(const(1)))).with_attr(name, name)
    check(mod)


def test_parameters_keep_their_names_in_every_function():
    x, y = var("fc.0/w:1", "int32"), var("fc.0/w:1", "int32")
    back = parse(IRModule({"a": Function([x], x), "main": Function([y], y)}).astext())
    assert back["main"].params[0].name_hint == "fc.0/w:1"


def test_two_types_may_have_a_constructor_of_one_name():
    mod, calls = IRModule(), []
    for header in map(GlobalTypeVar, "AB"):
        constructor = Constructor("Nil", [], header)
        mod[header] = TypeData(header, [], [constructor])
        calls += [constructor(), constructor]
    mod["main"] = Tuple(calls)
    check(mod)
    check(mod["main"])


def test_sharing_across_scopes():
    x, c = var("x", "float32"), var("c", "bool")
    shared = ops.exp(x)
    block = Let(y := Var("y"), shared, y * y)
    body = If(c, Function([], shared + block)(), Tuple([block, shared])[0] - shared)
    check(IRModule.from_expr(body))


def test_a_recursive_function_that_is_also_shared():
    f, n = Var("f"), var("n", "int32")
    function = Function([n], f(n), INT)
    check(IRModule.from_expr(Let(f, function, function(const(1)))))


def test_one_body_under_two_binders():
    x = var("x", "int32")
    body = x + x
    check(IRModule.from_expr(Tuple([Function([x], body), Function([x], body)])))


def test_references():
    r = Var("r", RefType(RefType(INT)))
    check(IRModule.from_expr(Function([r], RefCreate(RefRead(RefRead(r))))))


def test_attributes():
    x = var("x", shape=(2, 4))
    labels = {"s": "a", "none": None, "t": INT, "c": const([1]), "by_var": {x: 1, x.vid: [2]}}
    check(Function([x], x).with_attrs(labels))
    check(Call(Var("f"), [x], make_node("attrs.TestAttrs", name="n")))
    check(Call(Var("f"), [x], make_node("DictAttrs")))
    check(Call(Op.get("nn.softmax"), [x]))
    check(IRModule.from_expr(ops.split(x, [1, 3], axis=1).astuple()).with_attr("level", 3))


def test_types():
    a, free, shape = TypeVar("A"), TypeVar("A"), TypeVar("A", Kind.ShapeVar)
    relation = TypeRelation(EnvFunc.get("tvm.relay.type_relation.Identity"), [a, a], 1, None)
    polymorphic = FuncType([a, FuncType([shape, a], free, [shape])], a, [a], [relation])
    n = SizeVar("n")
    check(Tuple([Var("f", polymorphic), Var("g", free), var("x", shape=(n, n, SizeVar("n")))]))


def test_type_arguments_that_inference_cannot_recover():
    p = Prelude()
    p.mod["main"] = Tuple([p.length(Call(p.nil, [], None, [INT])), p.cons(const(1), p.nil())])
    check(p.mod)
    assert str(infer_module(p.mod)).count("@length[int32](") == 1
    check(infer_module(p.mod)["main"])
    p.mod["main"] = p.some(Call(p.nil, [], None, [INT]))
    assert_structural_equal(parse(astext(p.mod)), infer_module(p.mod))


def test_type_arguments_that_stay_unknown():
    p = Prelude()
    xs = Var("xs")
    p.mod["main"] = Let(xs, p.nil(), Tuple([p.length(xs), p.length(p.nil())]))
    check(p.mod)


def test_type_arguments_where_static_and_run_time_sizes_meet():
    p, rows = Prelude(), var("rows", shape=(ANY,))
    p.mod["main"] = Function([rows], p.cons(rows, Call(p.nil, [], None, [TensorType((2,))])))
    check(p.mod)
    assert_structural_equal(parse(astext(p.mod)), infer_module(p.mod))


def test_pickle_keeps_data_types_usable():
    p = Prelude()
    back = pickle.loads(pickle.dumps(p.cons(const(1), p.nil())))
    assert back.op.tag == p.cons.tag
    assert str(back.checked_type) == "List[int32]"


DEPTH = 1500  # well past what Python's stack holds


def nested(start, wrap):
    for _ in range(DEPTH):
        start = wrap(start)
    return start


@pytest.mark.parametrize(
    "wrap",
    [
        lambda e: -e,
        lambda e: Let(Var("v"), const(1), e),
        lambda e: Let(v := Var("v"), e, v),
        lambda e: If(const(True), const(1), e),
        lambda e: Function([], e),
        lambda e: Tuple([e]),
        lambda e: Match(const(1), [Clause(PatternWildcard(), e)]),
    ],
    ids=["call", "let body", "let value", "if", "lambda", "tuple", "match"],
)
def test_depth(wrap):
    check(IRModule.from_expr(Function([], nested(const(1), wrap))))


def test_deep_patterns_types_and_brackets():
    pattern = nested(PatternWildcard(), lambda p: PatternTuple([p]))
    check(Match(Var("x", nested(INT, lambda t: TupleType([t]))), [Clause(pattern, const(1))]))
    assert parse_expr("({" * DEPTH + "1" + "})" * DEPTH).data.numpy() == 1


def test_text_grows_linearly_with_depth():
    def length(depth):
        expr = const(1)
        for _ in range(depth):
            expr = Function([], expr)
        return len(infer_module(IRModule.from_expr(expr)).astext())

    assert length(2000) < 2.2 * length(1000)


def test_a_diamond_of_tuples_has_a_short_text():
    a = TypeVar("A")
    for leaf, type_params in ((INT, []), (a, [a])):
        expr = x = Var("x", leaf)
        for _ in range(60):
            expr = Tuple([expr, expr])
        mod = IRModule.from_expr(Function([x], expr, None, type_params))
        check(mod)
        assert len(infer_module(mod).astext()) < 20_000
