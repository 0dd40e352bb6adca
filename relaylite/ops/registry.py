"""Defining operators, and asking one for its type, its value or its gradient.

A built-in operator's rules all take the call's operands by position and its attributes by name:

    type_rule(*operand types, **attributes)      -> the result's type
    reference(*arrays, **attributes)             -> the result
    gradient(dy, y, *operands, **attributes)     -> a contribution, or None, per operand

`evaluate` runs the type rule on the actual shapes first. So a check that typing had to skip for
an `Any` dimension happens at run time, and a reference may trust its operands' shapes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import lru_cache
from typing import Any, TypeVar, cast

import numpy as np

from relaylite.ir.attrs import Attrs, Schema
from relaylite.ir.dims import is_static
from relaylite.ir.dtypes import RUNNABLE_DTYPES, is_float, is_integer
from relaylite.ir.errors import OperandError, RelayError
from relaylite.ir.expr import Call, Expr, as_expr
from relaylite.ir.facts import Facts, Fails, Movement
from relaylite.ir.op import GRADIENT, STATEFUL, Op
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import TensorType, TupleType, Type, is_float_tensor
from relaylite.ops.limiting import with_room
from relaylite.ops.released_names import RELEASED_NAMES
from relaylite.ops.widening import narrowed, widened

Contributions = Sequence[Expr | None]
_Builder = TypeVar("_Builder", bound=Callable[..., Any])

_PATTERN = "TOpPattern"
#: Below the default level of 10, so that a user's registration replaces the built-in one.
_BUILT_IN_LEVEL = 5
_OPERAND_KINDS = {"(": "Tuple", "[": "Tensors"}

#: The operators that `defop` made, by name.
BUILT_IN: dict[str, Op] = {}
#: The built-in operators that take a function, and that a pass expands before anything runs.
OF_FUNCTIONS: dict[str, Op] = {}
#: The names of the built-in operators through which a gradient flows. The others count as constant.
DIFFERENTIABLE: set[str] = set()


class OpPattern(IntEnum):
    """How an operator's result depends on the elements of its operands."""

    ELEMWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    COMM_REDUCE = 3
    OUT_ELEMWISE_FUSABLE = 4
    TUPLE = 7
    OPAQUE = 8


def defop(
    name: str,
    description: str,
    *,
    operands: str,
    level: int,
    type_rule: Callable[..., Type],
    reference: Callable[..., Any],
    gradient: Callable[..., Contributions] | None,
    pattern: OpPattern = OpPattern.INJECTIVE,
    schema: Schema | None = None,
    operand_rule: Callable[..., Sequence[Type | None]] | None = None,
    stateful: bool = False,
    **facts: Any,
) -> Op:
    """Register a built-in operator.

    `operands` lists their names. One in parentheses is a tuple of tensors, and its type reaches
    the type rule as a list; one in brackets is a tensor or nested tuples of them. A `gradient` of
    None says that nothing flows back to any operand. `facts` are the fields of `Facts`.
    """
    op = BUILT_IN[name] = Op(name, description)
    for operand in operands.split():
        op.add_argument(operand.strip("()[]"), _OPERAND_KINDS.get(operand[0], "Tensor"), "")
    op.num_inputs = len(op.arguments)
    op.support_level = level
    op.schema = schema
    op.attrs_type_key = schema.type_key if schema else ""
    op.reference = reference
    op.facts = _facts([argument.name for argument in op.arguments], **facts)
    op.type_rule = lambda types, attrs: type_rule(*_unpacked(op, types), **attributes(op, attrs))
    if operand_rule is not None:
        op.operand_rule = lambda types, attrs: operand_rule(
            *(known if isinstance(known, TensorType) else None for known in types),
            **attributes(op, attrs),
        )

    def gradient_rule(call: Call, dy: Expr) -> Contributions:
        if gradient is None:
            return [None] * len(call.args)
        given = attributes(op, call.attrs)
        if op.facts.widens:
            wide = gradient(
                widened(dy, call.checked_type), *map(widened, (call, *call.args)), **given
            )
            contributions: Contributions = [
                None if dx is None else narrowed(dx, x.checked_type)
                for dx, x in zip(wide, call.args, strict=True)
            ]
        else:
            contributions = gradient(dy, call, *call.args, **given)
        return contributions if pattern == OpPattern.ELEMWISE else _retyped(contributions, call)

    if gradient is not None:
        DIFFERENTIABLE.add(name)
    op.set_attr(GRADIENT, gradient_rule, _BUILT_IN_LEVEL)
    op.set_attr(_PATTERN, pattern, _BUILT_IN_LEVEL)
    op.set_attr(STATEFUL, stateful, _BUILT_IN_LEVEL)
    return op


def _facts(
    names: list[str], shape_only: str = "", sizing: str = "", linear: str = "", **rest: Any
) -> Facts:
    """The facts given to `defop`, with positions for names, and with those that they imply."""

    def positions(listed: list[str]) -> tuple[int, ...]:
        return tuple(map(names.index, listed))

    unread, sizes = positions(shape_only.split()), positions(sizing.split())
    groups = tuple(positions(group.split("+")) for group in linear.split())
    movement = rest.get("movement", Movement.NONE)
    if movement or rest.get("converts"):
        groups = (tuple(n for n in range(len(names)) if n not in unread + sizes),)
    is_map = len(names) == 1 and "formula" in rest
    if "shaped_like" in rest:
        rest["shaped_like"] = names.index(rest["shaped_like"])
    implied: dict[str, Any] = {
        "fails": Fails.ON_VALUES if sizes else Fails.NEVER if is_map else Fails.ON_SIZES,
        "idle_on_same_type": movement >= Movement.RESHAPE,
    }
    return Facts(shape_only=unread, sizing=sizes, linear=groups, **(implied | rest))


def may_fail(op: Op, operand_types: Sequence[Type | None]) -> bool:
    """Whether a well-typed call can raise, other than for lack of memory."""
    tensors = [
        part
        for known in operand_types
        for part in (known.fields if isinstance(known, TupleType) else [known])
    ]
    if op.facts.fails in (Fails.NEVER, Fails.ON_VALUES):
        return op.facts.fails == Fails.ON_VALUES
    return not all(
        isinstance(known, TensorType)
        and is_static(known.shape)
        and all(known.shape)
        and (op.facts.fails == Fails.ON_SIZES or is_float(known.dtype))
        for known in tensors
    )


def named_after(op: Op, builder: _Builder) -> _Builder:
    """`builder`, with the name and the description of `op` for `help`, tracebacks and pickle."""
    builder.__module__, _, builder.__name__ = f"relaylite.ops.{op.name}".rpartition(".")
    builder.__qualname__ = builder.__name__
    builder.__doc__ = op.description
    return builder


def attributes(op: Op, attrs: Attrs | None) -> dict[str, Any]:
    """A call's attributes as keyword arguments, with defaults for those that it lacks."""
    given = dict(attrs.items()) if attrs else {}
    if op.schema is None:
        return {} if op.name in BUILT_IN else given
    if attrs and attrs.type_key == op.schema.type_key and len(given) == len(op.schema.fields):
        return given
    return dict(op.schema.make(given).items())


def _unpacked(op: Op, types: Sequence[Type]) -> Iterator[Any]:
    for (name, kind, _), operand in zip(op.arguments, types, strict=True):
        if kind == "Tensor":
            if not isinstance(operand, TensorType):
                raise OperandError(f"{name}: expected a tensor, got {operand}")
            yield operand
        elif kind == "Tensors":
            if not all(isinstance(t, TensorType | TupleType) for t in type_post_order(operand)):
                raise OperandError(f"{name}: expected a tensor or a tuple of them, got {operand}")
            yield operand
        else:
            fields = operand.fields if isinstance(operand, TupleType) else ()
            if not fields or not all(isinstance(field, TensorType) for field in fields):
                raise OperandError(f"{name}: expected a non-empty tuple of tensors, got {operand}")
            yield list(fields)


def _retyped(contributions: Contributions, call: Call) -> Contributions:
    """Give each contribution its operand's very type, which an `Any` dimension can blur."""
    types = [node.checked_type for node in (call, *call.args)]
    if all(is_static(known.shape) for known in types if isinstance(known, TensorType)):
        return contributions
    return [
        Op.get("reshape_like").call(dx, x)
        if dx is not None and isinstance(x.checked_type, TensorType) and not _is_like(dx, x)
        else dx
        for dx, x in zip(contributions, call.args, strict=True)
    ]


def _is_like(dx: Expr, x: Expr) -> bool:
    return (
        isinstance(dx, Call)
        and isinstance(dx.op, Op)
        and dx.op.facts.shaped_like == 1
        and dx.args[1] is x
    )


def result_type(op: Op, operand_types: Sequence[Type], attrs: Attrs | None = None) -> Type:
    """The type of a call of `op`. Raises OperandError if it refuses the operands."""
    if op.num_inputs >= 0 and len(operand_types) != op.num_inputs:
        noun = "operand" if op.num_inputs == 1 else "operands"
        raise OperandError(f"expected {op.num_inputs} {noun}, got {len(operand_types)}")
    if op.type_rule is None:
        raise OperandError("has no type rule: give it one with add_type_rel")
    if attrs is None and op.schema is not None:
        attrs = op.schema.make({})
    result = op.type_rule(list(operand_types), attrs)
    if not isinstance(result, Type):
        raise OperandError(f"its type rule returned {result!r}: expected a type")
    return result


def typed(call: Call) -> Call:
    """`call`, holding its type, for a gradient rule that needs the shape of what it has built."""
    operands = [operand.checked_type for operand in call.args]
    return call.known_as(result_type(cast(Op, call.op), operands, call.attrs))


def evaluate(op: Op, operands: Sequence[Any], attrs: Attrs | None = None) -> Any:
    """Compute `op` on arrays and tuples of arrays. Raises OperandError on a run-time fault.

    The result is a C-ordered array of the typed dtype, or a tuple of them. It may share memory
    with an operand, so copy it before writing to it.
    """
    if op.reference is None:
        raise OperandError("has no reference implementation, so it cannot run")
    values = list(map(_as_arrays, operands))
    signature = tuple(map(_signature, values))
    keywords = attributes(op, attrs)
    if op.name in BUILT_IN:
        expected = _built_in_type(op, signature, tuple(keywords.items()))
    else:
        expected = result_type(op, [_type_of(entry) for entry in signature], attrs)
    for part in expected.fields if isinstance(expected, TupleType) else (expected,):
        if isinstance(part, TensorType) and part.dtype not in RUNNABLE_DTYPES:
            raise OperandError(f"cannot compute a value of type {part}")
        if isinstance(part, TensorType) and is_static(part.shape):
            with_room(part.concrete_shape, part.dtype)
    try:
        with np.errstate(all="ignore"):
            return _as_typed(op.reference(*values, **keywords), expected)
    except (MemoryError, OverflowError, ValueError) as error:
        if op.name not in BUILT_IN:
            raise
        raise OperandError(f"cannot compute a result of type {expected}: {error}") from error


def _as_arrays(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_as_arrays, value))
    array = np.asarray(value)
    if array.dtype == bool and array.size and array.view(np.uint8).max() > 1:
        return np.asarray(array.view(np.uint8) != 0)  # NumPy misreads such a true in places
    return array


def converted(x: Any, dtype: str) -> Any:
    """`x.astype(dtype)`, the same on every processor.

    A float is truncated to int32, or to int64 for a dtype that int32 does not cover, and then
    wraps. NaN, and a float beyond that integer, give its lowest value.
    """
    if x.dtype.kind == "f" and is_integer(dtype):
        wide = np.dtype("int32" if np.can_cast(dtype, "int32") else "int64")
        x, lowest = x.astype(np.float64), float(np.iinfo(wide).min)
        if dtype == "uint64":
            x = np.where(x >= -lowest, x + 2 * lowest, x)
        x = np.where(np.abs(x) < -lowest, x, lowest).astype(wide)
    return x.astype(dtype, order="C", copy=False)


def type_of_arrays(value: Any) -> Type:
    """The type of an array, or of a tuple of them."""
    return _type_of(_signature(_as_arrays(value)))


def _signature(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_signature, value)), None
    return value.shape, value.dtype


def _type_of(signature: Any) -> Type:
    parts, dtype = signature
    return TupleType(map(_type_of, parts)) if dtype is None else TensorType(parts, dtype)


@lru_cache(maxsize=4096)
def _built_in_type(op: Op, signature: Any, keywords: Any) -> Type:
    attrs = Attrs(op.attrs_type_key, dict(keywords))
    return result_type(op, [_type_of(entry) for entry in signature], attrs)


def _as_typed(value: Any, expected: Type) -> Any:
    if isinstance(expected, TupleType):
        if not isinstance(value, tuple | list) or len(value) != len(expected.fields):
            raise OperandError(f"its reference did not return a tuple of type {expected}")
        return tuple(map(_as_typed, value, expected.fields))
    if not isinstance(expected, TensorType) or expected.dtype not in RUNNABLE_DTYPES:
        raise OperandError(f"cannot compute a value of type {expected}")
    result = converted(np.asarray(value), expected.dtype)
    if result.shape != expected.shape and (
        result.ndim != len(expected.shape)
        or any(
            isinstance(dim, int) and dim != size
            for dim, size in zip(expected.shape, result.shape, strict=True)
        )
    ):
        raise OperandError(f"its reference returned shape {result.shape}: expected {expected}")
    return result


def differentiate(call: Call, dy: Expr) -> list[Expr | None]:
    """What a typed operator call adds to each operand's gradient, given its result's, `dy`.

    None stands for no contribution. The operands should be atoms, since rules repeat them, and
    `call` appears in the contributions wherever a rule reuses the result.
    """
    op = call.op
    if not isinstance(op, Op):
        raise OperandError(f"expected a call of an operator, got one of a {type(op).__name__}")
    wanted = [_holds_floats(operand.checked_type) for operand in call.args]
    if not any(wanted) or not _holds_floats(call.checked_type):
        return [None] * len(wanted)
    rule = op.get_attr(GRADIENT)
    if rule is None:
        raise OperandError(f"{op.name} has no gradient: give it one with register_gradient")
    contributions = rule(call, dy)
    if not hasattr(contributions, "__len__") or len(contributions) != len(wanted):
        raise OperandError(
            f"the gradient of {op.name} must return a list of {len(wanted)}, one per operand"
        )
    return [
        as_expr(dx) if is_wanted and dx is not None else None
        for dx, is_wanted in zip(contributions, wanted, strict=True)
    ]


def has_users_rule(op: Op) -> bool:
    """Whether the gradient rule of `op` comes from outside this package."""
    return op.name not in BUILT_IN or op.attr_level(GRADIENT) != _BUILT_IN_LEVEL


def _holds_floats(root: Type) -> bool:
    if isinstance(root, TensorType):
        return is_float(root.dtype)
    return any(map(is_float_tensor, type_post_order(root)))


def get(op_name: str) -> Op:
    """The operator of this name."""
    return Op.get(op_name)


def register(op_name: str, describe: str = "") -> Op:
    """Create an operator. It can be typed once it has a rule: see `Op.add_type_rel`."""
    free_name(op_name)
    return Op(op_name, describe)


def free_name(op_name: str) -> None:
    """Let a program have a name that was free in the first release. See `released_names`."""
    for table in (BUILT_IN, OF_FUNCTIONS):
        if op_name in table and op_name not in RELEASED_NAMES:
            table.pop(op_name).unregister()


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> Any:
    """Set an operator's attribute, creating the operator if need be; the higher level wins.

    Without a value, this is a decorator.
    """

    def store(given: Any) -> Any:
        if level <= 0:
            raise RelayError(f"{op_name}: {attr_key}: expected a level above 0, got {level}")
        (Op.find(op_name) or Op(op_name)).set_attr(attr_key, given, level)
        return given

    return store if value is None else store(value)


def register_gradient(op_name: str, fgradient: Any = None, level: int = 10) -> Any:
    """Set the rule `fgradient(call, dy)`, which returns one expression per operand."""
    return register_op_attr(op_name, GRADIENT, fgradient, level)


def register_pattern(op_name: str, pattern: int, level: int = 10) -> Any:
    """Set an operator's `OpPattern`."""
    return register_op_attr(op_name, _PATTERN, pattern, level)


def register_stateful(op_name: str, stateful: bool, level: int = 10) -> Any:
    """Say whether an operator has an effect, which stops passes from folding or dropping it."""
    return register_op_attr(op_name, STATEFUL, stateful, level)


@contextmanager
def TempOpAttr(op_name: str, attr_key: str, attr_value: Any) -> Iterator[None]:
    """Replace an operator's attribute for the length of a `with` block."""
    op = get(op_name)
    level, previous = op.attr_level(attr_key), op.get_attr(attr_key)
    op.reset_attr(attr_key)
    op.set_attr(attr_key, attr_value)
    try:
        yield
    finally:
        op.reset_attr(attr_key)
        if level is not None:
            op.set_attr(attr_key, previous, level)
