"""lattice_sdk.checkpoint, in a job and outside one."""

import re
import sys
from pathlib import Path

import pytest
from harness import wait_until
from lattice_sdk import LatticeInvalidError, LatticeStateError
from lattice_sdk.checkpoint import Checkpointer, Hint

EXAMPLE = Path(__file__).parents[2] / "examples/checkpoint.py"
FAILS = """
from lattice_sdk.checkpoint import Checkpointer
with Checkpointer() as checkpoints:
    print("starts", flush=True)
    checkpoints.wait(float("inf"))
    print("granted", checkpoints.defer(0.05), checkpoints.wait(float("inf")).name, flush=True)
    try:
        with checkpoints.write():
            raise OSError("no room")
    except OSError:
        checkpoints.wait(float("inf"))
"""


def test_it_is_inert_outside_a_job():
    with Checkpointer() as checkpoints:
        assert not checkpoints.active and checkpoints.resume_from is None
        assert checkpoints.poll() is checkpoints.wait(0.001) is Hint.NOT_ASKED
        with pytest.raises(LatticeStateError, match="not a job"), checkpoints.write():
            pass
        with pytest.raises(LatticeInvalidError, match="length of time"):
            checkpoints.wait(float("nan"))
    with pytest.raises(LatticeInvalidError, match="no rank 2 among 2"):
        Checkpointer(rank=2, ranks=2)


def test_a_job_resumes_under_any_protocol_and_an_exception_fails_the_checkpoint(one):
    def preempted(*words):
        options = ["--checkpoint=signal", f"--checkpoint-dir={one.work}", "--priority=1"]
        job = one.submit(*options, "--", sys.executable, "-B", *words)
        one.wait_for_output(job, "starts")
        return job, one.occupy("--priority=9")

    job, urgent = preempted(EXAMPLE, "1000000")
    one.run("cancel", urgent)
    wait_until(lambda: re.search(r"saved (\d+)\nstarts at \1\n", one.run("logs", job)))
    one.run("cancel", job)
    job, _ = preempted("-c", FAILS)
    assert "granted 0.05 ASKED_TO_STOP" in one.run("logs", job)
    assert "no room" in one.job(job)["checkpoint"]["message"]
