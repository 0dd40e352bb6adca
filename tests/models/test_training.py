"""`relaylite train` and `relaylite predict`, from files to stored runs and back."""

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
from relaylite.ir.errors import RelayError
from relaylite.models import Node
from relaylite.models.runs import load_run, save_run
from relaylite.models.tasks import TABLE, TASKS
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


def test_bad_options_are_refused_before_training(refused, tmp_path, monkeypatch):
    train = ["train", "bilstm"]
    assert "cannot write there" in refused(*train, "--save", tmp_path / "missing" / "run")
    assert "got a folder" in refused(*train, "--save", tmp_path)
    assert "go together" in refused(*train, "--train", tmp_path / "data")
    assert ".png, .svg or .pdf" in refused(*train, "--plot", tmp_path / "curve.doc")
    assert "cannot read" in refused(*train, "--resume", tmp_path / "missing")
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
        batch = [run.task.encode(example, words, labels)]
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


def test_a_run_that_an_earlier_release_stored_predicts_and_resumes():
    run = load_run(Path(__file__).parents[1] / "formats/stored/training-1.run")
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
        ({"version": 2}, "expected a saved run of version 1, got 2"),
        ({"seed": "0"}, "expected 'seed' of type int, got str"),
        ({"model": "gru"}, "unknown model 'gru'"),
        ({"vocabulary": [""]}, "the vocabulary does not fit"),
    ],
)
def test_a_record_that_does_not_fit_is_refused(stored, tmp_path, changes, message):
    with zipfile.ZipFile(io.BytesIO(stored)) as old, zipfile.ZipFile(tmp_path / "run", "w") as new:
        parts = {name: old.read(name) for name in old.namelist()}
        parts["run.json"] = json.dumps(json.loads(parts["run.json"]) | changes)
        for name, content in parts.items():
            new.writestr(name, content)
    with pytest.raises(RelayError, match=message):
        load_run(tmp_path / "run")


@pytest.mark.parametrize("model", TASKS)
def test_generated_examples_are_repeatable_and_the_test_ones_unseen(model):
    train, test = TASKS[model].datasets([], seed=1)
    assert not {tuple(example) for example in train} & {tuple(example) for example in test}
    assert TASKS[model].datasets([], seed=1) == (train, test)
