"""Runs Numba where the user's settings cannot reach it, and where it cannot disturb theirs.

Numba's configuration is global. It comes from `NUMBA_*` variables, from a file in the current
folder and from assignments to `numba.config`, and it can make code slow or stop it compiling.
So the interpreter's LLVM IR is made by a child process, which has none of the three.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from relaylite.ir.errors import ExecutionError

_OUTPUT = "interpreter"
#: Common settings that have no bearing on the code
_HARMLESS = {"NUMBA_NUM_THREADS", "NUMBA_THREADING_LAYER", "NUMBA_CACHE_DIR"}
#: Collecting what Numba allocates, at the end too, would take a tenth of the time.
_CHILD = f"""
import gc, os, sys
gc.disable()
sys.path[:] = sys.argv[1:]
from {__name__} import _compile_here
with open({_OUTPUT!r}, "wb") as file:
    file.write(_compile_here())
os._exit(0)
"""


def compile_interpreter() -> bytes:
    """The name of the interpreter's entry point on one line, and then its LLVM IR."""
    compiled = _compile_in_child()
    if compiled is not None:
        return compiled
    # An embedded, frozen or emulated Python may be unable to start another.
    files = [name for name in [".numba_config.yaml"] if os.path.isfile(name)]
    if settings := [name for name in _settings() if name not in _HARMLESS] + files:
        raise ExecutionError(
            f"cannot start {sys.executable or 'Python'} to compile the VM, and cannot compile it "
            f"here with Numba's settings changed: run once without {', '.join(settings)}"
        )
    return _compile_here()


def _settings() -> list[str]:
    return [name for name in os.environ if name.startswith("NUMBA_")]


def _compile_here() -> bytes:
    from relaylite.runtime.vm.native.loop import compile_entry

    text, entry = compile_entry()
    return f"{entry}\n{text}".encode()


def _compile_in_child() -> bytes | None:
    """None if no child could be brought as far as compiling."""
    if not sys.executable or getattr(sys, "frozen", False):
        return None
    environment = {name: os.environ[name] for name in os.environ.keys() - _settings()}
    # Numba would optimise each function again in every caller. The cache does the whole, once.
    environment["NUMBA_OPT"] = "0"
    this_copy = Path(__file__).parents[__name__.count(".")]
    paths = [os.path.abspath(path) for path in sys.path]
    if str(this_copy) not in paths:  # the process has changed its folder or its path
        paths.insert(0, str(this_copy))
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            child = subprocess.run(
                [sys.executable, "-c", _CHILD, *paths],
                cwd=folder,
                env=environment,
                input=b"",
                capture_output=True,
            )
            compiled = Path(folder, _OUTPUT).read_bytes()
    except OSError:
        return None
    if child.returncode:
        reason = child.stderr.decode(errors="replace") or f"exit code {child.returncode}"
        raise ExecutionError(f"the VM failed to compile:\n{reason}")
    return compiled
