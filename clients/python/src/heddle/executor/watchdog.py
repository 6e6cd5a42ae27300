"""Makes sure that an `Executor`'s jobs end when its process does, however that happens.

A small process in a session of its own outlives the caller, even after SIGKILL, and kills the jobs
that have the executor's tag. So the package needs no signal handlers.

That process can die too, with its machine. So each job also has a *lease*: a short timeout, which
the watchdog keeps extending. A busy caller that holds the GIL cannot delay that.
"""

import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from ..errors import HeddleError, is_outage
from ..job import Job
from ..models import Status
from ..servers import Servers
from ..settings import Server, Settings
from ..transport import Transport

# The settings come through stdin, since other users can see a command line.
BOOTSTRAP = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import main; main(pickle.load(sys.stdin.buffer))"
)
READY = b"ready\n"
CHECKS_PER_LEASE = 6
PARENT_CHECK_SECONDS = 0.5
RETRY_SECONDS = 1
# The caller's exit waits this long for the kills. The watchdog then goes on alone.
EXIT_WAIT_SECONDS = 5
KILL_REASON = "the Python process that submitted it has ended"


@dataclass(frozen=True)
class WatchdogConfig:
    parent_pid: int
    settings: Settings
    known_servers: list[Server]
    tag: str
    lease_seconds: int
    # The user's own timeout, past which no lease is extended.
    timeout_seconds: float


class Watchdog:
    """The caller's handle on the watchdog's process."""

    def __init__(self, transport: Transport, tag: str, lease: int, timeout: float) -> None:
        self._servers = transport.servers
        self._config = WatchdogConfig(os.getpid(), transport.settings, [], tag, lease, timeout)
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._is_stopped = threading.Lock(), False
        # This includes submissions that failed, since they may have taken effect.
        self._unfinished_jobs = 0

    def on_submitting(self) -> None:
        self.ensure_running()
        with self._lock:
            self._unfinished_jobs += 1

    def on_job_ended(self) -> None:
        with self._lock:
            self._unfinished_jobs -= 1

    def ensure_running(self) -> None:
        """Starts the process, or starts it again if something has killed it."""
        with self._lock:
            if not self._is_stopped and (not self._process or self._process.poll() is not None):
                self._end_process()
                self._start_process()

    def stop(self) -> None:
        """Kills the jobs that still run, and ends the process for good."""
        # A forked child inherits this object, but the jobs are its parent's.
        if os.getpid() == self._config.parent_pid:
            with self._lock:
                self._is_stopped = True
                self._end_process()

    def _start_process(self) -> None:
        process = subprocess.Popen(
            [sys.executable, "-I", "-c", BOOTSTRAP],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._process = process
        assert process.stdin and process.stdout
        config = replace(self._config, known_servers=self._servers.known)
        with suppress(BrokenPipeError):
            process.stdin.write(pickle.dumps(sys.path) + pickle.dumps(config))
            process.stdin.flush()
        output = b""
        with process.stdout:
            for line in process.stdout:
                if line == READY:
                    return
                output += line
        self._end_process()
        raise HeddleError(
            f"cannot start the executor's watchdog: {output.decode(errors='replace')}"
        )

    def _end_process(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        assert process.stdin
        if not self._unfinished_jobs:
            process.kill()
        # Closing the pipe is not enough, since a forked child may hold it open.
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(b"\n")
        try:
            process.wait(EXIT_WAIT_SECONDS)
        except subprocess.TimeoutExpired:
            # No thread can start while the interpreter exits, and then none is needed.
            with suppress(RuntimeError):
                threading.Thread(target=process.wait, name="heddle-reaper", daemon=True).start()


def list_active_jobs(transport: Transport, tag: str) -> Iterator[Status]:
    items = transport.items("/v1/applications", tag=tag, state="ACCEPTED,RUNNING")
    return map(Status.from_json, items)


def main(config: WatchdogConfig) -> None:
    # A service manager sends SIGTERM to all processes at once, and this one must outlast the rest.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    transport = Transport(config.settings, Servers(config.settings), RETRY_SECONDS, RETRY_SECONDS)
    transport.servers.known = list(config.known_servers)
    os.write(sys.stdout.fileno(), READY)

    next_renewal = time.monotonic()
    interval = config.lease_seconds / CHECKS_PER_LEASE
    while os.getppid() == config.parent_pid:
        if time.monotonic() >= next_renewal:
            has_renewed = _for_each_job(transport, config, _extend_lease)
            next_renewal = time.monotonic() + (interval if has_renewed else RETRY_SECONDS)
        if select.select([sys.stdin], [], [], min(interval, PARENT_CHECK_SECONDS))[0]:
            break

    has_parent_died = os.getppid() != config.parent_pid or not os.read(sys.stdin.fileno(), 1)
    _kill_jobs(transport, config)
    if has_parent_died:
        # A submission may have been under way.
        time.sleep(RETRY_SECONDS)
        _kill_jobs(transport, config)


def _kill_jobs(transport: Transport, config: WatchdogConfig) -> None:
    deadline = time.monotonic() + config.lease_seconds
    while not _for_each_job(transport, config, _kill) and time.monotonic() < deadline:
        if not transport.servers.was_reached:
            return
        time.sleep(RETRY_SECONDS)


def _for_each_job(
    transport: Transport,
    config: WatchdogConfig,
    act: Callable[[Transport, WatchdogConfig, Status], None],
) -> bool:
    """Returns False if an outage got in the way."""
    try:
        for status in list_active_jobs(transport, config.tag):
            try:
                act(transport, config, status)
            except HeddleError as error:
                # The job may just have ended, which must not keep the others from their turn.
                if is_outage(error):
                    raise
    except HeddleError as error:
        return not is_outage(error)
    return True


def _extend_lease(transport: Transport, config: WatchdogConfig, status: Status) -> None:
    if status.expires_at is None:
        return
    age = (transport.servers.cluster_time_ms() - status.submitted_at) / 1000
    granted = (status.expires_at - status.submitted_at) / 1000
    if granted - age < config.lease_seconds * 5 / 6 and granted < config.timeout_seconds:
        wanted = min(age + config.lease_seconds, config.timeout_seconds)
        Job(transport, status.id).update(timeout=wanted)


def _kill(transport: Transport, config: WatchdogConfig, status: Status) -> None:
    Job(transport, status.id).kill(KILL_REASON)
