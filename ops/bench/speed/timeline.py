"""The timeline's write rate and read latency, and the targets that they must meet."""

import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import median

from sandbox import REPOSITORY

from . import processes
from .heddle import Setup
from .metrics import Metric, grown_with_size
from .system import NODE
from .workloads import ROUNDS, Samples

ENTITIES_PER_TENTH = 200_000
READS = 2000

# The least rate of writes, as a multiple of the last release's.
WRITE_SPEEDUP_MIN = 2
UPPER_LIMITS = {Metric.ENTITY_P99: 5, Metric.PAGE_P99: 20, Metric.TIMELINE_PEAK: 600}


@cache
def last_release() -> Path:
    """Returns the last release's binary, which is built on the first call on a machine."""
    folder = subprocess.check_output([REPOSITORY / "ops/last-release.sh"], text=True)
    return Path(folder.strip()) / "bin/heddle"


def run(setup: Setup) -> Samples:
    """The two releases take turns, because a machine's speed drifts."""
    old = replace(setup, folder=setup.folder / "last-release", binary=last_release())
    for _ in range(ROUNDS):
        yield from run_round(setup, old)


def run_round(setup: Setup, old: Setup) -> Samples:
    with old.cluster() as heddle:
        heddle.start_agent(NODE)
        result = setup.load.timeline(heddle.urls, ENTITIES_PER_TENTH * setup.tenths, 1)
        yield Metric.LAST_RELEASE_WRITES, result["writes_per_second"]
    with setup.cluster() as heddle:
        heddle.start_agent(NODE)
        result = setup.load.timeline(heddle.urls, ENTITIES_PER_TENTH * setup.tenths, READS)
        yield Metric.TIMELINE_WRITES, result["writes_per_second"]
        yield Metric.ENTITY_MEDIAN, result["entity"]["median_ms"]
        yield Metric.ENTITY_P99, result["entity"]["p99_ms"]
        yield Metric.PAGE_MEDIAN, result["page"]["median_ms"]
        yield Metric.PAGE_P99, result["page"]["p99_ms"]
        yield Metric.TIMELINE_PEAK, max(map(processes.peak_resident_mb, heddle.server_pids()))


def missed_targets(tenth: dict[Metric, list[float]], full: dict[Metric, list[float]]) -> list[str]:
    """Checks the samples of the full size, if it was run. The growth check needs both sizes."""
    if Metric.TIMELINE_WRITES not in full:
        return []
    missed = [
        f"{metric.value} is not under {limit}"
        for metric, limit in UPPER_LIMITS.items()
        if median(full[metric]) >= limit
    ]
    speedup = median(full[Metric.TIMELINE_WRITES]) / median(full[Metric.LAST_RELEASE_WRITES])
    if speedup < WRITE_SPEEDUP_MIN:
        missed.append(f"writes are {speedup:.2f} times as fast as the last release's")
    return missed + grown_with_size([Metric.ENTITY_P99, Metric.PAGE_P99], tenth, full)
