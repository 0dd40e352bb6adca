"""The specialiser's view of the source: its functions, and the types of each copy of one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from relaylite.ir.expr import Call, Expr, Function, GlobalVar, Var
from relaylite.ir.types import UNIT, FuncType, Type
from relaylite.passes.flat.code import Budget
from relaylite.passes.framework.typed_nodes import grounded, match_types, signature_of
from relaylite.passes.partial.static_values import Closure, Code, Value, local_functions


@dataclass(eq=False, slots=True)
class Frame:
    """One copy of a function's body: the values of its variables and of its type variables."""

    values: dict[Expr, Value]
    bindings: dict[Type, Type]
    _types: dict[int, Type] = field(default_factory=dict)

    def type(self, node: Expr) -> Type:
        of = node.checked_type
        if not of.is_ground and id(of) not in self._types:
            self._types[id(of)] = grounded(of, self.bindings)
        return self._types.get(id(of), of)


class Source:
    """The `Code` of each function."""

    def __init__(self, functions: Mapping[str, Function], budget: Budget) -> None:
        self._functions = functions
        self._budget = budget
        self.codes: dict[Expr, Code] = {}

    def top_level(self, function: Function, name: str) -> Code:
        if function not in self.codes:
            code = self.codes[function] = Code(function, name)
            self.codes.update((c.function, c) for c in local_functions(code, self._budget))
        return self.codes[function]

    def of_global(self, var: GlobalVar) -> Code:
        return self.top_level(self._functions[var.name_hint], var.name_hint)

    def signature_at(self, call: Call, frame: Frame) -> FuncType:
        """The type that the callee has at this call."""
        bindings, declared = frame.bindings, self._declared(call.op)
        if declared.is_ground:
            return declared
        if not isinstance(call.op, Var):  # Each use chooses what a global leaves unknown.
            args = [
                self._declared(x) if isinstance(x, GlobalVar) else x.known_type for x in call.args
            ]
            actual = [of and grounded(of, bindings) for of in (*args, call.known_type)]
            formal = (*declared.arg_types, declared.ret_type)
            bindings = match_types(zip(formal, actual, strict=True))
        chosen = [grounded(of, frame.bindings) for of in call.type_args]
        bindings = bindings | dict(zip(declared.type_params, chosen, strict=False))
        signature = grounded(FuncType(declared.arg_types, declared.ret_type), bindings)
        assert isinstance(signature, FuncType)
        return signature

    def _declared(self, callee: Expr) -> FuncType:
        if isinstance(callee, GlobalVar):
            callee = self.of_global(callee).function
        return signature_of(callee)


def instantiated(callee: Closure, code: Code, signature: FuncType) -> tuple[Closure, FuncType]:
    """The callee with its type parameters chosen, and its own type under that choice."""
    declared = signature_of(code.function)
    if declared.is_ground:
        return callee, declared
    own = FuncType(declared.arg_types, declared.ret_type)
    found = match_types([(own, signature)])
    chosen = {param: found.get(param, UNIT) for param in code.function.type_params}
    bindings = (dict(callee.bindings) if code.itself else found) | chosen
    instance = grounded(own, bindings)
    assert isinstance(instance, FuncType)
    return Closure(code, callee.parts, tuple(bindings.items())), instance
