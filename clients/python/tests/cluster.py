"""Real daemons for the tests, on a loopback address of their own."""

import json
import os
import random
import subprocess
import time
from pathlib import Path

import heddle

PACKAGE = Path(__file__).resolve().parents[1]
REPOSITORY = PACKAGE.parents[1]
BINARY = os.environ.get("HEDDLE_BINARY") or str(REPOSITORY / "target/debug/heddle")
# Only a failing test waits this long.
PATIENCE = 60


def until(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"it never happened that {what}"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def read_pid(file):
    return int(until(f"{file} has a pid", lambda: file.exists() and file.read_text()))


def cli(*arguments):
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Cluster:
    def __init__(self, folder, servers=1, secure=False, server_flags=(), agent_flags=()):
        self.folder, self.daemons, self.flags = folder, {}, []
        self.host = f"127.{random.randint(100, 199)}.{random.randint(0, 255)}.1"
        scheme = "https" if secure else "http"
        self.urls = [f"{scheme}://{self.host}:{8081 + number}" for number in range(servers)]
        self.server_flags, self.agent_flags = [*server_flags], [*agent_flags]
        self.secrets = folder / "secrets"
        if secure:
            hosts = f"--hosts={self.host}", f"--agents=n1={self.host}"
            cli("admin", "secrets", "init", self.secrets, *hosts)
            self.server_flags += ["--secrets=secrets/server"]
            self.agent_flags += ["--secrets=secrets/agents/n1", "--run-as-agent"]
            self.flags = [f"--ca={self.secrets}/ca.crt", f"--token-file={self.secrets}/admin.token"]

    def __enter__(self):
        try:
            for url in self.urls:
                self.start_server(url)
            self.wait_until_healthy()
            self.start_agent()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        # SIGTERM makes the agent stop its containers.
        for name, daemon in reversed(self.daemons.items()):
            daemon.terminate() if name == "n1" else daemon.kill()
            daemon.wait(PATIENCE)

    def start_server(self, url):
        id = self.urls.index(url) + 1
        peers = ",".join(f"{id}={url}" for id, url in enumerate(self.urls, 1))
        flags = f"--id={id}", f"--listen={url.partition('//')[2]}", f"--peers={peers}"
        self._start(url, f"server{id}", "server", *flags, "--shards=1", *self.server_flags)

    def start_agent(self):
        flags = "--name=n1", f"--listen={self.host}:8042", f"--server={','.join(self.urls)}"
        sizes = "--vcores=8", "--memory-mb=8192"
        self._start("n1", "n1", "agent", *flags, *sizes, "--stop-containers", *self.agent_flags)
        until("the node is up", lambda: "RUNNING" in self.cli("node", "list"))

    def _start(self, key, name, command, *flags):
        with (self.folder / f"{name}.log").open("ab") as log:
            self.daemons[key] = subprocess.Popen(
                [BINARY, command, f"--data-dir={name}", "--stop-with-parent", *flags],
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )

    def cli(self, *arguments):
        return cli(*arguments, f"--server={','.join(self.urls)}", *self.flags)

    def wait_until_healthy(self):
        """Returns the leader's URL."""
        status = json.loads(self.cli("admin", "status", "--json", f"--wait-for={PATIENCE}s"))
        return self.urls[status["leader"] - 1]

    def kill(self, key):
        self.daemons[key].kill()
        self.daemons[key].wait()

    def client(self, **settings):
        return heddle.Client(self.urls, **settings)
