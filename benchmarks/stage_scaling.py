"""Each stage's time on a small and a large program. Linear growth gives a ratio near 10.

    python -m benchmarks.stage_scaling [--shape NAME] [--sizes SMALL LARGE] [--stages NAME ...]
    python -m benchmarks.stage_scaling --gradients

The second form times `value_and_grad` on the shapes that are hard for a gradient.

Times are processor seconds: the best of three runs at the small size, and one at the large, which
is repeated if the ratio is over the limit. The exit status is 1 if any ratio stays over it.
"""

import argparse
import gc
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # which has the programs and the stages

from helpers.deep_programs import CHAINS, GRADIENT_SHAPES, STAGES, Subject

LIMIT = 15


def seconds(stage, subject):
    work = STAGES[stage](subject)
    gc.collect()
    gc.freeze()  # What the other stages have left must not weigh on this one's collections.
    started = time.process_time()
    result = work()
    elapsed = time.process_time() - started
    del result
    gc.unfreeze()
    return elapsed


def ratio(title, stage, small, large):
    quick, slow = min(seconds(stage, small) for _ in range(3)), seconds(stage, large)
    if slow > LIMIT * quick:
        slow = min(slow, seconds(stage, large))
    print(f"{title:36}{quick:9.3f}{slow:9.3f}{slow / quick:9.1f}", flush=True)
    return slow / quick


def stage_ratios(shape, sizes, stages):
    small, large = (Subject(CHAINS[shape], size) for size in sizes)
    print(f"{shape:36}{small.size:9,}{large.size:9,}    ratio")
    return [ratio(stage, stage, small, large) for stage in stages]


def gradient_ratios():
    print(f"{'value_and_grad':36}{'small':>9}{'large':>9}    ratio")
    for name, (build, size) in GRADIENT_SHAPES.items():
        small, large = Subject(build, size), Subject(build, 10 * size)
        yield ratio(f"{name}, {size} and {10 * size:,}", "value_and_grad", small, large)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", choices=CHAINS, default="mixed lets")
    parser.add_argument("--sizes", type=int, nargs=2, default=[5_000, 50_000])
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES), metavar="NAME")
    parser.add_argument("--gradients", action="store_true")
    options = parser.parse_args()
    if options.gradients:
        worst = max(gradient_ratios())
    else:
        worst = max(stage_ratios(options.shape, options.sizes, options.stages))
    print(f"the largest ratio is {worst:.1f}; the limit is {LIMIT}")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
