"""Sends a request to one server after another until one answers.

Callers send only requests that are safe to repeat, with an idempotency key where that takes one.
"""

import json
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from email.message import Message
from http.client import HTTPException, HTTPResponse, IncompleteRead
from typing import Any
from urllib.parse import quote, urlencode

from .connection import Connection
from .errors import ApiError, HeddleError, UnreachableError
from .models import Json
from .servers import Servers
from .settings import Server, Settings

BODY_BYTES_MAX = 1 << 20
CHUNK_BYTES = 1 << 20
PAGE_ITEMS = 1000
PAUSE_BETWEEN_ROUNDS_SECONDS = 0.1

# The timeline's routes answer in YARN's format, which has Heddle's code but no remedy.
TIMELINE_REMEDIES = {
    "entity_full": "Spread the data over more entities.",
    "forbidden": "Ask someone who may, or the admin, to do it.",
    "invalid_request": "Correct the value and send the request again.",
    "malformed_request": "Correct the value and send the request again.",
    "quota_exceeded": "Free some room with `heddle timeline delete ID`, or ask the admin for more.",
    "shard_unavailable": "`heddle admin shards` shows which servers are down.",
    "unknown_application": "Check the id. History is kept only for a time.",
    "unknown_entity": "Check the type and the id. History is kept only for a time.",
}


@dataclass(frozen=True)
class StreamedBody:
    size: int
    # Called again for each try.
    read: Callable[[], Iterable[bytes]]


class Response:
    """A reply whose body is read with `chunks`, or else is already in `body`."""

    def __init__(self, reply: HTTPResponse, connection: Connection, servers: Servers) -> None:
        self._reply, self._servers = reply, servers
        self._connection: Connection | None = connection
        self.server, self.status, self.body = connection.server, reply.status, b""
        self.headers: Message = reply.headers

    def chunks(self) -> Iterator[bytes]:
        """Yields the body as it arrives."""
        with closing(self):
            try:
                while chunk := self._reply.read1(CHUNK_BYTES):
                    yield chunk
                if self._reply.length:
                    raise IncompleteRead(b"", self._reply.length)
            except (OSError, HTTPException) as error:
                self._servers.mark_failed(self.server)
                raise UnreachableError(f"the reply of {self.server} broke off: {error}") from error
            if self._connection and not self._reply.will_close and self.status < 400:
                self._servers.release(self._connection)
                self._connection = None

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except ValueError:
            raise self._foreign_reply() from None

    def error(self) -> HeddleError:
        try:
            problem = json.loads(self.body)
            if "RemoteException" not in problem:
                return ApiError(self.status, problem["code"], problem["detail"], problem["remedy"])
            code, detail = self.headers["Heddle-Code"], problem["RemoteException"]["message"]
            return ApiError(self.status, code, detail, TIMELINE_REMEDIES.get(code, ""))
        except (ValueError, KeyError, TypeError):
            return self._foreign_reply()

    def close(self) -> None:
        self._reply.close()
        if self._connection:
            self._connection.close()

    def _foreign_reply(self) -> HeddleError:
        shown = f"{self.status} {self.body[:200].decode(errors='replace')!r}"
        return UnreachableError(f"the reply of {self.server} is not Heddle's: {shown}")


@dataclass(frozen=True)
class Transport:
    settings: Settings
    servers: Servers
    # How long a request is retried after its first failure, in seconds.
    retry_timeout: float
    # The same for callers that wait for a job, which can afford to sit out an outage.
    outage_timeout: float

    def for_waiting(self, seconds_left: float = float("inf")) -> "Transport":
        return replace(self, retry_timeout=min(self.outage_timeout, seconds_left))

    def get(self, path: str, **query: object) -> Any:
        return self.send("GET", path, query).json()

    def post(self, path: str, body: Json, headers: Mapping[str, str] | None = None) -> Any:
        return self.send("POST", path, body=encode_json(body), headers=headers).json()

    def items(self, path: str, **query: object) -> Iterator[Json]:
        """Yields the items of a list, page after page."""
        query = {"limit": PAGE_ITEMS, **query}
        while True:
            page = self.get(path, **query)
            yield from page["items"]
            if page.get("next") is None:
                return
            query["cursor"] = page["next"]

    def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        body: bytes | StreamedBody | None = None,
        headers: Mapping[str, str] | None = None,
        stream: bool = False,
    ) -> Response:
        """Returns a successful reply. With `stream`, the caller reads or closes it."""
        target = self._target(path, query or {})
        failures, deadline = 0, None
        while True:
            server = self.servers.known[0]
            failure: HeddleError
            try:
                response = self._exchange(method, target, body, dict(headers or {}), server)
                if not stream or response.status >= 300:
                    response.body = b"".join(response.chunks())
            except (OSError, HTTPException) as error:
                failure = UnreachableError(_describe_failure(server, error))
                failure.__cause__ = error
            except UnreachableError as error:
                failure = error
            else:
                if response.status < 300:
                    return response
                failure = response.error()
                # A load balancer answers 502 or 504 for a server that has died.
                is_from_balancer = response.status in (502, 504) and not isinstance(
                    failure, ApiError
                )
                if response.status != 503 and not is_from_balancer:
                    raise failure

            self.servers.mark_failed(server)
            failures += 1
            deadline = deadline or time.monotonic() + self.retry_timeout
            is_late = time.monotonic() >= deadline
            # A server that answers 503 has already waited for an election. A failed connection may
            # concern only one server, so the others are still tried.
            if is_late and isinstance(failure, ApiError):
                raise failure
            if failures % len(self.servers.known) == 0:
                if is_late or not self.servers.was_reached:
                    raise failure
                time.sleep(PAUSE_BETWEEN_ROUNDS_SECONDS)

    def _exchange(
        self,
        method: str,
        target: str,
        body: bytes | StreamedBody | None,
        headers: dict[str, str],
        server: Server,
    ) -> Response:
        if self.settings.token and server.is_secure:
            headers.setdefault("Authorization", f"Bearer {self.settings.token}")
        chunks: Iterable[bytes] = ()
        if isinstance(body, bytes):
            chunks = [body]
            headers |= {"Content-Length": str(len(body)), "Content-Type": "application/json"}
        elif body:
            chunks, headers["Content-Length"] = body.read(), str(body.size)
        connection = self.servers.connect(server)
        try:
            reply = connection.exchange(method, target, headers, chunks)
        except BaseException:
            connection.close()
            raise
        self.servers.update_from_headers(reply.headers)
        return Response(reply, connection, self.servers)

    def _target(self, path: str, query: Mapping[str, object]) -> str:
        pairs = {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in {**query, "user.name": self.settings.user}.items()
            if value is not None
        }
        return f"{path}?{urlencode(pairs, quote_via=quote)}".rstrip("?")


def encode_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def segment(name: object) -> str:
    """Escapes one part of a path."""
    return quote(str(name), safe="")


def _describe_failure(server: Server, error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"the certificate of {server} is not trusted: {error.verify_message}. "
            "Set HEDDLE_CA to the cluster's ca.crt, and use a host that the certificate names."
        )
    return f"no server answers. The last was {server}: {error}. Check HEDDLE_SERVER."
