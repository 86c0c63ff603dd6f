"""Quarantined GPUs steer the real scheduler."""

import pytest
from harness import wait_until

DEVICES = 'echo "$CUDA_VISIBLE_DEVICES"'


def start(new_cluster, *words):
    cluster = new_cluster.up("--nodes", 2, "--gpus", 2, *words)
    wait_until(lambda: len(cluster.json("gpus")) == 4)
    return cluster


@pytest.fixture
def fleet(new_cluster):
    return start(new_cluster)


def test_an_evicted_job_moves_although_its_node_has_a_gpu_left(fleet):
    job = fleet.wait_for(fleet.queue("--gpus-per-node=1"), state="Running")
    (node,) = job["nodes"]
    fleet.run("trust", "quarantine", f"{node}:0")
    assert fleet.wait_for(job["id"], state="Running", attempt=2)["nodes"] != [node]
    assert fleet.output_of(DEVICES, "--gpus-per-node=1") == "1\n"


def test_however_a_job_asks_for_gpus_it_waits_for_all_of_them_and_blocks_nobody(fleet):
    fleet.run("trust", "quarantine", "n1:0")
    fleet.run("trust", "quarantine", "n2:1")
    ways = [["--gpus=2"], ["--gpus-per-node=2"], ["--ntasks=2", "--gpus-per-task=1"]]
    waiting = [fleet.submit_sh(DEVICES, *words) for words in ways]
    for job_id in waiting:
        fleet.why(job_id, "nodes_unavailable")
        assert "GPUs that are quarantined (2 " in fleet.run("why", job_id)
    assert "lattice trust reinstate" in fleet.run("why", waiting[0])
    assert fleet.output_of(DEVICES, "--nodelist=n2") == "0\n"

    fleet.run("trust", "reinstate", "n2:1")
    for job_id in waiting:
        fleet.run("wait", job_id)
        assert fleet.job(job_id)["nodes"] == ["n2"]
        assert fleet.run("logs", job_id) == "0,1\n"


def test_an_evicted_job_leaves_a_shared_node_that_has_no_gpu_left_for_it(new_cluster):
    cluster = start(new_cluster, "--shared")
    first, second = (cluster.occupy("--gpus-per-node=1") for _ in range(2))
    (node,) = cluster.job(first)["nodes"]
    assert cluster.job(second)["nodes"] == [node]
    cluster.run("trust", "quarantine", f"{node}:0")
    assert cluster.wait_for(first, state="Running", attempt=2)["nodes"] != [node]
    assert cluster.job(second)["attempt"] == 1
