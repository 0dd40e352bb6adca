"""The folder of compiled code can be in any state without changing a result."""

import os
import shutil
import subprocess
import sys
import time

import pytest
from helpers.vm_checks import load

import relaylite as relay
from relaylite.runtime.vm import code_cache, numba_process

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
    # On one thread, so that the files are the same on any machine: a pool has code of its own.
    environment = os.environ | {"RELAYLITE_CACHE_DIR": str(folder), "RELAYLITE_NUM_THREADS": "1"}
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
    suffixes = [
        path.suffix for path in folder.rglob("*") if path.is_file() and path.suffix != ".ll"
    ]
    assert suffixes == [".o", ".o"]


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


def test_a_relative_cache_home_is_ignored(monkeypatch, tmp_path):
    monkeypatch.delenv("RELAYLITE_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    usual = code_cache.cache_folder()
    monkeypatch.setenv("XDG_CACHE_HOME", "here")
    assert code_cache.cache_folder() == usual
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert code_cache.cache_folder() == tmp_path / "relaylite"


def test_only_our_own_long_unused_files_are_pruned(monkeypatch, tmp_path):
    monkeypatch.setenv("RELAYLITE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(code_cache, "_fingerprint", lambda part: part * 24)

    def use(name):
        return code_cache._cached(name, ".o", name.encode)

    for name in ("a.stale", "b.stale", "b.Used<", "b.used>"):
        use(name)
    (tmp_path / ("c" * 24)).mkdir()
    (tmp_path / ("c" * 24) / "theirs.o").write_bytes(bytes(100))
    for path in tmp_path.glob("*/*"):
        os.utime(path, (time.time() - 40 * 24 * 3600,) * 2)
    assert [use("b.Used<"), use("b.used>")] == [b"b.Used<", b"b.used>"]
    code_cache._prune.cache_clear()
    use("d.new")
    kept = {path.name.partition("-")[0] for path in tmp_path.glob("*/*")}
    assert kept == {"b.Used_", "b.used_", "theirs.o", "d.new"}
    assert not (tmp_path / ("a" * 24)).exists()


def in_child(monkeypatch, expression):
    """Compile `expression` instead of the interpreter, which is slow."""
    script = numba_process._CHILD.replace("_compile_here()", f"str({expression}).encode()")
    monkeypatch.setattr(numba_process, "_CHILD", script)
    if (compiled := numba_process._compile_in_child()) is None:
        pytest.skip("this Python cannot start another")
    return compiled


def test_numba_compiles_without_the_user_s_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_OPT", "1")
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".numba_config.yaml").write_text("boundscheck: 1")
    settings = "[int((c := __import__('numba').config).OPT), c.DISABLE_JIT, c.BOUNDSCHECK]"
    assert in_child(monkeypatch, settings) == b"[0, 0, None]"
    assert os.environ["NUMBA_OPT"] == "1"


def test_a_failure_to_compile_is_reported(monkeypatch):
    with pytest.raises(relay.ExecutionError, match="ZeroDivisionError"):
        in_child(monkeypatch, "1 / 0")


def test_without_a_child_changed_settings_are_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    monkeypatch.setenv("NUMBA_OPT", "0")
    with pytest.raises(relay.ExecutionError, match="run once without.*NUMBA_OPT"):
        numba_process.compile_interpreter()
