"""An InferenceMonitor sees what is wrong in outputs, and leaves the workload as it was."""

import asyncio
import inspect
import os
import random
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from lattice_sdk.errors import LatticeInvalidError
from lattice_sdk.inference import Counts, InferenceMonitor, compare_gpus
from lattice_sdk.reporting import Reporter
from lattice_sdk.stats import Standing
from lattice_sdk.tensor import digest_path, digest_weights, fingerprint

LONG = 120
SERVER = """
import numpy as np
import lattice_sdk.reporting._background
from lattice_sdk.inference import InferenceMonitor

lattice_sdk.reporting._background.EXIT_SECONDS = 100
monitor = InferenceMonitor("tiny", sampling_rate=1, device=1)
serve = monitor.wrap(lambda name, x: np.array([1, 2, x]), request=lambda name, x: name)
serve("good", 3.0), serve("bad", np.nan)
"""


@pytest.fixture
def reports():
    return []


@pytest.fixture
def monitor(reports):
    with InferenceMonitor(sampling_rate=1, on_anomaly=reports.append, capacity=10_000) as monitor:
        yield monitor


def found(monitor, reports):
    assert monitor.flush(LONG) and not monitor.counts.failed
    return [report.anomaly.kind for report in reports]


def softmax(scores):
    weights = np.exp(scores)
    return (weights / weights.sum(-1, keepdims=True)).astype(np.float32)


def test_a_nan_in_a_job_reaches_trust_show(new_cluster):
    cluster = new_cluster.up("--nodes", 1, "--gpus", 2)
    cluster.run("submit", "--wait", "--gpus-per-node=2", "--", sys.executable, "-c", SERVER)
    (line,) = [x for x in cluster.run("trust", "show", "n1:1").splitlines() if "request bad" in x]
    assert line.startswith("non_finite") and "tiny" in line and "NaN" in line


def test_one_call_in_a_hundred_is_sampled_with_random_numbers_of_its_own():
    state, selected = random.getstate(), []
    with InferenceMonitor(group="same", capacity=1000) as monitor:
        serve = monitor.wrap(lambda x: x, select=lambda x: selected.append(x) or np.ones(3))
        assert [serve(x) for x in range(30_000)] == list(range(30_000))
    assert 240 < len(selected) < 360 and len(set(np.diff(selected))) > 50
    assert monitor.counts.sampled == len(selected) and random.getstate() == state
    serve(0)
    assert monitor.counts.sampled == len(selected)


def test_a_lasting_change_is_found_and_clean_outputs_raise_nothing(monitor, reports):
    logits = np.random.default_rng(1).normal(size=(2000, 64)).astype(np.float32)
    for row in logits[:1500]:
        monitor.observe(row)
    assert found(monitor, reports) == []
    for row in logits[1500:]:
        monitor.observe(row * 2)
    assert "entropy_collapse" in found(monitor, reports)
    monitor.reset()
    reports.clear()
    monitor.observe(logits[0] * 1e6)
    assert found(monitor, reports) == []


def test_an_output_is_analysed_as_it_was_when_it_was_returned(monitor, reports):
    batch = np.zeros((4, 9, 8), np.float16)
    batch[..., 0] = -np.inf
    mark = fingerprint(batch)
    monitor.observe(SimpleNamespace(logits=batch), request=1)
    batch[2, 5, 3] = np.nan
    monitor.observe((0.5, batch), request=2)
    batch[:] = 0
    assert found(monitor, reports) == ["non_finite"] and reports[0].request == "2"
    assert monitor.samples[0].fingerprint == mark and monitor.samples[0].is_whole
    assert reports[0].anomaly.evidence["fingerprint"] == monitor.samples[1].fingerprint


def test_invariants_hold_of_every_row(monitor, reports):
    scores = np.random.default_rng(2).normal(size=(2, 3, 5, 5))
    causal = softmax(np.where(np.tri(5), scores, -np.inf))
    monitor.observe(causal, "causal_attention")
    monitor.observe(np.arange(5), "tokens")
    monitor.observe([0.25, 0.75], "probabilities")
    monitor.observe(np.zeros((0, 5)))
    assert found(monitor, reports) == []
    monitor.observe(softmax(scores), "causal_attention")
    causal[1, 2, 3] *= 0.97
    for _ in range(10):
        monitor.observe(causal, "probabilities", source="head")
    monitor.observe(np.array([[1, -np.inf]]), "values")
    assert found(monitor, reports) == ["invariant"] * 3 + ["non_finite"]
    assert "later key" in reports[0].detail
    assert reports[1].detail.startswith("model.head: row [1, 2, 3] sums to 0.97")


def test_only_some_rows_of_a_large_output_are_copied(monitor, reports):
    causal = np.tri(1200, dtype=np.float32) / np.arange(1, 1201, dtype=np.float32)[:, None]
    monitor.observe(np.broadcast_to(causal, (1000, 32, 1200, 1200)), "causal_attention")
    assert found(monitor, reports) == [] and not monitor.samples[0].is_whole


def test_a_stalled_analysis_drops_samples_and_never_the_workloads_time():
    release = threading.Event()
    with InferenceMonitor(sampling_rate=1, capacity=3, on_anomaly=lambda _: release.wait()) as slow:
        for _ in range(10):
            slow.observe(np.array([np.nan]))
        release.set()
        assert slow.flush(LONG)
    assert slow.counts == Counts(sampled=10, analysed=3, dropped=7, failed=0)


def test_what_cannot_be_analysed_is_said_once_and_still_returned(monitor, caplog):
    assert [monitor.wrap(str.upper)(text) for text in "ab"] == ["A", "B"]
    assert monitor.wrap(abs, select=lambda x: 1 / 0)(-1) == 1
    monitor.observe(np.arange(3))
    monitor.observe(np.ones(3), "logit")
    assert monitor.flush(LONG) and monitor.counts.failed == 5
    assert caplog.text.count("give `select`") == 1 and "int64" in caplog.text
    with pytest.raises(KeyError):
        monitor.wrap({}.pop)("the workload's own")


def test_a_generator_keeps_send_throw_close_and_return(monitor):
    events = []

    @monitor.wrap
    def stream():
        try:
            events.append((yield np.ones(2)))
            yield np.ones(2)
        except KeyError:
            yield np.ones(2)
            return "done"
        finally:
            events.append("closed")

    assert inspect.isgeneratorfunction(stream) and stream.__name__ == "stream"
    first, second = stream(), stream()
    next(first), first.send("sent"), first.throw(KeyError()), next(second), second.close()
    with pytest.raises(StopIteration, match="done"):
        next(first)
    assert events == ["sent", "closed", "closed"] and monitor.counts.sampled == 4


def test_async_callables_stay_async(monitor):
    class Model:
        async def __call__(self, size):
            return np.ones(size)

    events = []

    async def stream():
        try:
            events.append((yield np.ones(2)))
            yield np.ones(2)
        except KeyError:
            yield np.ones(2)
        finally:
            events.append("closed")

    async def serve():
        assert len(await monitor.wrap(Model())(5)) == 5
        assert len([each async for each in monitor.wrap(stream)()]) == 2
        other = monitor.wrap(stream)()
        await anext(other), await other.asend("sent"), await other.athrow(KeyError())
        await other.aclose()

    asyncio.run(serve())
    assert events == [None, "closed", "sent", "closed"] and monitor.counts.sampled == 6


def test_weights_and_outputs_are_held_to_known_hashes(tmp_path, reports):
    monitor = InferenceMonitor(reporter=Reporter(gpu="n1:0", on_anomaly=reports.append))
    weights, file = {"layer": {"w": np.ones(4, np.float32)}}, tmp_path / "weights"
    file.write_bytes(b"1")
    digest, of_file, mark = digest_weights(weights), digest_path(file), fingerprint(np.ones(2))
    assert monitor.verify_weights(weights, digest.upper()) and monitor.verify_weights(file, of_file)
    assert monitor.verify_output(np.ones(2), mark)

    weights["layer"]["w"].view(np.uint32)[2] ^= 1
    file.write_bytes(b"0")
    assert not monitor.verify_weights(weights, digest) and not monitor.verify_weights(file, of_file)
    assert not monitor.verify_output(np.zeros(2), mark)
    assert [(report.anomaly.kind, report.gpu) for report in reports] == [
        ("hash_mismatch", "n1:0"),
        ("hash_mismatch", None),
        ("recompute_mismatch", "n1:0"),
    ]
    with pytest.raises(LatticeInvalidError, match="64 hexadecimal"):
        monitor.verify_weights(weights, mark)


def test_the_odd_gpu_of_a_fleet_reports_itself(tmp_path, reports, caplog):
    logits = np.random.default_rng(3).normal(size=(5, 256, 32))
    logits[4] *= 1.3
    for index, rows in enumerate(logits):
        reporter = Reporter(gpu=f"n1:{index}", on_anomaly=reports.append)
        monitor = InferenceMonitor(sampling_rate=1, reporter=reporter, fleet=tmp_path, capacity=256)
        for row in rows:
            monitor.observe(row)
        assert monitor.flush(LONG)
    assert [(report.anomaly.kind, report.gpu) for report in reports] == [("odd_gpu", "n1:4")]
    standings = {result.gpu: result.standing for result in compare_gpus(tmp_path)}
    assert [gpu for gpu in standings if standings[gpu] is not Standing.AGREES] == ["n1:4"]

    damaged, stale, *_ = tmp_path.iterdir()
    os.utime(stale, (0, 0))
    for text in ("", "[" * 9999, "[]", '{"version": 1, "gpu": "x", "values": [NaN]}'):
        damaged.write_text(text)
        assert len(compare_gpus(tmp_path)) == 3
    assert caplog.text.count("left out") == 4
    with pytest.raises(LatticeInvalidError, match="from 0 of"):
        compare_gpus(tmp_path, "other")


@pytest.mark.parametrize(
    "bad",
    [
        {"sampling_rate": 5},
        {"sampling_rate": float("nan")},
        {"false_alarm_rate": 2},
        {"capacity": 0},
        {"name": print},
        {"reporter": print},
        {"device": "the big one"},
        {"device": 0, "reporter": Reporter()},
    ],
)
def test_bad_options_are_refused_at_the_start(bad):
    with pytest.raises(LatticeInvalidError):
        InferenceMonitor(**bad)
