"""The servers that a client knows of, their idle connections, and which one to try next."""

import os
import ssl
import threading
import time
import weakref
from contextlib import suppress
from email.message import Message

from .connection import Connection
from .settings import Server, Settings

IDLE_CONNECTIONS_MAX = 8

# What this process has learned, by the configured servers. With it, a new client can start after
# the only configured server has died.
_discovered: dict[tuple[Server, ...], list[Server]] = {}


class Servers:
    def __init__(self, settings: Settings) -> None:
        self._configured = settings.servers
        self._tls = _tls_context(settings) if any(it.is_secure for it in settings.servers) else None
        # The first is the one in use. A server that fails moves to the back.
        self.known = list(
            dict.fromkeys([*self._configured, *_discovered.get(self._configured, [])])
        )
        # False until a connection has been made. Until then, the address is probably wrong.
        self.was_reached = False
        self._clock_offset_ms = 0.0
        self._idle: list[Connection] = []
        self._lock, self._pid = threading.Lock(), os.getpid()
        weakref.finalize(self, _close_all, self._idle)

    def connect(self, server: Server) -> Connection:
        if self._pid != os.getpid():
            # After a fork, the parent still uses the connections, and may have held the lock.
            self._lock, self._pid = threading.Lock(), os.getpid()
            _close_all(self._idle)
        with self._lock:
            while self._idle:
                connection = self._idle.pop()
                if connection.server == server and connection.is_reusable():
                    return connection
                connection.close()
        connection = Connection(server, self._tls if server.is_secure else None)
        self.was_reached = True
        return connection

    def release(self, connection: Connection) -> None:
        if len(self._idle) < IDLE_CONNECTIONS_MAX:
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        with self._lock:
            _close_all(self._idle)

    def mark_failed(self, server: Server) -> None:
        """Switches to the next server, unless another thread has already done so."""
        with self._lock:
            if self.known[0] == server:
                self.known = [*self.known[1:], server]

    def update_from_headers(self, headers: Message) -> None:
        """Adds the servers that a reply names, and drops those that have left the cluster."""
        with suppress(ValueError):
            self._clock_offset_ms = int(headers.get("Heddle-Time", "")) - time.monotonic() * 1000
        try:
            named = [Server.parse(url) for url in headers.get("Heddle-Servers", "").split(",")]
        except ValueError:
            return
        named = [it for it in named if self._tls or not it.is_secure]
        with self._lock:
            # A configured server always stays, since it may be a load balancer.
            kept = [it for it in self.known if it in named or it in self._configured]
            self.known = list(dict.fromkeys(kept + named))
            _discovered[self._configured] = named

    def cluster_time_ms(self) -> float:
        """The cluster's clock, as of the last reply. This machine's wall clock may be wrong."""
        return time.monotonic() * 1000 + self._clock_offset_ms


def _tls_context(settings: Settings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if settings.ca is None:
        context.load_default_certs()
        return context
    try:
        context.load_verify_locations(settings.ca)
    except OSError as error:
        raise ValueError(f"cannot read the CA's certificates in {settings.ca}: {error}") from None
    return context


def _close_all(connections: list[Connection]) -> None:
    while connections:
        connections.pop().close()
