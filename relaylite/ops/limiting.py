"""How large a tensor an operator may make, wherever it is computed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relaylite.ir.bounds import Bounds
from relaylite.ir.errors import OperandError


@dataclass(slots=True)
class Limits(Bounds):
    """Assign to a field of `limits` to change it for the process."""

    tensor_bytes: int = 4 << 30


limits = Limits()


def with_room(sizes: Sequence[int], dtype: Any) -> Sequence[int]:
    """`sizes`, unless such a tensor is too large. Waiting for MemoryError is not enough: a system
    may promise the memory, and then kill the process that touches it."""
    if math.prod(sizes) * np.dtype(dtype).itemsize > limits.tensor_bytes:
        raise OperandError(
            f"a tensor of shape {tuple(sizes)} exceeds the memory limit of "
            f"{limits.tensor_bytes:,} bytes (relaylite.ops.limits.tensor_bytes)"
        )
    return sizes
