"""How much memory one call on the VM may use. Set the fields of `limits` to change that."""

from dataclasses import dataclass

from relaylite.ir.bounds import Bounds


@dataclass(slots=True)
class Limits(Bounds):
    """Bounds in bytes. A call that passes one raises ExecutionError instead of exhausting RAM."""

    heap_bytes: int = 4 << 30
    stack_bytes: int = 1 << 30


limits = Limits()
