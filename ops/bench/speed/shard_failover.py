"""The outage of the timeline after the leader of a shard is killed."""

import itertools
from functools import partial
from pathlib import Path

from .heddle import Heddle
from .metrics import Metric
from .outage import longest_gap_ms
from .system import server_name
from .workloads import Samples, followers_first

# The client writes to these in turn, so that it misses no shard.
APPLICATIONS = 16


def run(folder: Path, binary: Path) -> Samples:
    heddle = Heddle(folder, binary)
    try:
        heddle.start_servers()
        path, job = heddle.unschedulable_job()
        jobs = f"{heddle.entry_url}{path}?user.name=ana"
        ids = [heddle.call("POST", jobs, job)["id"] for _ in range(APPLICATIONS)]
        applications = itertools.cycle(ids)

        def write_to(url: str) -> None:
            entities = {"entities": [{"type": "T", "id": "x"}]}
            route = f"ws/v2/timeline/entities?appid={next(applications)}&user.name=ana"
            heddle.call("PUT", f"{url}/{route}", entities)

        write_to(heddle.entry_url)
        for _ in range(heddle.outage_samples):
            status = heddle.call("GET", f"{heddle.urls[heddle.wait_for_leader()]}/v1/status")
            leader = status["shards"][0]["leader"] - 1
            kill = partial(heddle.daemons.kill, server_name(leader))
            urls = followers_first(heddle, leader)
            yield Metric.SHARD_FAILOVER, longest_gap_ms(heddle, urls, kill, write_to)
            heddle.start_server(leader)
    finally:
        heddle.stop()
