"""The vocabulary: one table from the functions that a program may call to what they compile to.

An entry's code is either plain Python from `library`, which is compiled like the user's own, or a
function from `vocabulary` that takes the context and emits code. Entries name their functions as
text, so that no module is imported before the user's program has imported it.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from relaylite.python.errors import NeedsConstant, Refusal

_Code = TypeVar("_Code", bound=Callable[..., Any])

#: What the first word of a name stands for: a module, and the way from there.
_PREFIXES = {
    "np": ("numpy", ""),
    "ndarray": ("numpy", "ndarray"),
    "Generator": ("numpy.random", "Generator"),
    "special": ("scipy.special", ""),
    "stats": ("scipy.stats", ""),
    "linalg": ("scipy.linalg", ""),
    **{name: (name, "") for name in ("math", "operator", "functools", "itertools", "copy")},
    **{
        name: (name, "")
        for name in ("dataclasses", "collections", "heapq", "bisect", "types", "relaylite")
    },
}
_PURE_MODULES = {"math", "numpy", "scipy", "operator", "_operator", "itertools", "string"}
_PURE_BUILTINS = (
    *(abs, bin, bool, chr, divmod, float, format, frozenset, hex, int, issubclass, max, min),
    *(ord, pow, repr, round, str),
)
_WITH_EFFECTS = (
    *("load", "save", "from", "set", "genfrom", "memmap", "copyto", "put", "place"),
    *("delitem", "iadd", "iconcat", "imul", "isub", "ior", "iand", "ixor"),
)


@dataclass(frozen=True)
class Entry:
    """It `folds` if constant operands should go to the real function instead."""

    name: str
    code: Any
    folds: bool

    @property
    def is_written_in_python(self) -> bool:
        return str(self.code.__module__).startswith("relaylite.python.library")

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.code)


_entries: list[Entry] = []
_waiting: dict[str, list[tuple[list[str], Entry]]] = {}
_by_function: dict[Any, Entry] = {}


def means(names: str, *, folds: bool = False) -> Callable[[_Code], _Code]:
    """Enter some code for each of `names`, such as "np.sum ndarray.sum"."""

    def enter(code: _Code) -> _Code:
        for name in names.split():
            first, *rest = name.split(".")
            module, start = _PREFIXES.get(first, ("builtins", first))
            _entries.append(entry := Entry(name, code, folds))
            _waiting.setdefault(module, []).append(([*filter(None, [start]), *rest], entry))
        return code

    return enter


def enter_intrinsic(function: Callable[..., Any], code: Callable[..., Any]) -> None:
    """Give the code for a function of the library that cannot be written in Python."""
    _by_function[function] = Entry(function.__name__, code, False)


def entries() -> Iterator[Entry]:
    return iter(_entries)


def _attribute(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)


def entry_for(function: Any) -> Entry | None:
    for module in [name for name in _waiting if name in sys.modules]:
        for path, entry in _waiting.get(module, ()):
            found: Any = reduce(_attribute, path, sys.modules[module])
            if found is not None:  # An older NumPy lacks some.
                _by_function[found] = entry
        _waiting.pop(module, None)
    try:
        return _by_function.get(function)
    except TypeError:
        return None


def check_arguments(entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    try:
        entry.signature.bind(*args, **kwargs)
    except TypeError as error:
        taken = list(entry.signature.parameters)[not entry.is_written_in_python :]
        cause = f"this call of {entry.name} is not supported: {error}"
        raise Refusal(cause, f"it takes ({', '.join(taken)})") from None


def _module_of(thing: Any) -> str:
    if isinstance(thing, ModuleType):
        return thing.__name__
    owner = getattr(thing, "__objclass__", None) or getattr(thing, "__self__", None)
    found = getattr(thing, "__module__", None) or (owner is not None and _module_of(type(owner)))
    if isinstance(thing, np.ufunc):
        return "numpy" if hasattr(np, thing.__name__) else "scipy"
    return found or ""


def is_foreign(thing: Any) -> bool:
    """Whether it belongs to a library whose code is not for compiling, and does not change."""
    module = _module_of(thing)
    if module.startswith("relaylite."):
        return not module.startswith(("relaylite.python.library", "relaylite.models"))
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in ("numpy", "scipy", "torch", "jax", "pandas", "numba", "relaylite")
    file = getattr(sys.modules.get(package), "__file__", None) or sys.base_prefix
    is_code = isinstance(thing, ModuleType) or callable(thing)
    return is_code and file.startswith(sys.base_prefix)  # A user may have a `parser` or a `code`.


def is_pure(function: Any) -> bool:
    """Whether a call on constants may be made while compiling."""
    receiver = getattr(function, "__self__", None)
    if isinstance(receiver, str | int | float | frozenset):
        return True
    if isinstance(receiver, set):
        return hasattr(frozenset, function.__name__)
    if getattr(function, "__objclass__", None) is str or any(function is f for f in _PURE_BUILTINS):
        return True
    module = _module_of(function)
    name = getattr(function, "__name__", "")
    has_effect = "random" in module or "stats" in module or name.startswith(_WITH_EFFECTS)
    return module.partition(".")[0] in _PURE_MODULES and not has_effect and name != "rvs"


def unsupported(function: Any) -> Refusal:
    module, name = _module_of(function), getattr(function, "__qualname__", None)
    name = name or getattr(function, "__name__", repr(function))
    if "random" in module:
        return Refusal(
            f"{name} draws from a generator that the compiled function is not given",
            "pass in `np.random.default_rng(seed)`, and use its methods",
        )
    full = (
        name
        if module == "builtins" or "." in name
        else f"{module.partition('.')[0].lstrip('_')}.{name}"
    )
    kind = NeedsConstant if is_pure(function) else Refusal
    return kind(
        f"{full} is not supported{' on values that vary' if kind is NeedsConstant else ''}",
        "call it beforehand and pass the result in, or write it with what docs/supported.md lists",
    )
