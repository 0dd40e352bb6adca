"""Derivatives against central differences, along one random direction.

They run on the VM, often after passes, which is also where its accumulation gets most of its work.
"""

from dataclasses import replace

import numpy as np

from fuzzer.pipelines import random_pipeline, transformed
from fuzzer.programs import generate
from fuzzer.trials import Trial, compiled
from fuzzer.values import difference, dot, mapped, mapped_floats
from relaylite import ops
from relaylite.infer import infer_module
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Function, Tuple, TupleGetItem
from relaylite.ir.traversal import post_order
from relaylite.ops.derivative import grad
from relaylite.passes import autodiff
from relaylite.passes.autodiff.closure_free import closure_free_gradient
from relaylite.passes.autodiff.pipeline import gradient_module

_STEP = 1e-6
_TRANSFORMS = ["gradient"] * 4 + ["first_order"] * 2 + ["vjp", "jvp"]


def closure_free_gradient_matches(trial):
    """Against differences, and element by element against the general form's reference run."""
    random = trial.program.random("closure free")
    _compare_closure_free(trial, random)
    if random.random() < 0.15 and not trial.program.is_narrow:
        is_staged = random.random() < 0.5
        second = Trial(replace(trial.program, mod=_function_of_grad(trial.mod, is_staged)))
        _compare_closure_free(second, random)
        trial.events += [f"second order: {event}" for event in second.events]


def _compare_closure_free(trial, random):
    mod = gradient_module(trial.mod, "main")
    bodies = [function.body for function in mod.functions.values()]
    is_general = any(isinstance(node, Function) for body in bodies for node in post_order(body))
    point, general = trial.program.calls[0], _derivative(trial.mod, "gradient")[1]
    gap = difference(compiled(mod)(*point), compiled(general)(*point))
    assert gap <= min(0.1, 1e5 * trial.rounding), f"the two gradients differ by {gap:.2g}"
    _compare(trial, random, ("value_and_grad" + ", with closures" * is_general, mod))


def _function_of_grad(mod, is_staged):
    """A function of the gradient of `main`, which is written out already if it `is_staged`."""
    written = closure_free_gradient(mod, "main", [0, 1]) if is_staged else None
    mod = (written or mod).clone()
    inner = mod.define("inner", mod["main"])
    return _calling(mod, inner if written else grad(inner, [0, 1]))


def gradient_matches_differences(trial):
    random = trial.program.random("gradient")
    _compare(trial, random)
    if random.random() < 0.04 and not trial.program.is_narrow:
        second = Trial(replace(trial.program, mod=_function_of_the_gradient(trial.mod)))
        _compare(second, random)
        trial.events += [f"second order: {event}" for event in second.events]


def _function_of_the_gradient(mod):
    mod = mod.clone()
    inner = mod.define("inner", autodiff.gradient(mod["main"], mod, wrt=[0, 1]))
    return _calling(mod, inner)


def _calling(mod, inner):
    params = [param.fresh() for param in mod["main"].params]
    gradients = TupleGetItem(inner(*params), 1)
    first, second = (ops.sum(ops.sin(TupleGetItem(gradients, index))) for index in range(2))
    mod["main"] = Function(params, Tuple([first + second]))
    return mod


def _compare(trial, random, derivative=None):
    rng = np.random.default_rng(random.getrandbits(32))
    point, result = trial.program.calls[0], trial.expected[0]

    def noise(a):
        return (rng.normal(size=a.shape) * (a.dtype.kind == "f")).astype(a.dtype)

    name, mod = derivative or _derivative(trial.mod, random.choice(_TRANSFORMS))
    toward, weights = mapped(noise, point), mapped(noise, result)
    if name not in ("vjp", "jvp"):  # They seed the first field, and every field.
        weights = mapped(np.ones_like if name == "first_order" else np.zeros_like, result)
        weights[0][...] = 1
    arguments = [*point, *{"vjp": [weights], "jvp": toward}.get(name, [])]
    pipeline, batching = random_pipeline(random, [0, 0, 1, 2]), random.random() < 0.8
    mod = transformed(infer_module(mod), pipeline)
    value, found = compiled(mod, "vm", batching=batching)(*arguments)
    what = f"{name} after {pipeline}, on the VM with {batching=}"
    trial.assert_agree(value, result, point, f"the value from {what}")

    actual = dot(found, weights) if name == "jvp" else dot(list(found), toward)
    expected, doubt = _slope(trial, toward, weights)
    if not doubt <= 1e-2 * max(1, abs(expected)):
        trial.events.append("slopes not compared, at a kink or where too steep")
        return
    scale = max(1, abs(expected), dot(found, found) ** 0.5)
    if not abs(actual - expected) <= doubt + scale * max(1e-6, 3000 * trial.rounding) < np.inf:
        gap = difference(found, compiled(mod)(*arguments)[1])
        blame = f"the reference evaluator's derivative differs from the VM's by {gap:.2g}"
        raise AssertionError(f"{what}: expected the slope {expected}, got {actual}; {blame}")
    trial.events.append(f"{'zero' if expected == 0 else 'non-zero'} slopes by {name}")


def _derivative(source, name):
    """The name of the transform that was applied, and a module whose `main` has been through it."""
    mod = source.clone()
    if name != "first_order":
        mod["main"] = getattr(autodiff, name)(mod["main"], mod)
        return name, mod
    try:
        mod["main"] = autodiff.gradient(mod["main"], mod, mode=name)
    except RelayError as refusal:
        if "higher_order" not in str(refusal):
            raise
        return _derivative(source, "gradient")  # It has control flow that only a run decides.
    return name, mod


def _slope(trial, toward, weights):
    """The derivative of `dot(weights, result)`, always in float64, and how far it may be out."""
    function, middle = trial.reference, trial.expected[0]
    point = mapped_floats(np.float64, trial.program.calls[0])
    if trial.program.is_narrow:
        function = compiled(generate(trial.program.tape, widened=True).mod)
        middle = function(*point)
    down, up = (
        function(*mapped_floats(lambda a, d, by=by: a + by * d, point, toward))
        for by in (-_STEP, _STEP)
    )
    if max(difference(down, middle), difference(up, middle)) > 1:
        return 0, np.inf
    low, mid, high = (dot(result, weights) for result in (down, middle, up))
    bend = abs(high - 2 * mid + low) / _STEP
    return (high - low) / (2 * _STEP), bend + 1e-14 * abs(mid) / _STEP
