"""The work that every system is given. Each piece yields samples, named by their row."""

import os
import random
import resource
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sandbox import PATIENCE_SECONDS

from . import processes
from .contender import NODE, Replicated, Runner, server
from .load import Load
from .outage import longest_silence
from .rows import Row

Samples = Iterator[tuple[Row, float]]

ROUNDS = 3
WARM_UP_STARTS = 3
SETTLING_SECONDS = 10
IDLE_SECONDS = 20
SUBMITTING_SECONDS = 5
# So that a quick system does not reach the limit on one user's jobs.
SUBMISSIONS_MAX = 50_000


def idle(system: Replicated) -> Samples:
    system.run("true", 1)
    system.until_idle()
    time.sleep(SETTLING_SECONDS)
    daemons = system.daemons.running
    leader = [daemons[server(system.settled_leader())].pid]
    node = processes.family(daemons[NODE].pid)
    before = {pid: processes.cpu_seconds(pid) for pid in leader + node}
    time.sleep(IDLE_SECONDS)
    for pids, memory, private, cpu in (
        (leader, Row.SERVER_MEMORY, Row.SERVER_PRIVATE, Row.SERVER_CPU),
        (node, Row.NODE_MEMORY, Row.NODE_PRIVATE, Row.NODE_CPU),
    ):
        yield memory, sum(processes.megabytes(it, "VmRSS") for it in pids)
        yield private, sum(processes.megabytes(it, "RssAnon") for it in pids)
        yield cpu, 100 * sum(processes.cpu_seconds(it) - before[it] for it in pids) / IDLE_SECONDS


def start(system: Runner, folder: Path) -> Samples:
    """The process writes the time to a pipe, so that nothing is asked of the system meanwhile."""
    pipe = folder / "started"
    os.mkfifo(pipe)
    for number in range(-WARM_UP_STARTS, system.starts):
        sent_at = time.time_ns()
        system.run(f"date +%s%N > {pipe}", 1)
        milliseconds = (int(pipe.read_text()) - sent_at) / 1e6
        system.until_idle()
        if number >= 0:
            yield Row.START, milliseconds
        # Out of step with any heartbeat that a start has to wait for.
        time.sleep(random.uniform(0, 2 * milliseconds / 1000))
    pipe.unlink()


def tasks(system: Runner, folder: Path) -> Samples:
    """From the first task to the last, so that the start of a master is not counted."""
    for number in range(ROUNDS):
        file = folder / f"tasks-{number}"
        file.touch()
        system.run(f"echo >> {file}", system.tasks)
        first, first_at = until_size(file, 1)
        last, last_at = until_size(file, system.tasks)
        system.until_idle()
        assert file.stat().st_size == system.tasks, "some tasks ran twice"
        yield Row.TASKS, (last - first) / (last_at - first_at)


def until_size(file: Path, least: int) -> tuple[int, float]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (size := file.stat().st_size) < least:
        if time.monotonic() > deadline:
            raise TimeoutError(f"only {size} tasks have written to {file}")
        time.sleep(0.01)
    return size, time.monotonic()


def failover(system: Replicated) -> Samples:
    for _ in range(system.outages):
        leader = system.settled_leader()
        kill = partial(system.daemons.kill, server(leader))
        yield Row.FAILOVER, longest_silence(system, others_first(system, leader), kill)
        system.start_server(leader)


def handover(system: Replicated) -> Samples:
    for _ in range(system.outages):
        leader = system.settled_leader()
        hand_over = partial(system.hand_over, leader, (leader + 1) % len(system.urls))
        yield Row.HANDOVER, longest_silence(system, others_first(system, leader), hand_over)
        if server(leader) not in system.daemons.running:
            system.start_server(leader)
        assert system.settled_leader() != leader, "the leader has stayed"


def others_first(system: Replicated, leader: int) -> list[str]:
    return sorted(system.urls, key=lambda url: url == system.urls[leader])


def submissions(system: Replicated, load: Load) -> Samples:
    """Straight to the leader, since YARN's standby only redirects."""
    path, job = system.waiting_job()
    url = system.urls[system.settled_leader()] + path
    # The first round lets Java compile.
    for number in range(ROUNDS + 1):
        began, spent = time.monotonic(), cpu_of_children()
        limits = {"seconds": SUBMITTING_SECONDS, "count": SUBMISSIONS_MAX}
        count = load.requests(url, job, first=(number + 1) * 1_000_000, **limits)["count"]
        system.until_stored()
        seconds = time.monotonic() - began
        if number > 0:
            yield Row.SUBMISSIONS, count / seconds
            yield Row.GENERATOR_CPU, 100 * (cpu_of_children() - spent) / seconds


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
