"""The workers' side of `DataParallel`. It imports Dask, so it is itself imported only on use."""

import asyncio
import threading
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from distributed import WorkerPlugin

from relaylite.ir.tensor import Array
from relaylite.models._shipping import Message, WorkerEnd
from relaylite.models.nests import map_leaves
from relaylite.models.parallel import Reply, Rows, Step, TableKey
from relaylite.models.tables import is_table, used_rows


class Replica(WorkerPlugin):  # type: ignore[misc]
    """What a worker keeps between steps. The scheduler gives one to every worker that joins."""

    def __init__(self, function_and_examples: Message) -> None:
        self._first_message = function_and_examples

    def setup(self, worker: Any) -> None:
        self._lock, self._end = threading.Lock(), WorkerEnd()
        self._loaded: tuple[Any, Sequence[Any]] | None = None
        self._tables: dict[int, Array] = {}
        self._step_number = 0

    def answer(self, step: Message, share: Mapping[int, list[int]]) -> bytes:
        """The `Reply`, pickled here so that the scheduler only passes bytes along."""
        try:
            return self._end.pack(self._run(step, share))
        except Exception as error:
            error.add_note(f"On a worker:\n{traceback.format_exc()}")
            return self._end.pack(Reply(self._step_number, {}, error))

    def _run(self, message: Message, share: Mapping[int, list[int]]) -> Reply:
        with self._lock:
            # Not in `setup`, where it would hold up the worker's heartbeats.
            self._loaded = self._loaded or self._end.unpack(self._first_message)
            function, examples = self._loaded
            step: Step | None = self._end.unpack(message)
            if step is None or (step.tables and self._step_number < step.since):
                return Reply(self._step_number, {})
            if self._step_number < step.number:
                self._catch_up(step.tables)
                self._step_number = step.number
            weights = map_leaves(self._with_table, step.weights)
        results = {
            part: map_leaves(
                _packed, function(weights, [examples[n] for n in numbers], *step.extra)
            )
            for part, numbers in share.items()
        }
        return Reply(step.number, results)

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


async def run_share(
    replica: str, step: Message, shares: Mapping[str, Mapping[int, list[int]]], dask_worker: Any
) -> bytes:
    """What `Client.run` calls on the worker's event loop, which must stay free."""
    answer, share = dask_worker.plugins[replica].answer, shares[dask_worker.address]
    loop = asyncio.get_running_loop()
    return bytes(await loop.run_in_executor(dask_worker.executor, answer, step, share))
