"""Scalar gradients in machine code, beside the same derived by hand and compiled by Numba."""

import sys

import numpy as np

from benchmarks.measuring import race, seconds, use_one_thread
from benchmarks.scalar_programs import PROGRAMS


def flat(value):
    if isinstance(value, tuple | list):
        return [number for part in value for number in flat(part)]
    return np.ravel(value).tolist()


def main(names):
    print(f"{'program':<18}{'first call ms':>14}{'ours ms':>10}{'Numba ms':>10}{'ratio':>8}")
    for program in PROGRAMS:
        if names and program.__name__ not in names:
            continue
        ours, peer = program()
        first = seconds(ours)
        np.testing.assert_allclose(flat(ours()), flat(peer()), rtol=1e-7)
        own, theirs, ratio = race(lambda f=ours: [f()[0]], lambda f=peer: [f()[0]])
        times = f"{first * 1e3:>14.0f}{own * 1e3:>10.2f}{theirs * 1e3:>10.2f}"
        print(f"{program.__name__:<18}{times}{ratio:>8.2f}", flush=True)


if __name__ == "__main__":
    use_one_thread()
    main(sys.argv[1:])
