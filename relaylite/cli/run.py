"""`relaylite run`: call a function on inputs from files or from the command line."""

import argparse
import ast
import io
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from relaylite.api.callables import compile
from relaylite.api.data import Data, show
from relaylite.cli import programs
from relaylite.formats import load_param_dict, read_bytes, save_param_dict, write_atomically
from relaylite.ir.errors import RelayError

_SHOWN_VALUES = 1_000_000
_WORDS = {"inf": float("inf"), "nan": float("nan")}
# NumPy and zipfile report damage as any of these.
_DAMAGE = (ValueError, EOFError, OSError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error)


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
        help="an .npz or .params file of tensors named after parameters, or NAME=VALUE, where a "
        "value is a number, a list, a tuple or a constructor call; the last one given counts",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="store the result's tensors as .npz or .params"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    if args.output is not None and Path(args.output).suffix.lower() not in (".npz", ".params"):
        raise RelayError(f"{args.output}: expected a name that ends in .npz or .params")
    mod, _ = programs.load(args.file)
    params = [param.name_hint for param in mod[args.entry].params]
    values: dict[str, Any] = {}
    for given in args.inputs:
        name, is_assignment, text = given.partition("=")
        if is_assignment and not os.path.exists(given):
            values[name.strip().removeprefix("%")] = _literal(text, name)
        else:
            values.update(_chosen(_read_tensors(given), params, given))
    if missing := [f"%{name}" for name in params if name not in values]:
        raise RelayError(f"@{args.entry}: --inputs has no value for {', '.join(missing)}")
    result = compile(mod, args.entry)(**values)
    if args.output is None:
        print(show(result, _SHOWN_VALUES))
    else:
        _write_tensors(_named_tensors(result), args.output)
    return 0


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


def _read_tensors(file: str) -> dict[str, Any]:
    content = read_bytes(file)
    try:
        if content.startswith(b"PK"):
            with np.load(io.BytesIO(content), allow_pickle=False) as archive:
                return dict(archive)
        if Path(file).suffix.lower() == ".params":
            return load_param_dict(content)
    except _DAMAGE as error:
        raise RelayError(f"{file}: cannot read its tensors: {error}") from None
    raise RelayError(f"{file}: expected an .npz archive, as numpy.savez writes, or a .params file")


def _chosen(tensors: dict[str, Any], params: list[str], file: str) -> dict[str, Any]:
    """A file may hold more than one function needs, but not nothing that it needs."""
    by_position = {f"arr_{n}": name for n, name in enumerate(params)}  # as `savez` names them
    renamed = {key if key in params else by_position.get(key): x for key, x in tensors.items()}
    chosen = {name: renamed[name] for name in params if name in renamed}
    if params and not chosen:
        expected, got = ", ".join(params), ", ".join(tensors) or "none"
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
    if Path(file).suffix.lower() == ".params":
        write_atomically(file, save_param_dict(tensors))
    else:
        archive = io.BytesIO()
        np.savez(archive, **tensors)
        write_atomically(file, archive.getvalue())
