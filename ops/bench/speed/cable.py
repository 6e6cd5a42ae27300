"""The outage after the leader's cable is cut, with each server in its own network namespace."""

import subprocess
from functools import partial
from pathlib import Path

from .heddle import Heddle
from .metrics import Metric
from .outage import longest_gap_ms
from .workloads import Samples, followers_first

# RFC 2544 reserves this subnet for network tests. It exists only inside the sandbox.
SUBNET = "198.18.0"
BRIDGE = "hub"


def ip(arguments: str, *prefix: str) -> None:
    subprocess.run([*prefix, "ip", *arguments.split()], check=True)


class CabledHeddle(Heddle):
    def __init__(self, folder: Path, binary: Path) -> None:
        super().__init__(folder, binary, server_flags=["--insecure"])
        self.urls = [f"http://{SUBNET}.{number + 1}:8181" for number in range(len(self.urls))]
        ip(f"link add {BRIDGE} up address 02:00:00:00:00:fe type bridge")
        ip(f"address add {SUBNET}.254/24 dev {BRIDGE}")
        for number in range(len(self.urls)):
            namespace = folder / f"namespace-{number}"
            namespace.touch()
            subprocess.run(["unshare", f"--net={namespace}", "true"], check=True)
            ip(f"link add port{number} up master {BRIDGE} type veth peer eth0 netns {namespace}")
            for step in f"address add {SUBNET}.{number + 1}/24 dev eth0", "link set eth0 up":
                ip(step, *self.server_prefix(number))
            ip("link set lo up", *self.server_prefix(number))

    def server_prefix(self, number: int) -> list[str]:
        return ["nsenter", f"--net={self.daemons.folder / f'namespace-{number}'}"]

    def stop(self) -> None:
        super().stop()
        ip(f"link delete {BRIDGE}")


def run(folder: Path, binary: Path) -> Samples:
    """A port that leaves the bridge drops all packets, and tells nobody."""
    heddle = CabledHeddle(folder, binary)
    try:
        heddle.start_servers()
        for _ in range(heddle.freeze_samples):
            leader = heddle.wait_for_leader()
            cut = partial(ip, f"link set port{leader} nomaster")
            urls = followers_first(heddle, leader)[:-1]
            yield Metric.CUT_CABLE, longest_gap_ms(heddle, urls, cut)
            ip(f"link set port{leader} master {BRIDGE}")
    finally:
        heddle.stop()
