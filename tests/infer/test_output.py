"""What inference returns, on programs built in Python: annotations, sharing, reuse and depth."""

import inspect

import pytest

from relaylite.infer import infer_expr, infer_local, infer_module
from relaylite.ir.dims import ANY
from relaylite.ir.errors import DiagnosticError
from relaylite.ir.expr import (
    Call,
    Function,
    GlobalVar,
    If,
    Let,
    Tuple,
    TupleGetItem,
    Var,
    const,
    var,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.span import SourceName, Span
from relaylite.ir.traversal import binders, post_order
from relaylite.ir.types import FuncType, IncompleteType, TensorType, TupleType, TypeVar

INT, FLOAT = TensorType((), "int32"), TensorType((), "float32")


def identity():
    a = TypeVar("a")
    x = Var("x", a)
    return Function([x], x, None, [a])


def test_the_copy_is_annotated_and_the_input_left_alone():
    x, y, f = Var("x"), Var("y", IncompleteType()), Var("f")
    source = Let(f, Function([x], Let(y, x + x, y)), f(const(1)))
    typed = infer_expr(source)
    assert all(node.known_type for node in post_order(typed) if not isinstance(node, Op))
    assert all(node.known_type is None for node in post_order(source))
    bound = [var for node in post_order(typed) for var in binders(node)]
    assert [var.vid for var in bound] == [y.vid, x.vid, f.vid]
    assert [var.type_annotation for var in bound] == [INT, INT, FuncType([INT], INT)]
    assert typed.value.ret_type is INT


def test_type_arguments_are_the_instantiation_or_the_operand_types():
    assert infer_expr(identity()(const(1.0))).type_args == (FLOAT,)
    stale = Call(Op.get("add"), [const(1), const(2)], None, [FLOAT, FLOAT])
    assert infer_expr(stale).type_args == (INT, INT)


def test_given_type_arguments_bind_a_polymorphic_call():
    with pytest.raises(DiagnosticError, match="expected float32, got int32"):
        infer_expr(Call(identity(), [const(1)], None, [FLOAT]))
    with pytest.raises(DiagnosticError, match="expected 1 type argument, got 2"):
        infer_expr(Call(identity(), [const(1)], None, [INT, INT]))


def test_places_are_kept():
    span = Span(SourceName("a.rly"), 1, 1, 2, 3)
    source = Call(Op.get("negative"), [const(1)], span=span)
    typed = infer_expr(source)
    assert (typed.span, typed.origin) == (span, source.origin)


def test_an_error_points_at_the_line_of_python():
    line = inspect.currentframe().f_lineno + 1
    wrong = const(1) + const(1.0)
    with pytest.raises(DiagnosticError, match=rf"test_output.py:{line}: in @main: add: "):
        infer_module(IRModule.from_expr(Tuple([wrong])))


def test_a_variable_may_be_bound_twice_at_two_types():
    x = Var("x")
    body = x + x
    typed = infer_expr(Tuple([Let(x, const(1), body), Let(x, const(1.0), body)]))
    assert typed.known_type is TupleType([INT, FLOAT])
    assert infer_expr(Let(x, const(1), Let(x, Tuple([x]), x))).known_type is TupleType([INT])


def test_a_variable_may_be_both_free_and_bound():
    x = Var("x", INT)
    assert infer_expr(Function([x], x)(x)).known_type is INT


@pytest.mark.parametrize("shared", [False, True])
def test_a_use_outside_its_scope_is_refused(shared):
    x = Var("x")
    use = x + x if shared else x
    mod = IRModule.from_expr(Function([], Tuple([Let(x, const(1), use), use])))
    with pytest.raises(DiagnosticError, match="in @main: %x is not bound here"):
        infer_module(mod)


def test_only_a_function_may_mention_its_own_let():
    x = Var("x", INT)
    with pytest.raises(DiagnosticError, match="%x is not bound here"):
        infer_module(IRModule.from_expr(Let(x, x + x, x)))


def test_a_node_may_be_shared_across_scopes_that_it_does_not_need():
    x, y = Var("x", INT), Var("y")
    shared = x + x
    mod = IRModule.from_expr(Tuple([Let(y, shared, y), shared]))
    first, second = infer_module(mod)["main"].body
    assert first.value is second


def test_an_undefined_global_is_refused():
    with pytest.raises(DiagnosticError, match="in @main: @missing is not defined"):
        infer_module(IRModule.from_expr(GlobalVar("missing")()))


def test_infer_local_leaves_the_type_on_its_argument():
    expr = var("x", shape=(2, 1)) + var("y", shape=(3,))
    assert infer_local(expr) is expr.known_type is TensorType((2, 3))
    with pytest.raises(DiagnosticError, match="cannot infer the type of %x"):
        infer_local(Var("x"))


def test_checked_type_finds_globals_through_their_module_and_only_those_reached():
    mod = IRModule({"id": identity(), "broken": const(1) + const(1.0)})
    assert mod.get_global_var("id")(const(1)).checked_type is INT


def test_a_redefined_global_forgets_its_type():
    mod = IRModule({"f": const(1)})
    f = mod.get_global_var("f")
    assert f.checked_type.ret_type is INT
    mod[f] = const(1.0)
    assert f.checked_type.ret_type is FLOAT


def test_inferred_functions_are_kept_until_a_callee_changes_type():
    f = GlobalVar("f")
    typed = infer_module(IRModule({f: const(1), "main": f() + const(1)}))
    assert infer_module(typed)["main"] is typed["main"]
    typed[f] = const(2)
    assert infer_module(typed)["main"] is typed["main"]
    typed[f] = const(2.0)
    with pytest.raises(DiagnosticError, match="in @main: add"):
        infer_module(typed)


def test_a_type_that_a_pass_copied_is_not_trusted():
    body = const(1) + const(1)
    function = Function([], body)
    body.known_type, function.known_type = FLOAT, FuncType([], FLOAT)
    assert infer_module(IRModule({"main": function}))["main"].ret_type is INT


def test_the_module_keeps_its_class():
    class Special(IRModule):
        pass

    assert type(infer_module(Special.from_expr(const(1)))) is Special


def test_static_joins_keep_the_static_size():
    branches = If(var("c", "bool"), var("d", shape=(ANY,)), var("s", shape=(3,)))
    mod = IRModule.from_expr(branches)
    assert infer_module(mod)["main"].ret_type.shape == (ANY,)
    assert infer_module(mod, static_joins=True)["main"].ret_type.shape == (3,)


def test_a_custom_rule_raises_its_own_exception():
    def rule(types, attrs):
        raise ZeroDivisionError

    op = Op("test.inference.raises")
    op.add_type_rel("Raises", rule)
    with pytest.raises(ZeroDivisionError):
        infer_expr(op(const(1)))


def test_diamonds_stay_shared():
    x = node = Var("x")
    for _ in range(60):
        node = node + node
    typed = infer_expr(Function([x], node)(const(1.0)))
    assert typed.known_type is FLOAT
    assert len(post_order(typed)) == 65


def doubled(node):
    for _ in range(60):
        node = Tuple([node, node])
    return node


def test_shared_types_are_unified_joined_and_reported_without_expansion():
    x = Var("x")
    static, dynamic = var("s", shape=(3,)), var("d", shape=(ANY,))
    branches = If(const(True), Function([x], doubled(x))(static), identity()(doubled(dynamic)))
    assert infer_expr(branches).known_type is infer_expr(doubled(dynamic)).known_type
    with pytest.raises(DiagnosticError, match=r"\.\.\.") as caught:
        infer_expr(If(const(True), doubled(const(1)), doubled(const(1.0))))
    assert len(str(caught.value)) < 2000


def nest_let(inner):
    return Let(Var("unused"), const(1), inner)


@pytest.mark.parametrize(
    "wrap",
    [
        nest_let,
        lambda inner: -inner,
        lambda inner: If(const(True), inner, const(1)),
        lambda inner: Function([], inner)(),
        lambda inner: Let(x := Var("x"), inner, x),
    ],
)
def test_depth(wrap):
    x = node = Var("x")
    for _ in range(5000):
        node = wrap(node)
    assert infer_expr(Function([x], node)(const(1))).known_type is INT


def test_deep_types():
    x = node = Var("x")
    for _ in range(3000):
        node = Tuple([node])
    node = Function([x], node)(const(1))
    for _ in range(3000):
        node = TupleGetItem(node, 0)
    assert infer_expr(node).known_type is INT


def test_a_long_chain_of_globals():
    names = [GlobalVar(f"f{i}") for i in range(3000)]
    mod = IRModule({name: callee() for name, callee in zip(names, names[1:], strict=False)})
    mod[names[-1]] = const(1)
    assert infer_module(mod)["f0"].ret_type is INT
