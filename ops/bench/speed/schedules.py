"""How soon many schedules that fire in the same second have submitted and ended their runs."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

from .heddle import Setup
from .metrics import Metric
from .system import NODE
from .workloads import Samples

SCHEDULES_PER_TENTH = 1000
CLIENTS = 16
# The time that the schedules share must still be ahead when the last of them has been created.
CREATION_SECONDS_PER_TENTH = 3
STARTED_SECONDS_MAX = 60


def run(setup: Setup) -> Samples:
    count = SCHEDULES_PER_TENTH * setup.tenths
    with setup.cluster() as heddle:
        heddle.start_agent(NODE)
        due = int(time.time()) + CREATION_SECONDS_PER_TENTH * setup.tenths + 2
        cron = datetime.fromtimestamp(due, timezone.utc).strftime("%S %M %H * * *")

        def create(number: int) -> None:
            schedule = {"name": f"load-{number}", "cron": cron, "job": {"command": ["true"]}}
            heddle.call("POST", f"{heddle.entry_url}/v1/schedules?user.name=root", schedule)

        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(create, range(count)))
        assert time.time() < due, "the schedules were not created in time"
        time.sleep(due - time.time())

        def seconds_until_all(counter: str) -> float:
            while heddle.metrics(0)[counter] < count:
                assert time.time() < due + 10 * STARTED_SECONDS_MAX, f"{counter} stays too low"
                time.sleep(0.1)
            return time.time() - due

        yield Metric.SCHEDULES_SUBMITTED, seconds_until_all("scheduled_runs_total")
        yield Metric.SCHEDULES_ENDED, seconds_until_all("applications_succeeded_total")


def missed_targets(full: dict[Metric, list[float]]) -> list[str]:
    is_late = max(full.get(Metric.SCHEDULES_ENDED, [0])) > STARTED_SECONDS_MAX
    return [f"{Metric.SCHEDULES_ENDED.value} is over {STARTED_SECONDS_MAX}"] if is_late else []
