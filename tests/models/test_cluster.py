"""Data-parallel steps on a Dask cluster of two processes, which these tests start on loopback."""

import linecache
import os
import pickle
import sys
import types
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pytest

from relaylite import freeze, value_and_grad
from relaylite.cli import main
from relaylite.ir.errors import ArgumentError, RelayError
from relaylite.models import DataParallel
from relaylite.models.parallel import connect
from relaylite.models.runs import load_run
from relaylite.models.tasks import TASKS
from relaylite.models.training import Trainer, start_run

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")


@pytest.fixture(scope="module")
def client():
    with connect(workers=2) as client:
        yield client


def bag_of_words(fatal=None):
    """Weights, examples and a gradient function. Local, so that they reach a worker by value."""

    @dataclass
    class Weights:
        table: np.ndarray
        scale: np.ndarray

    def function(weights, batch, offset=0.0):
        if fatal is not None and fatal.exists() and [0, 0] in batch:
            fatal.unlink()
            os._exit(1)
        ids = np.concatenate(batch)
        rows, table = weights.table[ids] + offset, np.zeros_like(weights.table)
        np.add.at(table, ids, weights.scale * rows)
        loss = np.asarray((rows**2).sum() / 2)
        return (weights.scale * loss, len(batch)), Weights(table, loss)

    rng = np.random.default_rng(0)
    examples = [[0, 0], *rng.integers(20_000, size=(30, 4)).tolist()]
    return Weights(rng.standard_normal((20_000, 50)), np.array(2.0)), examples, function


def check_step(parallel, weights, examples, function, batch):
    (loss, count), gradients = parallel(weights, batch, 0.5)
    (expected, _), theirs = function(weights, [examples[n] for n in batch], 0.5)
    assert type(gradients) is type(weights) and count == len(batch)
    np.testing.assert_allclose([loss, gradients.scale], [expected, theirs.scale])
    np.testing.assert_allclose(gradients.table, theirs.table)
    weights.table -= 0.1 * gradients.table


def test_the_cluster_listens_on_loopback_alone(client):
    processes = [os.getpid(), *client.run(os.getpid).values()]
    sockets = [found for pid in processes for found in psutil.Process(pid).net_connections()]
    assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize("parts", [None, 1, 5])
def test_the_sum_of_the_parts_follows_every_change_of_the_weights(client, parts):
    weights, examples, function = bag_of_words()
    with DataParallel(client, function, examples, parts=parts) as parallel:
        for batch in [3, 1, 2], [2], [2, 9, 9, 4, 5, 1]:
            check_step(parallel, weights, examples, function, batch)
            weights.table[examples[4][0], 7] = batch[0]
        weights.table = np.vstack([weights.table, weights.table[:1]])
        check_step(parallel, weights, examples, function, range(10))


def test_a_mean_loss_in_plain_python(client):
    def loss(w, batch):
        return sum(np.tanh(w["table"][word] @ w["out"][0]) for word in batch) / len(batch)

    rng, words = np.random.default_rng(0), [7, 4999, 7, 12, 3]
    weights = {"table": rng.standard_normal((5000, 2)), "out": [rng.standard_normal(2)]}
    with DataParallel(client, value_and_grad(loss, wrt=0), words, reduction="mean") as parallel:
        value, gradients = parallel(weights, range(5))
    rows, table = weights["table"][words], np.zeros((5000, 2))
    slopes = 1 / np.cosh(rows @ weights["out"][0]) ** 2 / 5
    np.add.at(table, words, np.outer(slopes, weights["out"][0]))
    np.testing.assert_allclose(value, loss(weights, words))
    np.testing.assert_allclose(gradients["table"], table)
    np.testing.assert_allclose(gradients["out"], [slopes @ rows])


NOTEBOOK = """
from __future__ import annotations
from dataclasses import dataclass
import numpy as np

@dataclass
class Leaf:
    value: float

@dataclass
class Branch:
    left: Leaf | Branch
    right: Leaf | Branch

@dataclass
class Model:
    gain: np.ndarray

    def total(self, tree):
        if isinstance(tree, Leaf):
            return self.gain * tree.value
        return self.total(tree.left) - self.total(tree.right)

def loss(model, trees):
    return sum(model.total(tree) for tree in trees)

model, trees = Model(np.array(2.0)), [Leaf(1.0), Branch(Leaf(8.0), Branch(Leaf(4.0), Leaf(2.0)))]
"""


def test_a_model_whose_source_only_the_caller_has(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", cells := types.ModuleType("__main__"))
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, NOTEBOOK.splitlines(True), "<cell>"))
    exec(compile(NOTEBOOK, "<cell>", "exec"), vars(cells))
    trees = [freeze(tree) for tree in cells.trees]
    with DataParallel(client, value_and_grad(cells.loss, wrt=0), trees) as parallel:
        for _ in range(2):
            assert parallel(cells.model, [0, 1]) == (14, cells.Model(7))
    assert cells.Model.total.__globals__ is vars(cells)


def test_after_the_first_step_only_used_rows_travel(client, monkeypatch):
    def run(function, name, step, *rest, **options):
        replies = distributed.Client.run(client, function, name, step, *rest, **options)
        sizes.extend(map(len, [pickle.dumps(step), *replies.values()]))
        return replies

    sizes, (weights, examples, function) = [], bag_of_words()
    with DataParallel(client, function, examples) as parallel:
        check_step(parallel, weights, examples, function, range(8))
        monkeypatch.setattr(client, "run", run)
        check_step(parallel, weights, examples, function, range(8, 16))
    assert len(sizes) == 3 and max(sizes) < 40 * weights.table[0].nbytes


def test_faults_reach_the_caller(client):
    def function(weights, batch):
        raise RelayError(f"cannot take {batch}")

    with DataParallel(client, function, "ab") as parallel:
        with pytest.raises(RelayError, match=r"cannot take \['b'\]"):
            parallel({}, [1])
        for batch in [], [2], [-1], [0.5]:
            with pytest.raises(ArgumentError, match="batch: expected"):
                parallel({}, batch)


def test_the_command_joins_a_cluster(client, tmp_path):
    (tmp_path / "data").write_text("(1 (1 good) (_ film))\n(0 (_ not) (1 good))\n(0 bad)\n" * 3)
    files = [part for option in ("--train", "--test") for part in (option, str(tmp_path / "data"))]
    train = ["train", "treelstm", *files, "--memory-size", "4", "--batch-size", "4"]
    runs = []
    for options in [], ["--scheduler", client.scheduler.address]:
        assert main([*train, "--optimizer", "sgd", *options, "--save", str(tmp_path / "run")]) == 0
        runs.append(load_run(tmp_path / "run"))
    for name, weight in runs[0].weights.items():
        np.testing.assert_allclose(runs[1].weights[name], weight, atol=1e-5)


def test_a_worker_that_dies_in_a_step_costs_no_step(client, tmp_path):
    weights, examples, function = bag_of_words(fatal := tmp_path / "fatal")
    with DataParallel(client, function, examples) as parallel:
        check_step(parallel, weights, examples, function, [1, 2])
        fatal.touch()
        check_step(parallel, weights, examples, function, [0, 1, 2])
        assert not fatal.exists()
        client.wait_for_workers(2, timeout=300)  # its successor has seen no table
        for _ in range(3):
            check_step(parallel, weights, examples, function, [0, 1, 2])


def test_killing_a_worker_in_mid_epoch_ends_with_the_same_weights(client):
    task = TASKS["treelstm"]
    examples = [task.generate(np.random.default_rng(seed)) for seed in range(40)]
    settings = replace(task.small_settings, input_size=4, memory_size=4, batch_size=5, dropout=0.3)

    def train(fatal_step):
        run = start_run("treelstm", examples, settings)
        client.wait_for_workers(2, timeout=300)
        with closing(Trainer(run, examples, client)) as trainer:
            for step, _ in enumerate(trainer.epoch(0)):
                if step == fatal_step:
                    psutil.Process(min(client.run(os.getpid).values())).kill()
        assert run.optimizer.steps == 8
        return run.weights

    np.testing.assert_equal(train(fatal_step=None), train(fatal_step=3))


def test_a_batch_that_kills_whoever_takes_it_is_given_up(client, monkeypatch):
    monkeypatch.setattr("relaylite.models.parallel._MOST_LOSSES", 2)
    fatal = DataParallel(client, lambda *_: os._exit(1), [0])
    with fatal, pytest.raises(RelayError, match="2 workers in turn died"):
        fatal({}, [0])
