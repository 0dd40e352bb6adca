"""Native code lays a value out as the general walk does, and leaves Python's objects as it found
them."""

import gc
import struct
import sys
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest

import relaylite as relay
from relaylite import Data
from relaylite.ir.errors import ArgumentError
from relaylite.ir.tensor import NDArray
from relaylite.runtime.crossing import Misfit
from relaylite.runtime.objects import Listed, Number, Record, bind
from relaylite.runtime.vm.boundary import Passage
from relaylite.runtime.vm.converters import DEPTH

INT = Number("int64", weak=True)
REALS = [0.0, -0.0, 0.1, -1.5, 1e-46, 1e-40, 1e-300, 3.4e38, 3.402e38, np.inf, -np.inf, np.nan]


@pytest.fixture(autouse=True)
def on_the_vm(monkeypatch):
    monkeypatch.setenv("RELAYLITE_EXECUTOR", "vm")


def identity(type_text):
    return relay.compile(f"""#[version = "0.0.5"]
type Rose {{ Rose((int32, float32), List[Rose]) }}
def @main(%x: {type_text}) {{ %x }}""")


def over(form):
    x, mod = relay.var("x", form.type), relay.Prelude().mod.clone()
    mod["main"] = relay.Function([x], x)
    return bind(mod, "main", [form], form)


def rose(*children):
    return Data("Rose", (len(children), 0.5), list(children))


@pytest.mark.parametrize(
    ("dtype", "numbers"),
    [
        ("bool", [True, False]),
        ("int32", [0, -1, 2**31 - 1, -(2**31)]),
        ("int64", [0, -1, 2**60 - 1, 2**60, -(2**60), -(2**60) - 1, 2**63 - 1, -(2**63)]),
        ("float32", REALS),
        ("float64", [*REALS, 1e57, 1e58, 1e-96, 1e-97, 1e300, *struct.unpack("d", b"\1" * 8)]),
    ],
)
def test_numbers_keep_their_bits(dtype, numbers):
    assert np.array(identity(f"List[{dtype}]")(numbers)).tobytes() == (
        np.array(numbers, dtype).tobytes()
    )


@pytest.mark.parametrize("number", [2**31, -(2**31) - 1, 2**32, 2**64, 2**64 - 1])
def test_a_number_that_does_not_fit_is_refused_in_its_place(number):
    with pytest.raises(ArgumentError, match=r"at x\[1\]\[0\]"):
        identity("List[(int32, bool)]")([(1, True), (number, False)])


@pytest.mark.parametrize("count", [0, 1, 3, 4, 5000])
def test_ordinary_values_do_not_need_the_general_walk(count, monkeypatch):
    monkeypatch.delattr(Passage, "walk")
    forest = [rose(rose(), relay.freeze(rose(rose())), rose()) for _ in range(count)]
    assert identity("List[Rose]")(forest) == forest


@pytest.mark.parametrize("levels", [20, DEPTH // 2, DEPTH, 10 * DEPTH])
def test_what_is_shared_stays_shared_at_any_depth(levels):
    tree = rose()
    for _ in range(levels):
        tree = rose(tree, tree)
    got = identity("Rose")(tree)
    for _ in range(levels):
        left, got = got.fields[1]
        assert left is got


def test_a_value_that_contains_itself_is_refused():
    tree = rose()
    tree.fields[1].extend([tree, tree])
    with pytest.raises(ArgumentError, match="contains itself"):
        identity("Rose")(tree)


@pytest.mark.parametrize("last", [rose(), Data("Rose", (1, 2.0, 3), []), Data("Rose", (1, ""), [])])
def test_no_reference_is_gained_or_lost(last):
    same, shared = identity("List[Rose]"), rose(rose())
    forest = [shared, rose(shared, last)]
    parts = [forest, shared, shared.fields, *shared.fields, last, last.fields, *last.fields]
    before = [*map(sys.getrefcount, parts)]
    with suppress(ArgumentError):
        same(forest)
    gc.collect()  # An error's frames refer to one another.
    assert [*map(sys.getrefcount, parts)] == before


@dataclass
class Lazy:
    """Reading its field runs code of the test's choice."""

    action: object

    @property
    def word(self):
        return self.action()


def test_a_field_that_is_missing_is_a_misfit_and_any_other_error_is_the_callers():
    same = over(Listed(Record(Lazy, ["word"], [INT])))
    with pytest.raises(Misfit, match=r"x\[1\]: this Lazy has other fields"):
        same([Lazy(int), Lazy(lambda: None.word)])
    with pytest.raises(ZeroDivisionError):
        same([Lazy(int), Lazy(lambda: 1 // 0)])


def test_a_list_that_shrinks_while_it_is_read_is_an_error_and_no_crash():
    items = [Lazy(lambda: items.clear() or 1), Lazy(int)]
    with pytest.raises(IndexError):
        over(Listed(Record(Lazy, ["word"], [INT])))(items)


def many_arrays():
    params = [relay.var(f"x{n}", shape=(2, 3)) for n in range(5)]
    total = sum(params[1:], params[0])
    return relay.create_executor("vm").evaluate(relay.Function(params, total))


@pytest.mark.parametrize(
    "spelled",
    [
        lambda x: x,
        NDArray,
        np.asfortranarray,
        lambda x: x.repeat(2, 1)[:, ::2],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"." + x.tobytes(), "float32", offset=1).reshape(2, 3),
        np.ndarray.tolist,
    ],
)
def test_one_of_many_arrays_may_lie_in_any_way(spelled):
    function, x = many_arrays(), np.arange(6, dtype="float32").reshape(2, 3)
    for _ in range(2):
        np.testing.assert_array_equal(function(x, x, spelled(x * x), x, x).numpy(), 4 * x + x * x)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 2), "float32"), ((6,), "float32"), ((2, 3, 1), "float32"), ((2, 3), "int32")],
)
def test_the_wrong_one_of_many_arrays_is_named(shape, dtype):
    function, x = many_arrays(), np.ones((2, 3), "float32")
    function(x, x, x, x, x)
    with pytest.raises(ArgumentError, match=r"argument %x3 .*expected Tensor\[\(2, 3\)"):
        function(x, x, x, np.ones(shape, dtype), x)
