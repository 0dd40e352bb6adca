"""Rewrites the last section of supported.md from the vocabulary's table."""

import textwrap
from pathlib import Path

import relaylite.python.calls  # noqa: F401 (it adds the entries for relaylite itself)
from relaylite.python import vocabulary

PAGE = Path(__file__).with_name("supported.md")
MARK = "<!-- From here on, written by docs/write_supported.py. -->\n"
INTRODUCTION = """
Besides these, any function of `math`, `itertools`, NumPy or SciPy, and any method of a string, can
be called on constants. A call with an argument that is not supported is refused, with a list of
those that are. `np.r_` and `np.c_` work too.
"""
FULL_NAMES = {"special": "scipy.special", "linalg": "scipy.linalg", "stats": "scipy.stats"}


def page():
    groups = {}
    for entry in vocabulary.entries():
        first, _, rest = entry.name.partition(".")
        owner, name = (FULL_NAMES.get(first, first), rest) if rest else ("builtins", first)
        if owner == "np" and name.startswith("linalg."):
            owner, name = "np.linalg", name.removeprefix("linalg.")
        if not name.startswith("_"):
            groups.setdefault(owner, set()).add(name)
    lines = [PAGE.read_text("utf-8").partition(MARK)[0] + MARK + INTRODUCTION]
    for owner in sorted(groups, key=str.lower):
        names = ", ".join(f"`{name}`" for name in sorted(groups[owner], key=str.lower))
        lines.append(textwrap.fill(f"- **{owner}**: {names}", 100, subsequent_indent="  "))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
