"""Replaces a file whole or not at all, by way of a hidden draft beside it.

A process that is killed cannot delete its draft, so each save first deletes the folder's abandoned
ones. A draft is abandoned if nobody holds it: its writer locks it, or on Windows just keeps it
open, and the system lets go when the writer dies.
"""

import os
import re
import secrets
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from relaylite.ir.errors import RelayError

_DRAFT_NAME = re.compile(r"\.relaylite-[0-9a-f]{16}\.tmp")
_ATTEMPTS = 10


def write_atomically(path: str | os.PathLike[str], data: bytes | bytearray) -> None:
    """Write a file so that, whatever happens, it has all of its old content or all of `data`."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            raise RelayError(f"cannot write {path}: it is not a regular file")
        _delete_abandoned_drafts(target.parent)
        # A draft is not held for an instant at each end of its life, when another save may take it.
        for _ in range(_ATTEMPTS - 1):
            with suppress(FileNotFoundError):
                return _replace(target, data)
        return _replace(target, data)
    except OSError as error:
        raise RelayError(f"cannot write {path}: {error.strerror}") from error


def _replace(target: Path, data: bytes | bytearray) -> None:
    draft = target.parent / f".relaylite-{secrets.token_hex(8)}.tmp"
    try:
        with open(draft, "xb") as file:
            with suppress(OSError):  # where there are no locks, no draft counts as abandoned
                _lock(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:  # the draft is closed by now, or Windows could not delete it
        draft.unlink(missing_ok=True)


def _delete_abandoned_drafts(folder: Path) -> None:
    with suppress(OSError):  # a folder may take files and still refuse to list them
        for name in filter(_DRAFT_NAME.fullmatch, os.listdir(folder)):
            with suppress(OSError):
                if (folder / name).is_file():
                    with open(folder / name, "rb") as file:
                        _lock(file.fileno())
                    os.unlink(folder / name)


def _lock(descriptor: int) -> None:
    """Hold a file until it is closed. Raises OSError if another has it."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
