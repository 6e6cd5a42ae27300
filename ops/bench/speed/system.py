"""The interface that each benchmarked system implements, so that all get the same workloads."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from http.client import HTTPException
from typing import Any, Protocol

from http_client import Credentials, send
from sandbox import Daemons

SLOTS = 8
NODE = "node"


class TaskRunner(Protocol):
    """Runs shell scripts on one node with `SLOTS` slots."""

    # Each system sets these counts so that a workload keeps it busy for some seconds.
    starts_per_round: int
    tasks_per_job: int

    def run(self, script: str, tasks: int) -> None:
        """Returns once the work is submitted."""

    def until_idle(self) -> None: ...


class ReplicatedSystem(ABC):
    """A `TaskRunner` that has several servers, numbered from 0."""

    daemons: Daemons
    urls: list[str]
    entry_url: str
    starts_per_round: int
    tasks_per_job: int
    outage_samples: int
    # In most systems, a request hangs with a frozen leader until long after the election.
    freeze_samples = 0
    job_numbers: Iterator[int] = itertools.count(1)

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def start_server(self, number: int) -> None: ...

    @abstractmethod
    def leader(self) -> int | None:
        """Returns `None` unless all servers are up and agree on the leader."""

    @abstractmethod
    def term_sum(self) -> int | None:
        """Returns the sum of all Raft groups' terms, or `None` if the system has no terms."""

    @abstractmethod
    def hand_over(self, leader: int, successor: int) -> None: ...

    @abstractmethod
    def unschedulable_job(self) -> tuple[str, object]:
        """Returns the path and body of a job that never starts. `{n}` stands for a job number."""

    @abstractmethod
    def run(self, script: str, tasks: int) -> None:
        """Submits to the server at `entry_url`."""

    @abstractmethod
    def until_idle(self) -> None: ...

    def until_stored(self) -> None:  # noqa: B027
        """Waits until submitted jobs are durable, if the system acknowledges them earlier."""

    def wait_for_leader(self) -> int:
        found: list[int] = []

        def has_leader() -> bool:
            try:
                leader = self.leader()
            except (OSError, HTTPException, RequestFailed):
                return False
            found.extend([] if leader is None else [leader])
            return bool(found)

        self.daemons.until("there is a leader", has_leader)
        return found[0]

    def stop(self) -> None:
        self.daemons.stop()


class RequestFailed(Exception):
    pass


def call(method: str, url: str, body: object = None, credentials: Credentials | None = None) -> Any:
    reply = send(method, url, body, credentials)
    if reply.status >= 300:
        raise RequestFailed(f"{method} {url}: {reply.status} {reply.body}")
    return reply.body


def succeeds(request: Callable[[], object]) -> bool:
    try:
        request()
    except (OSError, HTTPException, RequestFailed):
        return False
    return True


def server_name(number: int) -> str:
    return f"server-{number}"
