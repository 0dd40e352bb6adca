"""The run time of a gradient with and without LazyGradientInit, PartialEvaluate and DCE."""

import numpy as np

import relaylite as relay
from benchmarks import programs
from benchmarks.measuring import race, use_one_thread
from relaylite import transform

PASSES = [
    transform.LazyGradientInit(),
    transform.PartialEvaluate(),
    transform.DeadCodeElimination(),
]


def runner(mod, args):
    function = relay.compile(mod)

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
    print(f"{'model':16}{'with passes ms':>16}{'without ms':>12}{'ratio':>7}")
    for name, mod, args in cases():
        mod["main"] = transform.gradient(mod["main"], mod, wrt=range(1, len(args)))
        tidied = transform.Sequential(PASSES)(mod)
        own, plain, ratio = race(runner(tidied, args), runner(mod, args), rounds=31)
        print(f"{name:16}{own * 1e3:16.1f}{plain * 1e3:12.1f}{ratio:7.2f}", flush=True)


if __name__ == "__main__":
    use_one_thread()
    main()
