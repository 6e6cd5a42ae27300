"""One HTTP connection, which notices when its server freezes.

A long poll looks the same as a frozen server. So whenever the socket has been silent for a second,
the connection asks the server's `/healthz` on a second socket, and gives up if that is silent too.
"""

import io
import select
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from http.client import HTTPResponse
from typing import Any, cast

from .settings import Server

CONNECT_TIMEOUT_SECONDS = 5
PROBE_INTERVAL_SECONDS = 1
PROBE_TIMEOUT_SECONDS = 2
# Even a healthy server may not be silent for longer.
SILENCE_SECONDS_MAX = 600


class Connection:
    def __init__(self, server: Server, tls: ssl.SSLContext | None, is_probe: bool = False) -> None:
        self.server, self._tls, self._is_probe = server, tls, is_probe
        timeout = PROBE_TIMEOUT_SECONDS if is_probe else CONNECT_TIMEOUT_SECONDS
        self._socket = socket.create_connection((server.host, server.port), timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self._socket = tls.wrap_socket(self._socket, server_hostname=server.host)
        self._socket.settimeout(PROBE_TIMEOUT_SECONDS if is_probe else PROBE_INTERVAL_SECONDS)

    def exchange(
        self, method: str, target: str, headers: Mapping[str, str], body: Iterable[bytes] = ()
    ) -> HTTPResponse:
        """Sends a request, and returns as soon as the response's headers have arrived."""
        lines = [f"{method} {target} HTTP/1.1", f"Host: {self.server.authority}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        is_cut_short = False
        try:
            self._send("\r\n".join([*lines, "", ""]).encode("ascii"))
            for chunk in body:
                self._send(chunk)
        except (ConnectionError, ssl.SSLEOFError):
            # A server that refuses an upload answers and hangs up without reading the rest.
            is_cut_short = True
        response = HTTPResponse(cast(socket.socket, self), method=method)
        response.begin()
        response.will_close |= is_cut_short
        return response

    def makefile(self, mode: str) -> io.BufferedReader:
        """The only method of a socket that `HTTPResponse` calls."""
        return io.BufferedReader(
            _Reader(lambda buffer: self._retry(self._socket.recv_into, buffer))
        )

    def is_reusable(self) -> bool:
        """An idle connection becomes readable when the server closes it."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return not poller.poll(0)

    def close(self) -> None:
        self._socket.close()

    def _send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._retry(self._socket.send, rest) :]

    def _retry(self, transfer: Callable[[memoryview], int], buffer: memoryview) -> int:
        deadline = time.monotonic() + SILENCE_SECONDS_MAX
        while True:
            try:
                return transfer(buffer)
            except TimeoutError:
                if self._is_probe or time.monotonic() > deadline:
                    raise
            with closing(Connection(self.server, self._tls, is_probe=True)) as probe:
                probe.exchange("GET", "/healthz", {}).close()


class _Reader(io.RawIOBase):
    def __init__(self, receive: Callable[[memoryview], int]) -> None:
        self._receive = receive

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._receive(buffer)
