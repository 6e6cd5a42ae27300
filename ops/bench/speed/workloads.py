"""The workloads that every system runs. Each workload yields pairs of a metric and a sample."""

import os
import random
import resource
import signal
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sandbox import TIMEOUT_SECONDS

from . import processes
from .load import Load
from .metrics import Metric
from .outage import RETRY_SECONDS, longest_gap_ms
from .system import NODE, ReplicatedSystem, TaskRunner, server_name, succeeds

Samples = Iterator[tuple[Metric, float]]

ROUNDS = 3
WARM_UP_STARTS = 3
SETTLING_SECONDS = 10
IDLE_SECONDS = 20
SUBMITTING_SECONDS = 5
# Caps a round, so that a fast system does not reach the limit on one user's jobs.
SUBMISSIONS_MAX = 50_000


def idle(system: ReplicatedSystem) -> Samples:
    system.run("true", 1)
    system.until_idle()
    time.sleep(SETTLING_SECONDS)
    daemons = system.daemons.running
    leader = [daemons[server_name(system.wait_for_leader())].pid]
    node = processes.process_tree(daemons[NODE].pid)
    before = {pid: processes.cpu_seconds(pid) for pid in leader + node}
    time.sleep(IDLE_SECONDS)
    for pids, memory, private, cpu in (
        (leader, Metric.SERVER_MEMORY, Metric.SERVER_PRIVATE, Metric.SERVER_CPU),
        (node, Metric.NODE_MEMORY, Metric.NODE_PRIVATE, Metric.NODE_CPU),
    ):
        yield memory, sum(processes.resident_mb(it) for it in pids)
        yield private, sum(processes.private_mb(it) for it in pids)
        yield cpu, 100 * sum(processes.cpu_seconds(it) - before[it] for it in pids) / IDLE_SECONDS


def start(system: TaskRunner, folder: Path, rounds: int) -> Samples:
    """The task writes its start time to a pipe, so the system is not polled while it is timed."""
    pipe = folder / "started"
    os.mkfifo(pipe)
    for number in range(-WARM_UP_STARTS, rounds * system.starts_per_round):
        sent_at = time.time_ns()
        system.run(f"date +%s%N > {pipe}", 1)
        milliseconds = (int(pipe.read_text()) - sent_at) / 1e6
        system.until_idle()
        if number >= 0:
            yield Metric.START, milliseconds
        # A random pause keeps starts out of phase with any heartbeat that they wait for.
        time.sleep(random.uniform(0, 2 * milliseconds / 1000))
    pipe.unlink()


def tasks(system: TaskRunner, folder: Path, rounds: int) -> Samples:
    return time_tasks(system, folder, rounds, Metric.TASKS, "")


def printing_tasks(system: TaskRunner, folder: Path, rounds: int) -> Samples:
    return time_tasks(system, folder, rounds, Metric.PRINTING_TASKS, "echo a line of output; ")


def time_tasks(
    system: TaskRunner, folder: Path, rounds: int, metric: Metric, prefix: str
) -> Samples:
    """Times from the first task to the last, so that the start of a master is not counted."""
    for number in range(rounds):
        file = folder / f"{metric.name.lower()}-{number}"
        file.touch()
        system.run(f"{prefix}echo >> {file}", system.tasks_per_job)
        first, first_at = until_size(file, 1)
        last, last_at = until_size(file, system.tasks_per_job)
        system.until_idle()
        assert file.stat().st_size == system.tasks_per_job, "some tasks ran twice"
        yield metric, (last - first) / (last_at - first_at)


def until_size(file: Path, least: int) -> tuple[int, float]:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (size := file.stat().st_size) < least:
        if time.monotonic() > deadline:
            raise TimeoutError(f"only {size} tasks have written to {file}")
        time.sleep(0.01)
    return size, time.monotonic()


def failover(system: ReplicatedSystem) -> Samples:
    for _ in range(system.outage_samples):
        leader = system.wait_for_leader()
        kill = partial(system.daemons.kill, server_name(leader))
        yield Metric.FAILOVER, longest_gap_ms(system, followers_first(system, leader), kill)
        system.start_server(leader)


def failover_to_start(system: ReplicatedSystem, folder: Path) -> Samples:
    """Kills the leader, and at once submits a task until another server takes it."""
    for number in range(system.outage_samples):
        leader, file = system.wait_for_leader(), folder / f"after-failover-{number}"
        file.touch()
        # The node is in touch with this leader once it has run a task.
        system.entry_url = system.urls[leader]
        system.run("true", 1)
        system.until_idle()
        system.entry_url = followers_first(system, leader)[0]
        killed_at = time.time_ns()
        system.daemons.kill(server_name(leader))
        submit = partial(system.run, f"date +%s%N >> {file}", 1)
        system.daemons.until("the task is submitted", partial(succeeds, submit), RETRY_SECONDS)
        until_size(file, 1)
        yield Metric.FAILOVER_TO_START, (int(file.read_text().split()[0]) - killed_at) / 1e6
        system.until_idle()
        system.start_server(leader)


def freeze(system: ReplicatedSystem) -> Samples:
    """A frozen leader closes no connection, so its followers can only wait for a timeout."""
    for _ in range(system.freeze_samples):
        leader = system.wait_for_leader()
        stop = partial(system.daemons.running[server_name(leader)].send_signal, signal.SIGSTOP)
        yield Metric.FREEZE, longest_gap_ms(system, followers_first(system, leader)[:-1], stop)
        system.daemons.kill(server_name(leader))
        system.start_server(leader)


def handover(system: ReplicatedSystem) -> Samples:
    for _ in range(system.outage_samples):
        leader = system.wait_for_leader()
        hand_over = partial(system.hand_over, leader, (leader + 1) % len(system.urls))
        yield Metric.HANDOVER, longest_gap_ms(system, followers_first(system, leader), hand_over)
        if server_name(leader) not in system.daemons.running:
            system.start_server(leader)
        assert system.wait_for_leader() != leader, "the leader has stayed"


def followers_first(system: ReplicatedSystem, leader: int) -> list[str]:
    return sorted(system.urls, key=lambda url: url == system.urls[leader])


def submissions(system: ReplicatedSystem, load: Load, rounds: int) -> Samples:
    """Submits straight to the leader, since YARN's standby only redirects."""
    path, job = system.unschedulable_job()
    url = system.urls[system.wait_for_leader()] + path
    # The first round is not counted, so that the JVM's JIT compiler can warm up.
    for number in range(rounds + 1):
        began, spent = time.monotonic(), cpu_of_children()
        limits = {"seconds": SUBMITTING_SECONDS, "count": SUBMISSIONS_MAX}
        count = load.requests(url, job, first=(number + 1) * 1_000_000, **limits)["count"]
        system.until_stored()
        seconds = time.monotonic() - began
        if number > 0:
            yield Metric.SUBMISSIONS, count / seconds
            yield Metric.GENERATOR_CPU, 100 * (cpu_of_children() - spent) / seconds


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
