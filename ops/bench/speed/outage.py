"""How long a client that writes without a pause goes unanswered."""

import itertools
import json
import threading
import time
from collections.abc import Callable
from http.client import HTTPException

from .contender import Refused, Replicated, call

WRITES_AROUND = 20
RETRY_SECONDS = 0.005


def longest_silence(system: Replicated, urls: list[str], disturb: Callable[[], object]) -> float:
    """In milliseconds. After a failure the client tries the next of `urls`."""
    path, job = system.waiting_job()
    answered_at: list[float] = []
    done = threading.Event()

    def write() -> None:
        for url in itertools.cycle(urls):
            try:
                while not done.is_set():
                    number = f"{next(system.numbers):04}"
                    call("POST", url + path, json.dumps(job).replace("{n}", number))
                    answered_at.append(time.monotonic())
                return
            except (OSError, HTTPException, Refused):
                if done.wait(RETRY_SECONDS):
                    return

    def until_writes_flow() -> None:
        enough = len(answered_at) + WRITES_AROUND
        system.daemons.until("writes are answered", lambda: len(answered_at) >= enough)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        until_writes_flow()
        before = len(answered_at) - 1
        disturb()
        until_writes_flow()
    finally:
        done.set()
        writer.join()
    return 1000 * max(later - at for at, later in itertools.pairwise(answered_at[before:]))
