import pytest
from helpers.pass_checks import assert_becomes

from relaylite.ir.expr import Call
from relaylite.passes import EliminateCommonSubexpr


def main(body):
    return f"def @main(%x: T, %p: (T, T), %n: int32, %q: ref(T), %h: fn () -> T) {{ {body} }}"


MERGED = {
    "calls": ("(nn.relu(%x) + 1f) * (nn.relu(%x) + 1f)", "%0 = nn.relu(%x) + 1f; %0 * %0"),
    "projections": ("sin(%p.0) + sin(%p.0) + %p.1", "%0 = sin(%p.0); %0 + %0 + %p.1"),
    "tuple operands": (
        "concatenate((%x, sin(%x))) + concatenate((%x, sin(%x)))",
        "%0 = concatenate((%x, sin(%x))); %0 + %0",
    ),
    "a call that has already run": (
        "(7 / %n, if (%n < 0) { 7 / %n } else { 0 })",
        "%0 = 7 / %n; (%0, if (%n < 0) { %0 } else { 0 })",
    ),
    "branches, if the call cannot fail": (
        "if (%n < 0) { sin(%x) } else { cos(sin(%x)) }",
        "%0 = sin(%x); if (%n < 0) { %0 } else { cos(%0) }",
    ),
}


@pytest.mark.parametrize("name", MERGED)
def test_merges(name):
    before, after = MERGED[name]
    assert_becomes(main(before), [EliminateCommonSubexpr()], main(after))


@pytest.mark.parametrize(
    "body",
    [
        "(sum(%x, keepdims=True), sum(%x))",
        "(%x / 0f, %x / -0f)",
        "(nn.dropout(%x), nn.dropout(%x))",
        "(sin(ref_read(%q)), ref_write(%q, %x), sin(ref_read(%q)))",
        "(%h(), %h())",
        "(if (%n < 0) { 7 / %n } else { 0 }, if (%n > 0) { 7 / %n } else { 0 })",
        "(fn () { 7 / %n }, fn () { 7 / %n })",
    ],
)
def test_keeps_apart(body):
    assert_becomes(main(body), [EliminateCommonSubexpr()], main(body))


def test_a_skipped_call_stays_apart_but_its_operands_merge():
    def is_add(node):
        return isinstance(node, Call) and node.op.name == "add"

    assert_becomes(
        main("(sin(%p.0) + 1f) * (sin(%p.0) + 1f)"),
        [EliminateCommonSubexpr(is_add)],
        main("%0 = sin(%p.0); (%0 + 1f) * (%0 + 1f)"),
    )
