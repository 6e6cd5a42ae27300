"""The metrics, in the order of the tables' rows."""

from collections.abc import Iterable
from enum import Enum
from statistics import median


class Metric(Enum):
    START = "Submit to process start, ms"
    TASKS = "Short tasks a second"
    PRINTING_TASKS = "Short tasks that each print a line, a second"
    SUBMISSIONS = "Durable submissions a second"
    FAILOVER = "Without service after `kill -9` of the leader, ms"
    FAILOVER_TO_START = "From `kill -9` of the leader to the next process's start, ms"
    SHARD_FAILOVER = "Without timeline writes after `kill -9` of a shard's leader, ms"
    FREEZE = "Without service after the leader freezes, ms"
    CUT_CABLE = "Without service after the leader's cable is cut, ms"
    HANDOVER = "Without service in a planned handover, ms"
    SERVER_MEMORY = "Idle leader, MB resident"
    SERVER_PRIVATE = "Idle leader, MB without its program's files"
    NODE_MEMORY = "Idle node agent, MB resident"
    NODE_PRIVATE = "Idle node agent, MB without its program's files"
    SERVER_CPU = "Idle leader, % of a core"
    NODE_CPU = "Idle node agent, % of a core"
    SPARK_FIRST_TASK = "From `spark-submit` to the first task, ms"
    SPARK_GROWTH = "From 1 Spark executor to 4, ms"
    TINY_MAPS = "A MapReduce job of 100 tiny maps, ms"
    ASK_TO_START = "From a Java master's ask to its process's start, ms"
    PLACEMENTS = "Committed placements a second"
    DELIVERED = "The same, until the agents have all their orders"
    RECORDED = "The same, until all are in the history"
    LEADER_BYTES = "Growth of the leader, bytes a container"
    FOLLOWER_BYTES = "Growth of a follower, bytes a container"
    FLEET_FAILOVER = "Without service after `kill -9` of the full leader, ms"
    DISTURBED = "Containers disturbed"
    EXPIRED = "Nodes expired"
    SUBMIT_P99 = "Submit with a backlog, p99 in ms"
    STATUS_P99 = "Status with a backlog, p99 in ms"
    STEADY_RATE = "Steady state: containers that start in each second"
    STEADY_SUBMIT_MEDIAN = "Steady state: submit, median in ms"
    STEADY_SUBMIT_P99 = "Steady state: submit, p99 in ms"
    STEADY_DISTURBED = "Steady state: containers disturbed"
    STEADY_EXPIRED = "Steady state: nodes expired"
    STEADY_HISTORY_LAG = "Steady state: the most that history was behind, s"
    STEADY_HISTORY_BYTES = "Steady state: history on each server's disk, bytes a container"
    STEADY_MEMORY_EARLY = "Steady state: peak of a server's memory in the second third, MB"
    STEADY_MEMORY_LATE = "Steady state: the same in the last third, MB"
    STEADY_LOGS_EARLY = "Steady state: peak of a server's Raft logs until their first trim, MB"
    STEADY_LOGS_LATE = "Steady state: peak of those logs in the measured ten minutes, MB"
    STEADY_SERVERS_CPU = "Steady state: the three servers, % of a core"
    STEADY_LEADER_CPU = "Steady state: the leader, % of a core"
    HIGHEST_RATE = "The highest rate that holds for a minute, containers a second"
    TASK_ALONE = "Servers' time for a task with nothing waiting, ms"
    BESIDE_AFFINITY = "The same beside 2,000 or 20,000 waiting affinities, ms"
    QUEUE_CREATION = "A submission that creates a queue beside 300 or 3,000 others, ms"
    SUBMIT_ALONE = "A user's submission to an idle cluster, median in ms"
    BESIDE_FLOOD = "The same beside another's flood on 200 or 2,000 connections, median in ms"
    BESIDE_FLOOD_P99 = "The same beside the flood, p99 in ms"
    TIMELINE_WRITES = "Timeline entities written a second"
    ENTITY_MEDIAN = "Reading one entity, median in ms"
    ENTITY_P99 = "Reading one entity, p99 in ms"
    PAGE_MEDIAN = "Reading a page of 100 entities, median in ms"
    PAGE_P99 = "Reading a page of 100 entities, p99 in ms"
    TIMELINE_PEAK = "Peak of any server under the timeline's load, MB resident"
    LAST_RELEASE_WRITES = "The same writes to the last release, entities a second"
    ADD_EVENT = "Adding an event to an entity with many, mean in ms"
    ADD_RELATION = "Adding a relation to an entity with many, mean in ms"
    HISTORY_BY_USER = "History by user and state, ms"
    HISTORY_BY_QUEUE = "History by queue and state, ms"
    HISTORY_BY_TYPE = "History by type and state, ms"
    HISTORY_BY_START = "History by time of submission within one hour, ms"
    HISTORY_BY_END = "History by time of the end within one hour, ms"
    FLOW_BY_TIME = "A flow's applications by time, ms"
    HISTORY_WITH_METRICS = "A page of history whose applications have many metrics, ms"
    LARGE_PAGE_SIZE = "A page of entities with many events, MB of JSON"
    LARGE_PAGE_PEAK = "Peak of any server while four clients read that page, MB resident"
    READ_BESIDE_SCANS = "A read beside another user's scans, median in ms"
    READ_BESIDE_SCANS_P99 = "A read beside another user's scans, p99 in ms"
    CURL_IN = "A large file to a plain file server with curl, ms"
    FILE_IN = "A large file into the store, ms"
    FILE_THROUGH_TASK = "A large file from the store to a task and back, ms"
    CURL_OUT = "A large file from a plain file server with curl, ms"
    FILE_OUT = "A large file out of the store, ms"
    FOLDER_IN = "A folder into the store, ms"
    FOLDER_UNCHANGED = "The same folder again, ms"
    FOLDER_CHANGED = "The folder with one file changed, ms"
    FILES_GROWTH = "The most that a daemon grew during the transfers, MB"
    FILES_ELECTIONS = "Elections during the transfers"
    PLAIN_START = "Submit to the start of a plain task, ms"
    IMAGE_START = "Submit to the start of a task in a cached image, ms"
    RUNC_START = "`runc run` to the start of its process, ms"
    IMAGE_FIRST_TASK = "Pull, unpack and run an image's first task, ms"
    UMOCI_UNPACK = "`umoci unpack` of the same image, ms"
    SCHEDULES_SUBMITTED = "Until every schedule has submitted its run, s"
    SCHEDULES_ENDED = "Until every scheduled run has succeeded, s"
    XARGS_INTERPRETERS = "Starting 100 or 1,000 Python interpreters with `xargs -P`, ms"
    EXECUTOR_MAP = "As many trivial calls through `Executor.map`, ms"
    EXECUTOR_MAP_UNCHUNKED = "The same with `chunksize=1`, and so a task for each call, ms"
    FOLLOW_DELAY = "From a task's line to `logs --follow`, with 40 or 400 tasks, ms"
    IDLE_LONG_POLLS_CPU = "Cost to an agent of 100 or 1,000 idle long polls of logs, % of a core"
    IDLE_STREAMS_CPU = "The same for streams of log events, which the CLI uses, % of a core"
    SERVICE_RESTART = "From `kill -9` of a system service to its next process, ms"
    SERVICE_MOVE = "The same when its node and the leader die together, ms"
    CROWDED_RESTART = "From `kill -9` of an instance to its next process, while others wait, ms"
    INSTANCE_BYTES = "Growth of the leader, bytes a waiting instance"
    USAGE_MEDIAN = "A usage report for 10 users, median in ms"
    IDLE_PSS = "Idle agent, MB proportional"
    FULL_PRIVATE = "Agent with 200 containers, MB without its program's files"
    FULL_RSS = "Agent with 200 containers, MB resident"
    FULL_PSS = "Agent with 200 containers, MB proportional"
    AGED_PRIVATE = "The same after the short tasks, MB without its program's files"
    AGED_RSS = "The same after the short tasks, MB resident"
    AGED_PSS = "The same after the short tasks, MB proportional"
    ELECTIONS = "Needless elections"
    GENERATOR_CPU = "Load generator in submissions, % of a core"


MORE_IS_BETTER = {
    Metric.TASKS,
    Metric.PRINTING_TASKS,
    Metric.SUBMISSIONS,
    Metric.PLACEMENTS,
    Metric.DELIVERED,
    Metric.RECORDED,
    Metric.TIMELINE_WRITES,
    Metric.LAST_RELEASE_WRITES,
}
# The samples of these metrics are summed. For the others, the tables show the median.
COUNTS = {Metric.DISTURBED, Metric.EXPIRED, Metric.ELECTIONS}
CHARTED = [
    Metric.START,
    Metric.TASKS,
    Metric.SUBMISSIONS,
    Metric.FAILOVER,
    Metric.SERVER_PRIVATE,
    Metric.NODE_PRIVATE,
]
# The metrics that get a ratio. Resident sizes get none, because they include the program's files.
COMPARED = {
    *CHARTED,
    Metric.PRINTING_TASKS,
    Metric.FAILOVER_TO_START,
    Metric.HANDOVER,
    Metric.SPARK_FIRST_TASK,
    Metric.SPARK_GROWTH,
    Metric.TINY_MAPS,
    Metric.ASK_TO_START,
}

# The samples of each metric, by the column of the table: a system or a size.
Results = dict[str, dict[Metric, list[float]]]

# The limit on a cost at the full size, as a multiple of the cost at a tenth of the size.
GROWTH_MAX = 2


def grown_with_size(
    metrics: Iterable[Metric], tenth: dict[Metric, list[float]], full: dict[Metric, list[float]]
) -> list[str]:
    """Describes each of `metrics` that was measured at both sizes, and has grown too much."""
    return [
        f"{metric.value} grew more than {GROWTH_MAX} times with the size"
        for metric in metrics
        if metric in tenth
        and metric in full
        and median(full[metric]) > GROWTH_MAX * median(tenth[metric])
    ]
