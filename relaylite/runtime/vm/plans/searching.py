"""The plan for `searchsorted`."""

from relaylite.runtime.vm.kernels import searching
from relaylite.runtime.vm.plans.builder import Request, Value
from relaylite.runtime.vm.plans.plan import Plan


def searchsorted(call: Request) -> Value:
    builder, (rows, values) = call.builder, call.inputs
    if rows.dtype == "float16":
        rows, values = (builder.call("cast", x, dtype="float32") for x in call.inputs)
    length, count = rows.dims[-1], call.result.elements
    sizes = searching.Rows(length, length.bit_length(), values.dims[-1] if rows.dims[1:] else count)
    kernel = searching.search(rows.dtype, call.result.dtype, call.attributes["right"])
    plan = Plan(kernel, sizes, count, work=16 * count * sizes.steps)
    found: Value = builder.apply(plan, call.result, rows, values)
    return found
