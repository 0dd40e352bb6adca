"""Reading and writing files. Text is decoded here and nowhere else."""

import codecs
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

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
# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def read_bytes(path: PathLike) -> bytes:
    """The content of a file, which must be within the size limit."""
    chunks, size = [], 0
    try:
        with open(path, "rb") as file:
            check_size(os.fstat(file.fileno()).st_size, path)
            while chunk := file.read(_CHUNK):  # a pipe does not say how long it is
                check_size(size := size + len(chunk), path)
                chunks.append(chunk)
    except OSError as error:
        raise RelayError(f"cannot read {path}: {error.strerror}") from error
    return b"".join(chunks)


def read_text(path: PathLike) -> str:
    """The text of a file, as `decode_text` reads it."""
    return decode_text(read_bytes(path), path)


def decode_text(data: bytes, source: PathLike) -> str:
    """The text in `data`, with every line ending as "\\n". `source` names it in errors.

    It is UTF-8, unless a byte order mark, which is dropped, says UTF-16 or UTF-32.
    """
    mark = next((mark for mark in _BYTE_ORDER_MARKS if data.startswith(mark)), b"")
    data, encoding = data[len(mark) :], _BYTE_ORDER_MARKS.get(mark, "utf-8")
    try:
        return _with_plain_newlines(data.decode(encoding))
    except UnicodeDecodeError as error:
        before = _with_plain_newlines(data[: error.start].decode(encoding))
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        problem = f"expected {encoding.upper()} text, got the byte {data[error.start]:#04x}"
        raise RelayError(f"{source}:{line}:{column}: {problem}") from None


def _with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: PathLike, data: bytes | bytearray) -> None:
    """Write a file so that, whatever happens, it has all of its old content or all of `data`."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".relaylite-{secrets.token_hex(8)}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise RelayError(f"cannot write {path}: it is not a regular file")
        try:
            with open(draft, "xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:  # the draft is closed by now, or Windows could not delete it
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise RelayError(f"cannot write {path}: {error.strerror}") from error


def load_module(path: PathLike) -> IRModule:
    """The module in a `.json` file, as it was saved, or in a text file, with its types inferred."""
    text = read_text(path)
    if Path(path).suffix.lower() != ".json":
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
    text = save_json(mod) if Path(path).suffix.lower() == ".json" else astext(mod)
    write_atomically(path, text.encode(errors="backslashreplace"))


def load_params(path: PathLike) -> dict[str, NDArray]:
    """The tensors in a `.params` file, by name."""
    data = read_bytes(path)
    try:
        return load_param_dict(data)
    except RelayError as error:
        raise RelayError(f"{path}: {error}") from None


def save_params(params: Mapping[str, Any], path: PathLike) -> None:
    """Save arrays or NDArrays by name, atomically, as a `.params` file."""
    write_atomically(path, save_param_dict(params))
