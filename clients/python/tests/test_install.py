"""Installs the package as a user would, and runs it away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cluster import PACKAGE, PATIENCE, REPOSITORY, until

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
PROGRAM = """
import importlib.metadata, os, pathlib, sys, time, heddle

package = pathlib.Path(heddle.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()
here = pathlib.Path.cwd()

def square(number):
    with open(here / "runs", "a") as runs:
        print(number, file=runs)
    while not (here / "go").exists():
        time.sleep(0.02)
    return number * number

with heddle.Executor(max_parallel=3) as executor:
    print(sum(executor.map(square, range(10))))
print(heddle.Client().run(["echo", "hi"]).wait().logs(), end="")
print(importlib.metadata.version("heddle"))
"""


def wheel():
    build = [sys.executable, "-m", "flit_core.wheel", "--outdir", Path("dist").absolute(), PACKAGE]
    subprocess.run(build, check=True)
    return next(Path("dist").glob("heddle-*-py3-none-any.whl"))


def git_url():
    """The repository is a copy, so that changes that are not committed yet are tested too."""
    shutil.copytree(PACKAGE, "repository/clients/python")
    git = ["git", "-C", "repository", "-c", "user.name=Test", "-c", "user.email=test@localhost"]
    for command in ["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=Copy"]:
        subprocess.run([*git, *command], check=True)
    return f"git+{Path('repository').absolute().as_uri()}#subdirectory=clients/python"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_installed_package_gets_its_result_across_a_leader_kill(replicated, source):
    python = Path("venv/bin/python").absolute()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    subprocess.run([*PIP, "--python", python, "install", "--no-compile", source()], check=True)

    leader = replicated.wait_until_healthy()
    env = {**os.environ, "HEDDLE_SERVER": leader}
    with subprocess.Popen([python, "-c", PROGRAM], env=env, stdout=subprocess.PIPE) as process:
        try:
            until("a call runs", lambda: Path("runs").exists() or process.poll() is not None)
            replicated.kill(leader)
            Path("go").touch()
            output = process.communicate(timeout=PATIENCE)[0].decode()
        finally:
            process.kill()
    version = re.search(r'^version = "(.*)"', (REPOSITORY / "Cargo.toml").read_text(), re.M)[1]
    assert output.splitlines() == ["285", "hi", version]
    assert sorted(map(int, Path("runs").read_text().split())) == list(range(10))
