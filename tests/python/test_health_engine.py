"""The health engine and its events, with no daemon."""

import dataclasses
import pickle
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from lattice_sdk import (
    LatticeCorruptError,
    LatticeInvalidError,
    LatticeNotFoundError,
    LatticeStateError,
    health,
)
from lattice_sdk._ffi import from_c, lib
from lattice_sdk.health import Event, HealthEngine, Pattern, Policy
from leaks import assert_no_leak

START = datetime(2026, 3, 1, tzinfo=UTC)
XID = Event(
    "SysLogsXIDError",
    agent="syslog-health-monitor",
    component="GPU",
    fatal=True,
    action="component-reset",
    codes="95",
    entities={"GPU_UUID": "GPU-a"},
    metadata={"pid": "größe"},
    message="uncontained",
    time=START,
)
POLICIES = """
opt_out_label: care=manual
policies:
  - {name: lab, match: "'lab' in node.metadata.labels", response: warn}
  - {name: now, match: "'95' in event.errorCode", response: drain, grace: 0s, remedy: power-cycle}
patterns:
  - {name: Often, match: "true", count: 2, window: 1h, by: [check, code], effect: warn}
"""


def minutes(count):
    return START + timedelta(minutes=count)


def fleet(**options):
    engine = HealthEngine(clock=lambda: START, **options)
    engine.set_nodes("n[1-4]", remedies=["gpu-reset", "reboot", "power-cycle"])
    engine.set_use("n[1-4]", boot_id="first")
    engine.step()
    return engine


def held(engine):
    engine.step()
    return [each.node for each in engine.standings() if each.held]


def test_a_node_goes_from_an_xid_through_a_reset_and_a_reboot_back_to_service():
    engine = fleet()
    engine.set_use("n1", busy=True)
    engine.add_event(XID, node="n1")
    decisions = engine.step()
    assert [(c.node, c.hold, c.evict) for c in decisions.changes if c.node] == [("n1", True, False)]
    assert {"fault", "hold"} <= {notice.kind for notice in decisions.notices}
    assert engine.standing("n1").evict_time == engine.deadline == minutes(5)
    (fault,) = engine.faults()
    assert fault.event == dataclasses.replace(XID, node="n1")
    assert (fault.response, fault.effect, fault.remedy) == ("drain", "holds", "gpu-reset")

    assert engine.step(minutes(5)).changes[0].evict and engine.order("n1") is None
    engine.set_use("n1")
    engine.step()
    (order,) = engine.orders()
    assert (order.remedy, order.gpus) == ("gpu-reset", ("GPU-a",))
    engine.finish_order(order, succeeded=False, detail="in use")
    engine.step()
    assert (engine.order("n1").remedy, engine.order("n1").boot_id) == ("reboot", "first")
    engine.set_use("n1", boot_id="second")
    engine.step()
    assert engine.order("n1").kind == "verify"
    engine.finish_order(engine.order("n1"), succeeded=True)
    assert any(change.lift for change in engine.step().changes)
    assert not engine.faults() and engine.standing("n1").repair_count == 2


def test_policies_are_the_same_from_text_from_a_file_and_from_objects(tmp_path):
    (tmp_path / "p.yaml").write_text(POLICIES)
    from_text, from_file, from_objects, copied = engines = [fleet() for _ in range(4)]
    from_text.load_policies(POLICIES)
    from_file.load_policies(tmp_path / "p.yaml")
    from_objects.set_policies(
        [
            Policy("lab", "'lab' in node.metadata.labels", "warn"),
            Policy("now", "'95' in event.errorCode", "drain", grace=0, remedy="power-cycle"),
        ],
        [Pattern("Often", "true", count=2, window="1h", by=["check", "code"], effect="warn")],
        opt_out_label="care=manual",
    )
    copied.set_policies(**vars(from_text.policies))
    for engine in engines:
        assert engine.policies == from_text.policies
        engine.set_nodes("n2", labels={"lab": "yes"})
        engine.set_nodes("n3", features="care=manual")
        for node in ("n1", "n2", "n3"):
            engine.add_event(XID, node=node)
        assert held(engine) == ["n1"] and engine.order("n1").remedy == "power-cycle"
        assert [each.effect for each in engine.faults()] == ["holds", "warns", "opted_out"]
    from_text.set_policies()
    assert not from_text.policies.policies


def test_the_breaker_withholds_until_an_operator_enforces():
    engine = fleet()
    assert engine.request_hold("n4", "trust")
    for node in ("n1", "n2"):
        engine.add_event(XID, node=node)
    assert held(engine) == ["n1"] and not engine.request_hold("n3", "drift")
    assert (engine.breaker.tripped, engine.breaker.withheld) == (True, 1)
    engine.release_hold("n4", "trust")
    engine.reset_breaker(user="root")
    assert held(engine) == ["n1"] and engine.breaker.reset_time == START
    engine.enforce("n2", "it is real", fault=engine.faults("n2")[0].id)
    assert held(engine) == ["n1", "n2"]


def test_a_node_without_the_remedy_waits_for_a_person():
    engine = fleet()
    engine.set_nodes("n[1-2]")
    for node in ("n1", "n2"):
        engine.add_event(XID, node=node)
    assert held(engine) == ["n1", "n2"] and engine.standing("n1").needs_person
    engine.acknowledge("n1")
    engine.retry("n2")
    assert held(engine) == ["n2"] and engine.order("n2").kind == "verify"
    engine.remove_nodes("n2")
    assert "n2" not in engine and engine.nodes == ["n1", "n3", "n4"]


def test_options_are_kept_and_changed():
    engine = fleet(dry_run=True, drain_grace="1m", analyzer=False)
    engine.add_event(XID, node="n1")
    assert not held(engine)
    engine.configure(dry_run=False, blame_nodes=2)
    changed = {"drain_grace": timedelta(minutes=1), "analyzer": False, "blame_nodes": 2}
    assert engine.options == HealthEngine().options | changed
    assert engine.add_attempt(7, "n2", user="u", failed=True) is None
    assert "2 different" in engine.add_attempt(7, "n[3-4]", user="u", failed=True, failed_node="n3")


def test_it_is_restored_whole_or_in_parts():
    engine, other = fleet(), fleet()
    engine.add_event(XID, node="n1")
    engine.step()
    other.restore_part(engine.save_part("n1"), "n1")
    other.restore_part(engine.save_part())
    for twin in (other, HealthEngine.restore(engine.save(), clock=lambda: START)):
        assert held(twin) == ["n1"]
        assert (twin.faults(), twin.orders()) == (engine.faults(), engine.orders())
    with pytest.raises(LatticeCorruptError):
        HealthEngine.restore(engine.save()[:-9])


def test_an_event_is_a_value():
    twice = Event("Link", entities=[("NIC", "a"), ("NIC", "b")], skip_drain=True, count=3)
    for event in (XID, twice):
        assert Event.from_dict(event.to_dict()) == pickle.loads(pickle.dumps(event)) == event
    assert len({XID, dataclasses.replace(XID), twice}) == 2
    assert (twice.entity("NIC"), twice.entity("PCI")) == ("a", None)
    assert eval(repr(XID)) == XID and str(XID) == "SysLogsXIDError 95: uncontained"


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda e: Event("c", action="reboot"), LatticeInvalidError, "restart_bm"),
        (lambda e: Event("c", codes=[79]), TypeError, "codes must be text"),
        (lambda e: Event("c", entities=["ab"]), TypeError, "pairs of text"),
        (lambda e: Event("c", fatal="no"), TypeError, "True or False"),
        (lambda e: Event("c", count=0), LatticeInvalidError, "0 copies"),
        (lambda e: Event.from_dict({"chek": "c"}), TypeError, "Did you mean check"),
        (lambda e: e.add_event(None), TypeError, "an Event is needed"),
        (lambda e: e.add_event(XID), LatticeInvalidError, "names no node"),
        (lambda e: e.add_event(XID, node="n9"), LatticeNotFoundError, "n9"),
        (lambda e: e.add_event(Event("a\0", node="n1")), LatticeInvalidError, "NUL"),
        (lambda e: e.set_use("n9"), LatticeNotFoundError, "set_nodes"),
        (lambda e: e.standing("n9"), LatticeNotFoundError, "n9"),
        (lambda e: e.faults("n9"), LatticeNotFoundError, "n9"),
        (lambda e: e.acknowledge("n1"), LatticeStateError, "n1"),
        (lambda e: e.acknowledge("n1", fault=0), LatticeInvalidError, "no fault 0"),
        (lambda e: e.configure(drain_grce=1), TypeError, "Did you mean drain_grace"),
        (lambda e: e.configure(breaker_percent=0), LatticeInvalidError, "cannot be 0"),
        (lambda e: e.set_policies([Policy("p", "1 +", "warn")]), LatticeInvalidError, "p"),
        (lambda e: e.set_policies([Policy(None, None, "warn")]), LatticeInvalidError, "name"),
        (lambda e: e.set_policies(POLICIES), TypeError, "list of Policy"),
        (lambda e: e.load_policies("policies:\n - nme: p"), LatticeInvalidError, "policies:2"),
        (lambda e: e.load_policies("p.yaml"), LatticeInvalidError, "as a Path"),
        (lambda e: e.load_policies(Path("/no/p.yaml")), LatticeNotFoundError, "/no/p.yaml"),
        (lambda e: e.close() or e.step(), LatticeStateError, "closed"),
    ],
)
def test_a_mistake_is_explained(mistake, kind, words):
    with pytest.raises(kind, match=words):
        mistake(fleet())


@pytest.mark.parametrize(
    ("kind", "name_of"),
    [
        (health.Action, lib.lattice_health_action_name),
        (health.Cause, lib.lattice_actuator_cause_name),
        (health.Effect, lib.lattice_health_effect_name),
        (health.FindingKind, lib.lattice_kernel_kind_name),
        (health.NodeStanding, lib.lattice_actuator_standing_name),
        (health.NoticeKind, lib.lattice_health_notice_kind_name),
        (health.SourceState, lib.lattice_health_source_state_name),
        (health.Stage, lib.lattice_health_stage_name),
    ],
)
def test_an_enum_has_all_of_the_librarys_members(kind, name_of):
    assert len(
        {name for code in range(100) if (name := from_c(name_of(code)))} - {"unknown"}
    ) == len(kind)


def test_nothing_leaks():
    def work():
        with fleet() as engine:
            engine.load_policies(POLICIES)
            engine.set_policies(**vars(engine.policies))
            engine.add_event(XID, node="n1")
            assert engine.step().notices and engine.faults() and engine.save()

    assert_no_leak(work, rounds=30)
