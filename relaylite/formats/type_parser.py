"""Parses types, and holds the names that a whole text shares: types, constructors and `meta`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from relaylite.formats.tokens import Tokens
from relaylite.ir.dims import ANY, Dim, SymbolicDim
from relaylite.ir.dtypes import is_dtype_name
from relaylite.ir.expr import Constructor
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, run
from relaylite.ir.types import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    Kind,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeData,
    TypeRelation,
    TypeVar,
)

MetaTable = Mapping[str, Sequence[Any]]


class TypeParser:
    """Reads types and type definitions at the cursor.

    With `parentheses_group`, `(T)` is `T` and a one-tuple needs its comma, as in version 0.0.4.
    """

    def __init__(self, tokens: Tokens, meta: MetaTable, *, parentheses_group: bool) -> None:
        self.tokens = tokens
        self.meta = meta
        self.parentheses_group = parentheses_group
        self.names: dict[str, Type] = {}
        #: By name, and by (type name, name).
        self.constructors: dict[str | tuple[str, str], Constructor] = {}
        self._labelled: dict[str, Type] = {}

    # Names

    def adopt(self, item: object) -> None:
        """Make a type or constructor from outside the text known, unless its name is taken."""
        if isinstance(item, GlobalTypeVar | TypeVar):
            self.names.setdefault(item.name_hint, item)
        elif isinstance(item, Constructor):
            self.constructors.setdefault((item.belong_to.name_hint, item.name_hint), item)
            if Op.find(item.name_hint) is None:
                self.constructors.setdefault(item.name_hint, item)

    def constructor_key(self, description: str) -> str | tuple[str, str]:
        """Read `Name` or `Type::Name`."""
        name = self.tokens.word(description)
        return (name, self.tokens.word("a constructor")) if self.tokens.accept("::") else name

    def meta_entry(self, kind: Any = object, description: str = "") -> Any:
        """Read `meta[key][index]`, which must be an instance of `kind`."""
        tokens, first = self.tokens, self.tokens.at
        tokens.expect("meta")
        tokens.expect("[")
        key = tokens.word("a type key", keywords=True)
        tokens.expect("]")
        tokens.expect("[")
        index = tokens.natural(tokens.take("number", "an index"))
        tokens.expect("]")
        entries = self.meta.get(key, ())
        if index >= len(entries):
            problem = f"the metadata has {len(entries)} entries under {key}"
            raise tokens.error(f"meta[{key}][{index}] is missing: {problem}", first)
        if not isinstance(entries[index], kind):
            found = type(entries[index]).__name__
            raise tokens.error(f"meta[{key}][{index}]: expected {description}, got {found}", first)
        return entries[index]

    @contextmanager
    def parameters(self) -> Iterator[list[TypeVar]]:
        """Read `[A, B]`, if it is there, and keep those names in scope for the block."""
        tokens, found = self.tokens, {}
        closer = "]" if tokens.accept("[") else ">" if tokens.accept("<") else None
        for _ in tokens.items(closer) if closer else ():
            first, name = tokens.at, tokens.word("a type parameter")
            if name in found:
                raise tokens.error(f"type parameter {name} is declared twice", first)
            found[name] = TypeVar(name, self._kind() if tokens.accept(":") else Kind.Type)
        hidden = {name: self.names[name] for name in found if name in self.names}
        self.names.update(found)
        yield list(found.values())
        for name in found:
            del self.names[name]
        self.names.update(hidden)

    def _kind(self) -> Kind:
        if self.tokens.peek() not in Kind.__members__:
            raise self.tokens.expected(f"a kind ({', '.join(Kind.__members__)})")
        return Kind[self.tokens.word("a kind")]

    # Definitions

    def declare(self) -> GlobalTypeVar:
        """Read the name of a type that the text defines."""
        tokens, first = self.tokens, self.tokens.at
        if tokens.peek() == "Tensor" or is_dtype_name(tokens.peek()):
            raise tokens.error(f"{tokens.peek()} is a built-in type")
        name = tokens.word("a type name")
        if name in self.names:
            raise tokens.error(f"type {name} is defined twice", first)
        kind = self._kind() if tokens.accept(":") else Kind.AdtHandle
        header = self.names[name] = GlobalTypeVar(name, kind)
        return header

    def definition(self, header: GlobalTypeVar, *, extern: bool) -> TypeData:
        """Read what follows a declared name."""
        tokens, constructors = self.tokens, []
        with self.parameters() as type_vars:
            if not extern:
                tokens.expect("{")
                constructors = [self._constructor(header) for _ in tokens.items("}")]
        return TypeData(header, type_vars, constructors)

    def _constructor(self, header: GlobalTypeVar) -> Constructor:
        tokens, first = self.tokens, self.tokens.at
        key = self.constructor_key("a constructor")
        name = key if isinstance(key, str) else key[1]
        if key not in (name, (header.name_hint, name)):
            raise tokens.error(f"expected a constructor of {header.name_hint}", first)
        if key in self.constructors or (header.name_hint, name) in self.constructors:
            raise tokens.error(f"constructor {name} is defined twice", first)
        inputs = run(self._list(")")) if tokens.accept("(") else []
        constructor = Constructor(name, inputs, header)
        self.constructors[key] = self.constructors[header.name_hint, name] = constructor
        return constructor

    # Types

    def annotation(self) -> Type | None:
        """A type, or None for `_`."""
        return None if self.tokens.accept("_") else self._leaf() or run(self._compound())

    def arguments(self) -> list[Type]:
        """Read `[T, ...]`."""
        self.tokens.expect("[")
        return run(self._list("]"))

    def _list(self, closer: str) -> Task[list[Type]]:
        types = []
        for _ in self.tokens.items(closer):
            types.append(self._leaf() or (yield self._compound()))
        return types

    def _leaf(self) -> Type | None:
        """Read a type that has no types inside, if that is what comes."""
        tokens = self.tokens
        if tokens.accept("Tensor"):
            tokens.expect("[")
            tokens.expect("(")
            shape = [self._dimension() for _ in tokens.items(")")]
            tokens.expect(",")
            if not is_dtype_name(tokens.peek()):
                raise tokens.expected("a dtype")
            dtype = tokens.word("a dtype")
            tokens.accept(",")
            tokens.expect("]")
            return TensorType(shape, dtype)
        if is_dtype_name(tokens.peek()):
            return TensorType((), tokens.word("a dtype"))
        return IncompleteType() if tokens.accept("_") else None

    def _dimension(self) -> Dim:
        tokens = self.tokens
        if tokens.accept("?"):
            return ANY
        if tokens.peek() != "meta":
            digits = tokens.take("number", "a dimension")
            return tokens.natural(digits.removesuffix("i64").removesuffix("i32"))
        first = tokens.at
        dim: Dim = self.meta_entry(int | SymbolicDim, "a dimension")
        if isinstance(dim, int) and dim < 0:
            raise tokens.error(f"expected a dimension, got {dim}", first)
        return dim

    def _compound(self) -> Task[Type]:
        tokens, first = self.tokens, self.tokens.at
        found: Type
        if tokens.accept("("):
            fields = yield from self._list(")")
            is_group = self.parentheses_group and len(fields) == 1 and tokens.peek(-2) != ","
            return fields[0] if is_group else TupleType(fields)
        if tokens.accept("fn"):
            return (yield from self._function())
        if tokens.accept("ref"):
            tokens.expect("(")
            found = RefType(self._leaf() or (yield self._compound()))
            tokens.expect(")")
            return found
        if tokens.kind() == "label":
            return (yield from self._label())
        if tokens.peek() == "relation" and "relation" not in self.names:
            return (yield from self._relation())
        if tokens.peek() == "meta":
            found = self.meta_entry(Type, "a type")
        elif (name := tokens.word("a type")) in self.names:
            found = self.names[name]
        else:
            raise tokens.error(f"type {name} is not defined", first)
        if tokens.accept("["):
            return TypeCall(found, (yield from self._list("]")))
        return TypeCall(found, ()) if isinstance(found, GlobalTypeVar) else found

    def _function(self) -> Task[Type]:
        tokens, constraints = self.tokens, []
        with self.parameters() as type_params:
            tokens.expect("(")
            arg_types = yield from self._list(")")
            if tokens.accept("where"):
                tokens.expect("(")
                constraints = yield from self._list(")")
            tokens.expect("->")
            result = self._leaf() or (yield self._compound())
        return FuncType(arg_types, result, type_params, constraints)

    def _label(self) -> Task[Type]:
        """`$0:T` names a large type, and `$0` repeats it."""
        tokens, first = self.tokens, self.tokens.at
        label = tokens.take("label", "a label")
        if tokens.accept(":"):
            self._labelled[label] = self._leaf() or (yield self._compound())
        if label not in self._labelled:
            raise tokens.error(f"type {label} is not defined", first)
        return self._labelled[label]

    def _relation(self) -> Task[Type]:
        self.tokens.expect("relation")
        self.tokens.expect("[")
        args = yield from self._list("]")
        rest = self.meta_entry(TypeRelation, "a type relation")
        return TypeRelation(rest.func, args, rest.num_inputs, rest.attrs)
