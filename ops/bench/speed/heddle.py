"""Starts Heddle for every workload. The default is three servers and one agent."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from http_client import Credentials
from sandbox import Daemons

from .load import Load
from .system import NODE, SLOTS, ReplicatedSystem, call, server_name


def agent_host(number: int) -> str:
    """Each agent has an address of its own, since frameworks tell nodes apart by their hosts."""
    return f"127.0.0.{2 + number}"


class Heddle(ReplicatedSystem):
    starts_per_round, tasks_per_job, outage_samples = 70, 4000, 10
    freeze_samples = 10

    def __init__(
        self,
        folder: Path,
        binary: Path,
        servers: int = 3,
        server_flags: Sequence[str] = (),
        secrets: Path | None = None,
    ) -> None:
        """`secrets` is a folder from `heddle admin secrets init`, and makes the cluster secure."""
        self.daemons, self.binary, self.server_flags = Daemons(folder), str(binary), server_flags
        self.secrets, scheme = secrets, "https" if secrets else "http"
        self.admin: Credentials | None = None
        if secrets:
            token = (secrets / "admin.token").read_text().strip()
            self.admin = Credentials(secrets / "ca.crt", token)
        self.urls = [f"{scheme}://127.0.0.1:{8181 + number}" for number in range(servers)]
        self.agents: list[str] = []
        # `entry_url` is a follower's URL, unless the cluster has only one server.
        self.entry_url = self.last_job = ""

    def start(self) -> None:
        self.start_servers()
        self.start_agent(NODE)

    def call(self, method: str, url: str, body: object = None) -> Any:
        return call(method, url, body, self.admin)

    def start_agent(
        self, name: str, vcores: int = SLOTS, memory_mb: int = 8192, flags: Sequence[str] = ()
    ) -> None:
        if name not in self.agents:
            self.agents.append(name)
        flags = [*flags, f"--name={name}", f"--data-dir={name}", f"--server={','.join(self.urls)}"]
        flags += [f"--listen={agent_host(self.agents.index(name))}:8042", "--stop-containers"]
        flags += [f"--vcores={vcores}", f"--memory-mb={memory_mb}"]
        flags += [f"--secrets={self.secrets}/agents/{name}"] if self.secrets else []
        self.daemons.start(name, [self.binary, "agent", *flags])
        self.daemons.until(
            f"{name} is up", lambda: self.metrics(0)['nodes{state="running"}'] == len(self.agents)
        )

    def stop(self) -> None:
        # SIGTERM makes an agent stop its containers, so none runs on into the next workload.
        try:
            for name in filter(self.daemons.running.__contains__, self.agents):
                self.daemons.terminate(name)
        finally:
            super().stop()

    def start_servers(self) -> None:
        for number in range(len(self.urls)):
            self.start_server(number)
        # Requests go through a follower, which is slower than calling the leader.
        self.entry_url = self.urls[self.wait_for_leader() - 1]

    def start_server(self, number: int) -> None:
        peers = ",".join(f"{number + 1}={url}" for number, url in enumerate(self.urls))
        listen = self.urls[number].partition("://")[2]
        flags = [f"--id={number + 1}", f"--listen={listen}", f"--data-dir={server_name(number)}"]
        flags += self.server_flags
        flags += [f"--secrets={self.secrets}/server"] if self.secrets else []
        command = [*self.server_prefix(number), self.binary, "server", f"--peers={peers}", *flags]
        self.daemons.start(server_name(number), command)

    def server_prefix(self, number: int) -> list[str]:
        """Returns the words that come before the server's command."""
        return []

    def server_pids(self) -> list[int]:
        names = map(server_name, range(len(self.urls)))
        return [self.daemons.running[name].pid for name in names]

    def leader(self) -> int | None:
        views = [self.call("GET", f"{url}/v1/status") for url in self.urls]
        leader, *others = {view["leader"] for view in views}
        is_healthy = not others and leader and not any(view["problems"] for view in views)
        return leader - 1 if is_healthy else None

    def term_sum(self) -> int:
        status = self.call("GET", f"{self.entry_url}/v1/status")
        control: int = self.call("GET", f"{self.entry_url}/v1/raft")["term"]
        return control + sum(int(shard["term"]) for shard in status["shards"])

    def hand_over(self, leader: int, successor: int) -> None:
        self.call(
            "POST", f"{self.urls[successor]}/v1/replicas/{successor + 1}/lead?user.name=root", {}
        )

    def unschedulable_job(self) -> tuple[str, object]:
        return "/v1/jobs", {"command": ["true"], "name": "job-{n}", "memory_mb": 1_000_000}

    def run(self, script: str, tasks: int, **job_fields: object) -> None:
        job = {"command": ["/bin/sh", "-c", script], "tasks": tasks, **job_fields}
        self.last_job = self.call("POST", f"{self.entry_url}/v1/jobs", job)["id"]

    def until_idle(self) -> None:
        self.until_ended("SUCCEEDED")

    def until_ended(self, final_status: str) -> None:
        url = f"{self.entry_url}/v1/applications/{self.last_job}?wait=30s"
        job: dict[str, object] = {}

        def has_ended() -> bool:
            job.update(self.call("GET", url))
            return job["final_status"] != "UNDEFINED"

        self.daemons.until("the job ends", has_ended)
        assert job["final_status"] == final_status, job

    def metrics(self, number: int) -> Counter[str]:
        lines = self.call("GET", f"{self.urls[number]}/metrics").splitlines()
        samples = (line.rpartition(" ") for line in lines if line.startswith("heddle_"))
        return Counter({name.removeprefix("heddle_"): int(float(it)) for name, _, it in samples})


@dataclass
class Setup:
    """The input of a workload that only Heddle runs. Such a workload starts its own clusters."""

    folder: Path
    binary: Path
    load: Load
    # The size, which is 10 at the full size.
    tenths: int
    clusters_started: int = 0

    @contextmanager
    def cluster(self, servers: int = 3, server_flags: Sequence[str] = ()) -> Iterator[Heddle]:
        """Runs servers in a new folder, with no agent yet."""
        self.clusters_started += 1
        folder = self.folder / f"cluster-{self.clusters_started}"
        heddle = Heddle(folder, self.binary, servers, server_flags)
        try:
            heddle.start_servers()
            yield heddle
        finally:
            heddle.stop()
