"""Where native code finds a site's plans, and how their number is kept bounded.

A table is an open-addressed array that only ever gains plans, one word at a time, or is replaced
whole. So running calls read it without a lock.

Note [Evicting plans]
Whenever new plans have used up a budget, every table drops those that were not looked up since
the last time. If many of the new plans had been made before, the program's shapes do recur, and
the budget doubles, up to a limit. A call that is running may still be using what was dropped, so
each `Borrower` holds on to it until it can tell.
"""

import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.memory import Block, in_order, load, packed, store
from relaylite.runtime.vm.plans.assembly import Assembled

_FIRST_BUDGET, _LARGEST_BUDGET = 2 << 20, 128 << 20
_MET_SLOTS = 1 << 19


class Key(NamedTuple):
    """What `find_plan` looked for, and its hash."""

    words: tuple[int, ...]
    code: int


class Borrower:
    """A running call. While `borrowed` is a list, whatever is evicted is added to it."""

    borrowed: list[Any] | None = None

    def __init__(self) -> None:
        with _cache.lock:
            _cache.borrowers.add(self)


class PlanTable:
    """`address` is that of the site's record."""

    def __init__(self, by_value: Sequence[int]) -> None:
        self.plans: dict[Key, Assembled] = {}
        self._slots = _NO_SLOTS
        fields = {
            at.SITE_TABLE: self._slots.address,
            at.BY_VALUE_COUNT: len(by_value),
            at.BY_VALUE: list(by_value) or 0,
        }
        self._record = packed(in_order(fields))
        self.address = self._record.address

    def add(self, key: Key, plan: Assembled, sizes: int) -> None:
        """`sizes` is a hash of the operands' sizes, which outlasts their shapes."""
        with _cache.lock:
            if key in self.plans:  # another thread was quicker
                _cache.lend([plan])
                return
            _cache.admit(self, plan, hash((self.address, sizes)))
            self.plans[key] = plan
            if 2 * len(self.plans) > load(self._slots.address, at.TABLE_MASK):
                self._rebuild(self.plans)
            else:
                _insert(self._slots, key, plan)

    def evict(self, everything: bool) -> int:
        """Drop the plans that have gone unused, and return the bytes that the rest take."""
        kept = {}
        for key, plan in self.plans.items():
            if load(plan.block.address, at.USED) and not everything:
                store(plan.block.address, at.USED, 0)
                kept[key] = plan
        if len(kept) < len(self.plans):
            self._rebuild(kept)
        return sum(plan.bytes for plan in kept.values())

    def _rebuild(self, plans: dict[Key, Assembled]) -> None:
        slots = _empty_slots(4 << len(plans).bit_length())
        for key, plan in plans.items():
            _insert(slots, key, plan)
        slots.owners = plans
        old = [self._slots, *(plan for key, plan in self.plans.items() if key not in plans)]
        # Whenever Ctrl-C comes, the table in use is alive, and so are its plans.
        self._record.owners = self._slots, slots
        store(self.address, at.SITE_TABLE, slots.address)
        _cache.lend(old)
        self._slots, self.plans, self._record.owners = slots, plans, ()


def _empty_slots(count: int) -> Block:
    return Block(in_order({at.TABLE_MASK: count - 1, at.TABLE_SLOTS + count - 1: 0}))


_NO_SLOTS = _empty_slots(1)


def _insert(slots: Block, key: Key, plan: Assembled) -> None:
    mask, slot = load(slots.address, at.TABLE_MASK), key.code
    while load(slots.address, at.TABLE_SLOTS + (slot & mask)):
        slot += 1
    store(slots.address, at.TABLE_SLOTS + (slot & mask), plan.block.address)


class _Cache:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.borrowers: weakref.WeakSet[Borrower] = weakref.WeakSet()
        self.tables: weakref.WeakSet[PlanTable] = weakref.WeakSet()
        self.budget = _FIRST_BUDGET
        self.new_bytes = self.repeated_bytes = self.met_count = 0
        self.met = bytearray(_MET_SLOTS)  # by hash: whether such a plan was made before

    def lend(self, evicted: list[Any]) -> None:
        for borrower in self.borrowers:
            if (borrowed := borrower.borrowed) is not None:
                borrowed += evicted

    def admit(self, table: PlanTable, plan: Assembled, code: int) -> None:
        if self.new_bytes > self.budget:
            self._evict()
        self.tables.add(table)
        self.new_bytes += plan.bytes
        self.repeated_bytes += plan.bytes * self.met[code % _MET_SLOTS]
        self.met[code % _MET_SLOTS] = 1
        self.met_count += 1

    def _evict(self) -> None:
        if 4 * self.repeated_bytes > self.new_bytes and self.budget < _LARGEST_BUDGET:
            self.budget *= 2
            return
        if sum(table.evict(False) for table in list(self.tables)) > _LARGEST_BUDGET:
            for table in list(self.tables):
                table.evict(True)
        self.new_bytes = self.repeated_bytes = 0
        if 8 * self.met_count > _MET_SLOTS:
            self.met, self.met_count = bytearray(_MET_SLOTS), 0

    def renew_lock(self) -> None:
        self.lock = threading.RLock()


_cache = _Cache()
if hasattr(os, "register_at_fork"):  # another thread may have been holding it
    os.register_at_fork(after_in_child=_cache.renew_lock)
