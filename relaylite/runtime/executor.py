"""`create_executor`: from an expression to its value, or to a callable that is compiled once.

Setting the environment variable RELAYLITE_EXECUTOR to `reference` makes every kind run on the
reference evaluator, which tells a fault in a program from one in the VM.
"""

import os
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from relaylite.infer.diagnostics import Undetermined
from relaylite.ir.errors import ArgumentError, RelayError
from relaylite.ir.expr import Call, Constant, Expr, Function, GlobalVar, Var, as_expr
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import require_cpu
from relaylite.ir.traversal import free_vars, post_order
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import FuncType, GlobalTypeVar, IncompleteType, TupleType, Type
from relaylite.passes.autodiff.closure_free import expand_grad
from relaylite.runtime.argument_types import argument_types
from relaylite.runtime.arguments import bind_arguments
from relaylite.runtime.calling import Callee, Convention, places_of
from relaylite.runtime.forms import Spelling
from relaylite.runtime.loading import inferred, require_runnable, snapshot
from relaylite.runtime.reference import ReferenceProgram

if TYPE_CHECKING:
    from relaylite.runtime.vm import Profile

_KINDS = ("debug", "vm", "graph", "aot", "reference")
#: A polymorphic function keeps its code for this many lists of argument types, the latest used.
MAX_INSTANCES = 128


def create_executor(
    kind: str = "debug",
    mod: IRModule | None = None,
    device: object = None,
    target: object = "llvm",
    params: Mapping[str, Any] | None = None,
    *,
    ctx: object = None,
    batching: bool = True,
) -> "Executor":
    """An executor for `mod`. Every kind is the VM, except "reference", the NumPy evaluator.

    `params` gives values, by name, to parameters of `main`, which callers then leave out. With
    `batching` off, the VM runs every matrix product by itself, in program order.
    """
    if kind not in _KINDS:
        raise RelayError(f"unknown executor kind {kind!r}: expected one of {', '.join(_KINDS)}")
    require_cpu(device or ctx, target)
    if isinstance(mod, Expr):
        mod = IRModule.from_expr(mod)
    mod = IRModule() if mod is None else mod
    return Executor(kind, mod, device or ctx, target, params, batching=batching)


class Executor:
    """Evaluates expressions against a module, which it reads afresh each time and never changes."""

    def __init__(
        self,
        kind: str,
        mod: IRModule,
        device: object = None,
        target: object = "llvm",
        params: Mapping[str, Any] | None = None,
        *,
        batching: bool = True,
    ) -> None:
        self.kind = kind
        self.mod = mod
        self.device = device
        self.target = target
        self.params = dict(params or {})
        self.batching = batching

    def evaluate(
        self, expr: Expr | str | None = None, binds: Mapping[Var, Any] | None = None
    ) -> Any:
        """A callable for a function or a global (by default `main`), else the value of `expr`.

        `binds` gives values to the free variables of `expr`.
        """
        if expr is None or isinstance(expr, str):
            expr = self.mod.get_global_var("main" if expr is None else expr)
        expr = as_expr(expr)
        for var, function in self.mod.functions_items():
            if function is expr:
                expr = var
        if isinstance(expr, GlobalVar):
            is_main = expr.name_hint == "main" and self.params
            fixed = _by_position(self.mod[expr], self.params) if is_main else {}
            return CompiledFunction(self.kind, self.mod, expr, fixed, self.batching)
        used = free_vars(expr)
        if unbound := [f"%{var.name_hint}" for var in used if var not in (binds or {})]:
            names = ", ".join(unbound)
            raise RelayError(f"the expression has free variables: {names}; give them in binds")
        fixed = {position: (binds or {})[var] for position, var in enumerate(used)}
        if not isinstance(expr, Function):
            whole = Function(used, expr)
            return CompiledFunction(self.kind, self.mod, whole, fixed, self.batching)()
        if used:
            params = [*used, *expr.params]
            expr = Function(params, expr.body, expr.ret_type, expr.type_params, expr.attrs)
        return CompiledFunction(self.kind, self.mod, expr, fixed, self.batching)


def _by_position(function: Function, values: Mapping[str, Any]) -> dict[int, Any]:
    names = [param.name_hint for param in function.params]
    for name in values:
        if names.count(name) > 1:
            raise ArgumentError(f"params: @main has several parameters called {name!r}")
    return {position: values[name] for position, name in enumerate(names) if name in values}


class CompiledFunction:
    """A function of a program, callable from Python by position and by keyword. It pickles.

    A monomorphic function is compiled at once. Any other is compiled for each list of argument
    types that it meets. `fixed` has the arguments, by position, that callers leave out.
    """

    def __init__(
        self,
        kind: str,
        mod: IRModule,
        entry: GlobalVar | Function,
        fixed: Mapping[int, Any],
        batching: bool = True,
        _spelling: Callable[[IRModule], Spelling] = Spelling,
    ) -> None:
        self._kind = kind
        self._spelling = _spelling
        self._batching = batching
        self._fixed = sorted(fixed.items(), key=lambda item: item[0])
        self._name = entry.name_hint if isinstance(entry, GlobalVar) else "main"
        self._instances: OrderedDict[tuple[Type, ...], tuple[Callee, Convention]] = OrderedDict()
        try:
            self._entry, self._mod = snapshot(*inferred(entry, mod))
        except Undetermined:
            self._entry, self._mod = snapshot(entry, mod)
            if _signature(self._function).is_ground:
                raise  # The arguments have nothing to add.
        params = self._function.params
        self._signature = _signature(self._function)
        self._visible = Function([p for i, p in enumerate(params) if i not in fixed], entry)
        self._arity = -1 if fixed else len(params)
        self._only = self._compile(self._function, self._mod) if self._signature.is_ground else None

    @property
    def _function(self) -> Function:
        return self._mod[self._entry] if isinstance(self._entry, GlobalVar) else self._entry

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values: Sequence[Any] = args
        if kwargs or len(args) != self._arity:
            values = self._all_arguments(args, kwargs)
        try:
            program, convention = self._only or self._instance(values)
            return program.run(convention, values)
        except ArgumentError:
            if not any(map(_is_code, values)):
                raise
        return self._run_with_code(values)

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """The time of each operator in one call."""
        values = self._all_arguments(args, kwargs)
        program, convention = self._only or self._instance(values)
        profile: Profile = program.profile(*values, convention=convention)
        return profile

    def _all_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        try:
            values = bind_arguments(self._visible, args, kwargs)
        except ArgumentError as error:
            raise ArgumentError(f"@{self._name}: {error}") from None
        for position, value in self._fixed:
            values.insert(position, value)
        return values

    def _compile(self, function: Function, mod: IRModule) -> tuple[Callee, Convention]:
        if (expanded := expand_grad(function, self._name, mod)) is not None:
            function, mod = expanded[self._name], expanded
        require_runnable(function, mod)
        program: Callee
        if "reference" in (self._kind, os.environ.get("RELAYLITE_EXECUTOR")):
            program = ReferenceProgram(mod, function, name=self._name)
        else:
            from relaylite.runtime.vm import Program  # llvmlite is slow to import

            program = Program(mod, function, name=self._name, batching=self._batching)
        return program, program.convention(self._spelling(mod))

    def _instance(self, values: Sequence[Any]) -> tuple[Callee, Convention]:
        params, places = self._function.params, places_of(self._function, self._name)
        types = argument_types(self._signature, values, places, self._spelling(self._mod))
        instance = self._instances.get(types)
        if instance is None:
            typed = [Var(param.name_hint, t) for param, t in zip(params, types, strict=True)]
            caller = Function(typed, Call(self._entry, typed))
            instance = self._compile(*inferred(caller, self._mod))
        self._instances.pop(types, None)  # so that it comes last
        self._instances[types] = instance
        if len(self._instances) > MAX_INSTANCES:
            self._instances.popitem(last=False)
        return instance

    def _run_with_code(self, values: Sequence[Any]) -> Any:
        """Arguments that are expressions become part of a program made for this one call."""
        names = [param.name_hint for param in self._function.params]
        params = {n: Var(names[n]) for n, value in enumerate(values) if not _is_code(value)}
        operands = [params.get(n, value) for n, value in enumerate(values)]
        whole = Function([*params.values()], Call(self._entry, operands))
        call = CompiledFunction(self._kind, self._mod, whole, {}, self._batching, self._spelling)
        return call(*(values[n] for n in params))

    def __reduce__(self) -> tuple[Any, ...]:
        # Everything goes into one module, so that the parts still share their types when loaded.
        mod = self._mod.clone()
        entry = self._entry
        if isinstance(entry, Function):
            entry = mod.define(mod.unused_name("main"), entry)
        _add_mentioned_types(mod)
        return _unpickle, (self._kind, mod, entry.name_hint, dict(self._fixed), self._batching)


def _unpickle(kind: str, mod: IRModule, name: str, *options: Any) -> CompiledFunction:
    return CompiledFunction(kind, mod, mod.get_global_var(name), *options)


def _signature(function: Function) -> FuncType:
    """The types of the parameters, as far as they are written. The result plays no part."""
    params = [param.type_annotation or IncompleteType() for param in function.params]
    return FuncType(params, TupleType(()), function.type_params)


def _is_code(value: Any) -> bool:
    return isinstance(value, Expr) and not isinstance(value, Constant)


def _add_mentioned_types(mod: IRModule) -> None:
    nodes = [node for function in mod.functions.values() for node in post_order(function)]
    types = [node.known_type for node in nodes if node.known_type is not None]
    while types:
        parts = type_post_order(TupleType(types))
        types = []
        for header in parts:
            if isinstance(header, GlobalTypeVar) and header.definition and header not in mod:
                mod[header] = header.definition
                types += [t for maker in header.definition.constructors for t in maker.inputs]
