"""macOS cannot be run here, so its code is only compiled."""

import contextlib
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from relaylite.runtime.vm import code_cache, platform
from relaylite.runtime.vm.kernels import pool

APPLE = platform.Processor("arm64-apple-darwin", "apple-m1", "")
MACH_O_FOR_ARM64 = bytes.fromhex("cffaedfe0c000001")


def compiles_for_apple(name, source):
    with mock.patch.object(pool, "cpu_features", return_value=APPLE.features):  # for how it spins
        written = source()
    return code_cache.object_code(name, *written, APPLE).startswith(MACH_O_FOR_ARM64)


def compile_the_samples():
    """Run every operator's samples, and cross-compile each piece of code that they ask for."""
    load_for_host, seen = code_cache.function_address, set()

    def load_for_both(name, source):
        assert name in seen or compiles_for_apple(name, source), name
        seen.add(name)
        return load_for_host(name, source)

    for module in list(sys.modules.values()):
        with contextlib.suppress(AttributeError):
            if vars(module).get("function_address") is load_for_host:
                module.function_address = load_for_both

    from helpers.op_samples import SAMPLES

    import relaylite as relay

    for sample in SAMPLES:
        relay.compile(sample.function(sample.inputs))(*sample.inputs)
    print(*seen)


@pytest.mark.skipif(sys.platform == "win32", reason="llvmlite makes only ELF objects there")
def test_the_interpreter_and_the_kernels_compile_for_apple_silicon():
    # A fresh process, because this one asks for no code that it has already loaded.
    script = f"""import runpy, sys; sys.path[:] = {sys.path!r}
runpy.run_path({str(Path(__file__))!r})["compile_the_samples"]()"""
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, input="")
    assert child.returncode == 0, child.stderr
    names = child.stdout.split()
    assert "native.serve" in names and len(names) > 50
