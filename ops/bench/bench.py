"""Benchmarks Heddle: beside Nomad, YARN and HyperQueue on the same workloads, and then alone."""

import argparse
import itertools
import json
import shutil
import sys
import tempfile
from collections.abc import Iterable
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
# The systems take turns at these, a round at a time, because a machine's speed drifts.
ALTERNATED_WORKLOADS = ["start", "tasks", "printing-tasks", "submissions"]
# Heddle runs between the two peers that its targets name.
ALTERNATING_SYSTEMS = ["HyperQueue", HEDDLE, "Nomad"]
COMPARED = ["idle", *ALTERNATED_WORKLOADS, "failover-to-start", "failover", "freeze", "handover"]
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


def run_on_replicated(
    system: ReplicatedSystem, load: Load, selected_names: list[str], rounds: int
) -> Samples:
    def counting_elections(samples: Samples) -> Samples:
        before = system.term_sum()
        yield from samples
        if before is not None and (after := system.term_sum()) is not None:
            yield Metric.ELECTIONS, after - before

    folder = system.daemons.folder
    try:
        system.start()
        while_calm = {"idle": workloads.idle(system), **task_workloads(system, folder, rounds)}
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
        if "submissions" in selected_names:
            submissions = {"submissions": workloads.submissions(system, load, rounds)}
            yield from counting_elections(selected(submissions, selected_names))
    finally:
        system.stop()


def task_workloads(system: TaskRunner, folder: Path, rounds: int) -> dict[str, Samples]:
    return {
        "start": workloads.start(system, folder, rounds),
        "tasks": workloads.tasks(system, folder, rounds),
        "printing-tasks": workloads.printing_tasks(system, folder, rounds),
    }


def selected(workloads_by_name: dict[str, Samples], selected_names: list[str]) -> Samples:
    for name in filter(selected_names.__contains__, workloads_by_name):
        print(f"  {name}", flush=True)
        yield from workloads_by_name[name]


def run_on_hyperqueue(
    system: hyperqueue.HyperQueue, selected_names: list[str], rounds: int
) -> Samples:
    system.start()
    try:
        yield from selected(task_workloads(system, system.folder, rounds), selected_names)
    finally:
        system.stop()


def plan_clusters(systems: list[str], names: list[str]) -> list[tuple[str, list[str], int]]:
    """Lists the clusters to start in order: the system, its workloads, and their rounds."""
    in_turns = [it for it in names if it in ALTERNATED_WORKLOADS]
    others = [it for it in names if it in COMPARED and it not in ALTERNATED_WORKLOADS]
    clusters = [
        *[(name, in_turns, 1) for name in ALTERNATING_SYSTEMS] * workloads.ROUNDS,
        # YARN keeps one cluster for all rounds, so that its JVMs warm up.
        ("YARN", in_turns, workloads.ROUNDS),
        *((name, others, 1) for name in (HEDDLE, "Nomad", "YARN")),
    ]
    return [(name, work, rounds) for name, work, rounds in clusters if name in systems and work]


def measure(columns: list[str], runs: Iterable[tuple[str, Samples]]) -> Results:
    """Each run adds its samples to the column that it names."""
    results: Results = {name: {} for name in columns}
    for name, run in runs:
        print(name, flush=True)
        measured: dict[Metric, list[float]] = {}
        try:
            for metric, sample in run:
                measured.setdefault(metric, []).append(sample)
        finally:
            for metric, samples in measured.items():
                print(f"    {metric.value}: {format_cell(metric, samples)}", flush=True)
                results[name].setdefault(metric, []).extend(samples)
    return {name: column for name, column in results.items() if column}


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
    scratch, cluster_numbers = Path(tempfile.mkdtemp(prefix="heddle-bench-")), itertools.count(1)

    def compare(name: str, names: list[str], rounds: int) -> Samples:
        folder = scratch / f"{name.lower()}-{next(cluster_numbers)}"
        if name == "HyperQueue":
            return run_on_hyperqueue(hyperqueue.HyperQueue(folder), names, rounds)
        peer = {"Nomad": nomad.Nomad, "YARN": Yarn}.get(name)
        system = peer(folder) if peer else Heddle(folder, binary)
        return run_on_replicated(system, load, names, rounds)

    def compare_with_slow_syncs(name: str, names: list[str], rounds: int) -> Samples:
        yield from slow_syncs.run_with_slow_syncs(lambda: [*compare(name, names, rounds)])

    def run_other_rows(name: str) -> Samples:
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

    def run_size(size: str) -> Samples:
        is_largest = SIZES[size] == max(SIZES[it] for it in sizes)
        for name in filter(selected_names.__contains__, HEDDLE_ONLY):
            if is_largest or name not in LARGEST_SIZE_ONLY:
                print(f"  {name}", flush=True)
                folder = scratch / f"size-{SIZES[size]}" / name
                yield from HEDDLE_ONLY[name](Setup(folder, binary, load, SIZES[size]))

    runs = [(it[0], compare(*it)) for it in plan_clusters(systems, selected_names)]
    if timed or {*selected_names} & {*UNCOMPARED}:
        runs += [(name, run_other_rows(name)) for name in systems]
    compared = measure(systems, runs)
    slow_clusters = plan_clusters(systems, WITH_SLOW_SYNCS if SLOW_SYNCS in selected_names else [])
    slow = measure(systems, ((it[0], compare_with_slow_syncs(*it)) for it in slow_clusters))
    names = HEDDLE_ONLY.keys() & selected_names if HEDDLE in systems else set()
    sizes = arguments.size or ([FULL] if names <= LARGEST_SIZE_ONLY else [*SIZES])
    scaled = measure(sizes, ((size, run_size(size)) for size in sizes if names))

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
