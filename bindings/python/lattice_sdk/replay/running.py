"""Runs replays. The GIL is free meanwhile, and Ctrl-C ends them."""

import os
import queue
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent import futures
from contextlib import AbstractContextManager, suppress
from typing import TypedDict, Unpack

from .._ffi import CData, Struct, call_for, ffi, lib, to_c
from .._spelling import check_keywords
from ..cost.weights import FACTORS, Weights, WeightsLike, to_weights
from ..errors import LatticeInvalidError
from ..scheduler import Policy
from ..scheduler.cluster import POLICIES
from ..units import Duration, optional_milliseconds, setting_milliseconds
from ._progress import INTERVAL_SECONDS, Progress, Watcher, reporter
from .comparison import Comparison, Tuning
from .outcome import Replay
from .trace import Trace

ByVCluster = WeightsLike | Mapping[str, WeightsLike]
Candidate = Policy | str | Weights | Mapping[str, WeightsLike]


class Options(TypedDict, total=False):
    weights: ByVCluster | None
    """For all vClusters, or by name."""
    jobs: slice
    """Which to replay, in order of submission."""
    default_time_limit: Duration | None
    default_checkpoint_time: Duration | None
    checkpoint_timeout: Duration | None
    """10 minutes."""
    target_wait: Duration | None
    """For the measure within_target_wait. An hour."""
    response: str | None
    """To faults: "manual", "health", "oracle", or "outage", which is the default."""


def run(
    trace: Trace,
    policy: Policy | str = "lattice",
    *,
    name: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Replay:
    """Replays a trace under "fcfs", "easy" or "lattice"."""
    out = ffi.new("lattice_replay **")
    with reporter(progress, "Replaying") as report, _share(trace) as pointer:
        watcher = Watcher(report)
        settings = _settings(pointer, watcher, policy, name, options)
        watcher.call(lib.lattice_replay_run, pointer, settings.pointer, out)
        return Replay._adopt(out[0])


def tune(
    trace: Trace,
    measure: str = "mean_bounded_slowdown",
    *,
    vcluster: str | None = None,
    search_part: float = 0.5,
    max_trials: int = 24,
    name: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Tuning:
    """Searches the weights on the first jobs, from `weights`, and tries the best on the rest."""
    if not search_part or not max_trials:
        raise LatticeInvalidError("the search is empty", "Give it a part and trials above 0.")
    search = Struct(
        "lattice_tuning_options",
        measure=measure,
        vcluster=vcluster,
        search_part=search_part,
        max_trials=max_trials,
    )
    out = ffi.new("lattice_replay *[2]")
    with reporter(progress, "Tuning") as report, _share(trace) as pointer:
        watcher = Watcher(report)
        settings = _settings(pointer, watcher, Policy.BACKFILL, name, options)
        watcher.call(
            lib.lattice_replay_tune, pointer, settings.pointer, search.pointer, out, out + 1
        )
        return Tuning(*map(Replay._adopt, out))


def compare(
    trace: Trace,
    candidates: Iterable[Policy | str] | Mapping[str, Candidate] = ("fcfs", "easy", "lattice"),
    *,
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Replays a trace under several policies, or under named policies and weights, in threads."""
    runs: list[tuple[str | None, Candidate]]
    if isinstance(candidates, Mapping):
        runs = [(str(name), candidate) for name, candidate in candidates.items()]
    else:
        policies = candidates.split(",") if isinstance(candidates, str) else candidates
        runs = [(None, policy) for policy in policies]
        if not all(isinstance(policy, Policy | str) for _, policy in runs):
            raise TypeError('weights need a name\nHint: compare(trace, {"mine": weights, ...})')
    return _run_each(
        trace,
        [
            (name, candidate, options)
            if isinstance(candidate, Policy | str)
            else (name, "lattice", {**options, "weights": candidate})
            for name, candidate in runs
        ],
        threads,
        progress,
    )


def compare_responses(
    trace: Trace,
    responses: Iterable[str] = ("manual", "health"),
    *,
    policy: Policy | str = "lattice",
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Replays a trace under several responses to its faults, in threads."""
    if "response" in options:
        raise TypeError('give the responses together\nHint: responses=["manual", "health"]')
    names = responses.split(",") if isinstance(responses, str) else responses
    return _run_each(
        trace, [(name, policy, {**options, "response": name}) for name in names], threads, progress
    )


def _run_each(
    trace: Trace,
    runs: list[tuple[str | None, Policy | str, Options]],
    threads: int | None,
    progress: Progress | None,
) -> Comparison:
    if threads is not None and threads < 1:
        raise LatticeInvalidError(f"there cannot be {threads} threads", "Give 1 or more.")
    done = [0.0] * len(runs)
    is_over = threading.Event()

    def replay(place: int, name: str | None, policy: Policy | str, options: Options) -> Replay:
        def note(part: float) -> None:
            done[place] = part
            if is_over.is_set():
                raise futures.CancelledError

        return run(trace, policy, name=name, progress=note, **options)

    pool = futures.ThreadPoolExecutor(threads or len(os.sched_getaffinity(0)))
    try:
        with reporter(progress, "Replaying") as report:
            started = [pool.submit(replay, place, *each) for place, each in enumerate(runs)]
            _await_all(started, lambda: report(sum(done) / len(done)))
        return Comparison(each.result() for each in started)
    finally:
        is_over.set()
        pool.shutdown(cancel_futures=True)


def _share(trace: Trace) -> AbstractContextManager[CData]:
    if not isinstance(trace, Trace):
        raise TypeError(f"a {type(trace).__name__} is no trace\nHint: Trace.read() reads a file.")
    return trace._share()


def _await_all(started: list[futures.Future[Replay]], tick: Callable[[], object]) -> None:
    """Raises the first failure. Ctrl-C within futures.wait() can leave a future locked."""
    ended: queue.SimpleQueue[futures.Future[Replay]] = queue.SimpleQueue()
    for each in started:
        each.add_done_callback(ended.put)
    waiting = len(started)
    while waiting:
        with suppress(queue.Empty):
            ended.get(timeout=INTERVAL_SECONDS).result()
            waiting -= 1
        tick()


def _settings(
    trace: CData, watcher: Watcher, policy: Policy | str, name: str | None, options: Options
) -> Struct:
    check_keywords(options, Options.__annotations__)
    jobs = options.get("jobs", slice(None))
    if not isinstance(jobs, slice):
        raise TypeError(f"jobs is a slice, such as slice(1000), not {jobs!r}")
    count = lib.lattice_trace_count_jobs(trace)
    if not count:
        hint = "Trace.read() reads a file, while Trace() makes an empty trace."
        raise LatticeInvalidError("the trace has no jobs to replay", hint)
    chosen = range(count)[jobs]
    if chosen.step != 1 or not chosen:
        raise LatticeInvalidError(
            f"{jobs} is no run of the trace's {count:,} jobs", "Choose some, with no step."
        )
    sets = _weights_to_c(options.get("weights"))
    return Struct(
        "lattice_replay_options",
        name=name,
        policy=_policy_to_c(policy),
        weights=sets,
        weights_count=len(sets),
        first_job=chosen.start,
        job_count=len(chosen),
        default_time_limit_ms=optional_milliseconds(options.get("default_time_limit")),
        default_checkpoint_ms=optional_milliseconds(options.get("default_checkpoint_time")),
        checkpoint_timeout_ms=setting_milliseconds(options.get("checkpoint_timeout")),
        target_wait_ms=setting_milliseconds(options.get("target_wait")),
        fault_response=_response_to_c(options.get("response") or "outage"),
        # Each call waits for the GIL, so a busy interpreter would slow a replay that made many.
        progress=watcher.callback,
        progress_interval_us=round(INTERVAL_SECONDS * 1e6),
        clock=lib.lattice_replay_read_clock_us,
    )


def _policy_to_c(policy: Policy | str) -> int:
    if isinstance(policy, Policy):
        return POLICIES.to_c(policy)
    return int(call_for("lattice_policy", lib.lattice_replay_parse_policy, to_c(str(policy))))


def _response_to_c(response: str) -> int:
    parse = lib.lattice_replay_parse_response
    return int(call_for("lattice_fault_response", parse, to_c(response)))


def _weights_to_c(weights: ByVCluster | None) -> CData:
    named = {} if weights is None else weights if isinstance(weights, Mapping) else {"": weights}
    sets = ffi.new("lattice_replay_weights[]", len(named))
    for each, (vcluster, given) in zip(sets, named.items(), strict=True):
        if vcluster in FACTORS and isinstance(given, int | float):
            raise TypeError(f"weights go by vCluster\nHint: Weights.profile({vcluster}={given})")
        name = to_c(vcluster or "")
        if len(name) >= len(each.vcluster):
            raise LatticeInvalidError(f"the name {vcluster!r} is too long", "Use up to 127 bytes.")
        each.vcluster = name
        each.weights = to_weights(given)._to_c()[0]
    return sets
