"""A short cut from lists and `Data` straight to the VM's layout.

Converting them to executor values first costs as much again, and leaves millions of objects for
the cycle collector to scan. Whatever is unusual or wrong is left to that longer way, which also
words the errors.
"""

from typing import Any

import numpy as np

from relaylite.api.conversion import Converter
from relaylite.api.data import Data, Frozen
from relaylite.ir.errors import ArgumentError
from relaylite.ir.traversal import collector_paused
from relaylite.ir.types import GlobalTypeVar, TensorType, Type, TypeCall
from relaylite.runtime.values import ADT
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.boundary.flattening import Flattener, is_plain_data

_MAX_DEPTH = 16
_MET_TWICE = "met twice, so it may contain itself"


def packed(value: Any, declared: Type, converter: Converter) -> ADT | None:
    """A stand-in for `value` that only the VM can read, or None if it has to be converted."""
    if not isinstance(value, Data | list | Frozen) or not isinstance(
        declared, TypeCall | GlobalTypeVar
    ):
        return None
    if not is_plain_data(declared):
        return None
    stand_in = ADT(0, ())
    try:
        with collector_paused():
            stand_in._flattened = _Packer(converter).layout_of(value, declared)
    except ArgumentError:
        return None
    return stand_in


class _Packer(Flattener):
    """`depth` counts the frozen values around this one. Inside any, there can be no cycle."""

    def __init__(self, converter: Converter, depth: int = 0) -> None:
        super().__init__(1)
        self._converter, self._depth = converter, depth

    def _tensor_value(self, slot: int, value: Any, declared: TensorType, where: str) -> None:
        plain = value.item() if isinstance(value, np.generic) else value
        super()._tensor_value(slot, plain, declared, where)

    def _record(self, slot: int, key: tuple[int, int], tag: int, fields: Any, types: Any) -> bool:
        is_new = Flattener._record(self, slot, key, tag, fields, types)
        if not (is_new or self._depth) and any(isinstance(x, Data | list | tuple) for x in fields):
            raise ArgumentError(_MET_TWICE)
        return is_new

    def _constructed_value(self, slot: int, value: Any, declared: Type, where: str) -> None:
        if isinstance(value, Data):
            case, types = self._converter.data_type(declared).cases.get(value.name, (None, ()))
            if case is None or len(types) != len(value._fields):
                raise ArgumentError("no such constructor")
            self._record(slot, (id(value), id(declared)), case.tag, value._fields, types)
        elif type(value) is list:
            self._list(slot, value, declared)
        elif isinstance(value, Frozen):
            self._frozen(slot, value, declared)
        else:
            super()._constructed_value(slot, value, declared, where)

    def _list(self, slot: int, items: list[Any], declared: Type) -> None:
        adt, words = self._converter.data_type(declared), self.words
        if adt.as_list is None:
            raise ArgumentError("not a list type")
        cons, nil = adt.as_list
        item_type = adt.cases[cons.name_hint][1][0]
        if items:
            # The first cell stands for the list, with room for its tail.
            key, first = (id(items), id(declared)), len(words)
            if not self._record(slot, key, cons.tag, items[:1], (item_type,)):
                if not self._depth:
                    raise ArgumentError(_MET_TWICE)
                return
            words[first + at.FIELD_COUNT] = 2
            words.append(0)
            for item in items[1:]:
                self._point(len(words) - 1, len(words) * at.WORD)
                self._waiting.append((item, item_type, len(words) + at.FIELDS))
                words += at.IMMORTAL, 2, cons.tag, 0, 0
            slot = len(words) - 1
        self._record(slot, (id(nil), id(declared)), nil.tag, (), ())

    def _frozen(self, slot: int, value: Frozen, declared: Type) -> None:
        kept = value._packed
        if kept is None or kept[0] is not declared:
            if self._depth == _MAX_DEPTH:
                raise ArgumentError("too deep for Python's stack")
            packer = _Packer(self._converter, self._depth + 1)
            kept = value._packed = packer.layout_of(value._value, declared)
        self._owners.append(kept[1])
        self.words[slot] = kept[2]
