"""The pass manager and the passes. Each pass is a plain function, wrapped under its Relay name."""

from relaylite.passes.a_normal_form import ToANormalForm, ToANormalFormExpr, to_a_normal_form
from relaylite.passes.basic_blocks import ToBasicBlockNormalForm, to_basic_block_normal_form
from relaylite.passes.common_subexpr import EliminateCommonSubexpr, eliminate_common_subexpr
from relaylite.passes.constants import (
    DynamicToStatic,
    FoldConstant,
    FoldConstantExpr,
    dynamic_to_static,
    fold_constants,
)
from relaylite.passes.context import PassContext
from relaylite.passes.dead_code import DeadCodeElimination, eliminate_dead_code
from relaylite.passes.graph_form import ToGraphNormalForm, to_graph_normal_form
from relaylite.passes.instruments import (
    PassInfo,
    PassInstrument,
    PassTimingInstrument,
    pass_instrument,
)
from relaylite.passes.lazy_init import LazyGradientInit, lazy_gradient_init
from relaylite.passes.manager import (
    FunctionPass,
    InferType,
    ModulePass,
    Pass,
    PrintIR,
    Sequential,
    function_pass,
    module_pass,
    pass_named,
    register_pass,
)
from relaylite.passes.partial_eval import PartialEvaluate, partial_evaluate
from relaylite.passes.unused_functions import RemoveUnusedFunctions, remove_unused_functions

__all__ = [
    "DeadCodeElimination",
    "DynamicToStatic",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FoldConstantExpr",
    "FunctionPass",
    "InferType",
    "LazyGradientInit",
    "ModulePass",
    "PartialEvaluate",
    "Pass",
    "PassContext",
    "PassInfo",
    "PassInstrument",
    "PassTimingInstrument",
    "PrintIR",
    "RemoveUnusedFunctions",
    "Sequential",
    "ToANormalForm",
    "ToANormalFormExpr",
    "ToBasicBlockNormalForm",
    "ToGraphNormalForm",
    "dynamic_to_static",
    "eliminate_common_subexpr",
    "eliminate_dead_code",
    "fold_constants",
    "function_pass",
    "lazy_gradient_init",
    "module_pass",
    "partial_evaluate",
    "pass_instrument",
    "pass_named",
    "register_pass",
    "remove_unused_functions",
    "to_a_normal_form",
    "to_basic_block_normal_form",
    "to_graph_normal_form",
]
