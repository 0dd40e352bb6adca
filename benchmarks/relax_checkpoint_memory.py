"""Peak tensor memory of the gradient of a 64-block chain in Relax, with and without checkpoints.

Each block is `x + 0.1 * tanh(x @ w)`; the gradient is that of the sum, for `x` and every `w`.
The marked chain has 8 segments; "optimised" also runs the core's passes on it. The script fails
unless every checkpointed run gives the plain gradient in a third of the memory or less.
"""

import sys
from functools import partial
from statistics import median

import numpy as np

from benchmarks.measuring import seconds
from relaylite import IRModule, relax, transform
from relaylite.relax.testing import nn
from relaylite.runtime.vm import Program

BLOCKS, SEGMENTS = 64, 8
ROWS, WIDTH = 1024, 64


def chain(weight_count: int, segments: int) -> IRModule:
    """The adjoint module, lowered. With one segment there is no checkpoint."""
    x = relax.Var("x", relax.TensorType((ROWS, WIDTH), "float32"))
    square = relax.TensorType((WIDTH, WIDTH), "float32")
    weights = [relax.Var(f"w{number}", square) for number in range(weight_count)]

    def block(w: relax.Var, value: relax.Expr) -> relax.Expr:
        return relax.op.tanh(relax.op.matmul(value, w)) * relax.const(0.1) + value

    blocks = [partial(block, weights[number % weight_count]) for number in range(BLOCKS)]
    builder = relax.BlockBuilder()
    with builder.function("main", [x, *weights]):
        with builder.dataflow():
            last = nn.emit_checkpoint_sequential(blocks, segments, x)
            total = builder.emit_output(relax.op.sum(last))
        builder.emit_func_output(total)
    return relax.lower(relax.transform.Gradient("main")(builder.get()))


def optimised(mod: IRModule) -> IRModule:
    passes = [
        transform.PartialEvaluate(),
        transform.DeadCodeElimination(),
        transform.ToGraphNormalForm(),
        transform.FoldConstant(),
        transform.SimplifyExpr(),
        transform.EliminateCommonSubexpr(),
    ]
    with transform.PassContext(opt_level=3):
        return transform.Sequential(passes)(mod)


def measure(mod: IRModule, *args: np.ndarray) -> tuple[list[np.ndarray], int, float]:
    """The gradients, the peak of tensor memory in bytes, and the seconds for one call."""
    typed = transform.InferType()(mod)
    program = Program(typed, typed["main_adjoint"])
    gradients = [gradient.numpy() for gradient in program(*args)[1]]
    taken = median(seconds(lambda: program(*args)) for _ in range(5))
    return gradients, program.profile(*args).peak_tensor_bytes, taken


def report(label: str, weight_count: int) -> bool:
    """Print the rows for one chain, and say whether its checkpoints did their job."""
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, WIDTH)).astype("float32")
    weights = random.normal(scale=1 / WIDTH, size=(weight_count, WIDTH, WIDTH)).astype("float32")
    marked = chain(weight_count, SEGMENTS)
    programs = {"none": chain(weight_count, 1), "marked": marked, "optimised": optimised(marked)}
    runs = {name: measure(mod, x, *weights) for name, mod in programs.items()}
    expected, plain_peak, _ = runs["none"]
    passed = True
    for name, (gradients, peak, taken) in runs.items():
        pairs = zip(gradients, expected, strict=True)
        same = all(np.abs(a - b).max() <= 1e-5 * np.abs(b).max() for a, b in pairs)
        share = peak / plain_peak
        print(f"{label:<12}{name:<13}{peak / 1e6:>8.1f}{share:>7.0%}{taken * 1e3:>8.1f}  {same}")
        passed &= same and (name == "none" or share <= 1 / 3)
    return passed


def main() -> int:
    print(f"{'weights':<12}{'checkpoints':<13}{'peak MB':>8}{'share':>7}{'ms':>8}  same gradient")
    results = [report("per block", BLOCKS), report("one, shared", 1)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
