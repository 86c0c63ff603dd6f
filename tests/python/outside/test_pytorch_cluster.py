"""The example, on four ranks of two nodes, from sbatch to `lattice trust show`."""

import json
import shutil
import sys
import time
from pathlib import Path

import isolated_cluster
from harness import SOURCE

GPUS = "n1:0", "n1:1", "n2:0", "n2:1"
# Six processes load PyTorch, which on a busy machine outlasts the harness's patience.
DEADLINE_SECONDS = 900


def test_flips_are_traced_to_their_gpus_after_a_clean_run_and_a_requeue(namespaces, new_cluster):
    cluster = new_cluster
    slurm = isolated_cluster.start(cluster, "--nodes", 2, "--gpus", 2)

    def wait_until(condition):
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not condition():
            is_failed = cluster.job(1)["state"] == "Failed"
            assert not is_failed and time.monotonic() < deadline, cluster.read("slurm-1.out")
            time.sleep(0.5)

    example, wrapper = SOURCE / "examples/train_monitored", Path(__file__).parent / "torch_job.py"
    cluster.write(
        "submit.sh",
        f"""
        eval "$({shutil.which("micromamba")} shell hook --shell bash)"
        micromamba activate {sys.prefix}
        sbatch {example}.sbatch {wrapper} {example}.py --steps 2202
        """,
    )
    assert slurm("bash -e submit.sh", env={"PYTHONDONTWRITEBYTECODE": "1"}).endswith("job 1\n")

    wait_until(lambda: len(list(cluster.work.glob("?.json"))) == 4)
    for rank in range(4):
        assert json.loads(cluster.read(f"{rank}.json")) == {
            "environment": [sys.prefix, sys.prefix],
            "backend": ["gloo", 4],
            "anomalies": [],
            "runs": [2001, 2001, 21, 11],
        }
    assert isolated_cluster.anomalies(cluster, *GPUS) == {}

    slurm("scontrol requeue 1")
    wait_until(lambda: cluster.job(1)["state"] == "Completed")
    assert "resuming after step 2000\n" in cluster.read("slurm-1.out")
    assert isolated_cluster.anomalies(cluster, *GPUS) == {
        "n1:1": [("recompute_mismatch", 2201)],
        "n2:0": [("replica_mismatch", 2100)],
    }
    for gpu, rank in ("n1:1", 1), ("n2:0", 2):
        (shown,) = cluster.json("trust", "show", gpu)["anomalies"]
        assert (shown["job"], shown["attempt"], shown["rank"]) == (1, 2, rank)
    assert "the replica of rank 2 differs from 3" in cluster.run("trust", "show", "n2:0")
    assert "the gradient of 0.weight" in cluster.run("trust", "show", "n1:1")
