"""A change that another name can see has Python's result, or is refused at its line."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from helpers.python_checks import agree, from_source

import relaylite

TABLE = np.ones(3)


@dataclass
class Holder:
    v: np.ndarray


def function_of(body):
    lines = "".join(f"    {line}\n" for line in body.split("; "))
    source = f"def f(w, xs, n):\n    a, m = w * 2, np.outer(w, w)\n{lines}"
    return from_source(source, TABLE=TABLE, Holder=Holder)


CALLS = [(np.array([1.0, 2.0, 3.0]), [0.5, 1.5, 2.5][:n], n) for n in (2, 1, 3)]


@pytest.mark.parametrize(
    "body",
    [
        "b = a; b += 1; return a",
        "b = a[1:]; a[2] = 9; b[0] = 7; return a, b",
        "row = m[n - 1]; m *= 2; row[0] = 0; return m, row",
        "t = m.T; t[0, 1] = 5; return m",
        "x = a[0]; a[0] = 9; return x",
        "b = a[[0, 1]]; b[0] = 9; return a",
        "a[1:], a[:-1] = a[:-1], a[1:]; return a",
        "rows = [a] * 2; rows[0][0] = 5; return rows",
        "h = Holder(a); g = h; g.v = g.v + 1; g.v[0] = 0; return h.v, a",
        "d = {'a': a}; e = dict(d); e['a'] += 1; e['a'] = w; return d, a",
        "ys = list(xs); zs = ys; zs.append(1.0); return ys, xs",
        "def bump(v): v += n; bump(a); bump(m[0]); return a, m",
        "for row in m: row /= row.sum(); return m",
        "rows = [a * x for x in xs]; for row in rows: row[0] = n; return rows",
        "rows = [[x] for x in xs]; rows[n - 1].append(4.0); rows[0][0] += 1; return rows",
        "hs = [Holder(a * x) for x in xs]; g, h = hs[0], hs[n - 1]; g.v += 1; h.v *= 2; return hs",
        "b = a + 1; for _ in xs: a[0] = b[1] + 1; a, b = (b, a) if n > 1 else (a, b); return a, b",
        "b = np.array([a * x for x in xs]); b[0] = 1; c = b; c[-1] += 2; return b",
        "b = a * 1 if n > 1 else m * 1; for i in range(n): b[i] = 0; return b",
        "z = np.zeros(()); y = z; y += 1; return z",
        "b = a.flatten(); c = a.astype(float); b[0] = c[1] = 0; return a",
    ],
)
def test_it_has_pythons_result(body):
    agree(function_of(body), *CALLS)


@pytest.mark.parametrize(
    ("body", "culprit", "cause"),
    [
        ("w += 1; return w", "w += 1", "the argument 'w'"),
        ("b = w[1:]; b[0] = 0; return b", "b[0]", "the argument 'w'"),
        ("b = np.asarray(w).ravel(); b *= 2; return b", "b *= 2", "the argument 'w'"),
        ("b = w if w[0] > 0 else a; b[0] = 1; return b", "b[0]", "the argument 'w'"),
        ("xs.append(1.0); return xs", "xs.append(1.0)", "the argument 'xs'"),
        ("TABLE[0] = 2; return a", "TABLE[0]", "outside the compiled function"),
        ("global TABLE; TABLE = a; return a", "TABLE", "the global 'TABLE'"),
        ("b = a if w[0] > 0 else w * 1; b[0] = 1; return a", "b[0]", "another name"),
        ("flat = m.reshape(-1); flat[0] = 1; return m", "flat[0]", "another name"),
        (
            "ys = []; while a[0] < 9: ys.append(a), np.add.at(a, 0, 1); return ys",
            "np.add.at(a, 0, 1)",
            "another name",
        ),
        ("rows = [a] * int(w[1]); rows[0][0] = 5; return rows", "rows[0][0]", "another name"),
        ("fs = [lambda: i for i in range(int(w[1]))]; return [g() for g in fs]", "i", "default"),
    ],
)
def test_it_is_refused_with_the_line_a_caret_and_a_way_round(body, culprit, cause):
    with pytest.raises(relaylite.DiagnosticError, match=cause) as raised:
        relaylite.compile(function_of(body))(*CALLS[0])
    first, line, caret, *_, remedy = str(raised.value).splitlines()
    assert re.match(r"<cell \d+>:\d+: ", first) and remedy.endswith(".")
    assert line[caret.index("^") : len(caret)] == culprit
    assert TABLE.tolist() == [1, 1, 1]


def test_a_result_is_the_callers_own():
    w = np.ones(3)
    compiled = relaylite.compile(lambda w: (w * 1, TABLE))
    for result in compiled(w):
        result += 1
    assert w.tolist() == TABLE.tolist() == compiled(w)[1].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("try: return a; except ValueError: return w", "`try` is not supported"),
        ("return np.linalg.eigvals(m)", "numpy.eigvals is not supported"),
        ("return a + np.random.rand()", "np.random.default_rng"),
        ("return np.sum(a, where=a > 0)", "unexpected keyword argument 'where'"),
        ("return m.sum(int(w[0]))", "an axis has to be known"),
        ("return a * 1j", "complex"),
        ("return lambda: a", "function cannot be returned"),
        ("return m @ a[1:]", r"ValueError: matmul: shapes \(3, 3\) and \(2,?\)"),
    ],
)
def test_other_refusals(body, cause):
    with pytest.raises(relaylite.DiagnosticError, match=cause):
        relaylite.compile(function_of(body))(*CALLS[0])
