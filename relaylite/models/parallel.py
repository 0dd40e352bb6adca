"""A batch's loss and gradients, computed in parts by the workers of a Dask cluster.

Note [Losing a worker]
The weights and the optimizer stay with the caller, so a worker holds nothing that cannot be sent
again. Every worker has all the examples, so the parts of one that fails go to the others. A batch
is always cut into the same parts, which are summed in order, so the result does not depend on who
ran them. The parts go by `Client.run`: as tasks they would wait in Dask's batched streams, which
makes a step's communication three times as slow.

Note [Tables stay on the workers]
Nothing says beforehand which rows of a table a batch will read, so each worker keeps a copy, and a
step carries the rows that changed since the step before. They are found by comparison, which holds
whoever changed them. A worker that has missed steps, or is new, answers with the last step that it
saw, and is sent the rows that changed since then.
"""

import itertools
import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from relaylite.ir.errors import ArgumentError, RelayError
from relaylite.ir.tensor import Array
from relaylite.models.nests import Leaf, map_leaves
from relaylite.models.tables import is_table, untouched_zeros

_WAIT_SECONDS, _PAUSE_SECONDS = 60, 0.25
_MOST_LOSSES = 5


class Rows(Leaf):
    """Some rows of a table of the given shape."""

    def __init__(self, shape: tuple[int, ...], numbers: Array, values: Array) -> None:
        self.shape, self.numbers, self.values = shape, numbers, values


class TableKey(Leaf):
    """Stands in a nest of weights for the table at this position of `Step.tables`."""

    def __init__(self, position: int) -> None:
        self.position = position


class Step(NamedTuple):
    """What goes to the workers. `tables` has the rows that changed after the step `since`."""

    number: int
    since: int
    weights: Any
    tables: list[Rows]
    extra: tuple[Any, ...]


class Reply(NamedTuple):
    """The last step that a worker has seen, and if that is the present one, what came of it."""

    step_number: int
    results: dict[int, Any]  # by part
    error: Exception | None = None


class _SentTable:
    """A table as the workers should have it, and the step at which each row last changed."""

    def __init__(self, table: Array, step_number: int) -> None:
        self.values = table.copy()
        self.changed_at = np.full(len(table), step_number)

    def update(self, table: Array, step_number: int) -> None:
        if (table.shape, table.dtype) != (self.values.shape, self.values.dtype):
            self.values, self.changed_at = table.copy(), np.full(len(table), step_number)
        changed = np.flatnonzero((table != self.values).reshape(len(table), -1).any(axis=1))
        self.changed_at[changed] = step_number
        self.values[changed] = table[changed]

    def changed_after(self, step_number: int) -> Rows:
        numbers = np.flatnonzero(self.changed_at > step_number)
        return Rows(self.values.shape, numbers, self.values[numbers])


class DataParallel:
    """`function(weights, batch, *extra)`, computed for the parts of a batch on a Dask cluster.

    `function` gives a nest such as the `(loss, gradients)` of `value_and_grad`, whose floats are
    sums over its examples, or means if that is the `reduction`. It and `examples` go to each worker
    once. A call names its batch by positions in `examples`, and cuts it into `parts`: by default,
    as many as there are workers now.
    """

    def __init__(
        self,
        client: Any,
        function: Callable[..., Any],
        examples: Sequence[Any],
        *,
        reduction: Literal["sum", "mean"] = "sum",
        parts: int | None = None,
    ) -> None:
        _require_dask()
        from relaylite.models._shipping import CallerEnd
        from relaylite.models._worker import Replica

        if parts is not None and parts < 1:
            raise ArgumentError(f"parts: expected 1 or more, got {parts}")
        if reduction not in ("sum", "mean"):
            raise ArgumentError(f"reduction: expected 'sum' or 'mean', got {reduction!r}")
        self._client, self._example_count, self._reduction = client, len(examples), reduction
        self._name = f"relaylite-{uuid.uuid4().hex}"
        self._end = CallerEnd()
        self._workers: list[str] = []
        self._tables: list[_SentTable] = []
        self._step_number = 0
        with _cluster_faults():
            client.wait_for_workers(1, timeout=_WAIT_SECONDS)
            self.parts = parts or max(1, len(client.nthreads()))
            client.register_plugin(
                Replica(self._end.pack((function, examples), with_classes=True)), self._name
            )

    def __call__(self, weights: Any, batch: Any, /, *extra: Any) -> Any:
        """What `function` gives for the examples at the positions `batch`, but for rounding."""
        numbers = np.asarray(batch)
        if numbers.ndim != 1 or not numbers.size or numbers.dtype.kind not in "iu":
            raise ArgumentError("batch: expected a list of one or more positions of examples")
        if not 0 <= numbers.min() <= numbers.max() < self._example_count:
            raise ArgumentError(f"batch: expected positions from 0 to {self._example_count - 1}")
        self._step_number += 1
        rest = self._without_tables(weights)
        parts = np.array_split(numbers, min(self.parts, len(numbers)))
        results = self._run(Step(self._step_number, self._step_number - 1, rest, [], extra), parts)
        if self._reduction == "mean":
            results = [
                map_leaves(partial(_scaled, len(part) / len(numbers)), result)
                for part, result in zip(parts, results, strict=True)
            ]
        return map_leaves(_sum, *results)

    def _without_tables(self, weights: Any) -> Any:
        tables: list[Array] = []

        def replace(_: str, leaf: Any) -> Any:
            if not is_table(leaf):
                return leaf
            tables.append(leaf)
            return TableKey(len(tables) - 1)

        rest = map_leaves(replace, weights)
        del self._tables[len(tables) :]
        for sent, table in zip(self._tables, tables, strict=False):
            sent.update(table, self._step_number)
        self._tables += [_SentTable(new, self._step_number) for new in tables[len(self._tables) :]]
        return rest

    def _run(self, step: Step, parts: list[Array]) -> list[Any]:
        results: dict[int, Any] = {}
        failures: dict[str, object] = {}
        losses: Counter[int] = Counter()
        pauses, is_repeat = itertools.count(), False
        while waiting := [n for n in range(len(parts)) if n not in results]:
            workers = self._live_workers(failures, pauses)[: len(waiting)]
            shares = {
                worker: {n: parts[n].tolist() for n in waiting[turn :: len(workers)]}
                for turn, worker in enumerate(workers)
            }
            for worker, reply in self._send(step, shares, is_repeat).items():
                if not isinstance(reply, Reply):
                    failures[worker] = reply
                    losses.update(shares[worker].keys() if isinstance(reply, OSError) else ())
                elif reply.error is not None:
                    raise reply.error
                elif reply.step_number == step.number:
                    results |= reply.results
                else:
                    step = step._replace(since=min(step.since, reply.step_number))
                    is_repeat = True
            if max(losses.values(), default=0) >= _MOST_LOSSES:
                raise RelayError(f"{_MOST_LOSSES} workers in turn died on one part of the batch")
        return [results[n] for n in range(len(parts))]

    def _send(
        self, step: Step, shares: dict[str, dict[int, list[int]]], is_repeat: bool
    ) -> dict[str, Any]:
        """Each worker's reply, or why there is none."""
        from relaylite.models._worker import run_share

        tables = [sent.changed_after(step.since) for sent in self._tables]
        message = (
            self._name,
            self._end.pack(step._replace(tables=tables), with_classes=is_repeat),
            shares,
        )
        with _cluster_faults():
            answers = self._client.run(run_share, *message, workers=list(shares), on_error="return")
        return {
            worker: self._end.unpack(answer) if isinstance(answer, bytes) else answer
            for worker, answer in answers.items()
        }

    def _live_workers(self, failures: dict[str, object], pauses: Iterator[int]) -> list[str]:
        """The oldest first, as they have the tables. One that failed is a last resort."""
        while True:
            with _cluster_faults():
                present = self._client.nthreads()
            self._workers = [w for w in dict.fromkeys([*self._workers, *present]) if w in present]
            if fresh := [worker for worker in self._workers if worker not in failures]:
                return fresh
            if next(pauses) * _PAUSE_SECONDS > _WAIT_SECONDS:
                causes = "".join(f"; {worker}: {cause!r}" for worker, cause in failures.items())
                raise RelayError(f"no worker has taken the batch for {_WAIT_SECONDS} s{causes}")
            time.sleep(_PAUSE_SECONDS)
            failures.clear()

    def close(self) -> None:
        """Let the workers forget the examples and the tables."""
        if self._client.status == "running":
            with suppress(OSError, ValueError):  # the cluster is gone, or it is closed already
                self._client.unregister_worker_plugin(self._name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _scaled(factor: float, _: str, leaf: Any) -> Any:
    if isinstance(leaf, Rows):
        return Rows(leaf.shape, leaf.numbers, _scaled(factor, _, leaf.values))
    if isinstance(leaf, np.ndarray):
        return np.asarray(leaf * factor, leaf.dtype) if leaf.dtype.kind == "f" else leaf
    return leaf * factor if isinstance(leaf, float | np.floating) else leaf


def _sum(_: str, first: Any, *others: Any) -> Any:
    if isinstance(first, Rows):
        total = untouched_zeros(first.shape, first.values.dtype)
        total[first.numbers] = first.values
        for rows in others:
            total[rows.numbers] += rows.values
        return total
    if isinstance(first, np.ndarray):
        return np.asarray(sum(others, first))
    return sum(others, first) if isinstance(first, int | float | np.number) else first


def _require_dask() -> None:
    try:
        import distributed  # noqa: F401
    except ImportError:
        raise RelayError(
            'training on a cluster needs Dask: pip install "dask[distributed]"'
        ) from None


@contextmanager
def _cluster_faults() -> Iterator[None]:
    try:
        yield
    except (CancelledError, OSError) as error:
        raise RelayError(f"the cluster does not answer: {error}") from None


@contextmanager
def connect(workers: int | None = None, scheduler: str | None = None) -> Iterator[Any]:
    """A Dask client of a new cluster that only this machine can reach, or of a running one.

    With both arguments, it waits until the running cluster has that many workers.
    """
    _require_dask()
    import dask
    from distributed import Client, LocalCluster

    if scheduler is not None:
        try:
            client = Client(scheduler, set_as_default=False)
        except (OSError, ValueError) as error:
            raise RelayError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
        with client:
            with _cluster_faults():
                client.wait_for_workers(workers or 1, timeout=_WAIT_SECONDS)
            yield client
        return
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",  # Dask serves its health checks there regardless
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            # Ctrl-C reaches the workers too, and each would print a traceback.
            preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
            env={"RELAYLITE_NUM_THREADS": "1"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
