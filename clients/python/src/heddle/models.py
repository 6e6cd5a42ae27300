"""The servers' replies. Times are milliseconds since the Unix epoch."""

from dataclasses import dataclass, field, fields
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class TaskCounts:
    total: int
    waiting: int
    running: int
    succeeded: int
    failed: int
    cancelled: int


@dataclass(frozen=True)
class Status:
    """A job at one moment. `raw` is the whole reply, with the fields that are not named here."""

    id: str
    name: str
    user: str
    queue: str
    priority: int
    tags: list[str]
    state: str
    final_status: str
    diagnostics: str
    tasks: TaskCounts
    containers: int
    revision: int
    submitted_at: int
    started_at: int | None
    finished_at: int | None
    expires_at: int | None
    raw: Json = field(repr=False)

    @classmethod
    def from_json(cls, reply: Json) -> "Status":
        tasks = TaskCounts(**_select_fields(TaskCounts, reply["tasks"]))
        return cls(**{**_select_fields(cls, reply), "tasks": tasks, "raw": reply})

    @property
    def has_ended(self) -> bool:
        return self.state in ("FINISHED", "FAILED", "KILLED")

    @property
    def succeeded(self) -> bool:
        return self.has_ended and self.final_status == "SUCCEEDED"


@dataclass(frozen=True)
class Container:
    """One run of a task. A negative `exit_status` means that the cluster ended the run."""

    id: str
    task_index: int
    task_attempt: int
    node: str
    state: str
    exit_status: int | None
    diagnostics: str
    ports: dict[str, int]
    started_at: int
    finished_at: int | None
    raw: Json = field(repr=False)

    @classmethod
    def from_json(cls, reply: Json) -> "Container":
        return cls(**{**_select_fields(cls, reply), "raw": reply})

    @property
    def has_ended(self) -> bool:
        return self.state == "COMPLETE"


def _select_fields(model: type, reply: Json) -> Json:
    return {it.name: reply.get(it.name) for it in fields(model)}
