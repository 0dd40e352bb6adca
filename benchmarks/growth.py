"""How time and memory grow with the work.

Memory is the rise in the peak resident size of a new process over two calls, once the function is
compiled. It includes laying the input out for the VM. Measuring it needs Linux.
"""

import re
import statistics
import sys
from pathlib import Path

import numpy as np

import relaylite as relay
from benchmarks import programs
from benchmarks.measuring import in_new_process, seconds, use_one_thread

LOOP = f"""{programs.HEADER}
def @main(%steps: int32, %x: Tensor[(1, 8), float32], %w: Tensor[(8, 8), float32]) {{
  if (%steps == 0) {{ %x }} else {{ @main(%steps - 1, tanh(nn.dense(%x, %w)), %w) }}
}}
"""


def _status(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def _gradient(trees, leaves):
    mod, weights = programs.tree_lstm()
    function, rng = relay.value_and_grad(mod, wrt=weights), np.random.default_rng(0)
    function([programs.rose_tree(rng, 2)], *weights.values())
    batch = relay.freeze([programs.rose_tree(rng, leaves) for _ in range(trees)])
    return lambda: function(batch, *weights.values())


def _loop(steps):
    function = relay.compile(LOOP)
    x, w = np.ones((1, 8), "float32"), 2 * np.eye(8, dtype="float32")
    function(2, x, w)
    return lambda: function(steps, x, w)


ROWS = {
    "gradient, 25 trees of 39 nodes": lambda: _gradient(25, 20),
    "gradient, 250 trees of 39 nodes": lambda: _gradient(250, 20),
    "gradient, one tree of 1,999 nodes": lambda: _gradient(1, 1000),
    "gradient, one tree of 19,999 nodes": lambda: _gradient(1, 10000),
    "loop, 10^6 steps": lambda: _loop(10**6),
    "loop, 10^7 steps": lambda: _loop(10**7),
}


def print_memory(name):
    run = ROWS[name]()
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = _status("VmRSS")
    run(), run()
    print(_status("VmHWM") - before)


def times(small, large):
    """The seconds of each, and their ratio. They take turns, ten small runs to one large."""
    small(), large()
    rounds = [
        (statistics.mean(seconds(small) for _ in range(10)), seconds(large)) for _ in range(9)
    ]
    ratio = statistics.median(long / short for short, long in rounds)
    return *map(statistics.median, zip(*rounds, strict=True)), ratio


def main():
    print(f"{'':36}{'ms':>9}{'MB added':>10}{'time ratio':>12}{'memory ratio':>14}")
    names = list(ROWS)
    for pair in zip(names[::2], names[1::2], strict=True):
        less, more = (int(in_new_process(__spec__.name, name)) for name in pair)
        short, long, ratio = times(*(ROWS[name]() for name in pair))
        print(f"{pair[0]:36}{short * 1e3:9.1f}{less / 1e6:10.1f}")
        print(f"{pair[1]:36}{long * 1e3:9.1f}{more / 1e6:10.1f}{ratio:12.1f}{more / less:14.1f}")


if __name__ == "__main__":
    use_one_thread()
    print_memory(sys.argv[1]) if sys.argv[1:] else main()
