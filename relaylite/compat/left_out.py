"""What relaylite leaves out of TVM.

Old programs import these names without using them, so the import succeeds and gives a
`Placeholder`. Everything beneath a listed name is left out too, unless `names` provides it. Any
other unknown name is an AttributeError, as a typo should be.
"""

import dis
import sys
from types import CodeType, FrameType, ModuleType
from typing import Any, NoReturn

from relaylite.compat import relax_names
from relaylite.ir.errors import UnsupportedError

_OPERATORS = """tvm.relay tvm.relay.op tvm.relay.op.algorithm tvm.relay.op.reduce
    tvm.relay.op.tensor tvm.relay.op.transform"""
_NN = "tvm.relay.nn tvm.relay.op.nn tvm.relay.op.nn.nn"
_REGISTRY = "tvm.relay.op tvm.relay.op.op tvm.relay.op.reg"

#: What is left out -> the modules that had it -> its names there.
LEFT_OUT = {
    "the tensor compiler": {
        "tvm": """te tir topi arith driver build lower build_config build_module codegen schedule
            placeholder compute create_schedule reduce_axis thread_axis extern decl_buffer hybrid
            intrin ir_builder ir_pass stmt expr make generic tag tensor module support dlight
            DataType DataTypeCode""",
        "tvm.ir": """PrimType PointerType Range memory_pools supply register_intrin_lowering
            PoolInfo PoolInfoProperties ConstantPoolInfo WorkspacePoolInfo ConstantMemoryPools
            WorkspaceMemoryPools GlobalInfo DummyGlobalInfo""",
        "tvm.contrib": """cc clang ndk tar xcode emcc cblas mkl dnnl nnpack random sparse tedd
            pickle_memoize debugger pipeline_executor pipeline_executor_build""",
        "tvm.runtime": """DataType DataTypeCode PackedFunc Module module executor profiler_vm
            profiling system_lib load_static_library""",
        "tvm.relay": "memory_alloc collage contrib dyn",
        "tvm.relay.analysis": """extract_fused_functions extract_intermdeiate_expr
            search_fc_transpose get_total_mac_number AnnotatedRegionSet annotated_regions
            operations_distribution""",
        "tvm.relay.backend": """compile_engine te_compiler graph_executor_codegen
            graph_runtime_codegen executor_factory profiler_vm aot contrib utils name_transforms""",
        "tvm.relay.build_module": "BuildModule AotExecutor",
        _REGISTRY: """strategy memory vm contrib dyn OpStrategy OpImplementation OpSpecialization
            register_compute schedule_injective""",
        "tvm.relay.expr": "StorageInfo StaticMemoryPlan",
        "tvm.relay.testing": "py_converter to_python run_as_python byoc",
        "tvm.relay.transform": """AnnotateTarget CollagePartition FlexibleShapeDispatch
            InlineCompilerFunctionsBoundTo MarkCompilerFunctionsAsExtern MergeCompilerRegions
            OutlineCompilerFunctionsWithExistingGlobalSymbols PartitionGraph flexible_shape
            memory_plan suffixes tag_suffixes""",
        "tvm.relay tvm.relay.base tvm.ir": "SequentialSpan",
        "tvm.testing": "aot tir usmp assert_prim_expr_equal CompareBeforeAfter",
    },
    "devices other than the CPU": {
        "tvm": "rpc micro exec",
        "tvm.contrib": "nvcc cublas cudnn cutlass rocm miopen hexagon cuda_graph popen_pool",
        _OPERATORS: "device_copy",
        "tvm.relay.annotation tvm.relay.op.annotation": """on_device function_on_device
            compiler_begin compiler_end""",
        "tvm.ir": "VDevice",
        "tvm.relay.transform": "RewriteAnnotatedOps",
        "tvm.target": """codegen datatype generic_func override_native_generic_func x86 arm_cpu
            bifrost hexagon intel_graphics mali micro rasp rocm make_compilation_config""",
    },
    "TVM's bindings to C++ and its private modules": {
        "tvm tvm._ffi": "register_object",
        "tvm.ir": "_ffi_api diagnostics json_compact CallingConv",
        "tvm.relay": "_analysis _base _expr _ffi_api _ir_pass _make _module _transform",
        "tvm.relay.analysis tvm.relay.dataflow_pattern tvm.relay.transform": "_ffi _ffi_api",
        "tvm.ir tvm.ir.base": "get_first_structural_mismatch",
        "tvm.relay tvm.relay.base": "NodeBase register_relay_attr_node register_relay_node",
        "tvm.relay.expr": "TempExpr",
        "tvm.relay.op": "_algorithm _make _reduce _tensor _tensor_grad _transform op_attrs",
        "tvm.relay.op.nn tvm.relay.nn": "_make _nn",
        "tvm.runtime": "_ffi_api convert_to_object object_generic ObjectGeneric ObjectPath",
    },
    "tuning": {"tvm": "autotvm auto_scheduler meta_schedule"},
    "the importers of other frameworks' models": {
        "tvm.contrib": "download dlpack torch",
        "tvm.relay": "frontend",
        "tvm.relay.testing": "tf darknet tflite",
    },
    "quantisation": {
        "tvm.relay": "qnn quantize data_dep_optimization",
        "tvm.ir": "affine_type TensorAffineType TupleAffineType",
        "tvm.relay.annotation tvm.relay.op.annotation": "cast_hint",
        _OPERATORS: "fixed_point_multiply",
        _NN: "bitpack bitserial_conv2d bitserial_dense",
        "tvm.relay.transform": """FakeQuantizationToInteger ToMixedPrecision
            fake_quantization_to_integer mixed_precision recast""",
        "tvm.relay.analysis": "get_calibration_data list_fake_quantized_op_freqs",
    },
    "tensor arrays": {
        "tvm.relay.prelude": "StaticTensorArrayOps TensorArrayOps get_tensor_array_shape",
    },
    "packed layouts": {
        _NN: """contrib_conv2d_gemm_weight_transform contrib_conv2d_gemm_without_weight_transform
            contrib_conv2d_nchwc contrib_conv2d_winograd_nnpack_weight_transform
            contrib_conv2d_winograd_weight_transform
            contrib_conv2d_winograd_without_weight_transform
            contrib_conv3d_winograd_weight_transform
            contrib_conv3d_winograd_without_weight_transform contrib_dense_pack
            contrib_depthwise_conv2d_nchwc""",
        "tvm.relay.transform": "infer_layout_utils InferCorrectLayoutOutput",
    },
    "the detection, sparse and signal operators": {
        _OPERATORS: "vision sparse_fill_empty_rows sparse_reshape sparse_to_dense dft stft",
        "tvm.relay.image tvm.relay.op.image": "affine_grid crop_and_resize dilation2d grid_sample",
        _NN: """correlation deformable_conv2d fifo_buffer sparse_add sparse_conv2d sparse_dense
            sparse_transpose""",
        "tvm.relay.analysis": "sparse_conv2d sparse_dense",
        "tvm.relay.testing": "yolo_detection",
        "tvm.relay.transform": "Conv2dToSparse Conv2dToSparse2 DenseToSparse",
    },
}
for _what, _table in relax_names.LEFT_OUT.items():
    for _module, _listed in _table.items():
        LEFT_OUT[_what][_module] = f"{LEFT_OUT[_what].get(_module, '')} {_listed}"

_REASONS = {
    f"{module}.{name}": what
    for what, table in LEFT_OUT.items()
    for modules, listed in table.items()
    for module in modules.split()
    for name in listed.split()
}
#: Python and pytest probe modules for these, and must find nothing.
_PROBES = ("__", "_pytest", "pytest", "_ipython", "_repr", "_is_coroutine")


def reason(path: str) -> str | None:
    """The left-out part of TVM that a dotted name belongs to, if any."""
    if path.rpartition(".")[2].startswith(_PROBES):
        return None
    while path and path not in _REASONS:
        path = path.rpartition(".")[0]
    return _REASONS.get(path)


def wanted_by_star_import(frame: FrameType) -> list[str]:
    """The names that the code in `frame` may expect of a `from ... import *` that it is running.

    Nothing lists the contents of a left-out module. So it offers each global that the importer
    reads and does not have yet, and a use is then refused by name, and not with a NameError.
    """
    running = (x for x in dis.get_instructions(frame.f_code) if x.offset == frame.f_lasti)
    if not any("IMPORT_STAR" in f"{x.opname} {x.argrepr}" for x in running):
        return []
    codes, read = [frame.f_code], set[str]()
    for code in codes:
        codes += (inner for inner in code.co_consts if isinstance(inner, CodeType))
        loads = (x for x in dis.get_instructions(code) if x.opname in ("LOAD_NAME", "LOAD_GLOBAL"))
        read.update(load.argval for load in loads)
    had = {name for name, value in frame.f_globals.items() if not isinstance(value, Placeholder)}
    missing = read - had - frame.f_builtins.keys()
    return sorted(name for name in missing if not name.startswith(("_", *_PROBES)))


class Placeholder(ModuleType):
    """Stands for a left-out module, class or function. Calling it, or a subclass, raises."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return wanted_by_star_import(sys._getframe(1))
        path = f"{self.__name__}.{name}"
        if reason(path) is None:
            raise AttributeError(f"{self.__name__!r} has no attribute {name!r}")
        return Placeholder(path)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise UnsupportedError(
            f"{self.__name__} is not available: relaylite leaves out {reason(self.__name__)}"
        )

    __getitem__ = __iter__ = __enter__ = __exit__ = __call__

    def __instancecheck__(self, instance: object) -> bool:
        return False

    __subclasscheck__ = __instancecheck__

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        return (type(self.__name__, (), {"__new__": staticmethod(self)}),)

    def __repr__(self) -> str:
        return f"<{self.__name__}, which relaylite leaves out>"
