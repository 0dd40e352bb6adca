"""Word vectors: the dialects that are read, and the lines that are refused."""

import gzip

import pytest

from relaylite.ir.errors import RelayError
from relaylite.models import read_vectors

GLOVE = "The 9 9\nthe 0.5 -1e-1\n. . . 1 2\n1\u00a0000 3 4\nParis 5 6\nPARIS 0 0\ncafé +7 .5\n"
EXPECTED = {
    "the": [0.5, -0.1],
    ". . .": [1, 2],
    "1\u00a0000": [3, 4],
    "paris": [5, 6],
    "café": [7, 0.5],
}
DIALECTS = {
    "GloVe": str.encode,
    "word2vec": lambda text: ("7 2\n" + text.replace("\n", " \n")).encode(),
    "gzipped": lambda text: gzip.compress(text.encode()),
    "Windows": lambda text: ("7 2\n" + text).replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs and blank lines": lambda text: text.replace(" ", "\t").replace("\n", "\n\n").encode(),
    "decomposed accents": lambda text: text.replace("é", "e\u0301").rstrip().encode(),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_only_the_wanted_words_are_kept(tmp_path, dialect):
    (tmp_path / "vectors").write_bytes(DIALECTS[dialect](GLOVE))
    found = read_vectors(tmp_path / "vectors", [*EXPECTED, "missing"])
    assert list(found) == list(EXPECTED)
    for word, vector in found.items():
        assert vector.dtype == "float32" and vector == pytest.approx(EXPECTED[word])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", ":1: expected vectors, got none"),
        (b"words\nalone", ":1: expected a word and its numbers"),
        (b"a 1 2\nb 1", ":2: expected a word and 2 numbers, got 2 fields"),
        (b"a 1 2\nb 1 2 3", ":2: expected a word and 2 numbers, got 4 fields"),
        (b"a 1 2\nb 1 2,5", ":2: expected a number, got '2,5'"),
        (b"a 1 2\nb nan 1", ":2: expected a number, got 'nan'"),
        (b"a 1 1e99", ":1: expected a number, got '1e99'"),
        (b"a 1 1.2.3", ":1: expected a number, got '1.2.3'"),
        (b"a 1 2\ncaf\xe9 1 2", ":2: expected a word in UTF-8"),
        (b"3 2\na 1 2\nb 1 2", ":1: expected the 3 vectors that this line announces, got 2"),
        (b"1 1\na \x00\x00\x80?", ":2: expected lines of UTF-8 text"),
        (gzip.compress(b"a 1 2\n", mtime=0)[:-4], ": its gzip data is damaged"),
    ],
)
def test_a_malformed_line_is_refused_with_its_place(tmp_path, content, message):
    (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(RelayError, match="vectors" + message):
        read_vectors(tmp_path / "vectors", ["a"])


def test_a_lone_word_is_not_read_by_letters(tmp_path):
    (tmp_path / "vectors").write_text("a 1 2\nat 3 4\n")
    assert list(read_vectors(tmp_path / "vectors", "at")) == ["at"]
