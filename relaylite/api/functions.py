"""Compiled Python functions, and their derivatives. The front end loads with the first of them."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from types import MethodType
from typing import TYPE_CHECKING, Any

from relaylite.ir.module import IRModule
from relaylite.passes.autodiff.closure_free import specialized
from relaylite.passes.nan_checks import with_nan_checks
from relaylite.python.wrappers import Derivative, Wrapper, unwrapped
from relaylite.runtime.objects import bind

if TYPE_CHECKING:
    from relaylite.python.lowering import Lowered
    from relaylite.runtime.vm import Profile

__all__ = ["lower"]

#: Parameters by position or name: one, several in a sequence or as a dict's keys, or None for all.
Wrt = int | str | Iterable[int | str] | None


class PythonFunction(Wrapper):
    """A Python callable that is compiled for the kinds of the arguments that it meets.

    It takes and gives what the callable does. It can be called from several threads at once, and
    it pickles.
    """

    def __init__(self, root: Any, batching: bool = True, check_nan: bool = False) -> None:
        from relaylite.python.versions import shared_versions

        source = root.function if isinstance(root, Derivative) else root
        functools.update_wrapper(self, source, updated=())
        self._root, self._batching, self._check_nan = unwrapped(root), batching, check_nan
        build = functools.partial(_build, batching, check_nan)
        # The environment can choose another executor, and the versions are made for one.
        settings = [value for name, value in os.environ.items() if name.startswith("RELAYLITE_")]
        self._versions = shared_versions(self._root, (batching, check_nan, *settings), build)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._versions.call(args, kwargs, None, self._root)

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """Where the VM spends the time of one call, operator by operator. It prints as a table."""
        found: Profile = self._versions.call(
            args, kwargs, lambda run, xs: run.profile(*xs), self._root
        )
        return found

    @property
    def compiles(self) -> int:
        """How many times it has been compiled, counting for other closures of the same code too."""
        return self._versions.compiles

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        mode = f"{self._root.mode} of " if isinstance(self._root, Derivative) else ""
        return f"<compiled {mode}{getattr(self, '__qualname__', self._root)}>"

    def __reduce__(self) -> Any:
        from relaylite.python.pickling import has_a_name, portable

        if has_a_name(self):  # It was made by a decorator.
            return self.__qualname__  # type: ignore[attr-defined]
        state = portable(self._root), self._batching, self._check_nan
        return object.__new__, (PythonFunction,), state  # in two steps, as it may call itself

    def __setstate__(self, state: tuple[Any, bool, bool]) -> None:
        PythonFunction.__init__(self, *state)


def _build(batching: bool, check_nan: bool, lowered: "Lowered") -> Any:
    mod = with_nan_checks(lowered.module) if check_nan else lowered.module
    return bind(specialized(mod, "main"), "main", lowered.params, lowered.result, batching=batching)


def derivative(
    mode: str, function: Any, wrt: Any, batching: bool, check_nan: bool
) -> PythonFunction:
    if isinstance(wrt, Iterable) and not isinstance(wrt, str):
        wrt = dict.fromkeys(wrt) if isinstance(wrt, Mapping) else tuple(wrt)
    return PythonFunction(Derivative(mode, function, wrt), batching, check_nan)


def lower(function: Callable[..., Any], /, *examples: Any, **named: Any) -> IRModule:
    """The module that a Python function becomes, for arguments like these. Its entry is `@main`."""
    from relaylite.python.versions import module_for

    return module_for(function, examples, named)
