"""Primitive operators and their registry. There is one `Op` per name.

This module says what an operator has; `relaylite.ops` defines the operators.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from relaylite.ir.attrs import Attrs, Schema
from relaylite.ir.errors import OperandError, RelayError
from relaylite.ir.expr import Call, Expr
from relaylite.ir.facts import Facts
from relaylite.ir.types import Type

#: (operand types, attrs) -> result type. Raises OperandError to refuse.
TypeRule = Callable[[Sequence[Type], Any], Type]
#: (operand types with None for those not yet known, attrs) -> the types that those must have,
#: with None wherever the rule cannot tell.
OperandRule = Callable[[Sequence[Type | None], Any], Sequence[Type | None]]

#: The key of an operator's rule (call, gradient of its result) -> a contribution per operand, None
#: where there is none. The operands are typed atoms, and `call` stands for the computed result.
GRADIENT = "FPrimalGradient"
STATEFUL = "TOpIsStateful"

_registry: dict[str, "Op"] = {}
#: The type rules that `Op.add_type_rel` can select by name. `relaylite.ops` fills it.
NAMED_TYPE_RULES: dict[str, TypeRule] = {}


class Argument(NamedTuple):
    """The documentation of one operand."""

    name: str
    type_info: str
    description: str


class Op(Expr):
    """An operator. Creating one registers it.

    `reference(*operands, **attributes)` computes it on NumPy arrays and tuples of them.
    """

    __slots__ = (
        "name",
        "description",
        "num_inputs",
        "support_level",
        "arguments",
        "attrs_type_key",
        "schema",
        "type_rule",
        "operand_rule",
        "reference",
        "facts",
        "_attributes",
    )
    op_type = None

    def __init__(self, name: str, description: str = "") -> None:
        if name in _registry:
            raise RelayError(f"operator {name!r} is already registered")
        Expr.__init__(self)
        self.name = name
        self.description = description
        self.num_inputs = -1
        self.support_level = 10
        self.arguments: list[Argument] = []
        self.attrs_type_key = ""
        self.schema: Schema | None = None
        self.type_rule: TypeRule | None = None
        self.operand_rule: OperandRule | None = None
        self.reference: Callable[..., Any] | None = None
        self.facts = Facts()
        self._attributes: dict[str, tuple[int, Any]] = {}
        _registry[name] = self

    @staticmethod
    def find(op_name: str) -> "Op | None":
        return _registry.get(op_name)

    @staticmethod
    def get(op_name: str) -> "Op":
        if op_name not in _registry:
            raise RelayError(f"operator {op_name!r} is not registered")
        return _registry[op_name]

    @staticmethod
    def list_op_names() -> list[str]:
        return list(_registry)

    def unregister(self) -> None:
        """Give up the name. Calls that are built on this operator keep their meaning."""
        del _registry[self.name]

    def call(self, *operands: Expr, **attributes: Any) -> Call:
        """A call of this operator, with defaults for the attributes not given."""
        return Call(self, operands, self.make_attrs(attributes))

    def make_attrs(self, values: Mapping[str, Any]) -> Attrs | None:
        if self.schema is None:
            if values and not self.attrs_type_key:
                raise OperandError(f"{self.name}: takes no attributes, got {', '.join(values)}")
            return Attrs(self.attrs_type_key, values) if values else None
        try:
            return self.schema.make(values)
        except OperandError as error:
            raise OperandError(f"{self.name}: {error}") from None

    @property
    def is_stateful(self) -> bool:
        """Whether a call has an effect, so that it may not be folded, merged, moved or dropped."""
        return bool(self.get_attr(STATEFUL))

    def get_attr(self, attr_name: str) -> Any:
        return self._attributes.get(attr_name, (0, None))[1]

    def has_attr(self, attr_name: str) -> bool:
        return attr_name in self._attributes

    def attr_level(self, attr_name: str) -> int | None:
        return self._attributes[attr_name][0] if attr_name in self._attributes else None

    def set_attr(self, attr_name: str, value: Any, plevel: int = 10) -> None:
        """Set an attribute unless it is already set at a higher level."""
        level = self.attr_level(attr_name)
        if level == plevel:
            raise RelayError(f"{self.name}: {attr_name} is already registered at level {plevel}")
        if level is None or level < plevel:
            self._attributes[attr_name] = (plevel, value)

    def reset_attr(self, attr_name: str) -> None:
        self._attributes.pop(attr_name, None)

    def add_type_rel(self, rel_name: str, type_rel_func: TypeRule | None = None) -> None:
        """Type the operator by `type_rel_func`, or by the built-in rule called `rel_name`."""
        if type_rel_func is None and rel_name not in NAMED_TYPE_RULES:
            known = ", ".join(NAMED_TYPE_RULES)
            raise RelayError(f"{self.name}: unknown type relation {rel_name!r}: expected {known}")
        self.type_rule = type_rel_func or NAMED_TYPE_RULES[rel_name]

    def add_argument(self, name: str, type: str, description: str) -> None:
        self.arguments.append(Argument(name, type, description))

    def set_num_inputs(self, n: int) -> None:
        self.num_inputs = n

    def set_support_level(self, level: int) -> None:
        self.support_level = level

    def set_attrs_type_key(self, key: str) -> None:
        self.attrs_type_key = key

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Op({self.name})"
