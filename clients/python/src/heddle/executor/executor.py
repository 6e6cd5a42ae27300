"""A `concurrent.futures.Executor` whose calls run on the cluster."""

from __future__ import annotations

import concurrent.futures
import math
import os
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from .. import units
from ..client import Client
from ..models import Json
from ..options import TaskOptions, job_fields
from ..settings import StrPath
from ..submission import submit
from ..units import Duration
from . import payload, worker
from .batch import Batch, TaskFuture
from .map_results import MapResults
from .monitor import Monitor
from .payload import Call
from .watchdog import Watchdog

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
T = TypeVar("T")

LEASE_SECONDS_MIN = 3
# A `map` of up to this many calls gives each call a task.
UNCHUNKED_CALLS_MAX = 100
# A longer one gets this many tasks for each that the cluster can run at once. As in
# `multiprocessing.Pool.map`, that evens out calls of different lengths.
TASKS_PER_SLOT = 4


class Executor(concurrent.futures.Executor):
    """Runs each `submit` and each `map` as one job, with `options` as in `Client.run`.

    `python` is the nodes' interpreter, which must have this one's minor version. The default is
    this interpreter's path if the node has it, or else a name such as `python3.12`.

    The jobs are killed when this process ends. If its whole machine is lost or cut off, they are
    killed within `lease`.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        python: StrPath | None = None,
        lease: Duration = 300,
        **options: Unpack[TaskOptions],
    ) -> None:
        if not isinstance(client, Client | None):
            raise TypeError(f"client: {client!r} is not a heddle.Client")
        lease_seconds = units.whole_seconds(lease)
        if lease_seconds < LEASE_SECONDS_MIN:
            raise ValueError(f"lease: it must be at least {LEASE_SECONDS_MIN} seconds")
        self._client = client or Client()
        self._transport, tag = self._client._transport, f"executor-{uuid.uuid4().hex}"

        request = job_fields(options, TaskOptions.__annotations__)
        timeout = request.get("timeout_seconds", math.inf)
        self._request: Json = request | {
            "command": payload.command(None if python is None else os.fspath(python)),
            "outputs": [worker.RESULT_FILE, *request.get("outputs", [])],
            "tags": [*request.get("tags", []), tag],
            "timeout_seconds": min(lease_seconds, timeout),
        }
        self._watchdog = Watchdog(self._transport, tag, lease_seconds, timeout)
        self._monitor = Monitor(self._transport, tag, self._watchdog)
        # This also runs at exit. The monitor outlives a dropped executor while any job runs.
        weakref.finalize(self._monitor, self._watchdog.stop)
        self._lock, self._is_shut_down, self._pid = threading.Lock(), False, os.getpid()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> TaskFuture[T]:
        """Submits `fn(*args, **kwargs)` as a job. Cancelling the future kills the job."""
        return self._submit(fn, [[(args, kwargs)]], is_map=False).futures[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
    ) -> MapResults[T]:
        """Submits all the calls as one job, and yields their results in order.

        Each task makes `chunksize` calls. By default that is 1, unless there are far more calls
        than the cluster can run at once. The job is killed if the iterator raises or is closed.
        """
        if chunksize is not None and chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        deadline = None if timeout is None else time.monotonic() + timeout
        calls: list[Call] = [(args, {}) for args in zip(*iterables, strict=False)]
        size = chunksize or self._choose_chunksize(len(calls))
        chunks = [calls[start : start + size] for start in range(0, len(calls), size)]
        self._check_open()
        futures = self._submit(fn, chunks, is_map=True).futures if chunks else []
        return MapResults(futures, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `wait`, returns once every job has ended. `cancel_futures` kills them first."""
        with self._lock:
            self._is_shut_down = True
        if cancel_futures:
            self._cancel_all()
        try:
            if wait:
                self._monitor.wait_until_idle()
        except BaseException:
            self._cancel_all()
            raise
        finally:
            self._monitor.close()

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> Literal[False]:
        """Waits for the jobs, or kills them if an exception or Ctrl-C leaves the block."""
        self.shutdown(cancel_futures=exc_type is not None)
        return False

    def _submit(
        self, fn: Callable[..., Any], chunks: Sequence[Sequence[Call]], is_map: bool
    ) -> Batch:
        if not callable(fn):
            raise TypeError(f"{fn!r} is not callable")
        request = {
            "name": getattr(fn, "__name__", type(fn).__name__),
            **self._request,
            "files": payload.input_files(fn, chunks) + self._request["files"],
            "tasks": len(chunks),
        }
        with self._lock:
            self._check_open()
            self._watchdog.on_submitting()
            job = submit(self._transport, request, self._client._digests)
            batch = Batch(self._transport, job, len(chunks), is_map)
            self._monitor.add(batch)
        return batch

    def _check_open(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if os.getpid() != self._pid:
            raise RuntimeError("an executor cannot be used after a fork: make a new one")

    def _choose_chunksize(self, calls: int) -> int:
        if calls <= UNCHUNKED_CALLS_MAX:
            return 1
        capacity = self._transport.get("/v1/capacity")
        vcores = capacity["nodes"] * capacity["largest_container"]["vcores"]
        slots = self._request.get("max_parallel") or vcores // (self._request.get("vcores") or 1)
        return math.ceil(calls / max(UNCHUNKED_CALLS_MAX, TASKS_PER_SLOT * int(slots)))

    def _cancel_all(self) -> None:
        for batch in self._monitor.batches():
            batch.cancel()
