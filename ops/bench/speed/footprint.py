"""The memory of one agent and its keeper as they run containers.

The `idle` workload measures an idle agent, so only the idle PSS is measured here.
"""

from . import processes
from .heddle import Heddle, Setup
from .metrics import Metric
from .system import NODE, call
from .workloads import Samples

CONTAINERS = 200
# At the full size this is more than the number of ended containers whose logs an agent keeps, so
# the agent's memory has levelled off.
SHORT_TASKS_PER_TENTH = 2500
SHORT_TASKS_AT_ONCE = 8


def run(setup: Setup) -> Samples:
    with setup.cluster(servers=1) as heddle:
        heddle.start_agent(NODE, vcores=CONTAINERS, memory_mb=65536)
        heddle.run("true", 1)
        heddle.until_idle()
        node = call("GET", f"{heddle.entry_url}/v1/nodes/{NODE}")
        print(f"    isolation: {node['isolation']}", flush=True)
        # With no container running, the agent's only descendant is its keeper.
        pids = processes.process_tree(heddle.daemons.running[NODE].pid)
        yield Metric.IDLE_PSS, sum(map(processes.proportional_mb, pids))
        yield from measure_full(heddle, pids, Metric.FULL_PRIVATE, Metric.FULL_RSS, Metric.FULL_PSS)

        tasks = SHORT_TASKS_PER_TENTH * setup.tenths
        heddle.run("echo", tasks, vcores=CONTAINERS // SHORT_TASKS_AT_ONCE)
        heddle.until_idle()
        yield from measure_full(heddle, pids, Metric.AGED_PRIVATE, Metric.AGED_RSS, Metric.AGED_PSS)


def measure_full(
    heddle: Heddle, pids: list[int], private: Metric, resident: Metric, proportional: Metric
) -> Samples:
    """Fills the node with containers that write a log and then sleep, and measures `pids`."""
    heddle.run("seq 20000; exec sleep 1000", CONTAINERS)
    job = f"{heddle.entry_url}/v1/applications/{heddle.last_job}"

    def all_report_usage() -> bool:
        containers = call("GET", f"{job}/containers?limit={CONTAINERS}")["items"]
        usages = [container["usage"] for container in containers]
        return sum(1 for usage in usages if usage and usage["processes"]) == CONTAINERS

    heddle.daemons.until("all containers report their usage", all_report_usage)
    yield private, sum(map(processes.private_mb, pids))
    yield resident, sum(map(processes.resident_mb, pids))
    yield proportional, sum(map(processes.proportional_mb, pids))
    call("POST", f"{job}/kill", {})
    heddle.until_ended("KILLED")
