"""`tvm.runtime.vm`, which ran Relay up to 0.19 and runs Relax today."""

import sys
from typing import Any

from relaylite.compat import runners


class VirtualMachine(runners.VirtualMachine):
    """Relay's virtual machine or, given what `relax.build` returns, Relax's."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        relax = sys.modules.get("relaylite.relax")  # Not imported for a Relay program's sake.
        if relax and any(isinstance(x, relax.Executable) for x in (*args, *kwargs.values())):
            return relax.VirtualMachine(*args, **kwargs)
        return super().__new__(cls)
