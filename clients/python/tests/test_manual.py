import re
import subprocess
import sys

import heddle
import pytest
from cluster import PACKAGE, REPOSITORY


def run_examples(page):
    program = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    return program, [line for line in output.splitlines() if line]


@pytest.fixture(autouse=True)
def in_the_cluster(cluster, monkeypatch):
    monkeypatch.setenv("HEDDLE_SERVER", cluster.urls[0])


def test_the_manual_prints_what_its_comments_say():
    program, lines = run_examples(REPOSITORY / "docs/users/python.md")
    assert lines == re.findall(r"^# (.*)", program, re.MULTILINE)


def test_the_readme_runs():
    assert run_examples(PACKAGE / "README.md")[1] == ["hi", str([n * n for n in range(10)])]


def test_the_nightly_jobs_results_are_read():
    job = heddle.Client().run(["echo", "loading"], name="nightly").wait()
    lines = run_examples(REPOSITORY / "docs/users/schedules.md")[1]
    assert lines == [f"{job.id} SUCCEEDED loading"]
