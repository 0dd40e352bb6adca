"""Random numbers, by the arithmetic that the reference uses: see `ops.threefry`."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from relaylite.ops import threefry
from relaylite.runtime.vm.kernels.shuffling import vector_of
from relaylite.runtime.vm.kernels.simd import Kernel, Value, compiled, item_bytes

#: The values in a part. Each round waits for the last, so several vectors go side by side.
LANES = 8
_ON_VECTORS = threefry.Primitives(Value.reinterpret, lambda x: x.intrinsic("sqrt"))


class Draws(NamedTuple):
    total: int
    stream: int


@cache
def _arithmetic() -> str:
    """The code cache sees an edit only if it is in this package, or changes a kernel's name."""
    return hashlib.sha256(Path(threefry.__file__).read_bytes()).hexdigest()[:12]


def drawing(distribution: str, dtype: str, digits: int) -> int:
    """The kernel for "bits", "normal", or "uniform" with some binary digits, from a key."""
    return draw(distribution, dtype, digits, _arithmetic())


@compiled
def draw(kernel: Kernel, distribution: str, dtype: str, digits: int, _: str) -> None:
    draws, source = kernel.parameters(Draws), kernel.operand(0)
    words = [kernel.load(source + 8 * n, "uint64") for n in range(threefry.KEY_WORDS)]
    low, high = (word.repeated(LANES) for word in threefry.condensed(words))
    stream = draws.stream.astype("uint64").repeated(LANES)
    with kernel.parts() as part:
        first = part * LANES
        numbers = vector_of([first + lane for lane in range(LANES)]).astype("uint64")
        pair = threefry.block((low, high), (numbers, stream))
        if distribution == "normal":
            values = threefry.gaussian(pair, _ON_VECTORS)
        else:
            values = threefry.fraction(pair[0], digits) if distribution == "uniform" else pair[0]
        mask = kernel.first_lanes(draws.total - first, LANES)
        kernel.store(kernel.out + first * item_bytes(dtype), values.astype(dtype), mask)
