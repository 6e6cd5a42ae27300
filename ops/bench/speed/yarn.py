"""Two ResourceManagers on three ZooKeeper servers, and a NodeManager."""

import shlex
from pathlib import Path
from typing import Any

from hadoop import PORTS, SERVER, Hadoop
from http_client import is_listening

from .system import NODE, SLOTS, ReplicatedSystem, call, server_name

MANAGER = "yarn.resourcemanager"
ZOOKEEPERS = [2181, 2182, 2183]
SETTINGS = {
    f"{MANAGER}.ha.enabled": "true",
    f"{MANAGER}.ha.rm-ids": "rm0,rm1",
    f"{MANAGER}.ha.id": "${manager.id}",
    f"{MANAGER}.cluster-id": "bench",
    f"{MANAGER}.recovery.enabled": "true",
    f"{MANAGER}.store.class": f"{SERVER}.resourcemanager.recovery.ZKRMStateStore",
    f"{MANAGER}.zk-address": ",".join(f"localhost:{port}" for port in ZOOKEEPERS),
    **{
        f"{name}.rm{number}": f"localhost:{port + 1000 * number}"
        for name, port in PORTS.items()
        for number in range(2)
        if name.startswith(MANAGER)
    },
    # The extra slot is for the master of the short tasks.
    "yarn.nodemanager.resource.memory-mb": (SLOTS + 1) * 1024,
    "yarn.nodemanager.resource.cpu-vcores": SLOTS + 1,
    "yarn.nodemanager.vmem-check-enabled": "false",
}
QUEUES = Path(__file__).with_name("capacity-scheduler.xml")


class Yarn(ReplicatedSystem):
    starts_per_round, tasks_per_job, outage_samples = 7, 64, 3

    def __init__(self, folder: Path) -> None:
        self.daemons = self.hadoop = Hadoop(folder, "capacity", QUEUES, SETTINGS, java_flags=())
        self.urls = ["http://localhost:8088", "http://localhost:9088"]
        self.entry_url, self.last_job = self.urls[0], ""

    def start(self) -> None:
        for number in range(len(ZOOKEEPERS)):
            self.start_zookeeper(number)
        self.daemons.until("ZooKeeper is up", lambda: all(map(is_listening, ZOOKEEPERS)))
        for number in range(len(self.urls)):
            self.start_server(number)
        self.wait_for_leader()
        self.daemons.start(NODE, self.java(0, f"{SERVER}.nodemanager.NodeManager"))
        self.daemons.until("the node is up", lambda: self.metrics()["activeNodes"])

    def start_zookeeper(self, number: int) -> None:
        data = self.daemons.folder / f"zookeeper-{number}"
        data.mkdir()
        (data / "myid").write_text(f"{number + 1}\n")
        peers = [f"server.{it + 1}=127.0.0.1:{2888 + it}:{3888 + it}" for it in range(3)]
        port = [f"clientPort={ZOOKEEPERS[number]}", "clientPortAddress=127.0.0.1"]
        # These are the values in ZooKeeper's sample configuration.
        timing = ["tickTime=2000", "initLimit=10", "syncLimit=5"]
        lines = [f"dataDir={data}", "admin.enableServer=false", *port, *timing, *peers]
        (data / "zoo.cfg").write_text("\n".join(lines))
        main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
        self.daemons.start(data.name, [*self.hadoop.java, main, str(data / "zoo.cfg")])

    def start_server(self, number: int) -> None:
        main = f"{SERVER}.resourcemanager.ResourceManager"
        self.daemons.start(server_name(number), self.java(number, main))

    def java(self, manager: int, main: str) -> list[str]:
        return [*self.hadoop.java, f"-Dmanager.id=rm{manager}", main]

    def leader(self) -> int | None:
        views = [call("GET", f"{url}/ws/v1/cluster/info")["clusterInfo"] for url in self.urls]
        states = [view["haState"] for view in views]
        if sorted(states) != ["ACTIVE", "STANDBY"]:
            return None
        self.entry_url = self.urls[states.index("ACTIVE")]
        return states.index("ACTIVE")

    def term_sum(self) -> None:
        return None

    def hand_over(self, leader: int, successor: int) -> None:
        """With automatic failover, a handover means stopping the active ResourceManager."""
        self.daemons.terminate(server_name(leader))

    def unschedulable_job(self) -> tuple[str, object]:
        """The job waits because the node is stopped. Its id is made up, to save YARN a request."""
        return "/ws/v1/cluster/apps?user.name=root", self.application("{n}", "true")

    def application(self, number: str, command: str) -> dict[str, object]:
        return {
            "application-id": f"application_1_{number}",
            "max-app-attempts": 1,
            "resource": {"memory": 1024, "vCores": 1},
            "am-container-spec": {"commands": {"command": command}},
        }

    def run(self, script: str, tasks: int) -> None:
        """A single task runs as the application's master, which is YARN's quickest way."""
        master = [*self.java(0, "Tasks"), script, str(tasks)]
        command = shlex.join(["/bin/sh", "-c", script] if tasks == 1 else master)
        application = self.application(f"{next(self.job_numbers):04}", command)
        self.last_job = str(application["application-id"])
        call("POST", f"{self.entry_url}/ws/v1/cluster/apps?user.name=root", application)

    def until_idle(self) -> None:
        url = f"{self.entry_url}/ws/v1/cluster/apps/{self.last_job}/state"
        ends = "FINISHED", "FAILED"
        self.daemons.until("the job ends", lambda: call("GET", url)["state"] in ends)

    def until_stored(self) -> None:
        url = f"{self.entry_url}/ws/v1/cluster/appstatistics?states=NEW,NEW_SAVING"

        def all_are_stored() -> bool:
            return not any(it["count"] for it in call("GET", url)["appStatInfo"]["statItem"])

        self.daemons.until("all jobs are stored", all_are_stored, pause=0.05)

    def metrics(self) -> Any:
        return call("GET", f"{self.entry_url}/ws/v1/cluster/metrics")["clusterMetrics"]
