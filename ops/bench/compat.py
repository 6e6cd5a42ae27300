"""Sends Hadoop YARN and Heddle the same requests, and fails if their answers differ in any way
that docs/reference/yarn-compatibility.md does not list."""

import argparse
import json
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import differences
import hadoop
import sandbox
import scenarios
import timeline_scenarios
from deliberate import DELIBERATE
from heddle import Heddle

QUEUES = Path(__file__).resolve().with_name("queues")
FILES = {"capacity": "capacity-scheduler.xml", "fair": "fair-scheduler.xml", "fifo": "fifo.toml"}
RUNS = {
    "lifecycle": ("capacity", scenarios.lifecycle),
    "writes-and-logs": ("capacity", timeline_scenarios.writes_and_logs),
    **{scheduler: (scheduler, scenarios.shares) for scheduler in FILES},
}
SETTINGS = {
    "yarn.nodemanager.resource.memory-mb": scenarios.MEMORY_MB,
    "yarn.nodemanager.resource.cpu-vcores": scenarios.VCORES,
    "yarn.nodemanager.vmem-check-enabled": "false",
    "yarn.scheduler.fair.assignmultiple": "true",
    # Heddle always checks ACLs, so YARN must too.
    "yarn.acl.enable": "true",
    "yarn.admin.acl": "root",
    "yarn.node-labels.enabled": "true",
}
SETTINGS_OF_RUNS = {
    "lifecycle": {
        **hadoop.HISTORY,
        "yarn.webapp.api-service.enable": "true",
        "yarn.scheduler.configuration.store.class": "memory",
    },
    "writes-and-logs": {**hadoop.HISTORY, "yarn.log-aggregation-enable": "true"},
}


def start_hadoop(run: str, folder: Path) -> hadoop.Hadoop:
    scheduler = RUNS[run][0]
    queues = None if scheduler == "fifo" else QUEUES / FILES[scheduler]
    settings = SETTINGS | SETTINGS_OF_RUNS.get(run, {})
    for it in ElementTree.parse(queues).findall("property") if queues else []:
        if not (name := it.findtext("name", "")).startswith("yarn.scheduler.capacity."):
            settings[name] = it.findtext("value")
    return hadoop.Hadoop(folder, scheduler, queues, settings)


def collect_replies(run: str, system: hadoop.Hadoop | Heddle) -> dict[str, Any]:
    scheduler, scenario = RUNS[run]
    session = scenarios.Session(system, scheduler)
    try:
        scenario(session)
    finally:
        system.stop()
        (system.folder / "answers.json").write_text(json.dumps(session.answers, indent=1))
    return session.answers


def compare(run: str, binary: Path, scratch: Path, kept: Path) -> tuple[int, list[str]]:
    recording = kept / f"{run}.json"
    if not recording.exists():
        recording.write_text(
            json.dumps(collect_replies(run, start_hadoop(run, scratch / f"yarn-{run}")))
        )
    yarn = json.loads(recording.read_text())
    queues, size = QUEUES / FILES[RUNS[run][0]], (scenarios.MEMORY_MB, scenarios.VCORES)
    heddle = collect_replies(run, Heddle(scratch / f"heddle-{run}", binary, queues, *size))
    assert yarn.keys() == heddle.keys(), f"{recording} is of other requests"
    for case in yarn:
        if case.endswith("shares"):
            print(f"  MB in YARN:   {dict(sorted(yarn[case]['body'].items()))}")
            print(f"  MB in Heddle: {dict(sorted(heddle[case]['body'].items()))}")
    found = [it for case in yarn for it in differences.between(case, yarn[case], heddle[case])]
    return len(yarn), [str(it) for it in found]


def find_failures(found: list[str], is_full_run: bool) -> list[str]:
    """In a full run, a pattern that matches nothing is a failure too, so that none goes stale."""
    manual = (sandbox.REPOSITORY / "docs/reference/yarn-compatibility.md").read_text()
    failures = [f"the manual has no row {it!r}" for it in DELIBERATE if f"\n| {it} |" not in manual]
    patterns = [(row, it) for row, patterns in DELIBERATE.items() for it in patterns]
    rows, used = Counter[str](), set()
    for line in found:
        matches = [(row, it) for row, it in patterns if re.search(it, line)]
        used.update(matches)
        rows.update(row for row, _ in matches[:1])
        if not matches:
            failures.append(line)
    for row, count in sorted(rows.items()):
        print(f"{count:6} deliberate: {row}")
    return failures + [f"nothing matches {it}" for it in patterns if is_full_run and it not in used]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--only", choices=RUNS, action="append")
    parser.add_argument("--keep", type=Path, help="a folder to keep and reuse Hadoop's answers in")
    arguments = parser.parse_args()
    hadoop.MASTERS.install()
    sandbox.enter()

    scratch = Path(tempfile.mkdtemp(prefix="heddle-compat-"))
    kept = arguments.keep or scratch
    kept.mkdir(parents=True, exist_ok=True)
    total = 0
    found: list[str] = []
    for run in arguments.only or RUNS:
        print(f"Comparing: {run}", flush=True)
        count, lines = compare(run, arguments.binary.resolve(), scratch, kept)
        total, found = total + count, found + lines
    failures = find_failures(found, is_full_run=not arguments.only)
    if failures:
        print("case | field | what differs in Heddle | YARN | Heddle", *failures, sep="\n")
        sys.exit(f"{len(failures)} unlisted in {total} answers. Logs and answers are in {scratch}")
    shutil.rmtree(scratch)
    print(f"{total} answers compared, with no difference but the deliberate ones.")


if __name__ == "__main__":
    main()
