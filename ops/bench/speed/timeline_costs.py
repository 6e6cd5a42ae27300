"""Work on the timeline and on history whose cost must follow its answer, not what is stored."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from . import processes
from .heddle import Heddle, Setup
from .metrics import Metric, grown_with_size
from .system import NODE, call, server_name
from .workloads import Samples

EVENTS_PER_TENTH = 5000
APPLICATIONS_PER_TENTH = 4000
METRICS_PER_TENTH = 100
SCANNERS_PER_TENTH = 20
FINISHED_JOBS = 10
REPEATS = 200
EVENTS_PER_WRITE = 10_000
LARGE_ENTITIES = 25

FLAT_METRICS = [
    Metric.ADD_EVENT,
    Metric.ADD_RELATION,
    Metric.HISTORY_BY_USER,
    Metric.HISTORY_BY_QUEUE,
    Metric.HISTORY_BY_TYPE,
    Metric.HISTORY_BY_START,
    Metric.HISTORY_BY_END,
    Metric.FLOW_BY_TIME,
    Metric.HISTORY_WITH_METRICS,
    Metric.LARGE_PAGE_PEAK,
    Metric.READ_BESIDE_SCANS,
]


def run(setup: Setup) -> Samples:
    for workload in additions, history, history_with_metrics, large_pages, read_beside_scans:
        with setup.cluster() as heddle:
            yield from workload(setup, heddle)


def missed_targets(tenth: dict[Metric, list[float]], full: dict[Metric, list[float]]) -> list[str]:
    return grown_with_size(FLAT_METRICS, tenth, full)


def submit(heddle: Heddle, **fields: object) -> str:
    job = {"command": ["true"], "name": "etl", **fields}
    application: str = call("POST", f"{heddle.entry_url}/v1/jobs?user.name=ana", job)["id"]
    return application


def put(heddle: Heddle, application: str, entities: list[dict[str, Any]]) -> None:
    url = f"{heddle.entry_url}/ws/v2/timeline/entities?appid={application}&user.name=ana"
    call("PUT", url, {"entities": entities})


def with_events(name: str, numbers: range) -> dict[str, Any]:
    events = [{"id": "STEP", "timestamp": 1 + it, "info": {"n": it}} for it in numbers]
    return {"type": "T", "id": name, "events": events}


def with_relations(name: str, numbers: range) -> dict[str, Any]:
    return {"type": "T", "id": name, "relatesto": {"U": [f"table-{it}" for it in numbers]}}


def fill(heddle: Heddle, application: str, make: Callable[[range], Any], count: int) -> None:
    for first in range(0, count, EVENTS_PER_WRITE):
        put(heddle, application, [make(range(first, min(first + EVENTS_PER_WRITE, count)))])


def additions(setup: Setup, heddle: Heddle) -> Samples:
    """Yields the mean, which includes the occasional write that compacts the entity."""
    application, count = submit(heddle), EVENTS_PER_TENTH * setup.tenths
    for metric, make in (Metric.ADD_EVENT, with_events), (Metric.ADD_RELATION, with_relations):
        fill(heddle, application, partial(make, metric.name), count)
        began = time.perf_counter()
        for number in range(count, count + 5 * REPEATS):
            put(heddle, application, [make(metric.name, range(number, number + 1))])
        yield metric, 1000 * (time.perf_counter() - began) / (5 * REPEATS)


def median_ms(setup: Setup, url: str) -> float:
    return setup.load.requests(url, connections=1, count=REPEATS)["median_ms"]


def history(setup: Setup, heddle: Heddle) -> Samples:
    """The oldest jobs run to their end, and each query finds only those. All others time out."""
    heddle.start_agent(NODE)
    apps = f"{heddle.entry_url}/ws/v1/applicationhistory/apps"
    for _ in range(FINISHED_JOBS):
        submit(heddle)
    heddle.daemons.until(
        "the jobs have finished",
        lambda: len(call("GET", f"{apps}?states=FINISHED")["app"]) == FINISHED_JOBS,
    )
    finished = call("GET", f"{apps}?states=FINISHED")["app"]
    began, ended = finished[-1]["startedTime"], max(it["finishedTime"] for it in finished)
    job = {"command": ["true"], "name": "etl", "memory_mb": 1_000_000, "timeout_seconds": 1}
    count = APPLICATIONS_PER_TENTH * setup.tenths
    setup.load.requests(f"{heddle.entry_url}/v1/jobs?user.name=ana", job, count=count)
    runs = f"{heddle.entry_url}/ws/v2/timeline/users/ana/flows/etl"
    heddle.daemons.until(
        "history has all ends",
        lambda: (
            len(call("GET", f"{apps}?states=KILLED&limit=1")["app"]) > 0
            and not call("GET", f"{heddle.entry_url}/v1/queues/root")["demand"]["vcores"]
            and not heddle.metrics(heddle.wait_for_leader())["outbox_events"]
        ),
    )
    for metric, url in (
        (Metric.HISTORY_BY_USER, f"{apps}?states=FINISHED&user=ana"),
        (Metric.HISTORY_BY_QUEUE, f"{apps}?states=FINISHED&queue=default"),
        (Metric.HISTORY_BY_TYPE, f"{apps}?states=FINISHED&applicationTypes=JOB"),
        (Metric.HISTORY_BY_START, f"{apps}?startedTimeBegin={began}&startedTimeEnd={ended}"),
        (Metric.HISTORY_BY_END, f"{apps}?finishedTimeBegin={began}&finishedTimeEnd={ended}"),
        (Metric.FLOW_BY_TIME, f"{runs}/apps?createdtimestart={began}&createdtimeend={ended}"),
    ):
        found = call("GET", url)
        assert len(found["app"] if isinstance(found, dict) else found) == FINISHED_JOBS, url
        yield metric, median_ms(setup, url)


def history_with_metrics(setup: Setup, heddle: Heddle) -> Samples:
    names = range(METRICS_PER_TENTH * setup.tenths)
    metrics = [{"id": f"metric-{it}", "aggregationOp": "SUM", "values": {"1": it}} for it in names]
    for _ in range(100):
        put(heddle, submit(heddle), [{"type": "T", "id": "x", "metrics": metrics}])
    url = f"{heddle.entry_url}/ws/v1/applicationhistory/apps?limit=100"
    assert len(call("GET", url)["app"]) == 100
    yield Metric.HISTORY_WITH_METRICS, median_ms(setup, url)


def large_pages(setup: Setup, heddle: Heddle) -> Samples:
    """Four clients at once read a page of entities with many events, from a restarted server."""
    application, count = submit(heddle), EVENTS_PER_TENTH * setup.tenths
    for number in range(LARGE_ENTITIES):
        fill(heddle, application, partial(with_events, str(number)), count)
    # The restart forgets the peak of the writes.
    for number in range(len(heddle.urls)):
        heddle.daemons.terminate(server_name(number))
    heddle.start_servers()
    url = f"{heddle.entry_url}/ws/v2/timeline/apps/{application}/entities/T?fields=ALL"
    setup.load.requests(url, connections=4, count=4)
    yield Metric.LARGE_PAGE_PEAK, max(map(processes.peak_resident_mb, heddle.server_pids()))
    yield Metric.LARGE_PAGE_SIZE, len(json.dumps(call("GET", url), separators=(",", ":"))) / 1e6


def read_beside_scans(setup: Setup, heddle: Heddle) -> Samples:
    application = submit(heddle)
    for first in range(0, 50_000, 10_000):
        put(heddle, application, [{"type": "T", "id": str(first + it)} for it in range(10_000)])
    entities = f"{heddle.entry_url}/ws/v2/timeline/apps/{application}/entities/T"
    scan = f"{entities}?user.name=eve&infofilters=k%20eq%201"
    with ThreadPoolExecutor() as pool:
        scanners = SCANNERS_PER_TENTH * setup.tenths
        scans = pool.submit(setup.load.requests, scan, connections=scanners, seconds=6)
        # The scanners connect in this time.
        time.sleep(1)
        reads = setup.load.requests(f"{entities}?user.name=bo&limit=1", connections=1, seconds=4)
        scans.result()
    yield Metric.READ_BESIDE_SCANS, reads["median_ms"]
    yield Metric.READ_BESIDE_SCANS_P99, reads["p99_ms"]
