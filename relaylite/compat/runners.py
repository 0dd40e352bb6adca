"""Two runners of an `Executable`, which hold their inputs between calls.

`VirtualMachine` and `GraphModule` are both faces on `create_executor("vm")`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from relaylite.compat.timing import Timings, split_options, time_evaluator
from relaylite.formats import load_param_dict
from relaylite.ir.dims import Shape, is_static
from relaylite.ir.errors import ArgumentError, RelayError
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import NDArray, array, empty, require_cpu
from relaylite.ir.types import TensorType, TupleType
from relaylite.runtime.executor import create_executor
from relaylite.runtime.values import ADT


class Runnable:
    """What a runner needs of an `Executable`: a typed module, and the weights to start from."""

    ir_mod: IRModule
    params: dict[str, NDArray]

    def get_function_params(self, func_name: str) -> list[str]:
        return [param.name_hint for param in self.ir_mod[func_name].params]


class _Runner:
    """A runner is its own `module`, whose functions are the runner's methods."""

    time_evaluator = time_evaluator

    @property
    def module(self) -> Self:
        return self

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


class VirtualMachine(_Runner):
    """Calls the functions of an executable. It keeps each function's inputs and the last result."""

    NAIVE_ALLOCATOR = 1
    POOLED_ALLOCATOR = 2

    def __init__(
        self,
        exe: Runnable,
        device: object = None,
        memory_cfg: object = None,
        *,
        ctx: object = None,
    ) -> None:
        if not isinstance(exe, Runnable):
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

    def benchmark(
        self, device: object, *args: Any, func_name: str = "main", **kwargs: Any
    ) -> Timings:
        """Time a function. A keyword is an option of `time_evaluator`, or else an input."""
        options, inputs = split_options(kwargs)
        if args or inputs:
            self.set_input(func_name, *args, **inputs)
        return self.time_evaluator("invoke", device, **options)(func_name)


class GraphModule(_Runner):
    """Runs `main` on inputs that are set one at a time, and numbers the tensors of its result.

    An input of static shape is a tensor that starts as zeros; `set_input` copies into it.
    """

    def __init__(self, module: "Runnable | GraphModule", *devices: object) -> None:
        if not isinstance(module, Runnable | GraphModule):
            raise ArgumentError(
                f"GraphModule: expected build's result, got {type(module).__name__}"
            )
        require_cpu(devices)
        if isinstance(module, GraphModule):
            self.__dict__ = module.__dict__
            return
        params = module.ir_mod["main"].params
        # Weights are numbered last, so that input 0 is the data.
        self._weights = set(module.params)
        ranked = sorted(params, key=lambda param: param.name_hint in self._weights)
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

    def set_input_zero_copy(
        self, key: str | int | None = None, value: NDArray | None = None, **params: NDArray
    ) -> None:
        """Make the given tensors the inputs themselves, so that each run sees their changes."""
        given: dict[Any, Any] = params if key is None else {**params, key: value}
        for name, tensor in given.items():
            self._inputs[_position(self._names, name)] = tensor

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
            self._inputs[at] = self._buffers[at].copyfrom(value)

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        self._set_named(load_param_dict(params_bytes))

    def share_params(self, other: "GraphModule", params_bytes: bytes | bytearray) -> None:
        """Use `other`'s own tensors for the inputs that `params_bytes` names."""
        for name in load_param_dict(params_bytes).keys() & self._names:
            self.set_input_zero_copy(name, other.get_input(name))

    def run(self, /, **input_dict: Any) -> None:
        self._set_named(input_dict)
        values = _all_inputs("main", self._names, self._inputs)
        self._outputs = _tensors(self._main(*(values[at] for at in self._order)))

    def get_num_inputs(self) -> int:
        return len(self._names)

    def get_input_index(self, name: str) -> int:
        return self._names.index(name) if name in self._names else -1

    def get_input_info(self) -> tuple[dict[str, Shape], dict[str, str]]:
        """The shapes and the dtypes, by name, of the tensor inputs that are not weights."""
        tensors = {
            name: t
            for name, t in zip(self._names, self._types, strict=True)
            if isinstance(t, TensorType) and name not in self._weights
        }
        shapes = {name: t.shape for name, t in tensors.items()}
        return shapes, {name: t.dtype for name, t in tensors.items()}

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

    def benchmark(self, device: object, func_name: str = "run", **kwargs: Any) -> Timings:
        """Time `run`. A keyword is an option of `time_evaluator`, or else an input."""
        options, inputs = split_options(kwargs)
        self._set_named(inputs)
        return self.time_evaluator(func_name, device, **options)()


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
