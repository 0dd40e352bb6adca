"""`compile` and `value_and_grad`: programs as Python functions over plain values."""

import pickle
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from relaylite.api.data import Data, data_class
from relaylite.api.functions import PythonFunction, Wrt, derivative
from relaylite.api.leaves import Nest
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
from relaylite.passes import autodiff
from relaylite.passes.autodiff.closure_free import specialized
from relaylite.passes.autodiff.pipeline import gradient_module, transformed_module
from relaylite.passes.autodiff.program import Selection, place_of
from relaylite.passes.nan_checks import with_nan_checks
from relaylite.runtime import CompiledFunction
from relaylite.runtime.arguments import bind_arguments

if TYPE_CHECKING:
    from relaylite.runtime.vm import Profile

__all__ = [
    "Compiled",
    "compile",
    "constructors",
    "grad",
    "jacobian",
    "jvp",
    "value_and_grad",
    "vjp",
]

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
    is_second = is_python(mod) and entry != "main"  # Python has no entry, so that is `wrt`.
    return _derivative(
        "value_and_grad", mod, entry, entry if is_second else wrt, batching, check_nan
    )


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
    return _derivative("grad", function, entry, wrt, batching, check_nan)


def vjp(
    function: Source | Callable[..., Any],
    wrt: Wrt | Selection = 0,
    *,
    entry: Entry = "main",
    batching: bool = True,
    check_nan: bool = False,
) -> Any:
    """Reverse mode. A call takes the arguments and then a cotangent in the form of the result, and
    gives `(value, gradient)`."""
    return _derivative("vjp", function, entry, wrt, batching, check_nan)


def jvp(
    function: Source | Callable[..., Any],
    wrt: Wrt | Selection = 0,
    *,
    entry: Entry = "main",
    batching: bool = True,
    check_nan: bool = False,
) -> Any:
    """Forward mode. A call takes the arguments and then a tangent for each one in `wrt`, and gives
    `(value, tangent)`."""
    return _derivative("jvp", function, entry, wrt, batching, check_nan)


def jacobian(
    function: Source | Callable[..., Any],
    wrt: Wrt | Selection = 0,
    *,
    entry: Entry = "main",
    batching: bool = True,
    check_nan: bool = False,
) -> Any:
    """For a function that returns an array, a call gives the derivative of each element. That has
    the form of the argument, with the result's axes in front of each array's own."""
    return _derivative("jacobian", function, entry, wrt, batching, check_nan)


def _derivative(
    mode: str, source: Any, entry: Entry, wrt: Any, batching: bool, check_nan: bool
) -> Any:
    if isinstance(wrt, set | frozenset):
        raise ArgumentError("wrt: expected parameters in some order, got a set")
    if is_python(source):
        return derivative(mode, source, wrt, batching, check_nan)
    packing: _Packing = None
    if isinstance(wrt, Mapping):
        wrt = packing = tuple(wrt)
    elif wrt is not None and (isinstance(wrt, str) or not isinstance(wrt, Iterable)):
        packing = _ALONE
    private, name = select(source, entry)
    _warn_of_dropout(private)
    private = with_nan_checks(private) if check_nan else private
    if mode in ("grad", "value_and_grad"):
        mod = gradient_module(private, name, wrt)
    else:
        mod = transformed_module(
            autodiff.jvp if mode == "jvp" else autodiff.vjp, private, name, wrt
        )
    packing = None if mode == "jvp" else packing
    made = Compiled(mod, name, batching, packing, gives_value=mode not in ("grad", "jacobian"))
    return Jacobian(compile(private, name, batching=batching), made) if mode == "jacobian" else made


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


class Jacobian:
    """What `jacobian` makes of the IR. It pulls back each element of the result in turn."""

    def __init__(self, function: Compiled, pull: Compiled) -> None:
        self._function, self._pull = function, pull

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        value = self._function(*args, **kwargs)
        if not isinstance(value, np.ndarray):
            raise ArgumentError(f"jacobian: expected one tensor, got a {type(value).__name__}")
        ordered = bind_arguments(self._function._function, args, kwargs)
        places = np.arange(value.size).reshape(value.shape)
        rows = [  # An empty result takes one too, to show the form.
            Nest(self._pull(*ordered, np.array(places == n, value.dtype)), _is_array)
            for n in range(max(value.size, 1))
        ]
        return rows[0].filled(
            np.stack(column)[: value.size].reshape(value.shape + column[0].shape)
            for column in zip(*(row.taken() for row in rows), strict=True)
        )


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray)


@lru_cache(maxsize=8)
def _unpickle(pickled: bytes) -> Compiled:
    """A pool sends the function again with every task, and a worker should compile it once."""
    return Compiled(*pickle.loads(pickled))
