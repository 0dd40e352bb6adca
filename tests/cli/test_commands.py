"""The commands on programs, as a user types them."""

import gzip
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import relaylite as relay
from relaylite.cli import main

HEADER = '#[version = "0.0.5"]\n'
DOT = """def @main(%x: Tensor[(2), float32], %w: Tensor[(2), float32]) {
  let %product = %x * %w;
  sum(%product, axis=[0])
}
"""
X, W = np.array([1, 2], "float32"), np.array([3, 4], "float32")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("dot.rly", DOT)


@pytest.fixture
def command(capsys, monkeypatch):
    def run(line, *more, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        try:
            code = main([*line.split(), *more])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


def write(name, text):
    Path(name).write_text(HEADER + text, "utf-8")


@pytest.mark.parametrize(
    "name", ["check", "run", "grad", "opt", "diff", "draw", "train", "predict", "legacy"]
)
def test_help(command, name):
    assert name in command("--help")[1]
    code, out, _ = command(f"{name} --help")
    assert code == 0 and out.startswith(f"usage: relaylite {name}")


def test_version(command):
    assert command("--version") == (0, f"relaylite {relay.__version__}\n", "")


def test_check_prints_the_types_of_the_programs_own_functions(command):
    source = HEADER + "def @main(%xs: List[int32]) { @sum(%xs) }"
    assert command("check -", stdin=source) == (0, "@main: fn (List[int32]) -> int32\n", "")


@pytest.mark.parametrize(
    "before", ["", "\t", "/* 日本語 */ ", "/* " + "long " * 50 + "*/"], ids=str.__len__
)
def test_the_caret_stands_under_the_error(command, before):
    write("bad.rly", f"def @main() {{\n{before}exp(1f) * add(1, 2f)\n}}")
    code, out, err = command("check bad.rly")
    message, line, carets = err.splitlines()
    assert (code, out) == (1, "") and f"bad.rly:3:{len(before) + 11}: in @main: add" in message
    on_screen = line.replace("日本語", "......")
    assert on_screen[carets.index("^") : len(carets)] == "add(1, 2f)"
    assert len(line) < 120


def test_an_error_in_json_is_shown_in_its_text(command):
    mod = relay.IRModule.from_expr(relay.var("x", shape=(2,)) + relay.var("y", shape=(3,)))
    Path("bad.json").write_text(relay.save_json(mod))
    code, _, err = command("check bad.json")
    assert code == 1 and "bad.json (as text):3" in err and "add(%x, %y)\n" in err and "^" in err


def test_run_takes_files_and_literals(command):
    np.savez("named.npz", x=X, w=W, unused=X)
    np.savez("unnamed.npz", X, W)
    Path("w.params").write_bytes(relay.save_param_dict({"w": W}))
    for inputs in ("named.npz", "unnamed.npz", "w.params x=[1,2]", "x=[0,0] -i named.npz"):
        assert command(f"run dot.rly --inputs {inputs}") == (0, "11.0\n", "")


def test_run_reads_what_it_prints(command):
    write("same.rly", "def @same(%v: (List[Option[float32]], bool, (int8,))) { %v }")
    value = "([Some(-1.5), None(), Some(inf)], True, (3,))"
    assert command("run same.rly --entry @same -i", f"v={value}") == (0, f"{value}\n", "")


def test_grad_then_run_stores_the_gradients(command):
    for options in ("", "--raw", "--mode first_order"):
        assert command(f"grad dot.rly --wrt w,0 {options} -o grad.json") == (0, "", "")
        command("run grad.json -i x=[1,2] w=[3,4] -o out.npz")
        stored = {name: array.tolist() for name, array in np.load("out.npz").items()}
        assert stored == {"output.0": 11, "output.1.0": [1, 2], "output.1.1": [3, 4]}
    command("run dot.rly -i x=[1,2] w=[3,4] -o out.params")
    assert float(relay.load_param_dict(Path("out.params").read_bytes())["output"]) == 11


def test_a_recursive_gradient_goes_through_a_pipe(command):
    source = (
        "def @main(%x: float32, %n: int32) { if (%n == 0) { 1f } else { %x * @main(%x, %n - 1) } }"
    )
    printed = command("grad - --wrt x", stdin=HEADER + source)[1]
    assert command("run - -i x=2 n=3", stdin=printed) == (0, "(8.0, (12.0,))\n", "")


def test_opt_runs_the_passes(command):
    write("waste.rly", "def @main(%x: float32) { let %r = ref(%x); exp(%x); ref_read(%r) }")
    write("lean.rly", "def @main(%y: float32) { %y }")
    assert command("opt waste.rly --passes PartialEvaluate,DeadCodeElimination -o out.rly")[0] == 0
    assert command("diff out.rly lean.rly") == (0, "equal up to renaming\n", "")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("%x * %w", "%x + %w", ["dot.rly:3:18: multiply", "other.rly:3:18: add", "^^^^^^^"]),
        ("%x * %w", "%w * %x", ["dot.rly:3:18: %x", "other.rly:3:18: %w"]),
        ("axis=[0]", "axis=[-1]", ["attrs", "sum(%product, axis=[-1])"]),
        ("(2)", "(3)", ["shape[0]", "dot.rly:2:11: 2", "other.rly:2:11: 3"]),
        ("@main", "@f", ["only in dot.rly: @main\nonly in other.rly: @f\n"]),
    ],
)
def test_diff_shows_the_first_difference(command, old, new, expected):
    write("other.rly", DOT.replace(old, new))
    code, out, _ = command("diff dot.rly other.rly")
    assert code == 1 and [text for text in expected if text not in out] == [], out


def test_draw(command):
    code, out, _ = command("draw dot.rly")
    assert code == 0 and out.startswith("digraph {") and "multiply" in out
    command("draw dot.rly -o graph.dot")
    assert Path("graph.dot").read_text("utf-8") == out


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("", 2, "COMMAND"),
        ("check missing.rly", 1, "cannot read missing.rly"),
        ("check .", 1, "cannot read ."),
        ("check good.npz", 1, "good.npz:"),
        ("check -", 1, "<stdin>:1:1: expected the header"),
        ("run dot.rly", 1, "no value for %x, %w"),
        ("run dot.rly --entry f", 1, "no function @f"),
        ("run dot.rly -i good.npz z=1", 1, "unknown keyword 'z'"),
        ("run dot.rly -i good.npz x=[1]", 1, "argument %x of @main: expected Tensor[(2)"),
        ("run dot.rly -i good.npz x=open('f')", 1, "--inputs x: expected a value"),
        ("run dot.rly -i good.npz x=", 1, "--inputs x: expected a value"),
        ("run dot.rly -i other.npz", 1, "named after parameters (x, w), got y"),
        ("run dot.rly -i cut.npz", 1, "cut.npz: cannot read its tensors"),
        ("run dot.rly -i objects.npz", 1, "objects.npz: cannot read its tensors"),
        ("run dot.rly -i dot.rly", 1, "expected an .npz archive"),
        ("run dot.rly -i good.npz -o out.txt", 1, "ends in .npz or .params"),
        ("grad dot.rly --wrt z", 1, "one of the parameters (%x, %w), got 'z'"),
        ("grad dot.rly --wrt x,", 2, "names with commas between them"),
        ("grad dot.rly -o missing/out.rly", 1, "cannot write"),
        ("opt dot.rly --passes Magic", 1, "unknown pass 'Magic': expected one of"),
        ("diff dot.rly missing.rly", 2, "cannot read missing.rly"),
        ("draw dot.rly -o graph.doc", 1, ".svg, .png, .pdf or .dot"),
    ],
)
def test_a_mistake_gets_a_message(command, line, code, message):
    np.savez("good.npz", x=X, w=W)
    np.savez("other.npz", y=X)
    np.savez("objects.npz", x=np.array([{}]))
    Path("cut.npz").write_bytes(Path("good.npz").read_bytes()[:100])
    result = command(line)
    assert result[:2] == (code, "") and message in result[2]


def test_a_closed_pipe_ends_it_quietly():
    arguments = [sys.executable, "-m", "relaylite", "draw", "dot.rly"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(
    "inputs",
    ["x.npy w.npy", "x=first.npy w=w.npy", "first.npy w=[3,4]", "mixed.npz w.npy.gz"],
)
def test_run_takes_npy_files_and_leaves_unused_objects_alone(command, inputs):
    for name, array in {"x": X, "first": X, "w": W}.items():
        np.save(name, array)
    Path("w.npy.gz").write_bytes(gzip.compress(Path("w.npy").read_bytes()))
    np.savez("mixed", x=X, settings=np.array({"rate": 1}))
    assert command(f"run dot.rly -i {inputs}") == (0, "11.0\n", "")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("first.npy", "say which parameter it is for, as NAME=first.npy"),
        ("x=cut.npy", "cut.npy: cannot read its tensor"),
    ],
)
def test_run_refuses_arrays_that_it_cannot_place_or_read(command, inputs, message):
    np.save("first", X)
    Path("cut.npy").write_bytes(Path("first.npy").read_bytes()[:-1])
    code, _, err = command(f"run dot.rly -i {inputs}")
    assert code == 1 and message in err


def test_a_gzipped_program(command):
    command("opt dot.rly -o dot.json")
    for name in "dot.rly", "dot.json":
        Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
        assert command(f"diff dot.rly {name}.gz")[0] == 0


def test_outputs_are_gzipped_by_their_names(folder):
    Path("f.rly").write_text(HEADER + "def @main(%x: float32) { %x + %x }")
    assert main(["opt", "f.rly", "--passes", "InferType", "-o", "f.json.gz"]) == 0
    assert gzip.decompress(Path("f.json.gz").read_bytes()).startswith(b"{")
    for name in ("y.npz.gz", "y.params.gz"):
        assert main(["run", "f.json.gz", "--inputs", "x=2", "-o", name]) == 0
    assert np.load(io.BytesIO(gzip.decompress(Path("y.npz.gz").read_bytes())))["output"] == 4
    stored = relay.load_param_dict(gzip.decompress(Path("y.params.gz").read_bytes()))
    assert float(stored["output"]) == 4
