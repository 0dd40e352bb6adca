"""Tells a notebook cell that is run again from another cell that does the like.

`encode = Linear(net, 4, 8)` run twice should leave one layer, while `encode = Linear(...)` and
`decode = Linear(...)` leave two. The cell's text is no guide, since it is edited between runs. What
stays is the name that its statement assigns. So a statement *repeats* another if it assigns the
same name in the same namespace, in a later run of top-level code; a statement that assigns no name
has to be the very same code. A script is one run from start to end, so nothing in it repeats.
"""

import dis
import inspect
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from types import FrameType
from typing import Any

_ASSIGNS = ("STORE_NAME", "STORE_GLOBAL")
_ENDS_OTHERWISE = ("STORE_ATTR", "STORE_SUBSCR", "POP_TOP", "PRINT_EXPR", "RETURN_VALUE")


@dataclass(eq=False)
class Statement:
    """A place in one run of top-level code. Without a frame, it repeats nothing."""

    frame: FrameType | None = None
    offset: int = 0

    @classmethod
    def running(cls) -> "Statement":
        frame = inspect.currentframe()
        while frame is not None and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        return cls() if frame is None else cls(frame, frame.f_lasti)

    def repeats(self, earlier: "Statement") -> bool:
        if self.frame is None or earlier.frame is None or self.frame is earlier.frame:
            return False
        return self.frame.f_globals is earlier.frame.f_globals and self._target == earlier._target

    @cached_property
    def _target(self) -> object:
        assert self.frame is not None
        for before, instruction in pairwise(dis.get_instructions(self.frame.f_code)):
            if instruction.offset <= self.offset:
                continue
            if instruction.opname in _ASSIGNS:
                return instruction.argval
            # Python 3.13 ends a comprehension's loop with a POP_TOP, in mid-statement.
            if instruction.opname in _ENDS_OTHERWISE and before.opname != "END_FOR":
                break
        return self.frame.f_code, self.offset

    def __reduce__(self) -> tuple[Any, ...]:
        return Statement, ()  # a frame cannot be copied
