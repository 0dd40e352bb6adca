"""Turns LLVM IR into callable machine code, and keeps that code on disk between processes.

A warm start loads object files through llvmlite and never imports Numba. A file's name covers
the VM's sources, the compiler and the processor, so none is ever stale. Each starts with its own
checksum and is written by renaming, so a cache that is damaged, read-only or being filled by
another process costs a compile and nothing more.
"""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from relaylite.formats import write_atomically

#: () -> (LLVM IR, the name of the one function to keep)
Source = Callable[[], tuple[str, str]]

_lock = threading.RLock()
_addresses: dict[str, int] = {}


def cache_folder() -> Path:
    if chosen := os.environ.get("RELAYLITE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "relaylite"


@cache
def cpu_features() -> str:
    """The processor's features, such as "+avx2,-avx512f"."""
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every system
        return ""


def function_address(name: str, source: Source) -> int:
    """The address of the function called `name`, compiled from `source` if the cache lacks it.

    The first part of the name, up to a dot, is the subpackage whose sources define the function.
    """
    with _lock:
        if name not in _addresses:
            path = cache_folder() / _fingerprint(name.partition(".")[0]) / f"{name}.o"
            code = _read(path)
            if code is None:
                code = _compile(name, *source())
                _write(path, code)
            _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _addresses[name] = _engine().get_function_address(name)
        return _addresses[name]


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=cpu_features(), opt=3, jit=True
    )


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())


@cache
def _fingerprint(subpackage: str) -> str:
    here = Path(__file__).parent
    shared = [here / name for name in ("code_cache.py", "layout.py", "opcodes.py")]
    host = (llvm.get_process_triple(), llvm.get_host_cpu_name(), cpu_features())
    digest = hashlib.sha256(repr((llvmlite.__version__, host)).encode())
    for path in shared + sorted((here / subpackage).glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def _compile(name: str, text: str, entry: str) -> bytes:
    machine = _target_machine()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != entry:
            symbol.linkage = "internal"
    module.get_function(entry).name = name
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The kernels are vectorised by hand, and the interpreter's loops run a few times at most.
    options.loop_vectorization = options.loop_unrolling = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + code).digest()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, code = stored[:32], stored[32:]
    return code if checksum == _checksum(path, code) else None


def _write(path: Path, code: bytes) -> None:
    # On failure the code still runs, and the next process compiles it again.
    with contextlib.suppress(OSError, RuntimeError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, _checksum(path, code) + code)
