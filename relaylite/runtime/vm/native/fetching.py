"""Asks the processor for memory before it is needed. Nothing here changes a result.

A batch's tape and tensors are many times larger than the second cache, and sorted work jumps about
in them. Left alone, each node would wait for its misses one after another.
"""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.primitives import load, native, prefetch

LINE = 64
#: With more nodes than this, their data has left the nearest caches before it is read.
UNCACHED_NODES = 4096
#: How many nodes apart the three stages of `fetch_coming` are
AHEAD = 3
#: Past this many bytes, the processor has noticed the stream by itself.
_MOST_BYTES = 1024


@native
def fetch_lines(start: int) -> None:
    """Two of them, which hold any object's header and first fields. Any word is harmless."""
    prefetch(start)
    prefetch(start + LINE)


@native
def fetch_bytes(start: int, size: int) -> None:
    for offset in range(0, min(size, _MOST_BYTES), LINE):
        prefetch(start + offset)


@native
def fetch_below(record: int) -> None:
    """The first two parts of each of its fields, such as a list's next item and the rest."""
    for position in range(load(record, at.FIELD_COUNT)):
        field = load(record, at.FIELDS + position)
        for part in range(0 if field & 1 else min(2, load(field, at.FIELD_COUNT))):
            fetch_lines(load(field, at.FIELDS + part))


@native
def fetch_coming(nodes: int) -> None:
    """From a list: a distant node, the operands of a nearer one, and the data of a nearer still."""
    fetch_lines(load(nodes, 3 * AHEAD))
    node = load(nodes, 2 * AHEAD)
    for position in range(load(node, at.FIELD_COUNT)):
        fetch_lines(load(node, at.OPERANDS + position))
    node = load(nodes, AHEAD)
    for position in range(load(node, at.FIELD_COUNT)):
        operand = load(node, at.OPERANDS + position)
        if not operand & 1 and not load(operand, at.PLAN) and load(operand, at.REFERENCES) > 0:
            fetch_bytes(load(operand, at.DATA), load(load(operand, at.SHAPE), at.BYTES))


@native
def fetch_products(machine: int, first: int, end: int) -> None:
    """Those chained through LINKS from one slot up to another, and then their factors."""
    if load(machine, at.PENDING_COUNT) <= UNCACHED_NODES:
        return
    pending, links, slot = load(machine, at.PENDING), load(machine, at.LINKS), first
    while slot != end:
        fetch_lines(load(pending, slot))
        slot = load(links, slot)
    while first != end:
        fetch_lines(load(load(pending, first), at.OPERANDS))
        fetch_lines(load(load(pending, first), at.OPERANDS + 1))
        first = load(links, first)
