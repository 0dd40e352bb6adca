"""A short, seeded run of the generator. `python -m fuzzer` makes a long one."""

from collections import Counter
from random import Random

import numpy as np
import pytest
from fuzzer import pipelines
from fuzzer.campaign import check_programs
from fuzzer.programs import generate, named
from fuzzer.sites import TAPE_BYTES
from fuzzer.values import difference

from relaylite import passes
from relaylite.infer import infer_module
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.expr import RefWrite, Tuple
from relaylite.ir.features import Feature, detect_feature
from relaylite.ir.traversal import rewrite
from relaylite.runtime import ADT


def sample(count):
    return [generate(Random(seed).randbytes(TAPE_BYTES)) for seed in range(count)]


@pytest.mark.parametrize("seed", range(2))
def test_every_property_holds(seed):
    totals = check_programs(75, seed)
    assert totals["programs"] == 75
    assert sum(times for event, times in totals.items() if "non-zero slopes" in event) > 60


def test_the_programs_use_the_whole_language():
    modules = [infer_module(program.mod) for program in sample(100)]
    uses = Counter(feature for mod in modules for feature in detect_feature(mod["main"]))
    assert [feature for feature in Feature if uses[feature] < 10] == []
    for spelling in (
        "?",
        "float32",
        "float64",
        "float16",
        "int64",
        "nn.dense",
        "scatter",
        "@foldl",
        "[A](",
    ):
        assert sum(spelling in str(mod) for mod in modules) >= 5, spelling


def test_every_pass_takes_part():
    makers = {name for name in passes.__all__ if name[0].isupper() and not name.endswith("Expr")}
    makers = {name for name in makers if not isinstance(getattr(passes, name), type)}
    taking_part = {name.partition("(")[0] for name in pipelines.PASSES}
    assert makers - taking_part == {
        *("InferType", "PrintIR", "FirstOrderGradient", "ApplyPassToFunction")
    }


def test_a_program_can_be_made_again_from_its_name():
    for program in sample(5):
        assert_structural_equal(named(program.name).mod, program.mod)


def test_a_pass_that_loses_writes_is_caught(monkeypatch):
    def drop_writes(mod):
        main = rewrite(mod["main"], lambda _, new: Tuple([]) if isinstance(new, RefWrite) else new)
        return mod.with_functions({mod.get_global_var("main"): main})

    monkeypatch.setitem(pipelines.PASSES, "PartialEvaluate", drop_writes)
    with pytest.raises(AssertionError, match=r"after \[.*PartialEvaluate.*: expected"):
        check_programs(100, 0, ["passes"], shrink=False)


def test_values_differ_in_all_that_matters():
    value = ADT(0, [np.array([1, np.nan, np.inf]), np.array(3)])
    assert difference(value, value) == 0
    assert difference(ADT(0, [np.array([1.5, np.nan, np.inf]), value[1]]), value) == 0.5
    for floats in ([np.nan] * 3, [1, 0, np.inf], [1, np.nan, -np.inf], [1, np.nan]):
        assert difference(ADT(0, [np.array(floats), value[1]]), value) == np.inf
    for other in (
        ADT(1, value),
        ADT(0, [value[0], np.array(4)]),
        ADT(0, [value[0], np.array(3.0)]),
    ):
        assert difference(other, value) == np.inf
