"""The time of a usage report, which must not grow with the containers that are stored."""

import time
from functools import partial

from .heddle import Setup
from .load import Fleet
from .metrics import Metric, grown_with_size
from .scale import until_connected
from .system import succeeds
from .workloads import Samples

CONTAINERS_PER_TENTH = 10_000
CONTAINERS_PER_AGENT, TASKS_PER_JOB, USERS = 200, 100, 10
READS = 500


def run(setup: Setup) -> Samples:
    containers = CONTAINERS_PER_TENTH * setup.tenths
    with setup.cluster() as heddle:
        url, began_ms = heddle.entry_url, time.time_ns() // 10**6
        nodes = Fleet(
            setup.load, heddle.urls, containers // CONTAINERS_PER_AGENT, CONTAINERS_PER_AGENT
        )
        try:
            until_connected(heddle, nodes)
            job = {"command": ["sleep", "infinity"], "tasks": TASKS_PER_JOB, "memory_mb": 128}
            jobs = {}
            for number in range(containers // TASKS_PER_JOB):
                user = f"user.name=user-{number % USERS}"
                jobs[heddle.call("POST", f"{url}/v1/jobs?{user}", job)["id"]] = user
            heddle.daemons.until(
                "all containers run", lambda: nodes.status()["started"] >= containers
            )
            # The period begins while containers start, and ends while they end.
            since_ms = (began_ms + time.time_ns() // 10**6) // 2
            for application, user in jobs.items():
                route = f"{url}/v1/applications/{application}/kill?{user}"
                # A leader that is busy with the exits of earlier jobs may answer 503.
                kill = partial(succeeds, partial(heddle.call, "POST", route, {}))
                heddle.daemons.until(f"{application} is killed", kill)
            until_ms, leader = time.time_ns() // 10**6, heddle.wait_for_leader()
            heddle.daemons.until(
                "all containers have ended and are in the history",
                lambda: (
                    not heddle.call("GET", f"{url}/v1/top")["total"]["containers"]
                    and not heddle.metrics(leader)["outbox_events"]
                ),
            )
        finally:
            nodes.stop()
        report = f"{url}/v1/usage?since={since_ms}&until={until_ms}"
        assert len(heddle.call("GET", report)["items"]) == USERS
        result = setup.load.requests(report, count=READS, connections=1)
        yield Metric.USAGE_MEDIAN, result["median_ms"]


def missed_targets(tenth: dict[Metric, list[float]], full: dict[Metric, list[float]]) -> list[str]:
    return grown_with_size([Metric.USAGE_MEDIAN], tenth, full)
