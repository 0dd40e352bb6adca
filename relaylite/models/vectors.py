"""Word vectors in the text format of GloVe, word2vec and fastText.

A line is a word and its numbers, and a first line may give the count and the size. The file is
read a line at a time and only the wanted words are kept, so it may be of any size.
"""

import codecs
import os
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np

from relaylite.formats.files import streamed
from relaylite.ir.errors import RelayError
from relaylite.ir.tensor import Array
from relaylite.models.treebanks import FilePath

_LONGEST_LINE = 1 << 20
_IN_NUMBERS = b"0123456789.-+eE"


def read_vectors(path: FilePath, words: str | Iterable[str]) -> dict[str, Array]:
    """The float32 vectors of those `words` that the file has. It may be gzipped.

    A word that the file lacks gets the first vector whose word differs only in case.
    """
    words = [words] if isinstance(words, str) else words
    wanted = {word: unicodedata.normalize("NFC", word) for word in words}
    spellings, folded = set(wanted.values()), {word.lower() for word in wanted.values()}
    exact: dict[str, Array] = {}
    in_any_case: dict[str, Array] = {}
    for place, word, numbers in _entries(path):
        if word.lower() in folded:
            vector = _vector(place, numbers)
            in_any_case.setdefault(word.lower(), vector)
            if word in spellings:
                exact.setdefault(word, vector)
    return {
        word: exact.get(spelling, in_any_case[spelling.lower()])
        for word, spelling in wanted.items()
        if spelling.lower() in in_any_case
    }


def _entries(path: FilePath) -> Iterator[tuple[str, str, list[bytes]]]:
    """Each line's place, word and numbers, which are checked as far as that is cheap."""
    size, promised, count = 0, None, 0
    for place, fields in _lines(path):
        if not size and len(fields) == 2 and all(f.isdigit() and len(f) < 19 for f in fields):
            promised, size = map(int, fields)
            continue
        size = size or len(fields) - 1
        name, numbers = fields[:-size], fields[-size:]
        # Some of GloVe's words have spaces inside, as in ". . .", but none ends in a number.
        if not size or not name or (len(name) > 1 and _is_number(name[-1])):
            expected = f"{size} numbers" if size else "its numbers"
            raise RelayError(f"{place}: expected a word and {expected}, got {len(fields)} fields")
        if b"".join(numbers).translate(None, _IN_NUMBERS):
            raise _not_numbers(place, numbers)
        try:
            word = b" ".join(name).decode()
        except UnicodeDecodeError:
            raise RelayError(f"{place}: expected a word in UTF-8, got {name[0][:40]!r}") from None
        count += 1
        yield place, unicodedata.normalize("NFC", word), numbers
    if not count or promised not in (None, count):
        expected = f"the {promised} vectors that this line announces" if promised else "vectors"
        raise RelayError(f"{os.fspath(path)}:1: expected {expected}, got {count or 'none'}")


def _lines(path: FilePath) -> Iterator[tuple[str, list[bytes]]]:
    """As bytes, which split at ASCII white space only: a word may hold a no-break space."""
    with streamed(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
            place = f"{os.fspath(path)}:{number}"
            if b"\0" in line or len(line) == _LONGEST_LINE:
                raise RelayError(
                    f"{place}: expected lines of UTF-8 text, gzipped or not; convert a binary "
                    "model or UTF-16, and unpack a zip archive"
                )
            if fields := line.removeprefix(codecs.BOM_UTF8).split():
                yield place, fields


def _vector(place: str, numbers: list[bytes]) -> Array:
    try:
        with np.errstate(over="raise"):
            return np.asarray_chkfinite(list(map(float, numbers)), np.float32)
    except (ValueError, FloatingPointError):
        raise _not_numbers(place, numbers) from None


def _is_number(field: bytes) -> bool:
    try:
        return abs(float(field)) <= float(np.finfo(np.float32).max) and b"_" not in field
    except ValueError:
        return False


def _not_numbers(place: str, fields: list[bytes]) -> RelayError:
    culprit = next(field for field in fields if not _is_number(field))
    return RelayError(f"{place}: expected a number, got {culprit[:40].decode(errors='replace')!r}")
