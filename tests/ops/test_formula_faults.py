"""An operator's formula may divide by any of its operands."""

import subprocess
import sys

# Defining an operator lasts for the process, and other tests walk the registry.
SCRIPT = """
import pytest
import relaylite as relay
from relaylite.ir.errors import ExecutionError
from relaylite.ops.registry import defop

SHARE = defop(
    "share",
    "6 / x.",
    operands="data",
    level=1,
    type_rule=lambda data: data,
    reference=lambda x: 6 // x,
    formula=lambda x: 6 / x,
    gradient=None,
)
x = relay.var("x", shape=(), dtype="int32")
share = relay.create_executor("vm").evaluate(relay.Function([x], SHARE.call(x)))
assert share(2).numpy() == 3
with pytest.raises(ExecutionError):
    share(0)
"""


def test_the_vm_guards_a_division_by_the_only_operand():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
