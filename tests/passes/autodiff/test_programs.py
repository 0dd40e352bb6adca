"""Every transform, on programs that use the whole language, against finite differences."""

import numpy as np
import pytest
from helpers.derivative_programs import PROGRAMS, STRAIGHT, load
from helpers.derivatives import Made, assert_close, direction, dot, over, runner, slope

from relaylite.formats import astext, parse
from relaylite.infer import infer_module
from relaylite.ir.equality import assert_structural_equal
from relaylite.passes import DeadCodeElimination, LazyGradientInit, PartialEvaluate, Sequential
from relaylite.passes.autodiff import gradient, hvp, jvp, vjp


def first_field(value):
    while isinstance(value, tuple) and not isinstance(value, Made):
        value = value[0]
    return value


def total(value):
    return dot(value, over(np.ones_like, value))


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradient_in_place_of_main(name):
    mod, point = load(name)
    original, toward = runner(mod.clone()), direction(point, 0)
    mod["main"] = gradient(mod["main"], mod)
    value, gradients = runner(mod)(*point)
    assert_close(value, original(*point), 1e-12)
    assert_close(dot(gradients, toward), total(first_field(slope(original, point, toward))))


@pytest.mark.parametrize("transform", [gradient, jvp])
@pytest.mark.parametrize("name", PROGRAMS)
def test_on_the_vm_before_and_after_the_passes(name, transform):
    mod, point = load(name)
    args = (*point, *direction(point, 9)) if transform is jvp else point
    mod["main"] = transform(mod["main"], mod)
    expected = runner(mod)(*args)
    passes = [LazyGradientInit(), PartialEvaluate(), DeadCodeElimination(inline_once=True)]
    for version in mod, Sequential(passes)(mod):
        assert_close(runner(version, kind="vm")(*args), expected, 1e-10)


@pytest.mark.parametrize("name", STRAIGHT)
def test_first_order(name):
    mod, point = load(name)
    original, toward = runner(mod), direction(point, 1)
    value, gradients = runner(mod, gradient(mod["main"], mod, "first_order"))(*point)
    assert_close(value, original(*point), 1e-12)
    assert_close(dot(gradients, toward), total(slope(original, point, toward)))


@pytest.mark.parametrize("name", PROGRAMS)
def test_vjp_and_jvp_agree_for_each_parameter(name):
    mod, point = load(name)
    original = runner(mod)
    cotangent = direction(original(*point), 2)
    for n, part in enumerate(point):
        toward = tuple(over(lambda a, m=m, n=n: a * (m == n), x) for m, x in enumerate(point))
        toward = (*toward[:n], direction(part, 3), *toward[n + 1 :])
        _, tangent = runner(mod, jvp(mod["main"], mod, wrt=[n]))(*point, toward[n])
        _, (back,) = runner(mod, vjp(mod["main"], mod, wrt=[n]))(*point, cotangent)
        assert_close(tangent, slope(original, point, toward))
        assert_close(dot(back, toward[n]), dot(tangent, cotangent), 1e-10)


@pytest.mark.parametrize("name", PROGRAMS)
def test_second_order(name):
    mod, point = load(name)
    mod["main"] = gradient(mod["main"], mod)
    first, toward = runner(mod), direction(point, 4)
    expected = slope(first, point, toward)
    _, forward_over_reverse = runner(mod, jvp(mod["main"], mod))(*point, *toward)
    assert_close(forward_over_reverse, expected, 1e-5)
    cotangent = direction(expected, 5)
    _, reverse_over_reverse = runner(mod, vjp(mod["main"], mod))(*point, cotangent)
    assert_close(dot(reverse_over_reverse, toward), dot(expected, cotangent), 1e-5)


@pytest.mark.parametrize("name", ["a tree model", "a sequence model", "a recursive entry"])
@pytest.mark.parametrize("wrt", [None, [1, 0], [0]])
def test_hessian_vector_product(name, wrt):
    mod, point = load(name)
    chosen = range(len(point)) if wrt is None else wrt
    toward = tuple(
        part if n in chosen else over(np.zeros_like, part)
        for n, part in enumerate(direction(point, 10))
    )
    _, expected = slope(runner(mod, gradient(mod["main"], mod, wrt=wrt)), point, toward)
    expected_value = runner(mod)(*point)
    mod["main"] = hvp(mod["main"], mod, wrt=wrt)
    value, products = runner(mod, kind="vm")(*point, *(toward[n] for n in chosen))
    assert_close(value, expected_value, 1e-12)
    assert_close(products, expected, 1e-5)


@pytest.mark.parametrize("name", ["tuple operands and results", "a tree model", "references"])
def test_reverse_over_forward(name):
    mod, point = load(name)
    mod["main"] = jvp(mod["main"], mod)
    point = (*point, *direction(point, 6))
    toward = direction(point, 7)
    expected = slope(runner(mod), point, toward)
    cotangent = direction(expected, 8)
    _, back = runner(mod, vjp(mod["main"], mod))(*point, cotangent)
    assert_close(dot(back, toward), dot(expected, cotangent), 1e-5)


@pytest.mark.parametrize(
    "name", ["data types with tensors", "a nested data type", "a polymorphic global that computes"]
)
def test_output_survives_text(name):
    mod, _ = load(name)
    mod["first"] = gradient(mod["main"], mod)
    mod["second"] = gradient(mod["main"], mod)
    assert_structural_equal(parse(astext(mod)), infer_module(mod))
