"""A stored call keeps the meaning that it had for whoever stored it."""

import json

import numpy as np
import pytest

import relaylite as relay
from relaylite import formats

M = np.array([[1, 2], [3, 5]], "float32")
CUBE, KERNEL, ROWS = M[None], M.reshape(1, 1, 2, 2), np.array([True, False])
PARAMS = "%m: Tensor[(2, 2), float32], %rows: Tensor[(2), bool]"
OLD, NEW = "v0.0.4\n", '#[version = "0.0.5"]\n'


def result(program):
    return relay.create_executor("reference", program).evaluate()(M, ROWS).numpy()


def text(header, body):
    return relay.parse(f"{header}def @main({PARAMS}) {{ {body} }}")


def as_stored_by(mod, **attrs):
    """`mod` in an untyped file that claims another writer."""
    document = json.loads(relay.save_json(mod))
    for node in document["nodes"]:
        if node["type_key"] == "relay.attrs.BatchMatmulAttrs":
            node.clear()
            node["type_key"] = ""
    return relay.load_json(json.dumps(document | {"attrs": attrs}))


CHANGED = [
    ("%0 = expand_dims(%m, axis=0); nn.batch_matmul(%0, %0)", (M @ M.T)[None], (M @ M)[None]),
    ("where(%rows, %m, -%m)", np.where(ROWS[:, None], M, -M), np.where(ROWS, M, -M)),
    ("let %c = %rows; let %x = %m; where(%c, %x, -%x)", M * [[1], [-1]], M * [1, -1]),
    ("let %c = %m > 2f; where(%c, %m, -%m)", M * [[-1], [1]], M * [[-1], [1]]),
    (
        "squeeze(nn.conv2d_transpose(reshape(%m, newshape=[2, 2, 1, 1]), "
        'reshape(%m, newshape=[1, 1, 2, 2]), kernel_layout="HWIO"))',
        M @ M.T,
        M @ M,
    ),
]


@pytest.mark.parametrize("body, until_0_7, since", CHANGED)
def test_operators_that_changed_after_0_7(body, until_0_7, since):
    today = text(NEW, body)
    np.testing.assert_array_equal(result(today), since)
    for old in (text(OLD, body), as_stored_by(today, tvm_version="0.7.0")):
        np.testing.assert_array_equal(result(old), until_0_7)
    for version in ("0.0.4", "0.0.5"):
        for annotate in (None, lambda node: ""):
            printed = formats.astext(today, annotate=annotate, version=version)
            relay.assert_structural_equal(relay.parse(printed), today)


@pytest.mark.parametrize("body, until_0_7, since", CHANGED)
def test_an_old_style_text_of_our_first_release_is_told_by_its_comments(body, until_0_7, since):
    lines = formats.astext(text(NEW, body), version="0.0.4").splitlines()
    unmarked = "\n".join(line for line in lines if not line.startswith("//"))
    np.testing.assert_array_equal(result(relay.parse(unmarked)), since)


@pytest.mark.parametrize("header", [OLD, NEW])
def test_pad_with_its_filler_as_an_attribute(header):
    for fill, expected in (("pad_value=0.1f, ", 0.1), ("", 0)):
        padded = result(text(header, f"nn.pad(%m, {fill}pad_width=[[1, 0], [0, 0]])"))
        np.testing.assert_array_equal(padded, np.pad(M, [(1, 0), (0, 0)], constant_values=expected))


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(
    "name, over_none", [("sum", M), ("max", M), ("argmax", 0 * M), ("variance", 0 * M)]
)
def test_an_empty_axis_list_named_no_axis_in_format_1(name, over_none, keepdims):
    m, rows = relay.var("m", shape=(2, 2)), relay.var("rows", shape=(2,), dtype="bool")
    call = getattr(relay, name)(m, axis=[], keepdims=keepdims)
    mod = relay.IRModule.from_expr(relay.Function([m, rows], call))
    assert result(mod).size == result(relay.parse(mod.astext())).size == 1
    np.testing.assert_array_equal(result(as_stored_by(mod, relaylite_format="1")), over_none)


def test_a_text_of_our_first_release_shows_by_its_types_that_it_reduced_no_axis():
    body = "sum(%m, axis=[], keepdims=True) /* ty=Tensor[({0}, {0}), float32] */"
    np.testing.assert_array_equal(result(text(NEW, body.format(2))), M)
    assert result(text(NEW, body.format(1))).tolist() == [[M.sum()]]


def test_float_floor_division_followed_numpy_in_format_1():
    mod = text(NEW, "floor_divide(%m, 0.1f)")
    np.testing.assert_array_equal(result(mod), np.floor(M / np.float32(0.1)))
    stored = as_stored_by(mod, relaylite_format="1")
    np.testing.assert_array_equal(result(stored), M // np.float32(0.1))


def test_a_file_has_what_the_reader_of_0_19_needs():
    mod = relay.parse(
        f"{NEW}type T {{ A(int32), B }}\n"
        "def @main(%t: T, %x: Tensor[(?, 2), float32]) { match (%t) { A(%n) => 1, _ => 0 } }"
    )
    document = json.loads(relay.save_json(mod))
    assert set(document) == {"root", "nodes", "b64ndarrays", "attrs"}
    assert all(isinstance(value, str) for value in document["attrs"].values())
    fields = {node["type_key"]: set(node.get("attrs", ())) for node in document["nodes"]}
    for kind in ("relay.Var", "relay.Function", "relay.Match", "relay.Constant", "GlobalVar"):
        assert fields[kind] >= {"virtual_device_", "span", "_checked_type_"}
    for kind in ("IntImm", "tir.Any", "relay.TensorType", "relay.PatternVar", "relay.TypeData"):
        assert "span" in fields[kind]
    assert "struct_info_" in fields["GlobalVar"] and fields["SourceMap"] == {"source_map"}
    assert fields["IRModule"] == {
        *("functions", "type_definitions", "attrs", "source_map"),
        *("global_var_map_", "global_type_var_map_", "global_infos"),
    }


@pytest.mark.parametrize(
    "name", ["fc.weight", "input.1", "stage.0.bn.bias", "aten::add_0", "x:0", "v/net.0/conv/out"]
)
def test_the_names_of_imported_models(name):
    mod = relay.parse(f"{NEW}def @main(%{name}: (int32, (int32,))) {{ %{name}.1.0/negative(2) }}")
    assert mod["main"].params[0].name_hint == name and relay.compile(mod)((1, (8,))) == -4
    relay.assert_structural_equal(relay.parse(mod.astext()), mod)


def test_a_quoted_name_does_not_capture_a_projection():
    program = 'def @main(%p: (int32, int32), %"p.1": int32) { %p.1/2 - %"p.1" }'
    assert relay.compile(NEW + program)((0, 10), 1) == 4
