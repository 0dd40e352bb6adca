"""The `tvm` spellings of Relax, and that nobody else pays for it."""

import subprocess
import sys

PROGRAM = """
import sys
import numpy as np
import relaylite.compat

relaylite.compat.install()
import tvm
from tvm import relay
from tvm.runtime.vm import VirtualMachine
from tvm.script import tir

relay.var("x", shape=(tir.int64(2),))
assert "relaylite.relax" not in sys.modules

from tvm import relax
from tvm.script import ir as I, relax as R
from tvm.script.parser import tirx as T
import tvm_ffi

assert tvm.ir.Op.get("relax.add").get_attr("FPrimalGradient")

@I.ir_module(s_tir=True)
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        with R.dataflow():
            gv = R.sum(R.multiply(x, R.ones(x.struct_info.shape, x.ty.dtype)))
            R.output(gv)
        return gv

x = relax.Var(name_hint="x", struct_info=relax.TensorStructInfo([2], "float32"))
builder = relax.BlockBuilder()
with builder.function("main", [x]):
    with builder.dataflow():
        result = builder.emit_output(relax.op.sum(x * relax.op.ones([2], "float32")))
    builder.emit_func_output(result)
tvm.ir.assert_structural_equal(tvm.IRModule.from_expr(builder.get()["main"]), Module)
assert x.name_hint == "x" and Module["main"].ret_struct_info == relax.TensorType(())

mod = tvm.transform.Sequential([relax.transform.Gradient("main")])(Module)
for machine, make in [
    (relax.VirtualMachine(relax.build(mod, "llvm"), tvm.cpu()), tvm.nd.array),
    (VirtualMachine(tvm.compile(mod, target="llvm"), tvm.cpu()), tvm.runtime.tensor),
]:
    total, gradients = machine["main_adjoint"](make(np.array([2, 3], "float32")))
    assert isinstance(gradients, tvm_ffi.Array) and isinstance(total, tvm.runtime.Tensor)
    assert total.numpy() == 5 and gradients[0].numpy().tolist() == [1, 1]
assert "sympy" not in sys.modules

n = tvm.tirx.Var("n", "int64")
assert R.Tensor((n * 2,)) == R.Tensor((n + n,))
"""


def test_both_spellings_work_and_imports_wait_until_needed(tmp_path):
    path = tmp_path / "program.py"
    path.write_text(PROGRAM)
    done = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
