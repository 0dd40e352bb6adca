"""What is particular to the reference evaluator: its stack and the switch that selects it."""

import subprocess
import sys

import pytest

from relaylite.formats import parse
from relaylite.ir.errors import ExecutionError
from relaylite.ir.expr import Function, If, Let, Var, const
from relaylite.runtime import ReferenceProgram, create_executor


def load(text):
    return create_executor("reference", parse('#[version = "0.0.5"]\n' + text)).evaluate()


@pytest.fixture
def shallow_stack(monkeypatch):
    monkeypatch.setattr(ReferenceProgram, "max_depth", 20)


def test_tail_calls_take_no_stack(shallow_stack):
    main = load("""def @main(%n: int32) {
        if (%n == 0) { 7 } else { match (%n) { %m => let %a = @main(%m - 1); let %b = %a; %b } }
    }""")
    assert int(main(100)) == 7


def test_runaway_recursion_names_the_function(shallow_stack):
    main = load("""def @down(%n: int32) { if (%n == 0) { 0 } else { 1 + @down(%n - 1) } }
    def @main(%n: int32) { @down(%n) }""")
    with pytest.raises(ExecutionError, match="in @down: recursion is deeper than 20 calls"):
        main(-1)
    assert int(main(20)) == 20


def test_a_reference_that_a_closure_kept_is_shared_with_the_caller():
    cell, read = load("def @main() { let %r = ref(1); (%r, fn () { ref_read(%r) }) }")()
    cell.value = 5
    assert int(read()) == 5


def test_deeply_nested_functions_and_branches():
    x = node = Var("x")
    for _ in range(1500):
        node = If(const(True), Function([], node)(), x)
    assert int(create_executor("reference").evaluate(Let(x, const(3), node))) == 3


def test_the_environment_can_force_the_reference_evaluator():
    script = """if True:
        import os, sys
        os.environ["RELAYLITE_EXECUTOR"] = "reference"
        from relaylite.ir.expr import const
        from relaylite.runtime import create_executor
        print(create_executor("vm").evaluate(const(1) + const(2)), "numba" in sys.modules)
    """
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert output.stdout == "3 False\n", output.stderr
