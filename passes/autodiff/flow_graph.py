"""The ways in which float tensors pass through calls, closures, references and data types.

Note [The flow graph]
Every variable gets a form, and every way that a value can pass adds edges between leaves. A
tensor or a tuple can be repacked on the way, so its edges run one way. What a function, a
reference or a data type holds cannot, so those edges run both ways and both ends agree on a
representation.

A function or a data type has one form, shared by all its uses, except that each use chooses its
own forms for the type parameters. So code that is polymorphic in what it handles, like `map` and
`foldl`, has no leaves at all, and serves the derivative as it is.

Note [Vast types]
A type is a graph, and sixty levels of `(x, x)` spell out more leaves than could be visited. In the
form of such a type, parts of equal type are one form, and the tuple is never repacked. That only
makes more tensors count as active.
"""

from collections.abc import Iterable, Sequence

from relaylite.ir.expr import (
    Call,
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
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, run
from relaylite.ir.types import (
    UNIT,
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    TupleType,
    Type,
    TypeCall,
    definition_of,
    is_float_tensor,
)
from relaylite.passes.autodiff.checkpoints import is_recomputed
from relaylite.passes.autodiff.forms import (
    Form,
    Leaf,
    Vast,
    compose,
    fields_of_form,
    fold,
    fold_shared,
    header_of,
    instantiate,
    part_types,
    substitute,
    tuple_leaves,
)
from relaylite.passes.autodiff.program import Program
from relaylite.passes.autodiff.rules import Rule

#: A type is vast if it spells out more parts than this. See Note [Vast types].
_VAST = 1024


class Operation:
    """An operator call, or a function from outside, whose `call` is then the parameter.

    `inputs` and `outputs` have an entry for each tensor, None where no derivative passes.
    `block` is the expression whose lets include the call.
    """

    __slots__ = ("call", "block", "inputs", "outputs", "rule", "varied", "active")

    def __init__(
        self, call: Expr, block: Expr | None, inputs: Iterable[Form], outputs: Iterable[Form]
    ) -> None:
        self.call = call
        self.block = block
        self.inputs = [form if isinstance(form, Leaf) else None for form in inputs]
        self.outputs = [form if isinstance(form, Leaf) else None for form in outputs]
        self.rule: Rule | None = None
        self.varied = self.active = False
        for leaf in filter(None, self.outputs):
            leaf.producer = self
        for leaf in dict.fromkeys(filter(None, self.inputs)):
            leaf.users.append(self)


class Definition:
    """A function or a data type. It has `changed` if the derivative needs a twin of it."""

    def __init__(self) -> None:
        self.leaves: list[Leaf] = []
        self.mentions: dict[Definition, None] = {}
        self.changed = False


class DataType(Definition):
    def __init__(self, header: GlobalTypeVar) -> None:
        super().__init__()
        self.data = definition_of(header)
        self.positions = {c.name_hint: n for n, c in enumerate(self.data.constructors)}
        self.fields: list[list[Form]] = []


class Body(Definition):
    """The entry or a global, and what is known about the variables bound in it."""

    form: Form

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function
        #: The form of what each variable is bound to.
        self.forms: dict[Expr, Form] = {}
        #: The form of each variable whose declared type is not that of its value.
        self.casts: dict[Expr, Form] = {}
        #: The form of a match's data, or of a callee at that call.
        self.subjects: dict[Expr, Form] = {}
        self.type_args: dict[Expr, list[Form]] = {}
        self.operations: dict[Expr, Operation] = {}
        #: The functions that stand for checkpoints, by their variables.
        self.recomputed: dict[Expr, Function] = {}


class FlowGraph:
    """The forms of a program's entry, and of the globals and data types that it reaches."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.globals: dict[str, Body] = {}
        self.data_types: dict[str, DataType] = {}
        self._unvisited: list[Definition] = []
        self._sizes: dict[Type, int] = {}
        #: The closures being visited that have not yet mentioned themselves.
        self._unfinished: dict[Var, tuple[FuncType, list[Form]]] = {}
        self._owner: Definition
        self._body = self._owner = self.entry = Body(program.entry)
        self.inputs = [self._fresh(var.checked_type) for var in program.inputs]
        self.entry.forms.update(zip(program.inputs, self.inputs, strict=True))
        #: The form of the entry's last expression, which flows into `output`.
        self.returned = run(self._block(program.entry.body))
        self.output = self._receiver(self.returned, program.result_type)
        while self._unvisited:
            self._visit(self._unvisited.pop())

    @property
    def bodies(self) -> list[Body]:
        return [self.entry, *self.globals.values()]

    def data_type(self, of: Type) -> DataType | None:
        header = header_of(of)
        return None if header is None else self.data_types[header.name_hint]

    def fields(self, constructor: Constructor, adt: Form) -> list[Form]:
        """The forms of a constructor's fields in a value of form `adt`."""
        data_type = self._mention_type(constructor.belong_to)
        arguments: dict[Type, Form] = dict(zip(data_type.data.type_vars, adt.parts, strict=True))
        fields = self._fields_of(data_type)[data_type.positions[constructor.name_hint]]
        return [substitute(field, arguments) for field in fields]

    # Making and joining forms

    def _fresh(self, of: Type) -> Form:
        if not self._is_vast(of):
            return fold(of, part_types, self._new_form)

        def new_form(part: Type, parts: list[Form]) -> Form:
            form = self._new_form(part, parts)
            return Vast(part, parts) if self._is_vast(part) else form

        return fold_shared(of, part_types, new_form, {})

    def _is_vast(self, of: Type) -> bool:
        if not of.parts:
            return False
        return fold_shared(of, part_types, lambda _, sizes: sum(sizes) or 1, self._sizes) > _VAST

    def _new_form(self, of: Type, parts: list[Form]) -> Form:
        if is_float_tensor(of):
            leaf = Leaf(of)
            self._owner.leaves.append(leaf)
            return leaf
        if (header := header_of(of)) is not None:
            self._mention_type(header)
        return Form(of, parts)

    def _receiver(self, source: Form, of: Type) -> Form:
        """A form that `source` flows into. It shares the parts that would be joined both ways,
        which keeps the work linear however deep their types are."""

        def copy(form: Form, fields: list[Form]) -> Form:
            return self._new_form(form.type, fields) if fields or isinstance(form, Leaf) else form

        def repacked(form: Form) -> Sequence[Form]:
            return () if isinstance(form, Vast) else fields_of_form(form) or ()

        target = fold(source, repacked, copy) if source.type is of else self._fresh(of)
        self._flow(source, target)
        return target

    def _flow(self, source: Form, target: Form) -> None:
        stack, seen = [(source, target, False)], set()
        while stack:
            source, target, both_ways = joint = stack.pop()
            if source is target or joint in seen:
                continue
            seen.add(joint)
            if isinstance(source, Leaf) and isinstance(target, Leaf):
                source.flow_into(target)
                if both_ways:
                    target.flow_into(source)
                continue
            if isinstance(source.type, FuncType) and isinstance(target.type, FuncType):
                source = self._fit(source, target.parts)
                target = self._fit(target, source.parts)
            are_vast = isinstance(source, Vast) and isinstance(target, Vast)
            both_ways = both_ways or are_vast or not isinstance(source.type, TupleType)
            stack += [(*pair, both_ways) for pair in zip(source.parts, target.parts, strict=False)]

    def _fit(self, function: Form, actual: Sequence[Form]) -> Form:
        """`function`, with its type parameters and unknown types read off the `actual` parts."""
        assert isinstance(function.type, FuncType)
        if function.type.is_ground:
            return function
        bindings: dict[Type, Form] = {}
        stack = list(zip(function.parts, actual, strict=False))
        while stack:
            formal, given = stack.pop()
            if formal.type in function.type.type_params or isinstance(formal.type, IncompleteType):
                if formal.type not in bindings and not isinstance(given.type, IncompleteType):
                    bindings[formal.type] = self._fresh(given.type)
            elif not formal.type.is_ground:
                stack += zip(formal.parts, given.parts, strict=False)
        return instantiate(function, bindings)

    # Definitions

    def _mention_type(self, header: GlobalTypeVar) -> DataType:
        if header.name_hint not in self.data_types:
            self.data_types[header.name_hint] = DataType(header)
            self._unvisited.append(self.data_types[header.name_hint])
        self._owner.mentions[self.data_types[header.name_hint]] = None
        return self.data_types[header.name_hint]

    def _fields_of(self, data_type: DataType) -> list[list[Form]]:
        if not data_type.fields:
            user, self._owner = self._owner, data_type
            constructors = data_type.data.constructors
            data_type.fields = [[self._fresh(t) for t in c.inputs] for c in constructors]
            self._owner = user
        return data_type.fields

    def _mention_global(self, name: str) -> Body:
        if name not in self.globals:
            user, body = self._owner, Body(self.program.globals[name])
            self._owner = self.globals[name] = body
            body.form = self._fresh(body.function.checked_type)
            self._owner = user
            self._unvisited.append(body)
        self._owner.mentions[self.globals[name]] = None
        return self.globals[name]

    def _visit(self, definition: Definition) -> None:
        if isinstance(definition, DataType):
            self._fields_of(definition)
        elif isinstance(definition, Body):
            self._body = self._owner = definition
            function, (*params, result) = definition.function, definition.form.parts
            definition.forms.update(zip(function.params, params, strict=True))
            self._flow(run(self._block(function.body)), result)

    # Expressions

    def constructor_form(self, constructor: Constructor) -> Form:
        params = definition_of(constructor.belong_to).type_vars
        adt = Form(TypeCall(constructor.belong_to, params), [Form(param) for param in params])
        return compose(FuncType([], UNIT, params), [*self.fields(constructor, adt), adt])

    def _atom(self, atom: Expr) -> Form:
        if isinstance(atom, Var):
            if atom in self._unfinished:
                signature, params = self._unfinished.pop(atom)
                self._declare(atom, Form(signature, [*params, self._fresh(signature.ret_type)]))
            return self._body.casts.get(atom) or self._body.forms[atom]
        if isinstance(atom, GlobalVar):
            return self._mention_global(atom.name_hint).form
        if isinstance(atom, Constructor):
            return self.constructor_form(atom)
        return self._fresh(atom.checked_type)

    def _declare(self, var: Var, form: Form) -> None:
        self._body.forms[var] = form
        if form.type != var.checked_type:
            self._body.casts[var] = self._receiver(form, var.checked_type)

    def _block(self, block: Expr) -> Task[Form]:
        node = block
        while isinstance(node, Let):
            var, step = node.var, node.value
            if isinstance(step, Function):
                yield self._closure(var, step)
            elif isinstance(step, If | Match):
                self._declare(var, (yield self._branches(step)))
            else:
                self._declare(var, self._step(step, block))
            node = node.body
        return self._atom(node)

    def _closure(self, var: Var, function: Function) -> Task[None]:
        signature = function.checked_type
        assert isinstance(signature, FuncType)
        params = [self._fresh(of) for of in signature.arg_types]
        self._body.forms.update(zip(function.params, params, strict=True))
        self._unfinished[var] = signature, params
        result = yield self._block(function.body)
        if self._unfinished.pop(var, None):
            self._declare(
                var, Form(signature, [*params, self._receiver(result, signature.ret_type)])
            )
        else:
            self._flow(result, self._body.forms[var].parts[-1])
        if is_recomputed(function):
            self._body.recomputed[var] = function

    def _branches(self, step: If | Match) -> Task[Form]:
        if isinstance(step, If):
            results = [
                (yield self._block(step.true_branch)),
                (yield self._block(step.false_branch)),
            ]
        else:
            data = self._atom(step.data)
            data = self._body.subjects[step] = self._receiver(data, data.type)
            results = []
            for clause in step.clauses:
                self._pattern(clause.lhs, data)
                results.append((yield self._block(clause.rhs)))
        of = step.checked_type
        form = self._receiver(results[0], of) if results else self._fresh(of)
        for result in results[1:]:
            self._flow(result, form)
        return form

    def _pattern(self, root: Pattern, data: Form) -> None:
        stack = [(root, data)]
        while stack:
            pattern, form = stack.pop()
            if isinstance(pattern, PatternVar):
                self._declare(pattern.var, form)
            elif isinstance(pattern, PatternTuple):
                stack += zip(pattern.patterns, form.parts, strict=True)
            elif isinstance(pattern, PatternConstructor):
                stack += zip(pattern.patterns, self.fields(pattern.constructor, form), strict=True)

    def _step(self, step: Expr, block: Expr) -> Form:
        if isinstance(step, Call):
            return self._operator(step, block) if isinstance(step.op, Op) else self._call(step)
        if isinstance(step, Tuple):
            whole = compose(UNIT, [self._atom(field) for field in step.fields])
            if not self._is_vast(whole.type):
                return whole
            return Vast(whole.type, [self._receiver(part, part.type) for part in whole.parts])
        if isinstance(step, TupleGetItem):
            return self._atom(step.tuple_value).parts[step.index]
        if isinstance(step, RefCreate):
            of = step.checked_type
            return Form(of, [self._receiver(self._atom(step.value), of.parts[0])])
        if isinstance(step, RefRead):
            return self._atom(step.ref).parts[0]
        if isinstance(step, RefWrite):
            self._flow(self._atom(step.value), self._atom(step.ref).parts[0])
            return Form(UNIT)
        return self._atom(step)

    def _operator(self, call: Call, block: Expr) -> Form:
        result = fold(call.checked_type, part_types, self._new_form)  # a leaf for each result
        inputs = [x for arg in call.args for x in tuple_leaves(self._atom(arg), fields_of_form)]
        outputs = tuple_leaves(result, fields_of_form)
        self._body.operations[call] = Operation(call, block, inputs, outputs)
        return result

    def _call(self, call: Call) -> Form:
        callee, args = self._atom(call.op), [self._atom(arg) for arg in call.args]
        assert isinstance(callee.type, FuncType)
        if callee.type.type_params:
            chosen = self._body.type_args[call] = [self._fresh(t) for t in call.type_args]
            callee = instantiate(callee, dict(zip(callee.type.type_params, chosen, strict=True)))
        callee = self._body.subjects[call] = self._fit(callee, [*args, Form(call.checked_type)])
        for arg, param in zip(args, callee.parts, strict=False):
            self._flow(arg, param)
        return callee.parts[-1]
