"""Parses expressions, patterns and attributes, by recursive descent on tasks.

A `%name` is scoped by its binder. A `%N` temporary and a `free_var` stay visible after their block
ends, because the printer introduces each in the first block that needs it.

Note [Dots in names]
TVM prints `%input.1` both for a variable of that name and for a field of `%input`. The longest name
in scope wins. We print such a name in quotes, and only a quoted use means a quoted binder.
"""

from typing import Any

import numpy as np

from relaylite.formats.limiting import limits
from relaylite.formats.records import make_record
from relaylite.formats.spelling import is_non_finite, read_number, read_scalar, write_variable
from relaylite.formats.type_parser import TypeParser
from relaylite.formats.upgrades import Dialect, upgraded
from relaylite.ir.attrs import Attrs
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import (
    Call,
    Clause,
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
    PatternWildcard,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from relaylite.ir.op import Op
from relaylite.ir.tensor import NDArray
from relaylite.ir.traversal import Task

#: symbol -> (tightness, operator). `:=` is the old spelling of `ref_write`.
_INFIX = {
    "*": (4, "multiply"),
    "/": (4, "divide"),
    "+": (3, "add"),
    "-": (3, "subtract"),
    "<": (2, "less"),
    ">": (2, "greater"),
    "<=": (2, "less_equal"),
    ">=": (2, "greater_equal"),
    "==": (1, "equal"),
    "!=": (1, "not_equal"),
    ":=": (0, ""),
}
_REFERENCE_FORMS = {"ref": (RefCreate, 1), "ref_read": (RefRead, 1), "ref_write": (RefWrite, 2)}
_COMPOUND_STARTS = {"(", "{", "fn", "if", "match", "match?", "let", *_REFERENCE_FORMS}
_ATTRIBUTE_WORDS = {"True": True, "False": False, "None": None, "nullptr": None}


class ExprParser:
    """Reads expressions at the cursor.

    `first_mention` has the token at which each global that is new to `globals` first appeared.
    With `numbered_in_order`, temporaries must count up from 0, as version 0.0.4 demands.
    """

    def __init__(self, types: TypeParser, dialect: Dialect, *, numbered_in_order: bool) -> None:
        self.tokens = types.tokens
        self.types = types
        self.dialect = dialect
        self.numbered_in_order = numbered_in_order
        self.globals: dict[str, GlobalVar] = {}
        self.first_mention: dict[str, int] = {}
        # Locals by name and temporaries by number, and what each binding in scope replaced.
        self._visible: dict[str | int, Expr | None] = {}
        self._hidden: list[tuple[str | int, Expr | None]] = []
        self._free: dict[str, Var] = {}
        self._temporaries = 0
        self._earlier_temporaries: dict[str | int, Expr | None] = {}

    # Scopes

    def _binder(self) -> tuple[str, Var]:
        """Read `%name` and its annotation, if any. Gives the key that its uses will have, too."""
        tokens, first = self.tokens, self.tokens.at
        name = tokens.name_of_variable("local", "a variable such as %x")
        key, span = self._key(name), tokens.span(first)
        return key, Var(name, self.types.annotation() if tokens.accept(":") else None, span)

    def _key(self, name: str) -> str:
        """The name just read, as a scope knows it. See Note [Dots in names]."""
        return write_variable(name) if self.tokens.peek(-1)[1] == '"' else name

    def _bind(self) -> Var:
        key, var = self._binder()
        self._hidden.append((key, self._visible.get(key)))
        self._visible[key] = var
        return var

    def _leave_scope(self, mark: int) -> None:
        while len(self._hidden) > mark:
            key, outer = self._hidden.pop()
            self._visible[key] = outer

    def end_definition(self) -> None:
        """The next definition may use this one's temporaries, or number its own afresh."""
        self._earlier_temporaries.update(self._visible)
        self._visible.clear()

    def _local(self) -> Expr:
        """A variable, with the projections that its token ends in."""
        tokens, first = self.tokens, self.tokens.at
        key, indices = self._key(tokens.name_of_variable("local", "a variable")), []
        while (found := self._visible.get(key) or self._free.get(key)) is None:
            stem, _, index = key.rpartition(".")
            if not (stem and index.isdigit()):
                advice = "; to divide, put spaces around the /" if "/" in key else ""
                raise tokens.error(f"variable %{key} is not in scope{advice}", first)
            key = stem
            indices.append(tokens.natural(index))
        for number in reversed(indices):
            found = TupleGetItem(found, number, tokens.span(first))
        return found

    def global_var(self) -> GlobalVar:
        name = self.tokens.name_of_variable("global", "a global such as @main")
        if name not in self.globals:
            self.globals[name] = GlobalVar(name)
            self.first_mention[name] = self.tokens.at - 1
        return self.globals[name]

    # Blocks

    def block(self, *, sequence: bool = True) -> Task[Expr]:
        """Bindings, then a result. Without `sequence`, the first `e;` ends the block."""
        tokens, mark = self.tokens, len(self._hidden)
        lets: list[tuple[Var, Expr, int]] = []
        while True:
            first = tokens.at
            if tokens.accept("let"):
                var = self._bind()
                tokens.expect("=")
                lets.append((var, (yield self._expression()), first))
                tokens.expect(";")
            elif tokens.kind() == "temporary" and tokens.peek(1) == "=":
                number = tokens.natural(tokens.take("temporary", "%N")[1:])
                tokens.expect("=")
                self._name_temporary(number, (yield self._expression()), first)
                tokens.expect(";")
            elif tokens.accept("free_var"):
                key, var = self._binder()
                self._free[key] = var
                tokens.accept(";")
            else:
                result: Expr = yield self._expression()
                if not (sequence and (tokens.accept(";") or tokens.accept(";;"))):
                    break
                lets.append((Var(""), result, first))
        self._leave_scope(mark)
        for var, value, first in reversed(lets):
            result = Let(var, value, result, tokens.span(first))
        return result

    def _name_temporary(self, number: int, value: Expr, first: int) -> None:
        if self.numbered_in_order and number != self._temporaries:
            raise self.tokens.error(f"expected %{self._temporaries}, got %{number}", first)
        self._temporaries += 1
        if number in self._visible:
            self._hidden.append((number, self._visible[number]))
        self._visible[number] = value

    def _braced(self) -> Task[Expr]:
        self.tokens.expect("{")
        body = yield from self.block()
        self.tokens.expect("}")
        return body

    # Expressions

    def _expression(self) -> Task[Expr]:
        """Operands, each with its prefixes and suffixes, joined by infix operators."""
        tokens, texts, kinds = self.tokens, self.tokens.texts, self.tokens.kinds
        waiting: list[tuple[Expr, str, int]] = []
        while True:
            first = tokens.at
            minus_signs = self._minus_signs()
            node: Expr
            if kinds[tokens.at] == "number" or is_non_finite(texts[tokens.at]):
                node = self._literal(first, minus_signs % 2 == 1)
                minus_signs = 0
            elif texts[tokens.at] in _COMPOUND_STARTS:
                node = yield from self._compound()
            else:
                node = self._atom()
            while True:
                if texts[tokens.at] in ("(", "["):
                    node = yield from self._call(node, first + minus_signs)
                elif kinds[tokens.at] == "field":
                    index = tokens.natural(tokens.take("field", ".N")[1:])
                    node = TupleGetItem(node, index, tokens.span(first + minus_signs))
                elif tokens.accept("^"):
                    node = RefRead(node, tokens.span(first + minus_signs))
                else:
                    break
            for _ in range(minus_signs):
                node = Call(Op.get("negative"), [node], span=tokens.span(first))
            symbol = texts[tokens.at]
            tightness = _INFIX[symbol][0] if symbol in _INFIX else -1
            while waiting and _INFIX[waiting[-1][1]][0] >= tightness:
                left, earlier, first = waiting.pop()
                node = self._infix(left, earlier, node, first)
            if tightness < 0:
                return node
            waiting.append((node, symbol, first))
            tokens.at += 1

    def _minus_signs(self) -> int:
        count = 0
        while self.tokens.accept("-"):
            count += 1
        return count

    def _infix(self, left: Expr, symbol: str, right: Expr, first: int) -> Expr:
        span = self.tokens.span(first)
        if symbol == ":=":
            return RefWrite(left, right, span)
        return Call(Op.get(_INFIX[symbol][1]), [left, right], span=span)

    def _literal(self, first: int, negative: bool) -> Constant:
        tokens = self.tokens
        try:
            value = read_scalar(tokens.peek(), negative)
        except ValueError as error:
            raise tokens.error(str(error)) from None
        tokens.at += 1
        return Constant(NDArray(value), tokens.span(first))

    def _atom(self) -> Expr:
        tokens, first = self.tokens, self.tokens.at
        kind, text = tokens.kinds[first], tokens.texts[first]
        if kind == "local":
            return self._local()
        if kind == "temporary":
            number = tokens.natural(tokens.take(kind, "%N")[1:])
            named = self._visible.get(number) or self._earlier_temporaries.get(number)
            if named is None:
                raise tokens.error(f"{text} is not defined", first)
            return named
        if kind == "global":
            return self.global_var()
        if tokens.accept("True") or tokens.accept("False"):
            return Constant(NDArray(np.array(text == "True")), tokens.span(first))
        if text == "meta":
            entry: Expr = self.types.meta_entry(Expr, "an expression")
            return entry
        if tokens.accept("&"):
            return self._constructor()
        key = self.types.constructor_key("an expression")
        constructor = self.types.constructors.get(key)
        if constructor is None:
            op = Op.find(key) if isinstance(key, str) else None
            if op is None:
                raise tokens.error(f"{_spelled(key)} is not an operator or a constructor", first)
            return op
        if constructor.inputs or tokens.peek() in ("(", "["):
            return constructor
        return Call(constructor, [], span=tokens.span(first))

    def _constructor(self) -> Constructor:
        first, key = self.tokens.at, self.types.constructor_key("a constructor")
        if key not in self.types.constructors:
            raise self.tokens.error(f"constructor {_spelled(key)} is not defined", first)
        return self.types.constructors[key]

    def _compound(self) -> Task[Expr]:
        tokens, first, word = self.tokens, self.tokens.at, self.tokens.peek()
        if word == "{":
            return (yield from self._braced())
        if word == "let":
            return (yield from self.block(sequence=False))
        tokens.at += 1
        if word == "fn":
            return (yield from self.function(first))
        if word == "if":
            return (yield from self._if(first))
        if word in ("match", "match?"):
            return (yield from self._match(first, complete=word == "match"))
        if word != "(":
            tokens.expect("(")
        parts: list[Expr] = []
        for _ in tokens.items(")"):
            parts.append((yield self.block()))
        if word == "(":
            grouping = len(parts) == 1 and tokens.peek(-2) != ","
            return parts[0] if grouping else Tuple(parts, tokens.span(first))
        form, arity = _REFERENCE_FORMS[word]
        if len(parts) != arity:
            raise tokens.error(f"{word}: expected {arity} operands, got {len(parts)}", first)
        node: Expr = form(*parts, tokens.span(first))
        return node

    def function(self, first: int) -> Task[Function]:
        """What follows `fn` or `def @name`."""
        tokens, mark = self.tokens, len(self._hidden)
        params: list[Var] = []
        attributes: dict[str, Any] = {}
        with self.types.parameters() as type_params:
            tokens.expect("(")
            for _ in tokens.items(")"):
                if attributes or self._at_attribute():
                    yield from self.attribute(attributes)
                else:
                    params.append(self._bind())
            ret_type = self.types.annotation() if tokens.accept("->") else None
            body = yield from self._braced()
        self._leave_scope(mark)
        return Function(params, body, ret_type, type_params, attributes, tokens.span(first))

    def _if(self, first: int) -> Task[Expr]:
        tokens = self.tokens
        tokens.expect("(")
        cond = yield self.block()
        tokens.expect(")")
        yes = yield from self._braced()
        tokens.expect("else")
        no = yield self._if(tokens.at - 1) if tokens.accept("if") else self._braced()
        return If(cond, yes, no, tokens.span(first))

    def _match(self, first: int, *, complete: bool) -> Task[Expr]:
        tokens, clauses = self.tokens, []
        data = yield self._expression()
        tokens.expect("{")
        for _ in tokens.items("}"):
            mark = len(self._hidden)
            pattern = yield self._pattern()
            tokens.expect("=>")
            clauses.append(Clause(pattern, (yield self.block())))
            self._leave_scope(mark)
        return Match(data, clauses, complete, tokens.span(first))

    def _pattern(self) -> Task[Pattern]:
        tokens = self.tokens
        if tokens.accept("_"):
            return PatternWildcard()
        if tokens.kind() == "local":
            return PatternVar(self._bind())
        if tokens.peek() != "(" and tokens.kind() not in ("word", "string"):
            raise tokens.expected("a pattern")
        constructor = None if tokens.peek() == "(" else self._constructor()
        fields = []
        for _ in tokens.items(")") if tokens.accept("(") else ():
            fields.append((yield self._pattern()))
        return PatternConstructor(constructor, fields) if constructor else PatternTuple(fields)

    # Calls and attributes

    def _call(self, callee: Expr, first: int) -> Task[Expr]:
        tokens, texts = self.tokens, self.tokens.texts
        type_args = self.types.arguments() if tokens.peek() == "[" else None
        if isinstance(callee, Constructor) and not callee.inputs and tokens.peek() != "(":
            return Call(callee, [], None, type_args, tokens.span(first))
        tokens.expect("(")
        args: list[Expr] = []
        values: dict[str, Any] = {}
        for _ in tokens.items(")"):
            if values or self._at_attribute():
                yield from self.attribute(values)
            elif tokens.kind() == "local" and texts[tokens.at + 1] in (",", ")"):
                args.append(self._local())  # the common case, without a task
            elif (record := self._stored_record()) is not None:
                values.update(record.items(), attrs_type_key=record.type_key)
            else:
                args.append((yield self._expression()))
        try:
            given = {name: value for name, value in values.items() if name != "attrs_type_key"}
            call = upgraded(self.dialect, callee, args, given)
            call = call or Call(callee, args, _call_attrs(callee, values), type_args)
        except RelayError as error:
            raise tokens.error(str(error), first) from None
        call.span = tokens.span(first)
        return call

    def _stored_record(self) -> Attrs | None:
        """Read a `meta[...]` that holds all the attributes of a call, if that is what comes."""
        first = self.tokens.at
        if self.tokens.peek() == "meta" and isinstance(entry := self.types.meta_entry(), Attrs):
            return entry
        self.tokens.at = first
        return None

    def _at_attribute(self) -> bool:
        return self.tokens.peek(1) == "=" and self.tokens.kind() in ("word", "string")

    def attribute(self, values: dict[str, Any]) -> Task[None]:
        """Read `key=value` into `values`."""
        tokens, first = self.tokens, self.tokens.at
        key = tokens.word("an attribute such as axis=1", keywords=True)
        if key in values:
            raise tokens.error(f"attribute {key} is given twice", first)
        tokens.expect("=")
        values[key] = yield self._attribute_value(0)

    def _attribute_value(self, depth: int) -> Task[Any]:
        tokens, text = self.tokens, self.tokens.peek()
        if depth > limits.max_attribute_nesting:
            raise tokens.error(
                f"an attribute nests more than {limits.max_attribute_nesting} deep; "
                "raise relaylite.formats.limits.max_attribute_nesting to read it"
            )
        if tokens.accept("[") or tokens.accept("("):
            items = []
            for _ in tokens.items("]" if text == "[" else ")"):
                items.append((yield self._attribute_value(depth + 1)))
            return tuple(items)
        if not tokens.accept("{"):
            return self._simple_attribute_value()
        entries = {}
        for _ in tokens.items("}"):
            first, key = tokens.at, self._simple_attribute_value()
            if isinstance(key, dict | list | tuple):
                raise tokens.error(f"a {type(key).__name__} cannot be a key", first)
            tokens.expect(":")
            entries[key] = yield self._attribute_value(depth + 1)
        return entries

    def _simple_attribute_value(self) -> Any:
        tokens, kind, text = self.tokens, self.tokens.kind(), self.tokens.peek()
        if kind == "string":
            return tokens.string()
        if kind in ("local", "global"):
            return self._atom()
        if tokens.accept("&"):
            if not isinstance(var := self._local(), Var):
                raise tokens.error("expected a variable, got a projection", tokens.at - 1)
            return var.vid
        if text == "meta":
            return self.types.meta_entry()
        if text in _ATTRIBUTE_WORDS:
            tokens.at += 1
            return _ATTRIBUTE_WORDS[text]
        negative = self._minus_signs() % 2 == 1
        if tokens.kind() != "number" and not is_non_finite(tokens.peek()):
            raise tokens.expected("an attribute value")
        try:
            value, _ = read_number(tokens.peek(), negative)
        except ValueError as error:
            raise tokens.error(str(error)) from None
        tokens.at += 1
        return value


def _call_attrs(callee: Expr, values: dict[str, Any]) -> Attrs | None:
    if "attrs_type_key" not in values:
        if isinstance(callee, Op):
            return callee.make_attrs(values)
        return make_record("DictAttrs", values) if values else None
    type_key = values.pop("attrs_type_key")
    if type_key is None and not values:
        return None
    if not isinstance(type_key, str):
        raise RelayError(f"attrs_type_key: expected a string, got {type(type_key).__name__}")
    return make_record(type_key, values)


def _spelled(key: str | tuple[str, str]) -> str:
    return key if isinstance(key, str) else "::".join(key)
