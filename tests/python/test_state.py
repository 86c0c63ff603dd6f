"""The cluster's record, by itself."""

from datetime import UTC, datetime

import pytest
from lattice_sdk._ffi import lib
from lattice_sdk.errors import (
    LatticeCorruptError,
    LatticeInvalidError,
    LatticeLimitError,
    LatticeNotFoundError,
    LatticeStateError,
)
from lattice_sdk.ledger import Ledger, SigningKey
from lattice_sdk.state import ChangeKind, Command, State, StateChange
from leaks import assert_no_leak

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def busy(**options):
    """Job 1 runs on n1, and job 2 waits."""
    state = State(**options)
    state.apply(Command.create_tenant("physics", max_nodes=1))
    for node in ("n1", "n2"):
        state.apply(Command.register_node(node, cpus=8, memory="16G", features=["fast"]))
        state.apply(Command.submit("user", ["true"], tenant="physics", walltime="1h", time=NOON))
    state.apply(Command.start(1, "n[1]", time=NOON))
    return state


def test_it_enforces_ownership_and_quotas():
    state = busy()
    before = state.to_dict()
    with pytest.raises(LatticeLimitError, match="physics"):
        state.apply(Command.start(2, "n2"))
    with pytest.raises(LatticeStateError):
        state.apply(Command.start(1, "n2"))
    assert state.to_dict() == before
    assert (state.node_owner("n1"), state.node_owner("n2")) == (1, None)
    assert state.job(1).nodes == ("n1",) and state.job(1).start_time == NOON
    assert state.to_dict()["nodes"][0]["attributes"]["features"] == ["fast"]

    state.apply(Command.finish(1, 3))
    state.apply(Command.cancel(2, "user"))
    assert state.job(1).exit_code == 3 and state.job(2).exit_code is None
    assert state.jobs().to_pandas().state.tolist() == ["failed", "cancelled"]


def test_any_command_can_be_given_as_json():
    state = State()
    state.apply(Command.from_json({"create_tenant": {"name": "biology"}}))
    first = state.apply(Command.submit("user", "true", tenant="biology", array="5-6", hold=True))
    assert [(job.array_id, job.array_index) for job in state.jobs()] == [(first, 5), (first, 6)]


def test_a_snapshot_restores_it_byte_for_byte():
    changes = []
    state, copy = busy(), State(on_change=changes.append)
    copy.restore(state.save())
    assert changes == [StateChange("restored", None, None)]
    with pytest.raises(LatticeCorruptError):
        copy.restore(b"junk")
    assert copy.save() == state.save() == busy().save() and copy.jobs() == state.jobs()


def test_a_listener_may_apply_and_what_it_raises_reaches_the_caller():
    def on_change(change):
        if change.kind == "job_ended" and change.job_id == 1:
            state.apply(Command.start(2, "n1"))
            raise ZeroDivisionError

    state = busy(on_change=on_change)
    with pytest.raises(ZeroDivisionError):
        state.apply(Command.finish(1))
    assert state.node_owner("n1") == 2


def test_its_entries_fill_a_ledger_with_the_same_root(tmp_path):
    state = busy(keep_entries=True)
    with Ledger(tmp_path, SigningKey.generate()) as ledger:
        for command in (Command.finish(1), Command.cancel(2, "user")):
            state.apply(command)
            assert ledger.extend(state.entries()).start == state.first_kept
            state.drop_entries(len(ledger))
        assert (len(ledger), ledger.root()) == (2, state.ledger_root)
    assert state.entries() == [] and state.ledger_size == 2


def test_bad_arguments_are_named():
    state = State()
    for kind, text, attempt in [
        (LatticeNotFoundError, "9", lambda: state.job(9)),
        (
            LatticeNotFoundError,
            "physics",
            lambda: state.apply(Command.submit("u", tenant="physics")),
        ),
        (LatticeCorruptError, "Command", lambda: state.apply(b"\xff")),
        (LatticeInvalidError, "create_tenant", lambda: Command.from_json({"create_tenat": {}})),
        (LatticeInvalidError, "nodes", lambda: Command.submit("user", nodes=-1)),
    ]:
        with pytest.raises(kind, match=text):
            attempt()


def test_nothing_leaks():
    def work():
        state = busy(on_change=lambda change: None, keep_entries=True)
        state.apply(Command.finish(1))
        state.jobs(), state.entries(), state.restore(state.save())

    assert_no_leak(work, rounds=50)


def test_every_change_that_the_library_tells_has_a_kind():
    told = {name for name in dir(lib) if name.startswith("LATTICE_EVENT_")}
    assert told == {f"LATTICE_EVENT_{kind.name}" for kind in ChangeKind}


def test_a_submission_carries_mail_and_conformance():
    state = busy()
    state.apply(
        Command.submit("u", ["true"], mail_type="END", mail_user="a", require_conformance=True)
    )
    spec = state.to_dict()["allocations"][-1]["spec"]
    assert (spec["mail_type"], spec["mail_user"]) == ("END", "a")
    assert spec["resources"]["constraints"]["require_conformance"]
