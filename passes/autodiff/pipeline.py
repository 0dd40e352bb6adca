"""The gradient that `value_and_grad` runs and `relaylite grad` prints."""

from collections.abc import Callable

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Function
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import collector_paused, post_order
from relaylite.passes.autodiff.closure_free import closure_free_gradient, flat_gradient
from relaylite.passes.autodiff.program import Program, Selection
from relaylite.passes.autodiff.records.joint import is_heavy
from relaylite.passes.autodiff.transforms import gradient
from relaylite.passes.flat.code import Declined, NeedsClosures
from relaylite.passes.framework.context import PassContext
from relaylite.passes.framework.manager import Sequential
from relaylite.passes.functions.defunctionalization import defunctionalize
from relaylite.passes.lazy.gradient_init import LazyGradientInit
from relaylite.passes.partial.evaluator import PartialEvaluate
from relaylite.passes.simplify.dead_code import DeadCodeElimination
from relaylite.passes.simplify.unused_functions import RemoveUnusedFunctions


@collector_paused()
def gradient_module(mod: IRModule, name: str, wrt: Selection | None = None) -> IRModule:
    """A new module whose `@name` gives `(value, (gradient, ...))`, by the best means there is."""
    program = Program("gradient", mod[name], mod, wrt)
    try:
        return flat_gradient(program, name)
    except NeedsClosures:
        if (found := _with_functions_as_data(mod, name, program.wrt)) is not None:
            return found
    except Declined:
        pass
    return transformed_module(gradient, mod, name, program.wrt)


def transformed_module(
    transform: Callable[..., Function], mod: IRModule, name: str, wrt: Selection | None
) -> IRModule:
    """A new module whose `@name` is what one of the `transforms` makes of it, tidied."""
    made = mod.clone()
    made.define(name, transform(mod[name], made, wrt=wrt))
    return simplify_gradient(made, name)


def _with_functions_as_data(mod: IRModule, name: str, wrt: list[int]) -> IRModule | None:
    """A program that stores functions is first-order once they are data, and so can be machine
    code. A network gains nothing by it, and would sum a captured weight's gradient piece by piece.
    """
    nodes = (node for function in mod.functions.values() for node in post_order(function))
    if any(isinstance(node, Op) and is_heavy(node) for node in nodes):
        return None
    first_order = mod.clone()
    try:
        first_order.define(name, defunctionalize(mod[name], first_order))
    except RelayError:
        return None
    return closure_free_gradient(first_order, name, wrt)


def simplify_gradient(mod: IRModule, entry: str) -> IRModule:
    """`mod` after the passes that tidy a gradient, whatever context the caller has set.

    Nothing is unfolded twice: that would unroll loops, and copy each callee into all its callers.
    """
    prune = RemoveUnusedFunctions([entry])
    passes = [prune, LazyGradientInit(), PartialEvaluate(), DeadCodeElimination(), prune]
    with PassContext(config={"PartialEvaluate.budget": 0}):
        return Sequential(passes)(mod)
