"""Probes on simulated GPUs and on this processor."""

import asyncio
import dataclasses
import json
import os
import select
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from ctrl_c import interrupted_in_its_wait
from harness import wait_until
from lattice_sdk.errors import (
    LatticeError,
    LatticeInvalidError,
    LatticeNotFoundError,
    LatticeStateError,
)
from lattice_sdk.probe import Outcome, Probe, Prober, ProbeResults
from leaks import assert_no_leak


@pytest.fixture
def prober():
    with Prober("sim", ["A", "B"], units=4) as prober:
        yield prober


@pytest.fixture
def slow():
    """A deep run of it lasts 10 s."""
    with Prober("cpu") as prober:
        yield prober


def test_a_fault_is_traced_to_its_device_probe_and_unit(prober):
    prober.inject_fault("B", "tensor-core", unit=3)
    seen = []
    results = prober.run_all(progress=lambda result, done, total: seen.append((done, total)))

    assert seen == [(done, 14) for done in range(1, 15)]
    assert [(r.device.uuid, r.probe) for r in results] == [(d, p) for d in "AB" for p in Probe]
    (wrong,) = (result for result in results if not result)
    assert (wrong.device.uuid, wrong.probe, wrong.outcome) == ("B", "tensor", "mismatch")
    assert wrong.wrong_units == (3,) and wrong.units[2] is Outcome.PASSED
    assert wrong.seed == results[1].seed and wrong.digest != results[1].digest
    assert not results.passed and "B (simulated)" in repr(results)
    assert results.to_pandas().outcome.value_counts().to_dict() == {"passed": 13, "mismatch": 1}
    assert set(results.to_pandas().device) == {"A (simulated)", "B (simulated)"}
    assert results.by_unit().to_pandas().query("outcome != 'passed'").unit.tolist() == [3]

    prober.clear_faults(1)
    assert prober.run_all().passed


def test_the_command_line_finds_the_same(shell):
    words = ["probe", "run", "--device", "sim", "--fault", "aes:5", "--seed", 7, "-o", "json"]
    theirs = json.loads(shell.attempt(*words).stdout)["results"]
    with Prober("sim") as prober:
        prober.inject_fault(0, "aes", unit=5)
        ours = prober.run_all(seed=7)
    assert [(r.probe, r.outcome, list(r.wrong_units)) for r in ours] == [
        (r["probe"], r["outcome"], r["wrong_units"]) for r in theirs
    ]


def test_a_fault_that_needs_heat_shows_only_in_a_deep_run(prober):
    prober.inject_fault(0, unit=1, from_celsius=70)
    cool, hot = prober.run("fma"), prober.run("fma", deep=True)
    assert cool.passed and hot.wrong_units == (1,) and hot.deep
    assert cool.readings.temperature_celsius < 70 <= hot.readings.temperature_celsius


def test_this_processor_passes_and_takes_no_fault(slow):
    result = slow.run("aes")
    assert result.passed and set(result.units) == os.sched_getaffinity(0)
    assert not result.device.is_simulated and result.readings.ecc_corrected is None
    with pytest.raises(LatticeError, match="is real"):
        slow.inject_fault()


def test_a_missing_gpu_is_an_error():
    with pytest.raises(LatticeError) as caught:
        Prober("cuda", ["GPU-00000000-0000-0000-0000-000000000000"])
    assert caught.value.status in ("not_found", "unsupported")


def test_only_a_pass_is_a_pass(prober):
    passed = prober.run("fma")
    assert not ProbeResults().passed
    for outcome in set(Outcome) - {Outcome.PASSED}:
        other = dataclasses.replace(passed, outcome=outcome)
        assert not other and not ProbeResults([passed, other]).passed


def when_running(prober, act):
    def wait_and_act():
        wait_until(lambda: not prober.is_released())
        act()

    thread = threading.Thread(target=wait_and_act)
    thread.start()
    return thread


def test_ctrl_c_cancels_the_run(slow):
    with interrupted_in_its_wait():
        slow.run("fma", deep=True)
    assert slow.is_released() and slow.poll() == []
    assert slow.run("aes").probe == "aes"


@pytest.mark.parametrize(("end", "message"), [("cancel", "cancelled"), ("close", "closed")])
def test_another_thread_can_end_the_wait(slow, end, message):
    thread = when_running(slow, getattr(slow, end))
    with pytest.raises(LatticeError, match=message):
        slow.run("fma", deep=True)
    thread.join()


def test_tasks_share_a_prober_and_cancel_their_runs(prober, slow):
    async def main():
        both = await asyncio.gather(prober.run_async("aes", "A"), prober.run_all_async(Probe, "B"))
        task = asyncio.create_task(slow.run_async("fma", deep=True))
        await asyncio.sleep(0)
        assert not slow.is_released()
        task.cancel()
        await asyncio.wait([task])
        return both

    one, all_of_b = asyncio.run(main())
    assert one.passed and all_of_b.passed and len(all_of_b) == 7
    assert slow.is_released()


def test_threads_each_get_their_own_results(prober):
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda uuid: prober.run_all(["fma"] * 200, uuid), "AB"))
    assert [[r.device.uuid for r in each] for each in runs] == [["A"] * 200, ["B"] * 200]


def test_an_event_loop_of_ones_own(prober):
    seed = prober.prepare("fma")
    prober.start("fma", "B", seed=seed)
    with pytest.raises(LatticeStateError, match="already has a run"):
        prober.start("aes", "B")
    while not (results := prober.poll()):
        select.select([prober], [], [])
    assert [(r.probe, r.seed) for r in results] == [("fma", seed)]


def test_a_run_does_not_displace_one_that_is_under_way(slow):
    slow.start("fma", deep=True)
    with pytest.raises(LatticeStateError, match="already has a run"):
        slow.run("aes")


def test_what_progress_raises_ends_the_runs(prober):
    with pytest.raises(ZeroDivisionError):
        prober.run_all(progress=lambda *_: 1 / 0)
    assert prober.run_all().passed and prober.poll() == []


def test_bad_arguments_are_named(prober):
    for kind, text, attempt in [
        (LatticeInvalidError, 'mean "tensor"', lambda: prober.run("tenser")),
        (LatticeNotFoundError, "no device 2", lambda: prober.run("fma", 2)),
        (LatticeNotFoundError, "no device 'C'", lambda: prober.cancel("C")),
        (LatticeInvalidError, "no seed", lambda: prober.run("fma", seed=0)),
        (LatticeInvalidError, "seed", lambda: prober.run("fma", seed=-1)),
        (LatticeInvalidError, "beside", lambda: prober.run("fma", deep=True, beside_job=True)),
        (LatticeInvalidError, "unit", lambda: prober.inject_fault(unit=4)),
        (LatticeInvalidError, "rate", lambda: prober.inject_fault(rate=2)),
        (LatticeInvalidError, "cuda, cpu, sim", lambda: Prober("gpu")),
        (LatticeInvalidError, "Only a simulated", lambda: Prober("cpu", units=2)),
        (LatticeNotFoundError, "no GPU", lambda: Prober("sim", [])),
    ]:
        with pytest.raises(kind, match=text):
            attempt()


def test_the_plot_names_the_wrong_unit_and_the_simulation(prober):
    prober.inject_fault("A", "fma", unit=2)
    ax = prober.run_all(devices="A").plot().axes[0]
    assert ax.get_title("left") == "Probes of A (simulated)"
    assert [text.get_text() for text in ax.texts] == ["mismatch on 2"] + ["passed"] * 6
    assert len(ax.collections[0].get_paths()) == 4


def test_nothing_leaks():
    def work():
        with Prober("sim", ["A", "B"], units=2) as prober:
            prober.inject_fault()
            prober.run_all(["fma"])
        Prober("sim").start("aes")

    assert_no_leak(work, rounds=50)
