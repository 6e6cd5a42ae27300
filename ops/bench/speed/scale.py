"""Workloads with simulated agents, which only Heddle runs."""

import time
from functools import partial

from . import processes
from .heddle import Heddle, Setup
from .load import Fleet, Load
from .metrics import Metric
from .outage import longest_gap_ms
from .system import call, server_name
from .workloads import ROUNDS, Samples, followers_first

AGENTS_PER_TENTH = 500
CONTAINERS_PER_AGENT = 200
NODE_TIMEOUT_SECONDS = 30
TASKS_PER_JOB = 1000
WAITING_PER_TENTH = 10_000
TIMED_REQUESTS = 2000


def fleet(setup: Setup) -> Samples:
    with setup.cluster() as heddle:
        yield from fill_and_fail_over(heddle, setup.load, setup.tenths)


def backlog(setup: Setup) -> Samples:
    with setup.cluster() as heddle:
        yield from time_requests_with_backlog(heddle, setup.load, setup.tenths)


def fill_and_fail_over(heddle: Heddle, load: Load, tenths: int) -> Samples:
    agents = AGENTS_PER_TENTH * tenths
    # Real agents have CPUs of their own, so the servers must not starve the simulated ones of CPU.
    for pid in heddle.server_pids():
        processes.lower_priority(pid)
    nodes = Fleet(load, heddle.urls, agents, CONTAINERS_PER_AGENT)
    try:
        until_connected(heddle, nodes)
        terms = heddle.term_sum()
        yield from fill(heddle, load, nodes, agents * CONTAINERS_PER_AGENT)
        yield Metric.ELECTIONS, heddle.term_sum() - terms
        for _ in range(ROUNDS):
            yield Metric.FLEET_FAILOVER, fail_over(heddle, nodes)
        time.sleep(NODE_TIMEOUT_SECONDS + 5)
        # A lost node's containers would have been placed again.
        placed = heddle.metrics(heddle.wait_for_leader())["containers_started_total"]
        again = placed - agents * CONTAINERS_PER_AGENT
        yield Metric.DISTURBED, nodes.status()["disturbed"] + again
        yield Metric.EXPIRED, count_expired_nodes(heddle)
    finally:
        nodes.stop()


def fill(heddle: Heddle, load: Load, nodes: Fleet, containers: int) -> Samples:
    leader = heddle.wait_for_leader()
    pids = heddle.server_pids()
    empty = [processes.private_mb(pid) for pid in pids]
    job = {"command": ["sleep", "infinity"], "tasks": TASKS_PER_JOB, "memory_mb": 128}
    began = time.monotonic()
    load.requests(f"{heddle.urls[leader]}/v1/jobs", job, count=containers // TASKS_PER_JOB)
    stages = {
        Metric.PLACEMENTS: lambda: heddle.metrics(leader)["containers_started_total"] >= containers,
        Metric.DELIVERED: lambda: nodes.status()["started"] >= containers,
        Metric.RECORDED: lambda: not heddle.metrics(leader)["outbox_events"],
    }
    for metric, is_done in stages.items():
        heddle.daemons.until(f"all are {metric.name.lower()}", is_done, pause=containers / 1e7)
        yield metric, containers / (time.monotonic() - began)
    for metric, number in (Metric.LEADER_BYTES, leader), (Metric.FOLLOWER_BYTES, leader - 1):
        grown = processes.private_mb(pids[number]) - empty[number]
        yield metric, grown * 2**20 / containers


def fail_over(heddle: Heddle, nodes: Fleet) -> float:
    """Kills the leader and starts it again. Returns the outage in ms."""
    leader = heddle.wait_for_leader()
    kill = partial(heddle.daemons.kill, server_name(leader))
    outage_ms = longest_gap_ms(heddle, followers_first(heddle, leader), kill)
    until_connected(heddle, nodes)
    heddle.start_server(leader)
    processes.lower_priority(heddle.daemons.running[server_name(leader)].pid)
    return outage_ms


def count_expired_nodes(heddle: Heddle) -> int:
    logs = heddle.daemons.folder.glob("server-*.log")
    return sum(log.read_text().count("node lost") for log in logs)


def until_connected(heddle: Heddle, nodes: Fleet) -> None:
    heddle.daemons.until("every agent is connected", lambda: not nodes.status()["disconnected"])


def time_requests_with_backlog(heddle: Heddle, load: Load, tenths: int) -> Samples:
    """Times requests while many jobs wait. Each job would fit on the one node, which is full."""
    nodes = Fleet(load, heddle.urls, agents=1, vcores=1)
    try:
        until_connected(heddle, nodes)
        terms, job = heddle.term_sum(), {"command": ["sleep", "infinity"], "memory_mb": 128}
        jobs, waiting = f"{heddle.entry_url}/v1/jobs", WAITING_PER_TENTH * tenths
        cluster = call("POST", jobs, job)["id"].rpartition("_")[0]
        status = f"{heddle.entry_url}/v1/applications/{cluster}_{{n}}"
        load.requests(jobs, job, count=waiting)
        for number in range(ROUNDS):
            first = 2 + number * (waiting - TIMED_REQUESTS) // ROUNDS
            yield Metric.SUBMIT_P99, load.requests(jobs, job, count=TIMED_REQUESTS)["p99_ms"]
            yield (
                Metric.STATUS_P99,
                load.requests(status, first=first, count=TIMED_REQUESTS)["p99_ms"],
            )
        yield Metric.ELECTIONS, heddle.term_sum() - terms
    finally:
        nodes.stop()
