"""Runs the deferred work, in an order that turns many small products into few large ones.

Note [The order of deferred work]
Row products that share a weight form a *group*. Groups that depend on each other, like a
recurrent cell's weights, form a *stage*, and stages run one after another in dependency order.
So a sequence's input projections come first, as one product; then one recurrence runs to its
end while its weights are in cache; and an output layer waits until all its inputs are there.

Within a stage, a product's *level* is one more than that of what it reads, and the products of
one group and level run as one. Every other node runs as soon as its operands allow, in program
order. Without a group, the whole order is the program's.

An outer product whose only reader adds another to it is *absorbed* and computed by that reader, so
a weight's gradient becomes one product.
"""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.execute import run_node
from relaylite.runtime.vm.native.operands import is_pending, size_of
from relaylite.runtime.vm.native.primitives import (
    bit_count,
    bit_length,
    clear_bytes,
    increase,
    load,
    native,
    prefetch,
    store,
)

_ALONE = -1  # in LEADERS: not in a group
_ABSORBED = -2
_END = -1  # of a chain in LINKS
# The parts of GROUPS. The first three have a word per group bit, the last a word per stage.
_REACH, _RANK, _STAGE, _LEVELS = range(0, 4 * (at.MAX_GROUP_BITS + 1), at.MAX_GROUP_BITS + 1)
_LEVEL_MASK = (1 << 32) - 1
#: With more nodes than this, their data has left the nearest caches before it is read.
_UNCACHED_NODES = 4096
_AHEAD, _PREFETCHED_BYTES = 3, 1024


@native
def _weight_key(node: int) -> int:
    weight = load(node, at.OPERANDS + 1)
    return weight if load(weight, at.PLAN) else load(weight, at.DATA)


@native
def _same_weight(one: int, other: int) -> int:
    plan, other_plan = load(one, at.PLAN), load(other, at.PLAN)
    return (
        _weight_key(one) == _weight_key(other)
        and load(plan, at.KERNEL) == load(other_plan, at.KERNEL)
        and load(plan, at.N) == load(other_plan, at.N)
        and load(plan, at.K) == load(other_plan, at.K)
    )


@native
def _find_groups(machine: int, count: int) -> int:
    """Point LEADERS at the first member of each group, and give each leader a bit in ORDER.

    Returns the number of bits. Groups past the last bit share it, and so share a stage.
    """
    pending, leaders = load(machine, at.PENDING), load(machine, at.LEADERS)
    table, bits = load(machine, at.TABLE), 0
    mask = (2 << bit_length(load(machine, at.PENDING_PRODUCTS))) - 1
    clear_bytes(table, (mask + 1) * at.WORD)
    for slot in range(count):
        node = load(pending, slot)
        if node and load(load(machine, at.KINDS), slot) == at.ROW_PRODUCT:
            place = (_weight_key(node) * 0x2545F4914F6CDD1D >> 32) & mask
            while load(table, place) and not _same_weight(load(table, place), node):
                place = (place + 1) & mask
            if not load(table, place):
                store(table, place, node)
                continue
            leader = load(load(table, place), at.SLOT)
            if load(leaders, leader) == _ALONE:
                store(leaders, leader, leader)
                store(load(machine, at.ORDER), leader, min(bits, at.MAX_GROUP_BITS - 1))
                bits += 1
            store(leaders, slot, leader)
    return min(bits, at.MAX_GROUP_BITS)


@native
def _first_source(machine: int, slot: int) -> int:
    return load(load(machine, at.SOURCES_END), slot - 1) if slot else 0


@native
def _find_stages(machine: int, count: int, bits: int) -> None:
    """Number each group bit's stage from 1, so that no group depends on a later stage."""
    leaders, reaches = load(machine, at.LEADERS), load(machine, at.KEYS)
    groups = load(machine, at.GROUPS)
    clear_bytes(groups, bits * at.WORD)
    for slot in range(count):
        reach = 0
        for source in range(_first_source(machine, slot), _first_source(machine, slot + 1)):
            reach |= load(reaches, load(load(machine, at.SOURCES), source))
        if load(leaders, slot) >= 0:
            bit = load(load(machine, at.ORDER), load(leaders, slot))
            reach |= 1 << bit
            store(groups, _REACH + bit, load(groups, _REACH + bit) | reach)
        store(reaches, slot, reach)
    for via in range(bits):
        for bit in range(bits):
            if load(groups, _REACH + bit) >> via & 1:
                store(groups, _REACH + bit, load(groups, _REACH + bit) | load(groups, _REACH + via))
    # Groups that depend on each other reach the same set, and a group reaches more than any
    # other that it depends on. So the size of the set ranks them, and its first owner breaks ties.
    for bit in range(bits):
        reach, first = load(groups, _REACH + bit), 0
        while load(groups, _REACH + first) != reach:
            first += 1
        store(groups, _RANK + bit, bit_count(reach) * 64 + first)
    for bit in range(bits):
        stage = 1
        for other in range(bits):
            stage += load(groups, _RANK + other) < load(groups, _RANK + bit)
        store(groups, _STAGE + bit, stage)


@native
def _sort(machine: int, count: int, bits: int) -> int:
    """Fill ORDER with the live slots, sorted by stage and level, and return how many.

    Leaves each slot's turn in KEYS: products at a level take one turn, other nodes the next.
    """
    pending, leaders = load(machine, at.PENDING), load(machine, at.LEADERS)
    keys, groups, order = load(machine, at.KEYS), load(machine, at.GROUPS), load(machine, at.ORDER)
    levels, starts = groups + _LEVELS * at.WORD, load(machine, at.TABLE)
    clear_bytes(levels, (bits + 1) * at.WORD)
    for slot in range(count):
        key = 0
        for source in range(_first_source(machine, slot), _first_source(machine, slot + 1)):
            key = max(key, load(keys, load(load(machine, at.SOURCES), source)))
        if load(leaders, slot) >= 0:
            stage = load(groups, _STAGE + load(order, load(leaders, slot)))
            key = max(key, stage << 32) + 1
            store(levels, stage, max(load(levels, stage), key & _LEVEL_MASK))
        store(keys, slot, key)
    turns = 0
    for stage in range(bits + 1):
        stage_turns = 2 * load(levels, stage) + 2
        store(levels, stage, turns)
        turns += stage_turns
    clear_bytes(starts, (turns + 1) * at.WORD)
    for slot in range(count):
        if load(pending, slot):
            key = load(keys, slot)
            turn = load(levels, key >> 32) + 2 * (key & _LEVEL_MASK) + (load(leaders, slot) < 0)
            store(keys, slot, turn)
            increase(starts, turn + 1, 1)
    for turn in range(turns):
        increase(starts, turn + 1, load(starts, turn))
    for slot in range(count):
        if load(pending, slot):
            store(order, increase(starts, load(keys, slot), 1) - 1, slot)
    return load(starts, turns)


@native
def _extends_a_chain(node: int) -> int:
    """Whether an outer product is added to another, which nothing else reads."""
    addend = load(node, at.ADDEND)
    if not is_pending(addend) or load(addend, at.REFERENCES) > 1:
        return False
    plan, other = load(node, at.PLAN), load(addend, at.PLAN)
    return load(other, at.KIND) == at.OUTER_PRODUCT and load(other, at.M) == load(plan, at.M)


@native
def _absorb(machine: int, count: int) -> None:
    """Mark in LEADERS the nodes that their only reader will compute, and all others as alone."""
    pending, leaders = load(machine, at.PENDING), load(machine, at.LEADERS)
    chain_rows = load(machine, at.KEYS)
    for slot in range(count):
        node = load(pending, slot)
        store(leaders, slot, _ALONE)
        store(load(machine, at.LINKS), slot, _END)
        if node and load(load(machine, at.KINDS), slot) == at.OUTER_PRODUCT:
            rows = load(load(node, at.PLAN), at.K)
            if load(machine, at.BATCHING) and _extends_a_chain(node):
                earlier = load(load(node, at.ADDEND), at.SLOT)
                # A longer chain would be no faster, and would keep all its operands alive.
                if rows + load(chain_rows, earlier) <= at.BATCH_ROWS:
                    store(leaders, earlier, _ABSORBED)
                    rows += load(chain_rows, earlier)
            store(chain_rows, slot, rows)


@native
def _look_ahead(machine: int, place: int) -> None:
    """Fetch what is about to run. Sorted work jumps about the heap, and would wait for misses."""
    pending, order = load(machine, at.PENDING), load(machine, at.ORDER)
    distant = load(pending, load(order, place + 3 * _AHEAD))
    prefetch(distant)
    prefetch(distant + at.ADDEND * at.WORD)
    node = load(pending, load(order, place + 2 * _AHEAD))
    for position in range(load(node, at.FIELD_COUNT) if node else 0):
        prefetch(load(node, at.OPERANDS + position))
        prefetch(load(node, at.OPERANDS + position) + at.OPERANDS * at.WORD)
    node = load(pending, load(order, place + _AHEAD))
    for position in range(load(node, at.FIELD_COUNT) if node else 0):
        operand = load(node, at.OPERANDS + position)
        if operand != at.NOTHING and not load(operand, at.PLAN):
            for offset in range(0, min(size_of(operand), _PREFETCHED_BYTES), 64):
                prefetch(load(operand, at.DATA) + offset)


@native
def _run_products(machine: int, start: int, live: int) -> int:
    """Run the turn of grouped products that begins at ORDER[start]. Returns where it ends."""
    order, keys = load(machine, at.ORDER), load(machine, at.KEYS)
    leaders, links = load(machine, at.LEADERS), load(machine, at.LINKS)
    heads = load(machine, at.TABLE)
    turn, end = load(keys, load(order, start)), start
    while end < live and load(keys, load(order, end)) == turn:
        store(heads, load(leaders, load(order, end)), _END)
        end += 1
    for place in range(end - 1, start - 1, -1):
        slot = load(order, place)
        store(links, slot, load(heads, load(leaders, slot)))
        store(heads, load(leaders, slot), slot)
    # Each turn crosses the weights in the direction opposite to the last, so it starts with the
    # part that is still in cache.
    backwards = 1 - load(machine, at.BACKWARDS)
    store(machine, at.BACKWARDS, backwards)
    for step in range(end - start):
        slot = load(order, end - 1 - step if backwards else start + step)
        if load(heads, load(leaders, slot)) == slot and not load(machine, at.STATUS):
            run_node(machine, load(load(machine, at.PENDING), slot))
    return end


@native
def flush(machine: int) -> None:
    """Compute every pending tensor that is still referred to."""
    count, pending = load(machine, at.PENDING_COUNT), load(machine, at.PENDING)
    order, leaders = load(machine, at.ORDER), load(machine, at.LEADERS)
    _absorb(machine, count)
    bits = 0
    if load(machine, at.BATCHING) and load(machine, at.PENDING_PRODUCTS) > 1:
        bits = _find_groups(machine, count)
    if bits:
        _find_stages(machine, count, bits)
        count = _sort(machine, count, bits)
    place = 0
    while place < count and not load(machine, at.STATUS):
        slot = load(order, place) if bits else place
        if load(leaders, slot) >= 0:
            place = _run_products(machine, place, count)
            continue
        if bits and _UNCACHED_NODES < count > place + 3 * _AHEAD:
            _look_ahead(machine, place)
        if load(leaders, slot) == _ALONE and load(pending, slot):
            run_node(machine, load(pending, slot))
        place += 1
    for counter in range(at.PENDING_COUNT, at.SETTLED_BYTES):
        store(machine, counter, 0)
    store(machine, at.SETTLED_BYTES, load(machine, at.TENSOR_BYTES))
