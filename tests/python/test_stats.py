"""lattice_sdk.stats, with SciPy as the judge."""

import copy
import dataclasses
import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import scipy.stats
from lattice_sdk import stats
from lattice_sdk.errors import LatticeCorruptError, LatticeInvalidError, LatticeStateError
from lattice_sdk.stats import Anomaly, AnomalyKind, Severity, Standing
from leaks import assert_no_leak


@pytest.fixture
def random():
    return np.random.default_rng(7)


def close_to(expected, rel=1e-9):
    return pytest.approx(expected, rel=rel, abs=1e-300)


def test_ewma_agrees_with_scipy_and_pandas(random):
    values = random.standard_t(3, 5000) + 100
    filtered, _ = scipy.signal.lfilter([0.01], [1, -0.99], values, zi=[0.99 * values[0]])
    assert stats.ewma(values) == close_to(filtered)
    series = pd.Series(values)
    assert stats.ewma(series, 0.3) == close_to(series.ewm(alpha=0.3, adjust=False).mean().values)


def test_entropy_and_divergence_agree_with_scipy(random):
    p, q = random.poisson(2, 300), random.random(300)
    assert stats.entropy(p) == close_to(scipy.stats.entropy(p))
    assert stats.kl_divergence(p, q) == close_to(scipy.stats.entropy(p, q))
    assert stats.kl_divergence(q, p) == scipy.stats.entropy(q, p) == math.inf


@pytest.mark.parametrize("bins", [2, 10, 256])
def test_divergence_of_histograms_agrees_with_scipy(random, bins):
    p, q = random.normal(size=3000), random.standard_t(3, 2000)
    edges = np.histogram_bin_edges(np.concatenate([p, q]), bins)
    expected = scipy.stats.entropy(*(np.histogram(x, edges)[0] + 0.5 for x in (p, q)))
    assert stats.kl_of_samples(p, q, bins=bins) == close_to(expected)


def test_kde_and_its_divergence_agree_with_scipy(random):
    p, q = random.normal(size=400), random.normal(0.5, 1.3, 300)
    kernels = [scipy.stats.gaussian_kde(x) for x in (p, q)]
    margin = 3 * max(math.sqrt(kernel.covariance[0, 0]) for kernel in kernels)
    grid = np.linspace(min(*p, *q) - margin, max(*p, *q) + margin, 256)
    assert stats.kde(p, grid) == close_to(kernels[0](grid))
    expected = scipy.stats.entropy(kernels[0](grid), kernels[1](grid))
    assert stats.kl_of_samples(p, q, estimator="kde") == close_to(expected)
    assert 100 < stats.kl_of_samples(p, q + 100, estimator="kde") < math.inf


@pytest.mark.parametrize("length", [2, 3, 7, 100, 1021, 1024])
def test_periodogram_agrees_with_scipy(random, length):
    values = random.normal(5, 1, length)
    for ours, theirs in zip(
        stats.periodogram(values), scipy.signal.periodogram(values), strict=True
    ):
        assert ours == pytest.approx(theirs, rel=1e-9, abs=1e-20)


@pytest.mark.parametrize("sizes", [(1, 1), (1, 9), (5, 7), (100, 100), (256, 1792), (999, 40)])
@pytest.mark.parametrize("shift", [0, 0.3, 2, 50])
@pytest.mark.parametrize("digits", [0, 12])
def test_ks_test_agrees_with_scipy(random, sizes, shift, digits):
    a, b = random.normal(shift, 1, sizes[0]).round(digits), random.normal(0, 1, sizes[1])
    expected = scipy.stats.ks_2samp(a, b.round(digits), method="exact")
    assert dataclasses.astuple(stats.ks_test(a, b.round(digits))) == close_to(tuple(expected), 1e-7)


@pytest.mark.parametrize("shift", [0, 0.05])
def test_ks_test_of_large_samples_is_near_scipy(random, shift):
    a, b = random.normal(shift, 1, 20_000), random.normal(0, 1, 30_000)
    ours, theirs = stats.ks_test(a, b), scipy.stats.ks_2samp(a, b)
    assert ours.statistic == close_to(theirs.statistic)
    assert ours.p_value == close_to(theirs.pvalue, 0.03)


def test_fleet_comparison_agrees_with_scipy_once_the_odd_gpu_is_set_aside(random):
    samples = {f"gpu{i}": random.normal(i == 2, 1, 200 + 10 * i).round(1) for i in range(5)}
    for result in stats.compare_fleet(samples):
        rest = [values for gpu, values in samples.items() if gpu not in (result.gpu, "gpu2")]
        expected = scipy.stats.ks_2samp(samples[result.gpu], np.concatenate(rest))
        assert (result.statistic, result.p_value) == close_to(tuple(expected), 1e-7)
        assert result.corrected_p_value == close_to(min(5 * expected.pvalue, 1), 1e-7)
        assert result.standing is (Standing.ODD if result.gpu == "gpu2" else Standing.AGREES)


def test_bonferroni_correction_holds_the_whole_fleet_to_the_significance(random):
    fleets = (dict(enumerate(random.standard_cauchy((10, 30)))) for _ in range(600))
    alarms = sum(
        any(row.standing is not Standing.AGREES for row in stats.compare_fleet(fleet, 0.1))
        for fleet in fleets
    )
    assert 30 < alarms < 75


def test_any_kind_of_series_is_taken():
    values = np.arange(1.0, 9.0)
    unaligned = np.frombuffer(b"\0" + values.tobytes(), offset=1)
    masked = np.ma.masked_invalid([*values, math.nan])
    forms = [range(1, 9), iter(values), values[::-1], values.astype(">f2"), unaligned, masked]
    assert [stats.entropy(form) for form in forms] == close_to([stats.entropy(values)] * 6)
    assert stats.ewma((1, 3), 0.5) == [1, 2]
    assert stats.ewma([]) == []


def test_numpy_is_not_needed():
    program = """
import sys
sys.modules["numpy"] = None
from lattice_sdk import stats
assert stats.periodogram([1, -1]) == ([0, 0.5], [0, 2])
assert stats.Detector().add([1, float("nan")])[0].sample == 1
assert stats.OutputMonitor().add([1, float("inf")])[0].kind == "non_finite"
"""
    environment = {"PYTHONPATH": ":".join(sys.path)}
    subprocess.run([sys.executable, "-B", "-c", program], check=True, env=environment)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: stats.entropy([]), "has 0 values"),
        (lambda: stats.entropy([0, 0]), "sum to 0"),
        (lambda: stats.entropy([1, -1]), "weight 1 of the distribution is -1"),
        (lambda: stats.entropy(np.ones((2, 2))), "one dimension"),
        (lambda: stats.kl_divergence([1], [1, 2]), "q has 2"),
        (lambda: stats.kl_of_samples([1], [2], bins=1), "1 bins"),
        (lambda: stats.kl_of_samples([1], [2], bins=-1), "negative"),
        (lambda: stats.kl_of_samples([1e308], [-1e308]), "span"),
        (lambda: stats.kde([0.1] * 7, [0]), "no density"),
        (lambda: stats.ewma([1], 2), "smoothing is 2"),
        (lambda: stats.periodogram([1]), "at least 2"),
        (lambda: stats.ks_test([1], [2, math.nan]), "value 1 of sample 1 is nan"),
        (lambda: stats.compare_fleet({"a": [1]}), "1 members"),
        (lambda: stats.Detector(checks=["levle"]), "Use spikes, level"),
        (lambda: stats.Detector(checks=[]), "checks cannot be 0"),
        (lambda: stats.Detector(false_alarm_rate=0), "cannot be 0"),
        (lambda: stats.Detector(warmup=-1), "out of range"),
        (lambda: stats.OutputMonitor("x" * 101), "101 bytes"),
        (lambda: stats.OutputMonitor().add(np.ones((2, 0))), "empty"),
        (lambda: stats.SpikeDetector(factor=1), "factor is 1"),
        (lambda: stats.Fleet(window=3), "window is 3"),
    ],
)
def test_bad_input_is_refused(attempt, message):
    with pytest.raises(LatticeInvalidError, match=message):
        attempt()


@pytest.mark.parametrize("values", ["12", b"12", None, ["a"], np.array(["1"]), np.array([1j])])
def test_what_is_no_number_is_refused(values):
    with pytest.raises(TypeError):
        stats.Detector().add(values)


def test_one_setting_is_quiet_on_heavy_tails_and_catches_nan_and_shift(random):
    values = random.standard_t(3, 1_002_000)
    values[3] = math.nan
    values[1_001_000:] += math.sqrt(3)
    with stats.Detector("score") as detector:
        nan, shift = detector.add(values)
        assert detector.status.samples == len(values)
    assert nan == Anomaly("non-finite", "critical", "score is NaN", "score", 3)
    assert (shift.kind, shift.severity) == (AnomalyKind.SHIFT, Severity.WARNING)
    assert 1_001_000 <= shift.sample < 1_002_000
    assert shift.evidence["statistic"] > shift.evidence["limit"]
    with pytest.raises(LatticeStateError, match="closed"):
        detector.add(1)


def test_values_one_by_one_decide_as_an_array_does(random):
    losses = random.lognormal(0, 0.2, 2000) / np.arange(1, 2001)
    losses[[500, 1500]] *= 1000
    detector = stats.SpikeDetector("loss")
    singly = [anomaly for loss in losses for anomaly in detector.add(loss)]
    assert [anomaly.sample for anomaly in singly] == [500, 1500]
    assert singly == stats.SpikeDetector("loss").add(losses)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_output_monitor_takes_batches_of_logits(random, dtype):
    logits = random.normal(0, 3, (2, 1000, 64)).astype(dtype)
    logits[0, 5, 0] = math.nan
    logits[1, 500:] *= 3
    found = stats.OutputMonitor("llm").add(logits[..., :50])
    assert (found[0].sample, found[0].source) == (5, "llm logits")
    assert all(anomaly.sample >= 1500 for anomaly in found[1:])
    assert "entropy_collapse" in set(found.to_pandas().kind)


def test_fleet_names_the_odd_gpu(random):
    fleet = stats.Fleet()
    for gpu in range(4):
        fleet.add(f"GPU-{gpu}", random.normal(gpu == 3, 1, 1000))
    assert [(a.kind, a.gpu) for a in fleet.check()] == [(AnomalyKind.ODD_GPU, "GPU-3")]
    assert fleet.check() == []


def test_copies_decide_alike_and_damaged_bytes_are_refused(random):
    detector = stats.Detector(checks=["level", stats.Check.SPECTRUM], estimator="kde")
    detector.add(random.normal(size=3000))
    saved, later = detector.save(), random.normal(1, 1, 1000)
    twins = [
        stats.Detector.restore(saved),
        copy.copy(detector),
        pickle.loads(pickle.dumps(detector)),
    ]
    found = detector.add(later)
    assert found
    assert [twin.add(later) for twin in twins] == [found] * 3
    assert pickle.loads(pickle.dumps(found)) == found
    for damaged in (saved[:-1], b"", stats.Fleet().save()):
        with pytest.raises(LatticeCorruptError):
            stats.Detector.restore(damaged)


def test_threads_may_share_a_detector(random):
    detector = stats.Detector()
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(detector.add, random.normal(size=(40, 1000))))
    assert detector.status.samples == 40_000


def test_nothing_leaks():
    values = np.arange(40.0)

    def work():
        for monitor in (stats.Detector(), stats.SpikeDetector(), stats.OutputMonitor()):
            copy.copy(monitor).add([1, math.nan])
        fleet = stats.Fleet(window=16)
        for gpu in "abc":
            fleet.add(gpu, values + 99 * (gpu == "a"))
        copy.copy(fleet).check()
        stats.periodogram(values)
        stats.kl_of_samples(values, values, estimator="kde", bins=8)

    assert_no_leak(work)
