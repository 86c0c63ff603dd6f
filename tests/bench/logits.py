"""Analysing 128,000 logits with lattice_sdk, and with NumPy written for speed.

Usage: logits.py, with lattice_sdk on the PYTHONPATH
"""

import math
import os
import statistics
import sys
import time
from functools import partial

# Both sides get one core. BLAS reads this when it is loaded.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from common import Report
from lattice_sdk.tensor import Histogram, Simd, best_simd, summarize

COUNT = 128_000
LOW, HIGH, BINS = -16.0, 16.0, 256
ROUNDS = 31
CALLS = 20
TARGET = 5


class CarefulNumpy:
    """Stays in float32, sums with BLAS, and makes no temporary array of the logits' length."""

    def __init__(self):
        self.wide, self.work, self.weights = np.empty((3, COUNT), np.float32)
        self.ones = np.ones(COUNT, np.float32)
        self.finite = np.empty(COUNT, bool)
        self.places = np.empty(COUNT, np.intp)

    def widen(self, logits):
        if logits.dtype == np.float32:
            return logits
        if logits.dtype == np.float16:
            np.copyto(self.wide, logits)
        else:
            np.left_shift(logits, 16, out=self.wide.view(np.uint32), dtype=np.uint32)
        return self.wide

    def analyse(self, logits, with_histogram):
        x = self.widen(logits)
        argmax, least = x.argmax(), x.min()
        most = x[argmax]
        # The extremes show whether there is anything to count. Only masks are looked for.
        if not math.isfinite(most):
            raise ValueError("the logits are not sound")
        if not math.isfinite(least):
            x = x[np.isfinite(x, out=self.finite)]
            least = x.min()
        count = len(x)
        work, weights, ones = self.work[:count], self.weights[:count], self.ones[:count]

        mean = x.dot(ones) / np.float32(count)
        np.subtract(x, mean, out=work)
        variance = work.dot(work) / count
        np.subtract(x, most, out=work)
        np.exp(work, out=weights)
        partition = float(weights.dot(ones))
        figures = {
            "negative_inf_count": COUNT - count,
            "argmax": argmax,
            "min": least,
            "max": most,
            "mean": mean,
            "variance": variance,
            "log_sum_exp": most + math.log(partition),
            "entropy": math.log(partition) - weights.dot(work) / partition,
            "top_probability": 1 / partition,
        }
        return figures, self.count_bins(x) if with_histogram else None

    def count_bins(self, x):
        work, places = self.work[: len(x)], self.places[: len(x)]
        np.subtract(x, np.float32(LOW), out=work)
        np.multiply(work, np.float32(BINS / (HIGH - LOW)), out=work)
        np.clip(work, np.float32(0), np.float32(BINS - 1), out=work)
        np.copyto(places, work, casting="unsafe")
        return np.bincount(places, minlength=BINS)


def stored_as(dtype, logits):
    """NumPy has no bfloat16, so that is the upper halves of float32."""
    if dtype == "bfloat16":
        return (logits.view(np.uint32) >> 16).astype(np.uint16)
    return logits.astype(dtype)


def microseconds(*analyses):
    """The median time of each. They take turns, so that a busy machine slows all alike."""
    times = [[] for _ in analyses]
    for _ in range(ROUNDS):
        for analyse, taken in zip(analyses, times, strict=True):
            start = time.thread_time()
            for _ in range(CALLS):
                analyse()
            taken.append((time.thread_time() - start) / CALLS * 1e6)
    return map(statistics.median, times)


def compare(report, what, logits, dtype, simd, *, with_histogram=True, at_least=None):
    logits = stored_as(dtype, logits)
    histogram = Histogram(LOW, HIGH, BINS) if with_histogram else None
    theirs = partial(CarefulNumpy().analyse, logits, with_histogram)
    ours = partial(summarize, logits, histogram=histogram, dtype=dtype, simd=simd)

    (figures, counts), summary = theirs(), ours()
    # The tolerance is for NumPy's sums, which stay in float32.
    for name, expected in figures.items():
        if not math.isclose(getattr(summary, name), expected, rel_tol=1e-4, abs_tol=1e-4):
            sys.exit(f"{what}: {name} is {getattr(summary, name)}, and {expected} in NumPy")
    if with_histogram and list(histogram.counts) != counts.tolist():
        sys.exit(f"{what}: the histograms differ")
    report.add(f"{what} (us)", *microseconds(theirs, ours), at_least=at_least)


def main():
    random = np.random.default_rng(1)
    logits = random.normal(0, 3, COUNT).astype(np.float32)
    masked = np.where(random.random(COUNT) < 0.1, np.float32(-np.inf), logits)
    best = best_simd()
    print(f"{COUNT:,} logits and {BINS} bins, NumPy {np.__version__}")
    report = Report("NumPy", "Lattice")
    for simd in map(Simd, range(best.value, 0, -1)):
        for dtype in "float32", "float16", "bfloat16":
            what = f"{simd.name.lower()}, {dtype}"
            compare(report, what, logits, dtype, simd, at_least=TARGET if simd is best else None)
    what = f"{best.name.lower()}, float32"
    compare(report, f"{what}, a tenth masked", masked, "float32", best)
    compare(report, f"{what}, nearly all in two bins", logits / 100, "float32", best)
    compare(report, f"{what}, no histogram", logits, "float32", best, with_histogram=False)
    return 0 if report.all_met else 1


if __name__ == "__main__":
    sys.exit(main())
