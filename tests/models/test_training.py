"""`relaylite train` and `relaylite predict`, from files to stored runs and back."""

import gzip
import io
import json
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from relaylite import value_and_grad
from relaylite.cli import main
from relaylite.formats import limits
from relaylite.ir.errors import RelayError
from relaylite.models import Node
from relaylite.models.runs import load_run, save_run
from relaylite.models.tasks import TABLE, TASKS, Numbering
from relaylite.models.training import Predictor, Trainer, start_run
from relaylite.models.treebanks import parse_trees

TREES = "(1 (1 good) (_ film))\n(0 (0 bad) (_ film))\n(0 (_ not) (1 good))\n(1 (_ not) (0 bad))\n"
SENTENCES = ["the/DET can/NOUN rusts/VERB", "we/PRON can/AUX swim/VERB"]
CONLLU = "".join(
    "{}\t{}\t_\t{}\t_\t_\t_\t_\t_\t_\n".format(position, *token.split("/"))
    for sentence in SENTENCES
    for position, token in enumerate(sentence.split(), 1)
)
DATA = {"treelstm": TREES * 30, "bilstm": CONLLU * 60}


@pytest.fixture(scope="module", params=TASKS)
def trained(request, tmp_path_factory):
    """A model's name, its data file, and a run of it that was stored after four epochs."""
    folder = tmp_path_factory.mktemp(request.param)
    data, stored = folder / "data", folder / "unbroken.run"
    data.write_text(DATA[request.param])
    files = ["--train", str(data), "--test", str(data)]
    assert main(["train", request.param, *files, "--epochs", "4", "--save", str(stored)]) == 0
    return request.param, data, stored


@pytest.fixture
def command(capsys):
    def run(*args):
        capsys.readouterr()
        return main([str(arg) for arg in args]), *capsys.readouterr()

    return run


@pytest.fixture
def refused(command):
    def run(*args):
        status, out, err = command(*args)
        assert status != 0
        assert out == ""
        return err

    return run


def test_a_resumed_run_is_the_unbroken_run(trained, command, tmp_path):
    model, data, unbroken = trained
    part, whole, plot = tmp_path / "part.run", tmp_path / "whole.run", tmp_path / "curve.png"
    command("train", model, "--train", data, "--test", data, "--epochs", 1, "--save", part)
    status, out, err = command(
        "train", model, "--resume", part, "--epochs", 4, "--save", whole, "--plot", plot
    )
    assert status == 0
    assert out.startswith("epoch 2/4")
    assert out.endswith("\ntest accuracy 1.000\n")
    assert "step" not in err
    assert whole.read_bytes() == unbroken.read_bytes()
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_terminal_gets_a_progress_bar(trained, command, monkeypatch):
    model, _, stored = trained
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "step/s" in command("train", model, "--resume", stored, "--epochs", 5)[2]


def test_predict_labels_standard_input(trained, command, monkeypatch):
    model, _, stored = trained
    text, expected = {
        "treelstm": ("(_ (_ NOT) (_ bad))\n(S (A bad) (N film))", "1\tNOT bad\n0\tbad film\n"),
        "bilstm": ("we can swim\n", "we\tPRON\ncan\tAUX\nswim\tVERB\n\n"),
    }[model]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert command("predict", stored)[:2] == (0, expected)


def test_an_unknown_word_is_labelled_and_an_unknown_label_counts_as_wrong(trained):
    assert Predictor(load_run(trained[2]), [[Node("unheard", "7")]]).accuracy() == 0


def test_resuming_refuses_what_would_change_the_run(trained, refused, tmp_path):
    model, data, stored = trained
    other_model, other_data = next(name for name in TASKS if name != model), tmp_path / "other"
    other_data.write_text(DATA[model] * 2)
    resume = ["train", model, "--resume", stored]
    assert f"expected a {other_model} run" in refused("train", other_model, "--resume", stored)
    assert "has seed 0, not 1" in refused(*resume, "--seed", 1)
    assert "has finished 4 epochs" in refused(*resume, "--epochs", 3)
    assert "examples differ" in refused(*resume, "--epochs", 5, "--train", other_data)
    assert "already uses that file" in refused(*resume, "--save", data)
    assert "the run has --dropout" in refused(*resume, "--dropout", 0.1)
    assert "--vectors start a run" in refused(*resume, "--vectors", data)


def test_bad_options_are_refused_before_training(refused, tmp_path, monkeypatch):
    train = ["train", "bilstm"]
    assert "cannot write there" in refused(*train, "--save", tmp_path / "missing" / "run")
    assert "got a folder" in refused(*train, "--save", tmp_path)
    assert "go together" in refused(*train, "--train", tmp_path / "data")
    assert ".png, .svg or .pdf" in refused(*train, "--plot", tmp_path / "curve.doc")
    assert "cannot read" in refused(*train, "--resume", tmp_path / "missing")
    assert "--dev goes with" in refused(*train, "--dev", tmp_path / "data")
    assert "batch size: expected" in refused(*train, "--batch-size", 0)
    assert "learning rate: expected" in refused(*train, "--learning-rate", "inf")
    assert "--workers: expected 1 or more" in refused(*train, "--workers", 0)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "needs Dask" in refused(*train, "--workers", 1)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "needs matplotlib" in refused(*train, "--plot", tmp_path / "curve.png")


def small_run(model, count, **changes):
    task = TASKS[model]
    examples = [task.generate(np.random.default_rng(seed)) for seed in range(count)]
    settings = replace(task.small_settings, input_size=4, memory_size=3, **changes)
    return start_run(model, examples, settings), examples


def test_a_step_on_gathered_rows_is_a_step_on_the_whole_table():
    run, examples = small_run("treelstm", 2, optimizer="sgd", batch_size=1)
    words = {word: (number,) for number, word in enumerate(run.vocabulary)}
    labels = {label: number for number, label in enumerate(run.labels)}
    gradient = value_and_grad(run.program, wrt=TABLE)
    rows, before = np.arange(len(words), dtype="int32"), run.weights[TABLE].copy()
    candidates = []
    for example in examples:
        batch = [run.task.encode(example, Numbering(words, labels))]
        _, table_gradient = gradient(batch, rows, **run.weights)
        candidates.append(before - run.settings.learning_rate * table_gradient)
    next(Trainer(run, examples).epoch(0))
    assert not np.allclose(run.weights[TABLE], before, atol=1e-6)
    assert any(np.allclose(run.weights[TABLE], table, atol=1e-6) for table in candidates)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "small.run"
    save_run(small_run("bilstm", 3)[0], path)
    return path.read_bytes()


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_that_an_earlier_release_stored_predicts_and_resumes(version, tmp_path):
    stored = Path(__file__).parents[1] / f"formats/stored/training-{version}.run"
    save_run(load_run(stored), tmp_path / "again.run")
    run = load_run(tmp_path / "again.run")
    assert bool(run.best_weights) == (version > 1)
    examples = parse_trees(DATA["treelstm"], "trees")
    assert (len(run.history), run.optimizer.steps) == (8, 40)
    assert Predictor(run, examples[:4]).labels() == [["1"], ["0"], ["0"], ["1"]]
    assert max(Trainer(run, examples).epoch(8)) < run.history[0].losses[0] / 10


def test_damage_anywhere_is_noticed_or_harmless(stored, tmp_path):
    path, copy = tmp_path / "damaged.run", tmp_path / "copy.run"
    places = [*range(0, len(stored), 499), *range(len(stored) - 80, len(stored), 3)]
    flipped = [stored[:n] + bytes([stored[n] ^ 0x81]) + stored[n + 1 :] for n in places]
    for content in [*flipped, *(stored[:n] for n in places)]:
        path.write_bytes(content)
        try:
            save_run(load_run(path), copy)
        except RelayError as error:
            assert "damaged.run: not a saved run, or a damaged one" in str(error)
        else:
            assert copy.read_bytes() == stored


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "expected a saved run of version 1 to 2, got 3"),
        ({"seed": -1}, "out of range"),
        ({"seed": True}, "expected 'seed' of type int, got bool"),
        ({"steps": 10**400}, "out of range"),
        ({"steps": 5}, "the optimizer's state does not fit adam"),
        ({"labels": ["only"]}, "the labels do not fit"),
        ({"labels": ["a"] * 4}, "'labels' has an entry twice"),
        ({"files": ["one"]}, "a training and a test file"),
        ({"files": ["a\0", "b"]}, "a training and a test file"),
        ({"weights": ["embedding"]}, "not those that @main takes"),
        ({"dev_file": "dev"}, "only a part of what a development set leaves"),
        ({"history": [{"losses": [], "accuracy": 0}]}, "expected each epoch to have losses"),
        ({"history": [{"losses": [10**400], "accuracy": 0}]}, "each epoch to have losses"),
        ({"settings": {"batch_size": 0}}, "batch size: expected a whole number from 1"),
        ({"settings": {"dropout": 1}}, "dropout: expected a number from 0 to below 1"),
        ({"settings": {"learning_rate": float("nan")}}, "learning rate: expected a finite"),
        ({"settings": {"optimizer": "lion"}}, "optimizer: expected one of sgd"),
        ({"seed": "0"}, "expected 'seed' of type int, got str"),
        ({"model": "gru"}, "unknown model 'gru'"),
        ({"vocabulary": [""]}, "the vocabulary does not fit"),
    ],
)
def test_a_record_that_does_not_fit_is_refused(stored, tmp_path, changes, message):
    with zipfile.ZipFile(io.BytesIO(stored)) as old, zipfile.ZipFile(tmp_path / "run", "w") as new:
        parts = {name: old.read(name) for name in old.namelist()}
        record = json.loads(parts["run.json"])
        settings = record["settings"] | changes.get("settings", {})
        parts["run.json"] = json.dumps(record | changes | {"settings": settings})
        for name, content in parts.items():
            new.writestr(name, content)
    with pytest.raises(RelayError, match=message):
        load_run(tmp_path / "run")


@pytest.mark.parametrize("model", TASKS)
def test_generated_examples_are_repeatable_and_the_test_ones_unseen(model):
    train, test = TASKS[model].datasets([], seed=1)
    assert not {tuple(example) for example in train} & {tuple(example) for example in test}
    assert TASKS[model].datasets([], seed=1) == (train, test)


def test_an_edited_program_is_refused(stored, tmp_path):
    with zipfile.ZipFile(io.BytesIO(stored)) as old, zipfile.ZipFile(tmp_path / "run", "w") as new:
        for name in old.namelist():
            swapped = old.read(name).replace(b"@main", b"@x").replace(b"@predict", b"@main")
            edited = swapped.replace(b"@x", b"@predict")
            new.writestr(name, edited if name == "program.rly" else old.read(name))
    with pytest.raises(RelayError, match="@main gives another type"):
        load_run(tmp_path / "run")


def test_an_oversized_run_is_refused(stored, tmp_path, monkeypatch):
    (tmp_path / "run").write_bytes(stored)
    monkeypatch.setattr(limits, "max_size", len(stored) - 1)
    with pytest.raises(RelayError, match="run: larger than"):
        load_run(tmp_path / "run")


@pytest.fixture
def experiment(command, tmp_path, monkeypatch):
    """Trains a small treelstm on files with the given contents. Gives the output and the run."""
    monkeypatch.chdir(tmp_path)

    def run(*options, **contents):
        for name, content in contents.items():
            Path(name).write_bytes(gzip.compress(content.encode()))
        files = [part for name in contents for part in (f"--{name}", name)]
        small = ["--input-size", 2, "--memory-size", 8, "--batch-size", 4, "--dropout", 0]
        status, out, err = command("train", "treelstm", *files, *small, *options, "--save", "run")
        assert status == 0, err
        return out, load_run("run")

    return run


def test_the_development_set_chooses_the_epoch(experiment, command, refused):
    # The better that the model learns, the worse it does on these.
    contrary = "(0 (_ good) (_ film))\n(1 (_ bad) (_ film))\n(1 (_ not) (_ good))\n"
    files = {"train": TREES * 3, "test": TREES, "dev": contrary}
    options = ["--learning-rate", 0.2, "--epochs"]
    out, run = experiment(*options, 12, "--plot", "curve.png", **files)
    unbroken = Path("run").read_bytes()
    scores = [epoch.dev_accuracy for epoch in run.history]
    best = int(np.argmax(scores))
    assert scores[best] > scores[-1] and run.history[-1].accuracy == 1
    assert out.endswith(
        f"best epoch {best + 1}  dev accuracy {scores[best]:.3f}\n"
        f"test accuracy {run.history[best].accuracy:.3f}\n"
    )
    predicted = command("predict", "run", "test")

    _, shorter = experiment(*options, best + 1, **files)
    np.testing.assert_equal(shorter.weights, run.best_weights)
    assert command("predict", "run", "test") == predicted
    resume = ["train", "treelstm", "--resume", "run", "--epochs", 12]
    assert "judged its epochs on other examples" in refused(*resume, "--dev", "test")
    assert command(*resume, "--save", "run")[1].endswith(out[out.index("best epoch") :])
    assert Path("run").read_bytes() == unbroken


def test_vectors_start_the_table_and_test_words_change_no_training(experiment, refused):
    vectors = "good 1 2\nunused 0 0\nFine 3 4\n"
    files = {"train": TREES, "vectors": vectors}
    out, run = experiment("--epochs", 0, test="(1 fine)", **files)
    assert out.startswith("vectors for 2 of 5 words\n")
    rows = dict(zip(run.vocabulary, run.weights[TABLE].tolist(), strict=True))
    assert (rows["good"], rows["fine"], "unused" in rows) == ([1, 2], [3, 4], False)
    one, other = (experiment(test=test, **files)[1] for test in ("(1 fine)", TREES))
    assert one.history[-1].losses == other.history[-1].losses
    train = ["train", "treelstm", "--train", "train", "--test", "test", "--vectors", "vectors"]
    assert "its size is 2, not --input-size 3" in refused(*train, "--input-size", 3)
    assert "already uses that file" in refused(*train, "--save", "vectors")


def test_a_treelstm_learns_dependency_trees(experiment, command, refused):
    # The same words, and only the tree tells the labels apart.
    row = "{}\t{}\t_\t_\t_\t_\t{}\t_\t_\t_\n".format
    data = "".join(
        f"# label = {label}\n{row(1, 'fish', heads[0])}{row(2, 'swim', heads[1])}\n"
        for label, heads in [("noun first", "01"), ("verb first", "20")]
    )
    out, _ = experiment("--epochs", 10, "--learning-rate", 0.2, train=data * 4, test=data)
    assert out.endswith("test accuracy 1.000\n")
    for options in [], ["--format", "conllu"]:
        out = command("predict", "run", "test", *options)[1]
        assert out == "noun first\tfish swim\nverb first\tfish swim\n"
    assert "a treelstm reads trees or conllu" in refused("predict", "run", "--format", "text")


def test_format_settles_a_doubt(stored, command, refused, tmp_path):
    (tmp_path / "run").write_bytes(stored)
    (tmp_path / "input").write_text("3\t1")
    predict = ["predict", tmp_path / "run", tmp_path / "input"]
    assert "--format text" in refused(*predict)
    assert command(*predict, "--format", "text")[1].split()[::2] == ["3", "1"]
    assert "input:1: expected the 10 columns" in refused(*predict, "--format", "conllu")


def test_a_run_is_gzipped_by_its_name(trained, tmp_path):
    save_run(load_run(trained[2]), tmp_path / "run.gz")
    assert (tmp_path / "run.gz").read_bytes().startswith(b"\x1f\x8b")
    assert load_run(tmp_path / "run.gz").labels == load_run(trained[2]).labels
