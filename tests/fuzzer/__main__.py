"""The long run. It prints its seed first, so that a failure can be repeated.

The work is cut into rounds, which the cores share. A failure ends only its own round.
"""

import argparse
import faulthandler
import gc
import os
import secrets
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tqdm import tqdm

from fuzzer.campaign import check_files, check_programs
from fuzzer.programs import named
from fuzzer.properties import PROPERTIES, check

PROGRAMS_A_ROUND, FILES_A_ROUND = 200, 5000


def main():
    parser = argparse.ArgumentParser("python -m fuzzer", description=__doc__)
    parser.add_argument("--programs", type=int, default=20_000, metavar="N")
    parser.add_argument("--files", type=int, default=100_000, metavar="N")
    parser.add_argument("--seed", type=int, default=secrets.randbits(32))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), metavar="N")
    parser.add_argument("--only", nargs="+", choices=PROPERTIES, default=list(PROPERTIES))
    parser.add_argument("--replay", metavar="NAME", help="check the program that a failure named")
    options = parser.parse_args()
    if options.replay:
        program = named(options.replay)
        print(program, "the arguments of each call:", *program.calls, sep="\n", flush=True)
        check(program, options.only)
        return
    folder = Path(tempfile.mkdtemp(prefix="relaylite-fuzz-"))
    print(f"seed {options.seed}; after a crash, see {folder / '*' / 'current'}", flush=True)
    programs = partial(_programs, options.only)
    failures = _run("programs", programs, options.programs, PROGRAMS_A_ROUND, folder, options)
    failures += _run("files", check_files, options.files, FILES_A_ROUND, folder, options)
    if failures:
        sys.exit(f"{failures} rounds failed")
    shutil.rmtree(folder)


def _programs(properties, count, seed, folder, *, starting):
    return check_programs(count, seed, properties, starting=starting)


def _run(noun, campaign, count, round_size, folder, options):
    """Gives the number of rounds that failed."""
    sizes = [min(round_size, count - done) for done in range(0, count, round_size)]
    seeds = range(options.seed, options.seed + len(sizes))
    totals, failures, started = Counter(), 0, time.monotonic()
    with ProcessPoolExecutor(options.jobs) as pool:
        rounds = pool.map(partial(_round, campaign, folder / noun), sizes, seeds)
        for events, failure in tqdm(rounds, noun, len(sizes), disable=None, leave=False):
            totals += events
            if failure:
                failures += 1
                print(failure, flush=True)
    for event, times in sorted(totals.items()):
        print(f"{times:8,} {event}")
    seconds = time.monotonic() - started
    print(f"{len(sizes) - failures} of {len(sizes)} rounds of {noun} passed, in {seconds:.0f} s")
    return failures


def _round(campaign, stem, count, seed):
    """The totals of its events, and the report of its failure if it had one."""
    folder = stem.with_name(f"{stem.name}-{seed}")
    folder.mkdir()
    faulthandler.enable()
    gc.collect()
    gc.freeze()  # The collector would rescan all that has been imported, time after time.
    try:
        events = campaign(count, seed, folder, starting=(folder / "current").write_text)
    except Exception:
        return Counter(), f"the round with --seed {seed} failed:\n{traceback.format_exc()}"
    shutil.rmtree(folder)
    return events, None


if __name__ == "__main__":
    main()
