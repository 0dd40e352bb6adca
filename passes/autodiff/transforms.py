"""The public transforms. Each takes a function and gives a function of ordinary, untyped IR."""

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Expr, Function, Tuple, TupleGetItem, Var
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import collector_paused, let_chain
from relaylite.ir.types import TupleType
from relaylite.passes.autodiff.closure_free import without_grad
from relaylite.passes.autodiff.first_order import first_order
from relaylite.passes.autodiff.forward import forward
from relaylite.passes.autodiff.program import Program, Selection
from relaylite.passes.autodiff.reverse import reverse


@collector_paused()
def gradient(
    func: Expr | None = None,
    mod: IRModule | None = None,
    mode: str = "higher_order",
    *,
    wrt: Selection | None = None,
    expr: Expr | None = None,
) -> Function:
    """A function of the same parameters that gives `(value, (gradient, ...))`.

    `func`, also accepted as `expr`, is a function or a global of `mod`. The globals and data
    types that the derivative needs are added to `mod`. `wrt` picks parameters by variable,
    position or name; by default there is a gradient for each.

    `mode="higher_order"` takes any program, and differentiates the sum of a tuple result's first
    field. `mode="first_order"` gives straight-line code, and differentiates the sum of all fields.
    """
    source = func if expr is None else expr
    if source is None or (func is not None and expr is not None):
        raise TypeError("gradient: expected one function, given as func or as expr")
    if mode not in ("higher_order", "first_order"):
        raise RelayError(f"gradient: mode: expected 'higher_order' or 'first_order', got {mode!r}")
    program = _program("gradient", source, mod, wrt)
    return first_order(program) if mode == "first_order" else reverse(program, None)


@collector_paused()
def vjp(func: Expr, mod: IRModule | None = None, *, wrt: Selection | None = None) -> Function:
    """Reverse mode. The function takes the parameters and then a cotangent of the result's type,
    and gives `(value, (gradient, ...))`. The arguments are as for `gradient`."""
    program = _program("vjp", func, mod, wrt)
    return reverse(program, Var("cotangent", program.result_type))


@collector_paused()
def jvp(func: Expr, mod: IRModule | None = None, *, wrt: Selection | None = None) -> Function:
    """Forward mode. The function takes the parameters and then a tangent for each one in `wrt`,
    and gives `(value, tangent)`. The arguments are as for `gradient`."""
    program = _program("jvp", func, mod, wrt)
    program.require_data(program.result_type, "the result", "leave that part out")
    return forward(program)


@collector_paused()
def hvp(func: Expr, mod: IRModule | None = None, *, wrt: Selection | None = None) -> Function:
    """Hessian-vector products: `jvp` of `gradient`. The function takes the parameters and then a
    vector for each one in `wrt`, and gives `(value, (product, ...))`."""
    program = _program("hvp", func, mod, wrt)
    both = forward(Program("hvp", reverse(program, None), mod, program.wrt))
    block = LetBuilder()
    bindings, result = let_chain(both.body)
    block.bindings += bindings
    pair = block.atom(result)
    value, products = (TupleGetItem(TupleGetItem(pair, n), n) for n in range(2))
    of = TupleType([program.result_type, program.gradient_type])
    return Function(
        both.params, block.finish(Tuple([value, products])), both.ret_type and of, both.type_params
    )


def _program(transform: str, func: Expr, mod: IRModule | None, wrt: Selection | None) -> Program:
    """The program to transform. The derivatives that it takes itself are written out first."""
    program = Program(transform, func, mod, wrt)
    entry = without_grad(program.source, mod)
    return program if entry is program.source else Program(transform, entry, mod, program.wrt)
