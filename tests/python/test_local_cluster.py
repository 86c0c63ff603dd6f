"""LocalCluster starts real daemons, and leaves nothing behind however its owner ends."""

import contextlib
import gc
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
from harness import is_alive, wait_until
from lattice_sdk import LatticeClient, LocalCluster
from lattice_sdk.errors import (
    LatticeError,
    LatticeInvalidError,
    LatticeNotFoundError,
    LatticeStateError,
)


@pytest.fixture
def scratch(monkeypatch):
    """Where temporary clusters go."""
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("TMPDIR", directory)
        yield Path(directory).resolve()


def processes_of(scratch):
    """All that inherited that TMPDIR, as the keeper and the daemons do."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"TMPDIR={scratch}\0".encode() in (process / "environ").read_bytes():
                found.append(int(process.name))
    return found


def is_clean(scratch):
    return not processes_of(scratch) and not any(scratch.iterdir())


def pid_of(directory, daemon):
    return int((Path(directory) / f"{daemon}.pid").read_text())


@contextlib.contextmanager
def owner(source):
    """A program in a process group of its own, as a terminal or Jupyter starts one."""
    head = "import os, signal, sys\nfrom lattice_sdk import LocalCluster\n"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-Bu", "-c", head + source], text=True, start_new_session=True, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_closing_removes_daemons_jobs_and_directory(scratch, tmp_path):
    with LocalCluster() as cluster:
        assert cluster.directory.parent == scratch
        assert cluster.directory.stat().st_mode & 0o077 == 0
        assert repr(cluster) == f"<LocalCluster in {cluster.directory}: 1 server, 2 nodes>"
        client = cluster.client()
        job = client.submit(entrypoint="echo $$; exec sleep 600", working_dir=tmp_path).id
        pids = [int(wait_until(lambda: client.logs(job))), *processes_of(scratch)]
        assert pid_of(cluster.directory, "n2") in pids

    assert is_clean(scratch)
    assert not [pid for pid in pids if Path(f"/proc/{pid}").exists()], "not even a zombie"
    assert cluster.closed and "closed" in cluster._repr_html_()
    cluster.close()
    for use in (cluster.client, cluster.revive, client.list_nodes):
        with pytest.raises(LatticeStateError, match="closed"):
            use()


def test_options_reach_the_daemons_and_clients_find_them(scratch, tmp_path, monkeypatch):
    monkeypatch.setenv("LATTICE_TOKEN", "of.another.cluster")
    (tmp_path / "topology.conf").write_text("SwitchName=leaf Nodes=n1\n")
    settings = {"kill_grace": timedelta(seconds=2), "local_host_names": False}
    options = {"gpus": 2, "gpu_type": "toy", "cpus": 3, "topology": tmp_path / "topology.conf"}
    with LocalCluster(1, shared=True, settings=settings, **options) as cluster:
        node = cluster.client().call("GetNode", {"id": "n1"})["attributes"]
        assert (node["cpus"], node["gpu_count"], node["gpu_type"]) == (3, 2, "toy")
        assert node["group"] == "leaf"
        assert cluster.client().call("GetVCluster", {"name": "default"})["spec"]["shared"]
        assert 'kill_grace: "2000ms"' in (cluster.directory / "agent.yaml").read_text()
        assert (
            "n1" in subprocess.check_output(["lattice", "nodes"], env=cluster.environment).decode()
        )
        with LatticeClient(cluster.url, token=cluster.token).blocking() as over_http:
            assert over_http.call("GetCaller", {})["role"] == "admin"
        assert isinstance(cluster.async_client(), LatticeClient)
        with pytest.raises(TypeError, match="endpoint"):
            pickle.dumps(cluster)


def test_a_faulty_gpu_is_caught_and_can_be_replaced(scratch, tmp_path):
    with LocalCluster(1, gpus=1) as cluster:
        client = cluster.client()
        cluster.inject_fault("n1:0", None, unit=3)
        job = client.submit(entrypoint="true", gpus=1, working_dir=tmp_path, requeue="never").id
        wait_until(lambda: client.call("GetGpu", {"id": "n1:0"})["state"] != "Healthy")
        faulty = client.call("GetGpu", {"id": "n1:0"})["uuid"]
        client.cancel(job)
        wait_until(lambda: not client.call("GetNode", {"id": "n1"})["busy"])
        cluster.clear_faults("n1:0")

        def replace():
            with contextlib.suppress(LatticeStateError):  # The agent still holds the job.
                cluster.replace_gpu("n1:0")
                return True

        wait_until(replace)
        wait_until(lambda: client.call("ListGpus", {})["gpus"][0]["uuid"] != faulty)
        with pytest.raises(LatticeNotFoundError, match="no GPU n9:0"):
            cluster.replace_gpu("n9:0")
        with pytest.raises(LatticeInvalidError, match="fma"):
            cluster.inject_fault("n1:0", "fmaa")
    assert is_clean(scratch)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"nodes": 0}, "nodes cannot be 0"),
        ({"servers": 2}, "1, 3 or 5 servers"),
        ({"settings": {"kill_grase": "1s"}}, "kill_grace"),
        ({"gpus": 1, "this_machine": True}, "CUDA_VISIBLE_DEVICES"),
        ({"directory": ""}, "empty"),
    ],
)
def test_a_refused_start_leaves_nothing(scratch, options, complaint):
    with pytest.raises(LatticeError, match=complaint):
        LocalCluster(**options)
    assert is_clean(scratch)


def test_a_given_directory_is_kept_and_a_running_cluster_left_alone(scratch):
    place = scratch / "<mine>"
    with LocalCluster(1, directory=place) as first:
        job = first.client().submit(entrypoint="true", hold=True).id
        with pytest.raises(LatticeStateError, match="already running"):
            LocalCluster(directory=place, gpus=1)
        assert is_alive(pid_of(place, "server-1")) and is_alive(pid_of(place, "n1"))
        assert "&lt;mine&gt;" in first._repr_html_()
    assert not processes_of(scratch)

    with LocalCluster(directory=place) as second:
        assert second.client().status(job).reason == "held"
        assert repr(second).endswith("1 server, 1 node>")


def test_it_lasts_as_long_as_a_client_and_no_longer(scratch):
    client = LocalCluster(1).client()
    gc.collect()
    assert len(client.list_nodes()) == 1
    del client
    # The client's thread may hold the connection a moment longer.
    wait_until(lambda: gc.collect() >= 0 and is_clean(scratch))


def test_it_cleans_up_after_a_keeper_that_was_killed(scratch):
    with LocalCluster(1) as cluster:
        server = Path(f"/proc/{pid_of(cluster.directory, 'server-1')}/stat")
        os.kill(cluster._keeper._process.pid, signal.SIGKILL)
        assert server.exists()
        with pytest.raises(LatticeError, match="has ended"):
            cluster.revive()
    assert is_clean(scratch)


def test_ctrl_c_and_a_forked_child_spare_it_and_exit_removes_it(scratch):
    source = """
cluster = LocalCluster(1)
if os.fork() == 0:
    cluster.close()
    sys.exit()
os.wait()
try:
    os.killpg(0, signal.SIGINT)
    sys.stdin.read()
except KeyboardInterrupt:
    print(cluster.client().list_nodes()[0].connected)
"""
    with owner(source) as process:
        assert process.stdout.read() == "True\n"
        assert (process.wait(), process.stderr.read()) == (0, "")
    assert is_clean(scratch)


def test_killing_its_owner_removes_it_though_a_forked_child_lives(scratch):
    source = "cluster = LocalCluster(1)\nif os.fork(): print('up')\nsys.stdin.read()"
    with owner(source) as process:
        assert process.stdout.readline() == "up\n"
        process.kill()
        wait_until(lambda: not any(scratch.iterdir()))
    wait_until(lambda: is_clean(scratch))


def test_ctrl_c_during_the_start_removes_what_had_started(scratch):
    with owner("LocalCluster(1000); sys.stdin.read()") as process:
        wait_until(lambda: any(scratch.glob("*/n1.pid")))
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == -signal.SIGINT
    assert is_clean(scratch)
