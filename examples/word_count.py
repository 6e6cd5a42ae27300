#!/usr/bin/env python3
"""Counts words in two stages, with an application master of its own.

    heddle dev &
    examples/word_count.py /tmp/counts README.md docs/*.md
    sort -k2 -nr /tmp/counts/part-* | head

This one file submits itself, and is then the master, a mapper for each input, and the reducers.
Mappers leave their counts with their node's shuffle service, where the reducers fetch them. Every
node must see the output folder, and the inputs that are not URLs. docs/reference/masters.md has
the protocol.
"""

import argparse
import base64
import getpass
import itertools
import json
import os
import ssl
import sys
import time
import uuid
import zlib
from collections import Counter, defaultdict
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

Json = dict[str, Any]

RUNS_MAX = 4
# Each ask ships this file, and a request may have 1 MiB.
ASKS_PER_CALL_MAX = 32
# Lost, on a broken node, or preempted: none of these counts as a run.
BLAMELESS = {-100, -101, -102}
NO_ANSWER = (OSError, HTTPException)

SERVER = os.environ.get("HEDDLE_SERVER", "http://127.0.0.1:8088")
SERVERS = os.environ.get("HEDDLE_SERVERS", SERVER).split(",")
TOKEN = os.environ.get("HEDDLE_TOKEN")
TRUST = ssl.create_default_context(cafile=os.environ.get("HEDDLE_CA"))


def fetch(url: str, body: Json | None = None, key: str | None = None) -> bytes:
    headers = {"Authorization": f"Bearer {TOKEN}"} if TOKEN else {}
    headers |= {"Idempotency-Key": key} if key else {}
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(url, data, headers), timeout=10, context=TRUST) as reply:
        return bytes(reply.read())


def call(path: str, body: Json | None = None, key: str | None = None) -> Json:
    """Tries one server after another, which is all that a master must do in a failover."""
    servers = itertools.cycle(SERVERS)
    while True:
        server = next(servers)
        try:
            return dict(json.loads(fetch(server + path, body, key)))
        except HTTPError as refusal:
            if refusal.code not in (502, 503, 504):
                sys.exit(f"{path}: {refusal.read().decode()}")
        except NO_ANSWER as error:
            print(f"{server}: {error}", file=sys.stderr)
        time.sleep(0.5)


def launch(role: str, *arguments: object, **urls: str) -> Json:
    """A launch spec that runs this file, with the files at `urls` beside it."""
    itself = base64.b64encode(Path(__file__).read_bytes()).decode()
    files = [{"name": name, "url": url} for name, url in urls.items()]
    return {
        "command": ["python3", "word_count.py", role, json.dumps(arguments)],
        "files": [{"name": "word_count.py", "content": itself}, *files],
    }


def mapper(reducers: int) -> None:
    with Path("input").open("rb") as lines:
        counts = Counter(word for line in lines for word in line.split())
    parts = [bytearray() for _ in range(reducers)]
    for word, count in counts.items():
        parts[zlib.crc32(word) % reducers] += b"%s %d\n" % (word, count)
    Path("output").mkdir()
    for number, part in enumerate(parts):
        Path(f"output/{number}").write_bytes(part)


def reducer(number: int, sources: list[str], output: str) -> None:
    counts: Counter[bytes] = Counter()
    for source in sources:
        for word, count in map(bytes.split, fetch(f"{source}/{number}").splitlines()):
            counts[word] += int(count)
    # A run on a node that was cut off may overlap this one, so each writes its own draft.
    draft = Path(output, f".{os.environ['CONTAINER_ID']}")
    draft.write_bytes(b"".join(b"%s %d\n" % pair for pair in sorted(counts.items())))
    draft.replace(Path(output, f"part-{number}"))


class Master:
    """Keeps nothing that the cluster does not know, so that its next attempt can carry on.

    A task has the name of its ask, and is done when its latest container has succeeded.
    """

    def __init__(self) -> None:
        registration = call("/v1/master/register", {})
        self.sequence: int = registration["sequence"]
        self.cursor: int = registration["cursor"]
        self.containers: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        self.waiting: set[str] = set()
        route = f"/v1/applications/{os.environ['HEDDLE_APP_ID']}/containers"
        page = call(route)
        self.learn(page["items"])
        while page["next"]:
            page = call(f"{route}?cursor={page['next']}")
            self.learn(page["items"])

    def count(self, inputs: list[str], reducers: int, output: str) -> None:
        maps = {f"map-{n}": launch("mapper", reducers, input=url) for n, url in enumerate(inputs)}
        reduces = {f"reduce-{number}": number for number in range(reducers)}
        while not all(map(self.is_done, reduces)):
            due = {task: spec for task, spec in maps.items() if self.is_due(task)}
            if all(map(self.is_done, maps)) and any(map(self.is_due, reduces)):
                # A reducer may have failed because a map's output was lost.
                sources = {task: self.find_output(task) for task in maps}
                due = {task: maps[task] for task in maps if not sources[task]} or {
                    task: launch("reducer", number, list(sources.values()), output)
                    for task, number in reduces.items()
                    if self.is_due(task)
                }
            done = sum(map(self.is_done, [*maps, *reduces]))
            self.allocate(due, progress=done / (len(maps) + reducers))
        call("/v1/master/finish", {"status": "SUCCEEDED"})

    def allocate(self, due: dict[str, Json], progress: float) -> None:
        """Asks for a container for each task that is due, and waits for updates."""
        body: Json = {"cursor": self.cursor, "progress": progress}
        wait = "0s" if len(due) > ASKS_PER_CALL_MAX else "5s"
        due = dict(itertools.islice(due.items(), ASKS_PER_CALL_MAX))
        if due:
            for task in due:
                self.give_up_if_hopeless(task)
            self.sequence += 1
            self.waiting.update(due)
            body["sequence"] = self.sequence
            body["asks"] = [{"name": task, "launch": spec} for task, spec in due.items()]
        updates = call(f"/v1/master/allocate?wait={wait}", body)
        self.cursor = updates["cursor"]
        self.learn(updates["allocated"] + updates["completed"])

    def learn(self, containers: list[Json]) -> None:
        for container in containers:
            task, runs = container["ask"], self.containers[container["ask"]]
            if container["id"] not in runs:
                self.waiting.discard(task)
            runs[container["id"]] = container

    def latest(self, task: str) -> Json:
        return next(reversed(self.containers[task].values()), {})

    def is_done(self, task: str) -> bool:
        return task not in self.waiting and self.latest(task).get("exit_status") == 0

    def is_due(self, task: str) -> bool:
        latest = self.latest(task)
        return task not in self.waiting and (not latest or latest["exit_status"] not in (None, 0))

    def find_output(self, task: str) -> str | None:
        """Where the reducers can fetch a map's output, unless it is lost."""
        container = self.latest(task)
        source = f"{container['node_url']}/v1/shuffle/{container['id']}"
        try:
            fetch(source)
        except NO_ANSWER as error:
            container["diagnostics"] = f"its output is not at {source}: {error}"
            return None
        return source

    def give_up_if_hopeless(self, task: str) -> None:
        runs = self.containers[task].values()
        if sum(run["exit_status"] not in BLAMELESS for run in runs) >= RUNS_MAX:
            why = f"{task} ran {RUNS_MAX} times. The last: {self.latest(task)['diagnostics']}"
            call("/v1/master/finish", {"status": "FAILED", "diagnostics": why})
            sys.exit(why)


def submit() -> None:
    parser = argparse.ArgumentParser(description="Counts words on the cluster at $HEDDLE_SERVERS.")
    parser.add_argument("--reducers", type=int, default=2, choices=range(1, 101), metavar="N")
    parser.add_argument("output", type=Path, help="a new folder, for part-0, part-1 and so on")
    parser.add_argument("inputs", nargs="+", metavar="input", help="a path or a URL")
    flags = parser.parse_args()
    inputs = [it if "://" in it else Path(it).resolve().as_uri() for it in flags.inputs]
    try:
        flags.output.mkdir(parents=True)
    except OSError as error:
        parser.error(str(error))

    job = launch("master", inputs, flags.reducers, str(flags.output.resolve()))
    job |= {"name": "word count", "master": {"max_attempts": 3, "keep_containers": True}}
    # With a key, a submission that is repeated still makes one application.
    who = "" if TOKEN else f"?user.name={getpass.getuser()}"
    application = call(f"/v1/applications{who}", job, str(uuid.uuid4()))
    print(application["id"], flush=True)
    while not application.get("finished_at"):
        application = call(f"/v1/applications/{application['id']}?wait=5s")
    if application["final_status"] != "SUCCEEDED":
        sys.exit(application["diagnostics"])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["master", arguments] if TOKEN:
            Master().count(*json.loads(arguments))
        case ["mapper", arguments] if TOKEN:
            mapper(*json.loads(arguments))
        case ["reducer", arguments] if TOKEN:
            reducer(*json.loads(arguments))
        case _:
            submit()
