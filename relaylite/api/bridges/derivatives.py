"""A program and its derivatives, of any order, as the bridges need them.

A framework runs all forward steps first and all backward steps later. So `halves` gives the value
and a closure that holds what the backward half needs. On the VM that closure stays in the memory
of its call, and nothing is copied or computed twice.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, lru_cache, reduce
from typing import TYPE_CHECKING, Any, Protocol, cast

from relaylite.api.callables import is_python
from relaylite.api.plain import Plain
from relaylite.api.sources import Entry, select
from relaylite.infer import infer_module
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Call, Expr, Function, Tuple, TupleGetItem, Var
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import let_chain, post_order
from relaylite.ir.types import FuncType, IncompleteType, Type
from relaylite.passes.autodiff import jvp, vjp
from relaylite.passes.autodiff.closure_free import closure_free_pullback, specialized
from relaylite.passes.autodiff.pipeline import transformed_module
from relaylite.python.versions import Versions
from relaylite.python.wrappers import unwrapped
from relaylite.runtime.argument_types import argument_types
from relaylite.runtime.arguments import bind_arguments
from relaylite.runtime.calling import Resumption, places_of
from relaylite.runtime.executor import MAX_INSTANCES
from relaylite.runtime.forms import Form
from relaylite.runtime.loading import snapshot
from relaylite.runtime.objects import Record, bind

if TYPE_CHECKING:
    from relaylite.python.lowering import Lowered

#: The positions of the arguments to differentiate by.
Wrt = tuple[int, ...]
#: Values in the order of the parameters, and the keywords by which the last few were given.
Arguments = tuple[Sequence[Any], tuple[str, ...]]
#: Gets the code and its arguments. Those that the caller gave may be followed by globals.
Action = Callable[["Typed", Sequence[Any]], Any]


class Differentiable(Protocol):
    """Whatever `compile` takes."""

    def ordered(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments: ...

    def attempt(self, arguments: Arguments, action: Action) -> Any:
        """`action` on the version of the program that suits these arguments."""
        ...


def differentiable(source: Any, entry: Entry, batching: bool) -> Differentiable:
    if is_python(source):
        return _Python(source, batching)
    return _Program(*select(source, entry), batching)


class Typed:
    """A monomorphic function, with the forms of its parameters and its result."""

    def __init__(
        self, mod: IRModule, name: str, params: Sequence[Form], result: Form, batching: bool
    ) -> None:
        self._mod, self._name, self._batching = mod, name, batching
        self.params, self.result = params, result
        self.halves, self.vjp, self.jvp = map(cache, (self._halves, self._vjp, self._jvp))
        self.parts = cache(self._parts)

    @cached_property
    def run(self) -> Callable[..., Any]:
        return bind(self._mod, self._name, self.params, self.result, batching=self._batching)

    def ordered(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        return args, ()

    def attempt(self, arguments: Arguments, action: Action) -> Any:
        return action(self, arguments[0])

    def _halves(self, wrt: Wrt) -> "Typed":
        """It gives the value, and a function from that value's cotangent to the gradients."""
        rest = Resumption(self.result, self._gradients(wrt))
        mod = closure_free_pullback(self._mod, self._name, wrt)
        return self._derived(mod or self._transformed(_in_halves, wrt), [], rest)

    def _vjp(self, wrt: Wrt) -> "Typed":
        """It also takes a cotangent, and gives the value and the gradients."""
        return self._derived(self._transformed(vjp, wrt), [self.result], self._gradients(wrt))

    def _jvp(self, wrt: Wrt) -> "Typed":
        """It also takes tangents, and gives the value and its tangent."""
        return self._derived(
            self._transformed(jvp, wrt), [self.params[n] for n in wrt], self.result
        )

    def _parts(self, paths: tuple[tuple[int, ...], ...]) -> "Typed":
        """It gives a tuple of only some parts of the value, each at a path through tuples."""
        params = [param.fresh() for param in self._mod[self._name].params]
        block, parts, forms = LetBuilder(), [], []
        value = block.bind(Call(self._mod.get_global_var(self._name), params))
        for path in paths:
            parts.append(reduce(TupleGetItem, path, cast(Expr, value)))
            forms.append(
                reduce(lambda form, n: form.case(0).forms[n], path, cast(Any, self.result))
            )
        mod, name = select(self._mod, Function(params, block.finish(Tuple(parts))))
        return Typed(mod, name, self.params, Record(tuple, None, forms), self._batching)

    def _gradients(self, wrt: Wrt) -> Form:
        return Record(tuple, None, [self.params[n] for n in wrt])

    def _transformed(self, transform: Any, wrt: Wrt) -> IRModule:
        return transformed_module(transform, *select(self._mod, self._name), wrt)

    def _derived(self, mod: IRModule, more: list[Form], derivative: Form) -> "Typed":
        result = Record(tuple, None, [self.result, derivative])
        return Typed(mod, self._name, [*self.params, *more], result, self._batching)


def _in_halves(function: Function, mod: IRModule, wrt: Wrt) -> Function:
    """`vjp` computes the whole value before it first looks at the cotangent. Cut it there."""
    whole = vjp(function, mod, wrt=wrt)
    *params, cotangent = whole.params
    bindings, result = let_chain(whole.body)
    assert isinstance(result, Tuple)
    uses = (n for n, (_, step) in enumerate(bindings) if cotangent in post_order(step))
    cut = next(uses, len(bindings))
    forward, backward = LetBuilder(), LetBuilder()
    forward.bindings, backward.bindings = bindings[:cut], bindings[cut:]
    pair = Tuple([result[0], Function([cotangent], backward.finish(result[1]))])
    return Function(params, forward.finish(pair))


class _Program:
    """A function of a module, which may be polymorphic."""

    def __init__(self, mod: IRModule, name: str, batching: bool) -> None:
        self._name, self._batching = name, batching
        self._function, self._mod = snapshot(mod[name], mod)
        types = [param.type_annotation or IncompleteType() for param in self._function.params]
        self._signature = FuncType(types, None, self._function.type_params)
        self._instance = lru_cache(MAX_INSTANCES)(self._typed)
        if self._signature.is_ground:
            self._instance(self._signature.arg_types)  # A type error should not wait for a call.

    def ordered(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        try:
            return bind_arguments(self._function, args, kwargs), ()
        except ArgumentError as error:
            raise ArgumentError(f"@{self._name}: {error}") from None

    def attempt(self, arguments: Arguments, action: Action) -> Any:
        (args, _), types = arguments, self._signature.arg_types
        if not self._signature.is_ground:
            places = places_of(self._function, self._name)
            types = argument_types(self._signature, args, places, Plain(self._mod))
        return action(self._instance(types), args)

    def _typed(self, types: tuple[Type, ...]) -> Typed:
        mod, name = self._mod, self._name
        if not self._signature.is_ground:
            params = [
                Var(p.name_hint, t) for p, t in zip(self._function.params, types, strict=True)
            ]
            mod, name = select(mod, Function(params, Call(mod.get_global_var(name), params)))
        mod = infer_module(specialized(mod, name))
        declared = mod[name].checked_type
        assert isinstance(declared, FuncType)
        return Typed(mod, name, *Plain(mod).signature(declared), self._batching)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Program, (self._mod, self._name, self._batching)


class _Python:
    """A Python callable, which has a version for each kind of arguments."""

    def __init__(self, root: Any, batching: bool) -> None:
        self._root, self._batching = unwrapped(root), batching
        self._versions = Versions(self._root, self._typed)

    def ordered(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        return (*args, *kwargs.values()), tuple(kwargs)

    def attempt(self, arguments: Arguments, action: Action) -> Any:
        values, keywords = arguments
        first = len(values) - len(keywords)
        named = dict(zip(keywords, values[first:], strict=True))
        return self._versions.call(values[:first], named, action)

    def _typed(self, lowered: "Lowered") -> Typed:
        mod = specialized(lowered.module, "main")
        return Typed(mod, "main", lowered.params, lowered.result, self._batching)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Python, (self._root, self._batching)
