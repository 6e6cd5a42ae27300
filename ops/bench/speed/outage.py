"""Measures an outage as a client sees it that writes without a pause."""

import itertools
import json
import threading
import time
from collections.abc import Callable
from http.client import HTTPException

from .system import ReplicatedSystem, RequestFailed, call

WRITES_BEFORE_AND_AFTER = 20
RETRY_SECONDS = 0.005


def longest_gap_ms(
    system: ReplicatedSystem,
    urls: list[str],
    disrupt: Callable[[], object],
    write_to: Callable[[str], object] | None = None,
) -> float:
    """Calls `disrupt`, and returns the longest time between two successful writes around it.

    After a failure the client tries the next of `urls`. By default it writes by submitting a job.
    """
    path, job = system.unschedulable_job()
    reply_times: list[float] = []
    done = threading.Event()

    def submit_to(url: str) -> None:
        call("POST", url + path, json.dumps(job).replace("{n}", f"{next(system.job_numbers):04}"))

    def write() -> None:
        for url in itertools.cycle(urls):
            try:
                while not done.is_set():
                    (write_to or submit_to)(url)
                    reply_times.append(time.monotonic())
                return
            except (OSError, HTTPException, RequestFailed):
                if done.wait(RETRY_SECONDS):
                    return

    def until_writes_succeed() -> None:
        enough = len(reply_times) + WRITES_BEFORE_AND_AFTER
        system.daemons.until("writes are answered", lambda: len(reply_times) >= enough)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        until_writes_succeed()
        before = len(reply_times) - 1
        disrupt()
        until_writes_succeed()
    finally:
        done.set()
        writer.join()
    return 1000 * max(later - at for at, later in itertools.pairwise(reply_times[before:]))
