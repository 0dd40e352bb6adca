"""How the text format spells names and numbers, in both directions.

Whatever a `write_` function gives, the matching `read_` function turns back into the same value,
bit for bit.
"""

import json
import math
import re
from typing import Any

import numpy as np

from relaylite.ir.dtypes import is_dtype_name
from relaylite.ir.tensor import Array, NDArray

CURRENT_VERSION = "0.0.5"
OLD_VERSION = "0.0.4"

WORD = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"
VARIABLE = r"[A-Za-z_]\w*(?:/\w+)*"
#: What may follow in the name of an imported model's variable, which TVM prints without quotes.
#: A slash before a number or a call is a division.
IMPORTED_PART = (
    r"(?:\.|::)\w+|:\d\w*|/(?!(?:inf|nan)f(?:16|32|64)?\b)[A-Za-z_]\w*+(?![\w.]*+\s*[(\[])"
)

_NON_FINITE = {word + suffix for word in ("inf", "nan") for suffix in ("f", "f16", "f32", "f64")}
_KEYWORDS = {"def", "else", "extern", "fn", "free_var", "if", "let", "match", "meta", "type"}
_KEYWORDS |= {"ref", "ref_read", "ref_write", "True", "False", "_", "METADATA", *_NON_FINITE}
_TYPE_WORDS = {"Tensor", "relation", "where"}

_is_word = re.compile(WORD, re.ASCII).fullmatch
_is_variable = re.compile(VARIABLE, re.ASCII).fullmatch
_split_number = re.compile(r"(inf|nan|\d+(\.\d*)?([eE][-+]?\d+)?)(\w*)", re.ASCII).fullmatch

_SUFFIX_OF = {"int16": "i16", "int32": "", "int64": "i64"}
_SUFFIX_OF |= {"float16": "f16", "float32": "f", "float64": "f64"}
_DTYPE_OF = {suffix: dtype for dtype, suffix in _SUFFIX_OF.items() if suffix}
_DTYPE_OF |= {"i": "int32", "i32": "int32", "f32": "float32"}
_LARGEST = {name: float(np.finfo(name).max) for name in ("float16", "float32", "float64")}
_INTEGER_BITS = {"int16": 16, "int32": 32, "int64": 64}
_MOST_DIGITS = 400


# Names


def write_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def read_string(token: str) -> str:
    """The content of a quoted token. Raises ValueError on a bad escape."""
    return str(json.loads(token, strict=False))


def write_variable(name: str) -> str:
    """What follows `%` or `@`."""
    return name if _is_variable(name) else write_string(name)


def write_key(name: str) -> str:
    return name if _is_word(name) and name != "METADATA" else write_string(name)


def write_name(name: str) -> str:
    """An operator or a constructor."""
    return name if _is_word(name) and name not in _KEYWORDS else write_string(name)


def write_type_name(name: str) -> str:
    reserved = name in _TYPE_WORDS or is_dtype_name(name)
    return write_string(name) if reserved else write_name(name)


def is_keyword(word: str) -> bool:
    return word in _KEYWORDS


# Numbers


def is_non_finite(word: str) -> bool:
    return word in _NON_FINITE


def read_number(token: str, negative: bool) -> tuple[int | float, str]:
    """A literal's value, and the dtype that its suffix names or "". Raises ValueError."""
    parts = _split_number(token)
    if parts is None or (parts[4] and parts[4] not in _DTYPE_OF):
        raise ValueError(f"bad number {token}: expected a suffix among {', '.join(_DTYPE_OF)}")
    digits, dtype = parts[1], _DTYPE_OF.get(parts[4], "")
    if len(digits) > _MOST_DIGITS:
        raise ValueError(f"a number has more than {_MOST_DIGITS} digits")
    value: int | float
    if digits.isdigit() and dtype not in _LARGEST:
        value = int(digits)
    elif dtype in _INTEGER_BITS:
        raise ValueError(f"bad number {token}: an integer has no fraction or exponent")
    else:
        value = float(digits)
        if math.isinf(value) and digits != "inf":
            raise ValueError(f"{token} does not fit in {dtype or 'a float'}")
    return -value if negative else value, dtype


def read_scalar(token: str, negative: bool) -> Array:
    """A literal as a tensor of rank 0. Raises ValueError if its dtype cannot hold it."""
    value, dtype = read_number(token, negative)
    if isinstance(value, int):
        dtype = dtype or ("int32" if -(2**31) <= value < 2**31 else "int64")
        bound = 2 ** (_INTEGER_BITS[dtype] - 1)
        fits = -bound <= value < bound
    else:
        dtype = dtype or "float32"
        fits = not math.isfinite(value) or abs(value) <= _LARGEST[dtype]
    if not fits:
        raise ValueError(f"{'-' * negative}{token} does not fit in {dtype}")
    with np.errstate(under="ignore"):
        return np.array(value, dtype)


def write_scalar(tensor: NDArray) -> str | None:
    """The literal for `tensor`, or None if there is none."""
    if tensor.shape:
        return None
    array = np.asarray(tensor)
    if tensor.dtype == "bool":
        return str(bool(array))
    suffix = _SUFFIX_OF.get(tensor.dtype)
    if suffix is None:
        return None
    if tensor.dtype in _INTEGER_BITS:
        return f"{int(array)}{suffix}"
    for digits in _float_spellings(array[()]):
        try:
            back = read_scalar(digits.lstrip("-") + suffix, digits[0] == "-")
        except ValueError:
            continue  # rounded up, past the largest finite value
        if back.tobytes() == array.tobytes():
            return digits + suffix
    return None  # a NaN with a payload


def write_double(value: float) -> str:
    """A float attribute. Its `f` says only that it is a float: all 64 bits are read back."""
    spellings = _float_spellings(value)
    return next(text for text in spellings if float(text) == value or math.isnan(value)) + "f"


def _float_spellings(value: Any) -> list[str]:
    """Ways to write a float, the most readable first."""
    exact = float(value)
    if math.isnan(exact):
        return ["-nan" if math.copysign(1, exact) < 0 else "nan"]
    return [f"{exact:g}", str(value).removesuffix(".0"), repr(exact).removesuffix(".0")]
