"""Pickles for a cluster, where a script's or a notebook's definitions cannot be imported.

cloudpickle sends those by value, with two effects that would break a model in plain Python. Code
arrives without the text that it is compiled from, so here the text goes along. And each arrival of
a class overwrites the receiver's methods, so here classes go out once, and are named by keys after.
"""

import io
import pickle
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle

from relaylite.python.pickling import reduced_code


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """`key_of` is asked about each class, and gives None for one that is to be sent."""

    def __init__(self, file: io.BytesIO, key_of: Callable[[type], int | None]) -> None:
        super().__init__(file)
        self._key_of = key_of

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return reduced_code(value, {})
        if isinstance(value, type) and (key := self._key_of(value)) is not None:
            return _class_at, (key,)
        return super().reducer_override(value)


def _class_at(key: int) -> type:
    raise pickle.UnpicklingError("only `_Unpickler` knows the classes")


def _dumps(value: Any, key_of: Callable[[type], int | None] = lambda _: None) -> bytes:
    _Pickler(content := io.BytesIO(), key_of).dump(value)
    return content.getvalue()


class _Unpickler(pickle.Unpickler):
    classes: Mapping[int, type]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.classes.__getitem__ if found is _class_at else found


class Message(NamedTuple):
    """A pickled value, which may name any class so far, and perhaps those classes by key."""

    value: bytes
    class_count: int
    classes: bytes | None


class _End:
    def __init__(self) -> None:
        self._classes: dict[int, type] = {}

    def _loads(self, content: bytes) -> Any:
        unpickler = _Unpickler(io.BytesIO(content))
        unpickler.classes = self._classes
        return unpickler.load()


class CallerEnd(_End):
    def pack(self, value: Any, *, with_classes: bool) -> Message:
        """The classes also go along if there is a new one."""

        def key_of(cls: type) -> int:
            self._classes[id(cls)] = cls
            return id(cls)

        before = len(self._classes)
        content = _dumps(value, key_of)
        classes = _dumps(self._classes) if with_classes or len(self._classes) > before else None
        return Message(content, len(self._classes), classes)

    def unpack(self, reply: bytes) -> Any:
        return self._loads(reply)


class WorkerEnd(_End):
    def unpack(self, message: Message) -> Any:
        """None if this end has missed a class."""
        if len(self._classes) < message.class_count:
            if message.classes is None:
                return None
            self._classes = pickle.loads(message.classes)
        return self._loads(message.value)

    def pack(self, reply: Any) -> bytes:
        keys = {cls: key for key, cls in self._classes.items()}
        return _dumps(reply, keys.get)
