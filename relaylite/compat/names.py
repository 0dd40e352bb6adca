"""The table of aliases: every module of `tvm`, and where its names come from.

A module has a list of sources, and the first that has a name wins. A source is one of

    "relaylite.ops"                      everything in that module's `__all__`
    "relaylite.ir.expr: Var Old=New"     just these names, `Old` standing for `New`
    "tvm.relay.ty"                       everything that another entry has

Sources are imported when a name is first asked for, so an entry costs nothing until it is used.
"""

from relaylite.compat import idle_passes, relax_names

_ADAPTERS = "relaylite.compat.adapters"
_EXECUTABLE = "relaylite.compat.executable"
_IDLE = "relaylite.compat.idle_passes"
_INERT = "relaylite.compat.inert"
_RUNNERS = "relaylite.compat.runners"
_TARGETS = "relaylite.compat.targets"
_VIZ = "relaylite.compat.relay_viz"
_SIZE_ARITHMETIC = "operator: floordiv indexdiv=floordiv floormod=mod indexmod=mod"
_WITH_FIELDS = f"{_ADAPTERS}: " + " ".join(
    f"{kind}WithFields=with_fields"
    for kind in ("Call", "Constant", "Function", "If", "Let", "Tuple", "TupleGetItem", "Var")
    + ("RefCreate", "RefRead", "RefWrite")
)
_REGISTRATIONS = f"{_IDLE}: " + " ".join(
    f"{name}=register" for name in idle_passes.REGISTRATIONS.split()
)
_DEVICES = f"{_TARGETS}: device context=device cpu cuda gpu=cuda opencl metal rocm vulkan"
_ERROR = "relaylite.ir.errors: TVMError=RelayError"
_EXPRESSIONS = (
    "relaylite: Expr ExprWithOp=Expr RelayExpr=Expr Call Constant Function GlobalVar If Let "
    "RefCreate RefRead RefWrite Tuple TupleGetItem TupleWrapper Var bind const var"
)
_NETWORKS = """dcgan densenet dqn inception_v3 layers lstm mlp mobilenet resnet resnet_3d squeezenet
    synthetic vgg"""
_PASS_PLUMBING = (
    "relaylite.transform: Pass ModulePass PassContext PassInfo PrintIR Sequential module_pass "
    "ApplyPassToFunction"
)
_PRINTING = "relaylite.formats: astext pretty_print=to_text"
_SAVED_WEIGHTS = (
    "relaylite.formats: save_param_dict load_param_dict save_param_dict_to_file=save_params "
    "load_param_dict_from_file=load_params"
)
_TYPES = (
    "relaylite: Type TypeKind Kind=TypeKind FuncType GlobalTypeVar IncompleteType RefType "
    "RelayRefType=RefType TensorType TupleType TypeCall TypeRelation TypeConstraint=TypeRelation "
    "TypeVar"
)

MODULES: dict[str, list[str]] = {
    "tvm": [
        "relaylite: IRModule load_json save_json",
        "relaylite.ir.reflection: convert",
        f"{_ADAPTERS}: Object get_env_func __version__=version",
        f"{_INERT}: const var=size_var register_func get_global_func",
        _DEVICES,
        f"{_TARGETS}: device_from_target=device",
        _ERROR,
    ],
    "tvm._ffi": [f"{_INERT}: register_func get_global_func"],
    "tvm._ffi.base": [_ERROR, f"{_INERT}: py_str string_types integer_types numeric_types"],
    "tvm._ffi.runtime_ctypes": ["relaylite.ir.tensor: Device TVMContext=Device"],
    "tvm.error": [
        _ERROR,
        "relaylite.ir.errors: DiagnosticError InternalError=RelayError OpError=OperandError "
        "OpAttributeInvalid=OperandError OpNotImplemented=UnsupportedError",
    ],
    "tvm.container": ["tvm.ir.container", "tvm.runtime.container"],
    "tvm.instrument": ["tvm.ir.instrument"],
    "tvm.make": ["relaylite.ir.reflection: node=make_node"],
    "tvm.module": ["tvm.runtime: enabled load=load_module"],
    "tvm.nd": ["tvm.runtime.ndarray"],
    "tvm.ndarray": ["tvm.runtime.ndarray"],
    "tvm.parser": ["relaylite: parse parse_expr fromtext", f"{_IDLE}: SpanCheck"],
    "tvm.transform": ["tvm.ir.transform"],
    # The IR
    "tvm.ir": [
        *("tvm.ir.adt", "tvm.ir.attrs", "tvm.ir.base", "tvm.ir.container", "tvm.ir.expr"),
        *("tvm.ir.function", "tvm.ir.module", "tvm.ir.op", "tvm.ir.type"),
    ],
    "tvm.ir.adt": ["relaylite: Constructor TypeData"],
    "tvm.ir.attrs": ["relaylite.ir.attrs: Attrs DictAttrs", "relaylite.ir.reflection: make_node"],
    "tvm.ir.base": [
        "relaylite: SourceName Span load_json save_json",
        "relaylite.analysis: assert_structural_equal structural_equal structural_hash",
        "relaylite.ir.node: Node",
        "relaylite.ir.reflection: EnvFunc",
    ],
    "tvm.ir.container": [f"{_ADAPTERS}: Array Map StrMap=Map"],
    "tvm.ir.expr": ["relaylite: BaseExpr=Expr RelayExpr=Expr GlobalVar", f"{_INERT}: PrimExpr"],
    "tvm.ir.function": ["relaylite: BaseFunc=Function"],
    "tvm.ir.instrument": [
        "relaylite.transform: PassInstrument PassTimingInstrument pass_instrument "
        "PassPrintingInstrument PrintAfterAll PrintBeforeAll"
    ],
    "tvm.ir.module": ["tvm: IRModule"],
    "tvm.ir.op": ["relaylite: Op", "relaylite.ops: register_op_attr"],
    "tvm.ir.tensor_type": ["relaylite: TensorType"],
    "tvm.ir.transform": [_PASS_PLUMBING],
    "tvm.ir.type": [_TYPES],
    "tvm.ir.type_relation": ["relaylite: TypeCall TypeRelation"],
    # Relay
    "tvm.relay": [
        *("tvm.parser", "tvm: IRModule", "tvm.relay.prelude"),
        "relaylite",
        *("tvm.relay.build_module", "tvm.relay.expr", "tvm.relay.feature", "tvm.relay.module"),
        "tvm.relay.ty",
        "tvm.relay.analysis: alpha_equal",
        "sys: setrecursionlimit",
        "relaylite.transform: FunctionPass function_pass",
        _PASS_PLUMBING,
        _PRINTING,
    ],
    "tvm.relay._parser": ["tvm.parser", "relaylite.ir.errors: ParseError=DiagnosticError"],
    "tvm.relay.adt": [
        "relaylite: Clause Constructor Match Pattern PatternConstructor PatternTuple PatternVar "
        "PatternWildcard TypeData"
    ],
    "tvm.relay.analysis": ["relaylite.analysis"],
    "tvm.relay.analysis.analysis": ["tvm.relay.analysis"],
    "tvm.relay.analysis.call_graph": ["relaylite.analysis: CallGraph"],
    "tvm.relay.analysis.feature": ["tvm.relay.feature"],
    "tvm.relay.base": [
        "relaylite: Span SourceName",
        "relaylite.ir.node: RelayNode=Node",
        _PRINTING,
    ],
    "tvm.relay.build_module": [
        f"{_EXECUTABLE}: build",
        f"{_ADAPTERS}: optimize GraphExecutor=VMExecutor",
        "relaylite.transform: build_config=PassContext",
        "relaylite: bind_params_by_name create_executor",
    ],
    "tvm.relay.expr": [_EXPRESSIONS, "relaylite.ir.expr: Id", _WITH_FIELDS],
    "tvm.relay.dataflow_pattern": ["relaylite.patterns", "relaylite: Expr"],
    "tvm.relay.expr_functor": [
        "relaylite: ExprFunctor ExprMutator ExprVisitor Op",
        *("tvm.relay.adt", "tvm.relay.expr"),
    ],
    "tvm.relay.feature": ["relaylite.analysis: Feature"],
    "tvm.relay.function": ["relaylite: Function", f"{_ADAPTERS}: FunctionWithFields=with_fields"],
    "tvm.relay.ir_pass": ["relaylite.compat.ir_pass", "tvm.relay.analysis"],
    "tvm.relay.loops": ["relaylite: while_loop"],
    "tvm.relay.module": ["relaylite.compat.eager: Module"],
    "tvm.relay.param_dict": [_SAVED_WEIGHTS],
    "tvm.relay.parser": ["tvm.parser"],
    "tvm.relay.prelude": ["relaylite: Prelude"],
    "tvm.relay.scope_builder": ["relaylite: ScopeBuilder"],
    "tvm.relay.transform": [
        "relaylite.transform",
        _IDLE,
        "relaylite.compat.transforms",
        "relaylite.compat.ir_pass: OptimizeOnExpr",
        "tvm.relay.build_module: build_config",
    ],
    "tvm.relay.transform.transform": ["tvm.relay.transform"],
    "tvm.relay.ty": [_TYPES, "relaylite: Any scalar_type", f"{_ADAPTERS}: ShapeVar is_dynamic"],
    "tvm.relay.type_functor": ["relaylite: TypeFunctor TypeMutator TypeVisitor"],
    # Operators
    "tvm.relay.annotation": ["tvm.relay.op.annotation"],
    "tvm.relay.image": ["tvm.relay.op.image"],
    "tvm.relay.nn": ["tvm.relay.op.nn"],
    "tvm.relay.random": ["tvm.relay.op.random"],
    "tvm.relay.op": [
        "relaylite.ops: register=register_op_attr",
        *("tvm.relay.op.op", "tvm.relay.expr: Constant Expr Tuple TupleWrapper const"),
    ],
    "tvm.relay.op.algorithm": ["relaylite.ops"],
    "tvm.relay.op.annotation": ["relaylite.ops.annotation"],
    "tvm.relay.op.annotation.annotation": ["tvm.relay.op.annotation"],
    "tvm.relay.op.image": ["relaylite.ops.image", f"{_ADAPTERS}: resize"],
    "tvm.relay.op.image.image": ["tvm.relay.op.image"],
    "tvm.relay.op.nn": ["relaylite.ops.nn"],
    "tvm.relay.op.nn.nn": ["tvm.relay.op.nn"],
    "tvm.relay.op.nn.util": ["tvm.relay.op.nn.utils"],
    "tvm.relay.op.nn.utils": [
        f"{_INERT}: get_pad_tuple1d get_pad_tuple2d=get_pad_tuple get_pad_tuple3d"
    ],
    "tvm.relay.op.op": ["relaylite.ops", "relaylite: Op", _REGISTRATIONS],
    "tvm.relay.op.random": ["relaylite.ops.random"],
    "tvm.relay.op.random.kernel": ["tvm.relay.op.random"],
    "tvm.relay.op.reduce": ["relaylite.ops"],
    "tvm.relay.op.reg": ["tvm.relay.op.op"],
    "tvm.relay.op.tensor": ["relaylite.ops"],
    "tvm.relay.op.transform": ["relaylite.ops"],
    # Running
    "tvm.contrib": [],
    "tvm.contrib.graph_executor": [f"{_RUNNERS}: GraphModule", f"{_ADAPTERS}: create"],
    "tvm.contrib.graph_runtime": ["tvm.contrib.graph_executor"],
    "tvm.relay.backend": [f"{_INERT}: Executor Runtime"],
    "tvm.relay.backend.executor": ["tvm.relay.backend"],
    "tvm.relay.backend.interpreter": [
        "relaylite.runtime.values: Closure ConstructorValue RefValue",
        f"{_ADAPTERS}: TensorValue TupleValue Value Interpreter=VMExecutor",
        "relaylite.runtime: Executor",
    ],
    "tvm.relay.backend.compile_engine": [f"{_IDLE}: get=CompilerCache"],
    "tvm.relay.backend.te_compiler": ["tvm.relay.backend.compile_engine"],
    "tvm.relay.backend.runtime": ["tvm.relay.backend"],
    "tvm.relay.backend.vm": [
        f"{_EXECUTABLE}: compile=compile_module VMCompiler",
        f"{_ADAPTERS}: VMExecutor",
        *("tvm.runtime.vm", "tvm.relay.backend.vmobj"),
    ],
    "tvm.relay.backend.vmobj": ["tvm.runtime.container", f"{_ADAPTERS}: Tensor=TensorValue"],
    "tvm.relay.vm": ["tvm.relay.backend.vm"],
    "tvm.runtime": [
        "relaylite.ir.reflection: convert",
        "relaylite.ir.tensor: Device TVMContext=Device NDArray",
        f"{_ADAPTERS}: Object",
        f"{_EXECUTABLE}: load_module",
        f"{_INERT}: String const",
        f"{_TARGETS}: enabled",
        _DEVICES,
        _SAVED_WEIGHTS,
    ],
    "tvm.runtime.container": [
        "relaylite.runtime.values: ADT tuple_object",
        f"{_INERT}: String",
        "builtins: ShapeTuple=tuple",
    ],
    "tvm.runtime.ndarray": [
        "relaylite.ir.tensor: NDArray Device TVMContext=Device array empty from_dlpack",
        _DEVICES,
    ],
    "tvm.runtime.object": [f"{_ADAPTERS}: Object"],
    "tvm.runtime.params": [_SAVED_WEIGHTS],
    "tvm.runtime.vm": [f"{_EXECUTABLE}: Executable", f"{_RUNNERS}: VirtualMachine"],
    # Testing
    "tvm.relay.testing": [
        "relaylite.testing",
        "relaylite.testing.gradients: _np_randn_from_type=normal_tensor",
        "relaylite.transform: gradient",
        "tvm.relay.prelude",
        "tvm.relay.testing.nat",
        "tvm.relay.testing.config",
        f"{_TARGETS}: enabled_targets",
    ],
    "tvm.relay.testing.config": [f"{_TARGETS}: ctx_list=enabled_targets"],
    "tvm.relay.testing.init": ["relaylite.testing.workloads"],
    **{f"tvm.relay.testing.{name}": [f"relaylite.testing.{name}"] for name in _NETWORKS.split()},
    "tvm.relay.testing.nat": ["relaylite.testing.nat", "relaylite.compat.nat"],
    "tvm.relay.testing.temp_op_attr": ["relaylite.ops: TempOpAttr"],
    "tvm.testing": [
        "relaylite.compat.testing",
        "relaylite.compat.assertions",
        f"{_TARGETS}: device_enabled enabled_targets",
    ],
    "tvm.testing.plugin": ["relaylite.compat.testing: pytest_plugins=PLUGINS"],
    "tvm.testing.utils": ["tvm.testing"],
    "tvm.topi": [],
    "tvm.topi.nn": [f"{_INERT}: get_pad_tuple get_pad_tuple1d get_pad_tuple3d"],
    "tvm.topi.nn.util": ["tvm.topi.nn"],
    "tvm.topi.nn.utils": ["tvm.topi.nn"],
    "tvm.topi.testing": ["relaylite.compat.topi_testing"],
    "tvm.topi.util": ["tvm.topi.utils"],
    "tvm.topi.utils": [f"{_INERT}: get_const_int get_const_tuple"],
    # Values that programs build in passing
    "tvm.contrib.cudnn": [f"{_INERT}: exists=never"],
    "tvm.contrib.relay_viz": [
        _VIZ,
        f"{_VIZ}: DotVizParser=Options TermVizParser=Options VizParser=Options VizNode=Options "
        "VizEdge=Options Plotter=TermPlotter",
    ],
    "tvm.contrib.relay_viz.dot": ["tvm.contrib.relay_viz"],
    "tvm.contrib.relay_viz.interface": ["tvm.contrib.relay_viz"],
    "tvm.contrib.relay_viz.terminal": ["tvm.contrib.relay_viz"],
    "tvm.contrib.util": ["tvm.contrib.utils"],
    "tvm.contrib.utils": [f"{_INERT}: TempDirectory tempdir=TempDirectory"],
    "tvm.expr": ["tvm.tir.expr"],
    "tvm.script": [],
    "tvm.script.tir": [f"{_INERT}: int32 int64"],
    "tvm.target": [
        f"{_TARGETS}: Target VirtualDevice create=Target current_target cuda=cuda_target",
    ],
    "tvm.target.target": ["tvm.target"],
    "tvm.te": [f"{_INERT}: const round=rounded size_var var=size_var", _SIZE_ARITHMETIC],
    "tvm.tir": ["tvm.tir.expr", f"{_INERT}: const round=rounded", _SIZE_ARITHMETIC],
    "tvm.tir.expr": [
        "relaylite.ir.dims: Any=AnyDim SizeVar Var=SizeVar",
        f"{_INERT}: Cast FloatImm IntImm UIntImm=IntImm PrimExpr StringImm=String",
    ],
}
for _module, _sources in relax_names.MODULES.items():
    MODULES[_module] = [*_sources, *MODULES.get(_module, ())]

_EAGER = {
    "tvm": ["relaylite.compat.eager: IRModule"],
    "tvm.parser": ["relaylite.compat.eager: parse fromtext"],
    "tvm.relay.prelude": ["relaylite.compat.eager: Prelude"],
    "tvm.relay.testing": ["relaylite.compat.eager: Prelude run_infer_type run_opt_pass"],
    "tvm.relay.op.nn": [
        f"{_ADAPTERS}: conv2d_transpose avg_pool1d avg_pool2d avg_pool3d "
        "max_pool1d max_pool2d max_pool3d"
    ],
    **{
        module: [f"{_ADAPTERS}: where"]
        for module in ("tvm.relay", "tvm.relay.op", "tvm.relay.op.transform")
    },
}

#: Sources that come first when an era is selected.
BY_ERA: dict[str, dict[str, list[str]]] = {
    "0.6": {
        **_EAGER,
        "tvm.relay.analysis": ["relaylite.compat.alpha"],
        "tvm.relay.op.op": ["relaylite.ops: register=register_op_attr"],
    },
    "0.7": _EAGER,
}
