"""What must hold for every well-typed program. The reference evaluator says what is right."""

import numpy as np

from fuzzer.pipelines import random_pipeline, transformed
from fuzzer.slopes import closure_free_gradient_matches, gradient_matches_differences
from fuzzer.tiers import tiers_agree
from fuzzer.trials import Trial, compiled, outcome
from fuzzer.values import mapped_floats, parts
from relaylite.formats import astext, load_json, parse
from relaylite.ir.equality import assert_structural_equal, structural_hash
from relaylite.ir.expr import Var
from relaylite.ir.traversal import binders, children, collector_paused, post_order, with_children
from relaylite.passes.autodiff.closure_free import specialized


def vm_equals_reference(trial):
    for batching in (True, False):
        function = compiled(trial.mod, "vm", batching=batching)
        trial.assert_same_as_reference(function, f"the VM with {batching=}")
        if not trial.program.has_zeros:
            _agrees_on_special_values(trial, function, f"on the VM with {batching=}")


def _agrees_on_special_values(trial, function, what):
    special = trial.program.random("special").choice([np.inf, -np.inf, np.nan])
    arguments = mapped_floats(lambda a: np.where(a > 0.5, special, a), trial.program.calls[0])
    actual, expected = outcome(function, arguments), outcome(trial.reference, arguments)
    trial.assert_agree(actual, expected, arguments, f"with {special} above 0.5, {what}")


def passes_keep_the_result(trial):
    random = trial.program.random("passes")
    # The passes that reason about effects often see the program as it was written.
    first = random.choice([["PartialEvaluate"], ["DeadCodeElimination(inline_once)"], []])
    pipeline = first + random_pipeline(random, [0, 1, 2] if first else [1, 2, 3, 4])
    optimized = compiled(transformed(trial.mod, pipeline))
    trial.assert_same_as_reference(optimized, f"after {pipeline}")
    # LazyGradientInit alone may take a product with zeros as zero.
    if "LazyGradientInit" not in pipeline and random.random() < 0.3 and not trial.program.may_fail:
        _agrees_on_special_values(trial, optimized, f"after {pipeline}")


def specializing_keeps_the_result(trial):
    trial.assert_same_as_reference(compiled(specialized(trial.mod, "main")), "after specialising")


def text_round_trips(trial):
    """Whether it was inferred before printing or not, in either version."""
    random = trial.program.random("text")
    source = random.choice([trial.mod, trial.program.mod])
    text = astext(source, version=random.choice(["0.0.5", "0.0.5", "0.0.4"]))
    assert_structural_equal(parse(text), trial.mod)


def json_round_trips(trial):
    """It was saved before any pass ran, so this also shows that none has altered a node."""
    assert_structural_equal(load_json(trial.saved), trial.mod)


def renaming_keeps_equality(trial):
    main, copies = trial.mod["main"], {}
    nodes = post_order(main)
    for var in (var for node in nodes for var in binders(node)):
        copies[var] = Var(f"renamed{len(copies)}", var.type_annotation)
    for node in nodes:
        if node not in copies:
            inner = [copies[child] for child in children(node)]
            copies[node] = with_children(node, inner, [copies[var] for var in binders(node)])
    assert_structural_equal(copies[main], main)
    assert structural_hash(copies[main]) == structural_hash(main), "the hash has changed"


PROPERTIES = {
    "vm": vm_equals_reference,
    "tiers": tiers_agree,
    "passes": passes_keep_the_result,
    "gradient": gradient_matches_differences,
    "specializing": specializing_keeps_the_result,
    "closure-free": closure_free_gradient_matches,
    "text": text_round_trips,
    "json": json_round_trips,
    "renaming": renaming_keeps_equality,
}
#: A pass may drop failing work that nothing uses, and a call that fails has no derivative.
_OF_FAILING_PROGRAMS = {"vm", "tiers", "specializing", "text", "json", "renaming"}


@collector_paused()
def check(program, names=tuple(PROPERTIES)):
    """Raise unless the named properties hold and have left their inputs alone. Gives the events."""

    def argument_bytes():
        return [part.tobytes() for part in parts(program.calls)]

    arguments = argument_bytes()
    with np.errstate(all="ignore"):
        trial = Trial(program)
        for name in names:
            if name in _OF_FAILING_PROGRAMS or not trial.fails:
                PROPERTIES[name](trial)
    assert argument_bytes() == arguments, "an argument has been written"
    return trial.events
