"""What all passes promise: the same results, no new fault, and silence."""

import numpy as np
import pytest
from helpers.every_pass import PASSES
from helpers.pass_checks import (
    apply,
    assert_same_results,
    program,
    run,
)

import relaylite as relay
from relaylite import passes

LEVELS = {
    0: "AnnotateSpans FuseOps InferType SimplifyExpr SimplifyInference",
    1: "DeadCodeElimination EtaExpand FirstOrderGradient Inline LambdaLift Legalize PartialEvaluate"
    " RemoveUnusedFunctions ToANormalForm ToBasicBlockNormalForm ToGraphNormalForm",
    2: "DynamicToStatic FoldConstant LazyGradientInit",
    3: "AlterOpLayout EliminateCommonSubexpr",
}

#: Each program is a field of one tuple, and starts with its own `%r = ref(%n)`.
TRAPS = [
    # A shared node runs once, where it is first met, in the scope that covers its uses.
    "%0 = @bump(%r); (if (False) { %0 } else { 0 }, @bump(%r), if (%n < 2) { %0 } else { 0 })",
    "%0 = ref_read(%r); (@bump(%r), if (%n < 2) { %0 } else { %0 + 1 })",
    "%0 = @bump(%r); let %unused = fn () { %0 }; let %f = fn () { %0 }; (%f(), %f())",
    "%0 = ref(0); let %f = (%0, fn () { @bump(%0) }).1; (%f(), %f())",
    "%0 = @bump(%r); (let %a = 1; let %b = @bump(%r); %b - %0) + %0",
    # References and effects do not move into functions or past each other.
    "let %s = @fresh(); let %f = fn () { @bump(%s) }; (%f(), %f())",
    "let %a = ref_read(%r); let %b = @bump(%r); (%b, %a)",
    "@second(@bump(%r), @bump(%r)) + @twice(@bump(%r))",
    "(@bump(%r) * 0, zeros_like(@bump(%r)), (@bump(%r), 1).1, ndarray_size(@bump(%r)))",
    "let %dead = ref(@bump(%r)); 0",
    # Effects hide in recursion, and in closures that have been stored or passed on.
    "let %unused = @repeat(fn () { @bump(%r) }, %n); 0",
    "let %s = ref(fn () { 0 }); ref_write(%s, fn () { @bump(%r) }); ref_read(%s)(); 0",
    "let %s = if (%n < 2) { %r } else { ref(0) }; ref_write(%s, 9); ref_read(%r)",
    "let %s = ref(1); ref_write(%s, 2); if (%n < 2) { ref_write(%s, 3); ref_read(%s) }"
    " else { @repeat(fn () { @bump(%s) }, %n); ref_read(%s) }",
    # A guarded fault stays guarded.
    "(if (%n > 0) { 6 / %n } else { 0 }, if (%n > 1) { 6 / %n } else { 0 })",
    "let %f = fn () { 6 / %n }; if (%n == 0) { 0 }"
    " else { %f() + (if (%n > 9) { 1 / 0 } else { 1 }) }",
    # NaN, infinity and the sign of zero survive.
    "(%x - %x, %x / %x, %x * 0f, 1f / (%x + 0f), %x == %x, sin(%x) * 0f + sin(%x) * 0f)",
]
HELPERS = """
def @bump(%r: ref(int32), Inline=1) { ref_write(%r, ref_read(%r) * 2 + 1); ref_read(%r) }
def @fresh(Inline=1) { ref(0) }
def @second(%a: int32, %b: int32, Inline=1) { %b }
def @twice(%a: int32, Inline=1) { let %f = fn () { %a }; %f() + %f() }
def @repeat(%f: fn () -> int32, %n: int32) -> int32 {
    if (%n < 1) { 0 } else { %f(); @repeat(%f, %n - 1) } }
"""
SPECIAL = np.float32([np.nan, np.inf, -0.0])


@pytest.fixture(scope="module")
def traps():
    functions = "".join(
        f"def @trap{i}(%n: int32, %x: T, %r: ref(int32)) {{ {body} }}"
        for i, body in enumerate(TRAPS)
    )
    calls = ", ".join(
        f"(let %r = ref(%n); (@trap{i}(%n, %x, %r), ref_read(%r)))" for i in range(len(TRAPS))
    )
    return program(f"{HELPERS} {functions} def @main(%n: int32, %x: T) {{ ({calls}) }}")


@pytest.mark.parametrize("name", PASSES)
def test_results_are_kept_in_silence(name, traps, capfd):
    assert_same_results(traps, [PASSES[name]], *([n, SPECIAL] for n in (0, 1, 3)))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("seed", range(4))
def test_in_any_order(seed, traps):
    order = np.random.default_rng(seed).permutation(list(PASSES))[:8]
    assert_same_results(traps, [PASSES[name] for name in order], [0, SPECIAL], [3, SPECIAL])


@pytest.mark.parametrize("name", PASSES)
def test_a_fault_whose_value_is_needed_remains(name):
    mod = apply(program("def @main() { let %zero = 1 - 1; (1 / %zero, 2).0 }"), PASSES[name])
    with pytest.raises(relay.RelayError, match="division by zero"):
        run(mod)


@pytest.mark.parametrize("name", ["FoldConstant", "ToGraphNormalForm", "ToBasicBlockNormalForm"])
def test_a_function_for_another_compiler_is_left_alone(name):
    mod = program('def @main(Compiler="c") { let %a = 1 + 2; %a }')
    assert PASSES[name](mod)["main"] is mod["main"]


@pytest.mark.parametrize("level", LEVELS)
def test_levels_names_and_prerequisites(level):
    for name in LEVELS[level].split():
        info = getattr(passes, name)().info
        assert info.opt_level == level
        assert info.name == {"PartialEvaluate": "PartialEval", "Inline": "InlineGlobals"}.get(
            name, name
        )
        needs_types = name.startswith(("Dead", "Eliminate", "Simplify"))
        assert info.required == ["InferType"] * needs_types
        assert passes.pass_named(name).info.name == passes.pass_named(info.name).info.name


def test_spans_point_into_the_module_text():
    mod = passes.AnnotateSpans()(program("def @main(%x: T) { sin(%x) }"))
    assert mod["main"].body.span.source_name.name == "GeneratedSource"


def test_first_order_gradient_replaces_the_entry_points():
    mod = program("def @f(%x: T) { %x * %x } def @main(%x: T) { sum(@f(%x)) }", "prelude.rly")
    result, x = passes.FirstOrderGradient()(mod), np.float32([1, 2, 3])
    np.testing.assert_allclose(run(result, x)[-1], 2 * x)
    assert result["f"] is mod["f"] and result["map"] is mod["map"]
