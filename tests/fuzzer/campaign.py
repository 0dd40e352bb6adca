"""Runs many programs, or many damaged files, and stops at the first that fails."""

import signal
from collections import Counter
from contextlib import contextmanager

import hypothesis

from fuzzer.programs import programs
from fuzzer.properties import PROPERTIES, check
from fuzzer.readers import check_damaged_file, kind_of


@contextmanager
def time_limit(seconds):
    """Counts processor time, so that a busy machine does not look like a hang."""

    def give_up(*_):
        raise AssertionError(f"still running after {seconds} s of processor time")

    previous = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def check_programs(
    count, seed, properties=tuple(PROPERTIES), *, shrink=True, starting=lambda name: None
):
    """The totals of what was checked. A failure is shrunk, and says how many programs passed."""
    totals, has_failed = Counter(), False

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs())
    def holds(program):
        nonlocal has_failed
        starting(program.name)
        try:
            with time_limit(120):  # The first program may have to compile the VM.
                events = check(program, properties)
        except Exception as error:
            has_failed = True
            error.add_note(f"{totals['programs']} programs passed before the first that failed")
            raise
        if not has_failed:
            totals.update(["programs", *events])

    holds()
    return totals


def check_files(count, seed, folder, kind=None, *, starting=lambda name: None):
    """The totals of what became of the files. One that fails is left in `folder`."""
    totals = Counter()
    for number in range(count):
        label = f"{seed}/{number}"
        chosen = kind or kind_of(label)
        starting(f"damaged.{chosen}")
        try:
            with time_limit(10):
                totals[f"{chosen} files {check_damaged_file(chosen, label, folder)}"] += 1
        except Exception as error:
            error.add_note(f"reading {folder}/damaged.{chosen}, file {number} of seed {seed}")
            raise
    return totals
