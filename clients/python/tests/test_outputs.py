import io
import os
import tarfile
from pathlib import Path

import heddle
import pytest
from cluster import until
from heddle.files.unpack import unpack
from heddle.transport import Response


def tar_of(*entries):
    """Each entry is a name for a file, or a name and a target for a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, *target in entries:
            entry = tarfile.TarInfo(name)
            if target:
                entry.type, entry.linkname = tarfile.SYMTYPE, target[0]
            archive.addfile(entry, io.BytesIO())
    buffer.seek(0)
    return buffer


def test_each_tasks_last_run_lands_in_its_folder(client):
    script = """mkdir -p out/void; echo $HEDDLE_TASK_INDEX.$HEDDLE_TASK_ATTEMPT >out/run
        chmod +x out/run; ln -s run out/link; touch unwanted; [ $HEDDLE_TASK_ATTEMPT = 2 ]"""
    job = client.run(["sh", "-c", script], array="3-4", outputs=["out"], retries=1).wait()
    expected = [Path(f"a/b/{task}/out/{name}") for task in (3, 4) for name in ("link", "run")]
    for _ in "first", "over the first":
        assert sorted(job.fetch_outputs("a/b")) == expected
    assert Path("a/b/4/out/link").is_symlink() and Path("a/b/4/out/link").read_text() == "4.2\n"
    assert os.access("a/b/3/out/run", os.X_OK) and Path("a/b/3/out/void").is_dir()
    assert {path.parts[1] for path in job.fetch_outputs("one", task=4)} == {"4"}
    with pytest.raises(ValueError, match="no task 9"):
        job.fetch_outputs("none", task=9)


def test_a_running_task_gives_what_it_has_so_far(client):
    job = client.run(["sh", "-c", "echo 12 >epoch; echo started; sleep 600"], outputs=["epoch"])
    until("the task has started", job.logs)
    assert [path.read_text() for path in job.fetch_outputs("now")] == ["12\n"]
    job.kill().wait()


def test_a_job_without_outputs_gives_no_files(client):
    assert client.run(["true"]).wait().fetch_outputs("out") == []


def test_a_damaged_download_is_tried_again_and_never_unpacked(client, monkeypatch):
    job = client.run(["sh", "-c", "echo precious >file"], outputs=["file"]).wait()
    chunks, faults = Response.chunks, [4]

    def damaged(self):
        body = b"".join(chunks(self))
        if b"precious" in body and faults[0]:
            faults[0] -= 1
            body = body.replace(b"precious", b"spoiled!")
        yield body

    monkeypatch.setattr(Response, "chunks", damaged)
    with pytest.raises(heddle.TransferError, match="is damaged"):
        job.fetch_outputs("out")
    assert list(Path("out").iterdir()) == []
    assert [path.read_text() for path in job.fetch_outputs("out")] == ["precious\n"]


@pytest.mark.parametrize("way", ["dots", "absolute", "link in the tar", "link in the destination"])
def test_nothing_lands_outside_the_destination(tmp_path, way):
    outside, dest = tmp_path / "outside", tmp_path / "dest"
    outside.mkdir()
    dest.mkdir()
    (dest / "old").symlink_to(outside)
    entries = {
        "dots": [("../outside/file",)],
        "absolute": [(f"{outside}/file",)],
        "link in the tar": [("new", str(outside)), ("new/file",)],
        "link in the destination": [("old/file",)],
    }
    with pytest.raises(heddle.TransferError, match=r"outside|is a link"):
        unpack(tar_of(*entries[way]), dest)
    assert list(outside.iterdir()) == []


def test_a_file_replaces_a_link_and_not_its_target(tmp_path):
    (tmp_path / "target").write_text("kept")
    unpack(tar_of(("file", str(tmp_path / "target")), ("file",)), tmp_path / "dest")
    assert (tmp_path / "target").read_text() == "kept"
    assert not (tmp_path / "dest/file").is_symlink()
