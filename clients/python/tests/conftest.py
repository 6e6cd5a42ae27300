import os
import uuid

import pytest
from cluster import Cluster


@pytest.fixture(scope="session", autouse=True)
def without_the_users_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("HEDDLE_", "GIT_"))]:
            patch.delenv(name)
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        yield


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def three_servers(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("replicated"), servers=3) as cluster:
        yield cluster


@pytest.fixture
def replicated(three_servers):
    """A test may kill these servers. They are started again afterwards."""
    yield three_servers
    for url in three_servers.urls:
        if three_servers.daemons[url].poll() is not None:
            three_servers.start_server(url)


@pytest.fixture
def client(cluster):
    """Each test acts as a user of its own, so it can list and count its jobs and uploads."""
    with cluster.client(user=f"user-{uuid.uuid4().hex[:8]}") as client:
        yield client


@pytest.fixture
def requests(monkeypatch):
    """The method, path, query, body and headers of each request that the package makes."""
    from heddle.transport import Transport

    sent, send = [], Transport.send

    def record(self, method, path, query=None, body=None, headers=None, stream=False):
        sent.append((method, path, dict(query or {}), body, dict(headers or {})))
        return send(self, method, path, query, body, headers, stream)

    monkeypatch.setattr(Transport, "send", record)
    return sent
