"""A full cluster in which containers keep ending and starting, with simulated agents."""

import contextlib
import itertools
import operator
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import processes
from .heddle import Heddle, Setup
from .load import Fleet, Load
from .metrics import Metric
from .scale import count_expired_nodes, until_connected
from .system import server_name, succeeds
from .workloads import Samples

AGENTS_PER_TENTH, CONTAINERS_PER_AGENT, RATE_PER_TENTH = 1000, 100, 300
TASKS_PER_JOB = 100
JOB = {"command": ["sleep", "infinity"], "tasks": TASKS_PER_JOB, "memory_mb": 128}
STEADY_SECONDS, TRIAL_SECONDS, SAMPLE_SECONDS = 600, 60, 2
# A new cluster's Raft logs grow until they are first trimmed. That would take hours at a tenth of
# the size, so a higher rate ages the cluster first.
AGING_RATE, AGING_STEP_SECONDS, AGING_STEPS_MAX = 4500, 30, 40
TRIAL_RATES = 1000, 1500, 2000, 3000, 4500, 6000, 9000, 12_000, 18_000
# An overloaded leader refuses submissions, which clients repeat.
RETRIES = 300
# Each event of history is a container's start or its end.
EVENTS_PER_CONTAINER = 2

SUBMIT_P99_MS_MAX, HISTORY_LAG_SECONDS_MAX = 50, 10
# The least part of the intended rate that must be reached.
RATE_FRACTION_MIN = 0.98
# The limit on a later peak, as a multiple of an earlier one.
LEVEL_GROWTH_MAX = 1.15


@dataclass
class Reading:
    at: float
    # Each server's processor time so far, in seconds.
    cpu: list[float]
    # These are the most that any server has.
    memory_mb: float
    logs_mb: float
    outbox_events: int


@dataclass
class Period:
    rate: float
    submissions: dict[str, float]
    readings: list[Reading]

    def history_lag_seconds(self) -> float:
        return max(it.outbox_events for it in self.readings) / EVENTS_PER_CONTAINER / self.rate


def folders_mb(folders: list[Path]) -> float:
    total = 0
    for file in itertools.chain.from_iterable(it.iterdir() for it in folders):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total / 2**20


@dataclass
class FullCluster:
    heddle: Heddle
    load: Load
    nodes: Fleet

    def run(self, rate: int, seconds: float, kill_leader_after: float | None = None) -> Period:
        """Ends `rate` containers in each second, and submits as many, through a follower."""
        heddle, leader = self.heddle, self.heddle.wait_for_leader()
        jobs = f"{heddle.urls[leader - 1]}/v1/jobs"
        before, began = self.nodes.status(rate)["started"], time.monotonic()
        limits = {"per_second": rate / TASKS_PER_JOB, "count": int(rate * seconds / TASKS_PER_JOB)}
        submissions = self.load.start_requests(jobs, JOB, connections=64, retries=RETRIES, **limits)
        readings: list[Reading] = []
        while submissions.is_running_after(SAMPLE_SECONDS):
            if kill_leader_after and time.monotonic() > began + kill_leader_after:
                kill_leader_after = None
                self.restart_leader()
            # While all agents connect to a new leader, a server may turn a new connection away.
            succeeds(lambda: readings.append(self.read()))
        started = self.nodes.status(0)["started"] - before
        return Period(started / (time.monotonic() - began), submissions.figures(), readings)

    def age(self) -> float:
        """Runs until each server has trimmed each of its Raft logs. Returns their peak in MB."""
        peak_mb = 0.0
        for _ in range(AGING_STEPS_MAX):
            readings = self.run(AGING_RATE, AGING_STEP_SECONDS).readings
            peak_mb = max([peak_mb, *(it.logs_mb for it in readings)])
            if all(map(self.has_trimmed_logs, range(len(self.heddle.urls)))):
                self.heddle.daemons.until("history has caught up", self.is_history_current)
                return peak_mb
        raise AssertionError(f"a Raft log has never been trimmed, and the logs take {peak_mb} MB")

    def has_trimmed_logs(self, server: int) -> bool:
        metrics = self.heddle.metrics(server)
        shards = [index for name, index in metrics.items() if name.startswith("shard_purged_index")]
        control = self.heddle.call("GET", f"{self.heddle.urls[server]}/v1/raft")["purged_index"]
        return bool(control and shards and all(shards))

    def is_history_current(self) -> bool:
        return not self.heddle.metrics(0)["outbox_events"]

    def restart_leader(self) -> None:
        leader = self.heddle.wait_for_leader()
        self.heddle.daemons.kill(server_name(leader))
        time.sleep(SAMPLE_SECONDS)
        self.heddle.start_server(leader)
        processes.lower_priority(self.heddle.server_pids()[leader])
        self.heddle.wait_for_leader()

    def read(self) -> Reading:
        numbers = range(len(self.heddle.urls))
        folders = [self.heddle.daemons.folder / server_name(it) for it in numbers]
        return Reading(
            time.monotonic(),
            [*map(processes.cpu_seconds, self.heddle.server_pids())],
            max(map(processes.private_mb, self.heddle.server_pids())),
            max(folders_mb([it / "log", *it.glob("timeline/log-*")]) for it in folders),
            max(self.heddle.metrics(it)["outbox_events"] for it in numbers),
        )

    def history_mb(self) -> float:
        return folders_mb([*(self.heddle.daemons.folder / server_name(0)).glob("timeline/data-*")])

    def holds(self, rate: int) -> bool:
        period = self.run(rate, TRIAL_SECONDS)
        print(f"    {rate}: {period.rate:.0f} a second, {period.submissions}", flush=True)
        return (
            period.rate >= RATE_FRACTION_MIN * rate
            and period.submissions["p99_ms"] < SUBMIT_P99_MS_MAX
            and period.history_lag_seconds() < HISTORY_LAG_SECONDS_MAX
            and not count_expired_nodes(self.heddle)
        )


@contextlib.contextmanager
def full_cluster(setup: Setup) -> Iterator[FullCluster]:
    agents = AGENTS_PER_TENTH * setup.tenths
    with setup.cluster() as heddle:
        # Real agents have CPUs of their own, so the servers must not starve the simulated ones.
        for pid in heddle.server_pids():
            processes.lower_priority(pid)
        nodes = Fleet(setup.load, heddle.urls, agents, CONTAINERS_PER_AGENT)
        try:
            until_connected(heddle, nodes)
            containers = agents * CONTAINERS_PER_AGENT
            jobs = containers // TASKS_PER_JOB
            setup.load.requests(f"{heddle.entry_url}/v1/jobs", JOB, count=jobs, retries=RETRIES)
            cluster = FullCluster(heddle, setup.load, nodes)
            heddle.daemons.until(
                "the cluster is full, and history has it",
                lambda: nodes.status()["started"] >= containers and cluster.is_history_current(),
            )
            yield cluster
        finally:
            nodes.stop()


def run(setup: Setup) -> Samples:
    with full_cluster(setup) as cluster:
        heddle, rate = cluster.heddle, RATE_PER_TENTH * setup.tenths
        yield Metric.STEADY_LOGS_EARLY, cluster.age()
        period = cluster.run(rate, STEADY_SECONDS, kill_leader_after=STEADY_SECONDS / 4)
        yield Metric.STEADY_RATE, period.rate
        yield Metric.STEADY_SUBMIT_MEDIAN, period.submissions["median_ms"]
        yield Metric.STEADY_SUBMIT_P99, period.submissions["p99_ms"]
        counts = cluster.nodes.status()
        yield Metric.STEADY_DISTURBED, counts["disturbed"]
        yield Metric.STEADY_EXPIRED, count_expired_nodes(heddle)
        yield Metric.STEADY_HISTORY_LAG, period.history_lag_seconds()
        yield Metric.STEADY_HISTORY_BYTES, cluster.history_mb() * 2**20 / counts["started"]
        third = len(period.readings) // 3
        yield Metric.STEADY_MEMORY_EARLY, max(it.memory_mb for it in period.readings[third:-third])
        yield Metric.STEADY_MEMORY_LATE, max(it.memory_mb for it in period.readings[-third:])
        yield Metric.STEADY_LOGS_LATE, max(it.logs_mb for it in period.readings)
        first, last = period.readings[third], period.readings[-1]
        spent = map(operator.sub, last.cpu, first.cpu)
        cpu = [100 * seconds / (last.at - first.at) for seconds in spent]
        yield Metric.STEADY_SERVERS_CPU, sum(cpu)
        yield Metric.STEADY_LEADER_CPU, cpu[heddle.wait_for_leader()]


def highest_rate(setup: Setup) -> Samples:
    with full_cluster(setup) as cluster:
        yield Metric.HIGHEST_RATE, max(itertools.takewhile(cluster.holds, TRIAL_RATES), default=0)


def missed_targets(column: dict[Metric, list[float]], tenths: int) -> list[str]:
    if Metric.STEADY_RATE not in column:
        return []
    value = {metric: samples[0] for metric, samples in column.items()}
    least_rate = RATE_FRACTION_MIN * RATE_PER_TENTH * tenths
    is_met = {
        Metric.STEADY_RATE: value[Metric.STEADY_RATE] >= least_rate,
        Metric.STEADY_SUBMIT_P99: value[Metric.STEADY_SUBMIT_P99] < SUBMIT_P99_MS_MAX,
        Metric.STEADY_DISTURBED: not value[Metric.STEADY_DISTURBED],
        Metric.STEADY_EXPIRED: not value[Metric.STEADY_EXPIRED],
        Metric.STEADY_HISTORY_LAG: value[Metric.STEADY_HISTORY_LAG] < HISTORY_LAG_SECONDS_MAX,
    }
    for early, late in (
        (Metric.STEADY_MEMORY_EARLY, Metric.STEADY_MEMORY_LATE),
        (Metric.STEADY_LOGS_EARLY, Metric.STEADY_LOGS_LATE),
    ):
        is_met[late] = value[late] <= LEVEL_GROWTH_MAX * value[early]
    return [f"{it.value} is {value[it]:.1f} at {tenths} tenths" for it in is_met if not is_met[it]]
