"""The workers' side of `DataParallel`. It imports Dask, so it is itself imported only on use."""

import pickle
import threading
from collections.abc import Sequence
from typing import Any

import cloudpickle
from distributed import WorkerPlugin, get_worker

from relaylite.ir.tensor import Array
from relaylite.models.nests import map_leaves
from relaylite.models.parallel import Reply, Rows, Step, TableKey
from relaylite.models.tables import is_table, used_rows


class Replica(WorkerPlugin):  # type: ignore[misc]
    """What a worker keeps between steps. The scheduler gives one to every worker that joins."""

    def __init__(self, function_and_examples: bytes) -> None:
        self._pickled = function_and_examples

    def setup(self, worker: Any) -> None:
        self._lock = threading.Lock()
        self._loaded: tuple[Any, Sequence[Any]] | None = None
        self._tables: dict[int, Array] = {}
        self._step_number = 0

    def run(self, step: Step, numbers: Sequence[int]) -> Reply:
        with self._lock:
            if step.tables and self._step_number < step.since:
                return Reply(self._step_number)
            # Not in `setup`, where it would hold up the worker's heartbeats.
            function, examples = self._loaded = self._loaded or pickle.loads(self._pickled)
            if self._step_number < step.number:
                self._catch_up(step.tables)
                self._step_number = step.number
            weights = map_leaves(self._with_table, step.weights)
        result = function(weights, [examples[number] for number in numbers], *step.extra)
        return Reply(step.number, map_leaves(_packed, result))

    def _catch_up(self, tables: Sequence[Rows]) -> None:
        for position, rows in enumerate(tables):
            if len(rows.numbers) == rows.shape[0]:
                self._tables[position] = rows.values.copy()
            else:
                self._tables[position][rows.numbers] = rows.values

    def _with_table(self, _: str, leaf: Any) -> Any:
        return self._tables[leaf.position] if isinstance(leaf, TableKey) else leaf


def _packed(_: str, leaf: Any) -> Any:
    if not is_table(leaf):
        return leaf
    numbers = used_rows(leaf)
    return Rows(leaf.shape, numbers, leaf[numbers])


def run_part(replica: str, step: bytes, numbers: Array) -> bytes:
    """A task. It takes and gives bytes, as Dask would search any nest for futures and keys."""
    plugin: Any = get_worker().plugins[replica]
    pickled: bytes = cloudpickle.dumps(plugin.run(pickle.loads(step), numbers.tolist()))
    return pickled
