"""Reads and writes the timeline. An entity is a dict in the format of YARN's Timeline Service."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from .errors import ApiError
from .job import Job
from .models import Json
from .transport import BODY_BYTES_MAX, Transport, encode_json, segment

ROOT = "/ws/v2/timeline"
POINTS_PER_WRITE_MAX = 20_000


class Timeline:
    """The readers' keyword arguments are the routes' parameters, such as `metricfilters`.

    Lists fetch their pages as they are needed, and `limit` sets only the size of a page.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def write(self, entities: Iterable[Mapping[str, Any]], job: Job | str | None = None) -> None:
        """Merges `entities` into a job's timeline, and returns once they are durable.

        In a task, `job` defaults to the task's own. A large batch takes several requests, so after
        an error it may be written in part. Writing the same entities again is safe, provided that
        their events have timestamps.
        """
        own_id, own_token = os.environ.get("HEDDLE_APP_ID"), os.environ.get("HEDDLE_TOKEN")
        job_id = own_id if job is None else _id_of(job)
        if job_id is None:
            raise ValueError("job: it is needed outside a task")
        headers = {}
        is_plain_cluster = os.environ.get("HEDDLE_SERVER", "").startswith("http:")
        if job_id == own_id and own_token and is_plain_cluster:
            # Without TLS a task may run as another user than its owner, so it needs its token.
            headers["Authorization"] = f"Bearer {own_token}"
        overflow = None
        for body in _split_into_bodies(entities):
            try:
                self._transport.send("PUT", f"{ROOT}/entities", {"appid": job_id}, body, headers)
            except ApiError as error:
                # Only the entity that is full was refused.
                if error.code != "entity_full":
                    raise
                overflow = error
        if overflow:
            raise overflow

    def entity(self, job: Job | str, type: str, id: str, **parameters: object) -> Json:
        path = _path("apps", _id_of(job), "entities", type, id)
        return dict(self._transport.send("GET", path, {"fields": "ALL", **parameters}).json())

    def entities(self, job: Job | str, type: str, **parameters: object) -> Iterator[Json]:
        path = _path("apps", _id_of(job), "entities", type)
        return self._list(path, {"fields": "ALL", **parameters})

    def entity_types(self, job: Job | str) -> list[str]:
        return list(self._transport.get(_path("apps", _id_of(job), "entity-types")))

    def application(self, job: Job | str, **parameters: object) -> Json:
        """Returns the job's own entity, whose metrics are the totals of its other entities."""
        return dict(
            self._transport.get(_path("apps", _id_of(job)), **{"fields": "ALL"} | parameters)
        )

    def flows(self, **parameters: object) -> Iterator[Json]:
        return self._list(_path("flows"), parameters)

    def runs(self, flow: str, user: str | None = None, **parameters: object) -> Iterator[Json]:
        """Yields a flow's runs with their totals, newest first. `user` defaults to the caller."""
        path = _path("users", user or self._caller(), "flows", flow, "runs")
        return self._list(path, {"fields": "METRICS", **parameters})

    def applications(
        self, flow: str, run: int | None = None, user: str | None = None, **parameters: object
    ) -> Iterator[Json]:
        """Yields the applications of a flow, or of one of its runs, newest first."""
        one_run = [] if run is None else ["runs", run]
        path = _path("users", user or self._caller(), "flows", flow, *one_run, "apps")
        return self._list(path, parameters)

    def _list(self, path: str, parameters: Mapping[str, object]) -> Iterator[Json]:
        while True:
            page = self._transport.send("GET", path, parameters)
            yield from page.json()
            if "Heddle-Next-Fromid" not in page.headers:
                return
            parameters = {**parameters, "fromid": unquote(page.headers["Heddle-Next-Fromid"])}

    def _caller(self) -> str:
        return self._transport.settings.user or str(self._transport.get("/v1/whoami")["name"])


def _id_of(job: Job | str) -> str:
    return job.id if isinstance(job, Job) else job


def _path(*parts: object) -> str:
    return "/".join([ROOT, *map(segment, parts)])


def _split_into_bodies(entities: Iterable[Mapping[str, Any]]) -> list[bytes]:
    """Packs the entities into as few requests as the limits of one write allow."""
    if isinstance(entities, Mapping):
        raise TypeError("entities: it takes a list of entities, not one dict")
    wrapper, now_ms = b'{"entities":[%s]}', int(time.time() * 1000)
    bytes_max = BODY_BYTES_MAX - len(wrapper)
    batches: list[list[bytes]] = [[]]
    batch_bytes = batch_points = 0
    for entity in entities:
        # The server would give such an event a new time in each try, and so add it twice.
        events = [
            {**it, "timestamp": it.get("timestamp") or now_ms} for it in entity.get("events", ())
        ]
        encoded = encode_json({**entity, "events": events})
        size = len(encoded) + 1
        points = sum(len(metric.get("values", ())) for metric in entity.get("metrics", ()))
        if size > bytes_max or points > POINTS_PER_WRITE_MAX:
            raise ValueError(
                f"the entity {entity.get('id')!r} has {size:,} bytes and {points:,} points, but "
                f"one write takes at most {bytes_max:,} and {POINTS_PER_WRITE_MAX:,}"
            )
        if batch_bytes + size > bytes_max or batch_points + points > POINTS_PER_WRITE_MAX:
            batches.append([])
            batch_bytes = batch_points = 0
        batches[-1].append(encoded)
        batch_bytes, batch_points = batch_bytes + size, batch_points + points
    return [wrapper % b",".join(batch) for batch in batches]
