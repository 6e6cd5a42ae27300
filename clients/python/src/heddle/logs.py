"""Reads containers' logs, once or as they grow."""

import codecs
import json
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from .errors import ApiError, IncompleteLogWarning, UnreachableError
from .models import Container, Json, Status
from .transport import Response, Transport

Stream = Literal["stdout", "stderr"]

PIECE_BYTES_MAX = 1 << 20
# A longer line is broken up, so that a task without newlines cannot use up memory.
LINE_LENGTH_MAX = 1 << 20
RETRY_PAUSE_SECONDS = 0.2
# How long an unreachable node is retried for the log of a container that has ended.
NODE_RETRY_SECONDS = 3
# A container with one of these statuses may never have had a process, and so no log.
NOT_STARTED = (125, 126, 127)


@dataclass(frozen=True)
class LogLine:
    """`text` has no line break at its end, and is what `print` shows."""

    task: int
    container: str
    stream: Stream
    text: str

    def __str__(self) -> str:
        return self.text


def select_streams(stream: Stream | None) -> Sequence[Stream]:
    if stream not in (None, "stdout", "stderr"):
        raise ValueError(f"stream: {stream!r} is not 'stdout' or 'stderr'")
    return [stream] if stream else ["stdout", "stderr"]


def read(transport: Transport, container: Container, stream: Stream) -> str:
    return "".join(_LogReader(transport, container, stream, is_following=False).read_available())


def follow(
    transport: Transport, job_path: str, task: int | None, streams: Sequence[Stream]
) -> Iterator[LogLine]:
    """One stream of events says which logs have changed. A container that the server does not
    watch is read whenever that stream has anything, which is at least once a second."""
    readers: list[_LogReader] = []
    cursor, listed = None, 0
    with closing(_LogEvents(transport, job_path, task)) as events:
        while True:
            status = Status.from_json(transport.get(job_path))
            if status.containers > listed:
                listed = status.containers
                for item in transport.items(
                    f"{job_path}/containers", task_index=task, cursor=cursor
                ):
                    run, cursor = Container.from_json(item), item["id"]
                    readers += [_LogReader(transport, run, it, is_following=True) for it in streams]
            for reader in readers:
                if status.has_ended or reader.may_have_more or events.may_have_changed(reader):
                    yield from reader.read_lines()
            readers = [reader for reader in readers if not reader.is_complete]
            if status.has_ended and not readers:
                return
            events.wait()


class _LogReader:
    def __init__(
        self, transport: Transport, container: Container, stream: Stream, is_following: bool
    ) -> None:
        self.container, self.stream = container, stream
        self.is_complete, self.may_have_more = False, True
        self._transport, self._is_following = transport, is_following
        self._offset, self._unfinished_line = 0, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._retry_until: float | None = None

    def read_lines(self) -> Iterator[LogLine]:
        for text in self.read_available():
            *lines, rest = (self._unfinished_line + text).split("\n")
            if rest and (self.is_complete or len(rest) >= LINE_LENGTH_MAX):
                lines, rest = [*lines, rest], ""
            self._unfinished_line = rest
            for line in lines:
                yield LogLine(self.container.task_index, self.container.id, self.stream, line)

    def read_available(self) -> Iterator[str]:
        """Reads all of an ended container's log, and what a running one has written so far."""
        was_short = False
        while not self.is_complete:
            self.may_have_more = True
            try:
                piece, dropped = self._fetch()
            except ApiError as error:
                if not self._should_retry(error):
                    self.is_complete, piece, dropped = True, b"", 0
                elif self.container.has_ended:
                    time.sleep(RETRY_PAUSE_SECONDS)
                    continue
                else:
                    return
            yield self._decoder.decode(piece, final=self.is_complete)
            # A short piece may also end at a gap in the log, which only the next read shows.
            is_short = len(piece) < PIECE_BYTES_MAX and not dropped
            if is_short and (was_short or not piece) and not self.container.has_ended:
                self.may_have_more = bool(piece)
                return
            was_short = is_short

    def _fetch(self) -> tuple[bytes, int]:
        wait = "1s" if self.container.has_ended else None
        query = {"offset": self._offset, "limit": PIECE_BYTES_MAX, "wait": wait}
        path = f"/v1/containers/{self.container.id}/logs/{self.stream}"
        reply = self._transport.send("GET", path, query)
        self._offset = int(reply.headers["Heddle-Log-Offset"])
        self.is_complete = reply.headers["Heddle-Log-Complete"] == "true"
        dropped = int(reply.headers.get("Heddle-Log-Dropped", 0))
        if dropped:
            self._warn(f"{dropped} bytes are gone")
        return reply.body, dropped

    def _should_retry(self, error: ApiError) -> bool:
        """Returns False if the log ends here, and raises `error` if that loses a task's output."""
        if error.code not in ("node_unreachable", "logs_gone"):
            raise error
        self.container = Container.from_json(
            self._transport.get(f"/v1/containers/{self.container.id}")
        )
        status = self.container.exit_status
        if status is None:
            if self._is_following or error.code == "logs_gone":
                return True
        elif status < 0 or status in NOT_STARTED:
            # The task may have run again, so this run's log must not hide the others.
            if error.code == "node_unreachable":
                self._warn(f"the rest is lost: {error.detail}")
            return False
        elif error.code == "node_unreachable":
            self._retry_until = self._retry_until or time.monotonic() + NODE_RETRY_SECONDS
            if time.monotonic() < self._retry_until:
                return True
        raise error

    def _warn(self, gap: str) -> None:
        message = f"the {self.stream} of {self.container.id} is incomplete: {gap}"
        warnings.warn(message, IncompleteLogWarning, stacklevel=1)


class _LogEvents:
    def __init__(self, transport: Transport, job_path: str, task: int | None) -> None:
        self._transport, self._path, self._task = transport, f"{job_path}/log-events", task
        self._response: Response | None = None
        self._chunks: Iterator[bytes] = iter(())
        self._unfinished_line = b""
        self._watched: set[str] = set()
        self._changed: set[str] = set()

    def may_have_changed(self, reader: _LogReader) -> bool:
        return reader.container.id in self._changed or reader.container.id not in self._watched

    def wait(self) -> None:
        self._changed.clear()
        for event in self._next_events():
            self._changed.add(event["container"])
            if event["kind"] == "watched":
                self._watched.add(event["container"])
            elif event["kind"] == "unwatched":
                self._watched.discard(event["container"])

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._response, self._unfinished_line = None, b""
        self._watched.clear()

    def _next_events(self) -> list[Json]:
        is_new = self._response is None
        if is_new:
            query = {"task_index": self._task, "wait": "10m"}
            self._response = self._transport.send("GET", self._path, query, stream=True)
            self._chunks = self._response.chunks()
        try:
            *lines, self._unfinished_line = (self._unfinished_line + next(self._chunks)).split(
                b"\n"
            )
        except (StopIteration, UnreachableError):
            self.close()
            time.sleep(RETRY_PAUSE_SECONDS if is_new else 0)
            return []
        return [json.loads(line) for line in lines if line]
