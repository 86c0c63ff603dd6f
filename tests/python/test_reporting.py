"""A Reporter takes anomalies to a real cluster, and never gets in the workload's way."""

import logging
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from harness import wait_until
from lattice_sdk.client import BlockingClient
from lattice_sdk.cluster import LocalCluster
from lattice_sdk.errors import LatticeInvalidError
from lattice_sdk.reporting import Counts, Reporter, find_gpu
from lattice_sdk.stats import Anomaly

NAN = Anomaly("non_finite", "critical", "3 NaN", "loss")
LONG = 120
UUIDS = {"CUDA_VISIBLE_DEVICES": "GPU-aa,GPU-bb"}
SIMULATED = {"CUDA_VISIBLE_DEVICES": "2,3", "LATTICE_GPUS_SIMULATED": "1", "LATTICE_NODE": "n7"}
WORKLOAD = """
import multiprocessing
import lattice_sdk.reporting._background
from lattice_sdk.reporting import Reporter
from lattice_sdk.stats import Anomaly

lattice_sdk.reporting._background.EXIT_SECONDS = 100
reporter = Reporter(interval="1h")
def report(step):
    reporter.report(Anomaly("spike", "warning", "odd"), step=step)
report(1)
child = multiprocessing.get_context("fork").Process(target=report, args=(2,))
child.start()
child.join()
report(3)
"""


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(nodes=2, gpus=2) as cluster, BlockingClient(cluster.endpoint) as client:
        wait_until(lambda: len(client.call("ListGpus")["gpus"]) == 4)
        yield cluster


def seen(cluster, gpu):
    with BlockingClient(cluster.endpoint) as client:
        return client.call("GetGpu", {"id": gpu})


@pytest.mark.parametrize(
    ("variables", "device", "gpu"),
    [
        ({}, None, None),
        ({"CUDA_VISIBLE_DEVICES": "GPU-aa", "LOCAL_RANK": "3"}, None, "GPU-aa"),
        (UUIDS, None, None),
        (UUIDS, 1, "GPU-bb"),
        (UUIDS, "cuda:0", "GPU-aa"),
        (UUIDS, 2, None),
        (UUIDS, SimpleNamespace(platform="gpu", local_hardware_id=1), "GPU-bb"),
        (UUIDS | {"LOCAL_RANK": "1", "LATTICE_LOCAL_RANK": "0"}, None, "GPU-bb"),
        (UUIDS | {"LOCAL_RANK": "1"}, "cpu", None),
        (UUIDS | {"LOCAL_RANK": "x"}, None, None),
        (UUIDS | {"LATTICE_LOCAL_RANK": "1", "LATTICE_LOCAL_SIZE": "2"}, None, "GPU-bb"),
        (UUIDS | {"LATTICE_LOCAL_RANK": "0", "LATTICE_LOCAL_SIZE": "1"}, None, None),
        ({"CUDA_VISIBLE_DEVICES": "GPU-aa,-1,GPU-bb"}, 2, None),
        ({"CUDA_VISIBLE_DEVICES": "1", "LATTICE_NODE": "n7"}, 0, None),
        (SIMULATED, 1, "n7:3"),
        (SIMULATED | {"LOCAL_RANK": "0"}, "cpu", "n7:2"),
        (SIMULATED, "cpu", None),
    ],
)
def test_a_gpu_is_named_only_when_it_is_known(monkeypatch, variables, device, gpu):
    monkeypatch.setattr(os, "environ", variables)
    assert find_gpu(device) == gpu


def test_pytorch_has_the_last_word_once_it_has_started_cuda(monkeypatch):
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: 2,
        current_device=lambda: 1,
        get_device_properties=lambda index: SimpleNamespace(uuid=f"c{index}"),
    )
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    monkeypatch.setattr(os, "environ", UUIDS)
    assert [find_gpu(each) for each in (0, "cuda", None, 2)] == ["GPU-c0", "GPU-c1", None, None]


@pytest.mark.parametrize(
    "bad",
    [
        {"device": "GPU-1"},
        {"device": -1},
        {"gpu": 1},
        {"on_anomaly": []},
        {"gpu": "0"},
        {"batch_size": 257},
        {"endpoint": "ftp://x"},
    ],
)
def test_bad_options_are_refused_at_the_start(bad):
    with pytest.raises(LatticeInvalidError):
        Reporter(**bad)


def test_outside_a_job_it_logs_and_says_so_once(caplog):
    reports = []
    with Reporter(gpu="n1:0", on_anomaly=lambda report: reports.append(report) or 1 / 0) as alone:
        alone.report(NAN, step=7, rank=0)
        alone.report(NAN, request="a\033[2J", step="seven")
        alone.report("no anomaly")
    assert [report.step for report in reports] == [7, None]
    assert alone.counts == Counts(reported=2, sent=0, waiting=0, dropped=0, unplaced=2)
    assert caplog.text.count("no Lattice job") == caplog.text.count("ZeroDivisionError") == 1
    assert "could not be reported" in caplog.text
    assert [record.message for record in caplog.records if record.levelno == logging.ERROR] == [
        "non_finite (GPU n1:0, rank 0, step 7): loss: 3 NaN",
        r"non_finite (GPU n1:0, request a\x1b[2J): loss: 3 NaN",
    ]


def test_a_refusal_costs_only_the_reports_on_that_gpu(cluster, caplog):
    long = Anomaly("shift", "warning", "\0\udc80" + "é" * 500)
    with Reporter(endpoint=cluster.endpoint) as reporter:
        reporter.report(NAN, gpu="n9:0")
        reporter.report(long, gpu="n2:0", request="r" * 100, step=-1)
        reporter.report(NAN)
        reporter.report(NAN, gpu="n2:0", blame=False)
        wait_until(lambda: not reporter.counts.waiting)
    assert reporter.counts == Counts(reported=4, sent=1, waiting=0, dropped=1, unplaced=2)
    assert "refused" in caplog.text and "no GPU is known" in caplog.text
    (kept,) = seen(cluster, "n2:0")["anomalies"]
    assert kept["detail"] == "??" + "é" * 117 + "..." and len(kept["request"]) == 64


def test_a_jobs_processes_report_once_each_as_they_end(cluster):
    command = ["lattice", "submit", "--wait", "--nodelist=n1", "--", sys.executable, "-c", WORKLOAD]
    environment = os.environ | cluster.environment | {"LOCAL_RANK": "1", "RANK": "5"}
    subprocess.run(command, env=environment, cwd=cluster.directory, check=True, timeout=LONG)
    anomalies = seen(cluster, "n1:1")["anomalies"]
    assert [(each["step"], each["rank"]) for each in anomalies] == [(2, 5), (1, 5), (3, 5)]


def test_a_full_batch_does_not_wait_for_the_interval(cluster):
    with Reporter(endpoint=cluster.endpoint, gpu="n1:0", interval="1h") as reporter:
        for _ in range(33):
            reporter.report(NAN)
        wait_until(lambda: reporter.counts.sent >= 32)
        assert reporter.flush(LONG)
    assert seen(cluster, "n1:0")["anomaly_count"] == 33


def test_a_batch_whose_answer_came_too_late_is_counted_once(cluster, monkeypatch, caplog):
    monkeypatch.setattr("lattice_sdk.reporting._reporter._CALL_MS", 200)
    server = int((cluster.directory / "server-1.pid").read_text())
    reporter = Reporter(endpoint=cluster.endpoint, gpu="n2:1", capacity=5, interval=0)
    os.kill(server, signal.SIGSTOP)
    try:
        for step in range(8):
            reporter.report(NAN, step=step)
        wait_until(lambda: "wait for the server" in caplog.text)
        assert not reporter.flush(0)
        assert reporter.counts == Counts(reported=8, sent=0, waiting=5, dropped=3, unplaced=0)
    finally:
        os.kill(server, signal.SIGCONT)
    assert reporter.flush(LONG)
    assert [each["step"] for each in seen(cluster, "n2:1")["anomalies"]] == [0, 1, 2, 3, 4]


def test_a_process_ends_although_its_server_is_away(tmp_path):
    script = WORKLOAD.replace('"1h"', f'"1h", gpu="n1:0", endpoint="unix:{tmp_path}/none"')
    script = script.replace("= 100", "= 0.1")
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=LONG)
    assert ended.returncode == 0 and b"gave up on 2" in ended.stderr
