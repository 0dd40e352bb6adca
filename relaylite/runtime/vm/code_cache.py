"""Turns LLVM IR into callable machine code, and keeps that code on disk between processes.

A warm start loads object files through llvmlite and never imports Numba. A file's path covers
the VM's sources, the compiler and the processor, so none is ever wrong. Each starts with its own
checksum and is written by renaming, so a cache that is damaged, read-only or being filled by
another process costs a compile and nothing more. A file's time is that of its last use, and a
process that adds to the cache deletes what has long gone unused.
"""

import contextlib
import hashlib
import logging
import os
import re
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from relaylite.formats import write_atomically
from relaylite.runtime.vm import platform
from relaylite.runtime.vm.platform import cpu_features as cpu_features

#: () -> (LLVM IR, the name of the one function to keep)
Source = Callable[[], tuple[str, str]]

_KEPT_SECONDS = 30 * 24 * 3600
_FINGERPRINT_DIGITS = 24

_logger = logging.getLogger("relaylite")
_lock = threading.RLock()
_addresses: dict[str, int] = {}


def cache_folder() -> Path | None:
    if chosen := os.environ.get("RELAYLITE_CACHE_DIR"):
        return Path(chosen)
    parent = platform.user_cache_folder()
    return parent and parent / "relaylite"


def function_address(name: str, source: Source) -> int:
    """The address of the function called `name`, compiled from `source` if the cache lacks it.

    The first part of the name, up to a dot, is the subpackage whose sources define the function.
    """
    with _lock:
        if name not in _addresses:
            code = _cached(name, ".o", lambda: object_code(name, *source(), platform.host()))
            _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _addresses[name] = _engine().get_function_address(name)
        return _addresses[name]


class PrivateCode:
    """A function made for one program, and unloaded with it. It is cached by its content."""

    def __init__(self, text: str, entry: str, *, keep: bool, optimize: bool = True) -> None:
        name, host = f"tier.{hashlib.sha256(text.encode()).hexdigest()}", platform.host()
        make = partial(object_code, name, text, entry, host, optimize=optimize)
        with _lock:
            code = _cached(name, ".o", make) if keep and optimize else make()
            self._engine = llvm.create_mcjit_compiler(
                llvm.parse_assembly(""), host.target_machine()
            )
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address(name)


def interpreter_source() -> tuple[str, str]:
    """The `Source` of native/. It is slow to make, so it is cached too."""

    def compile_anew() -> bytes:
        from relaylite.runtime.vm.numba_process import compile_interpreter

        _logger.warning(
            "relaylite: compiling the VM; this happens once and takes about twenty seconds"
        )
        return compile_interpreter()

    entry, _, text = _cached("native.serve", ".ll", compile_anew).decode().partition("\n")
    return text, entry


def object_code(
    name: str, text: str, entry: str, processor: platform.Processor, *, optimize: bool = True
) -> bytes:
    """An object file that exports the function `entry` of some LLVM IR, as `name`."""
    machine = processor.target_machine(effort=3 if optimize else 0)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != entry:
            symbol.linkage = "internal"
    module.get_function(entry).name = name
    module.verify()
    if optimize:
        _optimize(module, machine, is_interpreter=name.startswith("native."))
    return bytes(machine.emit_object(module))


def _optimize(module: Any, machine: Any, *, is_interpreter: bool) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=3 if is_interpreter else 2)
    # The kernels are vectorised by hand, and the interpreter's loops run a few times at most.
    options.loop_vectorization = options.loop_unrolling = options.slp_vectorization = False
    for _ in range(2 if is_interpreter else 1):  # The first round shrinks what the second inlines.
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)


@cache
def _engine() -> Any:
    platform.bind_c_symbols()
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), platform.host().target_machine())


@cache
def _fingerprint(subpackage: str) -> str:
    here = Path(__file__).parent
    shared = [here / name for name in ("code_cache.py", "layout.py", "opcodes.py", "platform.py")]
    digest = hashlib.sha256(repr((llvmlite.__version__, platform.host())).encode())
    for path in shared + sorted((here / subpackage).glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:_FINGERPRINT_DIGITS]


def _cached(name: str, suffix: str, make: Callable[[], bytes]) -> bytes:
    folder = cache_folder()
    if folder is None:
        return make()
    path = folder / _fingerprint(name.partition(".")[0]) / (_file_stem(name) + suffix)
    content = _read(path)
    if content is not None:
        with contextlib.suppress(OSError):
            os.utime(path)
        return content
    content = make()
    _prune(folder)
    # On failure the code still runs, and the next process compiles it again.
    with contextlib.suppress(OSError, RuntimeError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, _checksum(path, content) + content)
    return content


def _file_stem(name: str) -> str:
    """Short, and legal and distinct on any file system, whatever it makes of case or of `<`."""
    readable = re.sub(r"[^\w.+]", "_", name, flags=re.ASCII)[:60]
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:24]}"


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + content).digest()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:32], stored[32:]
    return content if checksum == _checksum(path, content) else None


@cache  # once in a process is enough
def _prune(folder: Path) -> None:
    """Delete the files that have long gone unused, and the folders that this leaves empty.

    Other versions share the cache, so only age makes a file stale. The user may have chosen a
    folder that holds other things, so only its checksum makes a file ours.
    """
    oldest = time.time() - _KEPT_SECONDS
    with contextlib.suppress(OSError):
        for path in list(folder.glob("[0-9a-f]" * _FINGERPRINT_DIGITS + "/*")):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < oldest and path.is_file() and _read(path) is not None:
                    path.unlink()
                    path.parent.rmdir()  # which fails unless it is empty
