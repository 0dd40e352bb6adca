"""The folder of compiled code can be in any state without changing a result."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers.vm_checks import load

from relaylite.runtime.vm import code_cache

SCRIPT = """
import sys, numpy, relaylite
x = relaylite.var("x", shape=(3,))
print(relaylite.compile(relaylite.Function([x], x * x))(numpy.arange(3, dtype="float32")).sum())
print("numba" in sys.modules)
"""
KERNEL = """
from relaylite.runtime.vm.kernels import loops
print(loops.strided_copy(4) > 0)
"""


def start(script, folder):
    environment = os.environ | {"RELAYLITE_CACHE_DIR": str(folder)}
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output(process):
    return process.communicate()[0].split()


@pytest.fixture
def folder(tmp_path):
    """A cache with the interpreter, which is slow to compile, and no kernel."""
    load("def @main() { 1 }")()
    name = code_cache._fingerprint("native")
    shutil.copytree(code_cache.cache_folder() / name, tmp_path / name)
    return tmp_path


def test_processes_share_a_cache_and_a_warm_start_is_silent_and_without_numba(folder):
    for process in [start(SCRIPT, folder) for _ in range(2)]:
        assert output(process) == ["5.0", "False"]
    assert [path.suffix for path in folder.rglob("*") if path.is_file()] == [".o", ".o"]


@pytest.mark.parametrize("damage", [lambda code: code[:100], lambda code: code[:-99] + bytes(99)])
def test_a_damaged_file_is_replaced(folder, damage):
    output(start(SCRIPT, folder))
    (path,) = folder.glob("*/kernels.*")
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert output(start(SCRIPT, folder)) == ["5.0", "False"]
    assert path.read_bytes() == whole


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert output(start(KERNEL, tmp_path / "file" / "cache")) == ["True"]
