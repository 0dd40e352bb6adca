"""`relaylite run`: call a function on inputs from files or from the command line."""

import argparse
import ast
import io
import os
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from relaylite.api.callables import compile
from relaylite.api.data import Data, show
from relaylite.cli import programs
from relaylite.formats import load_params, read_bytes, save_param_dict
from relaylite.formats.files import suffix_of, unpacked, write_file
from relaylite.formats.limiting import check_size
from relaylite.ir.errors import RelayError

_SHOWN_VALUES = 1_000_000
_WORDS = {"inf": float("inf"), "nan": float("nan")}
# NumPy and zipfile report damage as any of these.
_DAMAGE = (
    *(ValueError, EOFError, OSError, RuntimeError, MemoryError, OverflowError, SyntaxError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "run",
        help="run a function",
        description="Call a function and print its result.",
        epilog="example: relaylite run f.rly --inputs weights.npz rate=0.1 'xs=[1, 2]'",
    )
    parser.add_argument("file", metavar="FILE", help=programs.FILE_HELP)
    programs.add_entry(parser, "call")
    parser.add_argument(
        "-i",
        "--inputs",
        nargs="+",
        action="extend",
        default=[],
        metavar="INPUT",
        help="an .npz or .params file of tensors named after parameters, a .npy file for one "
        "parameter, or NAME=VALUE, where a value is a .npy file, a number, a list, a tuple or a "
        "constructor call; the last one given counts",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="store the result's tensors as .npz or .params"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    if args.output is not None and suffix_of(args.output) not in (".npz", ".params"):
        raise RelayError(f"{args.output}: expected a name that ends in .npz or .params")
    mod, _ = programs.load(args.file)
    params = [param.name_hint for param in mod[args.entry].params]
    values = _values(args.inputs, params)
    if missing := [f"%{name}" for name in params if name not in values]:
        raise RelayError(f"@{args.entry}: --inputs has no value for {', '.join(missing)}")
    result = compile(mod, args.entry)(**values)
    if args.output is None:
        print(show(result, _SHOWN_VALUES))
    else:
        _write_tensors(_named_tensors(result), args.output)
    return 0


def _values(inputs: list[str], params: list[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    unnamed = []
    for given in inputs:
        name, is_assignment, text = given.partition("=")
        if is_assignment and not os.path.exists(given):
            value = _read_array(text) if suffix_of(text) == ".npy" else _literal(text, name)
            values[name.strip().removeprefix("%")] = value
        elif suffix_of(given) != ".npy":
            values.update(_read_tensors(given, params))
        elif (stem := Path(given.removesuffix(".gz")).stem) in params or len(params) == 1:
            values[stem if stem in params else params[0]] = _read_array(given)
        else:
            unnamed.append(given)
    if unnamed:
        missing = [name for name in params if name not in values]
        if len(unnamed) > 1 or len(missing) != 1:
            raise RelayError(f"{unnamed[0]}: say which parameter it is for, as NAME={unnamed[0]}")
        values[missing[0]] = _read_array(unnamed[0])
    return values


def _literal(text: str, name: str) -> Any:
    """A value as `run` prints it. It is read, never executed."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Constant(None):
                return Data("None")
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.List(items) | ast.Tuple(items):
                return (list if isinstance(node, ast.List) else tuple)(map(value, items))
            case ast.Name(word):
                return _WORDS[word] if word in _WORDS else Data(word)
            case ast.Call(ast.Name() | ast.Constant(None) as callee, fields, []):
                return Data(ast.unparse(callee), *map(value, fields))
        raise ValueError

    try:
        return value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        expected = "a value such as 1.5, [1, 2], (1, True) or Some(3)"
        raise RelayError(f"--inputs {name}: expected {expected}, got {text[:60]!r}") from None


@contextmanager
def _refusing_damage(what: str) -> Iterator[None]:
    try:
        yield
    except RelayError:
        raise
    except _DAMAGE as error:
        raise RelayError(f"{what}: {error}") from None


def _read_array(file: str) -> Any:
    content = unpacked(read_bytes(file), file)
    with _refusing_damage(f"{file}: cannot read its tensor"):
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)


def _read_tensors(file: str, params: list[str]) -> dict[str, Any]:
    """The tensors that `params` need. Whatever else an archive holds is never unpacked."""
    if suffix_of(file) == ".params":
        stored = load_params(file)
        return {name: stored[key] for name, key in _chosen(stored, params, file).items()}
    content = unpacked(read_bytes(file), file)
    if not content.startswith(b"PK"):
        raise RelayError(
            f"{file}: expected an .npz archive, as numpy.savez writes, or a .npy or .params file"
        )
    with _refusing_damage(f"{file}: cannot read its tensors"):
        archive = zipfile.ZipFile(io.BytesIO(content))
    members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
    tensors = {}
    for name, key in _chosen(members, params, file).items():
        check_size(members[key].file_size, f"{file}: {key}")
        with _refusing_damage(f"{file}: cannot read its tensors: {key}"):
            tensors[name] = np.lib.format.read_array(archive.open(members[key]), allow_pickle=False)
    return tensors


def _chosen(keys: Collection[str], params: list[str], file: str) -> dict[str, str]:
    """Each parameter's key. A file may hold more than a function needs, but not none of that."""
    by_position = {f"arr_{n}": name for n, name in enumerate(params)}  # as `savez` names them
    renamed = {key if key in params else by_position.get(key): key for key in keys}
    chosen = {name: renamed[name] for name in params if name in renamed}
    if params and not chosen:
        expected, got = ", ".join(params), ", ".join(keys) or "none"
        raise RelayError(f"{file}: expected tensors named after parameters ({expected}), got {got}")
    return chosen


def _named_tensors(result: Any) -> dict[str, Any]:
    """`output` for a tensor, and names such as `output.1.0` for those in tuples and lists."""
    tensors, pending = {}, [("output", result)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, tuple | list):
            pending += reversed([(f"{name}.{n}", part) for n, part in enumerate(value)])
        elif isinstance(value, np.ndarray):
            tensors[name] = value
        else:
            raise RelayError(f"--output stores tensors, tuples and lists: {name} is none of those")
    return tensors


def _write_tensors(tensors: dict[str, Any], file: str) -> None:
    if suffix_of(file) == ".params":
        write_file(file, save_param_dict(tensors))
    else:
        archive = io.BytesIO()
        np.savez(archive, **tensors)
        write_file(file, archive.getvalue())
