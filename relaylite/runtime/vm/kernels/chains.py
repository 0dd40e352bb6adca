"""Runs several elementwise kernels, a block at a time, with their temporaries in scratch."""

from typing import NamedTuple

from relaylite.runtime.vm.kernels.simd import Kernel, compiled

BLOCK_ELEMENTS, MAX_CHAIN = 512, 12
_MAX_OPERANDS = 8


class Source(NamedTuple):
    """From 0 up, `origin` is an operand of the chain, and `~n` is the result of step n."""

    origin: int
    item_bytes: int


class Link(NamedTuple):
    kernel: int
    item_bytes: int
    source_count: int
    sources: list[Source]


class Chain(NamedTuple):
    length: int
    links: list[Link]


@compiled
def chain_kernel(kernel: Kernel) -> None:
    """A part is an element."""
    (length, links), addresses = kernel.parameters(Chain), kernel.local_words(_MAX_OPERANDS)
    with kernel.loop(kernel.stop - kernel.first, BLOCK_ELEMENTS) as offset:
        start = kernel.first + offset
        stop = (start + BLOCK_ELEMENTS).at_most(kernel.stop)
        with kernel.loop(length) as number:
            link = kernel.record(Link, links, number)
            with kernel.loop(link.source_count) as position:
                origin, size = kernel.record(Source, link.sources, position)
                block = kernel.scratch + (-1 - origin) * (8 * BLOCK_ELEMENTS) - start * size
                address = (origin < 0).choose(block, kernel.operand(origin.at_least(0)))
                kernel.store(addresses + position * 8, address)
            block = kernel.scratch + number * (8 * BLOCK_ELEMENTS) - start * link.item_bytes
            out = (number + 1 < length).choose(block, kernel.out)
            kernel.call_kernel(link.kernel, out, addresses, 0, start, stop, 0)
