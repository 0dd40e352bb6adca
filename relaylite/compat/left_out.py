"""What relaylite leaves out of TVM.

Old programs import these names without using them, so the import succeeds and gives a
`Placeholder`. Everything beneath a listed name is left out too, unless `names` provides it. Any
other unknown name is an AttributeError, as a typo should be.
"""

from types import ModuleType
from typing import Any, NoReturn

from relaylite.compat import relax_names
from relaylite.ir.errors import UnsupportedError

_OPERATORS = """tvm.relay tvm.relay.op tvm.relay.op.algorithm tvm.relay.op.reduce
    tvm.relay.op.tensor tvm.relay.op.transform"""
_REGISTRY = "tvm.relay.op tvm.relay.op.op tvm.relay.op.reg"

#: What is left out -> the modules that had it -> its names there.
LEFT_OUT = {
    "the tensor compiler": {
        "tvm": """te tir topi arith driver build lower build_config build_module codegen schedule
            placeholder compute create_schedule reduce_axis thread_axis extern decl_buffer hybrid
            intrin ir_builder ir_pass stmt expr make generic tag tensor module support dlight
            DataType DataTypeCode""",
        "tvm.ir": "PrimType PointerType Range memory_pools supply affine_type",
        "tvm.contrib": """cc clang ndk tar xcode emcc cblas mkl dnnl nnpack random sparse tedd
            pickle_memoize debugger pipeline_executor pipeline_executor_build""",
        "tvm.runtime": """DataType DataTypeCode PackedFunc Module module executor profiler_vm
            profiling system_lib load_static_library""",
        "tvm.relay": "optimize memory_alloc collage",
        "tvm.relay.analysis": """extract_fused_functions extract_intermdeiate_expr list_op_freqs
            search_fc_transpose get_total_mac_number get_calibration_data AnnotatedRegionSet
            _ffi_api""",
        "tvm.relay.backend": """compile_engine te_compiler graph_executor_codegen
            graph_runtime_codegen executor_factory profiler_vm aot contrib utils name_transforms""",
        "tvm.relay.build_module": "optimize BuildModule GraphExecutor",
        _REGISTRY: """strategy memory vm contrib OpStrategy register_alter_op_layout
            register_convert_op_layout register_legalize register_compute register_schedule
            register_strategy register_shape_func register_injective_schedule
            register_broadcast_schedule register_reduce_schedule schedule_injective
            register_external_compiler register_mixed_precision_conversion""",
        "tvm.relay.testing": "py_converter to_python run_as_python byoc",
        "tvm.relay.transform": """AnnotateTarget BackwardFoldScaleAxis BatchingOps CanonicalizeCast
            CanonicalizeOps CombineParallelBatchMatmul CombineParallelConv2D CombineParallelDense
            ConvertLayout DefuseOps DenseToSparse FastMath FoldExplicitPadding FoldScaleAxis
            ForwardFoldScaleAxis ManifestLifetimes MergeCompilerRegions PartitionGraph SplitArgs
            ToMixedPrecision LayoutConfig recast memory_plan infer_layout_utils mixed_precision""",
        "tvm.testing": "aot tir usmp assert_prim_expr_equal CompareBeforeAfter",
    },
    "devices other than the CPU": {
        "tvm": "rpc micro exec",
        "tvm.contrib": "nvcc cublas cudnn cutlass rocm miopen hexagon cuda_graph popen_pool",
        _OPERATORS: "device_copy",
        "tvm.relay.annotation tvm.relay.op.annotation": """on_device function_on_device
            compiler_begin compiler_end""",
        "tvm.relay.transform": "PlanDevices RewriteAnnotatedOps",
        "tvm.target": """codegen datatype generic_func override_native_generic_func x86 arm_cpu
            bifrost hexagon intel_graphics mali micro rasp rocm make_compilation_config""",
    },
    "TVM's bindings to C++ and its private modules": {
        "tvm tvm._ffi": "register_object",
        "tvm.ir": "_ffi_api json_compact CallingConv",
        "tvm.relay": "_analysis _base _expr _ffi_api _ir_pass _make _module _transform",
        "tvm.relay.backend.interpreter": "Executor Interpreter",
        "tvm.relay.backend.vm tvm.relay.vm": "VMExecutor",
        "tvm.relay.expr": "TempExpr",
        "tvm.relay.op": "_algorithm _make _reduce _tensor _tensor_grad _transform op_attrs",
        "tvm.relay.op.nn tvm.relay.nn": "_make _nn",
        "tvm.runtime": "_ffi_api object_generic ObjectGeneric",
    },
    "tuning": {"tvm": "autotvm auto_scheduler meta_schedule"},
    "the importers of other frameworks' models": {
        "tvm.contrib": "download dlpack torch",
        "tvm.relay": "frontend",
        "tvm.relay.testing": "tf darknet tflite",
    },
    "quantisation": {
        "tvm.relay": "qnn quantize data_dep_optimization",
        "tvm.relay.transform": "FakeQuantizationToInteger",
    },
    "tensor arrays": {
        "tvm.relay.prelude": "StaticTensorArrayOps TensorArrayOps get_tensor_array_shape",
    },
    "dataflow patterns": {
        "tvm.relay": "dataflow_pattern",
        "tvm.relay.transform": "MergeComposite",
    },
    "custom renderers of diagnostics": {
        "tvm.ir": "diagnostics",
        "tvm.parser tvm.relay tvm.relay.parser": "SpanCheck",
    },
    "the vision model zoo": {
        "tvm.relay.testing": """dcgan densenet dqn inception_v3 layers mobilenet resnet resnet_3d
            squeezenet synthetic vgg yolo_detection""",
    },
    "the image, vision, sparse and random operators": {
        _OPERATORS: "image vision random sparse_fill_empty_rows sparse_reshape sparse_to_dense",
    },
    "the operators that Op.list_op_names() does not list": {
        _OPERATORS: """adv_index argwhere cumprod dft einsum fixed_point_multiply
            invert_permutation layout_transform matrix_set_diag mean_std mean_variance meshgrid
            reinterpret reverse_sequence searchsorted segment_sum sequence_mask sliding_window stft
            trunc_divide trunc_mod unique unravel_index""",
        "tvm.relay.nn tvm.relay.op.nn tvm.relay.op.nn.nn": """adaptive_avg_pool1d
            adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d
            adaptive_max_pool3d avg_pool1d avg_pool3d batch_to_space_nd bitpack bitserial_conv2d
            bitserial_dense conv1d_transpose conv3d conv3d_transpose correlation deformable_conv2d
            depth_to_space fast_softmax fifo_buffer global_avg_pool1d global_avg_pool3d
            global_max_pool1d global_max_pool2d global_max_pool3d group_norm instance_norm
            l2_normalize lrn max_pool1d max_pool3d mirror_pad prelu space_to_batch_nd
            space_to_depth sparse_add sparse_dense sparse_transpose upsampling upsampling3d""",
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


class Placeholder(ModuleType):
    """Stands for a left-out module, class or function. Calling it, or a subclass, raises."""

    def __getattr__(self, name: str) -> "Placeholder":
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
