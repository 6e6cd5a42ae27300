"""DistributedShell, with the `yarn` command looking on, and the timeline's Java client."""

import re
from typing import Any

from hadoop_home import jar_of

from .. import word_count
from ..case import case
from ..checkpoints import Checkpoints
from ..commands import Command
from ..heddle_site import HeddleSite
from ..layouts import WITH_HADOOP
from ..mapreduce import spawn_word_count
from ..site import CLUSTER_NAME, SLOT_MB, USER, Site

CONTAINERS = 2
SCRIPT = """\
echo "greeting from $CONTAINER_ID"
touch "$1/script $CONTAINER_ID none 0 0"
while [ -e "$1/script.hold" ]; do sleep 0.2; done
"""


def spawn_shell(site: Site, checkpoints: Checkpoints) -> Command:
    jar, script = jar_of("yarn-applications-distributedshell"), site.work / "greet.sh"
    script.write_text(SCRIPT)
    words = ["-jar", jar, "-shell_script", script, "-shell_args", checkpoints.folder]
    words += ["-num_containers", CONTAINERS, "-container_memory", 128, "-master_memory", SLOT_MB]
    return site.spawn("yarn", "jar", jar, *words)


@case("yarn-command", WITH_HADOOP)
def yarn_command(site: Site) -> None:
    def check(words: str, *patterns: str) -> None:
        output = site.run("yarn", *words.split())
        for pattern in patterns:
            assert re.search(pattern, output), f"`yarn {words}` lacks {pattern}:\n{output}"

    checkpoints = Checkpoints(site.work)
    with checkpoints.holding("script"):
        job = spawn_shell(site, checkpoints)
        site.until("the scripts run", lambda: len(checkpoints.visits("script")) == CONTAINERS)
        id, containers = site.application()["id"], sorted(checkpoints.containers("script"))
        attempt = f"{id.replace('application', 'appattempt')}_000001"
        node = site.call("GET", "/ws/v1/cluster/nodes")["nodes"]["node"][0]["id"]
        check("application -list", rf"{id}\s+DistributedShell\s+YARN\s+{USER}.*RUNNING")
        aggregation = "Log Aggregation Status : [A-Z_]{4,}"
        check(f"application -status {id}", "State : RUNNING", f"User : {USER}", aggregation)
        check(f"applicationattempt -list {id}", rf"{attempt}\s+RUNNING")
        check(f"applicationattempt -status {attempt}", "State : RUNNING")
        check(f"container -list {attempt}", *containers)
        check(f"container -status {containers[0]}", "State : RUNNING")
        check("node -list", rf"{node}\s+RUNNING")
        check(f"node -status {node}", "Node-State : RUNNING", r"Memory-Capacity : [1-9]")
        check("queue -status default", "State : RUNNING")
        greetings = [f"greeting from {it}" for it in containers]
        check(f"logs -applicationId {id} -log_files stdout", *greetings)
    site.finish(job)
    site.check_succeeded()
    # YARN has an ended application's logs only with log aggregation, which is off by default.
    if isinstance(site, HeddleSite):
        check(f"logs -applicationId {id}", *greetings)

    site.submit("sleep 600")
    sleeper = site.applications()[-1]["id"]
    site.run("yarn", "application", "-kill", sleeper)
    assert site.applications()[-1]["state"] == "KILLED"


def check_events(site: HeddleSite, entity_type: str, count: int, events: set[str]) -> list[Any]:
    """Waits until `count` entities of the type have all of `events`, and returns the entities."""
    application = f"/ws/v2/timeline/clusters/{CLUSTER_NAME}/apps/{site.application()['id']}"
    entities: list[Any] = []

    def are_written() -> bool:
        entities[:] = site.call("GET", f"{application}/entities/{entity_type}?fields=ALL")
        written = [{event["id"] for event in it["events"]} for it in entities]
        return sum(events <= it for it in written) == count

    site.services.until(f"{count} of {entity_type} have {events}", are_written, seconds=30)
    return entities


@case("timeline-shell", WITH_HADOOP, runs_on_yarn=False)
def timeline_of_shell(site: HeddleSite) -> None:
    checkpoints = Checkpoints(site.work)
    site.finish(spawn_shell(site, checkpoints))
    site.check_succeeded()
    check_events(site, "DS_APP_ATTEMPT", 1, {"DS_APP_ATTEMPT_START", "DS_APP_ATTEMPT_END"})
    events = {"DS_CONTAINER_START", "DS_CONTAINER_END"}
    entities = check_events(site, "DS_CONTAINER", CONTAINERS, events)
    assert {it["id"] for it in entities} == checkpoints.containers("script"), entities


@case("timeline-mapreduce", WITH_HADOOP, runs_on_yarn=False)
def timeline_of_mapreduce(site: HeddleSite) -> None:
    site.finish(spawn_word_count(site))
    word_count.check_output(site)
    site.check_succeeded()
    tasks = len(word_count.TEXTS) + 1
    check_events(site, "MAPREDUCE_TASK", tasks, {"TASK_STARTED", "TASK_FINISHED"})
    [job] = check_events(site, "MAPREDUCE_JOB", 1, {"JOB_SUBMITTED", "JOB_FINISHED"})
    counter = "org.apache.hadoop.mapreduce.TaskCounter:MAP_OUTPUT_RECORDS"
    values = [list(it["values"].values()) for it in job["metrics"] if it["id"] == counter]
    assert values == [[word_count.COUNTS.total()]], job["metrics"]
