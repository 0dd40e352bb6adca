"""Peak tensor memory of the gradient of a long chain, with and without checkpoints.

Each block is `x + tanh(dense(x, w))` with a weight of its own. One `annotation.checkpoint` closes
every segment of blocks, so the backward pass holds the segments' ends and one segment's steps.
"""

import numpy as np

import relaylite as relay
from relaylite import transform
from relaylite.runtime.vm import Program

BLOCKS, SEGMENT = 64, 8
ROWS, WIDTH = 2048, 32
TARGET = 1 / 3

PIPELINES = {
    "none": [],
    "lazy init, partial evaluation, DCE": [
        transform.LazyGradientInit(),
        transform.PartialEvaluate(),
        transform.DeadCodeElimination(inline_once=True),
    ],
}


def chain(*, checkpoints):
    data = relay.var("x", shape=(ROWS, WIDTH))
    weights = [relay.var(f"w{n}", shape=(WIDTH, WIDTH)) for n in range(BLOCKS)]
    x = data
    for count, weight in enumerate(weights, 1):
        x = x + relay.tanh(relay.nn.dense(x, weight))
        if checkpoints and count % SEGMENT == 0:
            x = relay.annotation.checkpoint(x)
    return relay.Function([data, *weights], relay.mean(x * x))


def measure(function, mode, passes, args):
    """The gradients, and the most bytes that tensors held at once."""
    mod = relay.IRModule.from_expr(transform.gradient(function, mode=mode))
    mod = transform.Sequential([*passes, transform.InferType()])(mod)
    program = Program(mod, mod["main"])
    _, gradients = program(*args)
    return [np.asarray(part) for part in gradients], program.profile(*args).peak_tensor_bytes


def main():
    rng = np.random.default_rng(0)
    args = [rng.normal(size=(ROWS, WIDTH)), *rng.normal(0, 0.02, (BLOCKS, WIDTH, WIDTH))]
    args = [array.astype("float32") for array in args]
    print(f"{BLOCKS} blocks of {ROWS} x {WIDTH} float32, a checkpoint every {SEGMENT}")
    print(f"{'mode':14}{'passes':36}{'plain MB':>10}{'checkpointed MB':>17}{'ratio':>7}")
    ratios = []
    for mode in ("higher_order", "first_order"):
        for label, passes in PIPELINES.items():
            expected, plain = measure(chain(checkpoints=False), mode, passes, args)
            gradients, saving = measure(chain(checkpoints=True), mode, passes, args)
            for got, wanted in zip(gradients, expected, strict=True):
                np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * abs(wanted).max())
            ratios.append(saving / plain)
            print(f"{mode:14}{label:36}{plain / 1e6:10.1f}{saving / 1e6:17.1f}{ratios[-1]:7.2f}")
    if max(ratios) > TARGET:
        raise SystemExit(f"checkpoints should need at most {TARGET:.2f} of the memory")


if __name__ == "__main__":
    main()
