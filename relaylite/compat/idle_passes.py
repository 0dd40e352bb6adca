"""Passes and registrations that only tune a program for TVM's compiler. The VM chooses its own
kernels and layouts, so each is accepted and changes nothing. A pass still infers types."""

from collections.abc import Callable
from typing import Any

from relaylite.passes.framework.instruments import PassInfo
from relaylite.passes.framework.manager import BuiltInFunctionPass, FunctionPass, register_pass

#: The level at which a `Sequential` runs them -> the passes
_PASSES = {
    0: """CapturePostDfsIndexInSpans FlattenAtrousConv FoldExplicitPadding FuseOps
        ManifestLifetimes PlanDevices RemoveStandaloneReshapes SpanCheck""",
    1: "Legalize SplitArgs",
    3: """AlterOpLayout BackwardFoldScaleAxis CanonicalizeCast CanonicalizeOps ConvertLayout
        DefuseOps FoldScaleAxis ForwardFoldScaleAxis""",
    4: """BatchingOps CombineParallelBatchMatmul CombineParallelConv2D CombineParallelDense
        FastMath SimplifyFCTranspose""",
}
REGISTRATIONS = """register_alter_op_layout register_broadcast_schedule register_convert_op_layout
    register_external_compiler register_fake_quantization_to_integer
    register_infer_correct_layout register_injective_schedule register_legalize
    register_mixed_precision_conversion register_reduce_schedule register_schedule
    register_shape_func register_strategy"""


def _idle(name: str, opt_level: int) -> Callable[..., FunctionPass]:
    def make(*options: Any, **keywords: Any) -> FunctionPass:
        """Only infers types."""
        return BuiltInFunctionPass(lambda mod: mod, PassInfo(opt_level, name))

    make.__name__ = make.__qualname__ = name
    return register_pass(make)


_MAKERS = {name: _idle(name, level) for level, names in _PASSES.items() for name in names.split()}
globals().update(_MAKERS)
__all__ = ["LayoutConfig"]
__all__ += _MAKERS


def register(op_name: str, *rest: Any, **options: Any) -> Any:
    """Gives back the function to register. Without one, it is a decorator."""
    return next(filter(callable, (*rest, *options.values())), lambda function: function)


class LayoutConfig:
    """The layers that ConvertLayout would skip."""

    def __init__(self, skip_layers: Any = None) -> None:
        self.skip_layers = skip_layers or []

    def __enter__(self) -> "LayoutConfig":
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class CompilerCache:
    """What `te_compiler.get()` gives. Scripts clear it between builds."""

    def clear(self) -> None:
        pass
