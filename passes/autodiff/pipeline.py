"""The gradient that `value_and_grad` runs and `relaylite grad` prints."""

from relaylite.ir.module import IRModule
from relaylite.passes.autodiff.closure_free import closure_free_gradient
from relaylite.passes.autodiff.program import Selection
from relaylite.passes.autodiff.transforms import gradient
from relaylite.passes.framework.context import PassContext
from relaylite.passes.framework.manager import Sequential
from relaylite.passes.lazy.gradient_init import LazyGradientInit
from relaylite.passes.partial.evaluator import PartialEvaluate
from relaylite.passes.simplify.dead_code import DeadCodeElimination
from relaylite.passes.simplify.unused_functions import RemoveUnusedFunctions


def gradient_module(mod: IRModule, name: str, wrt: Selection | None = None) -> IRModule:
    """A new module whose `@name` gives `(value, (gradient, ...))`, by the best means there is."""
    found = closure_free_gradient(mod, name, wrt)
    if found is not None:
        return found
    general = mod.clone()
    general.define(name, gradient(mod[name], general, wrt=wrt))
    return simplify_gradient(general, name)


def simplify_gradient(mod: IRModule, entry: str) -> IRModule:
    """`mod` after the passes that tidy a gradient, whatever context the caller has set.

    Nothing is unfolded twice: that would unroll loops, and copy each callee into all its callers.
    """
    prune = RemoveUnusedFunctions([entry])
    passes = [prune, LazyGradientInit(), PartialEvaluate(), DeadCodeElimination(), prune]
    with PassContext(config={"PartialEvaluate.budget": 0}):
        return Sequential(passes)(mod)
