"""The pass manager and the passes. Each pass is a plain function, wrapped under its Relay name."""

from relaylite.passes.autodiff.gradient_pass import FirstOrderGradient, first_order_gradient
from relaylite.passes.forms.a_normal import ToANormalForm, ToANormalFormExpr, to_a_normal_form
from relaylite.passes.forms.basic_blocks import ToBasicBlockNormalForm, to_basic_block_normal_form
from relaylite.passes.forms.cps import ToCPS, to_cps, un_cps
from relaylite.passes.forms.graph import ToGraphNormalForm, to_graph_normal_form
from relaylite.passes.framework.context import PassContext
from relaylite.passes.framework.instruments import (
    PassInfo,
    PassInstrument,
    PassPrintingInstrument,
    PassTimingInstrument,
    PrintAfterAll,
    PrintBeforeAll,
    pass_instrument,
)
from relaylite.passes.framework.manager import (
    ApplyPassToFunction,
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
from relaylite.passes.framework.spans import AnnotateSpans
from relaylite.passes.functions.defunctionalization import Defunctionalization, defunctionalize
from relaylite.passes.functions.eta_expansion import EtaExpand, eta_expand
from relaylite.passes.functions.inline import Inline, inline_globals
from relaylite.passes.functions.lambda_lift import LambdaLift, lift_lambdas
from relaylite.passes.lazy.gradient_init import LazyGradientInit, lazy_gradient_init
from relaylite.passes.partial.evaluator import PartialEvaluate, partial_evaluate
from relaylite.passes.simplify.common_subexpr import (
    EliminateCommonSubexpr,
    eliminate_common_subexpr,
)
from relaylite.passes.simplify.constants import (
    DynamicToStatic,
    FoldConstant,
    FoldConstantExpr,
    dynamic_to_static,
    fold_constants,
)
from relaylite.passes.simplify.dead_code import DeadCodeElimination, eliminate_dead_code
from relaylite.passes.simplify.inference_operators import SimplifyInference, simplify_inference
from relaylite.passes.simplify.peephole import SimplifyExpr, simplify_expr
from relaylite.passes.simplify.unused_functions import (
    RemoveUnusedFunctions,
    remove_unused_functions,
)

__all__ = [
    "AnnotateSpans",
    "ApplyPassToFunction",
    "DeadCodeElimination",
    "Defunctionalization",
    "DynamicToStatic",
    "EliminateCommonSubexpr",
    "EtaExpand",
    "FirstOrderGradient",
    "FoldConstant",
    "FoldConstantExpr",
    "FunctionPass",
    "InferType",
    "Inline",
    "LambdaLift",
    "LazyGradientInit",
    "ModulePass",
    "PartialEvaluate",
    "Pass",
    "PassContext",
    "PassInfo",
    "PassInstrument",
    "PassPrintingInstrument",
    "PassTimingInstrument",
    "PrintAfterAll",
    "PrintBeforeAll",
    "PrintIR",
    "RemoveUnusedFunctions",
    "Sequential",
    "SimplifyExpr",
    "SimplifyInference",
    "ToANormalForm",
    "ToANormalFormExpr",
    "ToBasicBlockNormalForm",
    "ToCPS",
    "ToGraphNormalForm",
    "defunctionalize",
    "dynamic_to_static",
    "eliminate_common_subexpr",
    "eliminate_dead_code",
    "eta_expand",
    "first_order_gradient",
    "fold_constants",
    "function_pass",
    "inline_globals",
    "lazy_gradient_init",
    "lift_lambdas",
    "module_pass",
    "partial_evaluate",
    "pass_instrument",
    "pass_named",
    "register_pass",
    "remove_unused_functions",
    "simplify_expr",
    "simplify_inference",
    "to_a_normal_form",
    "to_basic_block_normal_form",
    "to_cps",
    "to_graph_normal_form",
    "un_cps",
]
