"""Bytes on their way to and from files: packing, encodings, and saves that are cut short."""

import gzip
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import relaylite as relay
from relaylite.formats import (
    decode_text,
    limits,
    load_module,
    load_params,
    save_module,
    save_param_dict,
    save_params,
    write_atomically,
)
from relaylite.ir.errors import RelayError

KILLED_SAVE = """
import os, sys
from relaylite.formats import write_atomically
os.fsync = lambda descriptor: os._exit(9)
write_atomically(sys.argv[1], b"new")
"""


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_without_a_mark_is_refused(encoding):
    with pytest.raises(RelayError, match=r"in:1:\d: expected UTF-8 .*0x00.*byte order mark"):
        decode_text("é and words\n".encode(encoding), "in")


def test_the_size_limit_counts_unpacked_bytes(monkeypatch):
    monkeypatch.setattr(limits, "max_size", 1000)
    with pytest.raises(RelayError, match="in: larger than 1000 bytes"):
        decode_text(gzip.compress(b" " * 1001), "in")


def test_gzipped_weights(tmp_path):
    (tmp_path / "w").write_bytes(gzip.compress(save_param_dict({"w": np.arange(3)})))
    assert load_params(tmp_path / "w")["w"].numpy().tolist() == [0, 1, 2]


def test_the_next_save_deletes_the_draft_of_a_killed_one(tmp_path):
    write_atomically(tmp_path / "first", b"old")
    assert subprocess.run([sys.executable, "-c", KILLED_SAVE, tmp_path / "first"]).returncode == 9
    assert len(os.listdir(tmp_path)) == 2
    (tmp_path / ".relaylite-notes.tmp").touch()
    write_atomically(tmp_path / "second", b"")
    assert sorted(os.listdir(tmp_path)) == [".relaylite-notes.tmp", "first", "second"]
    assert (tmp_path / "first").read_bytes() == b"old"


def test_a_save_leaves_the_draft_of_a_running_one(tmp_path, monkeypatch):
    def save_another(descriptor):
        monkeypatch.undo()
        write_atomically(tmp_path / "inner", b"inner")
        seen.extend(os.listdir(tmp_path))

    seen = []
    monkeypatch.setattr(os, "fsync", save_another)
    write_atomically(tmp_path / "outer", b"outer")
    assert len(seen) == 2 and sorted(os.listdir(tmp_path)) == ["inner", "outer"]


def test_saves_in_one_folder_at_once(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: write_atomically(tmp_path / str(n), bytes([n])), range(100)))
    assert sorted(path.read_bytes()[0] for path in tmp_path.iterdir()) == list(range(100))


@pytest.mark.parametrize("name", ["m.rly", "m.json", "w.params"])
def test_a_name_that_ends_in_gz_is_gzipped(tmp_path, name):
    x = relay.var("x", shape=())
    save, load, saved = (
        (save_params, load_params, {"w": np.ones(3)})
        if name == "w.params"
        else (save_module, load_module, relay.IRModule.from_expr(x + x))
    )
    plain, packed, again = (tmp_path / f for f in (name, f"{name}.gz", f"other.{name}.GZ"))
    for path in (plain, packed, again):
        save(saved, path)
    assert gzip.decompress(packed.read_bytes()) == plain.read_bytes()
    assert packed.read_bytes() == again.read_bytes() and packed.read_bytes()[4:8] == bytes(4)
    again.write_bytes(plain.read_bytes())  # as the first release wrote it
    assert str(load(packed)) == str(load(again)).replace(again.name, packed.name)
