"""Seconds from starting Python to the first BiLSTM gradient, imports and compiling included."""

import statistics
import sys
import tempfile
from functools import partial

import numpy as np

from benchmarks.measuring import in_new_process, seconds, use_one_thread

INPUT, MEMORY, TOKENS = 128, 256, 20


def with_relaylite():
    import relaylite as relay
    from benchmarks import programs

    mod, weights = programs.bi_lstm()
    rows = list(np.ones((TOKENS, 1, INPUT), "float32"))
    relay.value_and_grad(mod, wrt=weights)(rows, *weights.values())


def with_jax():
    from benchmarks import jax_peers

    rng = np.random.default_rng(0)
    shapes = [(4 * MEMORY, INPUT), (4 * MEMORY,), (4 * MEMORY, MEMORY)] * 2
    weights = [rng.uniform(-0.1, 0.1, shape).astype("float32") for shape in shapes]
    jax_peers.compiled(jax_peers.bi_lstm, training=True)(
        weights, np.ones((TOKENS, INPUT), "float32")
    )


def main():
    with tempfile.TemporaryDirectory() as cache:
        ours = partial(in_new_process, __spec__.name, "relaylite", RELAYLITE_CACHE_DIR=cache)
        theirs = partial(in_new_process, __spec__.name, "jax")
        print(f"{'relaylite, cold cache':24}{seconds(ours):6.2f} s", flush=True)
        times = [(seconds(ours), seconds(theirs)) for _ in range(5)]
    warm, peer = map(statistics.median, zip(*times, strict=True))
    print(f"{'relaylite, warm cache':24}{warm:6.2f} s\n{'JAX':24}{peer:6.2f} s")
    print(f"{'ratio':24}{peer / warm:6.2f}")


if __name__ == "__main__":
    use_one_thread()
    {"relaylite": with_relaylite, "jax": with_jax, "": main}["".join(sys.argv[1:])]()
