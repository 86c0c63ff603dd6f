"""lattice_sdk.broker, and the client's calls about checkpoints."""

import math
from datetime import UTC, datetime, timedelta

import pytest
from lattice_sdk import (
    BlockingClient,
    LatticeError,
    LatticeInvalidError,
    LatticeNotFoundError,
    LatticeStateError,
)
from lattice_sdk.broker import Advice, Broker, Job

START = datetime(2026, 1, 1, tzinfo=UTC)


def test_it_learns_assesses_and_is_restored():
    with Broker(node_mtbf="100h", concurrent_writes=1) as broker:
        for name in ("a", "b"):
            broker.set_node(name, at=START)
        assert broker.failure_rate(broker.nodes) == pytest.approx(0.02)
        jobs = [Job(failure_rate=0.02, write_time="1s", unsaved=each) for each in (0, "1h", "2h")]
        fresh, older, oldest = broker.assess(jobs)
        assert fresh.interval.total_seconds() == pytest.approx(math.sqrt(2 * 50 * 3600), rel=0.01)
        assert (older.advice, older.is_chosen, oldest.is_chosen) == (Advice.WORTH_IT, False, True)
        (stranded,) = broker.assess([Job(failure_rate=1, has_storage=False)])
        assert (stranded.interval, stranded.due_in, stranded.cost) == (None, None, math.inf)
        assert not broker.assess([])

        broker.note_fault("a", START + timedelta(hours=1))
        broker.step(START + timedelta(hours=1))
        with Broker.restore(broker.save()) as copy:
            assert copy.failure_rate("b") == broker.failure_rate("b") > 0.01


def test_bad_input_is_refused():
    with Broker() as broker:
        with pytest.raises(LatticeNotFoundError, match="no node"):
            broker.note_fault("a")
        with pytest.raises(LatticeInvalidError, match="no Condition"):
            broker.set_node("a", "ill")
        with pytest.raises(LatticeInvalidError, match="failure rate"):
            broker.assess([Job(failure_rate=math.nan)])
    with pytest.raises(LatticeError):
        Broker.restore(b"no broker")


def test_the_client_waits_for_a_checkpoint(one):
    saves = "trap 'touch $LATTICE_CHECKPOINT_DONE' USR1;"
    with BlockingClient(f"unix:{one.socket}") as client:

        def start(script, *words):
            script += " echo starts; while :; do sleep 0.02; done"
            job = one.submit_sh(script, "--checkpoint=signal", *words)
            one.wait_for_output(job, "starts")
            return job

        job = start(saves)
        made = client.checkpoint(job)
        assert [each.path for each in client.list_checkpoints(job)] == [made.path]
        assert client.assess_checkpoint(job).due_time > made.end_time
        client.cancel(job)
        with pytest.raises(LatticeStateError, match=r"made no checkpoint.*handler"):
            client.checkpoint(start("", "--checkpoint-timeout=100ms"))
