"""The long run. It prints its seed first, so that a failure can be repeated."""

import argparse
import faulthandler
import gc
import secrets
import shutil
import tempfile
import time
from pathlib import Path

from tqdm import tqdm

from fuzzer.campaign import check_files, check_programs
from fuzzer.programs import named
from fuzzer.properties import PROPERTIES, check


def main():
    parser = argparse.ArgumentParser("python -m fuzzer", description=__doc__)
    parser.add_argument("--programs", type=int, default=20_000, metavar="N")
    parser.add_argument("--files", type=int, default=100_000, metavar="N")
    parser.add_argument("--seed", type=int, default=secrets.randbits(32))
    parser.add_argument("--only", nargs="+", choices=PROPERTIES, default=list(PROPERTIES))
    parser.add_argument("--replay", metavar="NAME", help="check the program that a failure named")
    options = parser.parse_args()
    if options.replay:
        program = named(options.replay)
        print(program, "the arguments of each call:", *program.calls, sep="\n", flush=True)
        check(program, options.only)
        return
    folder = Path(tempfile.mkdtemp(prefix="relaylite-fuzz-"))
    print(f"seed {options.seed}; after a crash, see {folder / 'current'}", flush=True)
    faulthandler.enable()
    gc.freeze()  # The collector would rescan all that has been imported, time after time.
    if options.programs:
        _run("programs", folder, check_programs, options.programs, options.seed, options.only)
    if options.files:
        _run("files", folder, check_files, options.files, options.seed, folder)
    shutil.rmtree(folder)


def _run(noun, folder, campaign, count, *arguments):
    def starting(name):
        (folder / "current").write_text(f"{name}\n")
        progress.update()

    started = time.process_time()
    with tqdm(total=count, desc=noun, disable=None, leave=False) as progress:
        totals = campaign(count, *arguments, starting=starting)
    for event, times in sorted(totals.items()):
        print(f"{times:8,} {event}")
    seconds = time.process_time() - started
    print(f"the {noun} passed, in {seconds:.0f} s of processor time", flush=True)


if __name__ == "__main__":
    main()
