"""What a service's waiting instances cost: in memory, and in the time to restart another."""

import os
import signal
import time

from . import processes
from .heddle import Setup
from .metrics import Metric
from .recovery import recording_component, wait_for_instance
from .system import NODE, call, server_name
from .workloads import Samples

INSTANCES_PER_TENTH = 1000
MORE_SERVICES = 20
RESTARTS = 30


def run(setup: Setup) -> Samples:
    count = INSTANCES_PER_TENTH * setup.tenths
    with setup.cluster() as heddle:
        # The node has room for one instance, and the others wait.
        heddle.start_agent(NODE, vcores=1)
        starts = heddle.daemons.folder / "starts"
        component = recording_component(starts) | {"number_of_containers": count}
        # Restarts that follow each other quickly would otherwise be delayed.
        component["configuration"] = {
            "properties": {"yarn.service.container-failure.retry-interval-ms": 0}
        }

        def create(name: str) -> None:
            spec = {"name": name, "version": "1", "components": [component]}
            call("POST", f"{heddle.entry_url}/v1/services?user.name=root", spec)

        def until_waiting(services: int) -> None:
            url = f"{heddle.entry_url}/v1/queues/root"
            heddle.daemons.until(
                "every instance has asked for room",
                lambda: call("GET", url)["demand"]["vcores"] >= services * count - 1,
            )

        create("probe")
        until_waiting(1)
        registry = f"{heddle.entry_url}/v1/registry/root/probe"
        instance = wait_for_instance(heddle, registry, starts, 0)
        for restart in range(1, RESTARTS + 1):
            killed_at_ns = time.time_ns()
            os.kill(instance.pid, signal.SIGKILL)
            instance = wait_for_instance(heddle, registry, starts, restart)
            yield Metric.CROWDED_RESTART, (instance.started_at_ns - killed_at_ns) / 1e6

        leader = heddle.daemons.running[server_name(heddle.wait_for_leader())].pid
        before_mb = processes.private_mb(leader)
        for number in range(MORE_SERVICES):
            create(f"waiting-{number}")
        until_waiting(1 + MORE_SERVICES)
        growth_mb = processes.private_mb(leader) - before_mb
        yield Metric.INSTANCE_BYTES, growth_mb * 2**20 / (MORE_SERVICES * count)
