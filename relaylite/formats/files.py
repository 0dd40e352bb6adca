"""Reading files, and saving programs and weights. Text is decoded here and nowhere else."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from relaylite.formats.drafts import write_atomically
from relaylite.formats.json_reader import load_json
from relaylite.formats.json_writer import save_json
from relaylite.formats.limiting import check_size
from relaylite.formats.parser import parse
from relaylite.formats.printer import astext
from relaylite.formats.tensors import load_param_dict, save_param_dict
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Expr
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import NDArray

PathLike = str | os.PathLike[str]

_CHUNK = 1 << 24
_GZIP_MARK = b"\x1f\x8b"
# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


@contextmanager
def _reading(source: PathLike) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise RelayError(f"cannot read {source}: its gzip data is damaged: {error}") from None
    except OSError as error:
        raise RelayError(f"cannot read {source}: {error.strerror}") from error


def read_stream(stream: IO[bytes] | gzip.GzipFile, source: PathLike) -> bytes:
    """All that is left in a stream, which must be within the size limit."""
    chunks, size = [], 0
    with _reading(source):
        while chunk := stream.read(_CHUNK):
            check_size(size := size + len(chunk), source)
            chunks.append(chunk)
    return b"".join(chunks)


def read_bytes(path: PathLike) -> bytes:
    """The content of a file, which must be within the size limit."""
    with _reading(path), open(path, "rb") as file:
        check_size(os.fstat(file.fileno()).st_size, path)  # a pipe does not say how long it is
        return read_stream(file, path)


def unpacked(data: bytes, source: PathLike) -> bytes:
    """`data`, or if it is gzipped, what it holds. No format of ours starts as gzip does."""
    if not data.startswith(_GZIP_MARK):
        return data
    return read_stream(gzip.GzipFile(fileobj=io.BytesIO(data)), source)


@contextmanager
def streamed(path: PathLike) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """A file of any size, gzipped or not, to read a little at a time."""
    with _reading(path), open(path, "rb") as file:
        yield gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP_MARK) else file


def write_file(path: PathLike, data: bytes | bytearray) -> None:
    """Write a file atomically, gzipped if `path` ends in `.gz`."""
    if os.fspath(path).lower().endswith(".gz"):
        packed = io.BytesIO()
        # The header gets no time, name or system, so that equal data gives equal files.
        with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as stream:
            stream.write(data)
        data = packed.getvalue()
    write_atomically(path, data)


def suffix_of(path: PathLike) -> str:
    """The suffix that says what a file holds: `.json` for `model.JSON` and `model.json.gz`."""
    return Path(os.fspath(path).lower().removesuffix(".gz")).suffix


def read_text(path: PathLike) -> str:
    """The text of a file, as `decode_text` reads it."""
    return decode_text(read_bytes(path), path)


def decode_text(data: bytes, source: PathLike) -> str:
    """The text in `data`, with every line ending as "\\n". `source` names it in errors.

    It may be gzipped. It is UTF-8, unless a byte order mark, which is dropped, says UTF-16 or
    UTF-32.
    """
    data = unpacked(data, source)
    mark = next((mark for mark in _BYTE_ORDER_MARKS if data.startswith(mark)), b"")
    data, encoding = data[len(mark) :], _BYTE_ORDER_MARKS.get(mark, "utf-8")

    def refuse(position: int, advice: str = "") -> RelayError:
        before = _with_plain_newlines(data[:position].decode(encoding, "replace"))
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        problem = f"expected {encoding.upper()} text, got the byte {data[position]:#04x}"
        return RelayError(f"{source}:{line}:{column}: {problem}{advice}")

    # Such text would decode without an error, with a NUL beside each letter.
    if encoding == "utf-8" and (position := data.find(0)) >= 0:
        raise refuse(position, "; if this is UTF-16, save it as UTF-8 or with a byte order mark")
    try:
        return _with_plain_newlines(data.decode(encoding))
    except UnicodeDecodeError as error:
        raise refuse(error.start) from None


def _with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def load_module(path: PathLike) -> IRModule:
    """The module in a `.json` file, as it was saved, or in a text file, with its types inferred."""
    text = read_text(path)
    if suffix_of(path) != ".json":
        return parse(text, os.fspath(path))
    try:
        root = load_json(text)
        if isinstance(root, Expr):
            return IRModule.from_expr(root)
    except RelayError as error:
        raise RelayError(f"{path}: {error}") from None
    if not isinstance(root, IRModule):
        found = type(root).__name__
        raise RelayError(f"{path}: root: expected a module or an expression, got {found}")
    return root


def save_module(mod: IRModule, path: PathLike) -> None:
    """Save a module, atomically, as JSON if `path` ends in `.json` and otherwise as text."""
    text = save_json(mod) if suffix_of(path) == ".json" else astext(mod)
    write_file(path, text.encode(errors="backslashreplace"))


def load_params(path: PathLike) -> dict[str, NDArray]:
    """The tensors in a `.params` file, by name."""
    data = unpacked(read_bytes(path), path)
    try:
        return load_param_dict(data)
    except RelayError as error:
        raise RelayError(f"{path}: {error}") from None


def save_params(params: Mapping[str, Any], path: PathLike) -> None:
    """Save arrays or NDArrays by name, atomically, as a `.params` file."""
    write_file(path, save_param_dict(params))
