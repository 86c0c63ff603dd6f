"""The PMI server, under examples/mpiexec.py with real MPI programs, and by hand."""

import os
import subprocess
import sys

import mpis
import pytest
from harness import DEADLINE_SECONDS, SOURCE
from lattice_sdk.errors import (
    LatticeError,
    LatticeInvalidError,
    LatticeLimitError,
    LatticeNotFoundError,
    LatticeStateError,
)
from lattice_sdk.pmi import PmiServer
from leaks import assert_no_leak

INIT = b"cmd=init pmi_version=1 pmi_subversion=1\n"
BARRIER = b"cmd=barrier_in\n"


@pytest.fixture(scope="module")
def mpiexec(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mpi")

    def run(mpi, ranks, nodes, *words):
        launcher = [sys.executable, "-B", SOURCE / "examples/mpiexec.py"]
        return subprocess.run(
            [*launcher, f"-n{ranks}", f"-N{nodes}", mpis.build(mpi, directory), *words],
            env=os.environ | mpis.ON_LOOPBACK,
            cwd=directory,
            capture_output=True,
            text=True,
            timeout=DEADLINE_SECONDS,
        )

    return run


@pytest.mark.parametrize("mpi", ["mpich", "pmi2"])
def test_real_ranks_find_each_other_across_nodes(mpiexec, mpi):
    result = mpiexec(mpi, 3, 2)
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == mpis.expected_lines(mpi, [0, 0, 1])


def test_an_abort_ends_the_job_with_its_code(mpiexec):
    result = mpiexec("mpich", 2, 1, "abort")
    assert result.returncode == 7 and "rank 1 aborted" in result.stderr


def server(ranks, replies, **options):
    callbacks = {"on_reply": lambda *reply: replies.append(reply), "on_abort": print}
    return PmiServer("job", ranks, **callbacks | options)


def test_a_fence_holds_the_ranks_until_it_is_finished():
    replies, fences = [], []
    pmi = server([0, 1, 1], replies, node=1, on_fence=fences.append)
    assert pmi.local_ranks == [1, 2] and pmi.state(1) == "silent"
    for byte in INIT + b"cmd=put kvsname=job key=k value=v\n" + BARRIER:
        pmi.receive(1, bytes([byte]))
    with pytest.raises(LatticeStateError, match="1 of"):
        pmi.finish_fence(b"")
    pmi.receive(2, INIT + BARRIER)
    assert pmi.state(2) == "in_fence" and len(fences) == 1

    replies.clear()
    pmi.finish_fence(fences[0])
    pmi.receive(2, b"cmd=get kvsname=job key=k\n")
    assert [rank for rank, _ in replies] == [1, 2, 2] and b"value=v" in replies[-1][1]


def test_a_callback_that_raises_costs_no_other_rank_its_reply():
    released = []

    def reply(rank, data):
        if b"barrier_out" in data:
            released.append(rank)
            pmi.close()
            raise BrokenPipeError(rank)

    pmi = server(2, [], on_reply=reply)
    pmi.receive(0, INIT + BARRIER)
    with pytest.raises(BrokenPipeError, match="0"):
        pmi.receive(1, INIT + BARRIER)
    assert released == [0, 1] and pmi.closed


def test_a_refused_request_is_raised_after_the_rest_is_served():
    replies = []
    pmi = server(1, replies)
    with pytest.raises(LatticeError, match="not supported") as caught:
        pmi.receive(0, INIT + b"cmd=lookup_name service=s\n" + b"cmd=finalize\n")
    assert caught.value.status == "unsupported"
    assert len(replies) == 3 and pmi.state(0) == "finalized"


def test_bad_input_and_arguments_are_named():
    pmi = server(2, [], limit=1)
    put = INIT + b"cmd=put kvsname=job key=k value=v\n"
    for kind, text, attempt in [
        (LatticeInvalidError, "malformed", lambda: pmi.receive(0, b"hello\n")),
        (LatticeLimitError, "limit", lambda: pmi.receive(1, put)),
        (LatticeNotFoundError, "rank 2", lambda: pmi.receive(2, INIT)),
        (LatticeNotFoundError, "rank -1", lambda: pmi.state(-1)),
        (LatticeInvalidError, "on_fence", lambda: server([0, 1], [])),
        (LatticeInvalidError, "out of range", lambda: server([-1], [])),
        (TypeError, "on_reply", lambda: server(1, [], on_reply=None)),
    ]:
        with pytest.raises(kind, match=text):
            attempt()
    assert (pmi.state(0), pmi.state(1)) == ("failed", "joined")


def test_nothing_leaks_even_if_a_callback_holds_the_server():
    def work():
        pmi = server(1, [], on_fence=lambda data: pmi.finish_fence(data))
        pmi.receive(0, INIT + b"cmd=put kvsname=job key=k value=v\n" + BARRIER)
        assert pmi.state(0) == "joined"

    assert_no_leak(work)
