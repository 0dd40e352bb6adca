"""The specialiser, by way of the modules that `compile` runs."""

import numpy as np
import pytest
from helpers.derivative_programs import PROGRAMS, load
from helpers.derivatives import assert_close, listed, module, runner

from relaylite.ir.errors import ExecutionError
from relaylite.ir.expr import Function, RefCreate
from relaylite.ir.traversal import post_order
from relaylite.ir.types import FuncType
from relaylite.passes.autodiff.closure_free import specialized

LOOP = """def @loop[S](%n: int32, %s: S, %f: fn (S) -> S) -> S {
  if (%n == 0) { %s } else { @loop(%n - 1, %f(%s), %f) }
}"""


def count(mod, kind):
    bodies = (function.body for function in mod.functions.values())
    return sum(isinstance(node, kind) for body in bodies for node in post_order(body))


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_result_is_kept(name):
    mod, point = load(name)
    assert_close(runner(specialized(mod, "main"))(*point), runner(mod)(*point), 0)


def test_each_known_function_gets_one_first_order_loop():
    source = """def @main(%x: R, %xs: List[R]) {
      let %scale = fn (%a: R) { %a * %x };
      (@loop(1000, @loop(3, %x, %scale), %scale), @foldl(add, 0f64, @map(%scale, %xs)))
    }"""
    mod = specialized(module(LOOP + source), "main")
    assert sorted(var.name_hint for var in mod.get_global_vars()) == [
        "main",
        "main/foldl",
        "main/loop",
        "main/map",
    ]
    params = [param for function in mod.functions.values() for param in function.params]
    assert not any(isinstance(param.type_annotation, FuncType) for param in params)
    assert count(mod, Function) == 0 and len(str(mod)) < 6000
    assert_close(runner(mod)(np.float64(1), listed(2.0, 3.0)), (1.0, 5.0))


def test_only_references_that_escape_are_left():
    source = """def @main(%x: R, %c: bool) {
      let %known = ref(%x);
      let %stored = ref(%x);
      let %chosen = if (%c) { %stored } else { ref(1f64) };
      @loop(3, (), fn (%u) { ref_write(%known, ref_read(%known) + ref_read(%chosen)) });
      ref_read(%known)
    }"""
    mod = specialized(module(LOOP + source), "main")
    assert count(mod, RefCreate) == 2
    assert [runner(mod)(np.float64(2), np.bool_(c)) for c in (True, False)] == [8, 5]


def test_closures_that_grow_become_values():
    mod, point = load("continuations")
    found = specialized(mod, "main")
    assert found is not mod and count(found, Function) > 0 and len(found.functions) < 12


@pytest.mark.parametrize("name", ["polymorphic recursion", "mutual recursion"])
def test_a_module_stays_if_it_cannot_or_need_not_change(name):
    mod, _ = load(name)
    assert specialized(mod, "main") is mod


@pytest.mark.parametrize(
    "unused", ["@hd(@tl(%xs))", "let %narrow: V = %v; ()", 'take(%v, 7, mode="fast")']
)
def test_faults_stay(unused):
    source = f"""def @main(%xs: List[R], %v: Tensor[(?), float64]) {{
      @loop(1, 0, fn (%n) {{ {unused}; %n }})
    }}"""
    with pytest.raises(ExecutionError):
        runner(specialized(module(LOOP + source), "main"))(listed(1.0), np.zeros(2))
