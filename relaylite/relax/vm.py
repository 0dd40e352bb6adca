"""Running Relax: `build` lowers a module, and `VirtualMachine` calls its functions on the VM."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from relaylite.ir import hooks
from relaylite.ir import types as core_types
from relaylite.ir.errors import ArgumentError, RelayError
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import Array, NDArray, require_cpu
from relaylite.ir.traversal import Task, collector_paused, run
from relaylite.relax.core_types import to_core
from relaylite.relax.expr import Function
from relaylite.relax.lowering import Lowering, Signature
from relaylite.relax.modules import relax_function, relax_functions
from relaylite.relax.types import AnyType, ShapeType, TupleType, Type, each
from relaylite.runtime.executor import MAX_INSTANCES, CompiledFunction
from relaylite.runtime.forms import Case, Form, Spelling, TensorForm, TupleForm

if TYPE_CHECKING:
    from relaylite.runtime.vm.profile import Profile


def build(
    mod: IRModule | Function,
    target: object = None,
    params: Mapping[str, Any] | None = None,
    **options: Any,
) -> "Executable":
    """Lower a module for the VM. `params` gives values, by name, to parameters of `main`.

    Options that choose a pipeline or a mode of execution are accepted and change nothing.
    """
    require_cpu(target)
    return Executable(IRModule.from_expr(mod) if isinstance(mod, Function) else mod, params)


class Executable:
    """A lowered module. Each function is compiled to bytecode when it is first called."""

    @collector_paused()
    def __init__(self, mod: IRModule, params: Mapping[str, Any] | None = None) -> None:
        if not isinstance(mod, IRModule):
            raise ArgumentError(f"build: expected an IRModule, got {type(mod).__name__}")
        if mod.functions and not relax_functions(mod):
            raise ArgumentError("build: the module has no function of Relax")
        self.mod = mod.clone()
        self._params = dict(params or {})
        names = {param.name for param in relax_function(mod, "main").params} if params else set()
        if unknown := sorted(self._params.keys() - names):
            raise ArgumentError(f"params: main has no parameter called {unknown[0]!r}")
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._lowering = Lowering(self.mod)
        self._lowering.lower_complete_functions()
        self._compiled: dict[tuple[str, Signature | None], CompiledFunction] = {}

    def call(self, name: str, *args: Any) -> Any:
        """Run a function. Tensors come back as NDArrays; tuples and shapes as Python tuples."""
        compiled, values = self._prepared(name, args)
        return compiled(*values)

    def profile(self, name: str, *args: Any) -> "Profile":
        """The time of each core operator in one call, and the peak of tensor memory."""
        compiled, values = self._prepared(name, args)
        return compiled.profile(*values)

    def _prepared(self, name: str, args: Sequence[Any]) -> tuple[CompiledFunction, list[Any]]:
        function = relax_function(self.mod, name)
        fixed = self._params if name == "main" else {}
        free = [param for param in function.params if param.name not in fixed]
        if len(args) != len(free):
            names = ", ".join(param.name for param in free)
            raise ArgumentError(
                f"{name}: expected {len(free)} arguments ({names}), got {len(args)}"
            )
        given = dict(zip(free, args, strict=True))
        values = [given[p] if p in given else fixed[p.name] for p in function.params]
        is_complete = (name, None) in self._compiled or all(to_core(p.ty) for p in function.params)
        declared = [param.ty for param in function.params]
        actual = None if is_complete else tuple(run(each(_type_of, values, declared)))
        if (name, actual) not in self._compiled:
            if actual is not None and len(self._compiled) >= MAX_INSTANCES:
                self._start_afresh()  # The lowered module keeps every instance too.
            entry = self._lowering.entry(name, actual)
            self._compiled[name, actual] = CompiledFunction(
                "vm", self._lowering.result, entry, {}, True, partial(_Relax, function)
            )
        return self._compiled[name, actual], values

    def __reduce__(self) -> tuple[Any, ...]:
        return Executable, (self.mod, self._params)


def _parts(count: int, ty: Type) -> Sequence[Type]:
    """The type of each field. A wrong number of fields is left for the VM to refuse."""
    is_known = isinstance(ty, TupleType) and len(ty.fields) == count
    return ty.parts if is_known else [AnyType()] * count


def _type_of(value: Any, ty: Type) -> Task[core_types.Type]:
    if isinstance(value, list | tuple) and isinstance(ty, TupleType | AnyType):
        return core_types.TupleType((yield from each(_type_of, value, _parts(len(value), ty))))
    tensor = NDArray(np.array(value, np.int64) if isinstance(ty, ShapeType) else value)
    return core_types.TensorType(tensor.shape, tensor.dtype)


class _ShapeForm(TensorForm):
    def take(self, value: Any) -> Array:
        return super().take(np.array(value, np.int64))

    def give(self, array: Array) -> Any:
        return tuple(array.tolist())


class _Relax(Spelling):
    """The core has a shape as a vector, so only the function's own types tell where one is."""

    build_tuple = tuple

    def __init__(self, function: Function, mod: IRModule) -> None:
        super().__init__(mod)
        self._function = function

    def signature(self, declared: core_types.FuncType) -> tuple[Sequence[Form], Form]:
        params = map(self._form, declared.arg_types, [p.ty for p in self._function.params])
        return [*params], self._form(declared.ret_type, self._function.ret_ty)

    def _form(self, declared: core_types.Type, ty: Type) -> Form:
        if isinstance(ty, TupleType) and isinstance(declared, core_types.TupleType):
            parts = declared.parts, _parts(len(declared.parts), ty)
            return TupleForm(declared, Case(lambda: map(self._form, *parts), tuple))
        if isinstance(ty, ShapeType) and isinstance(declared, core_types.TensorType):
            return _ShapeForm(declared)
        return self.form(declared)


class VirtualMachine:
    """`VirtualMachine(executable, device)[name](*arguments)` runs a function."""

    def __init__(
        self,
        rt_mod: Executable,
        device: object = None,
        memory_cfg: object = None,
        profile: bool = False,
    ) -> None:
        if not isinstance(rt_mod, Executable):
            raise ArgumentError(
                f"VirtualMachine: expected what relax.build returns, got {type(rt_mod).__name__}"
            )
        require_cpu(device)
        self._executable = rt_mod
        self._inputs: dict[str, tuple[Any, ...]] = {}
        self._outputs: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Callable[..., Any]:
        """The function of that name or, failing that, of that `global_symbol`."""
        mod = self._executable.mod
        symbols = {f.attrs.get("global_symbol"): key for key, f in relax_functions(mod).items()}
        found = name if name in mod else symbols.get(name, name)
        relax_function(mod, found)
        return partial(self._executable.call, found)

    def profile(self, func_name: str, *args: Any) -> "Profile":
        """Run a function, and say where its time and memory went."""
        return self._executable.profile(func_name, *args)

    def set_input(self, func_name: str, *args: Any) -> None:
        """Store a function's arguments for `invoke_stateful`."""
        self._inputs[func_name] = args

    def invoke_stateful(self, func_name: str) -> None:
        """Run a function on its stored arguments, and keep the result for `get_outputs`."""
        self._outputs[func_name] = self[func_name](*self._inputs.get(func_name, ()))

    def get_outputs(self, func_name: str) -> Any:
        if func_name not in self._outputs:
            raise RelayError(f"{func_name} has no outputs yet: call invoke_stateful first")
        return self._outputs[func_name]

    def time_evaluator(self, *args: Any, **options: Any) -> Callable[..., Any]:
        """A function that times calls of the named function, as Relay's runners give."""
        return hooks.time_evaluator(self, *args, **options)
