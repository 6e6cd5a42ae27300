import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import heddle
import pytest
from cluster import PATIENCE

GATED = ["sh", "-c", "echo before; until [ -e go ]; do sleep 0.02; done; echo after"]


def test_waiting_and_following_go_on_through_a_leader_kill(replicated):
    leader = replicated.wait_until_healthy()
    job = heddle.Client(leader).run(GATED, chdir=".")
    lines = job.follow()
    assert next(lines).text == "before"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(job.wait, PATIENCE, check=True)
        replicated.kill(leader)
        Path("go").touch()
        assert [line.text for line in lines] == ["after"]
        assert waiting.result().logs() == "before\nafter\n"


def test_submissions_during_a_leader_kill_each_make_one_job(replicated):
    leader = replicated.wait_until_healthy()
    client = heddle.Client(leader, user="many")

    def submit(number):
        if number == 20:
            replicated.kill(leader)
        return client.run(["true"], name=str(number)).id

    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(submit, range(40)))
    assert sorted(status.id for status in client.jobs(user="many")) == sorted(ids)


def test_a_frozen_server_is_left_for_another(replicated):
    leader = replicated.wait_until_healthy()
    follower = next(url for url in replicated.urls if url != leader)
    job = heddle.Client(follower).run(["true"])
    os.kill(replicated.daemons[follower].pid, signal.SIGSTOP)
    try:
        assert job.wait(PATIENCE).status().succeeded
    finally:
        os.kill(replicated.daemons[follower].pid, signal.SIGCONT)


def test_a_submission_whose_reply_is_lost_is_not_made_twice(cluster):
    """The first server is a relay that passes the request on, and drops the reply."""
    replies = []

    def relay(listener):
        with listener.accept()[0] as near, socket.create_connection((cluster.host, 8081)) as far:
            request = b""
            while not request.endswith(b"}"):
                request += near.recv(65536)
            far.sendall(request)
            replies.append(far.recv(65536))

    with socket.create_server((cluster.host, 0)) as listener:
        thread = threading.Thread(target=relay, args=[listener], daemon=True)
        thread.start()
        relay_url = f"{cluster.host}:{listener.getsockname()[1]}"
        client = heddle.Client([relay_url, *cluster.urls], user="once")
        job = client.run(["true"])
        thread.join()
    assert replies[0].startswith(b"HTTP/1.1 201")
    assert [status.id for status in client.jobs(user="once")] == [job.id]


def test_a_wrong_address_fails_without_retries(cluster):
    client = heddle.Client(f"{cluster.host}:1", retry_timeout="1d")
    with pytest.raises(heddle.UnreachableError, match=f"{cluster.host}:1.*HEDDLE_SERVER"):
        client.run(["true"])
    with pytest.raises(heddle.UnreachableError), heddle.Executor(client) as executor:
        executor.submit(print)


def test_another_program_on_the_port_is_reported(cluster):
    def answer(listener):
        with listener.accept()[0] as connection, suppress(OSError):
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 4\r\n\r\noops")

    with socket.create_server((cluster.host, 0)) as listener:
        threading.Thread(target=answer, args=[listener], daemon=True).start()
        with pytest.raises(heddle.UnreachableError, match="is not Heddle's: 404 'oops'"):
            heddle.Client(f"{cluster.host}:{listener.getsockname()[1]}").job("any")


def test_futures_fail_when_an_outage_lasts_too_long(replicated):
    replicated.wait_until_healthy()
    client = replicated.client(retry_timeout=0, outage_timeout=0)
    with heddle.Executor(client, labels="none", lease=3) as executor:
        future = executor.submit(print)
        for url in replicated.urls:
            replicated.kill(url)
        assert isinstance(future.exception(PATIENCE), heddle.HeddleError)
        with pytest.raises(heddle.UnreachableError):
            future.job.wait()
