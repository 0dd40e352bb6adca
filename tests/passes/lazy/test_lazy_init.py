import itertools

import numpy as np
import pytest
from helpers.pass_checks import (
    apply,
    assert_becomes,
    assert_same_results,
    count_nodes,
    program,
    run,
)

from relaylite.ir.errors import RelayError
from relaylite.ir.op import Op
from relaylite.passes import DeadCodeElimination, LazyGradientInit, PartialEvaluate
from relaylite.passes.autodiff import gradient

LAZY = [LazyGradientInit()]
X, Y = np.array([1, -2, 3], "float32"), np.array([0.5, 4, -1], "float32")


@pytest.fixture
def fills_made(monkeypatch):
    """A function that runs a module on the reference evaluator and counts the fills it makes."""
    made = []
    for op in map(Op.get, ["zeros", "zeros_like", "ones", "ones_like"]):

        def counting(*operands, reference=op.reference, **attributes):
            made.append(reference)
            return reference(*operands, **attributes)

        monkeypatch.setattr(op, "reference", counting)

    def count(mod, *args):
        made.clear()
        run(mod, *args)
        return len(made)

    return count


def differentiated(text, *libraries, **options):
    mod = program(text, *libraries)
    mod["main"] = gradient(mod["main"], mod, **options)
    return mod


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("%x * zeros_like(%x) + %x", "%x"),
        ("ones_like(%x) * %x - zeros_like(%x)", "%x"),
        ("%x + ones_like(%x)", "%x + 1f"),
        ("(zeros_like(%x), %x).0 + sin(%x)", "sin(%x)"),
        ("broadcast_to_like(ones_like(sum(%x)), %x) * %x", "%x"),
        ('zeros(shape=[2, 3], dtype="float32") + %x', "broadcast_to(%x, shape=[2, 3])"),
        ("let %r = ref(zeros_like(%x)); ref_write(%r, ref_read(%r) + %x); ref_read(%r)", "%x"),
        (
            'nn.dense(zeros(shape=[5, 3], dtype="float32"), expand_dims(%x, axis=0))',
            'zeros(shape=[5, 1], dtype="float32")',
        ),
    ],
)
def test_resolved_now(before, after):
    wrap = "def @main(%x: T) {{ {} }}".format
    assert_becomes(wrap(before), [*LAZY, DeadCodeElimination(inline_once=True)], wrap(after))
    assert_same_results(program(wrap(before)), LAZY, [X])


def test_it_adds_gradcell_and_leaves_other_code_alone():
    mod = program("def @main(%x: T) { %x * %x }")
    result = LazyGradientInit()(mod)
    assert [c.name_hint for c in result.get_type("GradCell")[1:]] == ["Raw", "One", "Zero"]
    assert result["main"] is mod["main"] and not mod.type_definitions


@pytest.mark.parametrize(
    "body",
    [
        "let %m = if (%c) { zeros_like(%x) } else { %y }; %m + %x",
        "let %m = if (%c) { ones_like(%x) } else { %y }; let %n = if (%c) { %y } else"
        " { ones_like(%x) }; %m * %n",
        "let %r = ref(zeros_like(%x)); if (%c) { ref_write(%r, ref_read(%r) + %y) } else { () };"
        " ref_read(%r) + %x",
        "let %p = (%x, ref(ones_like(%x)));"
        " let %f = fn () { ref_write(%p.1, ref_read(%p.1) * %y) };"
        " if (%c) { %f(); %f() } else { () }; %p.0 * ref_read(%p.1)",
    ],
)
def test_cells_carry_what_only_the_run_decides(body, fills_made):
    mod = program(f"def @main(%x: T, %y: T, %c: bool) {{ {body} }}")
    result = assert_same_results(mod, LAZY, [X, Y, True], [X, Y, False])
    assert fills_made(mod, X, Y, True) > 0
    assert fills_made(result, X, Y, True) == fills_made(result, X, Y, False) == 0


def test_a_fill_is_made_in_the_branch_that_needs_it_and_outside_loops(fills_made):
    text = """def @main(%x: T, %c: bool) {
        let %z = zeros_like(%x);
        let %o = ones_like(%x);
        let %f = fn (%v: T) { concatenate((%v, %o)) };
        (if (%c) { sin(%z) + cos(%z) } else { %x }, %f(%x), %f(%x))
    }"""
    result = assert_same_results(program(text), LAZY, [X, True], [X, False])
    assert (fills_made(result, X, True), fills_made(result, X, False)) == (2, 1)


@pytest.mark.parametrize("size", ["3", "?"])
def test_a_straight_line_gradient_makes_no_fills(size, fills_made):
    t = f"Tensor[({size}), float32]"
    mod = differentiated(f"def @main(%x: {t}) {{ sum(sin(%x) * %x) }}")
    result = assert_same_results(mod, LAZY, [X])
    assert fills_made(mod, X) >= 4 and fills_made(result, X) <= (size == "?")
    np.testing.assert_allclose(run(result, X)[-1], np.sin(X) + X * np.cos(X), rtol=1e-6)


def test_open_sizes_that_clash_still_fail():
    text = "def @main(%x: Tensor[(?), float32], %y: Tensor[(?), float32]) { zeros_like(%x) + %y }"
    result = assert_same_results(program(text), LAZY, [X, Y], [X, Y[:1]])
    with pytest.raises(RelayError):
        run(result, X, Y[:2])


RECURSIVE = """
def @unroll(%n: int32, %h: T, %w: T) -> List[T] {
  if (%n < 1) { Nil } else { Cons(%h, @unroll(%n - 1, tanh(%h * %w + %w), %w)) }
}
def @main(%x: T, %w: T, %n: int32) {
  sum(@foldl(fn (%a, %h) { %a + %h * %w }, zeros_like(%x), @unroll(%n, %x, %w)))
}"""


def test_a_recursive_gradient_makes_fewer_fills_and_no_cells(fills_made):
    mod = differentiated(RECURSIVE, "prelude.rly", wrt=[0, 1])
    result = assert_same_results(mod, LAZY, [X, Y, 6])
    assert fills_made(result, X, Y, 6) < 0.7 * fills_made(mod, X, Y, 6)
    for var, function in result.functions_items():
        assert "GradCell" in var.name_hint or "Zero" not in str(function)


@pytest.mark.parametrize(
    "passes",
    list(itertools.permutations([*LAZY, PartialEvaluate(), DeadCodeElimination(True)])),
    ids=lambda passes: "-".join(step.info.name[:4] for step in passes),
)
def test_the_three_passes_work_in_any_order(passes):
    mod = differentiated(RECURSIVE, "prelude.rly", wrt=[0, 1])
    assert_same_results(mod, passes, [X, Y, 0], [X, Y, 4])
    branching = "def @main(%x: T, %c: bool) { let %s = sin(%x); if (%c) { %s * %x } else { %x } }"
    assert_same_results(differentiated(branching), passes, [X, True], [X, False])


def test_nothing_of_the_tape_is_left_after_all_three():
    mod = differentiated("def @main(%x: T, %y: T) { %x * %y }")
    counts = count_nodes(apply(mod, *LAZY, PartialEvaluate(), DeadCodeElimination())["main"])
    assert counts["multiply"] == 1 and counts["RefCreate"] == counts["Match"] == 0
