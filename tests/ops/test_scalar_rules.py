"""The elementwise rules against SymPy's derivatives, which it evaluates to many digits."""

import itertools

import numpy as np
import pytest
import sympy
from helpers.derivatives import runner

from relaylite import ops
from relaylite.ir.expr import Function, TupleGetItem, var
from relaylite.ir.module import IRModule
from relaylite.ops.registry import BUILT_IN, DIFFERENTIABLE, OpPattern
from relaylite.passes.autodiff import gradient

A, B = sympy.symbols("a b", real=True)
ANYWHERE, POSITIVE = [-6.5, -0.3, 1e-4, 2.25], [1e-4, 0.7, 40.0]
BELOW_ONE, ABOVE_ONE = [-0.999999, -0.3, 1e-4, 0.999999], [1.000001, 2.5, 1e6]
EITHER_SIGN = [-1.75, 0.4]


def cases(when_negative, otherwise, condition=A < 0):
    return sympy.Piecewise((when_negative, condition), (otherwise, True))


def each_named(names, points):
    return {name: (getattr(sympy, name)(A), points) for name in names.split()}


#: name -> (formula, the values of each operand)
FORMULAS = {
    **each_named("exp erf sin cos tan atan sinh cosh tanh asinh", ANYWHERE),
    **each_named("log sqrt", POSITIVE),
    **each_named("asin acos atanh", BELOW_ONE),
    **each_named("acosh", ABOVE_ONE),
    "log2": (sympy.log(A, 2), POSITIVE),
    "log10": (sympy.log(A, 10), POSITIVE),
    "rsqrt": (1 / sympy.sqrt(A), POSITIVE),
    "sigmoid": (1 / (1 + sympy.exp(-A)), ANYWHERE),
    "negative": (-A, ANYWHERE),
    "abs": (cases(-A, A), ANYWHERE),
    "nn.relu": (cases(0, A), ANYWHERE),
    "copy": (A, ANYWHERE),
    "annotation.checkpoint": (A, ANYWHERE),
    "annotation.stop_fusion": (A, ANYWHERE),
    "add": (A + B, ANYWHERE, EITHER_SIGN),
    "subtract": (A - B, ANYWHERE, EITHER_SIGN),
    "multiply": (A * B, ANYWHERE, EITHER_SIGN),
    "divide": (A / B, ANYWHERE, EITHER_SIGN),
    "power": (A**B, POSITIVE, EITHER_SIGN),
    "maximum": (cases(B, A, A < B), ANYWHERE, EITHER_SIGN),
    "minimum": (cases(A, B, A < B), ANYWHERE, EITHER_SIGN),
    "expm1": (sympy.exp(A) - 1, ANYWHERE),
    "exp2": (2**A, ANYWHERE),
    "log1p": (sympy.log(1 + A), POSITIVE),
    "cbrt": (sympy.cbrt(A), POSITIVE),
    "logaddexp": (sympy.log(sympy.exp(A) + sympy.exp(B)), ANYWHERE, EITHER_SIGN),
    "hypot": (sympy.sqrt(A**2 + B**2), [-6.5, -0.3, 2.25], EITHER_SIGN),
    "atan2": (sympy.atan2(A, B), ANYWHERE, EITHER_SIGN),
    "copysign": (cases(-A, A, A * B < 0), ANYWHERE, EITHER_SIGN),
    "trunc_mod": (A + 3 * B, [-6.5], [2.0, 1.75]),
    "exact_floor_mod": (A + 4 * B, [-6.5], [2.0, 1.75]),
    "mod": (A + 3 * B, [-6.5], [2.0, 1.75]),
    "floor_mod": (A + 4 * B, [-6.5], [2.0, 1.75]),
}


def test_every_scalar_rule_has_a_formula():
    scalar = {
        name
        for name, op in BUILT_IN.items()
        if op.get_attr("TOpPattern") <= OpPattern.BROADCAST and op.schema is None
    }
    not_functions_of_numbers = {"where", "cast_like", "broadcast_to_like"}
    assert scalar & DIFFERENTIABLE - not_functions_of_numbers == set(FORMULAS)


def partial_derivative(function, position):
    both = gradient(function, wrt=[position])
    return Function(both.params, TupleGetItem(TupleGetItem(both.body, 1), 0))


@pytest.mark.parametrize("name", FORMULAS)
def test_first_and_second_derivatives(name):
    formula, *values = FORMULAS[name]
    symbols, points = (A, B)[: len(values)], list(itertools.product(*values))
    precise = [[sympy.Float(value, 40) for value in point] for point in points]
    params = [var(str(symbol), shape=(len(points),), dtype="float64") for symbol in symbols]
    level = [(Function(params, ops.get(name)(*params)), formula)]
    for _order in range(2):
        level = [
            (partial_derivative(function, position), exact.diff(symbol))
            for function, exact in level
            for position, symbol in enumerate(symbols)
        ]
        for function, exact in level:
            at = [dict(zip(symbols, point, strict=True)) for point in precise]
            expected = [float(exact.subs(point)) for point in at]
            actual = runner(IRModule(), function)(*np.transpose(points))
            np.testing.assert_allclose(actual, expected, rtol=1e-9)
