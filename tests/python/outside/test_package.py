"""What pip installs, from a git URL and from a wheel, used where there is no checkout.

No package index is used, so each environment takes cffi and the like from its interpreter.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import SOURCE

BUILD_DEADLINE_SECONDS = 1500
SYSTEM_PYTHON = "/usr/bin/python3"
TRACE = "; MaxProcs: 2\n" + "".join(
    f"{job} 0 0 100 2 -1 -1 2 100 -1 1 1 1 1 1 -1 -1 -1\n" for job in (1, 2, 3)
)
PROGRAM = """
import sys
import lattice_sdk
from lattice_sdk import AllocationSpec, Executor, LocalCluster, replay

assert lattice_sdk.__file__.startswith(sys.prefix)
print(replay.run(replay.Trace.read("three.swf"), "fcfs").measures.mean_wait_seconds)
with LocalCluster(nodes=2) as cluster, cluster.client() as client, Executor(cluster) as executor:
    job = client.submit(AllocationSpec(script_text="#!/bin/sh\\n#SBATCH -N 2\\nsrun echo hello\\n"))
    print(client.wait(job.id).state, *(line.message for line in client.stream_logs(job.id)))
    print(executor.submit(lambda: sys.prefix).result() == sys.prefix)

# These bring their own builds of libraries that Lattice has loaded by now.
import sqlite3, ssl
"""


def run(*words, cwd, **variables):
    env = {"PATH": "/usr/bin:/bin", "HOME": os.environ["HOME"], "SLURM_CONF": "/dev/null"}
    result = subprocess.run(
        list(map(str, words)),
        cwd=cwd,
        env=env | variables,
        capture_output=True,
        text=True,
        timeout=BUILD_DEADLINE_SECONDS,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(python, home, *words):
    run(python, "-m", "venv", "--system-site-packages", "--without-pip", "venv", cwd=home)
    run(home / "venv/bin/python", "-m", "pip", "install", "--no-index", *words, cwd=home)
    return home


def commit_working_tree(repository):
    names = run("git", "ls-files", "-coz", "--exclude-standard", cwd=SOURCE).split("\0")
    for name in filter(lambda each: (SOURCE / each).is_file(), names):
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SOURCE / name, repository / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *words, cwd=repository)
    return run("git", "rev-parse", "HEAD", cwd=repository).strip()


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    home, repository = tmp_path_factory.mktemp("git"), tmp_path_factory.mktemp("repository")
    url = f"git+{repository.as_uri()}@{commit_working_tree(repository)}"
    install(SYSTEM_PYTHON, home, "--no-build-isolation", "--cache-dir=cache", url)
    shutil.rmtree(repository)
    return home


@pytest.fixture(scope="module")
def from_wheel(from_git, tmp_path_factory):
    """The wheel that pip made of that commit, bundled, and in another version of Python."""
    home = tmp_path_factory.mktemp("wheel")
    (built,) = (from_git / "cache").rglob("*.whl")
    tools = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    run(SOURCE / "scripts/bundle-wheel.sh", built, home, cwd=home, PATH=tools)
    return install(sys.executable, home, *home.glob("*.whl"))


@pytest.fixture(params=["from_git", "from_wheel"])
def home(request):
    return request.getfixturevalue(request.param)


def test_it_replays_a_trace_and_runs_jobs(home):
    (home / "three.swf").write_text(TRACE)
    printed = run(home / "venv/bin/python", "-c", PROGRAM, cwd=home)
    assert printed.splitlines() == ["100.0", "Completed hello hello", "True"]


def test_its_commands_run_a_cluster(home):
    lattice = home / "venv/bin/lattice"
    run(lattice, "cluster", "up", "--nodes", 1, cwd=home)
    try:
        result = run(lattice, "launch", "echo", "hello", cwd=home)
    finally:
        run(lattice, "cluster", "down", cwd=home)
    assert result == "hello\n"
    assert "slowdown" in run(home / "venv/bin/rm-replay", "--workload", "burst", cwd=home)
    assert "--allow-changes" in run(home / "venv/bin/lattice-mcp", "--help", cwd=home)


def test_it_carries_the_programs_that_agents_start(home):
    carried = {path.name for path in (home / "venv").glob("lib/*/*/_lattice_native/bin/*")}
    helpers = ("supervisor", "step", "preparer", "steward", "puller", "stager", "logger", "prober")
    assert {f"lattice-{name}" for name in helpers} <= carried


def test_it_is_marked_as_typed(home):
    marks = (home / "venv").glob("lib/*/site-packages/*/py.typed")
    assert {mark.parent.name for mark in marks} == {"lattice_sdk", "_lattice_native"}


def test_the_wheel_needs_only_the_c_library_zlib_and_openssl(from_wheel):
    (native,) = (from_wheel / "venv").glob("lib/*/site-packages/_lattice_native")
    lines = run("ldd", native / "lib/liblattice.so", *native.glob("bin/*"), cwd=from_wheel)
    outside = {
        line.split()[0].partition(".")[0]
        for line in lines.splitlines()
        if "=>" in line and str(from_wheel) not in line
    }
    assert outside <= {"libc", "libm", "libz", "libcrypto"}
