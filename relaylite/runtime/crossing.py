"""The one way in and the one way out for values, on every executor.

Both walk a value by its form (forms.py), leaves first, with a stack of their own. What was shared
stays shared. An executor supplies only how it makes and reads a tensor, a record, a reference and
a function. References and closures can lead back to themselves, so what they hold is walked later.
"""

# ruff: noqa: B905 (a list's forms never end, and the keyword doubles the cost of `zip`)

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from relaylite.ir.errors import ArgumentError
from relaylite.ir.tensor import Array
from relaylite.ir.types import TupleType
from relaylite.runtime.arguments import describe_value
from relaylite.runtime.forms import (
    Case,
    Form,
    FunctionForm,
    Items,
    PostponedForm,
    RecordForm,
    ReferenceForm,
    TensorForm,
)
from relaylite.runtime.values import Closure, Immutable, RefValue, Snapshot

_UNFINISHED = object()
_SHOWN_STEPS = 12
#: For how many forms a value remembers its layout: a loss and a prediction may share their data.
_KEPT_FORMS = 4
#: Values, their forms, and what to do with them once they have crossed.
Later = tuple[Sequence[Any], Iterable[Form], Callable[[list[Any]], None]]


class Misfit(ArgumentError):
    """An argument does not suit its form. Nothing has run."""


class Place(NamedTuple):
    """What errors call an argument, and the name that starts a path into it."""

    description: str
    name: str


def located(error: ArgumentError, place: Place, steps: Sequence[str]) -> Misfit:
    """`error`, led by its argument and by the path from there, such as `batch[7][1]`."""
    if len(steps) > 2 * _SHOWN_STEPS:
        steps = [*steps[:_SHOWN_STEPS], " ... ", *steps[-_SHOWN_STEPS:]]
    path = f"at {place.name}{''.join(steps)}: " if steps else ""
    return Misfit(f"{place.description}: {path}{error}")


class Crossing(ABC):
    """The passage of one call's values into an executor and out of it."""

    #: Whether an `Immutable` value may remember what it became, and so cost nothing next time.
    can_keep = False
    is_committed = False
    #: Tells one of the executor's values from another.
    identity: Callable[[Any], int] = id

    def __init__(self) -> None:
        #: What must stay alive as long as the values that went in are in use.
        self.owners: list[Any] = []
        self.later: list[Later] = []
        #: The arguments in which a `PostponedForm` was passed over, until `is_committed` is set.
        self.postponed: tuple[Place, ...] = ()
        #: What the records that went in became, by identity and form; and those that came out.
        self.seen: dict[int, Any] = {}
        self._read: dict[int, Any] = {}
        self._visited: list[Any] = []  # so that no identity is used twice

    @abstractmethod
    def make_tensor(self, value: Any, form: TensorForm) -> Any: ...

    @abstractmethod
    def make_record(self, case: Case, fields: Sequence[Any]) -> Any: ...

    @abstractmethod
    def make_reference(self, cell: RefValue, form: ReferenceForm) -> Any: ...

    @abstractmethod
    def make_function(self, value: Any, form: FunctionForm) -> Any: ...

    @abstractmethod
    def read_tensor(self, value: Any, form: TensorForm) -> Array:
        """An array that nothing else shares. Raises ArgumentError if it has another shape."""

    @abstractmethod
    def read_record(self, value: Any) -> tuple[int, Sequence[Any]]:
        """The tag and the fields."""

    @abstractmethod
    def read_reference(self, value: Any, form: ReferenceForm) -> RefValue: ...

    @abstractmethod
    def read_function(self, value: Any, form: FunctionForm) -> Closure: ...

    @abstractmethod
    def form_of(self, value: Any) -> Form:
        """The form of one of the executor's values whose type is open."""

    def inward(self, value: Any, form: Any, place: Place) -> Any:
        """A caller's value, checked, as the executor holds it."""
        (made,) = self._walk_in((value,), (form,), place)
        while self.later:
            values, forms, finish = self.later.pop()
            finish(self._walk_in(values, forms, Place(f"{place.description}: in a reference", "")))
        return made

    def inward_all(
        self, values: Sequence[Any], form: RecordForm, places: Sequence[Place]
    ) -> list[Any]:
        """A call's arguments, which together have the form of a tuple."""
        return list(map(self.inward, values, form.case(0).forms, places))

    def _walk_in(self, values: Sequence[Any], forms: Any, place: Place) -> list[Any]:
        """`waiting` has the fields of the innermost open record that are still to do, and `made`
        those that are done. `stack` has the same for the records around it, so at an error it
        spells the path. A value that will be kept also notes, in `outer`, the state to go back to.
        """
        make_tensor, make_record = self.make_tensor, self.make_record
        waiting = zip(values, forms)
        made: list[Any] = []
        stack: list[tuple[Any, ...]] = []
        seen, visited = self.seen, self._visited
        is_inside_kept = False
        try:
            while True:
                for value, form in waiting:
                    if form.is_tensor:
                        made.append(make_tensor(value, form))
                        continue
                    if not form.has_fields:
                        form = form.fitting(value)
                        if not form.has_fields:
                            made.append(self._make_leaf(value, form, place))
                            continue
                    key = id(value) + form.salt
                    if key in seen:
                        if seen[key] is _UNFINISHED:
                            raise ArgumentError(f"{describe_value(value)} contains itself")
                        made.append(seen[key])
                        continue
                    content, outer = value, None
                    if isinstance(value, Immutable):
                        if self.can_keep and _is_worth_keeping(value, form):
                            if value._kept and (record := self.recall(value, form)):
                                made.append(record)
                                continue
                            outer = form, seen, self.owners, is_inside_kept
                        content = value._value if isinstance(value, Snapshot) else value
                    case, fields = form.split(content)
                    seen[key] = _UNFINISHED
                    visited.append(value)
                    stack.append((waiting, made, case, key, value, outer))
                    if outer and (content is not value or not is_inside_kept):
                        # It starts afresh, so that it keeps no other argument alive.
                        seen, self.owners, is_inside_kept = {}, [], True
                    waiting, made = zip(fields, case.forms), []
                    break
                else:
                    if not stack:
                        return made
                    fields = made
                    waiting, made, case, key, value, outer = stack.pop()
                    if type(case) is Items and case.chain:
                        record = self._make_chain(*case.chain, fields)
                    else:
                        record = make_record(case, fields)
                    if outer:
                        owners = self.owners
                        form, seen, self.owners, is_inside_kept = outer
                        self.keep(value, form, record, owners)
                    seen[key] = record
                    made.append(record)
        except ArgumentError as error:
            done = [*(frame[1] for frame in stack), made][1:]
            steps = [frame[2].step(len(fields)) for frame, fields in zip(stack, done, strict=True)]
            raise located(error, place, steps) from None

    def keep(self, value: Immutable, form: Form, record: Any, owners: list[Any]) -> None:
        value._kept = (form.key, record, owners), *value._kept[: _KEPT_FORMS - 1]
        if owners is not self.owners:
            self.owners.append(owners)

    def recall(self, value: Immutable, form: Form) -> Any:
        """What `value` became in an earlier call, or None."""
        for key, record, owners in value._kept:
            if key is form.key:
                if owners is not self.owners:
                    self.owners.append(owners)
                return record
        return None

    def _make_chain(self, cons: Case, nil: Case, items: list[Any]) -> Any:
        chain = self.make_record(nil, ())
        for item in reversed(items):
            chain = self.make_record(cons, (item, chain))
        return chain

    def _make_leaf(self, value: Any, form: Form, place: Place) -> Any:
        if isinstance(form, TensorForm):
            return self.make_tensor(value, form)
        if isinstance(form, FunctionForm):
            return self.make_function(form.take(value), form)
        if isinstance(form, ReferenceForm) and isinstance(value, RefValue):
            return self.make_reference(value, form)
        if isinstance(form, PostponedForm) and isinstance(value, form.cls):
            if self.is_committed:
                return self.make_tensor(form.convert(value), form.form)
            self.postponed += (place,)
            return 0  # The argument will be walked again.
        raise form.refusal(value)

    def outward(self, values: Sequence[Any], forms: Any) -> list[Any]:
        """The executor's values, as the caller gets them."""
        read_tensor, read_record, identity = self.read_tensor, self.read_record, self.identity
        waiting = zip(values, forms)
        made: list[Any] = []
        stack: list[tuple[Any, ...]] = []
        seen = self._read
        while True:
            for value, form in waiting:
                if type(form) is Form:
                    form = self.form_of(value)
                if form.is_tensor:
                    made.append(form.give(read_tensor(value, form)))
                elif (key := identity(value) + form.salt) in seen:
                    made.append(seen[key])
                elif form.has_fields:
                    tag, fields = read_record(value)
                    case = form.case(tag)
                    if type(case) is Items and case.chain:
                        fields = self._read_chain(fields)
                    stack.append((waiting, made, case, key if form.is_shared else 0))
                    waiting, made = zip(fields, case.forms), []
                    break
                elif isinstance(form, ReferenceForm):
                    made.append(self.read_reference(value, form))
                else:
                    made.append(seen.setdefault(key, form.give(self.read_function(value, form))))
            else:
                if not stack:
                    return made
                fields = made
                waiting, made, case, key = stack.pop()
                seen[key] = built = case.build(fields)
                made.append(built)

    def _read_chain(self, cell: Sequence[Any]) -> list[Any]:
        items = []
        while cell:
            items.append(cell[0])
            _, cell = self.read_record(cell[1])
        return items


def _is_worth_keeping(value: Immutable, form: Any) -> bool:
    """A tuple of the executors' is read afresh, because callers refill its tensors."""
    return (isinstance(value, Snapshot) or type(form.type) is not TupleType) and form.is_only_data
