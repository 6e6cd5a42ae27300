"""The iterator that `Executor.map` returns."""

import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any, TypeVar

from .batch import TaskFuture
from .payload import Outcome

T = TypeVar("T")


class MapResults(Iterator[T]):
    """Yields results in order. `job` is None if there were no calls.

    As with the standard executors, the calls are cancelled if the iterator is dropped after
    its first result, as by `break`, but not if it is never used.
    """

    def __init__(self, futures: Sequence[TaskFuture[Outcome]], deadline: float | None) -> None:
        self.job = futures[0].job if futures else None
        self._futures = deque(futures)
        self._values: Generator[T, None, None] = _values(self._futures, deadline)

    def __next__(self) -> T:
        return next(self._values)

    def close(self) -> None:
        """Kills the job, unless all its tasks are done."""
        _cancel(self._futures)
        self._values.close()


def _values(
    futures: deque[TaskFuture[Outcome]], deadline: float | None
) -> Generator[Any, None, None]:
    try:
        while futures:
            outcome = futures[0].result(None if deadline is None else deadline - time.monotonic())
            futures.popleft()
            yield from outcome.values
            if outcome.error is not None:
                raise outcome.error
    finally:
        _cancel(futures)


def _cancel(futures: deque[TaskFuture[Outcome]]) -> None:
    for future in list(futures):
        future.cancel()
