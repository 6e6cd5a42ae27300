import os
import pwd
import time
from pathlib import Path

import heddle
import pytest
from cluster import PATIENCE, Cluster


def settings(**arguments):
    return heddle.Client(**arguments)._transport.settings


def urls(**arguments):
    return [str(server) for server in settings(**arguments).servers]


def test_an_argument_overrides_a_variable_which_overrides_the_file(monkeypatch):
    assert (urls(), settings().user) == (["http://127.0.0.1:8088"], pwd.getpwuid(os.geteuid())[0])
    Path("c.toml").write_text(
        'server = ["127.0.0.1:1", "http://[::1]/"]\nuser = "ana"\nqueue = "q"'
    )
    monkeypatch.setenv("HEDDLE_CONFIG", "c.toml")
    assert (urls(), settings().user) == (["http://127.0.0.1:1", "http://[::1]:80"], "ana")
    monkeypatch.setenv("HEDDLE_SERVER", "127.0.0.1:2,https://LOCALHOST")
    assert urls() == ["http://127.0.0.1:2", "https://localhost:443"]
    assert urls(server="127.0.0.1:3") == ["http://127.0.0.1:3"]


def test_a_task_knows_all_servers_unless_it_is_pointed_at_another_cluster(monkeypatch):
    monkeypatch.setenv("HEDDLE_SERVERS", "http://127.0.0.1:1,http://127.0.0.1:2")
    monkeypatch.setenv("HEDDLE_SERVER", "http://127.0.0.1:2")
    assert urls() == ["http://127.0.0.1:2", "http://127.0.0.1:1"]
    monkeypatch.setenv("HEDDLE_SERVER", "http://127.0.0.1:3")
    assert urls() == ["http://127.0.0.1:3"]


def test_a_token_is_kept_only_for_https_and_never_shown(monkeypatch):
    Path("token").write_text("from-file\n")
    monkeypatch.setenv("HEDDLE_TOKEN", "from-variable")
    assert settings().token is None
    monkeypatch.setenv("HEDDLE_SERVER", "https://127.0.0.1:1")
    assert (settings().token, settings().user) == ("from-variable", None)
    monkeypatch.setenv("HEDDLE_TOKEN_FILE", "token")
    assert (settings().token, settings(token="given").token) == ("from-file", "given")
    assert "from-file" not in repr(settings())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"server": "ftp://localhost"}, "the scheme must be"),
        ({"server": "localhost"}, "it needs a port"),
        ({"server": "http://localhost/v1"}, "cannot have a path"),
        ({"server": []}, "is not a URL"),
        ({"token": "two words"}, "not one word"),
        ({"token_file": "absent"}, "cannot read the token in absent"),
        ({"config": "absent"}, "cannot read the configuration file absent"),
        ({"server": "https://localhost", "ca": "absent"}, "cannot read the CA's certificates"),
    ],
)
def test_a_bad_setting_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        heddle.Client(**arguments)


def test_a_secure_cluster_needs_its_ca_and_a_token(tmp_path, monkeypatch):
    with Cluster(tmp_path, secure=True) as cluster:
        Path("ana.token").write_text(cluster.cli("admin", "token", "issue", "ana"))
        monkeypatch.setenv("HEDDLE_SERVER", cluster.urls[0])
        with pytest.raises(heddle.UnreachableError, match=r"not trusted.*HEDDLE_CA"):
            heddle.Client().run(["true"])
        monkeypatch.setenv("HEDDLE_CA", "secrets/ca.crt")
        with pytest.raises(heddle.ApiError, match="unauthenticated"):
            heddle.Client().run(["true"])

        monkeypatch.setenv("HEDDLE_TOKEN_FILE", "ana.token")
        client, data = heddle.Client(), heddle.File(bytes(3_000_000), "data")
        job = client.run(["sh", "-c", "sleep 1.5; wc -c <data"], files=[data], flow="etl")
        assert [line.text for line in job.follow()] == ["3000000"]
        assert job.status().user == "ana" and len(list(client.timeline.runs("etl"))) == 1

        with heddle.Executor() as executor:
            assert executor.submit(pow, 2, 5).result() == 32
            # The watchdog's process must have been given the CA and the token too.
            job = executor.submit(time.sleep, 600).job
            executor._watchdog.stop()
            assert "has ended" in job.wait(PATIENCE).status().diagnostics
