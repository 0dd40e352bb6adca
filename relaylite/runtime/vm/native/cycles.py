"""Frees the cycles that a running call can no longer reach.

Only a write to a reference cell can close a cycle, so the cells are where the search starts. It
takes the references that records hold to each other out of their counts. A record that still has
a count is held from outside, by a register or an argument, and all that it reaches is alive. So
no stack is scanned, and the counts need only be exact at a pause.
"""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.heap import CELL_BYTES, SLAB_BYTES, free_object, release
from relaylite.runtime.vm.native.primitives import free, increase, load, malloc, native, store

_SUSPECT = 1 << 62  # in a count


@native
def _is_record(value: int) -> int:
    """Of this call's heap."""
    if value & 1 or load(value, at.REFERENCES) < 0:
        return False
    return load(value, at.TAG) != at.TENSOR_TAG


@native
def _list_suspects(machine: int, suspects: int) -> int:
    """List the cells and the records that they reach, and discount the references among those."""
    count, slab = 0, load(machine, at.CELL_SLABS)
    while slab:
        for cell in range(slab + CELL_BYTES, slab + SLAB_BYTES, CELL_BYTES):
            if load(cell, at.TAG) == at.REF_TAG:
                increase(cell, at.REFERENCES, _SUSPECT)
                store(suspects, count, cell)
                count += 1
        slab = load(slab, 0)
    done = 0
    while done < count:
        record = load(suspects, done)
        for position in range(load(record, at.FIELD_COUNT)):
            field = load(record, at.FIELDS + position)
            if _is_record(field) and increase(field, at.REFERENCES, -1) < _SUSPECT:
                increase(field, at.REFERENCES, _SUSPECT)
                store(suspects, count, field)
                count += 1
        done += 1
    return count


@native
def _clear(root: int, stack: int) -> None:
    """Acquit a record and all that it reaches, and count their references again."""
    increase(root, at.REFERENCES, -_SUSPECT)
    store(stack, 0, root)
    depth = 1
    while depth:
        depth -= 1
        record = load(stack, depth)
        for position in range(load(record, at.FIELD_COUNT)):
            field = load(record, at.FIELDS + position)
            if _is_record(field) and increase(field, at.REFERENCES, 1) >= _SUSPECT:
                increase(field, at.REFERENCES, -_SUSPECT)
                store(stack, depth, field)
                depth += 1


@native
def _free_guilty(machine: int, suspects: int, count: int) -> None:
    guilty = 0
    for number in range(count):
        record = load(suspects, number)
        if load(record, at.REFERENCES) == _SUSPECT:
            for position in range(load(record, at.FIELD_COUNT)):
                if not _is_record(load(record, at.FIELDS + position)):
                    release(machine, load(record, at.FIELDS + position))
            store(suspects, guilty, record)
            guilty += 1
    for number in range(guilty):
        free_object(machine, load(suspects, number))


@native
def collect_if_due(machine: int) -> None:
    heap_bytes, cells = load(machine, at.HEAP_BYTES), load(machine, at.CELL_COUNT)
    if heap_bytes <= load(machine, at.COLLECT_AT_BYTES) and cells < load(
        machine, at.COLLECT_AT_CELLS
    ):
        return
    # Two lists, each with room for every record that the heap could hold. Most is never touched.
    most = heap_bytes // CELL_BYTES
    suspects = malloc(2 * most * at.WORD) if cells else 0
    if suspects:
        count = _list_suspects(machine, suspects)
        for number in range(count):
            if load(load(suspects, number), at.REFERENCES) > _SUSPECT:
                _clear(load(suspects, number), suspects + most * at.WORD)
        _free_guilty(machine, suspects, count)
        free(suspects)
    # The heap keeps its small pieces, so its size would not show the same garbage coming again.
    left = load(machine, at.CELL_COUNT)
    store(machine, at.COLLECT_AT_CELLS, cells + left if left < cells else at.NEVER)
    heap_bytes, limit = load(machine, at.HEAP_BYTES), load(machine, at.MEMORY_LIMIT)
    growth = max(at.FIRST_COLLECTION_BYTES, heap_bytes if left < cells else 3 * heap_bytes)
    store(machine, at.COLLECT_AT_BYTES, heap_bytes + min(growth, (limit - heap_bytes) >> 1))
