"""Finds the cluster and the caller's identity as the command line does.

An argument overrides a `HEDDLE_*` variable, which overrides the configuration file.
"""

import os
import pwd
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

StrPath = str | os.PathLike[str]

DEFAULT_SERVER = "http://127.0.0.1:8088"


class Server(NamedTuple):
    host: str
    port: int
    is_secure: bool

    @classmethod
    def parse(cls, url: str) -> "Server":
        text = url.strip().rstrip("/")
        try:
            parts = urlsplit(text if "://" in text else f"//{text}")
            if parts.scheme not in ("", "http", "https"):
                raise ValueError("the scheme must be http or https")
            if parts.path or re.search("[?#@]", text):
                raise ValueError("it cannot have a path or a user")
            if not parts.hostname or not re.fullmatch(r"[\w.:-]+", parts.hostname, re.ASCII):
                raise ValueError("the host must be a name or an IP address")
            default_port = {"http": 80, "https": 443}.get(parts.scheme)
            port = default_port if parts.port is None else parts.port
            if not port:
                raise ValueError("it needs a port from 1 to 65535")
        except ValueError as error:
            raise ValueError(f"{url!r} is not a URL like {DEFAULT_SERVER}: {error}") from None
        return cls(parts.hostname, port, parts.scheme == "https")

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{'https' if self.is_secure else 'http'}://{self.authority}"


@dataclass(frozen=True)
class Settings:
    servers: tuple[Server, ...]
    # None if the token identifies the caller.
    user: str | None
    # None unless a server uses TLS, so that the token is never sent in the clear.
    token: str | None = field(repr=False)
    ca: Path | None


def find_settings(
    server: str | Sequence[str] | None,
    user: str | None,
    token: str | None,
    token_file: StrPath | None,
    ca: StrPath | None,
    config: StrPath | None,
) -> Settings:
    config = config or os.environ.get("HEDDLE_CONFIG")
    keys = _read_config(Path(config)) if config else {}

    def choose(key: str, argument: Any) -> Any:
        if argument is not None:
            return argument
        return os.environ.get(f"HEDDLE_{key.upper()}") or keys.get(key)

    chosen = choose("server", server)
    servers = _parse_servers(DEFAULT_SERVER if chosen is None else chosen)
    # A task is told of all the servers, so it can start while the first one is down.
    if server is None and (listed := os.environ.get("HEDDLE_SERVERS")):
        everyone = _parse_servers(listed)
        servers += everyone if servers[0] in everyone else []

    if token is None or token_file is not None:
        token_file = choose("token_file", token_file)
        token = _read_token(Path(token_file)) if token_file else choose("token", None)
    if token is not None:
        token = token.strip()
        if not re.fullmatch("[!-~]+", token):
            raise ValueError("the token is not one word, as `heddle admin token issue` prints it")
    if not any(it.is_secure for it in servers):
        token = None

    user, ca = choose("user", user), choose("ca", ca)
    return Settings(
        servers=tuple(dict.fromkeys(servers)),
        user=user or (None if token else _login_name()),
        token=token,
        ca=Path(ca).absolute() if ca else None,
    )


def _parse_servers(urls: str | Sequence[str]) -> list[Server]:
    joined = urls if isinstance(urls, str) else ",".join(urls)
    return [Server.parse(url) for url in joined.split(",")]


def _read_config(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read the configuration file {path}: {error}") from None
    keys = {key.replace("-", "_"): value for key, value in table.items()}
    for key in "server", "user", "token", "token_file", "ca":
        value = keys.get(key, "")
        words = value if key == "server" and isinstance(value, list) else [value]
        if not all(isinstance(word, str) for word in words):
            raise ValueError(f"in the configuration file {path}: {key} must be a string")
    return keys


def _read_token(path: Path) -> str:
    try:
        return path.read_text("utf-8")
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read the token in {path}: {error}") from None


def _login_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())
