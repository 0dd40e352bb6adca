"""Prints types and their definitions, and gathers the metadata that a text needs.

Note [Large types]
Types share their parts, so written out in full a type can be exponentially larger than its
program, and a chain of ever deeper types is quadratic. A type of more than `_LARGE` parts is
therefore labelled where it first appears, `$0:(...)`, and is `$0` from then on. Types must be
printed in the order of the final text. In a comment, a large type is `...`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from relaylite.formats.json_writer import type_key_of
from relaylite.formats.spelling import write_key, write_name, write_type_name
from relaylite.ir.dims import ANY, Dim, SizeVar
from relaylite.ir.expr import Constructor
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, run
from relaylite.ir.types import (
    FuncType,
    GlobalTypeVar,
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

_LARGE = 300


class Metadata:
    """The nodes that a text refers to as `meta[key][index]`."""

    def __init__(self) -> None:
        self.table: dict[str, list[Any]] = {}
        self._references: dict[int, str] = {}

    def reference(self, item: Any, key: str | None = None) -> str:
        if id(item) not in self._references:
            key = key or type_key_of(item)
            entries = self.table.setdefault(key, [])
            self._references[id(item)] = f"meta[{write_key(key)}][{len(entries)}]"
            entries.append(item)
        return self._references[id(item)]


class Namer:
    """Hands out distinct names: a clashing one gets 1, 2, ... appended."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        self._clashes: Counter[str] = Counter()

    def claim(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            self._clashes[stem] += 1
            name = f"{stem}{self._clashes[stem]}"
        self.taken.add(name)
        return name

    def release(self, name: str) -> None:
        self.taken.discard(name)
        self._clashes.pop(name, None)


class TypePrinter:
    """Prints the types of one text, in which `definitions` are the types defined."""

    def __init__(self, definitions: Sequence[TypeData], *, old_style: bool) -> None:
        self.metadata = Metadata()
        self._size_var_key = "Variable" if old_style else None
        self._defined = {data.header.name_hint for data in definitions}
        self._namer = Namer()
        self._namer.taken.update(self._defined)
        self._variables: dict[Type, str] = {}
        self._constructors: dict[tuple[str, str], str] = {}
        self._constructor_names = Counter(
            constructor.name_hint for data in definitions for constructor in data.constructors
        )
        # By the id of a type: its size, and its text. That of a type with variables in it holds
        # only while they are in scope.
        self._sizes: dict[int, int] = {}
        self._ground_texts: dict[int, str] = {}
        self._scoped_texts: dict[int, str] = {}
        self._labels = 0

    def text(self, type_: Type) -> str:
        known = self._texts(type_).get(id(type_))
        if known is not None:
            return known
        out: list[str] = []
        run(self._write(type_, out))
        return "".join(out)

    def comment(self, type_: Type) -> str:
        return "..." if self._is_large(type_) else self.text(type_)

    def definition(self, data: TypeData) -> str:
        header = write_type_name(data.header.name_hint)
        if data.header.kind != Kind.AdtHandle:
            header += f": {data.header.kind.name}"
        with self.parameters(data.type_vars) as parameters:
            lines = [f"type {header}{parameters} {{"]
            for constructor in data.constructors:
                fields = ", ".join(map(self.text, constructor.inputs))
                lines.append(f"  {self.constructor(constructor)}{fields and f'({fields})'},")
        return "\n".join([*lines, "}"])

    def constructor(self, constructor: Constructor) -> str:
        """Its name, qualified by its type's if an operator or another constructor has it too."""
        owner, name = key = constructor.belong_to.name_hint, constructor.name_hint
        if key not in self._constructors:
            if owner not in self._defined:
                self.metadata.reference(constructor)
                self._constructor_names[name] += 1
            ambiguous = self._constructor_names[name] > 1 or Op.find(name) is not None
            prefix = f"{write_type_name(owner)}::" if ambiguous else ""
            self._constructors[key] = prefix + write_name(name)
        return self._constructors[key]

    @contextmanager
    def parameters(self, params: Sequence[TypeVar]) -> Iterator[str]:
        """Bring type parameters into scope for the block, and give their declaration."""
        if not params:
            yield ""
            return
        hidden = {param: self._variables[param] for param in params if param in self._variables}
        outer_texts, outer_count = self._scoped_texts, len(self._scoped_texts)
        if hidden:
            self._scoped_texts = {}
        names, declarations = [], []
        for param in params:
            names.append(self._namer.claim(param.name_hint))
            name = self._variables[param] = write_type_name(names[-1])
            declarations.append(name if param.kind == Kind.Type else f"{name}: {param.kind.name}")
        yield f"[{', '.join(declarations)}]"
        for param, name in zip(params, names, strict=True):
            self._namer.release(name)
            self._variables.pop(param, None)
        self._variables.update(hidden.items())
        self._scoped_texts = outer_texts
        while len(outer_texts) > outer_count:
            outer_texts.popitem()

    def _texts(self, type_: Type) -> dict[int, str]:
        return self._ground_texts if type_.is_ground else self._scoped_texts

    def _is_large(self, root: Type) -> bool:
        sizes, stack = self._sizes, [root]
        while id(root) not in sizes:
            if missing := [part for part in stack[-1].parts if id(part) not in sizes]:
                stack += missing
            else:
                top = stack.pop()
                sizes[id(top)] = min(_LARGE + 1, 1 + sum(sizes[id(part)] for part in top.parts))
        return sizes[id(root)] > _LARGE

    def _write(self, type_: Type, out: list[str]) -> Task[None]:
        known = self._texts(type_).get(id(type_))
        if known is not None:
            out.append(known)
        elif self._is_large(type_):  # see Note [Large types]
            label = f"${self._labels}"
            self._labels += 1
            out.append(f"{label}:")
            yield from self._write_in_full(type_, out)
            self._texts(type_)[id(type_)] = label
        else:
            start = len(out)
            yield from self._write_in_full(type_, out)
            self._texts(type_)[id(type_)] = "".join(out[start:])

    def _write_in_full(self, type_: Type, out: list[str]) -> Task[None]:
        match type_:
            case TensorType():
                dims = ", ".join(map(self._dimension, type_.shape))
                out.append(f"Tensor[({dims}), {type_.dtype}]" if dims else type_.dtype)
            case TupleType():
                closer = ",)" if len(type_.fields) == 1 else ")"
                yield from self._write_list("(", type_.fields, closer, out)
            case RefType():
                yield from self._write_list("ref(", type_.parts, ")", out)
            case TypeCall():
                yield self._write(type_.func, out)
                yield from self._write_list("[", type_.args, "]", out)
            case FuncType():
                with self.parameters(type_.type_params) as parameters:
                    yield from self._write_list(f"fn {parameters}(", type_.arg_types, ")", out)
                    if type_.type_constraints:
                        yield from self._write_list(" where (", type_.type_constraints, ")", out)
                    out.append(" -> ")
                    yield self._write(type_.ret_type, out)
            case TypeRelation():
                rest = TypeRelation(type_.func, (), type_.num_inputs, type_.attrs)
                yield from self._write_list("relation[", type_.args, "] ", out)
                out.append(self.metadata.reference(rest))
            case GlobalTypeVar():
                if type_.name_hint not in self._defined:
                    self.metadata.reference(type_)
                    self._namer.taken.add(type_.name_hint)
                out.append(write_type_name(type_.name_hint))
            case TypeVar():
                out.append(self._variables.get(type_) or self._free_variable(type_))
            case TypeData():
                out.append(self.metadata.reference(type_))
            case _:
                out.append("_")

    def _write_list(
        self, opener: str, types: Sequence[Type], closer: str, out: list[str]
    ) -> Task[None]:
        out.append(opener)
        for position, type_ in enumerate(types):
            if position:
                out.append(", ")
            yield self._write(type_, out)
        out.append(closer)

    def _free_variable(self, var: TypeVar) -> str:
        """A type variable that nothing binds is declared by a copy in the metadata."""
        name = self._namer.claim(var.name_hint)
        self.metadata.reference(TypeVar(name, var.kind))
        self._variables[var] = write_type_name(name)
        return self._variables[var]

    def _dimension(self, dim: Dim) -> str:
        if isinstance(dim, SizeVar):
            return self.metadata.reference(dim, self._size_var_key)
        return "?" if dim is ANY else str(dim)
