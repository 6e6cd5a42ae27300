"""The entry point for submitting and finding jobs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from . import units
from .files.uploads import DigestCache
from .job import Job
from .models import Status
from .options import JobOptions, as_list, command_words, job_fields
from .servers import Servers
from .settings import StrPath, find_settings
from .submission import submit
from .timeline import Timeline
from .transport import Transport
from .units import Duration

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Client:
    """A cluster, as one user sees it. Threads may share a client.

    An argument that is left out comes from its variable, such as `HEDDLE_SERVER`, or else from the
    TOML file that `config` or `HEDDLE_CONFIG` names.

    A request that fails is tried on the other servers for `retry_timeout`. Waiting for a job,
    following its logs and an `Executor`'s futures keep trying for `outage_timeout`.
    """

    def __init__(
        self,
        server: str | Sequence[str] | None = None,
        *,
        user: str | None = None,
        token: str | None = None,
        token_file: StrPath | None = None,
        ca: StrPath | None = None,
        config: StrPath | None = None,
        retry_timeout: Duration = 30,
        outage_timeout: Duration = 600,
    ) -> None:
        settings = find_settings(server, user, token, token_file, ca, config)
        timeouts = units.seconds(retry_timeout), units.seconds(outage_timeout)
        self._transport = Transport(settings, Servers(settings), *timeouts)
        self._digests: DigestCache = {}
        self.timeline = Timeline(self._transport)

    def run(
        self,
        command: Sequence[StrPath],
        *,
        idempotency_key: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Uploads the job's files, submits it, and returns without waiting for it to start.

        The job is submitted once, however often the request has to be sent. To extend that to a
        program that is started again, give the same `idempotency_key` within 24 hours.
        """
        request = job_fields(options, JobOptions.__annotations__)
        request["command"] = command_words(command)
        return submit(self._transport, request, self._digests, idempotency_key)

    def job(self, id: str) -> Job:
        """Returns the job with this whole id. Raises `ApiError` if there is none."""
        job = Job(self._transport, id)
        job.status()
        return job

    def jobs(
        self,
        *,
        user: str | None = None,
        queue: str | None = None,
        state: str | Iterable[str] | None = None,
        final_status: str | None = None,
        result: str | None = None,
        tag: str | None = None,
        search: str | None = None,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        finished_since: datetime | Duration | None = None,
        finished_until: datetime | Duration | None = None,
    ) -> Iterator[Status]:
        """Yields the matching applications, newest first, and fetches pages as they are needed.

        A time is a `datetime`, or a duration before now. `result` is like `final_status`, but
        "FAILED" also matches a timeout. `search` matches a part of the name.
        """
        times = {
            "since": since,
            "until": until,
            "finished_since": finished_since,
            "finished_until": finished_until,
        }
        items = self._transport.items(
            "/v1/applications",
            user=user,
            queue=queue,
            state=",".join(as_list(state)) or None,
            final_status=final_status,
            result=result,
            tag=tag,
            search=search,
            **{name: units.timestamp_ms(time) for name, time in times.items() if time is not None},
        )
        return map(Status.from_json, items)

    def reserve_id(self) -> str:
        """Returns an id for the option `id`, for a job that must know it before it is submitted."""
        return str(self._transport.post("/v1/application-ids", {})["id"])

    def close(self) -> None:
        """Closes idle connections. The client and its jobs can still be used afterwards."""
        self._transport.servers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({','.join(map(str, self._transport.settings.servers))!r})"
