import sys

import heddle
import pytest
from cluster import until


def step(id, rows):
    metric = {"id": "rows", "aggregationOp": "SUM", "values": {1790000003000: rows}}
    return {"type": "STEP", "id": id, "metrics": [metric]}


def rows(entity):
    return [
        value for it in entity["metrics"] if it["id"] == "rows" for value in it["values"].values()
    ]


def test_entities_are_written_read_and_totalled(client):
    job, timeline = client.run(["true"], flow="etl", flow_run=7).wait(), client.timeline
    timeline.write([step("a/b c", 5), {**step("é&", 700), "events": [{"id": "DONE"}]}], job)
    assert rows(timeline.entity(job.id, "STEP", "a/b c")) == [5]
    [large] = timeline.entities(job, "STEP", metricfilters="rows gt 100")
    assert (large["id"], [event["id"] for event in large["events"]]) == ("é&", ["DONE"])
    assert [it["id"] for it in timeline.entities(job, "STEP", limit=1)] == ["a/b c", "é&"]
    assert "STEP" in timeline.entity_types(job)
    assert rows(timeline.application(job)) == [705]
    assert [rows(run) for run in timeline.runs("etl")] == [[705]]
    assert [it["id"] for it in timeline.applications("etl", run=7)] == [job.id]
    user = job.status().user
    until("the flow is listed", lambda: any(f"{user}@etl" in it["id"] for it in timeline.flows()))


def test_a_large_batch_is_split(client, requests):
    job = client.run(["true"]).wait()
    padded = [{"type": "T", "id": f"{n:02}", "configs": {"k": "x" * 100_000}} for n in range(25)]
    client.timeline.write(iter(padded), job)
    assert sum(method == "PUT" for method, *_ in requests) == 3
    assert len(list(client.timeline.entities(job, "T", fields="INFO"))) == 25
    with pytest.raises(ValueError, match="the entity 'huge' has"):
        client.timeline.write([{"type": "T", "id": "huge", "info": {"k": "x" * 2**20}}], job)


def test_a_task_writes_to_its_own_timeline(client):
    program = "import heddle; heddle.Client().timeline.write([{'type': 'NOTE', 'id': 'inside'}])"
    job = client.run([sys.executable, "-c", program]).wait(check=True)
    assert [it["id"] for it in client.timeline.entities(job, "NOTE")] == ["inside"]
    with pytest.raises(ValueError, match="needed outside a task"):
        client.timeline.write([])


def test_an_error_has_a_code_and_a_remedy(client):
    job = client.run(["true"]).wait()
    with pytest.raises(heddle.ApiError) as raised:
        client.timeline.entity(job, "STEP", "absent")
    assert (raised.value.status, raised.value.code) == (404, "unknown_entity")
    assert raised.value.remedy
