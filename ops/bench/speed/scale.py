"""The work that only Heddle is given, on simulated agents. `tenths` is 10 at the full size."""

import time
from functools import partial

from . import processes
from .contender import call, server
from .heddle import Heddle
from .load import Fleet, Load
from .outage import longest_silence
from .rows import Row
from .work import ROUNDS, Samples, others_first

AGENTS_PER_TENTH = 500
CONTAINERS_PER_AGENT = 200
NODE_TIMEOUT_SECONDS = 30
TASKS_PER_JOB = 1000
WAITING_PER_TENTH = 10_000
TIMED_REQUESTS = 2000


def fleet(heddle: Heddle, load: Load, tenths: int) -> Samples:
    agents = AGENTS_PER_TENTH * tenths
    # Real agents have processors of their own. These must not go silent for want of a turn.
    for process in heddle.daemons.running.values():
        processes.give_way(process.pid)
    nodes = Fleet(load, heddle.urls, agents, CONTAINERS_PER_AGENT)
    try:
        until_in_touch(heddle, nodes)
        terms = heddle.terms()
        yield from fill(heddle, load, nodes, agents * CONTAINERS_PER_AGENT)
        yield Row.ELECTIONS, heddle.terms() - terms
        for _ in range(ROUNDS):
            yield from fail_over(heddle, nodes)
        time.sleep(NODE_TIMEOUT_SECONDS + 5)
        # A lost node's containers would have been placed again.
        placed = heddle.metrics(heddle.settled_leader())["containers_started_total"]
        again = placed - agents * CONTAINERS_PER_AGENT
        yield Row.DISTURBED, nodes.status()["containers"]["disturbed"] + again
        logs = heddle.daemons.folder.glob("server-*.log")
        yield Row.EXPIRED, sum(log.read_text().count("node lost") for log in logs)
    finally:
        nodes.stop()


def fill(heddle: Heddle, load: Load, nodes: Fleet, containers: int) -> Samples:
    leader = heddle.settled_leader()
    pids = [heddle.daemons.running[server(it)].pid for it in range(len(heddle.urls))]
    empty = [processes.megabytes(pid, "RssAnon") for pid in pids]
    job = {"command": ["sleep", "infinity"], "tasks": TASKS_PER_JOB, "memory_mb": 128}
    began = time.monotonic()
    load.requests(f"{heddle.urls[leader]}/v1/jobs", job, count=containers // TASKS_PER_JOB)
    stages = {
        Row.PLACEMENTS: lambda: heddle.metrics(leader)["containers_started_total"] >= containers,
        Row.DELIVERED: lambda: nodes.status()["containers"]["started"] >= containers,
        Row.RECORDED: lambda: not heddle.metrics(leader)["outbox_events"],
    }
    for row, is_done in stages.items():
        heddle.daemons.until(f"all are {row.name.lower()}", is_done, pause=containers / 1e7)
        yield row, containers / (time.monotonic() - began)
    for row, number in (Row.LEADER_BYTES, leader), (Row.FOLLOWER_BYTES, leader - 1):
        grown = processes.megabytes(pids[number], "RssAnon") - empty[number]
        yield row, grown * 2**20 / containers


def fail_over(heddle: Heddle, nodes: Fleet) -> Samples:
    leader = heddle.settled_leader()
    kill = partial(heddle.daemons.kill, server(leader))
    yield Row.FLEET_FAILOVER, longest_silence(heddle, others_first(heddle, leader), kill)
    until_in_touch(heddle, nodes)
    heddle.start_server(leader)
    processes.give_way(heddle.daemons.running[server(leader)].pid)


def until_in_touch(heddle: Heddle, nodes: Fleet) -> None:
    heddle.daemons.until("every agent is in touch", lambda: not nodes.status()["out_of_touch"])


def backlog(heddle: Heddle, load: Load, tenths: int) -> Samples:
    """The jobs would fit, but the one node is full."""
    nodes = Fleet(load, heddle.urls, agents=1, vcores=1)
    try:
        until_in_touch(heddle, nodes)
        terms, job = heddle.terms(), {"command": ["sleep", "infinity"], "memory_mb": 128}
        jobs, waiting = f"{heddle.entrance}/v1/jobs", WAITING_PER_TENTH * tenths
        cluster = call("POST", jobs, job)["id"].rpartition("_")[0]
        status = f"{heddle.entrance}/v1/applications/{cluster}_{{n}}"
        load.requests(jobs, job, count=waiting)
        for number in range(ROUNDS):
            first = 2 + number * (waiting - TIMED_REQUESTS) // ROUNDS
            yield Row.SUBMIT_P99, load.requests(jobs, job, count=TIMED_REQUESTS)["p99_ms"]
            yield Row.STATUS_P99, load.requests(status, first=first, count=TIMED_REQUESTS)["p99_ms"]
        yield Row.ELECTIONS, heddle.terms() - terms
    finally:
        nodes.stop()
