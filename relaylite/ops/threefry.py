"""The arithmetic of keyed random numbers, shared by the NumPy reference and the VM's kernel.

Every function works alike on arrays and on a kernel's vectors, using only operations that IEEE 754
rounds exactly. So both executors give the same bits, on any machine.

The generator is Threefry-2x64 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011): a function
from a pair of key words and a pair of counter words to a pair of random words.
"""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

KEY_WORDS = 10

Pair = tuple[Any, Any]

_ROTATIONS = (16, 42, 12, 31, 16, 32, 24, 21)
_PARITY = 0x1BD11BDAA9FC1A22
_MANTISSA_BITS = 52
_ROOT_OF_HALF = 0x3FE6A09E667F3BCD


class Stream(IntEnum):
    """The second counter word, which keeps the uses of one key apart."""

    VALUES = 0
    NEXT_KEY = 1
    LEFT_KEY = 2
    RIGHT_KEY = 3


class Primitives(NamedTuple):
    """What arrays and vectors spell differently."""

    reinterpret: Callable[[Any, str], Any]
    sqrt: Callable[[Any], Any]


def block(key: Pair, counter: Pair) -> Pair:
    schedule = (*key, key[0] ^ key[1] ^ _PARITY)
    a, b = counter[0] + key[0], counter[1] + key[1]
    for step in range(20):
        turn = _ROTATIONS[step % len(_ROTATIONS)]
        a = a + b
        b = ((b << turn) | (b >> (64 - turn))) ^ a
        if step % 4 == 3:
            count = step // 4 + 1
            a, b = a + schedule[count % 3], b + schedule[(count + 1) % 3] + count
    return a, b


def condensed(words: Sequence[Any]) -> Pair:
    """Two words that depend on all of a key's."""
    key = words[0], words[1]
    for index in range(2, KEY_WORDS, 2):
        key = block(key, (words[index], words[index + 1]))
    return key


def fraction(word: Any, digits: int) -> Any:
    """A float64 in [0, 1) from the top binary digits of a word."""
    return (word >> (64 - digits)).astype("int64").astype("float64") * 2.0**-digits


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


def _log(x: Any, primitives: Primitives) -> Any:
    """x = 2**n * m with m near 1, and log(m) = 2 * atanh((m - 1) / (m + 1))."""
    bits = primitives.reinterpret(x, "int64")
    exponent = (bits - _ROOT_OF_HALF) >> _MANTISSA_BITS
    mantissa = primitives.reinterpret(bits - (exponent << _MANTISSA_BITS), "float64")
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(11)])
    return exponent.astype("float64") * math.log(2) + ratio * series


def gaussian(words: Pair, primitives: Primitives) -> Any:
    """A standard normal float64, by the method of Box and Muller."""
    radius = primitives.sqrt(_log(1 - fraction(words[0], 53), primitives) * -2)
    angle = (fraction(words[1], 53) - 0.5) * math.pi
    sine = _polynomial(angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)])
    return radius * (angle * sine)
