"""How soon a system service runs again after `kill -9`."""

import contextlib
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from .heddle import Heddle, Setup
from .metrics import Metric
from .system import call, server_name
from .workloads import Samples

NODE_TIMEOUT = "3s"


@dataclass
class Instance:
    started_at_ns: int
    pid: int
    node: str


def run(setup: Setup) -> Samples:
    """Takes one sample of each kind for each tenth of the size, each pair on a new cluster."""
    for _ in range(setup.tenths):
        with setup.cluster(server_flags=[f"--node-timeout={NODE_TIMEOUT}"]) as heddle:
            for node in "n1", "n2":
                heddle.start_agent(node)
            yield from kill_twice(heddle)


def recording_component(starts: Path) -> dict[str, object]:
    """A component whose instances each add a line to `starts` when they start."""
    starts.touch()
    return {
        "name": "main",
        "number_of_containers": 1,
        "launch_command": f"echo $(date +%s%N) $$ $CONTAINER_ID >> {starts}; exec sleep 1000",
        "resource": {"memory": 64},
    }


def kill_twice(heddle: Heddle) -> Samples:
    starts = heddle.daemons.folder / "starts"
    component = recording_component(starts)
    spec = {"name": "probe", "version": "1", "components": [component]}
    service = call("POST", f"{heddle.entry_url}/v1/system-services?user.name=root", spec)
    registry = f"{heddle.entry_url}/v1/registry/{service['user']}/{service['name']}"
    leader = server_name(heddle.wait_for_leader())

    first = wait_for_instance(heddle, registry, starts, 0)
    killed_at_ns = time.time_ns()
    os.kill(first.pid, signal.SIGKILL)
    second = wait_for_instance(heddle, registry, starts, 1)
    yield Metric.SERVICE_RESTART, (second.started_at_ns - killed_at_ns) / 1e6

    killed_at_ns = time.time_ns()
    heddle.daemons.kill(leader, second.node)
    # The keeper stops the instance when the agent dies, and may have been quicker.
    with contextlib.suppress(ProcessLookupError):
        os.kill(second.pid, signal.SIGKILL)
    third = wait_for_instance(heddle, registry, starts, 2)
    yield Metric.SERVICE_MOVE, (third.started_at_ns - killed_at_ns) / 1e6


def wait_for_instance(heddle: Heddle, registry: str, starts: Path, index: int) -> Instance:
    """Waits until line `index` of `starts` is written and its container is in the registry.

    An instance records its own start time, so the pauses between polls do not add to a sample.
    """
    heddle.daemons.until("the service starts", lambda: starts.read_text().count("\n") > index)
    started_at_ns, pid, container = starts.read_text().splitlines()[index].split()

    def nodes() -> list[str]:
        instances = call("GET", registry)["instances"]
        return [instance["node"] for instance in instances if instance["container"] == container]

    heddle.daemons.until(f"{container} is in the registry", nodes)
    return Instance(int(started_at_ns), int(pid), nodes()[0])
