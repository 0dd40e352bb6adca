"""The long run. It prints its seed first, so that a failure can be repeated.

The work is cut into rounds, which the cores share. Each has a forked process, so a failure or a
crash ends only its own round, and no time goes on collecting garbage.
"""

import argparse
import faulthandler
import gc
import multiprocessing
import os
import secrets
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

from tqdm import tqdm

from fuzzer.campaign import check_files, check_programs
from fuzzer.programs import named
from fuzzer.properties import PROPERTIES, check

PROGRAMS_A_ROUND, FILES_A_ROUND = 100, 5000
#: More than a round makes, unless it is shrinking a failure
UNCOLLECTED_OBJECTS = 20_000_000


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
    print(f"seed {options.seed}", flush=True)
    faulthandler.enable()
    check_programs(3, 0, options.only)  # so that no round has to load what they all need
    gc.freeze()
    gc.set_threshold(UNCOLLECTED_OBJECTS)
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
    totals, failures, started = Counter(), 0, time.monotonic()
    rounds = _rounds(campaign, sizes, folder / noun, options)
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


def _rounds(campaign, sizes, stem, options):
    """Each one's totals, and the report of its failure if it had one, as they end."""
    context, running = multiprocessing.get_context("fork"), {}
    waiting = list(enumerate(sizes, options.seed))
    while waiting or running:
        while waiting and len(running) < options.jobs:
            seed, count = waiting.pop(0)
            folder, (reader, writer) = Path(f"{stem}-{seed}"), context.Pipe(duplex=False)
            context.Process(target=_round, args=(campaign, count, seed, folder, writer)).start()
            writer.close()
            running[reader] = folder
        for reader in wait(running):
            folder = running.pop(reader)
            try:
                yield reader.recv()
            except EOFError:
                yield Counter(), f"a round crashed on what {folder / 'current'} names"


def _round(campaign, count, seed, folder, report):
    folder.mkdir()
    try:
        events = campaign(count, seed, folder, starting=(folder / "current").write_text)
    except Exception:
        report.send((Counter(), f"the round with --seed {seed} failed:\n{traceback.format_exc()}"))
    else:
        shutil.rmtree(folder)
        report.send((events, None))


if __name__ == "__main__":
    main()
