"""The table of aliases for Relax, in the form of `names`: the spellings of 0.19 and of today.

It holds only strings. Relax itself is imported when one of these modules is: see `needs_relax`.
"""

_RELAX = "relaylite.relax"
_SCRIPT = f"{_RELAX}.script"
_ARRAY = "relaylite.compat.adapters: Array Map Object"
_TENSOR = "relaylite.ir.tensor: Tensor=NDArray tensor=array empty from_dlpack"
_SIZES = f"{_RELAX}.sizes: Var=size_var SizeVar=size_var PrimExpr=Size"
_TIR = f"{_SCRIPT}.tir: Buffer handle meta_var prim_func"

MODULES: dict[str, list[str]] = {
    "tvm": [f"{_RELAX}: compile=build"],
    "tvm.ir": [f"{_RELAX}: RelaxExpr=Expr Call"],
    "tvm.runtime": [_TENSOR, "builtins: ShapeTuple=tuple"],
    "tvm.runtime.relax_vm": [f"{_RELAX}: VirtualMachine"],
    "tvm.runtime.vm": ["relaylite.compat.relax_vm: VirtualMachine"],
    "tvm.tirx": [_SIZES, f"{_RELAX}.expr: PrimFunc", "tvm.tir"],
    "tvm_ffi": [_ARRAY, _TENSOR, "builtins: Shape=tuple"],
    "tvm_ffi.container": ["tvm_ffi"],
    # Programs
    "tvm.relax": ["tvm.relax.expr", "tvm.relax.type", "tvm.relax.vm_build", _RELAX, "tvm.relax.op"],
    "tvm.relax.analysis": [f"{_RELAX}.analysis"],
    "tvm.relax.block_builder": [f"{_RELAX}: BlockBuilder"],
    "tvm.relax.expr": [
        f"{_RELAX}: Binding BindingBlock Call Constant DataflowBlock DataflowVar Expr Function "
        "GlobalVar If MatchCast SeqExpr ShapeExpr Tuple TupleGetItem Var VarBinding const"
    ],
    "tvm.relax.struct_info": ["tvm.relax.type"],
    "tvm.relax.type": [
        f"{_RELAX}: AnyType FuncType ObjectType=AnyType ShapeType TensorType TupleType Type",
        f"{_RELAX}: FuncStructInfo=FuncType ObjectStructInfo=AnyType ShapeStructInfo=ShapeType "
        "StructInfo=Type TensorStructInfo=TensorType TupleStructInfo=TupleType",
    ],
    "tvm.relax.vm_build": [f"{_RELAX}: build Executable VMExecutable=Executable"],
    "tvm.relax.op": [f"{_RELAX}.op"],
    "tvm.relax.op.base": [f"{_RELAX}.op: register_gradient shape_of shape_to_tensor"],
    "tvm.relax.op.grad": [f"{_RELAX}.op.grad"],
    "tvm.relax.op.nn": [f"{_RELAX}.op.nn"],
    "tvm.relax.testing": [],
    "tvm.relax.testing.nn": [f"{_RELAX}.testing.nn"],
    "tvm.relax.transform": [f"{_RELAX}.transform"],
    # Training
    "tvm.relax.training": [f"{_RELAX}.training"],
    "tvm.relax.training.loss": [f"{_RELAX}.training.loss"],
    "tvm.relax.training.optimizer": [f"{_RELAX}.training.optimizer"],
    "tvm.relax.training.setup_trainer": [f"{_RELAX}.training: SetupTrainer"],
    "tvm.relax.training.trainer": [f"{_RELAX}.training: Trainer"],
    "tvm.relax.training.utils": [f"{_RELAX}.training: AppendLoss"],
    # Scripts
    "tvm.script": [f"{_SCRIPT}: from_source ir_module parse=from_source"],
    "tvm.script.ir": [f"{_SCRIPT}.ir"],
    "tvm.script.relax": [f"{_SCRIPT}.relax"],
    "tvm.script.tir": [_TIR],
    "tvm.script.tirx": [f"{_SCRIPT}.tir"],
    "tvm.script.parser": ["tvm.script"],
    "tvm.script.parser.ir": ["tvm.script.ir"],
    "tvm.script.parser.relax": ["tvm.script.relax"],
    "tvm.script.parser.tir": ["tvm.script.tirx"],
    "tvm.script.parser.tirx": ["tvm.script.tirx"],
}

_CALLS = "call_tir call_tir_inplace call_tir_with_grad call_dps_packed call_pure_packed"

#: What is left out -> the module that had it -> its names there, in the form of `left_out`.
LEFT_OUT = {
    "the tensor compiler": {
        "tvm": "tirx s_tir",
        "tvm.script": "highlight ir_builder printer tir tirx",
        "tvm.script.parser": "tir tirx",
        "tvm.script.relax tvm.script.parser.relax": f"{_CALLS} call_packed emit_te Prim",
        "tvm.relax": f"{_CALLS} ExternFunc extern te_tensor backend dpl pipeline get_pipeline",
        "tvm.relax.op": f"{_CALLS} builtin memory vm",
        "tvm.relax.training": "register_te_gradient",
        "tvm.relax.training.utils": "register_te_gradient",
        "tvm.relax.transform": """AnnotateTIROpPattern CallTIRRewrite FuseOps FuseOpsByPattern
            FuseTIR RunCodegen StaticPlanBlockMemory VMShapeLower legalize_ops""",
    },
    "the importers of other frameworks' models": {"tvm.relax": "frontend"},
}


def needs_relax(module: str) -> bool:
    """Whether importing a legacy module says that the program uses Relax."""
    return "relax" in module.split(".")
