"""Generates Python functions that are full of aliases, jumps and closures, and holds each to
CPython. `python -m fuzzer.python_programs` is the long run.

A program may be refused. It may never give another answer, or change an argument unnoticed.
"""

import argparse
import copy
import linecache
import random
import secrets
from collections import Counter

import numpy as np
from helpers.python_checks import assert_same
from tqdm import tqdm

import relaylite
from relaylite.python.errors import CompileError

HEAD = """
import numpy as np
from dataclasses import dataclass

@dataclass
class Pair:
    x: float
    v: np.ndarray

    def bump(self, k):
        self.x += k
        self.v[0] -= k
        return self.x

@dataclass
class Link:
    v: np.ndarray
    rest: "Link | None"

def weigh(link):
    return 0.0 if link is None else link.v.sum() + 0.5 * weigh(link.rest)

def scale(v, k):
    v *= k
    return v

def pick(flag, a, b):
    if flag:
        return a
    return b

def fill(out, n, x):
    if n <= 0:
        return len(out)
    out.append(x)
    return fill(out, n - 1, x / 2) + 1

def descend(v, n):
    return v if n <= 0 else descend(v + 1 if n % 2 else v, n - 1)
"""

#: For each sort of value, how to make one. A capital in braces asks for another expression, and a
#: small letter for a variable.
EXPRESSIONS = {
    "i": """0 | 1 | 2 | -1 | {i} | {i} | n | ({I} + {I}) | ({I} * {I} % 5) | ({I} // 2) | len({l})
        | len({r}) | len(data) | min({I}, {I}) | abs({I}) | int({B}) | ({I} if {B} else {I})
        | sum(1 for t in {l} if t > {F}) | fill({l}, {I} % 3, {F})""",
    "f": """0 | 0.5 | -1.25 | {f} | {f} | ({F} + {F}) | ({F} * 0.5) | ({F} - {I}) | np.sin({F})
        | {V}[{K}] | {V}.sum() | np.tanh({V} @ {V}) | {m}[{K}, {K}] | {m}[{K}][{K}] | sum({L})
        | ({l}[{I} % len({l0})] if {l0} else 1.0) | max({F}, {F}) | ({F} if {B} else {F}) | {P}.x
        | {d}['a'] | {p}.bump({F}) | weigh({k}) | (0.0 if {o} is None else {o0}[1])
        | (lambda t, u={F}: t * u + {f})({F}) | next((t for t in {l} if t < 0), 2.0)""",
    "b": """True | {I} < {I} | {I} == {I} | {F} > {F} + 0.01 | (not {B}) | ({B} and {B})
        | ({B} or {B}) | 0 <= {I} < 3 | bool({l}) | {o} is None | {I} in (1, 2) | n > 1""",
    "v": """np.zeros(3) | np.ones(3) | {v} | {v} | ({V} + {V}) | ({V} * {F}) | np.tanh({V})
        | {v}.copy() | {v}[::-1] | {m}[{K}] | {m}[:, {K}] | np.tanh({m} @ {V}) | (w * 0.5) | {P}.v
        | {d}['v'] | ({V} if {B} else {V}) | pick({B}, {V}, {V}) | scale({V}, 0.5) | {v}[[2, 0, 1]]
        | ({r}[{I} % len({r0})] if {r0} else np.ones(3)) | np.array([{F}, {F}, 1.0])
        | descend({V}, {I} % 3) | {v}.reshape(3) | sum({r}, np.zeros(3))""",
    "m": "np.eye(3) | {m} | {m}.T | np.outer({V}, {V}) | ({m} * 0.5) | np.stack([{V}, {V}, {V}])",
    "l": """[] | [{F}] | [{F}, {F}] | {l} | list(data) | {l}[1:] | {l}[::-1] | {l}[:{I}] | {l}[:-1]
        | ({l} + {L})[:6] | [0] * ({I} % 4) | [t * {F} for t in {L}] | list({V}) | sorted({l})
        | [t - u for t, u in zip({L}, {L}) if t != u] | pick({B}, {l}, {L})""",
    "r": """[] | [{V}] | [{V}, {V}] | {r} | list({r}) | [{V}] * ({I} % 3) | list({m}) | {r}[1:]
        | [t + 1 for t in {r}] | [np.full(3, t * 1.0) for t in {L}]""",
    "p": "Pair({F}, {V}) | {p} | {p} | ({p} if {B} else {P})",
    "d": "dict(a={F}, v={V}) | {d} | dict({d})",
    "o": "None | {V} | {o} | ({V} if {B} else None)",
    "k": "None | Link({V}, {k}) | {k} | ({k}.rest if {k0} else None)",
}
STATEMENTS = """{i} = {I} % 7 | {i} += 1 | {f} = {F} | {f} += {F} | {v} = {V} | {v} = {V}
    | {m} = {M}
    | {l} = {L} | {r} = {R} | {p} = {P} | {d} = {D} | {o} = {O} | {k} = Link({V}, {k}) | {v} += {V}
    | {v}[{K}] = {F} | {v}[1:] *= 0.5 | {m}[{K}] = {V} | {m}[{K}][{K}] += {F} | {m}[:, {K}] -= {V}
    | {v}[{v0} > 0.3] = 0.25 | {l}.append({F}) | {r}.append({V}) | {l} += [{F}] | {p}.x = {F}
    | {p}.v = {V} | {p}.v += {V} | {d}['a'] += {F} | {d}['v'][{K}] = {F} | {v}, {v} = {V}, {V}
    | {f}, {f} = {F}, {F} | if {l}: {f} = {l0}.pop() | if {r}: {v} = {r0}.pop(0) | {l}.reverse()
    | if {l}: {l0}[{I} % len({l0})] = {F} | if {r}: {r0}[{I} % len({r0})] += {V}
    | if {r}: {r0}[-1][{K}] = {F} | if {r}: {r0}[0] = {V} | if {o} is not None: {o0} += 1.0
    | if {o} is not None: {o0}[{K}] = {F} | if {k}: {k0}.v[{K}] += 1 | if {k}: {k0}.v = {V}
    | np.add.at({v}, [0, 0, 2], {V}) | {l}.insert({I}, {F}) | total += {F} | total += {F}"""
START = {
    "i": "n",
    "f": "w[0]",
    "v": "w + 1.0",
    "m": "np.outer(w, w)",
    "l": "list(data)",
    "r": "[w * t for t in data]",
    "p": "Pair(1.0, w * 2)",
    "d": "{'a': 0.5, 'v': -w}",
    "o": "None",
    "k": "None",
}
SUMMARIES = {
    **dict.fromkeys("if", "{}"),
    "v": "{} @ np.arange(1, 4)",
    "m": "({} * np.arange(9).reshape(3, 3)).sum()",
    "l": "sum(t * (u + 1) for u, t in enumerate({}))",
    "r": "sum(t[0] + u * t[2] for u, t in enumerate({}))",
    "p": "{0}.x + {0}.v.sum()",
    "d": "{0}['a'] + {0}['v'][1]",
    "o": "(0 if {0} is None else {0}.sum())",
    "k": "weigh({})",
}


def _options(text):
    return [" ".join(option.split()) for option in text.split("|")]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sorts = {"i", "f", "v", *self.random.sample("mlrpdok", self.random.randint(1, 3))}
        self.sorts |= {"l"} if "r" in self.sorts else set()
        self.names = [f"{sort}{n}" for sort in sorted(self.sorts) for n in (1, 2)]
        self.count = 0

    def fill(self, text, depth):
        usable = [x for x in _options(text) if self._holes(x) <= self.sorts | {"b", "K"}]
        if depth <= 0:
            usable = [x for x in usable if not any(f"{{{c}}}" in x for c in "IFBVMLRPDO")] or usable
        head, *rest = self.random.choice(usable).split("{")
        last = {}
        for piece in rest:
            hole, tail = piece.split("}", 1)
            if hole == "K":
                found = self.random.choice(["0", "-1", "i1 % 3", "i2 % 3 - 3"])
            elif hole.isupper():
                found = self.fill(EXPRESSIONS[hole.lower()], depth - 1)
            else:  # `{l0}` is the variable that the last `{l}` was.
                found = last[hole[0]] if hole[1:] else f"{hole}{self.random.randint(1, 2)}"
                last[hole[0]] = found
            head += found + tail
        return head

    @staticmethod
    def _holes(option):
        return {
            piece[0] if piece[0] == "K" else piece[0].lower() for piece in option.split("{")[1:]
        }

    def block(self, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(depth, in_loop)
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop):
        roll = self.random.random()
        if depth <= 0 or roll < 0.55:
            return [self.fill(STATEMENTS, 2)]
        self.count += 1
        test, name = self.fill(EXPRESSIONS["b"], 1), f"x{self.count}"
        if roll < 0.66:
            return [
                f"if {test}:",
                *self.block(depth - 1, in_loop),
                "else:",
                *self.block(depth - 1, in_loop),
            ]
        if roll < 0.74:
            jumps = ["break", "continue"] * 2 * in_loop + [f"return total + {self.fill('{F}', 1)}"]
            return [
                f"if {test}:",
                *self.block(depth - 1, in_loop),
                "    " + self.random.choice(jumps),
            ]
        if roll < 0.78:
            cases = [self.block(depth - 1, in_loop) for _ in "ab"]
            heads = "    case (0 | 2, _):", f"    case (_, {name}) if {name} > 0:"
            rows = [
                [head, *("    " + x for x in body)] for head, body in zip(heads, cases, strict=True)
            ]
            return [self.fill("match {I}, {I}:", 1), *rows[0], *rows[1]]
        if roll < 0.82:
            shared = f"    nonlocal total, {', '.join(self.names)}"
            return [
                f"def {name}():",
                shared,
                *self.block(depth - 1, False),
                f"{name}()",
                f"if {test}: {name}()",
            ]
        if roll < 0.86:
            head = [f"{name} = 0", f"while {name} < 3 and {test}:", f"    {name} += 1"]
        else:
            loops = """for {i} in range({I} % 4): | for _ in range(2): | for {f} in {L}:
                | for {v} in {R}: | for {v} in {m}: | for {i}, {f} in enumerate(reversed({l})):
                | for {f} in ({F}, {F}):"""
            head = [
                f"{name} = 0",
                self.fill(loops, 1),
                f"    {name} += 1",
                f"    if {name} > 5: break",
            ]
        otherwise = ["else:", *self.block(0, in_loop)] if self.random.random() < 0.2 else []
        return [*head, *self.block(depth - 1, True), *otherwise]

    def source(self):
        lines = ["total = 0", *(f"{name} = {START[name[0]]}" for name in self.names)]
        if self.random.random() < 0.1:
            lines.append("v2 = w")
        for _ in range(self.random.randint(2, 5)):
            lines += self.statement(2, False)
        read = self.random.sample(self.names, self.random.randint(1, 4))
        lines.append("return total + " + " + ".join(SUMMARIES[x[0]].format(x) for x in read))
        return HEAD + "\ndef main(w, data, n):\n" + "".join(f"    {line}\n" for line in lines)


def function_from(seed):
    source, file = Writer(seed).source(), f"<generated {seed}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    namespace = {"__name__": __name__}
    exec(compile(source, file, "exec"), namespace)
    return namespace["main"], source


def check(seed):
    """Gives what came of it, or raises."""
    main, _ = function_from(seed)
    rng = np.random.default_rng(seed)
    compiled = relaylite.value_and_grad(main, wrt=0) if seed % 3 == 0 else relaylite.compile(main)
    for size, n in ((3, 2), (0, 0), (4, 1), (1, 3)):
        args = rng.normal(size=3), rng.normal(size=size).tolist(), n
        given = copy.deepcopy(args)
        try:
            expected = main(*given)
        except (ArithmeticError, LookupError):
            expected = None
        try:
            found = compiled(*args)
        except CompileError as error:
            assert f"<generated {seed}>:" in str(error) and "^" in str(error)
            assert type(error) is CompileError or expected is None, error
            return "were refused"
        except relaylite.ExecutionError:
            if expected is None:
                continue
            raise
        assert expected is not None, "CPython raises"
        assert_same(args, given, 0)
        np.testing.assert_allclose(found[0] if seed % 3 == 0 else found, expected, 1e-9, 1e-9)
        if seed % 3 == 0:
            _check_slope(main, args, found[1], rng.normal(size=3))
    return "agreed"


def _check_slope(main, args, gradient, toward):
    w, data, n = args
    low, middle, high = (main(w + h * toward, list(data), n) for h in (-1e-6, 0, 1e-6))
    left, right = (middle - low) / 1e-6, (high - middle) / 1e-6
    if abs(left - right) < 1e-3 * (1 + abs(left)):  # It is not at a kink.
        np.testing.assert_allclose(
            gradient @ toward, (left + right) / 2, 1e-3, 1e-4 + 1e-8 * abs(middle)
        )


def check_all(seeds):
    outcomes = Counter()
    for seed in seeds:
        try:
            outcomes[check(seed)] += 1
        except Exception as error:
            error.add_note(f"in program {seed}:\n{function_from(seed)[1].removeprefix(HEAD)}")
            raise
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m fuzzer.python_programs", description=__doc__)
    parser.add_argument("--programs", type=int, default=2000, metavar="N")
    parser.add_argument("--seed", type=int, default=secrets.randbits(32))
    options = parser.parse_args()
    print(f"seed {options.seed}", flush=True)
    every = range(options.seed, options.seed + options.programs)
    for outcome, times in check_all(tqdm(every, disable=None, leave=False)).items():
        print(f"{times:8,} Python programs {outcome}")
