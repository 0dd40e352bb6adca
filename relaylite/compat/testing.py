"""`tvm.testing`: the fixtures and marks of TVM's test suites.

The one target is "llvm". Pytest is imported only by the functions that need it.
"""

import importlib.util
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any, Literal, NoReturn

#: Naming the plugin, instead of repeating its fixtures, lets pytest load it only once.
PLUGINS = ["relaylite.compat.pytest_plugin"]

_MET = "llvm cpu"
_UNMET = """gpu multi_gpu cuda cudagraph cudnn cublas cutlass nccl nvptx tensorcore matrixcore
    opencl openclml adreno_opencl metal rocm vulkan hexagon micro rpc libtorch corstone300 ethosu
    cmsisnn vitis_ai mrvl x86 x86_vnni x86_avx512 x86_amx arm arm_dot aarch64 aarch64_sve"""
_REQUIREMENTS = {f"requires_{name}": name for name in f"{_MET} {_UNMET}".split()}

__all__ = [
    "exclude_targets",
    "fixture",
    "known_failing_targets",
    "main",
    "parameter",
    "parameters",
    "parametrize_targets",
    "requires_package",
    "skip_if_32bit",
    "slow",
    "uses_gpu",
]
__all__ += _REQUIREMENTS

_row_numbers = itertools.count()


def main() -> NoReturn:
    """Run the calling file under pytest."""
    import pytest

    caller = sys._getframe(1).f_code.co_filename
    sys.exit(pytest.main([caller, "-p", *PLUGINS, *sys.argv[1:]]))


# Fixtures


def parameter(
    *values: Any, ids: Iterable[Any] | None = None, by_dict: Mapping[str, Any] | None = None
) -> Any:
    """A fixture, named by the variable that holds it, which gives each value in turn."""
    if by_dict is not None:
        if values or ids:
            raise ValueError("parameter: give values and ids, or by_dict, not both")
        values, ids = tuple(by_dict.values()), by_dict
    return _varying(values, ids, _scope(sys._getframe(1)))


def _scope(caller: FrameType) -> Literal["session", "function"]:
    """A wide scope lets any fixture use a parameter, but pytest refuses one inside a class."""
    return "session" if caller.f_locals is caller.f_globals else "function"


def _varying(values: Iterable[Any], ids: Any, scope: Literal["session", "function"]) -> Any:
    import pytest

    def each_value(*instance: object, request: Any) -> Any:
        return request.param

    listed = ids if ids is None or callable(ids) else list(ids)
    return pytest.fixture(each_value, params=values, ids=listed, scope=scope)


def parameters(*value_sets: Sequence[Any], ids: Iterable[Any] | None = None) -> list[Any]:
    """A fixture per column of the rows given. They vary together, a row at a time."""
    import pytest

    columns = list(zip(*value_sets, strict=True))
    labels = ids or ["-".join(map(_label, row)) for row in value_sets]
    # The columns read one fixture of row numbers, which pytest must find in the caller's module.
    rows, caller = f"_row{next(_row_numbers)}", sys._getframe(1)
    caller.f_globals[rows] = _varying(range(len(value_sets)), labels, "session")

    def fixture_of(column: Sequence[Any]) -> Any:
        def cell(*instance: object, **row: int) -> Any:
            return column[row[rows]]

        takes = [
            inspect.Parameter("instance", inspect.Parameter.VAR_POSITIONAL),
            inspect.Parameter(rows, inspect.Parameter.KEYWORD_ONLY),
        ]
        vars(cell)["__signature__"] = inspect.Signature(takes)
        return pytest.fixture(cell, scope=_scope(caller))

    return [fixture_of(column) for column in columns]


def _label(value: Any) -> str:
    plain = isinstance(value, str | int | float | tuple | list | None)
    return str(value) if plain else getattr(value, "__name__", type(value).__name__)


def fixture(func: Any = None, *, cache_return_value: bool = False) -> Any:
    """A pytest fixture. Its value is computed for each test."""
    import pytest

    return pytest.fixture(func)


# Marks


def parametrize_targets(*args: Any) -> Any:
    """Run a test for the targets named, skipping those that are not the CPU; bare, for "llvm"."""
    import pytest

    if len(args) == 1 and callable(args[0]):
        return args[0]
    if not args:
        return _unchanged
    return pytest.mark.parametrize("target", args)


def known_failing_targets(*args: str) -> Any:
    import pytest

    return pytest.mark.xfail("llvm" in args, reason="known to fail on the CPU")


def exclude_targets(*args: str) -> Any:
    return _skip_unless("llvm" not in args, "a target other than llvm")


def requires_package(*packages: str) -> Any:
    missing = [name for name in packages if not importlib.util.find_spec(name.partition(".")[0])]
    return _skip_unless(not missing, ", ".join(missing))


def skip_if_32bit(reason: str) -> Any:
    return _skip_unless(sys.maxsize > 2**32, f"64 bits: {reason}")


class _Requirement:
    """A decorator, bare or called, that skips a test unless the feature exists here."""

    def __init__(self, feature: str) -> None:
        self.feature = feature

    def marks(self, support_required: str = "compile-and-run") -> list[Any]:
        return [_skip_unless(self.feature in _MET.split(), self.feature)]

    def __call__(self, func: Any = None, *, support_required: str = "compile-and-run") -> Any:
        return self if func is None else self.marks()[0](func)


def _skip_unless(condition: bool, needed: str) -> Any:
    import pytest

    return pytest.mark.skipif(not condition, reason=f"needs {needed}")


def _unchanged(func: Callable[..., Any]) -> Callable[..., Any]:
    return func


uses_gpu = slow = _unchanged
globals().update({name: _Requirement(feature) for name, feature in _REQUIREMENTS.items()})
