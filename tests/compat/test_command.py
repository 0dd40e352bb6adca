"""`relaylite legacy`, the pytest plugin and child processes, each in a process of its own."""

import os
import re
import subprocess
import sys

import pytest


@pytest.fixture
def python(tmp_path):
    """Writes the given files to an empty folder, and runs Python there."""

    def run(*arguments, environment=(), **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        variables = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **dict(environment)}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


LEGACY = ("-m", "relaylite", "legacy")


def test_a_script_sees_what_python_would_show_it(python):
    script = "import sys, tvm, beside\nprint(__name__, sys.argv, tvm.__version__)\nsys.exit(3)"
    done = python(*LEGACY, "--era", "0.7", "old.py", "-m", "--era", old=script, beside="")
    assert (done.returncode, done.stdout) == (3, "__main__ ['old.py', '-m', '--era'] 0.7.0\n")


def test_a_traceback_starts_in_the_program(python):
    done = python(*LEGACY, "-c", "from tvm import te\nte.compute()")
    lines = done.stderr.splitlines()
    assert done.returncode == 1 and lines[1].startswith('  File "<string>", line 2')
    assert lines[-1].endswith("relaylite leaves out the tensor compiler")


@pytest.mark.parametrize(
    ("arguments", "message"), [(["gone.py"], "can't open file"), (["-m", "gone"], "No module")]
)
def test_a_missing_program_gives_one_message(python, arguments, message):
    done = python(*LEGACY, *arguments)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr


def test_a_relay_program_loads_nothing_that_it_does_not_use(python):
    code = """
import sys, tvm.testing
from tvm.relay import *
tvm.ir.structural_hash(tvm.IRModule.from_expr(const(tvm.nd.array(1))))
print({"relaylite.relax", "sympy", "numba", "pytest"} & set(sys.modules))
"""
    assert python(*LEGACY, "-c", code).stdout == "set()\n"


PARENT = """
import multiprocessing, subprocess, sys
import tvm
from tvm import relay

def negated(expr):
    return -expr, tvm.__version__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        expr, version = pool.apply(negated, [relay.const(1)])
    print(expr.op, version, flush=True)
    child = "import topi.util, tvm; print(topi.util.get_const_int(2), tvm.__version__)"
    subprocess.run([sys.executable, "-c", child], check=True)
"""


def test_children_get_the_spelling_and_the_era_even_beside_a_real_tvm(python, tmp_path):
    (real := tmp_path / "real").mkdir()
    (real / "tvm.py").write_text("raise SystemExit('the real TVM')")
    (real / "topi.py").write_text("raise SystemExit('the real TOPI')")
    environment = {"PYTHONPATH": str(real)}
    done = python(*LEGACY, "--era", "0.6", "parent.py", parent=PARENT, environment=environment)
    assert done.stdout == "negative 0.6.0\n2 0.6.0\n", done.stderr


SUITE = """
import pytest
import tvm.testing

size = tvm.testing.parameter(1, 2)
word, length = tvm.testing.parameters(("a", 1), ("bb", 2))
named = tvm.testing.parameter(by_dict={"one": 1})

@pytest.fixture(scope="module")
def doubled(size):
    return 2 * size

def test_product(size, doubled, named):
    assert doubled == 2 * size

def test_rows(word, length):
    assert len(word) == length

class TestInside:
    size = tvm.testing.parameter(7)
    table = {"abs": (abs, 3), "str": (str, "-3")}
    function, result = tvm.testing.parameters(*table.values(), ids=table.keys())

    def test_own(self, size, function, result):
        assert size == 7 and function(-3) == result

@tvm.testing.uses_gpu
@tvm.testing.known_failing_targets("vulkan")
@tvm.testing.requires_llvm
def test_device(target, dev):
    assert (target, dev) == ("llvm", tvm.cpu())

@tvm.testing.parametrize_targets
def test_bare(ctx):
    assert ctx.exist

@tvm.testing.parametrize_targets("llvm", "cuda")
def test_named(target):
    assert target == "llvm"

@pytest.mark.parametrize("target", ["a label"])
def test_other_meaning(target):
    pass

@tvm.testing.requires_cuda
def test_cuda():
    assert False

@tvm.testing.known_failing_targets("llvm")
def test_known(target):
    assert False

if __name__ == "__main__":
    tvm.testing.main()
"""
OUTCOMES = """
    test_product[1-one] PASSED | test_product[2-one] PASSED | test_rows[a-1] PASSED
    test_rows[bb-2] PASSED | test_own[abs-7] PASSED | test_own[str-7] PASSED
    test_device[llvm] PASSED | test_bare[llvm] PASSED | test_named[llvm] PASSED
    test_named[cuda] SKIPPED | test_other_meaning[a label] PASSED | test_cuda SKIPPED
    test_known[llvm] XFAIL
"""
PLUGIN = 'pytest_plugins = ["tvm.testing.plugin"]'


@pytest.mark.parametrize(
    ("command", "conftest"),
    [
        ((*LEGACY, "-m", "pytest"), ""),
        ((*LEGACY, "test_old.py"), PLUGIN),
        (("-m", "pytest"), f"import relaylite.compat\nrelaylite.compat.install()\n{PLUGIN}"),
    ],
    ids=["command", "main", "install"],
)
def test_a_suite_runs_with_its_fixtures_and_marks(python, command, conftest):
    done = python(*command, "-v", "-Werror", test_old=SUITE, conftest=conftest)
    outcomes = re.findall(r"::(test_.*? [A-Z]{5,})", done.stdout)
    assert sorted(outcomes) == sorted(re.split(r"\s*[|\n]\s*", OUTCOMES.strip())), done.stdout
    assert done.returncode == 0
