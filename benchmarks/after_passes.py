"""A gradient's run time as `gradient` gives it, and after the passes of `value_and_grad`.

The middle column has only LazyGradientInit, PartialEvaluate and DeadCodeElimination. Each ratio is
the time without any pass over the time in that column.
"""

import numpy as np

import relaylite as relay
from benchmarks import programs
from benchmarks.measuring import race, use_one_thread
from relaylite import transform
from relaylite.api.callables import Compiled
from relaylite.api.sources import as_module

PASSES = [
    transform.LazyGradientInit(),
    transform.PartialEvaluate(),
    transform.DeadCodeElimination(),
]
SCALAR_FOLD = f"""{programs.HEADER}
def @main(%xs: List[float64], %w: float64, %b: float64) {{
  @foldl(fn (%h: float64, %x: float64) {{ tanh(%w * %h + %x) + %b }}, 0f64, %xs)
}}"""


def runner(function, args):
    def run():
        for _ in range(20):
            loss, gradients = function(*args)
        return [loss, *gradients]

    return run


def cases():
    rng = np.random.default_rng(0)
    trees = [programs.rose_tree(rng, 20) for _ in range(5)]
    terms = [programs.routed_term(rng, 20) for _ in range(5)]
    rows = [programs.row(rng, programs.LSTM_INPUT) for _ in range(programs.TOKENS)]
    numbers = relay.freeze(rng.standard_normal(10_000).tolist())
    yield "Scalar fold", as_module(SCALAR_FOLD), [numbers, 0.9, 0.1]
    for name, (mod, weights), data in [
        ("TreeLSTM", programs.tree_lstm(), trees),
        ("Routed network", programs.routed_network(), terms),
        ("BiLSTM", programs.bi_lstm(), rows),
    ]:
        yield name, mod, [relay.freeze(data), *weights.values()]
    mod = relay.parse(programs.CLASSIFIER)
    shapes = [param.type_annotation.concrete_shape for param in mod["main"].params]
    yield "MLP", mod, [rng.normal(0, 0.1, shape).astype("float32") for shape in shapes]


def main():
    print(f"{'model':16}{'no pass ms':>12}{'three passes':>14}{'value_and_grad':>16}")
    for name, mod, args in cases():
        wrt = range(1, len(args))
        whole = runner(relay.value_and_grad(mod, wrt=wrt), args)
        mod["main"] = transform.gradient(mod["main"], mod, wrt=wrt)
        # `compile` would specialise them, which is one of the passes.
        plain = runner(Compiled(mod, "main", batching=True), args)
        tidied = runner(Compiled(transform.Sequential(PASSES)(mod), "main", batching=True), args)
        (_, seconds, few), (_, _, every) = (race(run, plain) for run in (tidied, whole))
        print(f"{name:16}{seconds * 1e3:12.1f}{few:14.2f}{every:16.2f}", flush=True)


if __name__ == "__main__":
    use_one_thread()
    main()
