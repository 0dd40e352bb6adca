"""`compile` and `value_and_grad`: programs as Python functions over plain values."""

import pickle
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, overload

from relaylite.api.data import Data, data_class
from relaylite.api.functions import PythonFunction, Wrt, derivative
from relaylite.api.plain import Plain
from relaylite.api.sources import Entry, Source, as_module, select
from relaylite.infer import infer_module
from relaylite.infer.diagnostics import Undetermined, describe
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Call, Expr
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import post_order
from relaylite.ir.types import IncompleteType
from relaylite.ops.registry import attributes
from relaylite.passes.autodiff.closure_free import specialized
from relaylite.passes.autodiff.pipeline import gradient_module
from relaylite.passes.autodiff.program import Selection, place_of
from relaylite.passes.nan_checks import with_nan_checks
from relaylite.runtime import CompiledFunction

if TYPE_CHECKING:
    from relaylite.runtime.vm import Profile

__all__ = ["Compiled", "compile", "constructors", "grad", "value_and_grad"]

#: How gradients are handed back: in a tuple, the only one by itself, or under the keys of `wrt`.
_Packing = None | str | tuple[Any, ...]
_ALONE = "alone"
_DROPOUT = Op.get("nn.dropout")


@overload
def compile(
    mod: Source, entry: Entry = ..., *, batching: bool = ..., check_nan: bool = ...
) -> "Compiled": ...
@overload
def compile(
    mod: Callable[..., Any] = ..., *, batching: bool = ..., check_nan: bool = ...
) -> PythonFunction: ...
def compile(
    mod: Any = ..., entry: Entry = "main", *, batching: bool = True, check_nan: bool = False
) -> Any:
    """A function compiled for the VM, that takes and gives plain Python. It is also a decorator.

    `mod` is a Python function, which is compiled for the arguments that it meets. Or it is a module
    or a function of the IR, program text or a `Path`, and stays as it is. Then a tensor is a NumPy
    array, a `List` a list, a tuple a tuple, and any other data type a `Data`.

    With `batching` off, every matrix product runs by itself, in program order. With `check_nan`, a
    call stops at the first NaN, and the error names the operator and its place.
    """
    if mod is ...:
        return partial(compile, batching=batching, check_nan=check_nan)
    if is_python(mod):
        return PythonFunction(mod, batching, check_nan)
    private, name = select(mod, entry)
    private = with_nan_checks(private) if check_nan else private
    return Compiled(specialized(private, name), name, batching)


def is_python(source: Any) -> bool:
    return callable(source) and not isinstance(source, Expr | Compiled | CompiledFunction)


@overload
def value_and_grad(
    mod: Source,
    entry: Entry = ...,
    wrt: Selection | None = ...,
    *,
    batching: bool = ...,
    check_nan: bool = ...,
) -> "Compiled": ...
@overload
def value_and_grad(
    mod: Callable[..., Any], *, wrt: Any = ..., batching: bool = ..., check_nan: bool = ...
) -> PythonFunction: ...
def value_and_grad(
    mod: Any,
    entry: Entry = "main",
    wrt: Selection | None = None,
    *,
    batching: bool = True,
    check_nan: bool = False,
) -> Any:
    """As `compile`, but a call gives `(value, gradients)`.

    `wrt` picks parameters by name, position or variable. For one of those, `gradients` is its
    gradient; for a sequence, a tuple; for a dict keyed by names, such as the weights themselves, a
    dict. By default it is a tuple over all parameters. A gradient has the form of its argument.

    A tuple result is `(loss, extras)`: all of it is the value, and only `loss` is differentiated.
    A loss that is no scalar counts as the sum of its elements.
    """
    if is_python(mod):  # It has no entry, so a second argument is `wrt`.
        chosen = wrt if entry == "main" else entry
        return derivative("value_and_grad", mod, chosen, batching, check_nan)
    return _differentiated(mod, entry, wrt, batching, check_nan, gives_value=True)


@overload
def grad(
    function: Source,
    wrt: Selection | None = ...,
    *,
    entry: Entry = ...,
    batching: bool = ...,
    check_nan: bool = ...,
) -> "Compiled": ...
@overload
def grad(
    function: Callable[..., Any], wrt: Wrt = ..., *, batching: bool = ..., check_nan: bool = ...
) -> PythonFunction: ...
def grad(
    function: Any,
    wrt: Any = 0,
    *,
    entry: Entry = "main",
    batching: bool = True,
    check_nan: bool = False,
) -> Any:
    """As `value_and_grad`, but a call gives only the gradient. It also works in compiled code."""
    if is_python(function):
        return derivative("grad", function, wrt, batching, check_nan)
    return _differentiated(function, entry, wrt, batching, check_nan, gives_value=False)


def _differentiated(
    mod: Source,
    entry: Entry,
    wrt: Selection | None,
    batching: bool,
    check_nan: bool,
    *,
    gives_value: bool,
) -> "Compiled":
    packing: _Packing = None
    if isinstance(wrt, Mapping):
        wrt = packing = tuple(wrt)
    elif isinstance(wrt, set | frozenset):
        raise ArgumentError("wrt: expected parameters in some order, got a set")
    elif wrt is not None and (isinstance(wrt, str) or not isinstance(wrt, Iterable)):
        packing = _ALONE
    private, name = select(mod, entry)
    _warn_of_dropout(private)
    private = with_nan_checks(private) if check_nan else private
    return Compiled(gradient_module(private, name, wrt), name, batching, packing, gives_value)


def _warn_of_dropout(mod: IRModule) -> None:
    for function in mod.functions.values():
        for node in post_order(function):
            if not isinstance(node, Call) or node.op is not _DROPOUT:
                continue
            if attributes(_DROPOUT, node.attrs)["rate"] > 0:
                warnings.warn(
                    f"{place_of(node)}nn.dropout drops nothing, in a gradient either. To train "
                    "with dropout, pass in a key and draw the mask with random.uniform",
                    stacklevel=4,
                )
                return


def constructors(mod: Source, type_name: str) -> tuple[type[Data], ...]:
    """A class for each constructor of a data type, in order, to build and match values with."""
    _, *cases = as_module(mod).get_type(type_name)
    return tuple(data_class(case.name_hint) for case in cases)


class Compiled:
    """What `compile` and `value_and_grad` return. It takes arguments by position or by name.

    It can be called from several threads at once, and it pickles.
    """

    def __init__(
        self,
        mod: IRModule,
        name: str,
        batching: bool,
        packing: _Packing = None,
        gives_value: bool = True,
    ) -> None:
        with suppress(Undetermined):  # then the arguments of each call settle the types
            mod = infer_module(mod)
        self._name, self._batching, self._packing = name, batching, packing
        self._function, self._gives_value = mod[name], gives_value
        self._run = CompiledFunction("vm", mod, mod.get_global_var(name), {}, batching, Plain)
        self._mod = self._run._mod  # with its own copy of the constants
        self._pickled: bytes | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._run(*args, **kwargs)
        if self._packing is None:
            return result if self._gives_value else result[1]
        value, gradients = result
        if self._packing == _ALONE:
            gradients = gradients[0]
        else:
            gradients = dict(zip(self._packing, gradients, strict=True))
        return (value, gradients) if self._gives_value else gradients

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """Where the VM spends the time of one call, operator by operator. It prints as a table."""
        return self._run.profile(*args, **kwargs)

    def __repr__(self) -> str:
        params = ", ".join(
            f"%{param.name_hint}: {describe(param.type_annotation or IncompleteType())}"
            for param in self._function.params
        )
        result = describe(self._function.ret_type or IncompleteType())
        return f"<compiled @{self._name}({params}) -> {result}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._pickled is None:
            state = self._mod, self._name, self._batching, self._packing, self._gives_value
            self._pickled = pickle.dumps(state)
        return _unpickle, (self._pickled,)


@lru_cache(maxsize=8)
def _unpickle(pickled: bytes) -> Compiled:
    """A pool sends the function again with every task, and a worker should compile it once."""
    return Compiled(*pickle.loads(pickled))
