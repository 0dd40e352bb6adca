"""The VM: one register-bytecode interpreter, compiled by Numba once and cached on disk.

A new program starts with no native compile: compiler/ turns it into an array of words.
layout.py describes values and the machine, opcodes.py the instructions, and native/ runs them.
tier/ compiles the functions that turn out to be hot.
"""

from relaylite.runtime.vm.limits import limits
from relaylite.runtime.vm.profile import OperatorTime, Profile
from relaylite.runtime.vm.program import Program

__all__ = ["OperatorTime", "Profile", "Program", "limits"]
