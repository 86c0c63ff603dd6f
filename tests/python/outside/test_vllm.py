"""The real vLLM engine, in a job, loads the processor by its name and serves through it."""

import importlib.util
import json
import sys
from pathlib import Path

import harness
import pytest

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("vllm"), reason="vLLM is not installed (this is for 0.10.2)"
)
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "all|all",
    "VLLM_CPU_KVCACHE_SPACE": "1",
}
# torch.distributed listens on every interface.
ALONE = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_nan_is_traced_to_its_request(namespaces, new_cluster, monkeypatch, workers):
    monkeypatch.setattr(harness, "DEADLINE_SECONDS", 600)
    cluster = new_cluster.up("--nodes", 1, "--gpus", 1)
    engine = [sys.executable, "-B", Path(__file__).with_name("vllm_on_cpu.py"), workers]
    job = cluster.submit("--gpus-per-node=1", "--", *ALONE, *engine, env=OFFLINE)
    assert cluster.attempt("wait", job).returncode == 0, cluster.run("logs", job)

    seen = json.loads(cluster.read("seen.json"))
    assert seen["watched"] == seen["unwatched"] and seen["watched"][1] == [9] * 4
    assert seen["samples"] == [{"short": 2, "middle": 6, "long": 9}] * workers
    anomalies = cluster.json("trust", "show", "n1:0")["anomalies"]
    assert [(each["kind"], each["request"]) for each in anomalies] == [
        ("non_finite", "bad")
    ] * workers
    assert ("several GPUs" in anomalies[0]["detail"]) == (workers > 1)
