"""A handle on a submitted job."""

import math
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from . import logs, units
from .errors import HeddleError, JobFailedError, is_outage
from .files.outputs import fetch_outputs
from .logs import LogLine, Stream
from .models import Container, Json, Status
from .settings import StrPath
from .transport import Transport, encode_json, segment
from .units import Duration

LONG_POLL_SECONDS = 30


class Job:
    """A job keeps running whatever happens to this object or to this process."""

    def __init__(self, transport: Transport, id: str) -> None:
        self.id = id
        self._transport, self._path = transport, f"/v1/applications/{segment(id)}"

    def status(self) -> Status:
        return Status.from_json(self._transport.get(self._path))

    def wait(self, timeout: Duration | None = None, *, check: bool = False) -> "Job":
        """Returns this job once it has ended, in whatever way.

        Raises `TimeoutError` after `timeout`, and leaves the job running. With `check`, raises
        `JobFailedError` unless the job has succeeded.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else units.seconds(timeout))
        while True:
            left = max(0, deadline - time.monotonic())
            wait = f"{math.ceil(min(left, LONG_POLL_SECONDS) * 1000)}ms"
            try:
                reply = self._transport.for_waiting(left).get(self._path, wait=wait)
            except HeddleError as error:
                if is_outage(error) and time.monotonic() >= deadline:
                    raise TimeoutError(f"cannot tell whether {self.id} has ended") from error
                raise
            status = Status.from_json(reply)
            if status.has_ended:
                if check and not status.succeeded:
                    raise JobFailedError(status)
                return self
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"{self.id} is still {status.state}. {status.diagnostics}".strip()
                )

    def kill(self, reason: str | None = None) -> "Job":
        """Returns this job once the kill is committed. `wait` returns when its tasks are gone."""
        self._transport.post(f"{self._path}/kill", {"reason": reason})
        return self

    def update(
        self,
        *,
        queue: str | None = None,
        priority: int | None = None,
        timeout: Duration | None = None,
        on_hold: bool | None = None,
    ) -> Status:
        """Changes what is given. `timeout` counts from the submission, and 0 removes it."""
        seconds = None if timeout is None else units.whole_seconds(timeout)
        changes = {
            "queue": queue,
            "priority": priority,
            "timeout_seconds": seconds,
            "on_hold": on_hold,
        }
        reply = self._transport.send(
            "PATCH", self._path, body=encode_json(changes), headers=_new_key()
        )
        return Status.from_json(reply.json())

    def rerun(self, *, failed: bool = False) -> "Job":
        """Submits this ended job again, or with `failed` only its unsuccessful tasks."""
        reply = self._transport.post(f"{self._path}/rerun", {"failed": failed}, _new_key())
        return Job(self._transport, reply["id"])

    def spec(self) -> Json:
        """Returns the request that the job was submitted with."""
        return dict(self._transport.get(f"{self._path}/spec"))

    def containers(self, task: int | None = None) -> list[Container]:
        """Returns every run of every task, or of one task, in the order of their starts."""
        items = self._transport.items(f"{self._path}/containers", task_index=task)
        return [Container.from_json(item) for item in items]

    def logs(self, task: int | None = None, *, stream: Stream | None = None) -> str:
        """Returns what the tasks have printed so far, task by task, with stdout before stderr.

        A task that ran more than once has all its runs here. Bytes that are not UTF-8 are replaced.
        """
        streams = logs.select_streams(stream)
        runs = sorted(self.containers(task), key=lambda run: run.task_index)
        return "".join(logs.read(self._transport, run, it) for run in runs for it in streams)

    def follow(self, task: int | None = None, *, stream: Stream | None = None) -> Iterator[LogLine]:
        """Yields the tasks' lines from their beginning and as they are printed, until the end."""
        streams = logs.select_streams(stream)
        return logs.follow(self._transport.for_waiting(), self._path, task, streams)

    def fetch_outputs(self, dest: StrPath, task: int | None = None) -> list[Path]:
        """Copies each task's outputs to `dest/<task index>/`, and returns the files' paths.

        It replaces files of the same names, and never writes outside a task's folder. A task that
        still runs gives its outputs as they are now.
        """
        return fetch_outputs(self._transport, self._path, self.containers(task), Path(dest), task)

    def __repr__(self) -> str:
        return f"<Job {self.id}>"


def _new_key() -> dict[str, str]:
    return {"Idempotency-Key": uuid.uuid4().hex}
