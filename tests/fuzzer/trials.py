"""`Trial`: one program under test, and what it takes for two of its results to agree."""

import numpy as np

from fuzzer.values import difference, mapped_floats
from relaylite.formats import save_json
from relaylite.infer import infer_module
from relaylite.ir.errors import ExecutionError
from relaylite.runtime import create_executor


def compiled(mod, kind="reference", **options):
    return create_executor(kind, mod=mod, **options).evaluate()


def outcome(function, arguments):
    """The result of a call, or the fault of the program."""
    try:
        return function(*arguments)
    except ExecutionError as fault:
        return fault


class Trial:
    """The inferred module of a program, and what the reference evaluator makes of its calls."""

    def __init__(self, program):
        self.program = program
        self.mod = infer_module(program.mod)
        self.saved = save_json(self.mod)
        self.reference = compiled(self.mod)
        self.expected = [outcome(self.reference, arguments) for arguments in program.calls]
        self.fails = any(isinstance(result, Exception) for result in self.expected)
        self.rounding = 1e-7 if program.is_narrow else 1e-15
        #: What was checked or could not be, for the totals of a run.
        self.events = []

    def assert_same_as_reference(self, function, what):
        for arguments, expected in zip(self.program.calls, self.expected, strict=True):
            self.assert_agree(outcome(function, arguments), expected, arguments, what)

    def assert_agree(self, actual, expected, arguments, what):
        """Floats may differ by a few hundred roundings, or more if the program magnifies them."""
        if isinstance(actual, Exception) or isinstance(expected, Exception):
            # Of several faults, deferred work may meet another first.
            both = isinstance(actual, Exception) and isinstance(expected, Exception)
            assert both, f"{what}: expected {expected}, got {actual}"
            same = str(actual).splitlines()[0] == str(expected).splitlines()[0]
            self.events.append(f"calls that fail, with {'the same' if same else 'another'} message")
            return
        gap = difference(actual, expected)
        if gap > 300 * self.rounding:
            allowed = min(0.1, 30 * self._sensitivity(arguments, expected))
            assert gap <= allowed, f"{what}: expected {expected}, got {actual}"
            self.events.append("results that agree only as far as rounding lets them")

    def _sensitivity(self, arguments, expected):
        """How far the result moves when the arguments move by a few roundings."""
        rng = np.random.default_rng(0)

        def shaken(a):
            return (a * (1 + 10 * self.rounding * rng.normal(size=a.shape))).astype(a.dtype)

        results = [self.reference(*mapped_floats(shaken, arguments)) for _ in range(4)]
        return max(difference(result, expected) for result in results)
