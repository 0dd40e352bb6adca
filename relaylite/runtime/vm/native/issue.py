"""The one seam through which every operator call passes.

A call is answered without work if a known zero allows, run at once if it is cheap and its
operands are ready, and otherwise recorded as a pending tensor for the scheduler. Everything that
can go wrong with its operands is found here, so deferred work fails only for lack of memory.
"""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.execute import compute, run_node
from relaylite.runtime.vm.native.heap import new_node, new_tensor, release, retain
from relaylite.runtime.vm.native.operands import addend_of, is_pending, size_of
from relaylite.runtime.vm.native.primitives import (
    copy_bytes,
    increase,
    load,
    native,
    store,
)
from relaylite.runtime.vm.native.scalars import payload_of, unboxed
from relaylite.runtime.vm.native.schedule import flush

#: Units of WORK that count as one function call towards the next pause.
_WORK_PER_FUEL = 6
#: The NEUTRAL operands of a sum. Those of a difference are the second alone.
_EITHER = 0b11


@native
def _shape_of(machine: int, value: int) -> int:
    if value & 1:
        return load(machine, at.SCALAR_SHAPES + (value & at.MARK_MASK))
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
def _passes_guard(machine: int, plan: int, operands: int) -> int:
    guarded = load(operands, load(plan, at.GUARDED))
    if is_pending(guarded):
        flush(machine)
    store(load(machine, at.ADDRESSES), 0, load(guarded, at.DATA))
    return not load(machine, at.STATUS) and not compute(machine, load(plan, at.GUARD), 0)


@native
def _keep_what_is_read(machine: int, plan: int, operands: int, count: int) -> None:
    """Leave the operands that the kernel takes, in its order."""
    given = load(machine, at.ADDRESSES)
    copy_bytes(given, operands, count * at.WORD)
    for place in range(load(plan, at.READ_COUNT)):
        store(operands, place, retain(load(given, load(load(plan, at.READS), place))))
    for position in range(count):
        release(machine, load(given, position))


@native
def _can_take_addend(term: int, addend: int) -> int:
    """Whether `term + addend` should become one node that accumulates."""
    if not is_pending(term):
        return False
    plan = load(term, at.PLAN)
    if not load(plan, at.ACCUMULATES) or addend_of(term) != at.NOTHING:
        return False
    if load(plan, at.KIND) == at.ROW_PRODUCT and is_pending(addend):
        return False  # waiting for the addend could take the product out of its batch
    return load(plan, at.SPARSE) or load(term, at.REFERENCES) == 1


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
        in_place = load(plan, at.SPARSE) or kind == at.OUTER_PRODUCT or kind == at.VIEW
        increase(machine, at.PENDING_BYTES, 0 if in_place else size_of(node))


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
    return node if load(machine, at.STATUS) else unboxed(machine, node)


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
    count = load(term, at.FIELD_COUNT)
    node = new_node(machine, load(plan, at.RESULT), load(term, at.PLAN), count)
    if node:
        for position in range(at.OPERANDS, at.OPERANDS + count - 1):
            store(node, position, retain(load(term, position)))
        store(node, at.OPERANDS + count - 1, retain(addend))
        _defer(machine, node)
        # The term is about to go, and must not count twice towards the next flush.
        increase(machine, at.PENDING_WORK, -load(load(term, at.PLAN), at.WORK))
    return node


@native
def _short_cut(machine: int, plan: int, operands: int) -> int:
    """The result as a new reference, if it needs no node of the plan's own; else 0."""
    if load(plan, at.KIND) == at.CONSTANT:
        return load(plan, at.RESULT)
    factors, position = load(plan, at.ZERO_IF_ANY), 0
    while factors:
        if factors & 1 and _is_zero(load(operands, position)):
            return load(plan, at.RESULT)
        factors, position = factors >> 1, position + 1
    first, neutral = load(operands, 0), load(plan, at.NEUTRAL)
    if load(plan, at.KIND) == at.VIEW and load(first, at.SHAPE) == load(plan, at.RESULT):
        return retain(first)
    if not neutral:
        return 0
    second = load(operands, 1)
    if neutral == _EITHER and _is_zero(first):
        first, second = second, first
    if _is_zero(second):
        return load(plan, at.RESULT) if _is_zero(first) else _reshaped(machine, plan, first)
    if neutral != _EITHER:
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
    if not plan:
        store(machine, at.STATUS, at.NEEDS_PYTHON)
        return 0
    if _must_flush(machine, count):
        flush(machine)
    for position in range(count):
        value = load(operands, position)
        if value & 1:
            boxed = new_tensor(machine, _shape_of(machine, value))
            if boxed:
                store(load(boxed, at.DATA), 0, payload_of(value))
                store(operands, position, boxed)
    if load(machine, at.STATUS):
        return 0
    if load(plan, at.GUARD) and not _passes_guard(machine, plan, operands):
        # The reference says what is wrong.
        store(machine, at.STATUS, load(machine, at.STATUS) or at.NEEDS_PYTHON)
        return 0
    increase(machine, at.FUEL, -1 - (load(plan, at.WORK) >> _WORK_PER_FUEL))
    if load(plan, at.READS):
        _keep_what_is_read(machine, plan, operands, count)
        count = load(plan, at.READ_COUNT)
    result = _short_cut(machine, plan, operands)
    if result or load(machine, at.STATUS):
        for position in range(count):
            release(machine, load(operands, position))
        # So a scalar is never a known zero, and is the same number to both tiers.
        return result and unboxed(machine, result)
    field_count = max(1, count + load(plan, at.ACCUMULATES))
    node = new_node(machine, load(plan, at.RESULT), plan, field_count)
    if not node:
        return 0
    for position in range(count):
        store(node, at.OPERANDS + position, load(operands, position))
    return _start(machine, node)
