"""Where one call spent its time, operator by operator."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.plans.sites import Site


@dataclass(frozen=True)
class OperatorTime:
    """`runs` counts kernel runs, so a batch of products or a fused chain is one."""

    operator: str
    native: bool
    runs: int
    seconds: float


@dataclass(frozen=True)
class Profile:
    """One call. `operators` is sorted by time; `str` gives a table."""

    seconds: float
    peak_tensor_bytes: int
    operators: tuple[OperatorTime, ...]

    def __str__(self) -> str:
        def line(name: str, runs: object, seconds: float) -> str:
            return f"{name:<34}{runs:>9}{seconds * 1e3:>11.3f}{seconds / self.seconds:>7.0%}"

        lines = [f"{'operator':<34}{'runs':>9}{'ms':>11}{'share':>7}"]
        for row in self.operators:
            lines.append(
                line(row.operator + ("" if row.native else " (NumPy)"), row.runs, row.seconds)
            )
        rest = self.seconds - sum(row.seconds for row in self.operators)
        lines += [line("control flow and scheduling", "", rest), line("total", "", self.seconds)]
        return "\n".join([*lines, f"peak tensor memory: {self.peak_tensor_bytes:,} bytes"])


def collect_times(sites: Iterable[Site]) -> tuple[OperatorTime, ...]:
    """Read the sites' counters and set them back to zero."""
    runs: dict[tuple[str, bool], int] = defaultdict(int)
    nanoseconds: dict[tuple[str, bool], int] = defaultdict(int)
    for site in sites:
        runs[site.name, False] += site.python_calls
        nanoseconds[site.name, False] += site.python_nanoseconds
        site.python_calls = site.python_nanoseconds = 0
        for name, plan in (step for made in list(site.table.plans.values()) for step in made.steps):
            runs[name, True] += int(plan.words[at.CALLS])
            nanoseconds[name, True] += int(plan.words[at.NANOSECONDS])
            plan.words[[at.CALLS, at.NANOSECONDS]] = 0
    rows = [OperatorTime(*key, runs[key], nanoseconds[key] / 1e9) for key in runs if runs[key]]
    return tuple(sorted(rows, key=lambda row: -row.seconds))
