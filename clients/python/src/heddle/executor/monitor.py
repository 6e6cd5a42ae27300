"""The one thread that follows all of an `Executor`'s jobs, and kills those that are cancelled.

It makes a long poll for the oldest job. If there are others, one list request then shows which of
them have changed. So a thousand futures cost no more connections than one does.
"""

import threading
import time
from contextlib import suppress

from ..errors import HeddleError, is_outage
from ..models import Status
from ..transport import Transport
from .batch import Batch
from .watchdog import Watchdog, list_active_jobs

# The long poll grows while nothing changes. It also bounds how late a cancelled job is killed.
POLL_SECONDS_MIN = 0.05
POLL_SECONDS_MAX = 0.5
# Many tasks change all the time. A pause lets one round of requests take in many changes.
PAUSE_SECONDS_PER_TASK = 0.001
OUTAGE_PAUSE_SECONDS = 0.5
KILL_REASON = "its future was cancelled"


class Monitor:
    def __init__(self, transport: Transport, tag: str, watchdog: Watchdog) -> None:
        self._transport, self._tag, self._watchdog = transport, tag, watchdog
        self._lock = threading.Lock()
        # The jobs that have not ended, oldest first. The thread runs while there are any.
        self._batches: dict[str, Batch] = {}
        self._killed: set[str] = set()
        self._idle = threading.Event()
        self._idle.set()
        self._is_closed = False

    def add(self, batch: Batch) -> None:
        with self._lock:
            self._batches[batch.job.id] = batch
            if self._idle.is_set():
                self._idle.clear()
                threading.Thread(target=self._run, name="heddle-monitor", daemon=True).start()

    def batches(self) -> list[Batch]:
        with self._lock:
            return list(self._batches.values())

    def wait_until_idle(self) -> None:
        self._idle.wait()

    def close(self) -> None:
        """Stops the watchdog, now or once the last job has ended."""
        with self._lock:
            self._is_closed, is_idle = True, self._idle.is_set()
        if is_idle:
            self._watchdog.stop()

    def _run(self) -> None:
        poll_seconds, last_success = POLL_SECONDS_MIN, time.monotonic()
        while True:
            with self._lock:
                batches, is_closed = list(self._batches.values()), self._is_closed
                if not batches:
                    self._idle.set()
                    break
            try:
                self._watchdog.ensure_running()
                has_changed = self._poll(batches, poll_seconds)
            except BaseException as error:
                outage = time.monotonic() - last_success
                if is_outage(error) and outage < self._transport.outage_timeout:
                    time.sleep(OUTAGE_PAUSE_SECONDS)
                    continue
                # No future may be left to wait for ever, whatever has gone wrong.
                for batch in batches:
                    self._abandon(batch, error)
                has_changed = True
            poll_seconds = POLL_SECONDS_MIN if has_changed else poll_seconds * 1.5
            poll_seconds, last_success = min(poll_seconds, POLL_SECONDS_MAX), time.monotonic()
            tasks = sum(len(batch.futures) for batch in self.batches())
            time.sleep(min(tasks * PAUSE_SECONDS_PER_TASK, POLL_SECONDS_MAX))
        if is_closed:
            self._watchdog.stop()

    def _poll(self, batches: list[Batch], seconds: float) -> bool:
        for batch in batches:
            if batch.needs_kill and batch.job.id not in self._killed:
                batch.job.kill(KILL_REASON)
                self._killed.add(batch.job.id)

        oldest, *others = batches
        has_changed = self._update(oldest, None, seconds)
        if others:
            active = {it.id: it for it in list_active_jobs(self._transport, self._tag)}
            for batch in others:
                has_changed |= self._update(batch, active.get(batch.job.id), 0)
        return has_changed

    def _update(self, batch: Batch, status: Status | None, wait_seconds: float) -> bool:
        try:
            if status is None:
                wait = None if batch.revision is None else f"{wait_seconds * 1000:.0f}ms"
                reply = self._transport.get(batch.path, revision=batch.revision, wait=wait)
                status = Status.from_json(reply)
            if status.revision == batch.revision and not status.has_ended:
                return False
            batch.update(status)
        except HeddleError as error:
            if is_outage(error):
                raise
            self._abandon(batch, error)
            return True
        if status.has_ended:
            self._watchdog.on_job_ended()
            self._remove(batch)
        return True

    def _abandon(self, batch: Batch, error: BaseException) -> None:
        batch.fail(error)
        # If the kill fails too, the watchdog kills the job when the executor ends.
        if not is_outage(error):
            with suppress(HeddleError):
                batch.job.kill(f"its executor cannot follow it: {type(error).__name__}")
        self._remove(batch)

    def _remove(self, batch: Batch) -> None:
        self._killed.discard(batch.job.id)
        with self._lock:
            self._batches.pop(batch.job.id, None)
