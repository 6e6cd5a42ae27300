import json
import pickle
import subprocess
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import heddle
import pytest
from cluster import BINARY, PATIENCE, until


def sh(script):
    return ["sh", "-c", script]


def test_the_variables_are_all_that_a_client_needs(cluster, monkeypatch):
    monkeypatch.setenv("HEDDLE_SERVER", cluster.urls[0])
    assert heddle.Client().run(["echo", "hi"]).wait().logs() == "hi\n"


def test_an_array_runs_its_indexes_in_the_chosen_folder(client, tmp_path):
    script = sh('echo "$HEDDLE_TASK_INDEX $WORD $(pwd -P)"')
    job = client.run(script, array=[20, 5, 6], env={"WORD": "é"}, chdir=".").wait(check=True)
    assert job.logs().splitlines() == [f"{index} é {tmp_path.resolve()}" for index in (5, 6, 20)]
    assert job.logs(6).startswith("6 ")


def test_a_gang_gets_its_ranks(client):
    job = client.run(sh("echo $RANK/$WORLD_SIZE"), tasks=2, gang=True).wait(check=True)
    assert job.logs() == "0/2\n1/2\n"


def test_secrets_arrive_as_variables_and_files(cluster):
    command = [BINARY, "secret", "set", "KEY", f"--server={cluster.urls[0]}"]
    subprocess.run(command, input=b"value", check=True)
    script = sh("echo $KEY $OTHER $(cat KEY) $(cat keys/id)")
    job = cluster.client().run(
        script, secrets=["KEY", "OTHER=KEY"], secret_files=["KEY", "keys/id=KEY"]
    )
    assert job.wait(check=True).logs() == "value value value value\n"


def test_a_job_notifies_of_its_end(client):
    notices = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        job = client.run(["true"], notify=f"http://127.0.0.1:{receiver.server_port}/")
        receiver.timeout = PATIENCE
        receiver.handle_request()
    assert [notice["application"] for notice in notices] == [job.id]


def test_a_failed_job_raises_only_when_checked_and_can_be_rerun(client):
    job = client.run(sh("exit $HEDDLE_TASK_INDEX"), tasks=2).wait()
    with pytest.raises(heddle.JobFailedError, match=f"{job.id} ended as FAILED") as raised:
        job.wait(check=True)
    assert (raised.value.status.tasks.succeeded, raised.value.status.tasks.failed) == (1, 1)
    again = job.rerun(failed=True).wait()
    assert [(run.task_index, run.exit_status) for run in again.containers()] == [(1, 1)]


def test_a_wait_that_times_out_leaves_the_job_to_be_killed(client):
    job = client.run(["sleep", "600"])
    dependent = client.run(["true"], after=job)
    with pytest.raises(TimeoutError, match=job.id):
        job.wait(0.05)
    until("the task runs", lambda: job.status().tasks.running)
    assert job.update(priority=3).priority == 3
    status = client.job(job.id).kill("enough").wait().status()
    assert status.final_status == "KILLED" and "enough" in status.diagnostics
    assert dependent.wait().status().state == "FAILED"


def test_a_list_goes_through_its_pages_and_takes_filters(client, monkeypatch):
    monkeypatch.setattr("heddle.transport.PAGE_ITEMS", 2)
    jobs = [client.run(["true"], tags=[f"parity-{n % 2}"]).wait() for n in range(5)]
    user = jobs[0].status().user

    def listed(**filters):
        return [status.id for status in client.jobs(user=user, **filters)]

    assert listed(since=timedelta(hours=1)) == [job.id for job in reversed(jobs)]
    assert listed(tag="parity-1", state=["FINISHED", "KILLED"]) == [jobs[3].id, jobs[1].id]
    assert listed(until=datetime(2020, 1, 1)) == listed(state="RUNNING") == []


def test_a_key_makes_a_second_call_return_the_first_job(client):
    first = client.run(["true"], idempotency_key="night 7")
    assert client.run(["true"], idempotency_key="night 7").id == first.id
    with pytest.raises(heddle.ApiError, match="idempotency_key_reused"):
        client.run(["false"], idempotency_key="night 7")


def test_a_refusal_has_the_servers_code_and_remedy(client):
    with pytest.raises(heddle.ApiError) as raised:
        client.run(["true"], queue="nightly")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.status, error.code) == (400, "invalid_queue")
    assert "nightly" in error.detail and "heddle queue list" in error.remedy
    assert error.detail in str(error) and error.remedy in str(error)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"command": "echo hi"}, TypeError, "command takes a list"),
        ({"command": ["sleep", 1]}, TypeError, "command: 1 is not a string"),
        ({"memory_mb": 5}, TypeError, "did you mean 'memory'"),
        ({"memory": "lots"}, ValueError, "memory: 'lots' is not a size"),
        ({"timeout": "soon"}, ValueError, "timeout: 'soon' is not a duration"),
        ({"time_limit": -1}, ValueError, "time_limit: -1 is not a duration"),
        ({"env": ["A=1"]}, TypeError, "env: it takes a dict"),
        ({"tasks": 1.5}, TypeError, "tasks: 1.5 is not a whole number"),
        ({"array": []}, ValueError, "array: it needs at least one index"),
        ({"array": range(-1, 3)}, ValueError, "none below 0"),
        ({"array": "1-9%2", "max_parallel": 3}, ValueError, "not both"),
        ({"files": ["absent.txt"]}, FileNotFoundError, "absent.txt"),
        ({"files": ["/dev/null"]}, ValueError, "neither a file nor a folder"),
        ({"files": [heddle.File(b"x")]}, ValueError, "a file has no name"),
        ({"files": ["file:///a#fast"]}, ValueError, "'fast' is not an option of a URL"),
        ({"idempotency_key": "a\nb"}, ValueError, "printable ASCII"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(client, requests, options, error, message):
    with pytest.raises(error, match=message):
        client.run(**{"command": ["true"], **options})
    assert requests == []
