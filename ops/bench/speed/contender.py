"""What every system must be able to do, so that each is given the same work."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from http.client import HTTPException
from typing import Any, Protocol

from exchange import send
from sandbox import Daemons

SLOTS = 8
NODE = "node"


class Runner(Protocol):
    """Runs shell scripts on one node with `SLOTS` slots."""

    # As many as keep it busy for some seconds.
    starts: int
    tasks: int

    def run(self, script: str, tasks: int) -> None:
        """Returns once the work is submitted."""

    def until_idle(self) -> None: ...


class Replicated(ABC):
    """A runner that has several servers, numbered from 0."""

    daemons: Daemons
    urls: list[str]
    starts: int
    tasks: int
    outages: int
    numbers: Iterator[int] = itertools.count(1)

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def start_server(self, number: int) -> None: ...

    @abstractmethod
    def leader(self) -> int | None:
        """`None` unless every server is up, and they agree."""

    @abstractmethod
    def terms(self) -> int | None:
        """It grows with each election."""

    @abstractmethod
    def hand_over(self, leader: int, heir: int) -> None: ...

    @abstractmethod
    def waiting_job(self) -> tuple[str, object]:
        """The path and the body of a job that will not start. `{n}` is for a fresh number."""

    @abstractmethod
    def run(self, script: str, tasks: int) -> None: ...

    @abstractmethod
    def until_idle(self) -> None: ...

    def until_stored(self) -> None:  # noqa: B027
        """For a system that acknowledges a job before it has stored it."""

    def settled_leader(self) -> int:
        found: list[int] = []

        def is_settled() -> bool:
            try:
                leader = self.leader()
            except (OSError, HTTPException, Refused):
                return False
            found.extend([] if leader is None else [leader])
            return bool(found)

        self.daemons.until("there is a leader", is_settled)
        return found[0]

    def stop(self) -> None:
        self.daemons.stop()


class Refused(Exception):
    pass


def call(method: str, url: str, body: object = None) -> Any:
    reply = send(method, url, body)
    if reply.status >= 300:
        raise Refused(f"{method} {url}: {reply.status} {reply.body}")
    return reply.body


def server(number: int) -> str:
    return f"server-{number}"
