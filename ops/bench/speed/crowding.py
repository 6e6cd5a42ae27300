"""What other work costs a request. None of these times may grow with that work."""

import time
from collections.abc import Iterator

from . import processes
from .heddle import Heddle, Setup
from .metrics import Metric, grown_with_size
from .system import NODE
from .workloads import ROUNDS, Samples

AFFINITIES_PER_TENTH, QUEUES_PER_TENTH, FLOOD_CONNECTIONS_PER_TENTH = 2000, 300, 200
TIMED_TASKS, TIMED_QUEUES = 200, 30
FLOOD_SECONDS, TIMED_SECONDS, TIMED_PER_SECOND = 8, 5, 50
NEVER_FITS = {"command": ["true"], "memory_mb": 1_000_000}


def run(setup: Setup) -> Samples:
    for workload in affinities, queues, flood:
        yield from workload(setup)


def affinities(setup: Setup) -> Samples:
    with setup.cluster() as heddle:
        heddle.start_agent(NODE)
        yield from ((Metric.TASK_ALONE, it) for it in servers_time_for_a_task(heddle))
        job = {"command": ["true"], "affinity": [{"tag": "absent-{n}"}]}
        count = AFFINITIES_PER_TENTH * setup.tenths
        setup.load.requests(f"{heddle.entry_url}/v1/jobs", job, count=count)
        yield from ((Metric.BESIDE_AFFINITY, it) for it in servers_time_for_a_task(heddle))


def servers_time_for_a_task(heddle: Heddle) -> Iterator[float]:
    leader = heddle.wait_for_leader()
    heddle.daemons.until("history is idle", lambda: not heddle.metrics(leader)["outbox_events"])
    for _ in range(ROUNDS):
        before = sum(map(processes.cpu_seconds, heddle.server_pids()))
        for _ in range(TIMED_TASKS):
            heddle.run("true", 1)
            heddle.until_idle()
        spent = sum(map(processes.cpu_seconds, heddle.server_pids())) - before
        yield 1000 * spent / TIMED_TASKS


def queues(setup: Setup) -> Samples:
    setup.folder.mkdir(parents=True, exist_ok=True)
    file = setup.folder / "queues.toml"
    file.write_text("[queues.homes]\ncreate_children = true\n")
    with setup.cluster(server_flags=[f"--queues={file}"]) as heddle:
        heddle.start_agent(NODE)
        jobs, job = f"{heddle.entry_url}/v1/jobs", NEVER_FITS | {"queue": "homes.user-{n}"}
        count = QUEUES_PER_TENTH * setup.tenths
        setup.load.requests(jobs, job, count=count)
        for number in range(ROUNDS):
            limits = {"first": 1 + count + number * TIMED_QUEUES, "count": TIMED_QUEUES}
            figures = setup.load.requests(jobs, job, connections=1, **limits)
            yield Metric.QUEUE_CREATION, figures["median_ms"]


def flood(setup: Setup) -> Samples:
    with setup.cluster() as heddle:
        jobs = f"{heddle.entry_url}/v1/jobs?user.name="

        def time_other_user() -> dict[str, float]:
            limits = {"seconds": TIMED_SECONDS, "per_second": TIMED_PER_SECOND}
            return setup.load.requests(f"{jobs}other", NEVER_FITS, **limits)

        yield Metric.SUBMIT_ALONE, time_other_user()["median_ms"]
        connections = FLOOD_CONNECTIONS_PER_TENTH * setup.tenths
        flooding = setup.load.start_requests(
            f"{jobs}flooder", NEVER_FITS, connections=connections, seconds=FLOOD_SECONDS
        )
        time.sleep((FLOOD_SECONDS - TIMED_SECONDS) / 2)
        figures = time_other_user()
        assert flooding.figures()["count"] > connections, "the flood has not kept up"
        yield Metric.BESIDE_FLOOD, figures["median_ms"]
        yield Metric.BESIDE_FLOOD_P99, figures["p99_ms"]


def missed_targets(tenth: dict[Metric, list[float]], full: dict[Metric, list[float]]) -> list[str]:
    metrics = [Metric.BESIDE_AFFINITY, Metric.QUEUE_CREATION, Metric.BESIDE_FLOOD]
    return grown_with_size(metrics, tenth, full)
