"""What a second core gives a perceptron's gradient, and what many shapes cost a small call."""

import os
import statistics

import numpy as np

import relaylite as relay
from benchmarks.measuring import seconds
from relaylite.runtime.vm import platform, threads

ROWS, SIZES = 96, (400, 420, 380, 400, 10)


def perceptron():
    rng = np.random.default_rng(0)
    shapes = [(ROWS, SIZES[0]), *zip(SIZES[1:], SIZES, strict=False)]
    y, *weights = params = [relay.var(f"w{n}", shape=shape) for n, shape in enumerate(shapes)]
    for weight in weights:
        y = relay.tanh(relay.nn.dense(y, weight))
    function = relay.Function(params, relay.sum(relay.nn.log_softmax(y)))
    gradient = relay.value_and_grad(function, wrt=list(range(1, len(params))))
    arrays = [rng.standard_normal(shape, "float32") / 20 for shape in shapes]
    return lambda: gradient(*arrays)


def with_threads(count, run):
    threads.use_threads(count)
    run()
    return statistics.median(seconds(run) for _ in range(50))


def cycling(shapes):
    """Seconds a call, when the calls go round this many shapes of about one size."""
    x = relay.var("x", shape=(relay.Any(), relay.Any(), relay.Any()))
    function = relay.compile(relay.Function([x], relay.sum(relay.tanh(x) * x)))
    sizes = [
        (3 + n % 5, 3 + n // 5 % 5, 3 + n // 25) if shapes > 1 else (5, 5, 4) for n in range(100)
    ]
    arrays = [np.ones(size, "float32") for size in sizes] * 20
    return min(seconds(lambda: list(map(function, arrays))) for _ in range(7)) / len(arrays)


if __name__ == "__main__":
    if platform.usable_cores() > 1:
        run = perceptron()
        times = [(with_threads(1, run), with_threads(2, run)) for _ in range(7)]
        one, two = (statistics.median(column) * 1e3 for column in zip(*times, strict=True))
        print(f"perceptron: {one:.2f} ms on one core, {two:.2f} ms on two, ratio {one / two:.2f}")
    else:
        print(f"perceptron: needs two cores, and this process has one of {os.cpu_count()}")
    one, many = cycling(1), cycling(100)
    print(
        f"a call: {one * 1e6:.1f} us, and {many * 1e6:.1f} us on 100 shapes, ratio {many / one:.2f}"
    )
