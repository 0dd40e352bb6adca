"""Legacy classes that relaylite represents by a value of some other class."""

from typing import Any


class _StandInClass(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        accepts = vars(cls).get("_accepts")  # a user's subclass gets the ordinary test
        return bool(accepts(instance)) if accepts else super().__instancecheck__(instance)


class StandIn(metaclass=_StandInClass):
    """`isinstance` asks the class's static method `_accepts`, and `__new__` builds the value."""

    __slots__ = ()
