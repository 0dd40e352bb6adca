"""The heap of one call: size-class free lists over blocks that never move, and reference counts.

Blocks come from `malloc` and stay in one list while in use, so that `reset` reclaims whatever a
call left behind, cycles included. Freed blocks are kept for reuse, up to a bound, because fresh
pages cost more than most kernels.
"""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.fetching import LINE, UNCACHED_NODES, fetch_bytes, fetch_lines
from relaylite.runtime.vm.native.primitives import (
    ask_for_huge_pages,
    ask_for_small_pages,
    bit_length,
    calloc,
    clear_bytes,
    exchange,
    free,
    increase,
    load,
    malloc,
    native,
    never_inlined,
    store,
)
from relaylite.runtime.vm.platform import PAGE_BYTES

_CHUNK_BYTES = _HUGE_PAGE = 2 << 20
_FIRST_CHUNK_BYTES = 128 << 10  # a small call may be held, with many like it, and stays small
_MAX_CACHED_BYTES = 64 << 20
_SMALL_OBJECT_WORDS = at.OBJECT_CLASSES - 2
#: Reference cells lie together in slabs, each of which starts with the next, for cycles.py.
CELL_BYTES, SLAB_BYTES = 4 * at.WORD, 16 << 10
_CELL_LIST = at.FREE_OBJECTS  # no object is so small as to need that list
_MAX_RETURNED_BYTES = 8 << 20
#: No C library serves so large a request from memory that it would have to clear.
_ALWAYS_MAPPED_BYTES = 33 << 20


@native
def _size_class(size: int) -> int:
    """One class per cache line up to 16 lines, then eight per doubling."""
    lines = max(1, (size + LINE - 1) >> 6)
    shift = max(0, bit_length(lines - 1) - 4)
    return (shift << 3) + ((lines - 1) >> shift) + 1


@native
def _class_bytes(size_class: int) -> int:
    shift = max(0, (size_class - 9) >> 3)
    return (size_class - (shift << 3)) << (shift + 6)


@native
def trim(machine: int) -> None:
    """Give the cached blocks back to the system."""
    for size_class in range(_size_class(at.SMALL_BYTES) + 1, at.BUFFER_CLASSES):
        block = load(machine, at.FREE_BUFFERS + size_class)
        store(machine, at.FREE_BUFFERS + size_class, 0)
        while block:
            raw, block = load(block, at.BLOCK_RAW), load(block, at.BLOCK_NEXT)
            free(raw)
    store(machine, at.CACHED_BYTES, 0)


@native
def _allocate(size: int, size_class: int) -> int:
    """Without a class, the block is all zeros, and takes memory only where it is touched."""
    # With small pages, a large heap spends much of its time on page faults and TLB misses.
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE and size_class else LINE
    room = size + LINE + alignment
    raw = malloc(room) if size_class else calloc(max(room, _ALWAYS_MAPPED_BYTES))
    if not raw:
        return 0
    block = (raw + LINE + alignment) & -alignment
    if alignment == _HUGE_PAGE:
        ask_for_huge_pages(block, size & -_HUGE_PAGE)
    elif not size_class:  # where huge pages are the default, each row would touch 2 MiB
        ask_for_small_pages(raw & -PAGE_BYTES, room)
    store(block, at.BLOCK_RAW, raw)
    store(block, at.BLOCK_CLASS, size_class)
    store(block, at.BLOCK_BYTES, size)
    return block


@native
def _new_block(machine: int, size: int, untouched: int) -> int:
    never_inlined()
    size_class = _size_class(size)
    size, block = _class_bytes(size_class), 0
    if increase(machine, at.HEAP_BYTES, size) <= load(machine, at.MEMORY_LIMIT):
        block = 0 if untouched else load(machine, at.FREE_BUFFERS + size_class)
        if block:
            store(machine, at.FREE_BUFFERS + size_class, load(block, at.BLOCK_NEXT))
            increase(machine, at.CACHED_BYTES, -size)
        else:
            block = _allocate(size, 0 if untouched else size_class)
    if not block:
        store(machine, at.STATUS, at.OUT_OF_MEMORY)
        return 0
    if load(machine, at.HEAP_BYTES) > load(machine, at.COLLECT_AT_BYTES):
        store(machine, at.FUEL, -1)
    first = load(machine, at.BLOCKS)
    store(block, at.BLOCK_PREVIOUS, 0)
    store(block, at.BLOCK_NEXT, first)
    if first:
        store(first, at.BLOCK_PREVIOUS, block)
    store(machine, at.BLOCKS, block)
    return block


@native
def _detach(machine: int, block: int) -> None:
    """Take a block out of the heap."""
    before, after = load(block, at.BLOCK_PREVIOUS), load(block, at.BLOCK_NEXT)
    if before:
        store(before, at.BLOCK_NEXT, after)
    else:
        store(machine, at.BLOCKS, after)
    if after:
        store(after, at.BLOCK_PREVIOUS, before)
    increase(machine, at.HEAP_BYTES, -load(block, at.BLOCK_BYTES))


@native
def give_away(machine: int, tensor: int, place: int) -> int:
    """Take a large tensor's data out of the heap, if it owns that. Gives the block, or 0, and
    writes it at `place`. The tensor stays readable, and a second mention of it gets 0."""
    if load(tensor, at.REFERENCES) == at.IMMORTAL or load(tensor, at.OPERANDS) != at.NOTHING:
        return 0
    store(tensor, at.REFERENCES, at.IMMORTAL)
    store(place, 0, load(tensor, at.DATA))
    _detach(machine, load(tensor, at.DATA))
    return load(tensor, at.DATA)


@native
def _adopt(machine: int, block: int) -> None:
    """Keep a detached block for reuse, if there is room."""
    never_inlined()
    size_class, size = load(block, at.BLOCK_CLASS), load(block, at.BLOCK_BYTES)
    if not size_class:
        free(load(block, at.BLOCK_RAW))
        return
    if load(machine, at.CACHED_BYTES) + size > _MAX_CACHED_BYTES:
        if not load(machine, at.FREE_BUFFERS + size_class) and size <= _MAX_CACHED_BYTES:
            trim(machine)  # the cache is full of sizes that are no longer in use
        else:
            free(load(block, at.BLOCK_RAW))
            return
    increase(machine, at.CACHED_BYTES, size)
    store(block, at.BLOCK_NEXT, load(machine, at.FREE_BUFFERS + size_class))
    store(machine, at.FREE_BUFFERS + size_class, block)


@native
def give_back(returned: int, block: int) -> None:
    """Leave a block that a result took away for the next call, or free it. Any thread may."""
    if block and load(block, at.BLOCK_CLASS) and load(block, at.BLOCK_BYTES) <= _MAX_RETURNED_BYTES:
        for slot in range(at.RETURNED_SLOTS):
            if block and not load(returned, slot):
                block = exchange(returned, slot, block)
    if block:
        free(load(block, at.BLOCK_RAW))


@native
def prepare(machine: int) -> None:
    """Get ready for a call."""
    for slot in range(at.RETURNED_SLOTS):
        if load(load(machine, at.RETURNED), slot):
            block = exchange(load(machine, at.RETURNED), slot, 0)
            if block:
                _adopt(machine, block)
    limit = load(machine, at.MEMORY_LIMIT)
    store(machine, at.COLLECT_AT_BYTES, min(at.FIRST_COLLECTION_BYTES, limit >> 1))
    store(machine, at.COLLECT_AT_CELLS, at.NEVER)


@native
def _carve(machine: int, chunk: int, size: int) -> int:
    """The next `size` bytes of the chunk that is described at field `chunk`."""
    start = load(machine, chunk + at.CURSOR)
    if start + size > load(machine, chunk + at.END):
        room = (
            _CHUNK_BYTES if load(machine, at.HEAP_BYTES) > _CHUNK_BYTES // 2 else _FIRST_CHUNK_BYTES
        )
        start = _new_block(machine, room, False)
        if not start:
            return 0
        store(machine, chunk + at.END, start + room)
    store(machine, chunk + at.CURSOR, start + size)
    fetch_lines(start + 16 * LINE)
    return start


@native
def _push(machine: int, free_list: int, address: int) -> None:
    """A free piece starts with the next two, so that `_pop` can fetch ahead."""
    first = load(machine, free_list)
    store(address, 0, first)
    store(address, 1, load(first, 0) if first else 0)
    store(machine, free_list, address)


@native
def _pop(machine: int, free_list: int) -> int:
    address = load(machine, free_list)
    if address:
        store(machine, free_list, load(address, 0))
        fetch_lines(load(address, 1))
    return address


@native
def _count_bytes(machine: int, size: int) -> None:
    in_use = increase(machine, at.TENSOR_BYTES, size)
    store(machine, at.PEAK_TENSOR_BYTES, max(in_use, load(machine, at.PEAK_TENSOR_BYTES)))


@native
def new_untouched_buffer(machine: int, size: int) -> int:
    """A large buffer of zeros, whose pages the system provides as they are written."""
    _count_bytes(machine, size)
    return _new_block(machine, size, True)


@native
def new_buffer(machine: int, size: int) -> int:
    """`size` bytes that start on a cache line."""
    _count_bytes(machine, size)
    if size > at.SMALL_BYTES:
        return _new_block(machine, size, False)
    size_class = _size_class(size)
    buffer = _pop(machine, at.FREE_BUFFERS + size_class)
    buffer = buffer or _carve(machine, at.BUFFER_CHUNK, _class_bytes(size_class))
    if load(machine, at.PENDING_COUNT) > UNCACHED_NODES and size <= 16 * LINE:
        following = load(machine, at.FREE_BUFFERS + size_class)
        fetch_bytes(following or buffer + _class_bytes(size_class), size)
    return buffer


@native
def free_buffer(machine: int, buffer: int, size: int) -> None:
    increase(machine, at.TENSOR_BYTES, -size)
    if size > at.SMALL_BYTES:
        _detach(machine, buffer)
        _adopt(machine, buffer)
    else:
        _push(machine, at.FREE_BUFFERS + _size_class(size), buffer)


@native
def _first_field(tag: int) -> int:
    return at.OPERANDS if tag == at.TENSOR_TAG else at.FIELDS


@native
def _object_list(tag: int, pairs: int) -> int:
    """Tensors are recycled apart from records, which would scatter them over a long tape."""
    return at.FREE_OBJECTS + 2 * pairs + (tag == at.TENSOR_TAG)


@native
def _add_slab(machine: int) -> int:
    never_inlined()
    slab = _carve(machine, at.BUFFER_CHUNK, SLAB_BYTES)
    if slab:
        store(slab, 0, load(machine, at.CELL_SLABS))
        store(machine, at.CELL_SLABS, slab)
        for cell in range(slab + SLAB_BYTES - CELL_BYTES, slab, -CELL_BYTES):
            store(cell, at.TAG, 0)
            _push(machine, _CELL_LIST, cell)
    return slab


@native
def _new_cell(machine: int) -> int:
    if not load(machine, _CELL_LIST) and not _add_slab(machine):
        return 0
    if increase(machine, at.CELL_COUNT, 1) == load(machine, at.COLLECT_AT_CELLS):
        store(machine, at.FUEL, -1)
    return _pop(machine, _CELL_LIST)


@native
def new_object(machine: int, tag: int, field_count: int) -> int:
    """An object with one reference. The caller fills in the rest."""
    pairs = (_first_field(tag) + field_count + 1) >> 1
    if tag == at.REF_TAG:
        address = _new_cell(machine)
    elif 2 * pairs > _SMALL_OBJECT_WORDS:
        address = new_buffer(machine, 2 * pairs * at.WORD)
    else:
        address = _pop(machine, _object_list(tag, pairs))
        chunk = at.TENSOR_CHUNK if tag == at.TENSOR_TAG else at.OBJECT_CHUNK
        address = address or _carve(machine, chunk, 2 * pairs * at.WORD)
    if address:
        store(address, at.REFERENCES, 1)
        store(address, at.FIELD_COUNT, field_count)
        store(address, at.TAG, tag)
    return address


@native
def free_object(machine: int, address: int) -> None:
    """Free an object alone, leaving what it refers to."""
    pairs = (_first_field(load(address, at.TAG)) + load(address, at.FIELD_COUNT) + 1) >> 1
    if load(address, at.TAG) == at.REF_TAG:
        store(address, at.TAG, 0)
        increase(machine, at.CELL_COUNT, -1)
        _push(machine, _CELL_LIST, address)
    elif 2 * pairs > _SMALL_OBJECT_WORDS:
        free_buffer(machine, address, 2 * pairs * at.WORD)
    else:
        _push(machine, _object_list(load(address, at.TAG), pairs), address)


@native
def new_node(machine: int, shape: int, plan: int, operand_count: int) -> int:
    """A tensor without data, whose operands are all NOTHING so far."""
    tensor = new_object(machine, at.TENSOR_TAG, operand_count)
    if tensor:
        store(tensor, at.SHAPE, shape)
        store(tensor, at.DATA, 0)
        store(tensor, at.PLAN, plan)
        for position in range(operand_count):
            store(tensor, at.OPERANDS + position, at.NOTHING)
    return tensor


@native
def give_buffer(machine: int, tensor: int) -> int:
    """Allocate a tensor's data, and return its address."""
    data = new_buffer(machine, load(load(tensor, at.SHAPE), at.BYTES))
    store(tensor, at.DATA, data)
    return data


@native
def new_tensor(machine: int, shape: int) -> int:
    """A ready tensor whose data the caller fills in."""
    tensor = new_node(machine, shape, 0, 1)
    return tensor if tensor and give_buffer(machine, tensor) else 0


@native
def retain(value: int) -> int:
    if not value & 1 and load(value, at.REFERENCES) > 0:
        increase(value, at.REFERENCES, 1)
    return value


@native
def _drop_reference(value: int) -> int:
    """Whether that was the last one."""
    if value & 1 or load(value, at.REFERENCES) < 0:
        return False
    return increase(value, at.REFERENCES, -1) == 0


@native
def _destroy(machine: int, dead: int) -> None:
    never_inlined()
    # The objects still to be freed are chained through their reference counts.
    while dead:
        waiting = load(dead, at.REFERENCES)
        tag = load(dead, at.TAG)
        if tag == at.TENSOR_TAG:
            if load(dead, at.PLAN):  # nobody needs it, so it is never computed
                store(load(machine, at.PENDING), load(dead, at.SLOT), 0)
            elif load(dead, at.OPERANDS) == at.NOTHING and load(dead, at.DATA):
                free_buffer(machine, load(dead, at.DATA), load(load(dead, at.SHAPE), at.BYTES))
        first = _first_field(tag)
        for position in range(first, first + load(dead, at.FIELD_COUNT)):
            field = load(dead, position)
            if _drop_reference(field):
                store(field, at.REFERENCES, waiting)
                waiting = field
        free_object(machine, dead)
        dead = waiting


@native
def release(machine: int, value: int) -> None:
    if _drop_reference(value):
        _destroy(machine, value)


@native
def forget_pending(machine: int) -> None:
    store(machine, at.PENDING_COUNT, 0)
    store(machine, at.SOURCE_COUNT, 0)
    store(machine, at.PENDING_PRODUCTS, 0)
    store(machine, at.LAST_GATHERED, 0)
    store(machine, at.PENDING_GUARDS, 0)
    store(machine, at.PENDING_BYTES, 0)
    store(machine, at.PENDING_WORK, 0)
    store(machine, at.SETTLED_BYTES, load(machine, at.TENSOR_BYTES))


@native
def reset(machine: int) -> None:
    """Forget everything that the last call allocated or deferred."""
    while load(machine, at.BLOCKS):
        block = load(machine, at.BLOCKS)
        _detach(machine, block)
        _adopt(machine, block)
    clear_bytes(machine + at.FREE_OBJECTS * at.WORD, at.OBJECT_CLASSES * at.WORD)
    clear_bytes(machine + at.FREE_BUFFERS * at.WORD, (_size_class(at.SMALL_BYTES) + 1) * at.WORD)
    store(machine, at.OBJECT_CHUNK + at.END, 0)
    store(machine, at.TENSOR_CHUNK + at.END, 0)
    store(machine, at.BUFFER_CHUNK + at.END, 0)
    store(machine, at.CELL_SLABS, 0)
    store(machine, at.CELL_COUNT, 0)
    store(machine, at.HEAP_BYTES, 0)
    store(machine, at.TENSOR_BYTES, 0)
    store(machine, at.PEAK_TENSOR_BYTES, 0)
    store(machine, at.BACKWARDS, 0)
    forget_pending(machine)
