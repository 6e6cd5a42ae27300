"""The intended differences from YARN, by their rows in docs/reference/yarn-compatibility.md.

Each entry is a pattern for a line of the report: case | field | what differs | YARN | Heddle.
"""

ANY = ".*"
QUEUE = r"\.scheduler\..*"
HISTORY = r".*/history: .*"
TIMELINE = r".*/(timeline|writes|refused_writes): .*"
LOGS = r".*_logs: .*"
AGGREGATED_IN_HISTORY = r".*/aggregated_logs: /ws/v1/applicationhistory/.*"


def line(case: str, field: str, kind: str, yarn: str = ANY, heddle: str = ANY) -> str:
    return "^" + r" \| ".join(f"(?:{it})" for it in (case, field, kind, yarn, heddle)) + "$"


def field_named(names: str) -> str:
    return rf"[^|]*\.(?:{'|'.join(names.split())})"


def value(names: str, case: str = ANY, yarn: str = ANY, heddle: str = ANY) -> str:
    return line(case, field_named(names), "value", yarn, heddle)


def missing(names: str, case: str = ANY) -> str:
    return line(case, field_named(names), "missing")


def extra(names: str, case: str = ANY) -> str:
    return line(case, field_named(names), "extra")


def status(request: str, yarn: int, heddle: int) -> str:
    return line(f".*: (?:{request})", "status", "value", str(yarn), str(heddle))


DELIBERATE = {
    "Routes not served": [
        status("scheduler/activities|userinfo", 200, 404),
        status("reservation/list", 400, 404),
        status("POST delegation-token", 403, 404),
    ],
    "Wording": [
        value("message diagnostics diagnosticsInfo YARN_APPLICATION_DIAGNOSTICS_INFO"),
        value("footer", ".*/running_logs: .*", heddle=".*This log is of a running container.*"),
    ],
    "Errors": [
        line(ANY, "", "type", '".*', r'\{"RemoteException".*'),
        value("exception javaClassName", yarn=".*(IllegalArgument|WebApplication)Exception.*"),
        extra("RemoteException", f"{HISTORY}|{TIMELINE}|{LOGS}"),
        status(r".*size=many|PUT /ws/v2/timeline/entities.*(nonsense|\(no type\))", 503, 400),
        status(r".*/container_1_1_1_1/logs|PUT .*appid=application_1_1", 503, 404),
        status(r"PUT apps/{good}/(queue \(etl\)|timeout \((past|bad)\))", 503, 400),
        status(r"PUT apps/{good}/queue \(nowhere\)", 403, 400),
        status(r"PUT apps/{good}/state \(nobody\)", 403, 401),
        status("DELETE apps/{good}", 503, 405),
        status(r"POST add-node-labels \(a stranger\)", 401, 403),
        status(r"POST /app/v1/services \(again\)", 500, 409),
        status(".*/YARN_CONTAINER/nothing.*", 404, 400),
    ],
    "Lists": [
        line(ANY, field_named("container entry nodeLabelInfo"), "type", r"\{.*", r"\[.*"),
        line(ANY, field_named("nodeToLabels labelsToNodes"), "type", "null", r'\{"entry": \[\]\}'),
        line(ANY, field_named("container nodeLabels nodeLabelInfo"), "extra", "null", r"\[\]"),
    ],
    "Fields left out": [
        missing("rmStateStoreName haZooKeeperConnectionState resourceTypes"),
        missing(r"utilized\w+Percent rmSchedulerBusyPercent containerAssignedPerSecond"),
        missing(r"(rm|scheduler)EventQueueSize (mem|cpu)Utilization \w*Opport\w*"),
        missing("numQueuedContainers allocationTags nodeAttributesInfo partitionInfo"),
        missing("resourceRequests resourceInfo preemptedResourceSecondsMap"),
        missing("exportPorts exposedPorts nodesBlacklistedBySystem (allocated|reserved)Gpus"),
        missing(
            r"health queueAcls weight normalizedWeight mode isAbsoluteResource creationMethod "
            r"queueCapacityVectorInfo configured(Min|Max)Resource maxAMLimitPercentage "
            r"hideReservationQueues intraQueuePreemptionDisabled auto[CQ]\w+ leafQueueTemplate "
            r"isAutoCreatedLeafQueue amUsed amLimit userAmLimit",
            ".*: scheduler",
        ),
        line(
            ANY,
            r".*\.user\[\w+\]"
            + field_named("AMResourceUsed userResourceLimit resources userWeight isActive"),
            "missing",
        ),
        line(ANY, r".*(schedulerInfo|\[etl\])\.orderingPolicyInfo", "missing"),
        line(ANY, r".*\.resourceInformation\[.*\]\.(min|max)imumAllocation", "value"),
    ],
    "Fields added": [
        line(ANY, r"\.scheduler\.schedulerInfo\.\w+", "extra"),
        extra(r"total\w+AcrossPartition", "(fair|fifo)/.*"),
        value("crossPartitionMetricsAvailable totalAllocatedContainersAcrossPartition", "f.*"),
        line(ANY, field_named("diagnosticsInfo applicationTags"), "extra", "null", '""'),
    ],
    "Versions": [
        value(r"\w+BuildVersion \w+BuiltOn [\w-]+-build-version [\w-]+-built-on hadoop_version"),
        line(ANY, r"\.nodes?\..*version", "value"),
    ],
    "Submitting": [
        status(r"POST apps \((an unknown|a parent|a stopped) queue\)", 202, 400),
        value("applicationType type", yarn='""', heddle='"YARN"'),
        value("priority", yarn="-1", heddle="0"),
    ],
    "Masters": [
        value("state", r".*/ended: apps/{killed}/state \(before\)", '"ACCEPTED"', '"RUNNING"'),
        # YARN's answer races with the kill.
        value(
            "state", ".*: PUT apps/{killed}/state", '"(ACCEPTED|FINAL_SAVING|KILL.*)"', '"RUNNING"'
        ),
        value("state", ".*/unregistered: apps/{silent}/state", '"FAILED"', '"FINISHED"'),
    ],
    "Links": [value("trackingUrl originalTrackingUrl logUrl", heddle='"http://.*')],
    "Ended attempts": [
        line(".*/ended: .*/containers", r"\.container", "extra"),
    ],
    "Containers": [
        value("containerExitStatus", ".*/running: .*", '"0"', '"-1000"'),
        line(ANY, r".*\.containerLogFiles\[\d+\]", "value|missing"),
        line(LOGS, r".*\[(launch_container\.sh|directory\.info|prelaunch\.(out|err))\]", "missing"),
        line(LOGS, r".*\.containerLogInfo\[stdout\]", "extra"),
    ],
    "Nodes": [
        status("nodes/nonsense", 400, 404),
        value("totalVmemAllocatedContainersMB"),
    ],
    "Container sizes": [
        line("fair/.*", QUEUE + r"\.maxContainerAllocation\..*", "value", "8192|4", "4194304|4096"),
    ],
    "Capacity queues": [
        value("maxApplications maxApplicationsPerUser"),
        line(ANY, QUEUE + r"AMResourceLimit\.(vCores|.*\[vcores\]\.value)", "value"),
        line(ANY, QUEUE + r"\[night\]\.userAMResourceLimit\..*", "value"),
        value("num(Active|Pending)Applications", "capacity/full: .*"),
        line("capacity/full: .*", QUEUE + r"\.usedAMResource\..*", "value"),
    ],
    "The queue `SYSTEM`": [
        line(ANY, QUEUE + r"\.queue\[(root\.)?SYSTEM\]", "extra"),
        value("preemptionDisabled", "capacity/.*: scheduler", "true", "false"),
    ],
    "Users' shares": [
        line("capacity/full: shares", r"\.(ana|bob) in day", "value", "4096|2048", "3072"),
        line("capacity/full: .*", QUEUE + r"\[day\]\.users\..*\.resourcesUsed\..*", "value"),
    ],
    "Fair queues": [
        line(
            "fair/empty: .*",
            QUEUE + r"\[root.adhoc\]\.(min|steadyFair)Resources\..*",
            "value",
            heddle="0",
        ),
        line(
            "fair/full: .*", QUEUE + r"\.(amMax|amUsed|fair|steadyFair)Resources\..*", "value", "0"
        ),
        line(
            "fair/full: .*",
            QUEUE + r"\.steadyFairResources\..*",
            "value",
            "3277|6554|4916|1639",
            "3276|6553|4915|1638",
        ),
        line("fair/full: .*", r".*(rootQueue|\[root.adhoc\])\.demandResources\..*", "value"),
    ],
    "`/scheduler-conf`": [line(".*: PUT scheduler-conf", "", "type", '".*', r'\{"changes".*')],
    "Saved services": [
        status(r"/app/v1/services/shop \(a stranger\)", 200, 404),
        extra(
            r"components\[web\] diagnostics lifetime number_of_running_containers version",
            r".*shop \(saved\)",
        ),
        missing("kerberos_principal"),
    ],
    "History": [
        value("startedTime finishedTime", ".*/history: .*/appattempts(/{good_attempt})?", "0"),
        value("finalAppStatus", HISTORY, '"UNDEFINED"', '"FAILED"|"KILLED"'),
    ],
    "Timeline: entities": [
        status(r"/ws/v2/timeline/apps/{good}\?{flow}", 404, 200),
        line(r".*/entity-types\?{flow}", r"\[\d\]", "value|missing"),
        extra("FROM_ID SYSTEM_INFO_(CHILDREN|PARENT)_ENTITY SYSTEM_INFO_QUEUE", TIMELINE),
        missing("YARN_APPLICATION_VIEW_ACLS YARN_AM_CONTAINER_LAUNCH_COMMAND"),
        value("YARN_APPLICATION_QUEUE YARN_APPLICATION_PRIORITY"),
        line(".*/writes: .*/STEP/a.*", r"\.relatesto\.FILE", "extra"),
        value("timestamp", ".*/writes: .*/NOTE/n.*", yarn="0"),
    ],
    "Timeline: writing": [
        status(r"PUT /ws/v2/timeline/entities.* \((not JSON|an unknown field)\)", 404, 400),
        status(r"PUT /ws/v2/timeline/entities.* \(no id\)", 200, 400),
    ],
    "Timeline: logs": [
        status("/ws/v1/applicationhistory/containers/{container}/logs.*", 307, 200),
        status(".*/logs/absent", 200, 404),
        line(AGGREGATED_IN_HISTORY, "", "type", r"\[\{.*", r'\{"containerLogsInfo".*'),
        value(
            "contents", AGGREGATED_IN_HISTORY, r'"(hello\\n|he|o\\n)\\n"', r'"(hello\\n|he|o\\n)"'
        ),
        value("footer", AGGREGATED_IN_HISTORY, heddle=r'"End of LogType:greeting\.\\n.*'),
    ],
}
