"""The facts on each `defop`, held to the operator's reference on its samples."""

import contextlib

import numpy as np
import pytest
from helpers.op_samples import SAMPLE_IDS, SAMPLES

from relaylite import ops
from relaylite.infer import infer_expr
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Constant, Tuple, Var
from relaylite.ir.facts import Movement
from relaylite.ir.op import Op
from relaylite.ir.traversal import post_order
from relaylite.ops.registry import may_fail, type_of_arrays


class Use:
    """A sample's call of its operator, with the values of the operands."""

    def __init__(self, sample):
        function = infer_expr(sample.function(sample.inputs))
        self.op, values = Op.get(sample.op), dict(zip(function.params, sample.inputs, strict=True))
        for node in post_order(function.body):
            if isinstance(node, Constant):
                values[node] = np.asarray(node.data)
            elif isinstance(node, Tuple):
                values[node] = tuple(values[field] for field in node.fields)
            elif isinstance(node, Call):
                operands = [values[arg] for arg in node.args]
                values[node] = ops.evaluate(node.op, operands, node.attrs)
                if node.op is self.op:
                    self.attrs, self.operands, self.result = node.attrs, operands, values[node]
                    return
            else:
                assert isinstance(node, Op | Var)

    def with_changed(self, positions, change):
        operands = [over(change, x) if n in positions else x for n, x in enumerate(self.operands)]
        return ops.evaluate(self.op, operands, self.attrs)


def over(change, value):
    return tuple(over(change, x) for x in value) if isinstance(value, tuple) else change(value)


def elements(value):
    parts = value if isinstance(value, tuple) else (value,)
    return np.concatenate([part.ravel() for part in parts])


def where(holds):
    chosen = {n: s for n, s in zip(SAMPLE_IDS, SAMPLES, strict=True) if holds(Op.get(s.op).facts)}
    return pytest.mark.parametrize("use", list(map(Use, chosen.values())), ids=chosen)


@where(lambda facts: facts.shape_only)
def test_the_values_of_a_shape_only_operand_do_not_matter(use):
    for change in np.zeros_like, np.ones_like:
        np.testing.assert_equal(use.with_changed(use.op.facts.shape_only, change), use.result)


@where(lambda facts: True)
def test_an_operator_that_cannot_fail_takes_any_values(use):
    if may_fail(use.op, [type_of_arrays(x) for x in use.operands]):
        return
    for number in 0, -1, 100, np.nan:
        with np.errstate(invalid="ignore"):
            everywhere = range(len(use.operands))
            use.with_changed(everywhere, lambda x, n=number: np.full(x.shape, n).astype(x.dtype))


@where(lambda facts: facts.linear)
def test_an_operator_is_linear_in_each_group(use):
    for group in use.op.facts.linear:
        assert not elements(use.with_changed(group, np.zeros_like)).any()
        if all(elements(x).dtype.kind == "f" for x in (use.result, use.operands[group[0]])):
            scaled = elements(use.with_changed(group, lambda x: (-2 * x).astype(x.dtype)))
            np.testing.assert_allclose(scaled, -2 * elements(use.result), 1e-3)


@where(lambda facts: facts.fill is not None or facts.keeps_fills)
def test_fills(use):
    number = 1 if use.op.facts.fill is None else use.op.facts.fill
    assert (elements(use.with_changed([0], np.ones_like)) == number).all()


@where(lambda facts: facts.movement)
def test_movement(use):
    movement, source = use.op.facts.movement, use.operands[0]
    assert np.isin(elements(use.result), elements(source)).all()
    if movement >= Movement.RESHAPE:
        np.testing.assert_equal(elements(use.result), elements(source))
    if movement == Movement.IDENTITY:
        assert type_of_arrays(use.result) == type_of_arrays(source)
    if movement == Movement.STRIDED:
        views = use.op.reference(*use.operands, **ops.registry.attributes(use.op, use.attrs))
        for view in views if isinstance(views, list) else [views]:
            assert not view.size or np.shares_memory(view, source)


@where(lambda facts: facts.converts)
def test_converts(use):
    (source,) = (x for n, x in enumerate(use.operands) if n not in use.op.facts.shape_only)
    expected = np.broadcast_to(source, use.result.shape).astype(use.result.dtype)
    np.testing.assert_equal(use.result, expected)


@where(lambda facts: facts.idle_on_same_type)
def test_idle_on_same_type(use):
    # A result is the first operand of a second call, which then has nothing left to do.
    with contextlib.suppress(OperandError):
        again = use.with_changed([0], lambda _: use.result)
        if type_of_arrays(again) == type_of_arrays(use.result):
            np.testing.assert_equal(again, use.result)


@where(lambda facts: facts.neutral or facts.commutative)
def test_neutral_and_commutative(use):
    facts, result = use.op.facts, use.result
    number, positions = facts.neutral or (0, ())
    for position in positions:
        unchanged = use.with_changed([position], lambda x: np.full_like(x, number))
        np.testing.assert_equal(
            unchanged, np.broadcast_to(use.operands[1 - position], result.shape)
        )
    if facts.commutative:
        np.testing.assert_equal(ops.evaluate(use.op, use.operands[::-1]), result)
