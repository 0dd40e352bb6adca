"""Python's operators, truth and subscripts, on values of every class."""

import dataclasses
import numbers
import operator
from collections import OrderedDict
from collections.abc import ItemsView, KeysView
from types import SimpleNamespace
from typing import Any

import numpy as np

from relaylite.ops.shapes import differ
from relaylite.python import arithmetic, indexing, lists, tensors
from relaylite.python.constants import (
    class_name,
    class_of,
    computed,
    constant,
    is_constant,
    special,
)
from relaylite.python.context import Context, scalar
from relaylite.python.errors import NeedsConstant, Raises, Refusal
from relaylite.python.flow import branch, deciding
from relaylite.python.iteration import MOST_COPIES
from relaylite.python.kinds import Number
from relaylite.python.library import arrays, containers, sequences
from relaylite.python.packing import kind_of
from relaylite.python.tensors import integer, is_numeric, tensor, weak
from relaylite.python.text import Text, shown, text
from relaylite.python.values import (
    Box,
    Fields,
    KnownSet,
    Static,
    Tensor,
    Value,
    as_value,
    is_box,
    is_dict,
    is_long_tuple,
    is_none,
    is_tuple,
    new_list,
)

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_JOINED_BY: dict[str, tuple[type, ...]] = {"add": (list,), "or": (dict, OrderedDict)}
#: A list that is repeated to more than this many items is built at run time.
_MOST_REPEATED = 32


def binary(cx: Context, method: str, left: Any, right: Any) -> Value:
    """`method` is the name of the special method less its underscores, such as "add" or "lt"."""
    return deciding(cx, lambda: _binary(cx, method, cx.decided(left), cx.decided(right)))


def _binary(cx: Context, method: str, a: Value, b: Value) -> Any:
    if isinstance(a, Static) and isinstance(b, Static):
        return cx.imported(computed(getattr(operator, f"__{method}__"), a.value, b.value))
    if is_numeric(a) and is_numeric(b):
        return arithmetic.arithmetic(cx, method, a, b)
    reflected = _MIRRORED.get(method, f"r{method}")
    attempts = [(a, method, b), (b, reflected, a)]
    is_overridden = special(b, reflected) not in (None, special(a, reflected))
    if is_overridden and class_of(a) in class_of(b).__mro__:  # A subclass is asked first.
        attempts.reverse()
    for first, name, second in attempts:
        if found := special(first, name):
            result = cx.call(found, first, second)
            if not (isinstance(result, Static) and result.value is NotImplemented):
                return result
    if method == "ne" and (special(a, "eq") or special(b, "eq")):
        return negated(cx, binary(cx, "eq", a, b))
    for array, other in ((a, b), (b, a)):
        is_numpy = is_box(array, np.ndarray) or (
            is_numeric(array) and method != "mul" and not tensor(cx, array).weak
        )
        if is_numpy and (is_tuple(other) or class_of(other) in (list, range)):
            return arithmetic.arithmetic(cx, method, a, b)
    if method in _MIRRORED:
        return _compared(cx, method, a, b)
    if method == "mul" and (is_numeric(a) or is_numeric(b)):
        return _repeated(cx, *((b, a) if is_numeric(a) else (a, b)))
    if (
        method == "add"
        and isinstance(a, Fields)
        and isinstance(b, Fields)
        and is_tuple(a)
        and is_tuple(b)
    ):
        return (*a.items, *b.items)
    if method == "add" and all(is_tuple(x) or is_long_tuple(x) for x in (a, b)):
        return cx.call(tuple, binary(cx, method, cx.call(list, a), cx.call(list, b)))
    if all(class_of(x) in _JOINED_BY.get(method, ()) for x in (a, b)):
        assert isinstance(a, Box)
        return in_place(cx, method, Box(a.cls, cx.read(a)), b)
    if method == "add" and {class_of(a), class_of(b)} <= {str, Text}:
        return text([*shown(cx, a), *shown(cx, b)])
    if method == "mod" and class_of(a) is str:
        return cx.call(str.__mod__, a, b)
    raise Raises(TypeError, f"unsupported operands for {method}: {class_name(a)}, {class_name(b)}")


def _repeated(cx: Context, sequence: Value, times: Value) -> Any:
    if is_tuple(sequence):
        assert isinstance(sequence, Fields)
        return sequence.items * constant(cx, times, "the length of a tuple")
    if not isinstance(sequence, Box) or sequence.cls is not list:
        if class_of(sequence) is str:
            constant(cx, times, "the length of a string")
        raise Raises(TypeError, f"unsupported operands for mul: {class_name(sequence)}, number")
    items, number = lists.known_items(cx, sequence), integer(cx, times)
    most = MOST_COPIES if cx.unrolls else _MOST_REPEATED
    if items is not None and isinstance(number, int) and len(items) * number <= most:
        return list(items * number)
    return cx.call(sequences.repeated, sequence, number)


def _compared(cx: Context, method: str, a: Value, b: Value) -> Any:
    for one, other in ((a, b), (b, a)):
        if is_numeric(one) and isinstance(other, Static):
            if isinstance(other.value, numbers.Number):
                raise Refusal(f"a {class_name(other)} is compared with a number", "use a float")
            if is_box(one, np.ndarray) and method in ("eq", "ne"):
                return cx.call(np.full_like, one, method == "ne", bool)
    if method == "ne":
        return negated(cx, binary(cx, "eq", a, b))
    if Text in (class_of(a), class_of(b)):
        constant(cx, a if isinstance(a, Text) else b, "a string that is compared")
    if class_of(a) is class_of(b) is list and is_long_tuple(a) != is_long_tuple(b):
        cause = "a list is compared with what may be a tuple whose length only the run knows"
        raise NeedsConstant(cause, "convert both with `list`")
    if all(is_tuple(x) or is_long_tuple(x) for x in (a, b)) or class_of(a) is class_of(b) is list:
        if method == "eq":
            return cx.call(sequences.equal, a, b)
        return cx.call(sequences.ordered, a, b, getattr(operator, method))
    cls = class_of(a)
    if cls is class_of(b) and isinstance(a, Box) and not special(a, method):
        owner = next(base for base in cls.__mro__ if f"__{method}__" in vars(base))
        if dataclasses.is_dataclass(owner):
            names = [field.name for field in dataclasses.fields(owner) if field.compare]
            rows = (tuple(cx.call(getattr, x, name) for name in names) for x in (a, b))
            return binary(cx, method, *rows)
    if method != "eq":
        raise Raises(TypeError, f"'{method}' is not supported for {class_name(a)}, {class_name(b)}")
    if is_dict(a) and is_dict(b):
        return cx.call(sequences.equal_dicts, a, b)
    if cls is class_of(b) is SimpleNamespace:
        return cx.call(sequences.equal_dicts, cx.call(vars, a), cx.call(vars, b))
    if {cls, class_of(b)} <= {set, frozenset, KeysView, ItemsView}:
        return cx.call(sequences.equal_sets, a, b)
    if is_constant(cx, a) and is_constant(cx, b):
        return cx.imported(constant(cx, a) == constant(cx, b))
    return identical(cx, a, b)


def identical(cx: Context, left: Value, right: Value) -> Value:
    def decide() -> Any:
        a, b = cx.decided(left), cx.decided(right)
        if isinstance(a, Static) and isinstance(b, Static):
            return a.value is b.value
        if a is b or class_of(a) is not class_of(b):
            return a is b
        if class_of(a) is bool:
            return binary(cx, "eq", a, b)
        if isinstance(a, Box) and isinstance(b, Box):
            are_outside = a.root.owners and b.root.owners
            if b.root not in a.root.neighbours and not are_outside:
                return False
        raise Refusal("whether these are one object is not known", "compare them with `==`")

    return deciding(cx, decide)


def _require_no_growth(cx: Context, target: Tensor, operand: Tensor) -> None:
    """An axis of unknown size may turn out to be 1, and must not be broadcast in place."""
    for axis in range(-min(target.rank, operand.rank), 0):
        if not isinstance(target.shape[axis], int) and operand.shape[axis] != 1:
            own, other = (tensors.int64(tensors.size_at(cx, x, axis)) for x in (target, operand))
            fits = cx.op(
                "logical_or", cx.op("equal", own, other), cx.op("equal", other, tensors.int64(1))
            )
            cx.check(fits, ValueError, "an axis of size {} does not fit one of {}", other, own)


def in_place(cx: Context, method: str, left: Value, right: Value) -> Value:
    """What `left += right` and its like assign."""

    def update() -> Any:
        a = cx.decided(left)
        if isinstance(a, KnownSet):
            cx.generalize(a.site)
        if isinstance(a, Box) and a.cls is np.ndarray:
            old, operand = tensor(cx, a), tensor(cx, right)
            if method != "matmul":
                _require_no_growth(cx, old, operand)
            new = arithmetic.arithmetic(cx, method, old, operand)
            if not np.can_cast(new.dtype, old.dtype, "same_kind"):
                raise Raises(TypeError, f"cannot cast the result from {new.dtype} to {old.dtype}")
            if new.rank != old.rank or any(map(differ, old.shape, new.shape)):
                raise Raises(ValueError, f"a result of shape {new.shape} does not fit {old.shape}")
            new = tensors.cast(cx, new, old.dtype)
            cx.write(a, tensors.claimed(cx, new, old.shape))
        elif is_long_tuple(a):
            return binary(cx, method, a, right)
        elif (class_of(a), method) == (list, "add"):
            cx.call(list.extend, a, right)
        elif (class_of(a), method) == (list, "mul"):
            assert isinstance(a, Box) and isinstance(made := binary(cx, method, a, right), Box)
            cx.write(a, cx.read(made))
        elif is_dict(a) and method == "or":
            cx.call(dict.update, a, right)
        elif found := special(a, f"i{method}"):
            return cx.call(found, a, right)
        else:
            return binary(cx, method, a, right)
        return a

    return deciding(cx, update)


def unary(cx: Context, method: str, operand: Value) -> Value:
    def apply() -> Any:
        x = cx.decided(operand)
        if isinstance(x, Static):
            return computed(getattr(operator, method), x.value)
        if found := special(x, method):
            return cx.call(found, x)
        if not is_numeric(x):
            raise Raises(TypeError, f"bad operand for {method}: {class_name(x)}")
        return arithmetic.unary(cx, method, x)

    return deciding(cx, apply)


def truth(cx: Context, value: Any) -> Value:
    """`bool(value)`."""

    def test() -> Any:
        x = cx.decided(value)
        if isinstance(x, Static):
            return computed(bool, x.value)
        if is_numeric(x):
            held = tensor(cx, x)
            if any(isinstance(size, int) and size != 1 for size in held.shape):
                raise Raises(ValueError, "the truth value of an array is ambiguous: use any or all")
            return weak(tensors.as_bool(cx, tensors.reshaped(cx, held, []) if held.rank else held))
        if isinstance(x, Box) and x.cls is list:
            return _as_python(lists.is_filled(cx, x))
        if found := special(x, "bool"):
            return truth(cx, cx.call(found, x))
        return truth(cx, cx.call(len, x)) if hasattr(class_of(x), "__len__") else True

    return deciding(cx, test)


def _as_python(result: Any) -> Any:
    return weak(result) if isinstance(result, Tensor) else result


def negated(cx: Context, value: Value) -> Value:
    found = truth(cx, value)
    if isinstance(found, Tensor):
        return weak(cx.op("logical_not", found))
    return Static(not constant(cx, found))


def contains(cx: Context, container: Value, item: Value) -> Value:
    def test() -> Any:
        whole = cx.decided(container)
        if isinstance(whole, Fields) and whole.cls is KeysView:
            whole = whole.items[0]
        if found := special(whole, "contains"):
            return truth(cx, cx.call(found, whole, item))
        if is_dict(whole):
            whole = as_value(entries(cx, whole).keys)
        if is_box(whole, np.ndarray):
            return truth(cx, cx.call(np.any, binary(cx, "eq", whole, item)))
        if is_constant(cx, whole) and is_constant(cx, cx.decided(item)):
            return computed(operator.contains, constant(cx, whole), constant(cx, item))
        return cx.call(sequences.contains, whole, item)

    return deciding(cx, test)


# Subscripts


def entries(cx: Context, table: Value) -> Fields:
    content = cx.read(table) if isinstance(table, Box) else table
    assert isinstance(content, Fields)
    return content


def empty_dict(cx: Context, cls: type = dict) -> Value:
    if cx.site in cx.general:
        return cx.call(containers.HashTable if cls is dict else containers.Ordered)
    made = Box(cls, Fields(cls, []))
    made.site = cx.site
    return made


def key_given(cx: Context, key: Value) -> Any:
    found = constant(cx, key, "the key of a dict")
    computed(hash, found)
    return found


def get_item(cx: Context, container: Any, key: Any) -> Value:
    return deciding(cx, lambda: _get_item(cx, cx.decided(container), cx.decided(key)))


def _get_item(cx: Context, whole: Value, key: Value) -> Any:
    if is_box(whole, np.ndarray) or (is_numeric(whole) and not tensor(cx, whole).weak):
        return indexing.get_part(cx, whole, key)
    if found := special(whole, "getitem"):
        return cx.call(found, whole, key)
    if is_dict(whole):
        return _entry(cx, whole, key)
    if isinstance(whole, Static) and isinstance(whole.value, str) and isinstance(key, Tensor):
        whole = as_value(tuple(whole.value))
    if isinstance(whole, Static) and (whole.value is np.r_ or whole.value is np.c_):
        parts = key if is_tuple(key) else (key,)
        return cx.call(np.column_stack if whole.value is np.c_ else arrays.along_first_axis, parts)
    if isinstance(whole, Static):
        return cx.imported(computed(operator.getitem, whole.value, constant(cx, key, "the index")))
    if isinstance(key, Fields) and key.cls is slice:
        if isinstance(whole, Box) and whole.cls is list:
            bounds = (None if is_none(cx.decided(x)) else integer(cx, x) for x in key.items)
            part = lists.get_slice(cx, whole, *bounds)
            return cx.call(tuple, part) if is_long_tuple(whole) else part
        if isinstance(whole, Fields) and is_tuple(whole):
            return whole.items[constant(cx, key, "a slice of a tuple")]
    if class_of(whole) is range:
        return get_item(cx, cx.call(list, whole), key)
    if not is_tuple(whole) and not is_box(whole, list):
        raise Raises(TypeError, f"'{class_name(whole)}' object is not subscriptable")
    index = integer(cx, key)
    items = lists.known_items(cx, whole) if isinstance(whole, Box) else entries(cx, whole).items
    if items and isinstance(index, Tensor):
        kinds = {kind_of(cx, item) for item in items}
        joined = cx.lattice.join_all(kinds) if all(map(is_numeric, items)) else None
        if isinstance(joined, Number) and len({kind.key for kind in kinds}) == 1:
            if is_tuple(whole) or is_constant(cx, whole):
                picked = cx.op("take", tensor(cx, items), index, axis=0, mode="index")
                return weak(picked) if joined.weak else picked
        elif len(kinds) > 1 and cx.could_unroll:
            constant(cx, index)
    return lists.get_item(cx, whole if isinstance(whole, Box) else new_list(items or ()), index)


def _entry(cx: Context, table: Value, key: Value) -> Any:
    content = entries(cx, table)
    if is_constant(cx, key) or isinstance(key, Text) or cx.could_unroll:
        if (found := content.get(name := key_given(cx, key))) is None:
            raise Raises(KeyError, repr(name))
        return found
    return cx.call(sequences.look_up, tuple(zip(content.keys, content.items, strict=True)), key)


def set_item(cx: Context, container: Value, key: Value, item: Value) -> None:
    def store() -> None:
        whole = cx.decided(container)
        if found := special(whole, "setitem"):
            cx.call(found, whole, key, item)
        elif not isinstance(whole, Box) or not (whole.cls in (np.ndarray, list) or is_dict(whole)):
            raise Raises(TypeError, f"'{class_name(whole)}' does not support item assignment")
        elif whole.cls is np.ndarray:
            indexing.set_part(cx, whole, key, item)
        elif is_dict(whole):
            is_known = is_constant(cx, cx.decided(key)) or isinstance(key, Text)
            if not is_known and whole.site is not None and not cx.could_unroll:
                cx.generalize(whole.site)
            cx.write(whole, entries(cx, whole).with_entry(key_given(cx, key), item))
        elif isinstance(part := cx.decided(key), Fields) and part.cls is slice:
            made = cx.call(sequences.spliced, whole, *part.items, item)
            assert isinstance(made, Box)
            cx.write(whole, cx.read(made))
        else:
            lists.set_item(cx, whole, integer(cx, part), item)

    deciding(cx, store)


def delete_item(cx: Context, container: Value, key: Value) -> None:
    def remove() -> None:
        whole = cx.decided(container)
        if found := special(whole, "delitem"):
            cx.call(found, whole, key)
        elif class_of(whole) is list and class_of(cx.decided(key)) is slice:
            set_item(cx, whole, key, new_list())
        else:
            cx.call(cx.call(getattr, whole, "pop"), key)

    deciding(cx, remove)


def both(cx: Context, first: Value, second: Any) -> Value:
    """`first and second()`."""
    known = truth(cx, first)
    is_bool = isinstance(first, Tensor) and first.dtype == "bool"
    return branch(cx, known, second, lambda: _like(first, False) if is_bool else first)


def either(cx: Context, first: Value, second: Any) -> Value:
    """`first or second()`."""
    known = truth(cx, first)
    is_bool = isinstance(first, Tensor) and first.dtype == "bool"
    return branch(cx, known, lambda: _like(first, True) if is_bool else first, second)


def _like(value: Value, flag: bool) -> Tensor:
    return scalar(flag, "bool", isinstance(value, Tensor) and value.weak)
