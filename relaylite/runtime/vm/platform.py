"""All that the VM does differently on Linux, Windows and macOS, and on x86-64 and Arm.

Everything else assumes only a 64-bit, little-endian machine.
"""

import ctypes
import mmap
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm

_WINDOWS = sys.platform == "win32"
_c_library = ctypes.CDLL("ucrtbase" if _WINDOWS else None)

#: The arguments of `madvise` that ask for huge pages and for small ones. Only Linux has them.
HUGE_PAGE_ADVICE: int | None = getattr(mmap, "MADV_HUGEPAGE", None)
SMALL_PAGE_ADVICE: int | None = getattr(mmap, "MADV_NOHUGEPAGE", None)
PAGE_BYTES = mmap.PAGESIZE

#: The C functions that native code calls through `c_symbol`, with their names on this system.
_C_FUNCTIONS = {
    "malloc": "malloc",
    "calloc": "calloc",
    "realloc": "realloc",
    "free": "free",
    "timespec_get": "_timespec64_get" if _WINDOWS else "timespec_get",
    **({} if HUGE_PAGE_ADVICE is None else {"madvise": "madvise"}),
}

#: Frees what native code allocated.
free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", _c_library))


def c_symbol(name: str) -> str:
    """What native code calls a C function.

    A Windows process can hold several C libraries, and a block must go back to the one that it
    came from. Names of our own choose the library without rebinding anyone else's.
    """
    return f"relaylite.{name}"


def bind_c_symbols() -> None:
    """Tell LLVM where each `c_symbol` is, before it links code that calls one."""
    for name, local_name in _C_FUNCTIONS.items():
        address = ctypes.cast(_c_library[local_name], ctypes.c_void_p).value
        llvm.add_symbol(c_symbol(name), address)


class Processor(NamedTuple):
    """What code is compiled for. `features` reads like "+avx2,-avx512f"."""

    triple: str
    name: str
    features: str

    def target_machine(self, effort: int = 3) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.name, features=self.features, opt=effort, jit=True
        )


@cache
def host() -> Processor:
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), cpu_features())


@cache
def cpu_features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every system
        return ""


def usable_cores() -> int:
    """Those that the process may run on, or as many as its container's quota pays for."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):  # there is none
        return cores
    return max(1, min(cores, quota // period))


def user_cache_folder() -> Path | None:
    """Where this user's programs keep their caches. A relative path never counts, because it
    would have code loaded from whichever folder a process starts in."""
    home = os.path.expanduser("~")
    usual = {
        "win32": os.environ.get("LOCALAPPDATA", ""),
        "darwin": os.path.join(home, "Library", "Caches"),
    }
    choices = os.environ.get("XDG_CACHE_HOME", ""), usual.get(sys.platform, ""), f"{home}/.cache"
    return next((Path(choice) for choice in choices if os.path.isabs(choice)), None)
