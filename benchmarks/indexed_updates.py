"""A loop of 1,000 indexed updates, and its gradient, on tables of 10^3 and 10^6 elements.

Each step reads one element and writes another. The argument is never written, so the first update
copies it, and a gradient also makes a table of its own. "Per step" leaves that out: it is the time
that 1,000 further steps add.
"""

from statistics import median

import numpy as np

import relaylite as relay
from benchmarks.measuring import seconds, use_one_thread

STEPS, SIZES = 1000, (10**3, 10**6)
PROGRAM = """#[version = "0.0.5"]
def @steps(%i: int32, %n: int32, %table: TABLE, %w: float32) -> TABLE {
  if (%i == %n) { %table } else {
    let %from = reshape(floor_mod(%i * 37, 1000), newshape=[1]);
    let %to = reshape(floor_mod(%i * 37 + 37, 1000), newshape=[1]);
    @steps(%i + 1, %n, UPDATE, %w)
  }
}
def @main(%n: int32, %table: TABLE, %w: float32) { take(@steps(0, %n, %table, %w), 0) }
"""
UPDATES = {
    "scatter": "scatter(%table, %to, tanh(gather(%table, %from, axis=0) * %w), axis=0)",
    "scatter_add": "scatter_add(%table, %to, tanh(take(%table, %from) * %w), axis=0)",
    "scatter_nd": """scatter_nd(%table, expand_dims(%to, axis=0),
        tanh(gather_nd(%table, expand_dims(%from, axis=0)) * %w), mode="update")""",
    "strided_set": """strided_set(%table,
        tanh(dyn.strided_slice(%table, %from, %from + 1, ones_like(%to)) * %w),
        %to, %to + 1, ones_like(%to))""",
}


def expected(name, table, w):
    table = table[:1000].astype("float64")
    for i in range(STEPS):
        value, to = np.tanh(table[i * 37 % 1000] * w), (i * 37 + 37) % 1000
        table[to] = value + (table[to] if name == "scatter_add" else 0)
    return table[0]


def costs(name, size, differentiates):
    """The milliseconds of a call, and the microseconds of a step."""
    text = PROGRAM.replace("UPDATE", UPDATES[name]).replace("TABLE", "Tensor[(?), float32]")
    function = (
        relay.value_and_grad(text, wrt=["table", "w"]) if differentiates else relay.compile(text)
    )
    table = np.linspace(0.5, 1, size, dtype="float32")
    found = function(STEPS, table, 1.5)
    np.testing.assert_allclose(
        found[0] if differentiates else found, expected(name, table, 1.5), 1e-4
    )
    # Each pair runs together, so that both meet the same tier.
    pairs = [
        [seconds(lambda n=n: function(n, table, 1.5)) for n in (STEPS, 2 * STEPS)] for _ in range(9)
    ]
    step = median(twice - once for once, twice in pairs) / STEPS
    return median(once for once, _ in pairs) * 1e3, step * 1e6


def main():
    table = np.ones(SIZES[1], "float32")
    print(
        f"one copy of 10^6 elements: {median(seconds(table.copy) for _ in range(9)) * 1e3:.2f} ms"
    )
    print(f"{'':22}{'call, ms':>16}{'per step, us':>18}")
    print(f"{'':22}{'10^3':>8}{'10^6':>8}{'10^3':>10}{'10^6':>8}")
    for name in UPDATES:
        for differentiates in False, True:
            (small, small_step), (large, large_step) = (
                costs(name, n, differentiates) for n in SIZES
            )
            label = f"{name} {'gradient' if differentiates else ''}"
            print(
                f"{label:22}{small:8.2f}{large:8.2f}{small_step:10.2f}{large_step:8.2f}", flush=True
            )


if __name__ == "__main__":
    use_one_thread()
    main()
