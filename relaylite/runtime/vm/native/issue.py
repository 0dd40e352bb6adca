"""The one seam through which every operator call passes.

A call is answered without work if a known zero allows, run at once if it is cheap and its
operands are ready, and otherwise recorded as a pending tensor for the scheduler. Everything that
can go wrong with its operands is found here, so deferred work fails only for lack of memory.
"""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.execute import run_node
from relaylite.runtime.vm.native.heap import new_node, new_tensor, release, retain
from relaylite.runtime.vm.native.operands import index_at, is_pending, size_of
from relaylite.runtime.vm.native.primitives import (
    increase,
    load,
    load_byte,
    load_int32,
    native,
    store,
)
from relaylite.runtime.vm.native.schedule import flush

#: Units of WORK that count as one function call towards the next pause.
_WORK_PER_FUEL = 6


@native
def _shape_of(machine: int, value: int) -> int:
    if value & 1:
        return load(machine, at.SCALAR_SHAPES + (value >> 3 & 3))
    return load(value, at.SHAPE)


@native
def find_plan(machine: int, site: int, operands: int, count: int) -> int:
    """The site's plan for these operands' shapes, or 0. `Site._remember` is the other half."""
    code = 0
    for position in range(count):
        code += (position + 1) * (_shape_of(machine, load(operands, position)) >> 4)
    for probe in range(at.SITE_PROBES):
        plan = load(site, (code + probe) & (at.SITE_SLOTS - 1))
        if not plan:
            break
        matched = 0
        while matched < count:
            shape = _shape_of(machine, load(operands, matched))
            if load(plan, at.OPERAND_SHAPES + matched) != shape:
                break
            matched += 1
        if matched == count:
            return plan
    return 0


@native
def _is_zero(value: int) -> int:
    return not value & 1 and load(value, at.SHAPE) == value


@native
def _indices_in_range(machine: int, plan: int, indices: int) -> int:
    if is_pending(indices):
        flush(machine)
        if load(machine, at.STATUS):
            return False
    for position in range(load(load(indices, at.SHAPE), at.ELEMENTS)):
        if not 0 <= index_at(plan, load(indices, at.DATA), position) < load(plan, at.MIDDLE):
            return False
    return True


@native
def _can_take_addend(term: int, addend: int) -> int:
    """Whether `term + addend` should become one node that accumulates."""
    if not is_pending(term):
        return False
    plan = load(term, at.PLAN)
    kind = load(plan, at.KIND)
    if kind < at.SCATTER or load(term, at.ADDEND) != at.NOTHING:
        return False
    if kind == at.ROW_PRODUCT and is_pending(addend):
        return False  # waiting for the addend could take the product out of its batch
    # A shared term would be computed twice, which pays only if that is as cheap as adding it.
    cheap = kind == at.SCATTER or (kind == at.OUTER_PRODUCT and load(plan, at.K) == 1)
    return cheap or load(term, at.REFERENCES) == 1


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
    for position in range(load(node, at.FIELD_COUNT)):
        operand = load(node, at.OPERANDS + position)
        if is_pending(operand):
            store(sources, end, load(operand, at.SLOT))
            end += 1
    store(machine, at.SOURCE_COUNT, end)
    store(load(machine, at.SOURCES_END), slot, end)
    # Only batching runs a node earlier than the program would, and so costs memory.
    if increase(machine, at.PENDING_PRODUCTS, kind == at.ROW_PRODUCT):
        accumulates = kind == at.SCATTER or kind == at.OUTER_PRODUCT
        increase(machine, at.PENDING_BYTES, 0 if accumulates or kind == at.VIEW else size_of(node))


@native
def _start(machine: int, node: int) -> int:
    """Run or defer a node whose operands are in place, and return its value."""
    ready = load(load(node, at.PLAN), at.EAGER)
    for position in range(load(node, at.FIELD_COUNT)):
        if is_pending(load(node, at.OPERANDS + position)):
            ready = False
    if not ready:
        _defer(machine, node)
        return node
    run_node(machine, node)
    mark = load(load(node, at.SHAPE), at.MARK)
    if not mark or load(machine, at.STATUS):
        return node
    data = load(node, at.DATA)
    bits = load_byte(data) if mark == at.BOOL_MARK else load_int32(data, 0)
    release(machine, node)
    return bits << 32 | mark


@native
def _reshaped(machine: int, plan: int, tensor: int) -> int:
    if load(tensor, at.SHAPE) == load(plan, at.RESULT):
        return retain(tensor)
    node = new_node(machine, load(plan, at.RESULT), load(plan, at.RESHAPE), 1)
    if not node:
        return 0
    store(node, at.OPERANDS, retain(tensor))
    return _start(machine, node)


@native
def _accumulating(machine: int, plan: int, term: int, addend: int) -> int:
    node = new_node(machine, load(plan, at.RESULT), load(term, at.PLAN), 3)
    if node:
        store(node, at.OPERANDS, retain(load(term, at.OPERANDS)))
        store(node, at.OPERANDS + 1, retain(load(term, at.OPERANDS + 1)))
        store(node, at.ADDEND, retain(addend))
        _defer(machine, node)
        # The term is about to go, and must not count twice towards the next flush.
        increase(machine, at.PENDING_WORK, -load(load(term, at.PLAN), at.WORK))
    return node


@native
def _short_cut(machine: int, plan: int, operands: int) -> int:
    """The result as a new reference, if it needs no node of the plan's own; else 0."""
    if load(plan, at.KIND) == at.CONSTANT:
        return load(plan, at.RESULT)
    rule, first = load(plan, at.ZERO_RULE), load(operands, load(plan, at.IGNORED) == 0)
    if rule == at.NO_RULE:
        return 0
    if rule == at.ZERO_IF_FIRST:
        if _is_zero(first):
            return load(plan, at.RESULT)
        same_shape = load(first, at.SHAPE) == load(plan, at.RESULT)
        return retain(first) if same_shape and load(plan, at.KIND) == at.VIEW else 0
    second = load(operands, 1)
    if rule == at.ZERO_IF_ANY:
        return load(plan, at.RESULT) if _is_zero(first) or _is_zero(second) else 0
    if rule == at.SUM and _is_zero(first):
        first, second = second, first
    if _is_zero(second):
        return load(plan, at.RESULT) if _is_zero(first) else _reshaped(machine, plan, first)
    if rule == at.DIFFERENCE:
        return 0
    if not _can_take_addend(second, first):
        first, second = second, first
    return _accumulating(machine, plan, second, first) if _can_take_addend(second, first) else 0


@native
def _must_flush(machine: int, operand_count: int) -> int:
    held = load(machine, at.TENSOR_BYTES) - load(machine, at.SETTLED_BYTES)
    return (
        load(machine, at.PENDING_COUNT) >= at.MAX_PENDING - 1
        or load(machine, at.SOURCE_COUNT) + operand_count >= at.MAX_SOURCES  # and an addend
        or load(machine, at.PENDING_WORK) > at.MAX_PENDING_WORK
        or load(machine, at.PENDING_BYTES) + held > at.MAX_PENDING_BYTES
    )


@native
def issue(machine: int, plan: int, operands: int, count: int) -> int:
    """Apply a plan to operands, consuming them. With NEEDS_PYTHON they stay where they are."""
    if not plan or load(plan, at.KIND) == at.PYTHON:
        store(machine, at.STATUS, at.NEEDS_PYTHON)
        return 0
    if _must_flush(machine, count):
        flush(machine)
    for position in range(count):
        value = load(operands, position)
        if value & 1:
            boxed = new_tensor(machine, _shape_of(machine, value))
            if boxed:
                store(load(boxed, at.DATA), 0, value >> 32)
                store(operands, position, boxed)
    if load(machine, at.STATUS):
        return 0
    checked = load(plan, at.INDEX_MODE) == at.CHECK
    if checked and not _indices_in_range(machine, plan, load(operands, count - 1)):
        # The reference says what is wrong.
        store(machine, at.STATUS, load(machine, at.STATUS) or at.NEEDS_PYTHON)
        return 0
    increase(machine, at.FUEL, -1 - (load(plan, at.WORK) >> _WORK_PER_FUEL))
    result = _short_cut(machine, plan, operands)
    if result or load(machine, at.STATUS):
        for position in range(count):
            release(machine, load(operands, position))
        return result
    ignored = load(plan, at.IGNORED)
    used = 3 if load(plan, at.KIND) >= at.SCATTER else count - (ignored >= 0)
    node = new_node(machine, load(plan, at.RESULT), plan, used)
    if not node:
        return 0
    place = 0
    for position in range(count):
        if position == ignored:
            release(machine, load(operands, position))
        else:
            store(node, at.OPERANDS + (place ^ load(plan, at.SWAPPED)), load(operands, position))
            place += 1
    return _start(machine, node)
