"""The trust engine, fed by real probes of simulated GPUs and by made-up runs."""

import math
from datetime import UTC, datetime, timedelta

import numpy
import pytest
from lattice_sdk.errors import (
    LatticeCorruptError,
    LatticeInvalidError,
    LatticeNotFoundError,
    LatticeStateError,
)
from lattice_sdk.probe import Probe, Prober
from lattice_sdk.trust import Round, TrustEngine, beta_lower_bound
from leaks import assert_no_leak
from scipy import special

START = datetime(2026, 3, 1, tzinfo=UTC)


def minutes(count):
    return START + timedelta(minutes=count)


def fleet(gpus="ABCD", **options):
    trust = TrustEngine(clock=lambda: START, **options)
    for index, gpu in enumerate(gpus):
        trust.set_gpu(gpu, node=f"n{index}", label=f"n{index}:0", fingerprint="same")
    return trust


def strike(trust, gpu, times=1, **when):
    for _ in range(times):
        trust.add_outcome(gpu, "fma", "mismatch", wrong_units=[3], right_units=7, **when)


def test_probes_lead_a_lying_gpu_from_a_strike_to_quarantine():
    with Prober("sim", ["A", "B"]) as prober, TrustEngine(keep_history=True) as trust:
        for device in prober.devices:
            trust.set_gpu(device, node="n1", label=f"n1:{device.index}")
        prober.inject_fault("B", "fma", unit=5)
        for result in prober.run_all():
            trust.add_result(result)
        assert [event.kind for event in trust.step()] == ["strike", "state", "orders"]

        while trust.belief("B").state.in_service:
            (order,) = trust.orders()
            assert (order.gpu, order.purpose, order.probe) == ("B", "burst", "fma")
            trust.add_result(prober.run(order.probe, order.gpu, seed=order.seed), order.purpose)

        assert "n1:1 (simulated)" in trust.step()[0].text
        frame = trust.beliefs().to_pandas()
        assert frame.state.tolist() == ["healthy", "quarantined"]
        assert frame.strikes.tolist() == [0, 3]
        assert [(unit.probe, unit.unit, unit.strikes) for unit in trust.units("B")] == [
            ("fma", 5, 3)
        ]
        assert "(simulated) has been Quarantined" in trust.explain("B")
        assert TrustEngine.restore(trust.save()).belief("B").is_simulated


def test_a_mismatch_with_no_right_unit_waits_for_a_witness():
    trust = fleet("AB")
    trust.add_outcome("A", "aes", "mismatch", seed=99)
    (order,) = trust.orders("B")
    assert (order.purpose, order.seed, trust.belief("A").strikes) == ("witness", 99, 0)
    trust.add_outcome("B", order.probe, "passed", order.purpose, seed=order.seed)
    assert trust.belief("A").strikes == 1


def test_only_passes_raise_the_score():
    trust = fleet()
    trust.add_outcome("A", "fma", "passed", count=900)
    trust.add_outcome("B", "fma", "skipped", count=900)
    trust.add_outcome("C", "fma", "passed", count=0)
    trust.add_anomaly("D", "a NaN")
    beliefs = trust.beliefs()
    assert [(each.alpha, each.beta) for each in beliefs] == [
        (1000, 1),
        (100, 1),
        (100, 1),
        (100, 1.3),
    ]
    assert beliefs[0].score == pytest.approx(0.05 ** (1 / 1000))
    assert trust.belief("A", at=START + timedelta(days=7)).alpha == pytest.approx(550)
    assert {order.probe for order in trust.orders("D")} == set(Probe)


def test_a_deep_test_starts_at_the_deadline_and_clears_the_gpu():
    trust = fleet(deep_test_delay="10m", deep_test_runs=20)
    assert trust.deadline is None
    strike(trust, "A", 3)
    trust.step()
    assert trust.deadline == minutes(10)
    assert trust.step(trust.deadline)[0].state == "deep_test"
    orders = trust.orders("A")
    assert {order.probe: order.runs for order in orders}.items() >= {("fma", 20), (None, 1)}
    for order in orders:
        trust.add_outcome("A", order.probe, "passed", order.purpose, count=order.runs)
    assert trust.belief("A").state == "healthy"


def test_an_outvoted_gpu_is_named():
    trust = fleet()
    trust.set_use("B", "unreachable")
    triple = trust.choose_triple("C")
    assert triple[0] == "C" and set(triple) == set("ACD")
    assert trust.add_round({"A": "1", "C": "2", "D": "1"}) == Round("dissent", "C")
    assert trust.add_round({"A": "1", "C": None, "D": "1"}, "fma") == Round("inconclusive", None)
    assert {(peer.gpu, peer.agreed, peer.disagreed) for peer in trust.peers("C")} == {
        ("A", 0, 1),
        ("D", 0, 1),
    }


def test_an_operator_has_the_last_word():
    trust = fleet(require_approval=True, daily_cap=4)
    for gpu in "AB":
        strike(trust, gpu, 3)
    assert trust.belief("A").awaited_state == "quarantined"
    trust.approve("A", user="operator")
    trust.reject("B")
    trust.quarantine("C", "its fan", spoilt_work=False)
    trust.quarantine("D", "a report", since=minutes(-30))
    assert [each.state.in_service for each in trust.beliefs()] == [False, True, False, False]
    assert (trust.belief("C").onset, trust.belief("D").onset) == (None, minutes(-30))
    trust.condemn("A", "returned")
    trust.reinstate("C")
    trust.deep_test("D")
    states = [each.state for each in trust.beliefs()]
    assert states == ["condemned", "suspect", "healthy", "deep_test"]
    with pytest.raises(LatticeStateError):
        trust.approve("C")


def test_the_cap_stops_a_probe_until_it_is_resumed():
    trust = fleet(daily_cap=1)
    for gpu in "AB":
        strike(trust, gpu, 3)
    (pattern,) = (event for event in trust.step() if event.kind == "pattern")
    assert pattern.gpu is None and trust.stopped_probes == ["fma"]
    trust.resume_probe("fma")
    assert trust.stopped_probes == []


def test_a_restored_engine_decides_alike():
    trust = fleet(strikes=4, half_life="1d", triple_strategy="random")
    strike(trust, "A", 3)
    trust.step()
    copy, successor = TrustEngine.restore(trust.save(), clock=lambda: START), fleet(**trust.options)
    successor.restore_part(trust.save_part("A"), "A")
    successor.restore_part(trust.save_part())
    for each in (trust, copy, successor):
        strike(each, "A")
    assert trust.belief("A").state == "quarantined"
    assert trust.step() == copy.step() == successor.step()
    assert trust.beliefs() == copy.beliefs() == successor.beliefs()
    with pytest.raises(LatticeCorruptError):
        TrustEngine.restore(trust.save()[:-1])


def test_options_change_one_at_a_time():
    trust = fleet(window="1m", manual_deep_test=True)
    before = trust.options
    trust.configure(strikes=5)
    with pytest.raises(LatticeInvalidError, match="must rise"):
        trust.configure(suspect_below=0.1)
    assert trust.options == before | {"strikes": 5}
    assert before["window"] == timedelta(minutes=1) and before["manual_deep_test"]


def test_bad_arguments_are_named():
    trust = fleet()
    for kind, text, attempt in [
        (TypeError, "Did you mean half_life", lambda: TrustEngine(halflife="1d")),
        (LatticeInvalidError, "strikes cannot be 0", lambda: TrustEngine(strikes=0)),
        (LatticeNotFoundError, "not its label", lambda: trust.belief("n0:0")),
        (LatticeInvalidError, "passed, mismatch", lambda: trust.add_outcome("A", "fma", "fine")),
        (LatticeInvalidError, "count", lambda: trust.add_outcome("A", "fma", "passed", count=-1)),
        (LatticeInvalidError, "three", lambda: trust.add_round({"A": "1"})),
        (LatticeInvalidError, "1970", lambda: trust.step(datetime(1960, 1, 1))),
        (TypeError, "datetime", lambda: trust.step(5)),
        (LatticeStateError, "keep_history", lambda: trust.history("A")),
    ]:
        with pytest.raises(kind, match=text):
            attempt()
    assert "A" in trust and "E" not in trust
    trust.close()
    with pytest.raises(LatticeStateError, match="closed"):
        trust.beliefs()


def test_scores_of_arrays_agree_with_scipy():
    alphas = numpy.geomspace(0.5, 1e5, 5000)[::2, None]
    betas = numpy.array([1, 7], dtype=numpy.int32)
    expected = special.betaincinv(alphas, betas, 0.1)
    numpy.testing.assert_allclose(beta_lower_bound(alphas, betas, 0.9), expected, atol=1e-9)
    assert beta_lower_bound(100, 1) == pytest.approx(0.9705, abs=1e-4)
    assert math.isnan(beta_lower_bound([-1], 1)[0]) and beta_lower_bound([], 1).shape == (0,)
    with pytest.raises(LatticeInvalidError, match="0.95"):
        beta_lower_bound(1, 1, 95)


def test_a_long_history_is_thinned_but_keeps_its_events_and_is_drawn():
    trust = fleet("A", keep_history=True)
    strike(trust, "A", at=minutes(1))
    for minute in range(2, 4200):
        trust.add_outcome("A", "fma", "passed", at=minutes(minute))
    strike(trust, "A", 2, at=minutes(4200))
    history = trust.history("A", at=minutes(4300))

    assert 2000 < len(history) < 2200 and history == sorted(history, key=lambda each: each.time)
    assert [each.strikes for each in history if each.event == "strike"] == [1, 2, 3]
    assert (history[0].time, history[-1].time) == (START, minutes(4300))
    (ax,) = history.plot().axes
    assert ax.get_title("left") == "GPU n0:0: quarantined"
    assert {"suspect", "quarantined", "strike (3)"} < set(ax.get_legend_handles_labels()[1])
    assert (
        "strike (2)"
        in history.plot(since=minutes(4000).isoformat()).axes[0].get_legend_handles_labels()[1]
    )


def test_nothing_leaks():
    def work():
        with fleet("AB", keep_history=True) as trust:
            strike(trust, "A", 3)
            trust.step(), trust.explain("A"), trust.save_part("A"), trust.history("A")
            TrustEngine.restore(trust.save())

    assert_no_leak(work, rounds=50)


def test_a_gate_has_a_quarantine_await_approval():
    trust = fleet(strikes=1, daily_cap=4)
    trust.set_gate(lambda node, gpu: f"{node} is needed" if gpu == "A" else None)
    strike(trust, "A")
    strike(trust, "B")
    assert [trust.belief(gpu).state.in_service for gpu in "AB"] == [True, False]
    assert "n0 is needed" in trust.explain("A")

    trust = fleet(strikes=1)
    trust.set_gate(lambda node, gpu: trust.belief(gpu))
    with pytest.raises(LatticeStateError, match="cannot call its engine"):
        strike(trust, "A")
    assert trust.belief("A").awaited_state == "quarantined"
