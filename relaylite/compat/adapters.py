"""Legacy classes and functions that differ from ours only in how they are called."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from inspect import signature
from typing import Any

from relaylite import ops
from relaylite.compat import eras
from relaylite.compat.executable import Executable, compile_module
from relaylite.compat.runners import GraphModule
from relaylite.compat.stand_ins import StandIn
from relaylite.formats.upgrades import Dialect, upgraded
from relaylite.ir.attrs import Attrs
from relaylite.ir.dims import SymbolicDim, is_static
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.module import IRModule
from relaylite.ir.node import Items, Node
from relaylite.ir.reflection import EnvFunc, convert
from relaylite.ir.span import Span
from relaylite.ir.tensor import NDArray, array
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import Kind, TensorType, Type, TypeVar
from relaylite.ops import nn
from relaylite.ops.nn.windows import RANKS
from relaylite.runtime import create_executor
from relaylite.runtime.values import ADT, Closure, ConstructorValue, RefValue, tuple_object

get_env_func = EnvFunc.get


def __getattr__(name: str) -> str:
    if name != "version":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return f"{eras.release()}.0"


class Object(StandIn):
    @staticmethod
    def _accepts(value: Any) -> bool:
        return isinstance(value, Node | Attrs | Items | Span | SymbolicDim | Value)


class Array(StandIn):
    def __new__(cls, items: Iterable[Any] = ()) -> Any:
        return convert(list(items))

    @staticmethod
    def _accepts(value: Any) -> bool:
        return isinstance(value, tuple | list)


class Map(StandIn):
    def __new__(cls, items: Mapping[Any, Any] | None = None) -> Any:
        return convert(items or {})

    @staticmethod
    def _accepts(value: Any) -> bool:
        return isinstance(value, Mapping)


class Value(StandIn):
    """Whatever an executor returns."""

    @staticmethod
    def from_scalar(value: Any, dtype: Any = None) -> NDArray:
        return const(value, dtype).data

    @staticmethod
    def _accepts(value: Any) -> bool:
        return isinstance(value, NDArray | ADT | RefValue | Closure)


class TensorValue(StandIn):
    def __new__(cls, data: Any, ctx: object = None) -> Any:
        return data if isinstance(data, NDArray) else array(data, ctx)

    @staticmethod
    def _accepts(value: Any) -> bool:
        return isinstance(value, NDArray)


class TupleValue(StandIn):
    def __new__(cls, *fields: Any) -> Any:
        return tuple_object(fields)

    @staticmethod
    def _accepts(value: Any) -> bool:
        return isinstance(value, ADT) and not isinstance(value, ConstructorValue)


def ShapeVar(name: str) -> TypeVar:
    return TypeVar(name, Kind.ShapeVar)


def is_dynamic(tensor_type: Type) -> bool:
    parts = type_post_order(tensor_type)
    return any(isinstance(part, TensorType) and not is_static(part.shape) for part in parts)


def _padding_fourth(name: str, *later: str) -> Callable[..., Any]:
    """A pooling builder with the positional parameters of 0.7, which had no dilation."""
    order = ("data", "pool_size", "strides", "padding", "layout", "ceil_mode", *later)

    def build(*args: Any, **kwargs: Any) -> Any:
        if len(args) > len(order):
            raise TypeError(f"{name}: expected at most {len(order)} arguments, got {len(args)}")
        return getattr(nn, name)(**dict(zip(order, args, strict=False)), **kwargs)

    build.__name__ = build.__qualname__ = name
    return build


avg_pool1d, avg_pool2d, avg_pool3d = (
    _padding_fourth(f"avg_pool{rank}d", "count_include_pad") for rank in RANKS
)
max_pool1d, max_pool2d, max_pool3d = (_padding_fourth(f"max_pool{rank}d") for rank in RANKS)


def _with_old_meaning(builder: Callable[..., Call], **defaults: Any) -> Callable[..., Expr]:
    """A builder whose calls mean what they did up to 0.7, when it had these defaults."""

    @wraps(builder)
    def build(*args: Any, **kwargs: Any) -> Expr:
        call = builder(**defaults | signature(builder).bind(*args, **kwargs).arguments)
        given = dict(call.attrs.items()) if call.attrs else {}
        return upgraded(Dialect.OLD_RELAY, call.op, call.args, given) or call

    build.__module__ = __name__
    return build


conv2d_transpose = _with_old_meaning(nn.conv2d_transpose, kernel_layout="OIHW")
where = _with_old_meaning(ops.where)


def create(
    graph_json_str: str, libmod: Executable, device: object = None, *, ctx: object = None
) -> GraphModule:
    """A graph executor for the parts that `build` returned. The library holds the whole program."""
    return GraphModule(libmod, device, ctx)


def optimize(
    mod: IRModule | Expr, target: object = None, params: Mapping[str, Any] | None = None
) -> tuple[IRModule, dict[str, NDArray]]:
    """The typed module with `params` bound in it, and the parameters left over: none."""
    return compile_module(mod, target, None, params).ir_mod, {}


def VMExecutor(mod: IRModule, device: object = None, target: object = None) -> Any:
    return create_executor("vm", mod, device, target)


def with_fields(node: Any, /, *args: Any, **changes: Any) -> Any:
    """A copy of `node` in which each field that is given, and not None, is replaced."""
    kind = type(node)
    names = kind.__slots__
    given = dict(zip([*names, "virtual_device", "span"], args, strict=False)) | changes
    fields = [getattr(node, name) if given.get(name) is None else given[name] for name in names]
    return kind(*fields, span=given.get("span") or node.span)


def resize(
    data: Expr,
    size: Any,
    layout: str = "NCHW",
    method: str = "bilinear",
    coordinate_transformation_mode: str | bool = "half_pixel",
    out_dtype: Any = None,
    align_corners: bool | None = None,
) -> Call:
    """`image.resize2d` as it was up to 0.7. In 0.6, the fifth argument was `align_corners`."""
    mode = coordinate_transformation_mode if align_corners is None else align_corners
    if not isinstance(mode, str):
        mode = "align_corners" if mode else "asymmetric"
    method = method.lower().removeprefix("bi")
    return ops.image.resize2d(data, size, None, layout, method, mode, out_dtype=out_dtype)
