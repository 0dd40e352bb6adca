"""A module packaged to be saved and run: what `build` and `compile_module` return.

An `Executable` holds the typed program, not bytecode, so a saved one outlives any change to the VM.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Self

from relaylite.compat.runners import GraphModule, Runnable
from relaylite.formats import load_json, read_text, save_json
from relaylite.formats.files import PathLike, write_file
from relaylite.infer import infer_module
from relaylite.ir.binding import bind_params_by_name
from relaylite.ir.errors import ArgumentError, RelayError
from relaylite.ir.expr import Constant, Expr
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import NDArray, array, require_cpu

_VERSION_KEY, _VERSION = "relaylite_executable", 1


class Executable(Runnable):
    """A typed module, with the weights that a `GraphModule` starts from.

    It also serves as the library that goes with it: `lib` and `mod` are the object itself.
    """

    def __init__(self, mod: "IRModule | Executable", params: Mapping[str, Any] | None = None):
        if isinstance(mod, Executable):
            params = params or mod.params
            mod = mod.ir_mod
        self.ir_mod = infer_module(mod)
        self.params = {key: array(item) for key, item in (params or {}).items()}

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
        write_file(file_name, self.save()[0])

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


def _as_module(source: IRModule | Expr | None) -> IRModule:
    if source is None:
        raise ArgumentError("expected a module or an expression to build, got None")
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
    ir_mod: IRModule | Expr | None = None,
    target: object = None,
    target_host: object = None,
    executor: object = None,
    runtime: object = None,
    workspace_memory_pools: object = None,
    constant_memory_pools: object = None,
    params: Mapping[str, Any] | None = None,
    mod_name: str = "default",
    *,
    mod: IRModule | Expr | None = None,
) -> Executable:
    """An executable for a `GraphModule`, whose inputs named in `params` start with those values.

    `mod` is the older name of `ir_mod`.
    """
    require_cpu(target, target_host)
    if isinstance(executor, Mapping):  # `params` once came fourth
        params = executor
    mod = _as_module(ir_mod or mod)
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
