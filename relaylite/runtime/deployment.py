"""A module packaged to be saved, and two runners that hold their inputs between calls.

`VirtualMachine` and `GraphModule` are both faces on `create_executor("vm")`. An `Executable`
holds the typed program, not bytecode, so a saved one outlives any change to the VM.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from relaylite.formats import load_json, load_param_dict, read_text, save_json, write_atomically
from relaylite.formats.files import PathLike
from relaylite.infer import infer_module
from relaylite.ir.binding import bind_params_by_name
from relaylite.ir.dims import is_static
from relaylite.ir.errors import ArgumentError, RelayError
from relaylite.ir.expr import Constant, Expr
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import NDArray, array, empty, require_cpu
from relaylite.ir.types import TensorType, TupleType
from relaylite.runtime.executor import create_executor
from relaylite.runtime.values import ADT

_VERSION_KEY, _VERSION = "relaylite_executable", 1


class Executable:
    """A typed module, with the weights that a `GraphModule` starts from.

    It also serves as the library that goes with it: `lib` and `mod` are the object itself.
    """

    def __init__(self, mod: "IRModule | Executable", params: Mapping[str, Any] | None = None):
        if isinstance(mod, Executable):
            params = params or mod.params
            mod = mod.ir_mod
        self.ir_mod: IRModule = infer_module(mod)
        self.params: dict[str, NDArray] = {key: array(item) for key, item in (params or {}).items()}

    @property
    def lib(self) -> Self:
        return self

    mod = module = lib

    def get_lib(self) -> Self:
        return self

    def get_params(self) -> dict[str, NDArray]:
        return self.params

    def get_graph_json(self) -> str:
        """A description of `main`'s inputs. Running the program does not need it."""
        return json.dumps({_VERSION_KEY: _VERSION, "inputs": self.get_function_params("main")})

    graph_json = property(get_graph_json)

    @property
    def globals(self) -> list[str]:
        return [var.name_hint for var in self.ir_mod.get_global_vars()]

    def get_function_params(self, func_name: str) -> list[str]:
        return [param.name_hint for param in self.ir_mod[func_name].params]

    def __iter__(self) -> Iterator[Any]:
        """Unpacks as `graph, lib, params`."""
        return iter((self.get_graph_json(), self, self.params))

    def __getitem__(self, key: str | int) -> Any:
        """`lib["default"](device)` makes a `GraphModule`."""
        if isinstance(key, int):
            return list(self)[key]
        return lambda *devices: GraphModule(self, *devices)

    def save(self) -> tuple[bytearray, Self]:
        """The program as bytes for `load_exec`, and its library."""
        weights = {name: Constant(value) for name, value in self.params.items()}
        text = save_json({_VERSION_KEY: _VERSION, "module": self.ir_mod, "params": weights})
        return bytearray(text.encode()), self

    def export_library(self, file_name: PathLike, *args: object, **kwargs: object) -> None:
        """Write the file that `load_module` reads. It is JSON, whatever its name."""
        write_atomically(file_name, self.save()[0])

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: object = None) -> "Executable":
        return _load(bytes(bytecode).decode(errors="replace"), "load_exec")


def load_module(path: PathLike, fmt: str = "") -> Executable:
    """Read what `Executable.export_library` wrote."""
    return _load(read_text(path), str(path))


def _load(text: str, place: str) -> Executable:
    expected = f"{place}: expected an executable that relaylite saved in version {_VERSION}"
    try:
        saved = load_json(text)
    except RelayError as error:
        raise RelayError(f"{expected}: {error}") from None
    match saved:
        case {"module": IRModule() as mod, "params": {**weights}}:
            tensors = {
                str(key): item.data for key, item in weights.items() if isinstance(item, Constant)
            }
            if saved.get(_VERSION_KEY) == _VERSION and len(tensors) == len(weights):
                return Executable(mod, tensors)
    raise RelayError(expected)


def _as_module(source: IRModule | Expr) -> IRModule:
    return source if isinstance(source, IRModule) else IRModule.from_expr(source)


def compile_module(
    mod: IRModule | Expr,
    target: object = None,
    target_host: object = None,
    params: Mapping[str, Any] | None = None,
) -> Executable:
    """An executable for a `VirtualMachine`. The parameters named in `params` become constants."""
    require_cpu(target, target_host)
    mod = _as_module(mod)
    if params:
        main = bind_params_by_name(mod["main"], params)
        mod = mod.with_functions({mod.get_global_var("main"): main})
    return Executable(mod)


def build(
    ir_mod: IRModule | Expr,
    target: object = None,
    target_host: object = None,
    executor: object = None,
    runtime: object = None,
    workspace_memory_pools: object = None,
    constant_memory_pools: object = None,
    params: Mapping[str, Any] | None = None,
    mod_name: str = "default",
) -> Executable:
    """An executable for a `GraphModule`, whose inputs named in `params` start with those values."""
    require_cpu(target, target_host)
    if isinstance(executor, Mapping):  # `params` once came fourth
        params = executor
    mod = _as_module(ir_mod)
    names = {param.name_hint for param in mod["main"].params}
    return Executable(mod, {key: item for key, item in (params or {}).items() if key in names})


class VMCompiler:
    """`compile_module`, in steps."""

    def __init__(self) -> None:
        self._params: dict[str, Any] = {}
        self._executable: Executable | None = None

    def set_params(self, params: Mapping[str, Any]) -> None:
        self._params.update(params)

    def get_params(self) -> dict[str, NDArray]:
        return {name: array(value) for name, value in self._params.items()}

    def lower(self, mod: IRModule, target: object = None, target_host: object = None) -> None:
        self._executable = compile_module(mod, target, target_host, self._params)

    def codegen(self) -> None:
        """Nothing is left to do: the VM lowers a function when it is first called."""

    def optimize(
        self,
        mod: IRModule,
        target: object = None,
        target_host: object = None,
        params: Mapping[str, Any] | None = None,
    ) -> tuple[IRModule, dict[str, NDArray]]:
        """The typed module, with the parameters bound, and those parameters."""
        self.set_params(params or {})
        return compile_module(mod, target, target_host, self._params).ir_mod, self.get_params()

    def get_exec(self) -> Executable:
        if self._executable is None:
            raise RelayError("VMCompiler: call lower before get_exec")
        return self._executable


class VirtualMachine:
    """Calls the functions of an executable. It keeps each function's inputs and the last result."""

    NAIVE_ALLOCATOR = 1
    POOLED_ALLOCATOR = 2

    def __init__(
        self,
        exe: Executable,
        device: object = None,
        memory_cfg: object = None,
        *,
        ctx: object = None,
    ) -> None:
        if not isinstance(exe, Executable):
            raise ArgumentError(f"VirtualMachine: expected an Executable, got {type(exe).__name__}")
        require_cpu(device, ctx)
        self._executable = exe
        self._functions: dict[str, Callable[..., Any]] = {}
        self._inputs: dict[str, dict[int, Any]] = {}
        self._result: Any = None

    def init(self, ctx: object) -> None:
        require_cpu(ctx)

    def get_input_index(self, input_name: str, func_name: str = "main") -> int:
        """The position of a parameter, or -1."""
        names = self._executable.get_function_params(func_name)
        return names.index(input_name) if input_name in names else -1

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Store all of a function's inputs. `args` fill the places that no keyword names."""
        names = self._executable.get_function_params(func_name)
        inputs = {at: kwargs[name] for at, name in enumerate(names) if name in kwargs}
        open_places = [at for at in range(len(names)) if at not in inputs]
        if len(args) != len(open_places):
            raise ArgumentError(
                f"@{func_name}: expected {len(names)} inputs ({', '.join(names)}), "
                f"got {len(args) + len(inputs)}"
            )
        inputs.update(zip(open_places, args, strict=True))
        self._inputs[func_name] = {at: _stored(value) for at, value in inputs.items()}

    def set_one_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Store one input, given as a position or a name and its value, or as one keyword."""
        given = [*args, *(part for pair in kwargs.items() for part in pair)]
        if len(given) != 2:
            raise ArgumentError("set_one_input: expected a position or a name, and one value")
        position = _position(self._executable.get_function_params(func_name), given[0])
        self._inputs.setdefault(func_name, {})[position] = _stored(given[1])

    def invoke(self, func_name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function on the inputs given or, without any, on those stored."""
        if args or kwargs:
            self.set_input(func_name, *args, **kwargs)
        names, inputs = self._executable.get_function_params(func_name), self._inputs.get(func_name)
        values = _all_inputs(func_name, names, inputs or {})
        if func_name not in self._functions:
            executor = create_executor("vm", self._executable.ir_mod)
            self._functions[func_name] = executor.evaluate(func_name)
        self._result = self._functions[func_name](*values)
        return self._result

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke("main", *args, **kwargs)

    def invoke_stateful(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Call a function, and leave its result for `get_outputs`."""
        self.invoke(func_name, *args, **kwargs)

    def invoke_with_outputs(
        self, func_name: str, input_args: Mapping[str, Any], output_args: Sequence[NDArray]
    ) -> None:
        """Call a function, and copy its results into `output_args`."""
        outputs = _tensors(self.invoke(func_name, **input_args))
        if len(outputs) != len(output_args):
            raise ArgumentError(
                f"@{func_name}: expected {len(outputs)} output arrays, got {len(output_args)}"
            )
        for output, destination in zip(outputs, output_args, strict=True):
            destination.copyfrom(output)

    def get_outputs(self) -> list[Any]:
        """The fields of the last result if it is a tuple, or else that result alone."""
        if self._result is None:
            raise RelayError("get_outputs: no function has been invoked")
        return list(self._result) if isinstance(self._result, ADT) else [self._result]


class GraphModule:
    """Runs `main` on inputs that are set one at a time, and numbers the tensors of its result.

    An input of static shape is a tensor that starts as zeros; `set_input` copies into it.
    """

    def __init__(self, module: "Executable | GraphModule", *devices: object) -> None:
        if not isinstance(module, Executable | GraphModule):
            raise ArgumentError(
                f"GraphModule: expected build's result, got {type(module).__name__}"
            )
        require_cpu(devices)
        if isinstance(module, GraphModule):
            self.__dict__ = module.__dict__
            return
        params = module.ir_mod["main"].params
        # Weights are numbered last, so that input 0 is the data.
        ranked = sorted(params, key=lambda param: param.name_hint in module.params)
        self._names = [param.name_hint for param in ranked]
        self._order = [ranked.index(param) for param in params]
        self._types = [param.checked_type for param in ranked]
        self._buffers = {
            at: empty(tensor.shape, tensor.dtype)
            for at, tensor in enumerate(self._types)
            if isinstance(tensor, TensorType) and is_static(tensor.shape)
        }
        self._inputs: dict[int, Any] = dict(self._buffers)
        self._main = create_executor("vm", module.ir_mod).evaluate()
        self._outputs: list[Any] | None = None
        self._result_type = module.ir_mod["main"].ret_type
        self._set_named(module.params)

    def set_input(self, key: str | int | None = None, value: Any = None, **params: Any) -> None:
        """Set one input by name or number, and any by keyword. Unknown keywords are ignored."""
        self._set_named(params)
        if key is not None:
            self._set(_position(self._names, key), value)

    def _set_named(self, values: Mapping[str, Any]) -> None:
        for at, name in enumerate(self._names):
            if name in values:
                self._set(at, values[name])

    def _set(self, at: int, value: Any) -> None:
        if at not in self._buffers:
            self._inputs[at] = _stored(value)
        elif (shape := np.shape(value)) != self._buffers[at].shape:
            name, wanted = self._names[at], self._types[at]
            raise ArgumentError(f"input {name}: expected {wanted}, got shape {shape}")
        else:
            self._buffers[at].copyfrom(value)

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        self._set_named(load_param_dict(params_bytes))

    def run(self, /, **input_dict: Any) -> None:
        self._set_named(input_dict)
        values = _all_inputs("main", self._names, self._inputs)
        self._outputs = _tensors(self._main(*(values[at] for at in self._order)))

    def get_num_inputs(self) -> int:
        return len(self._names)

    def get_input_index(self, name: str) -> int:
        return self._names.index(name) if name in self._names else -1

    def get_input(self, index: str | int, out: NDArray | None = None) -> Any:
        value = self._inputs.get(_position(self._names, index))
        return value if out is None else out.copyfrom(value)

    def get_num_outputs(self) -> int:
        return len(_tensors(self._result_type))

    def get_output(self, index: int, out: NDArray | None = None) -> Any:
        if self._outputs is None:
            raise RelayError("get_output: call run first")
        if not 0 <= index < len(self._outputs):
            raise ArgumentError(f"get_output: there are {len(self._outputs)} outputs, got {index}")
        return self._outputs[index] if out is None else out.copyfrom(self._outputs[index])

    @property
    def module(self) -> Self:
        return self

    def __getitem__(self, key: str) -> Any:
        """A method, by name."""
        return getattr(self, key)


def _stored(value: Any) -> Any:
    """The caller may change a NumPy array before the call is made."""
    return array(value) if isinstance(value, np.ndarray) else value


def _position(names: Sequence[str], key: str | int) -> int:
    if key in names:
        return names.index(key)
    if isinstance(key, str) or not 0 <= key < len(names):
        raise ArgumentError(f"there is no input {key!r}: expected one of {', '.join(names)}")
    return key


def _all_inputs(function: str, names: Sequence[str], inputs: Mapping[int, Any]) -> list[Any]:
    if missing := [name for at, name in enumerate(names) if at not in inputs]:
        raise ArgumentError(f"@{function}: no value has been set for {', '.join(missing)}")
    return [inputs[at] for at in range(len(names))]


def _tensors(nest: Any) -> list[Any]:
    """The leaves of a nest of tuple values or of tuple types, left to right."""
    leaves, pending = [], [nest]
    while pending:
        top = pending.pop()
        if isinstance(top, TupleType) or (isinstance(top, ADT) and top.tag == 0):
            pending += reversed(top.fields)
        else:
            leaves.append(top)
    return leaves
