"""Runs the deferred work, in an order that turns many small products into few large ones.

Note [The order of deferred work]
Row products that share a weight form a *group*. Groups that depend on each other, like a
recurrent cell's weights, form a *stage*, and stages run one after another in dependency order.
So a sequence's input projections come first, as one product; then one recurrence runs to its
end while its weights are in cache; and an output layer waits until all its inputs are there.

Within a stage, a product's *level* is one more than that of what it reads, and the products of
one group and level run as one. Every other node runs as soon as its operands allow, in program
order. Without a group, the whole order is the program's.

Take `h = tanh(dense(x, W) + dense(h, U))` over two sentences, a and b, of three and two words,
with `dense(h, V)` after each word. The program asks for one word's work after another. It runs as:

    stage 1, W   level 1   a1 a2 a3 b1 b2      one product of five rows
    stage 2, U   level 1   a1 b1               one of two rows, then their sums and tanhs
                 level 2   a2 b2
                 level 3   a3
    stage 3, V   level 1   a1 a2 a3 b1 b2

An outer product whose only reader adds another to it is *absorbed* and computed by that reader, so
a weight's gradient becomes one product. So are the lookups' gradients between two such, as when a
table is also the output layer.
"""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.execute import run_node
from relaylite.runtime.vm.native.fetching import AHEAD, UNCACHED_NODES, fetch_coming, fetch_lines
from relaylite.runtime.vm.native.heap import forget_pending
from relaylite.runtime.vm.native.operands import addend_of, is_pending, parameter
from relaylite.runtime.vm.native.primitives import (
    bit_count,
    bit_length,
    clear_bytes,
    increase,
    load,
    native,
    store,
)

_ALONE = -1  # in LEADERS: not in a group
_ABSORBED = -2
_END = -1  # of a chain in LINKS
_LEVEL_MASK = (1 << 32) - 1
_SLOTS_AHEAD = 48


@native
def _fetch_if(machine: int, slot: int, kind: int) -> None:
    node = load(load(machine, at.PENDING), slot)
    fetch_lines(node if load(load(machine, at.KINDS), slot) == kind else machine)


@native
def _is_picking(node: int) -> int:
    """Whether a product's weight will be a view of a slice that is not known yet."""
    weight = load(node, at.OPERANDS + 1)
    if not load(weight, at.PLAN) or load(load(weight, at.PLAN), at.KIND) != at.PICK:
        return False
    return load(load(weight, at.OPERANDS), at.REFERENCES) == at.IMMORTAL


@native
def _weight_key(node: int) -> int:
    weight = load(node, at.OPERANDS + 1)
    if _is_picking(node):
        return load(weight, at.OPERANDS)
    return weight if load(weight, at.PLAN) else load(weight, at.DATA)


@native
def _same_weight(one: int, other: int) -> int:
    return (
        _weight_key(one) == _weight_key(other)
        and load(load(one, at.PLAN), at.KERNEL) == load(load(other, at.PLAN), at.KERNEL)
        and parameter(one, at.N) == parameter(other, at.N)
        and parameter(one, at.K) == parameter(other, at.K)
    )


@native
def _find_groups(machine: int, count: int) -> int:
    """Point LEADERS at the first member of each group, and give each leader a bit.

    Returns the number of bits. Groups past the last bit share it, and so share a stage.
    """
    pending, leaders = load(machine, at.PENDING), load(machine, at.LEADERS)
    table, bits = load(machine, at.WEIGHTS), 0
    mask = (2 << bit_length(load(machine, at.PENDING_PRODUCTS))) - 1
    clear_bytes(table, (mask + 1) * at.WORD)
    for slot in range(count):
        node = load(pending, slot)
        _fetch_if(machine, min(slot + _SLOTS_AHEAD, count - 1), at.ROW_PRODUCT)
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
                store(load(machine, at.GROUP_BITS), leader, min(bits, at.MAX_GROUP_BITS - 1))
                store(load(machine, at.MEMBERS), leader, 1)
                store(load(machine, at.PANELS), leader, 0)
                store(load(machine, at.PICKING), leader, _is_picking(node))
                bits += 1
            increase(load(machine, at.MEMBERS), leader, 1)
            store(leaders, slot, leader)
    return min(bits, at.MAX_GROUP_BITS)


@native
def _first_source(machine: int, slot: int) -> int:
    return load(load(machine, at.SOURCES_END), slot - 1) if slot else 0


@native
def _find_stages(machine: int, count: int, bits: int) -> None:
    """Number each group bit's stage from 1, so that no group depends on a later stage."""
    leaders, reaches = load(machine, at.LEADERS), load(machine, at.REACHES)
    groups, ranks = load(machine, at.GROUP_REACHES), load(machine, at.GROUP_RANKS)
    clear_bytes(groups, bits * at.WORD)
    for slot in range(count):
        reach = 0
        for source in range(_first_source(machine, slot), _first_source(machine, slot + 1)):
            reach |= load(reaches, load(load(machine, at.SOURCES), source))
        if load(leaders, slot) >= 0:
            bit = load(load(machine, at.GROUP_BITS), load(leaders, slot))
            reach |= 1 << bit
            store(groups, bit, load(groups, bit) | reach)
        store(reaches, slot, reach)
    for via in range(bits):
        for bit in range(bits):
            if load(groups, bit) >> via & 1:
                store(groups, bit, load(groups, bit) | load(groups, via))
    # Groups that depend on each other reach the same set, and a group reaches more than any
    # other that it depends on. So the size of the set ranks them, and its first owner breaks ties.
    for bit in range(bits):
        reach, first = load(groups, bit), 0
        while load(groups, first) != reach:
            first += 1
        store(ranks, bit, bit_count(reach) * 64 + first)
    for bit in range(bits):
        stage = 1
        for other in range(bits):
            stage += load(ranks, other) < load(ranks, bit)
        store(load(machine, at.GROUP_STAGES), bit, stage)


@native
def _find_levels(machine: int, count: int, bits: int) -> None:
    leaders, levels = load(machine, at.LEADERS), load(machine, at.LEVELS)
    deepest = load(machine, at.STAGE_LEVELS)
    clear_bytes(deepest, (bits + 1) * at.WORD)
    for slot in range(count):
        level = 0
        for source in range(_first_source(machine, slot), _first_source(machine, slot + 1)):
            level = max(level, load(levels, load(load(machine, at.SOURCES), source)))
        if load(leaders, slot) >= 0:
            bit = load(load(machine, at.GROUP_BITS), load(leaders, slot))
            stage = load(load(machine, at.GROUP_STAGES), bit)
            level = max(level, stage << 32) + 1
            store(deepest, stage, max(load(deepest, stage), level & _LEVEL_MASK))
        store(levels, slot, level)


@native
def _sort(machine: int, count: int, bits: int) -> int:
    """Fill ORDER with the nodes to run, sorted by turn, and TURN_ENDS with where each turn ends.
    Returns the number of turns.

    The grouped products at a level take an even turn, and the other nodes take the next.
    """
    pending, turns = load(machine, at.PENDING), load(machine, at.TURNS)
    leaders, places = load(machine, at.LEADERS), load(machine, at.TURN_ENDS)
    stage_starts, turn_count = load(machine, at.STAGE_STARTS), 0
    for stage in range(bits + 1):
        store(stage_starts, stage, turn_count)
        turn_count += 2 * load(load(machine, at.STAGE_LEVELS), stage) + 2
    clear_bytes(places, (turn_count + 1) * at.WORD)
    for slot in range(count):
        if load(pending, slot) and load(leaders, slot) != _ABSORBED:
            level = load(load(machine, at.LEVELS), slot)
            turn = load(stage_starts, level >> 32) + 2 * (level & _LEVEL_MASK)
            turn += load(leaders, slot) == _ALONE
            store(turns, slot, turn)
            increase(places, turn + 1, 1)
    for turn in range(turn_count):
        increase(places, turn + 1, load(places, turn))
    for slot in range(count):
        if load(pending, slot) and load(leaders, slot) != _ABSORBED:
            place = increase(places, load(turns, slot), 1) - 1
            store(load(machine, at.ORDER), place, load(pending, slot))
    return turn_count


@native
def _earlier_in_chain(node: int) -> int:
    """The outer product that one is added to, past any lookups' gradients, if nothing else reads
    these; or else 0."""
    addend = addend_of(node)
    while is_pending(addend) and load(addend, at.REFERENCES) == 1:
        plan = load(addend, at.PLAN)
        if load(plan, at.KIND) == at.OUTER_PRODUCT:
            is_alike = parameter(addend, at.M) == parameter(node, at.M)
            return addend if is_alike and parameter(addend, at.N) == parameter(node, at.N) else 0
        if load(plan, at.KIND) != at.BY_KERNEL or not load(plan, at.SPARSE):
            break
        addend = addend_of(addend)
    return 0


@native
def _absorb(machine: int, count: int) -> None:
    """Mark in LEADERS the nodes that their only reader will compute, and all others as alone.
    LINKS leads from each reader to the one that it absorbed."""
    pending, leaders = load(machine, at.PENDING), load(machine, at.LEADERS)
    chain_rows = load(machine, at.CHAIN_ROWS)
    for slot in range(count):
        node = load(pending, slot)
        _fetch_if(machine, min(slot + _SLOTS_AHEAD, count - 1), at.OUTER_PRODUCT)
        store(leaders, slot, _ALONE)
        store(load(machine, at.LINKS), slot, _END)
        if node and load(load(machine, at.KINDS), slot) == at.OUTER_PRODUCT:
            rows = parameter(node, at.K)
            earlier = _earlier_in_chain(node) if load(machine, at.BATCHING) else 0
            # A longer chain would be no faster, and would keep all its operands alive.
            if earlier and rows + load(chain_rows, load(earlier, at.SLOT)) <= at.BATCH_ROWS:
                rows += load(chain_rows, load(earlier, at.SLOT))
                while node != earlier:
                    reader, node = node, addend_of(node)
                    store(load(machine, at.LINKS), load(reader, at.SLOT), load(node, at.SLOT))
                    store(leaders, load(node, at.SLOT), _ABSORBED)
            store(chain_rows, slot, rows)


@native
def _run_products(machine: int, start: int, end: int) -> None:
    """Run a turn of grouped products, one chain for each group."""
    order, heads = load(machine, at.ORDER), load(machine, at.HEADS)
    leaders, links = load(machine, at.LEADERS), load(machine, at.LINKS)
    for place in range(start, end):
        store(heads, load(leaders, load(load(order, place), at.SLOT)), _END)
    for place in range(end - 1, start - 1, -1):
        slot = load(load(order, place), at.SLOT)
        store(links, slot, load(heads, load(leaders, slot)))
        store(heads, load(leaders, slot), slot)
    # Each turn crosses the weights in the direction opposite to the last, so it starts with the
    # part that is still in cache.
    backwards = 1 - load(machine, at.BACKWARDS)
    store(machine, at.BACKWARDS, backwards)
    for step in range(end - start):
        node = load(order, end - 1 - step if backwards else start + step)
        slot = load(node, at.SLOT)
        if load(heads, load(leaders, slot)) == slot and not load(machine, at.STATUS):
            run_node(machine, node)


@native
def _run_by_turns(machine: int, turn_count: int) -> None:
    """No node in ORDER can die before its turn is over, because its readers come later."""
    order, ends = load(machine, at.ORDER), load(machine, at.TURN_ENDS)
    place, total = 0, load(ends, turn_count)
    for turn in range(turn_count):
        end = load(ends, turn)
        if place < end and not turn & 1:
            _run_products(machine, place, end)
            place = end
        while place < end and not load(machine, at.STATUS):
            if total > max(UNCACHED_NODES, place + 3 * AHEAD):
                fetch_coming(order + place * at.WORD)
            run_node(machine, load(order, place))
            place += 1
        if load(machine, at.STATUS):
            return


@native
def flush(machine: int) -> None:
    """Compute every pending tensor that is still referred to."""
    count, bits = load(machine, at.PENDING_COUNT), 0
    _absorb(machine, count)
    if load(machine, at.BATCHING) and load(machine, at.PENDING_PRODUCTS) > 1:
        bits = _find_groups(machine, count)
    if bits:
        _find_stages(machine, count, bits)
        _find_levels(machine, count, bits)
        _run_by_turns(machine, _sort(machine, count, bits))
    else:
        for slot in range(count):
            node = load(load(machine, at.PENDING), slot)
            is_alone = load(load(machine, at.LEADERS), slot) == _ALONE
            if node and is_alone and not load(machine, at.STATUS):
                run_node(machine, node)
    forget_pending(machine)
