"""Binary search in sorted rows."""

from typing import NamedTuple

from relaylite.runtime.vm.kernels.simd import Kernel, Value, Variable, compiled, item_bytes


class Rows(NamedTuple):
    length: int
    steps: int  # the binary digits of `length`
    values_per_row: int


def _precedes(a: Value, b: Value) -> Value:
    """NaN comes last."""
    before: Value = ((a < b) | b.compare("!=", b)) & a.compare("==", a)
    return before


@compiled
def search(kernel: Kernel, dtype: str, result_dtype: str, right: bool) -> None:
    """A part is one value. The count of the elements before it is found digit by digit."""
    rows, size = kernel.parameters(Rows), item_bytes(dtype)
    with kernel.parts() as part:
        row = kernel.operand(0) + part // rows.values_per_row * rows.length * size
        value = kernel.load(kernel.operand(1) + part * size, dtype)
        count = Variable(kernel.constant(0))
        with kernel.loop(rows.steps) as step:
            more = (count.get() + (kernel.constant(1) << rows.steps - 1 - step)).at_most(
                rows.length
            )
            last = kernel.load(row + (more - 1) * size, dtype)
            is_before = _precedes(value, last) ^ 1 if right else _precedes(last, value)
            count.set(is_before.choose(more, count.get()))
        kernel.store(kernel.out + part * item_bytes(result_dtype), count.get().astype(result_dtype))
