"""The CPU time that an inference monitor takes, on the request's thread and on its own."""

import time
import timeit

import numpy as np
from lattice_sdk.inference import InferenceMonitor

CALLS = 50_000
SAMPLES = 2000
VOCABULARY = 128_000


def seconds_for_call(function):
    runs = timeit.repeat(lambda: function(1), number=CALLS, repeat=9, timer=time.thread_time)
    return min(runs) / CALLS


def main():
    wrapped = InferenceMonitor(sampling_rate=0).wrap(abs)
    added = seconds_for_call(wrapped) - seconds_for_call(abs)
    print(f"A call that is not sampled: {added * 1e6:.2f} µs")

    chance, monitor = np.random.default_rng(0), InferenceMonitor(sampling_rate=1)
    request, others = 0.0, time.process_time() - time.thread_time()
    for _ in range(SAMPLES):
        logits = chance.standard_normal(VOCABULARY, np.float32)
        start = time.thread_time()
        monitor.observe(logits)
        request += time.thread_time() - start
        monitor.flush()
    analysis = time.process_time() - time.thread_time() - others
    assert monitor.counts.analysed == SAMPLES
    print(
        f"A sample of {VOCABULARY:,} logits: {request / SAMPLES * 1e3:.2f} ms on the request's "
        f"thread, {analysis / SAMPLES * 1e3:.2f} ms on the monitor's"
    )


if __name__ == "__main__":
    main()
