"""A job's options, and how they become the body of `POST /v1/jobs`.

An option has the name of its field, less the unit where it takes a size or a duration. Only what
Python could get wrong is checked here. The server checks the values.
"""

import base64
import difflib
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from . import units
from .files.inputs import File
from .job import Job
from .models import Json
from .settings import StrPath
from .units import Duration


class TaskOptions(TypedDict, total=False):
    """The options of both `Client.run` and `Executor`. None stands for the cluster's default."""

    name: str | None
    queue: str | None
    priority: int | None
    memory: int | str | None
    disk: int | str | None
    vcores: int | None
    resources: Mapping[str, int]
    env: Mapping[str, str]
    secrets: Iterable[str | Mapping[str, str]]
    secret_files: Iterable[str]
    files: Iterable[StrPath | File]
    archives: Iterable[StrPath | File]
    outputs: Iterable[StrPath]
    chdir: StrPath | None
    image: str | None
    entrypoint: str | Iterable[str] | None
    image_login: str | None
    mounts: Iterable[str]
    ports: Iterable[str]
    retries: int | None
    no_requeue: bool
    timeout: Duration | None
    time_limit: Duration | None
    kill_grace: Duration | None
    notify: str | None
    tags: Iterable[str]
    flow: str | None
    flow_run: int | None
    flow_version: str | None
    view_acl: Iterable[str]
    modify_acl: Iterable[str]
    delegate: bool
    nodes: Iterable[str]
    racks: Iterable[str]
    labels: Iterable[str]
    attributes: Mapping[str, str]
    prefer_nodes: Iterable[str]
    prefer_racks: Iterable[str]
    affinity: Iterable[str]
    anti_affinity: Iterable[str]
    strategy: Literal["spread", "pack"] | None
    max_parallel: int | None
    after: Iterable[Job | str]
    application_folder: bool
    credentials: bytes | None
    service_data: Mapping[str, bytes]


class JobOptions(TaskOptions, total=False):
    """The options of `Client.run`. An `Executor` decides the ones below for itself."""

    tasks: int | None
    array: str | Iterable[int] | None
    total_tasks: int | None
    gang: bool
    mpi: bool
    master: bool | Mapping[str, Any]
    id: str | None


def as_list(value: Any) -> list[Any]:
    """A lone item counts as a list of one, and so a string is never taken for its letters."""
    if value is None:
        return []
    is_lone = isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)
    return [value] if is_lone else list(value)


def _text(value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not a string")
    return value


def _each(convert: Callable[[Any], object]) -> Callable[[Any], list[object]]:
    return lambda items: [convert(item) for item in as_list(items)]


def _values(convert: Callable[[Any], object]) -> Callable[[Any], Json]:
    def convert_values(mapping: object) -> Json:
        if not isinstance(mapping, Mapping):
            raise TypeError(f"it takes a dict, not {type(mapping).__name__}")
        return {_text(name): convert(value) for name, value in mapping.items()}

    return convert_values


def _integer(value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{value!r} is not a whole number")
    return int(value)


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{value!r} is not True or False")
    return value


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _array(indexes: str | Iterable[int]) -> str:
    if isinstance(indexes, str):
        return indexes
    return units.format_indexes(indexes if isinstance(indexes, range) else map(_integer, indexes))


def _secret(secret: str | Mapping[str, str], place: Literal["env", "file"]) -> Json:
    """Text is `[TARGET=]NAME`. The variable or file is by default the name without its group."""
    if isinstance(secret, str):
        target, _, name = secret.rpartition("=")
        return {"secret": name, place: target or name.rpartition("/")[2]}
    return _values(_text)(secret)


def _neighbours(rule: str) -> Json:
    scope, has_tag, tag = _text(rule).partition(":")
    return {"scope": scope, "tag": tag} if has_tag else {"scope": scope}


def _master(master: bool | Mapping[str, Any]) -> Json | None:
    if isinstance(master, Mapping):
        return dict(master)
    return {} if _switch(master) else None


_CONVERTERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(["name", "queue", "notify", "strategy", "id"], _text),
    **dict.fromkeys(["image", "image_login"], _text),
    "entrypoint": lambda words: [_text(word) for word in as_list(words) if word != ""],
    "mounts": _each(_text),
    **dict.fromkeys(["priority", "vcores", "retries", "max_parallel"], _integer),
    **dict.fromkeys(["tasks", "total_tasks"], _integer),
    **dict.fromkeys(["no_requeue", "delegate", "application_folder", "gang", "mpi"], _switch),
    **dict.fromkeys(["outputs", "ports", "tags", "view_acl", "modify_acl"], _each(_text)),
    **dict.fromkeys(["nodes", "racks", "labels", "prefer_nodes", "prefer_racks"], _each(_text)),
    **dict.fromkeys(["affinity", "anti_affinity"], _each(_neighbours)),
    **dict.fromkeys(["env", "attributes"], _values(_text)),
    **dict.fromkeys(["memory", "disk"], units.megabytes),
    **dict.fromkeys(["timeout", "time_limit", "kill_grace"], units.whole_seconds),
    "flow": lambda name: f"TIMELINE_FLOW_NAME_TAG:{_text(name)}",
    "flow_run": lambda run: f"TIMELINE_FLOW_RUN_ID_TAG:{_integer(run)}",
    "flow_version": lambda version: f"TIMELINE_FLOW_VERSION_TAG:{_text(version)}",
    "files": _each(lambda file: File.parse(file, archive=False)),
    "archives": _each(lambda file: File.parse(file, archive=True)),
    "after": _each(lambda job: job.id if isinstance(job, Job) else _text(job)),
    "array": _array,
    "chdir": lambda folder: str(Path(folder).absolute()),
    "credentials": _base64,
    "master": _master,
    "resources": _values(_integer),
    "secrets": _each(lambda secret: _secret(secret, "env")),
    "secret_files": _each(lambda secret: _secret(secret, "file")),
    "service_data": _values(_base64),
}
_FIELDS_WITH_UNITS = {
    "memory": "memory_mb",
    "disk": "disk_mb",
    "timeout": "timeout_seconds",
    "time_limit": "time_limit_seconds",
    "kill_grace": "kill_grace_seconds",
}


def command_words(command: Sequence[StrPath]) -> list[str]:
    if isinstance(command, str | bytes | os.PathLike):
        raise TypeError("command takes a list, such as ['echo', 'hi']: no shell reads it")
    return [_convert("command", _text, word) for word in command]


def job_fields(options: Mapping[str, Any], allowed: Collection[str]) -> Json:
    """Returns the request without its command. Its `files` are still `File` objects."""
    request: Json = {}
    for name, value in options.items():
        if name not in allowed:
            similar = difflib.get_close_matches(name, allowed, n=1)
            hint = f": did you mean {similar[0]!r}?" if similar else ""
            raise TypeError(f"{name!r} is not an option here{hint}")
        converted = None if value is None else _convert(name, _CONVERTERS[name], value)
        if converted is not None:
            request[_FIELDS_WITH_UNITS.get(name, name)] = converted

    for name in "flow", "flow_run", "flow_version":
        if name in request:
            request.setdefault("tags", []).append(request.pop(name))
    request["files"] = request.get("files", []) + request.pop("archives", [])
    if "secret_files" in request:
        request["secrets"] = request.get("secrets", []) + request.pop("secret_files")
    if request.get("mpi"):
        request["gang"] = True
    if "master" in request:
        request["master"].setdefault("max_attempts", request.pop("retries", 0) + 1)
    if "%" in request.get("array", ""):
        if "max_parallel" in request:
            raise ValueError("give either array's %N or max_parallel, not both")
        request["array"], _, limit = request["array"].partition("%")
        request["max_parallel"] = _convert("array", int, limit)
    return request


def _convert(name: str, convert: Callable[[Any], Any], value: object) -> Any:
    try:
        return convert(value)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
