"""The passes of Relax. They are the core's pass objects, so `Sequential` runs them."""

from collections.abc import Callable
from typing import Any

from relaylite.ir.module import IRModule
from relaylite.passes.framework.manager import ModulePass, module_pass
from relaylite.relax.analysis import remove_all_unused
from relaylite.relax.block_builder import BlockBuilder
from relaylite.relax.expr import Function
from relaylite.relax.modules import relax_functions, with_functions
from relaylite.relax.transform.gradient import Gradient

__all__ = ["DeadCodeElimination", "Gradient", "LegalizeOps", "Normalize"]


def LegalizeOps(customize_legalize_map: object = None, **_: object) -> ModulePass:
    """A pass that changes nothing: `build` lowers the operators itself."""
    return module_pass(lambda mod, _: mod.clone(), 0, "LegalizeOps")


def Normalize() -> ModulePass:
    """Flatten nested expressions, in functions that were made without a `BlockBuilder`."""
    return _on_each_function("Normalize", lambda function: BlockBuilder().normalize(function))


def DeadCodeElimination(entry_functions: object = None) -> ModulePass:
    """Drop the bindings on which no result depends. Every function stays."""
    return _on_each_function("DeadCodeElimination", remove_all_unused)


def _on_each_function(name: str, rewrite: Callable[[Function], Any]) -> ModulePass:
    def transform(mod: IRModule, _: object) -> IRModule:
        functions = relax_functions(mod).items()
        return with_functions(mod, {name: rewrite(function) for name, function in functions})

    return module_pass(transform, 0, name)
