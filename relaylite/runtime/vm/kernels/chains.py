"""The kernel that runs several others as one, with their temporaries in scratch."""

from typing import NamedTuple

from relaylite.runtime.vm.kernels.simd import Kernel, Value, compiled

BLOCK_ELEMENTS = 512
MAX_PLACES = 24
#: Bases of a Place, beside the positions of the chain's operands and further results
IN_RESULT, IN_SCRATCH = -1, -2


class Place(NamedTuple):
    base: int
    offset: int
    #: For a temporary that holds one block at a time, the bytes in an element
    slide: int = 0


class Link(NamedTuple):
    kernel: int
    parameters: tuple[object, ...]
    parts: int
    place_count: int
    places: list[Place]  # its `out`, then its operands


class Chain(NamedTuple):
    length: int
    links: list[Link]
    temporary_bytes: int


def _run_links(kernel: Kernel, block: tuple[Value, Value] | None) -> None:
    chain, addresses = kernel.parameters(Chain), kernel.local_words(MAX_PLACES)
    with kernel.loop(chain.length) as number:
        link = kernel.record(Link, chain.links, number)
        with kernel.loop(link.place_count) as position:
            base, offset, slide = kernel.record(Place, link.places, position)
            own = base.compare("==", IN_RESULT).choose(kernel.out, kernel.scratch)
            address = (base < 0).choose(own, kernel.operand(base.at_least(0))) + offset
            kernel.store(addresses + position * 8, address - block[0] * slide if block else address)
        out, scratch = kernel.load(addresses, "int64"), kernel.scratch + chain.temporary_bytes
        first, stop = block or (0, link.parts)
        kernel.call_kernel(link.kernel, out, addresses + 8, link.parameters, first, stop, scratch)


@compiled
def whole_links(kernel: Kernel) -> None:
    """Each link runs to its end. There is one part."""
    _run_links(kernel, None)


@compiled
def links_by_blocks(kernel: Kernel) -> None:
    """Flat links take turns on each block, so that large tensors make one trip through memory."""
    with kernel.loop(kernel.stop - kernel.first, BLOCK_ELEMENTS) as offset:
        start = kernel.first + offset
        _run_links(kernel, (start, (start + BLOCK_ELEMENTS).at_most(kernel.stop)))


@compiled
def copy_bytes(kernel: Kernel) -> None:
    """A part is a byte."""
    first = kernel.first
    kernel.copy_bytes(kernel.out + first, kernel.operand(0) + first, kernel.stop - first)


@compiled
def clear_bytes(kernel: Kernel) -> None:
    """A part is a byte."""
    kernel.clear_bytes(kernel.out + kernel.first, kernel.stop - kernel.first)
