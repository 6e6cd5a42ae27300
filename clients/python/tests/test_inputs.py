import hashlib
import io
import os
import random
import shutil
import subprocess
import tarfile
from pathlib import Path

import heddle
import pytest
from cluster import Cluster
from heddle.files import uploads
from heddle.files.folders import pack_folder


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def uploaded_bytes(requests):
    total = sum(body.size for method, _, _, body, _ in requests if method == "PUT")
    requests.clear()
    return total


def shipped_files(folder):
    tar = b"".join(chunk for part in pack_folder(folder, True) for chunk in part.chunks())
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        return sorted(entry.name for entry in archive if not entry.isdir())


def test_each_kind_of_file_reaches_the_task(client, tmp_path):
    write({"run.sh": "#!/bin/sh\ncat a=b renamed lib/x in/x url sub/bytes", "a=b": "1", "c": "2"})
    write({"lib/x": "3", "d": "4", "empty": ""})
    Path("run.sh").chmod(0o755)
    shutil.make_archive("in", "gztar", "lib")
    url = f"url=file://{tmp_path}/d#sha256={hashlib.sha256(b'4').hexdigest()},private"
    files = [
        "run.sh",
        "a=b",
        "renamed=c",
        Path("lib"),
        url,
        heddle.File(b"5", "sub/bytes"),
        "empty",
    ]
    job = client.run(["./run.sh"], files=files, archives=["in.tar.gz"])
    assert job.wait(check=True).logs() == "123345"


def test_the_current_folder_keeps_its_shape_and_obeys_gitignore(client):
    long_name = "é" * 100
    write({".gitignore": "*.log", "a.log": "", ".git/HEAD": "", f"src/{long_name}": "x", "bin": ""})
    Path("bin").chmod(0o755)
    Path("void").mkdir()
    Path("link").symlink_to("src")
    os.mkfifo("pipe")
    os.utime("bin", (1234567890, 1234567890))
    script = "find . -mindepth 1 -printf '%P %y\n'; test -x bin && stat -c %Y bin"
    lines = client.run(["sh", "-c", script], files=".").wait(check=True).logs().splitlines()
    shape = [".gitignore f", "bin f", "link l", "src d", f"src/{long_name} f", "void d"]
    assert sorted(lines) == sorted([*shape, "1234567890"])


def test_only_what_has_changed_is_sent_again(client, requests):
    large = random.Random(1).randbytes(5_000_000)
    write({f"many/{n:03}": random.Random(n).randbytes(30_000) for n in range(300)} | {"big": large})

    def checksums(*names, files=(".",)):
        job = client.run(["sha256sum", *names], files=files).wait(check=True)
        assert job.logs() == subprocess.check_output(["sha256sum", *names], text=True)
        return uploaded_bytes(requests)

    assert checksums("big", "many/299") > 14_000_000
    assert checksums("big") == 0
    assert checksums("big", files=["big"]) == 0
    write({"many/150": "changed"})
    assert 0 < checksums("many/150") < 4_000_000


def test_a_remembered_digest_is_not_used_for_a_changed_file(client, monkeypatch):
    monkeypatch.setattr(uploads, "SETTLING_SECONDS", -1)
    for letter in "ab":
        write({"data": letter * 2_000_000})
        os.utime("data", (1, 1))
        assert client.run(["head", "-c1", "data"], files=["data"]).wait().logs() == letter


@pytest.mark.parametrize("content", [b"short", b"b" * 200_000], ids=["shorter", "same size"])
def test_a_file_that_changes_during_its_upload_is_named(client, monkeypatch, content):
    write({"data": b"a" * 200_000})

    def change_then_upload(transport, parts):
        write({"data": content})
        uploads.upload_missing(transport, parts)

    monkeypatch.setattr("heddle.submission.upload_missing", change_then_upload)
    with pytest.raises(heddle.TransferError, match="data changed while"):
        client.run(["true"], files=["data"])


def test_a_full_store_refuses_inputs_and_leaves_outputs_on_the_node(tmp_path):
    with Cluster(tmp_path, server_flags=["--file-quota-mb=1"]) as cluster:
        client = cluster.client()
        with pytest.raises(heddle.ApiError, match="file_store_full"):
            client.run(["true"], files=[heddle.File(bytes(3_000_000), "big")])
        job = client.run(["sh", "-c", "head -c 3000000 /dev/zero >big"], outputs="big").wait()
        assert job.containers()[0].exit_status == -112
        assert [path.stat().st_size for path in job.fetch_outputs("out")] == [3_000_000]


RULES = (
    "# comment|*.log|!keep.log|/top|build/|docs/**/gen|**/cache|deep/**|!deep/kept|sub/*.tmp|?.o|"
    r"[a-c]x|[!a-c]y|[[:digit:]]z|\#hash|\!bang|trailing  |space\ |a**b|[broken"
).replace("|", "\n")
NAMES = """
a.log keep.log sub/b.log sub/keep.log top sub/top build/x sub/build/x other/build docs/gen
docs/a/b/gen cache/x sub/cache deep/a/b deep/kept sub/a.tmp sub/inner/a.tmp a.o ab.o ax dx ay dy 1z
az #hash !bang trailing space a-b a/b excluded global sub/global sub/excluded only/a.py only/a.txt
only/in/b.py only/in/b.txt"""


def test_the_ignore_rules_agree_with_git(tmp_path, monkeypatch):
    write({f"repo/{name}": "" for name in [*NAMES.split(), "space "]})
    write({"repo/.gitignore": RULES, "repo/sub/.gitignore": "!b.log\r\n/top\r\n"})
    write({"repo/only/.gitignore": "*\n!*/\n!*.py", "config/git/ignore": "global"})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    outside_a_repository = shipped_files(tmp_path / "repo/sub")
    assert {"global", "a.tmp", "keep.log"} <= {*outside_a_repository}
    assert "top" not in outside_a_repository

    subprocess.run(["git", "init", "--quiet", "repo"], check=True)
    write({"repo/.git/info/exclude": "excluded"})
    for folder in tmp_path / "repo", tmp_path / "repo/sub":
        command = ["git", "ls-files", "-z", "--others", "--exclude-standard"]
        by_git = subprocess.check_output(command, cwd=folder, text=True).split("\0")[:-1]
        assert shipped_files(folder) == sorted(by_git)
