"""How every benchmark is run: alone, on one thread, taking turns with its peer."""

import os
import statistics
import subprocess
import sys
import time

import numpy as np

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OPENBLAS", "OMP", "MKL")}


def use_one_thread():
    """Restart the process if need be: libraries read their limits when they are loaded."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if not ONE_THREAD.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | ONE_THREAD)


def seconds(run):
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def race(ours, peer, rearrange=None, rounds=21):
    """The median seconds of each, and the median of the peer's time over ours.

    Each gives a list of arrays, and the two lists must agree before anything is timed.
    `rearrange(*ours)` puts ours in the form of the peer's.
    """
    for got, wanted in zip(rearrange(*ours()) if rearrange else ours(), peer(), strict=True):
        scale = max(1.0, float(np.abs(np.asarray(wanted)).max()))
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-3 * scale)
    times = [(seconds(ours), seconds(peer)) for _ in range(rounds)]
    own, theirs = map(statistics.median, zip(*times, strict=True))
    return own, theirs, statistics.median(theirs / own for own, theirs in times)


def in_new_process(module, *arguments, **environment):
    """What `python -m module arguments` prints."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = os.environ | ONE_THREAD | environment
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
