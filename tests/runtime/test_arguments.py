import numpy as np
import pytest

from relaylite.ir.dims import ANY
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Constructor, Function, Var, const
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import NDArray
from relaylite.ir.types import GlobalTypeVar, TensorType, TypeData
from relaylite.runtime import ADT, ConstructorValue
from relaylite.runtime.arguments import as_tensor, bind_arguments
from relaylite.runtime.forms import Spelling

FUNCTION = Function([Var("a"), Var("b"), Var("a")], const(0))
MATRIX = TensorType((2, ANY), "float32")
DATA = np.arange(6, dtype="float32").reshape(2, 3)


def test_keywords_fill_what_positions_leave():
    assert bind_arguments(FUNCTION, (1, 2, 3), {}) == [1, 2, 3]
    assert bind_arguments(FUNCTION, (1,), {"a": 3, "b": 2}) == [1, 2, 3]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((1, 2, 3, 4), {}, r"expected 3 arguments \(a, b, a\), got 4"),
        ((1,), {"a": 1}, "no value for b"),
        ((1, 2), {"a": 1, "b": 1}, "two values for 'b'"),
        ((1, 2, 3), {"c": 1}, "unknown keyword 'c'"),
    ],
)
def test_wrong_arity(args, kwargs, message):
    with pytest.raises(ArgumentError, match=message):
        bind_arguments(FUNCTION, args, kwargs)


class Exporter:
    def __dlpack__(self, **options):
        return DATA.__dlpack__(**options)

    def __dlpack_device__(self):
        return DATA.__dlpack_device__()


@pytest.mark.parametrize("value", [DATA, NDArray(DATA), const(NDArray(DATA)), Exporter()], ids=type)
def test_a_well_laid_out_tensor_is_not_copied(value):
    assert np.shares_memory(as_tensor(value, MATRIX), DATA)


def test_other_layouts_are_repaired():
    unaligned = np.frombuffer(b"\0" + DATA.tobytes(), "float32", offset=1).reshape(2, 3)
    for value in (np.asfortranarray(DATA), DATA.astype(">f4"), unaligned, DATA.tolist()):
        array = as_tensor(value, MATRIX)
        assert array.flags.c_contiguous and array.flags.aligned and array.dtype == "=f4"
        np.testing.assert_array_equal(array, DATA)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(3, "float16"), (0.1, "float64"), (2.0, "int8"), (2**64 - 1, "uint64"), (1, "bool")],
)
def test_python_numbers_take_the_dtype(value, dtype):
    array = as_tensor(value, TensorType((), dtype))
    assert (array.shape, array.dtype.name, array.item()) == ((), dtype, value)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, "int32"),
        (300, "int8"),
        (-1, "uint8"),
        (2, "bool"),
        (float("nan"), "int32"),
        (10**400, "float64"),
        (np.float64(1), "float32"),
        (np.array("1"), "float32"),
        (np.zeros(1, "float32"), "float32"),
        ("1", "float32"),
        (None, "float32"),
        (1.0, "float32x4"),
    ],
    ids=range(12),
)
def test_a_wrong_tensor_is_refused(value, dtype):
    with pytest.raises(ArgumentError, match=dtype):
        as_tensor(value, TensorType((), dtype))


def test_constructors():
    header = GlobalTypeVar("Shape")
    dot, line = Constructor("Dot", [], header), Constructor("Line", [MATRIX], header)
    spelling = Spelling(IRModule(None, {header: TypeData(header, [], [dot, line])}))
    split = spelling.form(header()).split
    assert split(ADT(line.tag, [DATA]))[0].constructor is line
    assert spelling.form(header).split(ConstructorValue(dot.tag, [], dot))[0].constructor is dot
    with pytest.raises(ArgumentError, match="Line has 1 field, got 0"):
        split(ADT(line.tag, []))
    for wrong in (ADT(0, []), ADT(line.tag + 1, []), ADT(dot.tag - 1, []), DATA):
        with pytest.raises(ArgumentError, match=r"expected Shape\[\], got "):
            split(wrong)
