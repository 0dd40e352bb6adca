"""How time and memory grow with the work. Each row is measured in a process of its own.

Memory is the rise in the process's peak resident size over the calls, once the function is
compiled and its input converted. That needs Linux.
"""

import json
import re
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


def measure(name):
    run = ROWS[name]()
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = _status("VmRSS")
    best = min(seconds(run) for _ in range(5))
    print(json.dumps([best, _status("VmHWM") - before]))


def main():
    print(f"{'':36}{'ms':>9}{'MB added':>10}{'time ratio':>12}{'memory ratio':>14}")
    names = list(ROWS)
    for pair in zip(names[::2], names[1::2], strict=True):
        small, large = (json.loads(in_new_process(__spec__.name, name)) for name in pair)
        print(f"{pair[0]:36}{small[0] * 1e3:9.1f}{small[1] / 1e6:10.1f}")
        ratios = f"{large[0] / small[0]:12.1f}{large[1] / small[1]:14.1f}"
        print(f"{pair[1]:36}{large[0] * 1e3:9.1f}{large[1] / 1e6:10.1f}{ratios}", flush=True)


if __name__ == "__main__":
    use_one_thread()
    measure(sys.argv[1]) if sys.argv[1:] else main()
