"""One job of an `Executor`, and the futures of its tasks."""

from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from ..errors import HeddleError, TaskError, is_outage
from ..job import Job
from ..models import Container, Status
from ..transport import Transport
from ..units import parse_indexes
from .payload import Outcome, read_outcome

T = TypeVar("T")

STDERR_TAIL_BYTES = 2000


class TaskFuture(Future[T]):
    """A future that can be cancelled until it is done, which kills its `job`."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self._has_started = False
        self.add_done_callback(_wake_waiters)

    def running(self) -> bool:
        # The base class never learns that the task runs, since it would then refuse to cancel.
        return self._has_started and not self.done()


def _wake_waiters(future: Future[Any]) -> None:
    """`wait` and `as_completed` see a cancellation only once the executor has acknowledged it."""
    if future.cancelled():
        future.set_running_or_notify_cancel()


class Batch:
    """With `is_map`, a future's result is its task's `Outcome`, and otherwise the one value.

    Only the monitor's thread calls `update`, which is safe to repeat after it has failed.
    """

    def __init__(self, transport: Transport, job: Job, tasks: int, is_map: bool) -> None:
        self.job, self.path = job, f"/v1/applications/{job.id}"
        self.futures: list[TaskFuture[Any]] = [TaskFuture(job) for _ in range(tasks)]
        self.revision: int | None = None
        self.needs_kill = False
        self._transport, self._is_map = transport, is_map
        self._unsettled = dict(enumerate(self.futures))
        self._cursor: str | None = None
        self._running: set[str] = set()
        self._ended: deque[Container] = deque()
        self._failed_runs: dict[int, Container] = {}
        self._failures_seen = 0
        for future in self.futures:
            future.add_done_callback(self._on_done)

    def cancel(self) -> None:
        for future in self.futures:
            future.cancel()

    def fail(self, error: BaseException) -> None:
        """Gives up on the job, and fails the futures that are not done."""
        self.needs_kill = True
        for index in list(self._unsettled):
            self._settle(index, Outcome([], error))

    def update(self, status: Status) -> None:
        """Settles the futures of the tasks that have ended for good."""
        # The failures are read before the runs, so each failed task's last run is among those.
        failed_tasks = ""
        if status.tasks.failed > self._failures_seen and not status.has_ended:
            failed_tasks = self._transport.get(f"{self.path}/tasks")["failed"]
        if self._unsettled:
            self._find_ended_runs()
        while self._ended and not self.needs_kill:
            run = self._ended[0]
            if run.exit_status == 0:
                self._settle_from_run(run)
            else:
                self._failed_runs[run.task_index] = run
            self._ended.popleft()

        for index in list(self._unsettled) if status.has_ended else parse_indexes(failed_tasks):
            last_run = self._failed_runs.get(index)
            if last_run and (not status.has_ended or status.state == "FINISHED"):
                self._settle_from_run(last_run)
            elif status.has_ended:
                cause = f"{status.id} ended as {status.final_status}: {status.diagnostics}"
                self._settle(index, Outcome([], TaskError(cause)))
        self.revision, self._failures_seen = status.revision, status.tasks.failed

    def _find_ended_runs(self) -> None:
        """Reads only the runs that are new or were running, so that a large job stays cheap."""
        path = f"{self.path}/containers"
        if self._running:
            still_running = {item["id"] for item in self._transport.items(path, state="RUNNING")}
            for id in sorted(self._running - still_running):
                self._add_run(Container.from_json(self._transport.get(f"/v1/containers/{id}")))
        for item in self._transport.items(path, cursor=self._cursor):
            self._add_run(Container.from_json(item))
            self._cursor = item["id"]

    def _add_run(self, run: Container) -> None:
        if future := self._unsettled.get(run.task_index):
            future._has_started = True
        if run.has_ended:
            self._running.discard(run.id)
            self._ended.append(run)
        else:
            self._running.add(run.id)

    def _settle_from_run(self, run: Container) -> None:
        if run.task_index not in self._unsettled:
            return
        try:
            outcome = read_outcome(self._transport, run) if run.exit_status in (0, 1) else None
        except HeddleError as error:
            if is_outage(error):
                raise
            outcome = Outcome([], error)
        self._settle(run.task_index, outcome or Outcome([], self._describe_crash(run)))

    def _describe_crash(self, run: Container) -> TaskError:
        message = f"{run.id} on {run.node} ended with status {run.exit_status} and no result"
        if run.diagnostics:
            message += f": {run.diagnostics}"
        with suppress(HeddleError):
            path = f"/v1/containers/{run.id}/logs/stderr"
            if tail := self._transport.send("GET", path, {"tail": STDERR_TAIL_BYTES}).body:
                message += f"\nIts stderr ends with:\n{tail.decode(errors='replace').rstrip()}"
        return TaskError(message, run.exit_status)

    def _settle(self, index: int, outcome: Outcome) -> None:
        future = self._unsettled.pop(index, None)
        # The caller may cancel the future at any moment.
        with suppress(InvalidStateError):
            if future is None:
                return
            if self._is_map:
                future.set_result(outcome)
            elif outcome.error is not None:
                future.set_exception(outcome.error)
            else:
                future.set_result(outcome.values[0])

    def _on_done(self, future: Future[Any]) -> None:
        # The garbage collector may cancel an abandoned `map` in any thread, so this does no I/O.
        if future.cancelled():
            self.needs_kill = True
