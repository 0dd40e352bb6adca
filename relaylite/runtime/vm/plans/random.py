"""Plans for the operators that draw from a key."""

from relaylite.ops.random import digits_of
from relaylite.ops.threefry import KEY_WORDS, Stream
from relaylite.runtime.vm.kernels import random
from relaylite.runtime.vm.plans.builder import Planner, Request, Value, Values
from relaylite.runtime.vm.plans.plan import Plan

_WORK = 128


def _drawn(
    call: Request, stream: Stream, dims: tuple[int, ...], distribution: str, dtype: str
) -> Value:
    digits = digits_of(dtype) if distribution == "uniform" else 0
    shape = call.builder.shape(dims, "float32" if dtype == "float16" else dtype)
    kernel, count = random.drawing(distribution, shape.dtype, digits), shape.elements
    plan = Plan(kernel, random.Draws(count, stream), -(-count // random.LANES), work=_WORK * count)
    values: Value = call.builder.call(
        "cast", call.builder.apply(plan, shape, call.inputs[0]), dtype=dtype
    )
    return values


def _key(call: Request, stream: Stream) -> Value:
    return _drawn(call, stream, (KEY_WORDS,), "bits", "uint64")


def _values(call: Request) -> Value:
    builder, dims = call.builder, tuple(call.attributes["out_shape"])
    if call.op.name == "random.threefry_generate":
        return _drawn(call, Stream.VALUES, dims, "bits", "uint64")
    _, shift, scale = call.inputs
    distribution = call.op.name.removeprefix("random.")
    standard = _drawn(call, Stream.VALUES, dims, distribution, shift.dtype)
    if distribution == "uniform":
        scale = builder.call("subtract", scale, shift)
    values: Value = builder.call("add", shift, builder.call("multiply", standard, scale))
    return values


def _pair(call: Request) -> Values:
    def field(index: int) -> Value:
        if call.op.name == "random.threefry_split":
            return _key(call, (Stream.LEFT_KEY, Stream.RIGHT_KEY)[index])
        return _values(call) if index else _key(call, Stream.NEXT_KEY)

    return (field(0), field(1)) if call.field is None else field(call.field)


PLANNERS: dict[str, Planner] = {
    f"random.{name}": _pair for name in ("threefry_split", "threefry_generate", "uniform", "normal")
}
