"""JSON and parameter files, reading and writing on disk, and damaged input of every format."""

import json
import os
import struct

import numpy as np
import pytest

from relaylite.formats import (
    limits,
    load_json,
    load_module,
    load_param_dict,
    load_params,
    parse,
    read_text,
    save_json,
    save_module,
    save_param_dict,
    save_params,
    write_atomically,
)
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.errors import DiagnosticError, RelayError
from relaylite.ir.expr import Tuple, const, var
from relaylite.ir.op import Op
from relaylite.ir.span import SourceName, Span
from relaylite.ir.tensor import array
from relaylite.ir.types import IncompleteType, Kind, TensorType

SOURCE = """#[version = "0.0.5"]
type Seq[A] { More(A, Seq[A]), End }
def @main(%x: Tensor[(2, ?), float32], %s: Seq[int32], Tag="t") {
  let %r = ref(sum(%x * meta[relay.Constant][0], axis=[1], keepdims=True));
  match (%s) { More(%n, _) => (ref_read(%r), fn () { %n }()).1, End => if (True) { 0 } else { 1 } }
}
"""


@pytest.fixture(scope="module")
def mod():
    return parse(SOURCE, init_meta_table={"relay.Constant": [const([[1.0], [2.0]])]})


def document(*nodes, version="0.19.0", **rest):
    table = [{"type_key": ""}, *nodes]
    return json.dumps({"root": 1, "nodes": table, "attrs": {"tvm_version": version}, **rest})


def node(type_key, **fields):
    return {"type_key": type_key, "attrs": {name: str(value) for name, value in fields.items()}}


# JSON


def test_any_node_can_be_the_root():
    span = Span(SourceName("a"), 1, 2, 3, 4)
    for root in (None, "text", 7, 2**40, 0.1, True, span, Op.get("add"), TensorType((2,)), (1, ())):
        assert load_json(save_json(root)) == root
    assert load_json(save_json({"a": 1, "b": {2: "c"}})) == {"a": 1, "b": {2: "c"}}
    assert load_json(save_json(IncompleteType(Kind.ShapeVar))).kind == Kind.ShapeVar
    assert load_json(save_json(array([1.5]))).numpy() == [1.5]


def test_sharing_types_and_spans_are_kept(mod):
    x = var("x")
    first, second, third = load_json(save_json(Tuple([x, x, var("x")]))).fields
    assert first is second is not third
    assert load_json(save_json(mod)).astext() == mod.astext()


def test_the_table_has_the_documented_form():
    saved = json.loads(save_json(const(1)))
    constant = saved["nodes"][saved["root"]]
    assert saved["nodes"][0] == {"type_key": ""}
    assert (constant["type_key"], constant["attrs"]["data"]) == ("relay.Constant", "0")
    assert len(saved["b64ndarrays"]) == 1


def test_copies_of_a_constructor_become_one(mod):
    saved = json.loads(save_json(mod))
    nodes = saved["nodes"]
    for pattern in [n["attrs"] for n in nodes if n["type_key"] == "relay.PatternConstructor"]:
        original = nodes[int(pattern["constructor"])]
        pattern["constructor"] = str(len(nodes))
        nodes.append({**original, "attrs": {**original["attrs"], "tag": "77"}})
    back = load_json(json.dumps(saved))
    used = [clause.lhs.constructor for clause in back["main"].body.body.clauses]
    assert used == list(back.get_type("Seq")[1:])
    assert [constructor.tag for constructor in used] == [c.tag for c in mod.get_type("Seq")[1:]]


def test_files_of_0_6():
    def load(*nodes):
        return load_json(document(*nodes, version="0.6.0"))

    variable = node("Variable", name="12", dtype="int32")
    assert load(node("relay.TypeVar", kind=0, var=2), variable).name_hint == "12"
    assert load(node("relay.Var", vid=2), node("relay.Id", name_hint="a")).name_hint == "a"
    assert load({"type_key": "relay.Op", "global_key": "add"}) is Op.get("add")
    assert load({"type_key": "StrMap", "keys": ["n"], "data": [2]}, variable)["n"].name == "12"
    assert load(node("relay.Span", source=0, lineno=3, col_offset=4)).column == 4
    assert load(node("relay.Module", functions=0)).get_global_vars() == []
    assert load(node("relay.attrs.ReduceAttrs", axis=0, keepdims=1)).keepdims is True


def test_missing_fields_default_and_unknown_ones_are_ignored():
    function = load_json(document(node("relay.Function", body=0, extra=2), {"type_key": "Unknown"}))
    assert function.params == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"root": 1,\n "nodes": [', "line 2, column 12"),
        ("[" * 100_000, "deeply nested|bad JSON"),
        ("[]", 'expected a JSON object with "root"'),
        (document(node("relay.RefRead", ref=1)), "node 1 .*contains itself"),
        (document(node("relay.RefRead", ref=9)), "node 1 .*index below 2, got 9"),
        (document(node("relay.RefRead", ref=2), node("TupleType")), "expected Expr, got TupleType"),
        (document(node("relay.RefRead", ref=2), node("os.system")), r"node 2 \(os.system\)"),
        (document(node("relay.Constant", data=0)), "node 1 .*tensor index"),
        (document(node("TupleType"), version="1.2.0"), "unknown tvm_version '1.2.0'"),
        (document(node("TupleType"), attrs={"relaylite_format": "3"}), "unknown format version"),
        (
            document(*({"type_key": "Array", "data": [i, i]} for i in [*range(2, 60), 0])),
            "max_attribute_items",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_bad_json(text, message):
    with pytest.raises(RelayError, match=message):
        load_json(text)


# Parameters


def test_the_bytes_of_a_parameter_file():
    expected = struct.pack("<QQQQ1sQ", 0xF7E58D4F05049CB7, 0, 1, 1, b"w", 1)
    expected += struct.pack("<QQiiiBBHqq2f", 0xDD5E40F096B4A13F, 0, 1, 0, 1, 2, 32, 1, 2, 8, 1, 2)
    saved = save_param_dict({"w": np.array([1, 2], "float32")})
    assert isinstance(saved, bytearray)
    assert saved == expected


def test_parameters_round_trip():
    params = {
        "fortran": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        "é": np.array([True, False]),
        "scalar": np.array(3, "uint16"),
        "empty": np.zeros((0, 3), "float16"),
    }
    back = load_param_dict(save_param_dict(params | {"big": np.array([1], ">i4")}))
    for name, value in params.items():
        np.testing.assert_array_equal(back[name].numpy(), value, strict=True)
    assert back["big"].numpy() == [1]


def test_every_truncated_parameter_file_is_refused_with_its_offset():
    saved = save_param_dict({"a": np.ones(2), "b": np.ones((1, 1), "int8")})
    for length in range(len(saved)):
        with pytest.raises(RelayError, match=r"^byte \d+: "):
            load_param_dict(saved[:length])


# Files


@pytest.mark.parametrize("name", ["m.rly", "m.json"])
def test_modules_on_disk(tmp_path, mod, name):
    save_module(mod, tmp_path / name)
    assert_structural_equal(load_module(tmp_path / name), mod)
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings(tmp_path, encoding, newline):
    (tmp_path / "f").write_bytes(f"é{newline}\tb".encode(encoding))
    assert read_text(tmp_path / "f") == "é\n\tb"


def test_parameters_on_disk(tmp_path):
    save_params({"w": np.arange(3.0)}, tmp_path / "w.params")
    assert load_params(tmp_path / "w.params")["w"].numpy().tolist() == [0, 1, 2]


def test_errors_name_the_file(tmp_path, monkeypatch):
    path = tmp_path / "m.rly"
    with pytest.raises(RelayError, match="cannot read .*m.rly"):
        read_text(path)
    path.write_bytes(b"v0.0.4\r\nab\xff")
    with pytest.raises(RelayError, match="m.rly:2:3: expected UTF-8 text, got the byte 0xff"):
        load_module(path)
    path.write_bytes(b"v0.0.4\r\n  %x")
    with pytest.raises(DiagnosticError, match="m.rly:2:3: "):
        load_module(path)
    monkeypatch.setattr(limits, "max_size", 5)
    with pytest.raises(RelayError, match="m.rly: larger than 5 bytes"):
        read_text(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    write_atomically(tmp_path / "f", b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(RelayError, match="cannot write .*No space"):
        write_atomically(tmp_path / "f", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_saving_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(mode=0o600)
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


def test_text_pasted_with_no_break_spaces():
    assert_structural_equal(
        parse('#[version = "0.0.5"]\n\xa0\xa0def\xa0@main() { 1 }'),
        parse('#[version = "0.0.5"] def @main() { 1 }'),
    )


def test_a_node_that_has_lost_its_type_key_is_not_taken_for_null():
    with pytest.raises(RelayError, match="node 1 .*no node of this kind"):
        load_json(document({"type_key": "", "data": [0]}))
