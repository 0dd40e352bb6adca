"""The DOT text of drawings, and where Graphviz is installed, the pictures."""

import importlib.util
import re
import shutil
import sys

import pytest

import relaylite as relay

needs_graphviz = pytest.mark.skipif(
    not (shutil.which("dot") and importlib.util.find_spec("graphviz")), reason="needs Graphviz"
)
RECURSIVE = """#[version = "0.0.5"]
def @main(%xs: List[float32], %cell: ref(float32)) -> float32 {
  match (%xs) {
    Nil => ref_write(%cell, 0f); ref_read(%cell),
    Cons(%x, %rest) => if (%x > 0f) { @main(@rev(%rest), %cell) } else { %x },
  }
}
def @other() { let %loop = fn (%n: int32) -> int32 { %loop(%n) }; %loop }"""


def edges_of(drawing):
    """Each edge, as the titles of its ends."""
    titles = dict(re.findall(r"(n\d+) \[label=<(.*?)(?:<br/>|> )", drawing.dot))
    return sorted((titles[a], titles[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", drawing.dot))


def small():
    x = relay.var("x", shape=(2,))
    shared = relay.exp(x)
    return relay.Function([x], relay.sum(shared / (shared - relay.const(2.0)), axis=0))


def test_a_shared_node_is_drawn_once_and_a_constant_in_its_user():
    drawing = relay.draw(small())
    assert edges_of(drawing) == [
        ("%x", "exp"),
        ("divide", "sum"),
        ("exp", "divide"),
        ("exp", "subtract(·, 2f)"),
        ("subtract(·, 2f)", "divide"),
        ("sum", "result"),
    ]
    assert "Tensor[(2), float32]" in drawing.dot and "axis=(0,)" in drawing.dot


def test_control_flow_is_boxed_and_the_prelude_left_out():
    drawing = relay.draw(RECURSIVE, "main")
    boxes = re.findall(r"<b>(.*?)</b>", drawing.dot)
    assert boxes == ["@main", "Nil", "Cons(%x, %rest)", "then", "else"]
    assert {
        ("%xs", "%rest"),
        ("@rev", "@main"),
        ("%x", "if"),
        ("if", "match"),
        ("ref_write(·, 0f)", "ref_read"),
    } <= set(edges_of(drawing))


def test_a_local_function_can_call_itself():
    assert {("fn", "call"), ("call", "fn")} <= set(edges_of(relay.draw(RECURSIVE, "other")))


def test_an_ill_typed_or_deep_program_is_drawn():
    assert ("%y", "add") in edges_of(
        relay.draw(relay.var("x", shape=(2,)) + relay.var("y", shape=(3,)))
    )
    chain = relay.var("x", shape=())
    for _ in range(3000):
        chain = relay.exp(chain)
    assert len(edges_of(relay.draw(chain))) == 3001
    assert chain._repr_svg_() is None


@needs_graphviz
def test_pictures_and_notebooks(tmp_path):
    relay.draw(RECURSIVE).save(tmp_path / "graph.png")
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")
    odd = relay.exp(relay.var('<b>&"\\N\n\\', shape=()))
    for shown in (odd, relay.IRModule.from_expr(small()), relay.draw(small())):
        assert ">exp</text>" in shown._repr_svg_()


def test_without_the_package_there_is_still_text(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    drawing = relay.draw(small())
    with pytest.raises(relay.RelayError, match="pip install graphviz"):
        drawing.save(tmp_path / "graph.svg")
    drawing.save(tmp_path / "graph.dot")
    assert [path.read_text("utf-8") for path in tmp_path.iterdir()] == [drawing.dot]
    assert small()._repr_svg_() is None


def test_without_the_program_the_error_names_it(monkeypatch, tmp_path):
    pytest.importorskip("graphviz")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(relay.RelayError, match="needs Graphviz's dot program"):
        relay.draw(small()).save(tmp_path / "graph.svg")
