"""What must hold for every well-typed program. The reference evaluator says what is right."""

from functools import cached_property

import numpy as np

from fuzzer.pipelines import random_pipeline, transformed
from fuzzer.programs import generate
from fuzzer.values import difference, dot, mapped, mapped_floats, parts
from relaylite.formats import astext, load_json, parse, save_json
from relaylite.infer import infer_module
from relaylite.ir.equality import assert_structural_equal, structural_hash
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Var
from relaylite.ir.traversal import binders, children, post_order, with_children
from relaylite.passes import autodiff
from relaylite.runtime import create_executor

_STEP = 1e-6


def compiled(mod, kind="reference", **options):
    return create_executor(kind, mod=mod, **options).evaluate()


class Trial:
    """One program, with what several properties need to know about it."""

    def __init__(self, program):
        self.program = program
        self.arguments = program.arguments
        self.mod = infer_module(program.mod)
        self.hash = structural_hash(self.mod)
        self.argument_bytes = [part.tobytes() for part in parts(self.arguments)]
        self.reference = compiled(self.mod)
        self.expected = self.reference(*self.arguments)
        self.rounding = 1e-7 if program.is_narrow else 1e-15
        #: What was checked or could not be, for the totals of a run.
        self.events = []

    def assert_agree(self, actual, expected, what):
        gap = difference(actual, expected)
        if gap > 300 * self.rounding:
            assert gap <= 30 * self.sensitivity, f"{what}: expected {expected}, got {actual}"
            self.events.append("results that agree only as far as rounding lets them")

    @cached_property
    def sensitivity(self):
        """How far the result moves when the arguments move by a few roundings."""
        rng = np.random.default_rng(0)

        def shaken(a):
            return (a * (1 + 10 * self.rounding * rng.normal(size=a.shape))).astype(a.dtype)

        results = [self.reference(*mapped_floats(shaken, self.arguments)) for _ in range(4)]
        return min(0.01, max(difference(result, self.expected) for result in results))


def vm_equals_reference(trial):
    for batching in (True, False):
        actual = compiled(trial.mod, "vm", batching=batching)(*trial.arguments)
        trial.assert_agree(actual, trial.expected, f"the VM with {batching=}")


def passes_keep_the_result(trial):
    random = trial.program.random("passes")
    pipeline = random_pipeline(random, [1, 2, 2, 3, 4])
    optimized = compiled(transformed(trial.mod, pipeline))
    trial.assert_agree(optimized(*trial.arguments), trial.expected, f"after {pipeline}")
    # LazyGradientInit alone may take a product with zeros as zero.
    if "LazyGradientInit" not in pipeline and random.random() < 0.3:
        special = random.choice([np.inf, -np.inf, np.nan])
        arguments = mapped_floats(lambda a: np.where(a > 0.5, special, a), trial.arguments)
        what = f"with {special} for each argument above 0.5, after {pipeline}"
        trial.assert_agree(optimized(*arguments), trial.reference(*arguments), what)


def _derivative(trial, random):
    """The name of a transform, and a copy of the module whose `main` has been through it."""
    mod, name = (
        trial.mod.clone(),
        random.choice(["gradient"] * 4 + ["first_order"] * 2 + ["vjp", "jvp"]),
    )
    if name == "first_order":
        try:
            mod["main"] = autodiff.gradient(mod["main"], mod, mode=name)
            return name, mod
        except RelayError as refusal:
            if "higher_order" not in str(refusal):
                raise
            mod, name = trial.mod.clone(), "gradient"  # It has run-time control flow.
    mod["main"] = getattr(autodiff, name)(mod["main"], mod)
    return name, mod


def _slope(trial, toward, weights):
    """The derivative of `dot(weights, result)` by central differences, and how far to trust it."""
    function, point = trial.reference, mapped_floats(np.float64, trial.arguments)
    middle = trial.expected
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


def gradient_matches_differences(trial):
    """Along one random direction, on the VM, and sometimes after passes."""
    random = trial.program.random("gradient")
    rng = np.random.default_rng(random.getrandbits(32))

    def noise(a):
        return (rng.normal(size=a.shape) * (a.dtype.kind == "f")).astype(a.dtype)

    name, mod = _derivative(trial, random)
    pipeline = random_pipeline(random, [0, 0, 1, 2])
    toward, weights = mapped(noise, trial.arguments), mapped(noise, trial.expected)
    if name in ("gradient", "first_order"):
        weights = mapped(np.ones_like if name == "first_order" else np.zeros_like, trial.expected)
        weights[0][...] = 1
    extra = {"vjp": [weights], "jvp": toward}.get(name, [])
    mod, batching = transformed(infer_module(mod), pipeline), random.random() < 0.8
    value, found = compiled(mod, "vm", batching=batching)(*trial.arguments, *extra)
    what = f"{name} after {pipeline}, on the VM with {batching=}"
    trial.assert_agree(value, trial.expected, f"the value from {what}")
    actual = dot(found, weights) if name == "jvp" else dot(list(found), toward)
    expected, doubt = _slope(trial, toward, weights)
    scale = max(
        1, abs(expected), *(np.abs(p).max(initial=0) for p in parts(found) if p.dtype.kind == "f")
    )
    if doubt > 1e-2 * max(1, abs(expected)):
        trial.events.append("derivatives not compared, at a kink or where too steep")
    elif not abs(actual - expected) <= doubt + scale * max(1e-6, 3000 * trial.rounding):
        second_opinion = compiled(mod)(*trial.arguments, *extra)[1]
        agreement = f"the reference evaluator differs by {difference(found, second_opinion):.2g}"
        raise AssertionError(f"{what}: expected the slope {expected}, got {actual}; {agreement}")
    else:
        trial.events.append(f"{name}: {'zero' if expected == 0 else 'non-zero'} slopes")


def text_round_trips(trial):
    """Whether it was inferred before printing or not, in either version."""
    random = trial.program.random("text")
    source = random.choice([trial.mod, trial.program.mod])
    text = astext(source, version=random.choice(["0.0.5", "0.0.5", "0.0.4"]))
    assert_structural_equal(parse(text), trial.mod)


def json_round_trips(trial):
    assert_structural_equal(load_json(save_json(trial.mod)), trial.mod)


def renaming_keeps_equality(trial):
    """The hash was taken first of all, so this also shows that no node has been altered since."""
    main, copies = trial.mod["main"], {}
    nodes = post_order(main)
    for var in (var for node in nodes for var in binders(node)):
        copies[var] = Var(f"renamed{len(copies)}", var.type_annotation)
    for node in nodes:
        if node not in copies:
            inner = [copies[child] for child in children(node)]
            copies[node] = with_children(node, inner, [copies[var] for var in binders(node)])
    renamed = trial.mod.clone()
    renamed.define("main", copies[main])
    assert_structural_equal(renamed["main"], main)
    assert structural_hash(renamed) == trial.hash, "the hash has changed"


PROPERTIES = {
    "vm": vm_equals_reference,
    "passes": passes_keep_the_result,
    "gradient": gradient_matches_differences,
    "text": text_round_trips,
    "json": json_round_trips,
    "renaming": renaming_keeps_equality,
}


def check(program, names=tuple(PROPERTIES)):
    """Raise unless the named properties hold. Gives the trial's events."""
    with np.errstate(all="ignore"):
        trial = Trial(program)
        for name in names:
            PROPERTIES[name](trial)
    now = [part.tobytes() for part in parts(trial.arguments)]
    assert now == trial.argument_bytes, "an argument has been written"
    return trial.events
