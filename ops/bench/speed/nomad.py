"""Three Nomad servers and a client that runs processes with `raw_exec`."""

import json
from pathlib import Path
from typing import Any

from downloads import Download, from_conda
from sandbox import Daemons

from .system import NODE, SLOTS, ReplicatedSystem, call, server_name

VERSION = "1.11.3"
NOMAD = Download(f"nomad-{VERSION}", lambda home: from_conda(home, f"nomad={VERSION}"))
SLOT_MHZ = 100
# By default Nomad would look for Consul and for updates.
OFFLINE_CONFIG = {
    "bind_addr": "127.0.0.1",
    "disable_update_check": True,
    "consul": {"auto_advertise": False, "server_auto_join": False, "client_auto_join": False},
}
CLIENT = {
    "enabled": True,
    "network_interface": "lo",
    "cpu_total_compute": SLOTS * SLOT_MHZ,
    "options": {
        # The other fingerprinters would query cloud providers' metadata addresses.
        "fingerprint.allowlist": "arch,cpu,host,memory,network,nomad,signal,storage",
        "driver.allowlist": "raw_exec",
    },
}


def ports(number: int) -> dict[str, int]:
    return {name: 4646 + 10 * number + it for it, name in enumerate(["http", "rpc", "serf"])}


def addresses(kind: str) -> list[str]:
    return [f"127.0.0.1:{ports(number)[kind]}" for number in range(3)]


def job(name: str, script: str, tasks: int, memory_mb: int) -> object:
    task = {
        "Name": "task",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sh", "args": ["-c", script]},
        "Resources": {"CPU": SLOT_MHZ, "MemoryMB": memory_mb},
    }
    group = {"Name": "tasks", "Count": tasks, "Tasks": [task]}
    return {"Job": {"ID": name, "Type": "batch", "TaskGroups": [group]}}


class Nomad(ReplicatedSystem):
    starts_per_round, tasks_per_job, outage_samples = 10, 64, 5

    def __init__(self, folder: Path) -> None:
        self.daemons = Daemons(folder)
        self.urls = [f"http://{it}" for it in addresses("http")]
        self.entry_url = self.last_job = ""

    def start(self) -> None:
        for number in range(len(self.urls)):
            self.start_server(number)
        self.entry_url = self.urls[self.wait_for_leader() - 1]
        plugin = {"raw_exec": {"config": {"enabled": True}}}
        client = {**CLIENT, "servers": addresses("rpc")}
        self.start_agent(NODE, len(self.urls), {"client": client, "plugin": plugin})

        def is_ready() -> bool:
            return any(it["Status"] == "ready" for it in call("GET", f"{self.entry_url}/v1/nodes"))

        self.daemons.until("the node is up", is_ready)

    def start_server(self, number: int) -> None:
        join = {"retry_join": addresses("serf"), "retry_interval": "1s"}
        role = {"enabled": True, "bootstrap_expect": len(self.urls), "server_join": join}
        self.start_agent(server_name(number), number, {"server": role})

    def start_agent(self, name: str, number: int, role: dict[str, object]) -> None:
        folder = self.daemons.folder
        own = {"name": name, "data_dir": str(folder / name), "ports": ports(number)}
        advertise = {kind: f"127.0.0.1:{port}" for kind, port in ports(number).items()}
        (folder / f"{name}.json").write_text(
            json.dumps({**OFFLINE_CONFIG, **own, "advertise": advertise, **role})
        )
        self.daemons.start(name, [str(NOMAD.home / "bin/nomad"), "agent", f"-config={name}.json"])

    def raft(self, url: str) -> Any:
        return call("GET", f"{url}/v1/agent/self")["stats"]["raft"]

    def leader(self) -> int | None:
        leader, *others = {call("GET", f"{url}/v1/status/leader") for url in self.urls}
        voters = all(self.raft(url)["num_peers"] == "2" for url in self.urls)
        return addresses("rpc").index(leader) if leader and voters and not others else None

    def term_sum(self) -> int:
        return int(self.raft(self.entry_url)["term"])

    def hand_over(self, leader: int, successor: int) -> None:
        route = "v1/operator/raft/transfer-leadership"
        call("PUT", f"{self.urls[successor]}/{route}?address={addresses('rpc')[successor]}")

    def unschedulable_job(self) -> tuple[str, object]:
        return "/v1/jobs", job("job-{n}", "true", 1, 1_000_000)

    def run(self, script: str, tasks: int) -> None:
        self.last_job = f"job-{next(self.job_numbers)}"
        call("POST", f"{self.entry_url}/v1/jobs", job(self.last_job, script, tasks, 128))

    def until_idle(self) -> None:
        url = f"{self.entry_url}/v1/job/{self.last_job}"
        self.daemons.until("the job ends", lambda: call("GET", url)["Status"] == "dead")
