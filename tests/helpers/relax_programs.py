"""Small ways to write and run Relax programs in tests."""

import textwrap

import numpy as np

from relaylite import relax
from relaylite.relax.script import from_source


def type_of(value):
    if isinstance(value, tuple):
        return relax.TupleType(map(type_of, value))
    return relax.TensorType(value.shape, value.dtype)


def to_numpy(value):
    return tuple(map(to_numpy, value)) if isinstance(value, tuple) else np.asarray(value)


def run(mod, *args, name="main"):
    return to_numpy(relax.VirtualMachine(relax.build(mod))[name](*args))


def module_of(formula, *types):
    """A module whose `main` is one dataflow block that computes `formula` of its parameters."""
    params = [relax.Var(f"x{number}", ty) for number, ty in enumerate(types)]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(formula(*params))
        builder.emit_func_output(result)
    return builder.get()


def dataflow_module(signature, body, result="gv", **names):
    """A module whose `main` has the given lines in one dataflow block."""
    lines = textwrap.indent(textwrap.dedent(body).strip(), " " * 12)
    text = f"""
@I.ir_module
class Module:
    @R.function
    def main({signature}):
        with R.dataflow():
{lines}
            R.output({result})
        return {result}
"""
    return from_source(text, names)


def listing(function):
    """A function's bindings as `name = value`, without the types."""
    lines = [line.strip() for line in function.script().splitlines()]
    pairs = [line.partition(" = ") for line in lines if " = " in line and "def " not in line]
    return [f"{target.partition(':')[0]} = {value}" for target, _, value in pairs]


def finite_differences(function, values, position, step=1e-6):
    """The gradient of a scalar function with respect to one of its float64 arguments."""
    moved = [np.array(value) if at == position else value for at, value in enumerate(values)]
    x, gradient = moved[position], np.zeros(values[position].shape)
    for index in np.ndindex(x.shape):
        middle = x[index]
        x[index] = middle + step
        above = float(function(*moved))
        x[index] = middle - step
        gradient[index] = (above - float(function(*moved))) / (2 * step)
        x[index] = middle
    return gradient


def check_gradient(mod, *values, fixed=()):
    """Hold `main_adjoint` to finite differences of `main`, for floats that are not `fixed`."""
    chosen = [at for at, x in enumerate(values) if x.dtype.kind == "f" and at not in fixed]
    mod = relax.transform.Gradient("main", [mod["main"].params[at] for at in chosen])(mod)
    relax.analysis.check_well_formed(mod)
    vm = relax.VirtualMachine(relax.build(mod))
    result, gradients = to_numpy(vm["main_adjoint"](*values))
    np.testing.assert_allclose(result, np.asarray(vm["main"](*values)), rtol=1e-12)
    for position, gradient in zip(chosen, gradients, strict=True):
        expected = finite_differences(vm["main"], values, position)
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6, strict=True)
    return mod
