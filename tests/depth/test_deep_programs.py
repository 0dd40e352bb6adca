"""Every stage takes programs that are deeper than Python's stack, or exponential as trees.

To stay quick the tests lower the recursion limit instead of using huge programs.
benchmarks/stage_scaling.py runs the same programs at full size.
"""

import inspect
import sys
from functools import cache

import pytest
from fuzzer.campaign import time_limit
from helpers.deep_programs import CHAINS, DIAMONDS, POINT, STAGES, Subject, evaluate
from helpers.every_pass import PASSES

from relaylite.ir.equality import assert_structural_equal, structural_hash

SPARE_FRAMES = 100
SHAPES = {
    **{f"chain of {name}": (build, 2 * SPARE_FRAMES) for name, build in CHAINS.items()},
    **{f"diamond of {name}": (build, 60) for name, build in DIAMONDS.items()},
}


@cache
def subject(shape):
    return Subject(*SHAPES[shape])


def outcome(shape, stage):
    work, limit = STAGES[stage](subject(shape)), sys.getrecursionlimit()
    if stage == "VM":
        work()  # Compiling the VM itself, if it is not cached, takes time and stack.
    sys.setrecursionlimit(len(inspect.stack(0)) + SPARE_FRAMES)
    try:
        with time_limit(20):
            return work()
    finally:
        sys.setrecursionlimit(limit)


@pytest.mark.parametrize("shape", SHAPES)
def test_copies_are_equal(shape):
    for stage in ("infer", "parse", "load JSON", "pickle"):
        assert_structural_equal(outcome(shape, stage), subject(shape).typed)
    assert outcome(shape, "equality")
    assert outcome(shape, "hash") == structural_hash(subject(shape).twin)
    assert len(outcome(shape, "print")) < 5000 * subject(shape).size


@pytest.mark.parametrize("stage", ["reference evaluator", "VM"])
@pytest.mark.parametrize("shape", SHAPES)
def test_executors(shape, stage):
    assert outcome(shape, stage).numpy() == subject(shape).factor * POINT


@pytest.mark.parametrize("shape", SHAPES)
def test_passes(shape):
    for stage in (*PASSES, "specialising"):
        assert evaluate(outcome(shape, stage)).numpy() == subject(shape).factor * POINT, stage


@pytest.mark.parametrize("stage", ["gradient", "closure-free gradient"])
@pytest.mark.parametrize("shape", SHAPES)
def test_gradient(shape, stage):
    value, (slope,) = evaluate(outcome(shape, stage))
    assert (value.numpy(), slope.numpy()) == (subject(shape).factor * POINT, subject(shape).factor)
