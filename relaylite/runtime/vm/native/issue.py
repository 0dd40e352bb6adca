"""The one seam through which every operator call passes.

A call is run at once if its operands are ready, and otherwise recorded as a pending tensor for the
scheduler. Its plan has settled all that can go wrong with shapes, and its guards check the values,
so deferred work fails only in a guard or for lack of memory.
"""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.execute import run_node
from relaylite.runtime.vm.native.heap import new_node, new_object, new_tensor, release, retain
from relaylite.runtime.vm.native.operands import (
    PLACE,
    PLACED_FIELDS,
    addend_of,
    compute,
    is_pending,
    is_placed,
    list_addresses,
    parameter,
    size_of,
    take_all,
)
from relaylite.runtime.vm.native.primitives import copy_bytes, increase, load, native, store
from relaylite.runtime.vm.native.scalars import immediate_of, payload_of, unboxed
from relaylite.runtime.vm.native.schedule import flush

#: Units of WORK that count as one function call towards the next pause.
_WORK_PER_FUEL = 6
#: Deferring this many nodes costs more than a batch could save, if its products are small.
_IDLE_NODES, _WORK_PER_NODE = 256, 2048
#: Copying more than this costs more than waiting for a tensor's readers.
_COPIED_BYTES = 4 << 10
#: A running total, such as a bias's gradient, gathers this many terms in one node.
_MOST_TERMS = 17


@native
def _shape_of(machine: int, value: int) -> int:
    if value & 1:
        return load(machine, at.SCALAR_SHAPES + (value & at.MARK_MASK))
    return load(value, at.SHAPE)


@native
def _add_values(machine: int, site: int, operands: int, count: int) -> int:
    """Extend the key by the data that the site's plans depend on. Returns its length, or -1."""
    key, length = load(machine, at.KEY), count
    for number in range(load(site, at.BY_VALUE_COUNT)):
        position = load(load(site, at.BY_VALUE), number)
        value = load(operands, position if position >= 0 else count + position)
        if is_pending(value):
            flush(machine)
        words = 1 if value & 1 else (size_of(value) + at.WORD - 1) >> 3
        if length + words > at.MAX_OPERANDS or load(machine, at.STATUS):
            return -1
        # A first word tells an immediate from data, so that the key's length follows from it.
        store(key, length, value if value & 1 else 0)
        if not value & 1:
            store(key, length + words, 0)
            copy_bytes(key + (length + 1) * at.WORD, load(value, at.DATA), size_of(value))
        length += 1 if value & 1 else 1 + words
    return length


@native
def find_plan(machine: int, site: int, operands: int, count: int) -> int:
    """The site's plan for these operands, or 0. It leaves its key in the machine, for Python.

    The key has a word for each operand: its shape, plus one if it is a known zero.
    """
    key, length = load(machine, at.KEY), count if count < at.MAX_OPERANDS else -1
    table, code = load(site, at.SITE_TABLE), 0
    for position in range(length):
        value = load(operands, position)
        shape = _shape_of(machine, value)
        store(key, position, shape + (shape == value))
        code = code * 33 + shape + (shape == value)
    if load(site, at.BY_VALUE_COUNT) and length >= 0:
        length = _add_values(machine, site, operands, count)
        for position in range(count, length):
            code = code * 33 + load(key, position)
    code = (code ^ code >> 32) * 0x2545F4914F6CDD1D >> 32
    slot = code
    while length >= 0:
        plan = load(table, at.TABLE_SLOTS + (slot & load(table, at.TABLE_MASK)))
        if not plan:
            break
        matched = 0
        while matched < length and load(plan, at.PLAN_KEY + matched) == load(key, matched):
            matched += 1
        if matched == length:
            if not load(plan, at.USED):
                store(plan, at.USED, 1)
            store(machine, at.KEY_LENGTH, -1)
            return plan
        slot += 1
    store(machine, at.KEY_LENGTH, length)
    store(machine, at.KEY_CODE, code)
    return 0


@native
def _is_lone_term(value: int) -> int:
    """Whether it is a few rows that are cheap to add, and dear to compute by themselves."""
    return is_pending(value) and load(load(value, at.PLAN), at.SPARSE) != 0


@native
def _must_flush(machine: int, plan: int, operands: int) -> int:
    count, work = load(machine, at.PENDING_COUNT), load(machine, at.PENDING_WORK)
    sources = load(machine, at.SOURCE_COUNT) + load(plan, at.READ_COUNT)
    if count >= at.MAX_PENDING - 2 or sources >= at.MAX_SOURCES - at.MAX_OPERANDS:
        return True
    # Scalar work after the last product is several times quicker when it need not wait.
    idle = count - load(machine, at.LAST_GATHERED) if load(plan, at.IS_SCALAR) else 0
    held = load(machine, at.TENSOR_BYTES) - load(machine, at.SETTLED_BYTES)
    is_due = (
        count >= at.MAX_PENDING - 64
        or work > at.MAX_PENDING_WORK
        or load(machine, at.PENDING_BYTES) + held > at.MAX_PENDING_BYTES
        or idle > _IDLE_NODES + work // _WORK_PER_NODE
    )
    if is_due and load(plan, at.IS_SUM):
        return not _is_lone_term(load(operands, 0)) and not _is_lone_term(load(operands, 1))
    return is_due


@native
def _defer(machine: int, node: int) -> None:
    plan = load(node, at.PLAN)
    slot = increase(machine, at.PENDING_COUNT, 1) - 1
    store(load(machine, at.PENDING), slot, node)
    store(node, at.SLOT, slot)
    increase(machine, at.PENDING_WORK, load(plan, at.WORK))
    kind = load(plan, at.KIND)
    store(load(machine, at.KINDS), slot, kind)
    sources, end = load(machine, at.SOURCES), load(machine, at.SOURCE_COUNT)
    further = at.OPERANDS + load(node, at.FIELD_COUNT) - load(plan, at.FURTHER_COUNT)
    for field in range(at.OPERANDS, further):
        operand = load(node, field)
        if is_pending(operand):
            store(sources, end, load(operand, at.SLOT))
            end += 1
    store(machine, at.SOURCE_COUNT, end)
    store(load(machine, at.SOURCES_END), slot, end)
    if load(plan, at.IS_KEPT):
        increase(machine, at.PENDING_GUARDS, kind == at.GUARD)
        for position in range(load(plan, at.FURTHER_COUNT)):
            store(load(node, further + position), at.SLOT, slot)
    if load(plan, at.ACCUMULATES) and (kind != at.BY_KERNEL or size_of(node) > at.SMALL_BYTES):
        store(machine, at.LAST_GATHERED, slot)
    # Only batching runs a node earlier than the program would, and so costs memory.
    if increase(machine, at.PENDING_PRODUCTS, kind == at.ROW_PRODUCT):
        increase(machine, at.PENDING_BYTES, load(plan, at.GROWTH))


@native
def _can_take_addend(term: int, addend: int) -> int:
    """Whether `term + addend` should become one node that accumulates."""
    if not is_pending(term) or addend & 1:
        return False
    plan = load(term, at.PLAN)
    if not load(plan, at.ACCUMULATES) or addend_of(term) != at.NOTHING:
        return False
    if load(plan, at.KIND) == at.ROW_PRODUCT and is_pending(addend):
        return False  # waiting for the addend could take the product out of its batch
    return load(plan, at.SPARSE) or load(term, at.REFERENCES) == 1


@native
def _also_wait_for(machine: int, node: int, operand: int) -> None:
    """A node has gained an operand. If that is pending, the node moves to the last slot."""
    if not is_pending(operand):
        return
    slot, end = load(node, at.SLOT), load(machine, at.SOURCE_COUNT)
    if slot + 1 < load(machine, at.PENDING_COUNT):
        store(load(machine, at.SOURCES), end, slot)  # which still lists what it waited for
        store(load(machine, at.PENDING), slot, 0)
        slot, end = increase(machine, at.PENDING_COUNT, 1) - 1, end + 1
        store(load(machine, at.PENDING), slot, node)
        store(load(machine, at.KINDS), slot, load(load(node, at.PLAN), at.KIND))
        store(node, at.SLOT, slot)
    store(load(machine, at.SOURCES), end, load(operand, at.SLOT))
    store(load(machine, at.SOURCES_END), slot, end + 1)
    store(machine, at.SOURCE_COUNT, end + 1)


@native
def _take_over(machine: int, node: int, old: int) -> None:
    """Defer a node in place of one reference to another, whose work must not count twice."""
    _defer(machine, node)
    increase(machine, at.PENDING_WORK, -load(load(old, at.PLAN), at.WORK))
    release(machine, old)


@native
def _copy_of(machine: int, node: int, field_count: int) -> int:
    """A new pending node with the same plan and operands, in place of one reference to `node`."""
    plan = load(node, at.PLAN)
    copy = new_node(machine, load(node, at.SHAPE), plan, field_count)
    if copy:
        for position in range(at.OPERANDS, at.OPERANDS + load(node, at.FIELD_COUNT)):
            store(copy, position, retain(load(node, position)))
        _take_over(machine, copy, node)
    return copy


@native
def _can_take_term(total: int) -> int:
    """Whether it is a small pending sum that nothing else reads, with room for another term."""
    if not is_pending(total) or load(total, at.REFERENCES) > 1:
        return False
    if not load(load(total, at.PLAN), at.IS_SUM) or size_of(total) > at.SMALL_BYTES:
        return False
    return load(total, at.FIELD_COUNT) < _MOST_TERMS or addend_of(total) == at.NOTHING


@native
def _added_to_a_node(machine: int, plan: int, first: int, second: int) -> int:
    """A sum as one of its terms, which takes the other as a last operand; or else 0."""
    node, other = (second, first) if _can_take_addend(second, first) else (first, second)
    if _can_take_addend(node, other):
        if load(node, at.REFERENCES) > 1:
            node = _copy_of(machine, node, load(node, at.FIELD_COUNT))
        place = load(node, at.FIELD_COUNT) - 1 if node else 0
    else:
        node, other = (first, second) if _can_take_term(first) else (second, first)
        if not _can_take_term(node):
            return 0
        if load(node, at.FIELD_COUNT) < _MOST_TERMS:
            node = _copy_of(machine, node, _MOST_TERMS)
        place = 2
        while node and load(node, at.OPERANDS + place) != at.NOTHING:
            place += 1
    if node:
        store(node, at.SHAPE, load(plan, at.RESULT))
        store(node, at.OPERANDS + place, other)
        _also_wait_for(machine, node, other)
    return node


@native
def _is_bare_outer_product(term: int) -> int:
    """Whether it is a pending outer product, with no further operand, that nothing else reads."""
    if not is_pending(term) or load(load(term, at.PLAN), at.KIND) != at.OUTER_PRODUCT:
        return False
    is_bare = addend_of(term) == at.NOTHING and not is_placed(term)
    return is_bare and load(term, at.REFERENCES) == 1


@native
def _placed(machine: int, plan: int, term: int, number: int) -> int:
    """An outer product as a slice of the plan's result, which is zero elsewhere."""
    node = _copy_of(machine, term, PLACED_FIELDS)
    if node:
        store(node, at.SHAPE, load(plan, at.RESULT))
        store(node, at.OPERANDS + PLACE, number)
        _also_wait_for(machine, node, number)
    return node


@native
def _swapped(machine: int, plan: int, term: int) -> int:
    """The transpose of an outer product, as in the gradient of `x @ w.T`, is another."""
    node = new_node(machine, load(plan, at.RESULT), load(load(term, at.PLAN), at.SWAPPED), 3)
    if node:
        store(node, at.OPERANDS, retain(load(term, at.OPERANDS + 1)))
        store(node, at.OPERANDS + 1, retain(load(term, at.OPERANDS)))
        _take_over(machine, node, term)
    return node


@native
def _folded(machine: int, plan: int, operands: int) -> int:
    """The result as a pending node that one of the operands has become; or else 0."""
    first = load(operands, 0)
    if load(plan, at.IS_SUM):
        return _added_to_a_node(machine, plan, first, load(operands, 1))
    if load(plan, at.UNPICKS) and _is_bare_outer_product(first):
        return _placed(machine, plan, first, load(operands, 1))
    if load(plan, at.SWAPS_ROWS) and _is_bare_outer_product(first):
        fits = parameter(first, at.M) == load(plan, at.SWAPS_ROWS)
        if fits and load(load(first, at.PLAN), at.SWAPPED):
            return _swapped(machine, plan, first)
    return 0


@native
def _scalar_at_once(machine: int, plan: int, operands: int, count: int) -> int:
    """A scalar from ready operands needs no node. Gives 0 if it must have one after all."""
    list_addresses(machine, operands, count)
    store(machine, at.SCALAR, 0)
    if compute(machine, plan, machine + at.SCALAR * at.WORD):
        return 0
    word = immediate_of(load(machine, at.SCALAR), load(load(plan, at.RESULT), at.MARK))
    for position in range(count if word else 0):
        release(machine, load(operands, position))
    return word


@native
def _box(machine: int, operands: int, count: int) -> None:
    for position in range(count):
        value = load(operands, position)
        if value & 1:
            boxed = new_tensor(machine, _shape_of(machine, value))
            if boxed:
                store(load(boxed, at.DATA), 0, payload_of(value))
                store(operands, position, boxed)


@native
def _issue_step(machine: int, plan: int, operands: int) -> int:
    """The first result of a plan that is not a composite. The blank tensors for any further
    results follow the operands, and all are consumed."""
    count = load(plan, at.READ_COUNT)
    waits, start = load(plan, at.ACCUMULATES), load(plan, at.STARTS_FROM)  # a sum may follow
    if load(machine, at.PENDING_COUNT) and _must_flush(machine, plan, operands):
        flush(machine)
    if load(plan, at.KIND) != at.BY_KERNEL or start >= 0:
        _box(machine, operands, count)
    if load(machine, at.STATUS):
        return 0
    if load(machine, at.PENDING_COUNT):
        for position in range(count):
            waits |= is_pending(load(operands, position))
        folded = _folded(machine, plan, operands)
        if folded or load(machine, at.STATUS):
            return folded
        if not waits and start >= 0 and load(plan, at.WORK) < size_of(load(operands, start)):
            updated = load(operands, start)  # its other readers may all be pending nodes
            waits = load(updated, at.REFERENCES) > 1 and size_of(updated) > _COPIED_BYTES
    increase(machine, at.FUEL, -1 - (load(plan, at.WORK) >> _WORK_PER_FUEL))
    if load(plan, at.IS_SCALAR) and not waits and not load(machine, at.PROFILING):
        word = _scalar_at_once(machine, plan, operands, count)
        if word:
            return word
    count += load(plan, at.FURTHER_COUNT)
    node = new_node(
        machine, load(plan, at.RESULT), plan, max(1, count + load(plan, at.ACCUMULATES))
    )
    if not node:
        return 0
    for position in range(count):
        store(node, at.OPERANDS + position, load(operands, position))
    increase(node, at.REFERENCES, load(plan, at.IS_KEPT))
    if waits:
        _defer(machine, node)
        return node
    run_node(machine, node)
    return 0 if load(machine, at.STATUS) else unboxed(machine, node)


@native
def _keep(machine: int, register: int, value: int) -> None:
    if register < 0:
        release(machine, value)
    else:
        store(load(machine, at.REGISTERS), register, value)


@native
def _issue_composite(machine: int, composite: int, operands: int, count: int) -> int:
    registers, given = load(machine, at.REGISTERS), load(machine, at.STEP_VALUES)
    for position in range(count):
        store(registers, position, load(operands, position))
    for number in range(load(composite, at.UNREAD_COUNT)):
        release(machine, load(registers, load(load(composite, at.UNREAD), number)))
    step = load(composite, at.STEPS)
    for _ in range(load(composite, at.LENGTH)):
        plan, targets = load(step, at.STEP_PLAN), load(step, at.STEP_TARGETS)
        read = load(plan, at.READ_COUNT)
        take_all(registers, load(step, at.STEP_OPERANDS), read, given)
        for number in range(load(plan, at.FURTHER_COUNT)):
            blank = new_node(machine, load(load(plan, at.FURTHER_RESULTS), number), plan, 1)
            if not blank:
                return 0
            store(given, read + number, retain(blank))
            _keep(machine, load(targets, 1 + number), blank)
        result = _issue_step(machine, plan, given)
        if not result:
            return 0
        _keep(machine, load(targets, 0), result)
        step += at.STEP_WORDS * at.WORD
    count = load(composite, at.OUTPUT_COUNT)
    take_all(registers, load(composite, at.OUTPUTS), count, given)
    # A ready scalar is never a known zero, and so is the same number to both tiers.
    if not load(composite, at.MAKES_TUPLE):
        return unboxed(machine, load(given, 0))
    record = new_object(machine, at.TUPLE_TAG, count)
    for position in range(count if record else 0):
        store(record, at.FIELDS + position, unboxed(machine, load(given, position)))
    return record


@native
def issue(machine: int, plan: int, operands: int, count: int) -> int:
    """Apply a plan to operands, consuming them. With NEEDS_PYTHON they stay where they are."""
    if not plan or load(plan, at.KIND) == at.BY_REFERENCE:
        store(machine, at.STATUS, load(machine, at.STATUS) or at.NEEDS_PYTHON)
        return 0
    if load(plan, at.KIND) == at.COMPOSITE:
        return _issue_composite(machine, load(plan, at.PARAMETERS), operands, count)
    return _issue_step(machine, plan, operands)
