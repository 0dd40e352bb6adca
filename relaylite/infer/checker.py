"""The typing rules: one walk over an expression that finds a type for each node.

Types may hold unknowns until the solver finishes; `annotate` then builds the typed copy. A shared
node is visited once. The walk assumes that no variable is bound twice, which is cheaper to notice
than to check first: when it meets one, it mends the expression and asks to start again.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from relaylite.infer.diagnostics import Undetermined, counted, describe, locate, name_of
from relaylite.infer.regular import (
    can_be_a_value,
    escaped_variable,
    is_used_in_its_own_value,
    regularize,
)
from relaylite.infer.solver import Constraint, Mismatch, Solver
from relaylite.ir.dtypes import is_integer
from relaylite.ir.errors import DiagnosticError, OperandError, RelayError
from relaylite.ir.expr import (
    Call,
    Constant,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from relaylite.ir.matching import unmatched_cases
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, children, run
from relaylite.ir.types import (
    UNIT,
    FuncType,
    IncompleteType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
)
from relaylite.ops import result_type
from relaylite.ops.derivative import GRAD

_BOOL = TensorType((), "bool")
#: The nodes that bind nothing and evaluate all of their parts.
_STRICT = (Call, TupleGetItem, RefRead, Tuple, RefWrite, RefCreate)


@dataclass(eq=False)
class Unit:
    """What is inferred as one piece: a global function, or an expression if `name` is None."""

    name: str | None
    root: Expr
    #: Whether a type that a node already holds is taken as it is, outside all binders.
    trusts_known_types: bool = False
    #: Result types that an earlier attempt had fixed before it met `Any` sizes for them.
    widened: dict[Expr, Type] = field(default_factory=dict)


class StartAgain(Exception):
    """The unit has been amended, and its group must be checked afresh."""


class Checker:
    """One attempt at one unit. `global_type` gives the type of one mention of a global."""

    def __init__(
        self, unit: Unit, solver: Solver, global_type: Callable[[GlobalVar], Type]
    ) -> None:
        self.unit = unit
        self.solver = solver
        #: The type of each node and binder, parts before wholes. Globals and constructors,
        #: whose types do not belong to this unit, are left out.
        self.types: dict[Expr, Type] = {}
        self.type_args: dict[Call, Sequence[Type]] = {}
        self.functions: list[Function] = []
        self.free: list[Var] = []
        self._global_type = global_type
        self._in_scope: dict[Expr, Type] = {}
        self._signatures: dict[Function, FuncType] = {}
        self._calls: dict[tuple[Any, ...], tuple[Type, Sequence[Type], object]] = {}
        self._constructors: dict[Expr, FuncType] = {}
        self._tensors: dict[tuple[Any, ...], Type] = {}
        self._scope_has_closed = self._sharing_may_escape = False

    def check(self) -> None:
        root = self.unit.root
        if self._known(root) is None:
            run(self._visit(root))
        if self._sharing_may_escape and (var := escaped_variable(root)):
            self._outside_scope(var)

    def error(self, node: Expr, message: str) -> DiagnosticError:
        return locate(message, node, self.unit.root, self.unit.name)

    def undetermined(self, node: Expr, message: str) -> Undetermined:
        error = self.error(node, message)
        return Undetermined(str(error), error.span)

    def show(self, t: Type) -> str:
        return describe(self.solver.resolve(t))

    def mismatch(
        self, node: Expr, role: str, expected: Type, actual: Type, cause: Mismatch
    ) -> DiagnosticError:
        remark = f" ({cause})" if cause.args else ""
        message = f"{role}: expected {self.show(expected)}, got {self.show(actual)}{remark}"
        return self.error(node, message)

    def expect(self, node: Expr, role: str, expected: Type, actual: Type) -> None:
        if expected is not actual:
            try:
                self.solver.unify(expected, actual)
            except Mismatch as cause:
                raise self.mismatch(node, role, expected, actual, cause) from None

    def deliver(self, node: Expr, role: str, promised: Type, actual: Type) -> None:
        """`node` turns out to give an `actual`, after its users were promised an unknown."""
        solver = self.solver
        if isinstance(solver.head(promised), IncompleteType):
            try:
                solver.solve(solver.head(promised), actual)
            except Mismatch as cause:
                raise self.mismatch(node, role, promised, actual, cause) from None
            return
        self.expect(node, role, promised, actual)
        promised, actual = solver.resolve(promised), solver.resolve(actual)
        if promised is not actual and promised.is_ground and actual.is_ground:
            wider = solver.join(promised, actual)
            if wider is not promised:  # See Note [Sizes known only at run time].
                self.unit.widened[node] = wider
                raise StartAgain

    def _promise(self, node: Expr) -> Type:
        return self.unit.widened.get(node) or self.solver.unknown()

    # Variables

    def _bind(self, var: Var, t: Type) -> None:
        if var in self.types:
            self._regularize()
        self.types[var] = self._in_scope[var] = t

    def _unbind(self, variables: Sequence[Var]) -> None:
        for var in variables:
            del self._in_scope[var]
        self._scope_has_closed = True

    def _regularize(self) -> None:
        self.unit.root = regularize(self.unit.root, self.free)
        raise StartAgain

    def _outside_scope(self, var: Var) -> Type:
        if self.unit.name is not None:
            problem = f"%{var.name_hint} is not bound here"
            if is_used_in_its_own_value(var, self.unit.root):
                problem += (
                    f": a let is recursive, so in its value %{var.name_hint} means the new "
                    "variable, which only a function may mention. Give the result another name"
                )
            raise self.error(var, problem)
        self.free.append(var)
        self._bind(var, var.type_annotation or var.known_type or self.solver.unknown())
        return self.types[var]

    # The walk

    def _known(self, node: Expr) -> Type | None:
        """The type of an atom or of a node already visited; None for any other."""
        if type(node) in _STRICT and node not in self.types and not self.unit.trusts_known_types:
            return None
        if isinstance(node, Var):
            return self._in_scope.get(node) or self._outside_scope(node)
        found = self.types.get(node)
        if found is not None:
            if self._scope_has_closed and not isinstance(node, Constant):
                self._sharing_may_escape = True
            return found
        if isinstance(node, Constant):
            key = node.data.shape, node.data.dtype
            found = self._tensors.get(key) or self._tensors.setdefault(key, node.checked_type)
            self.types[node] = found
        elif isinstance(node, GlobalVar):
            found = self._global_type(node)
        elif isinstance(node, Constructor):
            found = self._constructor_type(node, node)
        elif isinstance(node, Op):
            if not can_be_a_value(node):
                raise self.error(node, f"{node.name}: this operator can only be called directly")
            self._regularize()
        elif self.unit.trusts_known_types and len(self._in_scope) == len(self.free):
            found = node.known_type
        return found

    def _visit(self, node: Expr) -> Task[Type]:
        if isinstance(node, _STRICT):
            return self._strict(node)
        if isinstance(node, Let):
            return self._let(node)
        if isinstance(node, Function):
            return self._function(node)
        if isinstance(node, If):
            return self._if(node)
        assert isinstance(node, Match)
        return self._match(node)

    def _strict(self, node: Expr) -> Task[Type]:
        in_scope, parts = self._in_scope, []
        primitive = isinstance(node, Call) and isinstance(node.op, Op)
        for part in node.args if isinstance(node, Call) and primitive else children(node):
            t = in_scope.get(part) or self._known(part) or (yield self._visit(part))
            parts.append(t if t.is_ground else self.solver.resolve(t))
        if isinstance(node, Call):
            result = self._operator(node, parts) if primitive else self._call(node, parts)
        elif isinstance(node, TupleGetItem):
            result = self._projection(node, parts[0])
        elif isinstance(node, Tuple):
            result = TupleType(parts)
        elif isinstance(node, RefRead):
            result = self._contents(node, "ref_read", parts[0])
        elif isinstance(node, RefWrite):
            self.expect(node, "ref_write", self._contents(node, "ref_write", parts[0]), parts[1])
            result = UNIT
        else:
            assert isinstance(node, RefCreate)
            result = RefType(self.solver.monomorphic(parts[0]))
        self.types[node] = result
        return result

    def _let(self, first: Let) -> Task[Type]:
        chain: list[Let] = []
        node: Expr = first
        while isinstance(node, Let) and node not in self.types:
            chain.append(node)
            var, value = node.var, node.value
            recursive = isinstance(value, Function) and value not in self.types
            if recursive:
                assert isinstance(value, Function)
                t: Type = self.signature(value)
            else:
                t = self._known(value) or (yield self._visit(value))
            declared = var.type_annotation
            if declared is not None and declared is not t:
                if isinstance(self.solver.head(declared), IncompleteType):
                    self.deliver(node, f"let %{var.name_hint}", declared, t)
                else:
                    self.expect(node, f"let %{var.name_hint}", declared, t)
            self._bind(var, declared or t)
            if recursive:
                t = yield self._visit(value)
                self.types[var] = self._in_scope[var] = declared or t
            node = node.body
        result = self._known(node) or (yield self._visit(node))
        self._unbind([let.var for let in chain])
        self.types.update(dict.fromkeys(reversed(chain), result))
        return result

    def signature(self, node: Function) -> FuncType:
        """The type of a function as far as it is written, which is all that recursion can use."""
        if node not in self._signatures:
            params = [param.type_annotation or self.solver.unknown() for param in node.params]
            result = node.ret_type or self._promise(node)
            self._signatures[node] = FuncType(params, result, node.type_params)
        return self._signatures[node]

    def _function(self, node: Function) -> Task[Type]:
        signature = self.signature(node)
        if len(set(node.params)) != len(node.params):
            raise self.error(node, "a function lists one variable twice among its parameters")
        for param, t in zip(node.params, signature.arg_types, strict=True):
            self._bind(param, t)
        body = self._known(node.body) or (yield self._visit(node.body))
        self._unbind(node.params)
        accept = self.deliver if node.ret_type is None else self.expect
        accept(node, "the function's result", signature.ret_type, body)
        self.solver.propagate()
        found = self.types[node] = self.solver.resolve(signature)
        if not found.is_ground:
            self.functions.append(node)
        return found

    def _if(self, node: If) -> Task[Type]:
        condition = self._known(node.cond) or (yield self._visit(node.cond))
        found = self.solver.head(condition)
        is_count = isinstance(found, TensorType) and not found.shape and is_integer(found.dtype)
        if not is_count:  # which `annotate` makes a bool
            self.expect(node, "the condition of an if", _BOOL, condition)
        first = self._known(node.true_branch) or (yield self._visit(node.true_branch))
        second = self._known(node.false_branch) or (yield self._visit(node.false_branch))
        result = self.types[node] = self._join(node, "the branches of an if", first, second)
        return result

    def _join(self, node: Expr, role: str, first: Type, second: Type) -> Type:
        try:
            return self.solver.join(first, second)
        except Mismatch as cause:
            raise self.mismatch(node, f"{role} differ", first, second, cause) from None

    def _match(self, node: Match) -> Task[Type]:
        data = self._known(node.data) or (yield self._visit(node.data))
        result = None
        for clause in node.clauses:
            variables = self._bind_pattern(node, clause.lhs, data)
            arm = self._known(clause.rhs) or (yield self._visit(clause.rhs))
            self._unbind(variables)
            result = arm if result is None else self._join(node, "the arms of a match", result, arm)
        try:
            missed = unmatched_cases(node) if node.complete else []
        except RelayError as error:  # a constructor that differs from its type's own
            raise self.error(node, str(error)) from None
        if missed:
            cases = ", ".join(map(str, missed[:5])) + (", ..." if len(missed) > 5 else "")
            raise self.error(node, f"the match does not handle every case: it misses {cases}")
        result = self.types[node] = result or self.solver.unknown()
        return result

    def _bind_pattern(self, node: Match, root: Pattern, data: Type) -> list[Var]:
        bound: dict[Var, None] = {}
        stack = [(root, data)]
        while stack:
            pattern, t = stack.pop()
            if isinstance(pattern, PatternVar):
                var = pattern.var
                if var in bound:
                    raise self.error(node, f"a pattern binds %{var.name_hint} twice")
                self.expect(node, f"pattern %{var.name_hint}", var.type_annotation or t, t)
                self._bind(var, var.type_annotation or t)
                bound[var] = None
            elif isinstance(pattern, PatternTuple | PatternConstructor):
                fields = self._pattern_fields(node, pattern, self.solver.head(t))
                stack += reversed(list(zip(pattern.patterns, fields, strict=True)))
        return list(bound)

    def _pattern_fields(
        self, node: Match, pattern: PatternTuple | PatternConstructor, data: Type
    ) -> Sequence[Type]:
        count = len(pattern.patterns)
        if isinstance(pattern, PatternTuple):
            if isinstance(data, TupleType) and len(data.fields) == count:
                return data.fields
            shape = TupleType(self.solver.unknown() for _ in range(count))
            self.expect(node, "a tuple pattern", shape, data)
            return shape.fields
        role = f"pattern {pattern.constructor.name_hint}"
        maker, _ = self.solver.instantiate(self._constructor_type(node, pattern.constructor))
        if len(maker.arg_types) != count:
            expected = counted(len(maker.arg_types), "field")
            raise self.error(node, f"{role}: expected {expected}, got {count}")
        self.expect(node, role, maker.ret_type, data)
        return maker.arg_types

    def _constructor_type(self, node: Expr, constructor: Constructor) -> FuncType:
        if constructor not in self._constructors:
            header = constructor.belong_to
            if header.definition is None:
                message = f"its type {header.name_hint} is not defined in any module"
                raise self.error(node, f"{constructor.name_hint}: {message}")
            if not constructor._is_among(header.definition.constructors):
                message = f"the type {header.name_hint} has no such constructor"
                raise self.error(node, f"{constructor.name_hint}: {message}")
            params = header.definition.type_vars
            scheme = FuncType(constructor.inputs, TypeCall(header, params), params)
            self._constructors[constructor.known_as(scheme)] = scheme
        return self._constructors[constructor]

    def _contents(self, node: Expr, role: str, reference: Type) -> Type:
        if isinstance(reference, RefType):
            return reference.value
        contents = self.solver.unknown()
        self.expect(node, role, RefType(contents), reference)
        return contents

    # Calls

    def _call(self, node: Call, parts: list[Type]) -> Type:
        callee, *args = parts
        if isinstance(callee, IncompleteType):
            result: Type = self.solver.unknown()
            self.expect(node, f"calling {name_of(node.op)}", callee, FuncType(args, result))
            return result
        if not isinstance(callee, FuncType):
            what = "the callee" if name_of(node.op) == "the function" else name_of(node.op)
            raise self.error(node, f"{what}: expected a function, got {self.show(callee)}")
        key = (len(args), *map(id, parts), *map(id, node.type_args))
        if key in self._calls:
            result, self.type_args[node], _ = self._calls[key]
            return result
        reusable = not self.solver.unknowns_in(*parts, *node.type_args)
        result, type_args = self._apply(node, callee, args)
        self.type_args[node] = type_args
        if reusable and not self.solver.unknowns_in(result, *type_args):
            self._calls[key] = result, type_args, parts
        return result

    def _apply(
        self, node: Call, callee: FuncType, args: Sequence[Type]
    ) -> tuple[Type, Sequence[Type]]:
        solver, name = self.solver, name_of(node.op)
        if len(args) != len(callee.arg_types):
            expected = counted(len(callee.arg_types), "argument")
            raise self.error(node, f"{name}: expected {expected}, got {len(args)}")
        if len(node.type_args) > len(callee.type_params):
            expected = counted(len(callee.type_params), "type argument")
            raise self.error(node, f"{name}: expected {expected}, got {len(node.type_args)}")
        type_args: list[Type] = []
        if callee.type_params:
            callee, type_args = solver.instantiate(callee, node.type_args)
        choices = {id(chosen) for chosen in type_args[len(node.type_args) :]}
        for position, (param, arg) in enumerate(zip(callee.arg_types, args, strict=True), 1):
            try:
                solver.unify(param, arg, choices)
            except Mismatch as cause:
                role = f"argument {position} of {name}"
                raise self.mismatch(node, role, param, arg, cause) from None
        solver.propagate()
        return solver.resolve(callee.ret_type), [solver.resolve(chosen) for chosen in type_args]

    def _operator(self, node: Call, operands: list[Type]) -> Type:
        self.type_args[node] = operands
        if node.op is GRAD and len(operands) == 1 and isinstance(operands[0], FuncType):
            # The call of the derivative may be what settles the function's types.
            return self.operator_result(node, [self.solver.monomorphic(operands[0])])
        for operand in operands:
            if not operand.is_ground and self.solver.unknowns_in(operand):
                return self._defer(_OperatorConstraint(self, node, operands, self._promise(node)))
        return self.operator_result(node, operands)

    def operator_result(self, node: Call, operands: Sequence[Type]) -> Type:
        op, attrs = node.op, node.attrs
        assert isinstance(op, Op)
        key = (op, attrs, *map(id, operands))
        try:
            found = self._calls.get(key)
        except TypeError:  # Attributes given as a plain dict.
            key, found = (node,), None
        if found is None:
            try:
                found = self._calls[key] = result_type(op, operands, attrs), (), operands
            except OperandError as refusal:
                raise self.refusal(node, refusal) from None
        return found[0]

    def refusal(self, node: Call, cause: RelayError) -> DiagnosticError:
        prefix = f"{node.op}: "
        return self.error(node, prefix + str(cause).removeprefix(prefix))

    def _projection(self, node: TupleGetItem, whole: Type) -> Type:
        if isinstance(whole, IncompleteType):
            return self._defer(_ProjectionConstraint(self, node, whole, self._promise(node)))
        return self.field_type(node, whole)

    def field_type(self, node: TupleGetItem, whole: Type) -> Type:
        if isinstance(whole, TupleType) and 0 <= node.index < len(whole.fields):
            return whole.fields[node.index]
        message = f"expected a tuple with a field {node.index}, got {self.show(whole)}"
        raise self.error(node, f"projection .{node.index}: {message}")

    def _defer(self, constraint: "_OperatorConstraint | _ProjectionConstraint") -> Type:
        self.solver.defer(constraint)
        self.solver.propagate()
        return constraint.result


@dataclass(eq=False)
class _OperatorConstraint(Constraint):
    checker: Checker
    node: Call
    operands: Sequence[Type]
    result: Type

    def attempt(self) -> Collection[Type]:
        checker, node, solver = self.checker, self.node, self.checker.solver
        assert isinstance(node.op, Op)
        known = [None if solver.unknowns_in(t) else solver.resolve(t) for t in self.operands]
        if None in known and node.op.operand_rule is not None:
            try:
                implied = node.op.operand_rule(known, node.attrs or node.op.make_attrs({}))
            except OperandError as refusal:
                raise checker.refusal(node, refusal) from None
            for operand, before, after in zip(self.operands, known, implied, strict=False):
                if before is None and after is not None:
                    checker.expect(node, node.op.name, after, operand)
        blockers = solver.unknowns_in(*self.operands)
        if not blockers:
            actual = checker.operator_result(node, [solver.resolve(t) for t in self.operands])
            checker.deliver(node, f"the result of {node.op.name}", self.result, actual)
        return blockers

    def give_up(self) -> None:
        operands = ", ".join(map(self.checker.show, self.operands))
        message = f"cannot infer the types of its operands, ({operands}); annotate them"
        raise self.checker.undetermined(self.node, f"{self.node.op}: {message}")


@dataclass(eq=False)
class _ProjectionConstraint(Constraint):
    checker: Checker
    node: TupleGetItem
    whole: Type
    result: Type

    def attempt(self) -> Collection[Type]:
        whole = self.checker.solver.head(self.whole)
        if isinstance(whole, IncompleteType):
            return [whole]
        actual = self.checker.field_type(self.node, whole)
        self.checker.deliver(self.node, f"field {self.node.index}", self.result, actual)
        return []

    def give_up(self) -> None:
        message = f"projection .{self.node.index}: cannot infer the type of the tuple; annotate it"
        raise self.checker.undetermined(self.node, message)
