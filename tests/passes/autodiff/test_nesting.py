"""Derivatives of programs that take derivatives themselves."""

import itertools

import numpy as np
import pytest
from helpers.derivatives import assert_close, module, runner
from helpers.executor_kinds import KINDS

from relaylite import ops
from relaylite.ir.expr import Function, Let, TupleGetItem, Var, const, var
from relaylite.ir.module import IRModule
from relaylite.passes.autodiff import gradient, jvp, vjp

ONE = const(1, "float64")


def scalar(name):
    return var(name, "float64")


def only_gradient(both):
    return TupleGetItem(TupleGetItem(both, 1), 0)


#: Each gives the slope of a function of one scalar at a point, as an expression.
SLOPES = {
    "gradient": lambda f, at, mod: only_gradient(gradient(f, mod)(at)),
    "first_order": lambda f, at, mod: only_gradient(gradient(f, mod, "first_order")(at)),
    "vjp": lambda f, at, mod: only_gradient(vjp(f, mod)(at, ONE)),
    "jvp": lambda f, at, mod: TupleGetItem(jvp(f, mod)(at, ONE), 1),
}


def derivative(how, build, at, mod=None):
    x = scalar("x")
    return SLOPES[how](Function([x], build(x)), at, mod)


def value_at(build, point, mod, kind):
    x = scalar("x")
    return runner(mod, Function([x], build(x)), kind)(point)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(SLOPES, repeat=2)))
def test_an_inner_derivative_is_not_confused_with_the_outer(outer, inner, kind):
    def slope_of(build):
        return value_at(lambda at: derivative(outer, build, at), 3.0, IRModule(), kind)

    # The inner slopes are 1 and 2xy, so the outer functions are x and 2x^3.
    assert_close(slope_of(lambda x: x * derivative(inner, lambda y: x + y, x)), 1.0)
    assert_close(slope_of(lambda x: x * derivative(inner, lambda y: x * y * y + x, x)), 54.0)


@pytest.mark.parametrize("order", list(itertools.product(["gradient", "jvp"], repeat=3)))
def test_third_derivative_of_a_loop(order):
    mod = module("def @main(%x: R) { @iterate(fn (%a: R) { %a * %x }, 4)(%x) }")
    for how in order:
        x = scalar("x")
        mod["main"] = Function([x], SLOPES[how](mod["main"], x, mod))
    assert_close(runner(mod, kind="vm")(2.0), 5 * 4 * 3 * 2.0**2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(["vjp", "jvp"], repeat=2)))
def test_through_a_loop_of_gradient_descent(outer, inner, kind):
    mod = module("def @loss(%w: R, %target: R) { (%w - %target) * (%w - %target) }")
    loss, iterate = mod.get_global_var("loss"), mod.get_global_var("iterate")

    def trained(rate):
        w = scalar("w")
        step = Function([w], w - rate * derivative(inner, lambda v: loss(v, ONE), w, mod))
        return iterate(step, const(3))(ONE + ONE)  # 1 + (1 - 2 rate)^3

    slope = value_at(lambda at: derivative(outer, trained, at, mod), 0.1, mod, kind)
    assert_close(slope, -6 * 0.8**2)


@pytest.mark.parametrize("how", SLOPES)
def test_a_closure_over_an_inner_derivative(how):
    def build(x):
        y, wave = scalar("y"), Var("wave")
        inner = derivative(how, lambda a: a * ops.sin(a * x), x)
        return Let(wave, Function([y], y * inner), wave(x))  # x sin(x^2) + x^3 cos(x^2)

    slope = value_at(lambda at: derivative("gradient", build, at), 1.0, IRModule(), "vm")
    assert_close(slope, 5 * np.cos(1) - np.sin(1))


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(["vjp", "jvp"], repeat=2)))
def test_an_unused_value_stays_out_of_second_derivatives(outer, inner):
    mod = module(
        """def @f(%x: R) {
          let %root = sqrt(%x) * %x;
          @hd(Cons(if (%x <= 0f64) { exp(%x) } else { %root }, Cons(log(%x), Nil)))
        }"""
    )

    def slope(x):
        return derivative(inner, mod.get_global_var("f"), x, mod)

    assert_close(value_at(lambda at: derivative(outer, slope, at, mod), 0.0, mod, "vm"), 1.0)
