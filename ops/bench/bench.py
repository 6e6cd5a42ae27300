"""Benchmarks Heddle: beside Nomad, YARN and HyperQueue on the same workloads, and then alone."""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import hadoop
import sandbox
from frameworks import timings
from frameworks.heddle_site import JAR, HeddleSite
from frameworks.yarn_site import YarnSite
from speed import (
    cable,
    crowding,
    executor,
    files,
    following,
    footprint,
    hyperqueue,
    images,
    instances,
    nomad,
    recovery,
    scale,
    schedules,
    shard_failover,
    slow_syncs,
    steady,
    timeline,
    timeline_costs,
    usage,
    workloads,
)
from speed.chart import render_chart
from speed.heddle import Heddle, Setup
from speed.load import Load
from speed.metrics import Metric, Results
from speed.system import NODE, ReplicatedSystem, TaskRunner
from speed.table import format_cell, format_table
from speed.workloads import Samples
from speed.yarn import Yarn

HEDDLE = "Heddle"
PEERS = {"Nomad": nomad.NOMAD, "YARN": hadoop.MASTERS, "HyperQueue": hyperqueue.HYPERQUEUE}
COMPARED = [
    "idle",
    "start",
    "tasks",
    "printing-tasks",
    "failover-to-start",
    "failover",
    "freeze",
    "handover",
    "submissions",
]
# These rows of the comparison have no peer, and each starts a cluster of its own.
UNCOMPARED = {"shard-failover": shard_failover.run, "cable": cable.run}
SLOW_SYNCS = "slow-syncs"
WITH_SLOW_SYNCS = ["start", "tasks", "failover", "submissions"]
HEDDLE_ONLY = {
    "fleet": scale.fleet,
    "backlog": scale.backlog,
    "steady": steady.run,
    "highest-rate": steady.highest_rate,
    "crowding": crowding.run,
    "timeline": timeline.run,
    "timeline-costs": timeline_costs.run,
    "files": files.run,
    "images": images.run,
    "executor": executor.run,
    "following": following.run,
    "recovery": recovery.run,
    "instances": instances.run,
    "schedules": schedules.run,
    "usage": usage.run,
    "footprint": footprint.run,
}
WORKLOADS = [*COMPARED, *UNCOMPARED, SLOW_SYNCS, *timings.WORKLOADS, *HEDDLE_ONLY]
# A smaller size only makes these workloads quicker and less exact, so they run at one size.
LARGEST_SIZE_ONLY = {"recovery", "footprint"}
TENTH, FULL = "A tenth", "Full size"
SIZES = {TENTH: 1, FULL: 10}


def run_on_replicated(system: ReplicatedSystem, load: Load, selected_names: list[str]) -> Samples:
    def counting_elections(samples: Samples) -> Samples:
        before = system.term_sum()
        yield from samples
        if before is not None and (after := system.term_sum()) is not None:
            yield Metric.ELECTIONS, after - before

    folder = system.daemons.folder
    try:
        system.start()
        while_calm = {"idle": workloads.idle(system), **task_workloads(system, folder)}
        yield from counting_elections(selected(while_calm, selected_names))
        with_node = {"failover-to-start": workloads.failover_to_start(system, folder)}
        yield from selected(with_node, selected_names)
        system.daemons.terminate(NODE)
        outages = {
            "failover": workloads.failover(system),
            "freeze": workloads.freeze(system),
            "handover": workloads.handover(system),
        }
        yield from selected(outages, selected_names)
        system.wait_for_leader()
        # After a restart, Heddle hands the shards' leadership back to the restarted server.
        time.sleep(workloads.SETTLING_SECONDS if {*outages, *with_node} & {*selected_names} else 0)
        submissions = {"submissions": workloads.submissions(system, load)}
        yield from counting_elections(selected(submissions, selected_names))
    finally:
        system.stop()


def task_workloads(system: TaskRunner, folder: Path) -> dict[str, Samples]:
    return {
        "start": workloads.start(system, folder),
        "tasks": workloads.tasks(system, folder),
        "printing-tasks": workloads.printing_tasks(system, folder),
    }


def selected(workloads_by_name: dict[str, Samples], selected_names: list[str]) -> Samples:
    for name in filter(selected_names.__contains__, workloads_by_name):
        print(f"  {name}", flush=True)
        yield from workloads_by_name[name]


def run_on_hyperqueue(system: hyperqueue.HyperQueue, selected_names: list[str]) -> Samples:
    system.start()
    try:
        yield from selected(task_workloads(system, system.folder), selected_names)
    finally:
        system.stop()


def measure(columns: list[str], run: Callable[[str], Samples]) -> Results:
    results: Results = {}
    for name in columns:
        print(name, flush=True)
        column = results[name] = {}
        try:
            for metric, sample in run(name):
                column.setdefault(metric, []).append(sample)
        finally:
            for metric, samples in column.items():
                print(f"    {metric.value}: {format_cell(metric, samples)}", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the folder with heddle and load")
    parser.add_argument("--system", choices=[HEDDLE, *PEERS], action="append")
    parser.add_argument("--work", choices=WORKLOADS, action="append")
    parser.add_argument("--size", choices=SIZES, action="append")
    parser.add_argument("--jar", type=Path, default=JAR)
    parser.add_argument("--out", type=Path, default=sandbox.REPOSITORY / "target/bench")
    parser.add_argument("--keep", action="store_true", help="keep the logs and data")
    arguments = parser.parse_args()
    systems, selected_names = (
        arguments.system or [HEDDLE, *PEERS],
        arguments.work or WORKLOADS,
    )
    binary, load = (
        arguments.binaries.resolve() / "heddle",
        Load(arguments.binaries.resolve() / "load"),
    )
    for name in filter(systems.__contains__, PEERS):
        PEERS[name].install()
    timed = [
        it for it in timings.WORKLOADS if it in selected_names and {HEDDLE, "YARN"} & {*systems}
    ]
    timings.install(timed)
    if "timeline" in selected_names and HEDDLE in systems:
        timeline.last_release()
    if "executor" in selected_names and HEDDLE in systems:
        executor.install()
    if "images" in selected_names and HEDDLE in systems:
        images.check_peers()
    sandbox.enter()
    scratch = Path(tempfile.mkdtemp(prefix="heddle-bench-"))

    def compare(name: str) -> Samples:
        if {*selected_names} & {*COMPARED}:
            yield from run_plain_tasks(name, scratch, selected_names)
        if name == HEDDLE:
            own = {work: run(scratch / work, binary) for work, run in UNCOMPARED.items()}
            yield from selected(own, selected_names)
        if timed and name in (HEDDLE, "YARN"):
            place = scratch / f"{name.lower()}-frameworks", timings.LAYOUT
            site = (
                HeddleSite(*place, binary, arguments.jar.resolve())
                if name == HEDDLE
                else YarnSite(*place)
            )
            yield from timings.run(site, timed)

    def run_plain_tasks(name: str, parent: Path, names: list[str]) -> Samples:
        folder = parent / name.lower()
        if name == "HyperQueue":
            return run_on_hyperqueue(hyperqueue.HyperQueue(folder), names)
        peer = {"Nomad": nomad.Nomad, "YARN": Yarn}.get(name)
        return run_on_replicated(peer(folder) if peer else Heddle(folder, binary), load, names)

    def compare_with_slow_syncs(name: str) -> Samples:
        samples = run_plain_tasks(name, scratch / SLOW_SYNCS, WITH_SLOW_SYNCS)
        yield from slow_syncs.run_with_slow_syncs(lambda: [*samples])

    def run_size(size: str) -> Samples:
        is_largest = SIZES[size] == max(SIZES[it] for it in sizes)
        for name in filter(selected_names.__contains__, HEDDLE_ONLY):
            if is_largest or name not in LARGEST_SIZE_ONLY:
                print(f"  {name}", flush=True)
                folder = scratch / f"size-{SIZES[size]}" / name
                yield from HEDDLE_ONLY[name](Setup(folder, binary, load, SIZES[size]))

    has_rows = timed or {*selected_names} & {*COMPARED, *UNCOMPARED}
    compared = measure(systems if has_rows else [], compare)
    slow = measure(systems if SLOW_SYNCS in selected_names else [], compare_with_slow_syncs)
    names = HEDDLE_ONLY.keys() & selected_names if HEDDLE in systems else set()
    sizes = arguments.size or ([FULL] if names <= LARGEST_SIZE_ONLY else [*SIZES])
    scaled = measure(sizes if names else [], run_size)

    slow_title = f"With syncs of {slow_syncs.DELAY_MS} ms"
    titled = {"": compared, slow_title: slow, "At size": scaled}
    tables = "".join(f"\n{format_table(it, HEDDLE, title)}\n" for title, it in titled.items() if it)
    slow = {f"{name}. {slow_title}": column for name, column in slow.items()}
    samples = {
        name: {metric.name.lower(): values for metric, values in column.items()}
        for name, column in (compared | slow | scaled).items()
    }
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "samples.json").write_text(json.dumps(samples))
    (arguments.out / "tables.md").write_text(tables)
    (arguments.out / "performance.svg").write_text(render_chart(compared, HEDDLE))
    print(f"{tables}\nMedians, ranges, and how many times better Heddle is. See {arguments.out}")
    if arguments.keep:
        print(f"Logs and data are in {scratch}")
    else:
        # Nomad leaves mounts, which cannot be removed but disappear with the sandbox.
        shutil.rmtree(scratch, ignore_errors=True)
    missed = [
        *timeline.missed_targets(scaled.get(TENTH, {}), scaled.get(FULL, {})),
        *timeline_costs.missed_targets(scaled.get(TENTH, {}), scaled.get(FULL, {})),
        *crowding.missed_targets(scaled.get(TENTH, {}), scaled.get(FULL, {})),
        *(it for size in scaled for it in steady.missed_targets(scaled[size], SIZES[size])),
        *files.missed_targets(scaled.get(FULL, {})),
        *images.missed_targets(scaled.get(FULL, {})),
        *schedules.missed_targets(scaled.get(FULL, {})),
        *executor.missed_targets(scaled.get(FULL, {})),
        *following.missed_targets(scaled.get(TENTH, {}), scaled.get(FULL, {})),
        *usage.missed_targets(scaled.get(TENTH, {}), scaled.get(FULL, {})),
        *timings.missed_targets(compared.get(HEDDLE, {}), compared.get("YARN", {})),
    ]
    if missed:
        sys.exit("\n".join(f"Missed a target: {it}" for it in missed))


if __name__ == "__main__":
    main()
