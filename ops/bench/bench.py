"""Gives Heddle, Nomad, YARN and HyperQueue the same work, one after another, and compares them."""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import hadoop
import sandbox
from speed import hyperqueue, nomad, scale, work
from speed.chart import chart
from speed.contender import NODE, Replicated
from speed.heddle import Heddle
from speed.load import Load
from speed.rows import Results, Row
from speed.table import cell, table
from speed.work import Samples
from speed.yarn import Yarn

OURS = "Heddle"
INSTALLERS = {"Nomad": nomad.install, "YARN": hadoop.install, "HyperQueue": hyperqueue.install}
COMPARED = ["idle", "start", "tasks", "failover", "handover", "submissions"]
SCALED = {"fleet": scale.fleet, "backlog": scale.backlog}
SIZES = {"A tenth": 1, "Full size": 10}


def on_replicated(system: Replicated, load: Load, wanted: list[str]) -> Samples:
    def calmly(samples: Samples) -> Samples:
        before = system.terms()
        yield from samples
        if before is not None and (after := system.terms()) is not None:
            yield Row.ELECTIONS, after - before

    def chosen(**pieces: Samples) -> Samples:
        for name in filter(wanted.__contains__, pieces):
            print(f"  {name}", flush=True)
            yield from pieces[name]

    folder = system.daemons.folder
    try:
        system.start()
        start, tasks = work.start(system, folder), work.tasks(system, folder)
        yield from calmly(chosen(idle=work.idle(system), start=start, tasks=tasks))
        system.daemons.terminate(NODE)
        yield from chosen(failover=work.failover(system), handover=work.handover(system))
        system.settled_leader()
        yield from calmly(chosen(submissions=work.submissions(system, load)))
    finally:
        system.stop()


def on_hyperqueue(system: hyperqueue.HyperQueue, wanted: list[str]) -> Samples:
    system.start()
    try:
        for name, piece in ("start", work.start), ("tasks", work.tasks):
            yield from piece(system, system.folder) if name in wanted else ()
    finally:
        system.stop()


def at_size(tenths: int, folder: Path, binary: Path, load: Load, wanted: list[str]) -> Samples:
    for name in filter(wanted.__contains__, SCALED):
        print(f"  {name}", flush=True)
        heddle = Heddle(folder / name, binary)
        try:
            heddle.start_servers()
            yield from SCALED[name](heddle, load, tenths)
        finally:
            heddle.stop()


def measure(columns: list[str], run: Callable[[str], Samples]) -> Results:
    results: Results = {}
    for name in columns:
        print(name, flush=True)
        column = results[name] = {}
        try:
            for row, sample in run(name):
                column.setdefault(row, []).append(sample)
        finally:
            for row, samples in column.items():
                print(f"    {row.value}: {cell(row, samples)}", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the folder with heddle and load")
    parser.add_argument("--system", choices=[OURS, *INSTALLERS], action="append")
    parser.add_argument("--work", choices=[*COMPARED, *SCALED], action="append")
    parser.add_argument("--size", choices=SIZES, action="append")
    parser.add_argument("--out", type=Path, default=sandbox.REPOSITORY / "target/bench")
    parser.add_argument("--keep", action="store_true", help="keep the logs and data")
    arguments = parser.parse_args()
    systems, wanted = (
        arguments.system or [OURS, *INSTALLERS],
        arguments.work or [*COMPARED, *SCALED],
    )
    binary, load = (
        arguments.binaries.resolve() / "heddle",
        Load(arguments.binaries.resolve() / "load"),
    )
    for name in filter(systems.__contains__, INSTALLERS):
        INSTALLERS[name]()
    sandbox.enter()
    scratch = Path(tempfile.mkdtemp(prefix="heddle-bench-"))

    def compare(name: str) -> Samples:
        folder = scratch / name.lower()
        if name == "HyperQueue":
            return on_hyperqueue(hyperqueue.HyperQueue(folder), wanted)
        peer = {"Nomad": nomad.Nomad, "YARN": Yarn}.get(name)
        return on_replicated(peer(folder) if peer else Heddle(folder, binary), load, wanted)

    def grow(size: str) -> Samples:
        return at_size(SIZES[size], scratch / f"size-{SIZES[size]}", binary, load, wanted)

    compared = measure(systems if {*wanted} & {*COMPARED} else [], compare)
    sizes = arguments.size or [*SIZES]
    scaled = measure(sizes if OURS in systems and {*wanted} & {*SCALED} else [], grow)

    tables = "".join(f"\n{table(it, OURS)}\n" for it in (compared, scaled) if it)
    samples = {
        name: {row.name.lower(): values for row, values in column.items()}
        for name, column in (compared | scaled).items()
    }
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "samples.json").write_text(json.dumps(samples))
    (arguments.out / "tables.md").write_text(tables)
    (arguments.out / "performance.svg").write_text(chart(compared, OURS))
    print(f"{tables}\nMedians, ranges, and how many times better Heddle is. See {arguments.out}")
    if arguments.keep:
        print(f"Logs and data are in {scratch}")
    else:
        # Nomad leaves mounts, which go with the sandbox.
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
