import heddle
import pytest
from cluster import Cluster, until


def test_a_long_log_is_whole_and_no_character_is_split(client, monkeypatch):
    monkeypatch.setattr("heddle.logs.PIECE_BYTES_MAX", 10_001)
    job = client.run(["sh", "-c", r"yes €€€ | head -n 10000; printf 'bad \377' >&2"]).wait()
    assert job.logs(stream="stdout") == "€€€\n" * 10_000
    assert job.logs() == "€€€\n" * 10_000 + "bad \ufffd"


def test_lines_arrive_while_the_tasks_run(client, tmp_path):
    script = "echo one; until [ -e go ]; do sleep 0.02; done; printf 'two\nno end' >&2"
    job = client.run(["sh", "-c", script], tasks=2, chdir=tmp_path)
    lines = job.follow()
    assert {(it.task, str(it)) for it in (next(lines), next(lines))} == {(0, "one"), (1, "one")}
    assert job.logs() == "one\none\n"
    (tmp_path / "go").touch()
    rest = [(it.task, it.stream, it.text) for it in lines]
    assert sorted(rest) == [(task, "stderr", text) for task in (0, 1) for text in ("no end", "two")]
    assert job.status().has_ended


def test_following_takes_in_later_tasks_and_retries(client):
    script = "echo $HEDDLE_TASK_INDEX.$HEDDLE_TASK_ATTEMPT; [ $HEDDLE_TASK_ATTEMPT = 2 ]"
    job = client.run(["sh", "-c", script], array="0-2%1", retries=1)
    assert sorted(map(str, job.follow())) == ["0.1", "0.2", "1.1", "1.2", "2.1", "2.2"]
    assert [line.text for line in job.follow(1, stream="stdout")] == ["1.1", "1.2"]


def test_a_task_that_never_started_has_no_stdout(client):
    job = client.run(["no-such-program"]).wait()
    assert job.logs(stream="stdout") == ""
    assert list(job.follow(stream="stdout")) == []
    assert "no-such-program" in job.status().diagnostics


def test_a_gap_is_a_warning_and_a_dead_node_an_error(tmp_path):
    with Cluster(tmp_path, agent_flags=["--log-mb=1", "--no-log-aggregation"]) as cluster:
        job = cluster.client().run(["seq", "1000000"]).wait()
        with pytest.warns(heddle.IncompleteLogWarning, match="stdout .* bytes are gone"):
            assert job.logs().endswith("\n999999\n1000000\n")

        cluster.daemons["n1"].terminate()
        until("the agent has ended", lambda: cluster.daemons["n1"].poll() is not None)
        with pytest.raises(heddle.ApiError, match=r"node_unreachable|logs_gone"):
            job.logs()


def test_a_short_piece_does_not_end_a_log(client, monkeypatch):
    """A reply ends at a gap, which these replies stand for by being shorter than was asked."""
    send = heddle.transport.Transport.send

    def send_short(self, method, path, query=None, *args, **kwargs):
        query = {**query, "limit": 3} if "/logs/" in path else query
        return send(self, method, path, query, *args, **kwargs)

    job = client.run(["echo", "many short pieces"]).wait()
    monkeypatch.setattr(heddle.transport.Transport, "send", send_short)
    assert job.logs() == "many short pieces\n"
    assert [line.text for line in job.follow()] == ["many short pieces"]
