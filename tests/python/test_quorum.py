"""Quorums of one and of three, of a State and of a machine in Python."""

import asyncio
import contextlib
import gc
import os
import select
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from ctrl_c import interrupted_in_its_wait
from harness import wait_until
from lattice_sdk.errors import (
    LatticeCorruptError,
    LatticeInvalidError,
    LatticeNotFoundError,
    LatticeStateError,
    LatticeTimeoutError,
    LatticeUnavailableError,
)
from lattice_sdk.pki import CertificateAuthority
from lattice_sdk.quorum import Quorum, Refusal
from lattice_sdk.state import Command, State
from leaks import assert_no_leak


class Words:
    """A set that takes each word once."""

    def __init__(self):
        self.words, self.restores = [], 0

    def apply(self, command):
        word = command.decode()
        if word in self.words:
            raise Refusal(f"{word} is taken", "Choose another.")
        self.words.append(word)
        return {"count": len(self.words)}

    def save(self):
        return " ".join(self.words).encode()

    def restore(self, saved):
        self.words, self.restores = saved.decode().split(), self.restores + 1


@pytest.fixture
def join(tmp_path):
    """Starts a member of several. Only a closed connection, not a slow machine, unseats one."""
    authority = CertificateAuthority.create(tmp_path / "ca")
    with contextlib.ExitStack() as stack:

        def start(id, machine, **options):
            given = {"credentials": authority.issue("member", id), "election_timeout": "5s"}
            member = Quorum(tmp_path / str(id), machine, listen="127.0.0.1:0", **given | options)
            return stack.enter_context(member)

        yield start


def three(join, make_machine, **options):
    members = [join(id, make_machine(), bootstrap=id == 1, **options) for id in (1, 2, 3)]
    for member in members[1:]:
        members[0].assign(member.id, "voter", member.address)
    return members


def leader_among(members):
    return wait_until(lambda: next((each for each in members if each.is_leader), None))


@pytest.mark.parametrize("background", [True, False])
def test_a_lone_member_makes_a_machine_durable(tmp_path, background):
    with Quorum(tmp_path, Words(), snapshot_entries=2, background=background) as quorum:
        assert (quorum.id, quorum.address, quorum.wait_for_leader()) == (1, None, 1)
        assert [quorum.commit(b"w%d" % at)["count"] for at in range(8)] == list(range(1, 9))
        with pytest.raises(Refusal, match="w1 is taken\nHint: Choose"):
            quorum.commit(b"w1")
        with pytest.raises(LatticeStateError, match="is using"):
            Quorum(tmp_path, Words())
    with Quorum(tmp_path, Words(), background=background) as again, again.reading() as machine:
        assert machine.words == [f"w{at}" for at in range(8)] and machine.restores == 1


def test_three_members_outlive_their_leader_who_then_catches_up(join):
    leads = []
    first, *others = three(join, Words, on_leadership=lambda q, leading: leads.append(q.id))
    assert [(m.id, m.role) for m in first.members()] == [(1, "leader"), (2, "voter"), (3, "voter")]
    first.commit(b"before")
    assert others[0].wait_for_leader() == 1
    with pytest.raises(LatticeUnavailableError, match="does not lead"):
        others[0].commit(b"elsewhere")

    first.close()
    leader = leader_among(others)
    assert leader.commit(b"after") == {"count": 2}
    wait_until(lambda: leads[0] == 1 and leads[-1] == leader.id)

    returned = join(1, Words())
    wait_until(lambda: returned.machine.words == ["before", "after"])
    leader.hand_over()
    assert wait_until(lambda: returned.leader not in (None, leader.id))


def test_a_state_is_replicated_and_only_the_quorum_changes_it(join):
    changes = []
    first, *others = three(join, lambda: State(on_change=changes.append))
    first.commit(Command.register_node("n1"))
    job = first.commit(Command.submit("user", ["true"]))
    assert "job_submitted" in [change.kind for change in changes]
    with pytest.raises(LatticeCorruptError):
        first.propose(b"\xff")
    with pytest.raises(LatticeNotFoundError):
        first.commit(Command.cancel(99, "user"))
    for meddle in (first.machine.close, lambda: first.machine.apply(Command.cancel(job, "user"))):
        with pytest.raises(LatticeStateError, match="belongs to a quorum"):
            meddle()

    first.close()
    first.machine.close()
    leader_among(others).commit(Command.start(job, ["n1"]))
    wait_until(lambda: all(each.machine.node_owner("n1") == job for each in others))
    assert others[0].machine.save() == others[1].machine.save()


def test_one_event_loop_runs_three_members(join):
    async def main():
        members = [join(id, Words(), bootstrap=id == 1, background=False) for id in (1, 2, 3)]
        first, serving = members[0], asyncio.gather(*(each.serve() for each in members))
        for member in members[1:]:
            await first.assign_async(member.id, "voter", member.address)
        results = await asyncio.gather(*(first.commit_async(b"w%d" % at) for at in range(20)))
        await first.confirm_async()
        for member in members:
            member.close()
        await serving
        return results

    assert asyncio.run(main()) == [{"count": count} for count in range(1, 21)]


def test_an_event_loop_of_ones_own(tmp_path):
    with Quorum(tmp_path, Words(), background=False) as quorum:
        future = quorum.propose(b"word")
        while not future.done():
            select.select([quorum], [], [], quorum.timeout)
            quorum.process()
        assert future.result() == {"count": 1}


def test_threads_and_tasks_share_a_member(tmp_path):
    with Quorum(tmp_path, Words()) as quorum, ThreadPoolExecutor(4) as pool:
        results = pool.map(quorum.commit, (b"w%d" % at for at in range(40)))
        assert sorted(each["count"] for each in results) == list(range(1, 41))
        assert asyncio.run(quorum.commit_async(b"last")) == {"count": 41}


def test_a_wait_for_a_majority_ends_by_time_ctrl_c_or_closing(join):
    first = join(1, Words(), bootstrap=True, election_timeout="10m")
    second = join(2, Words(), election_timeout="10m")
    with pytest.raises(LatticeTimeoutError, match="no leader"):
        second.wait_for_leader(0)
    first.assign(2, "voter", second.address)
    second.close()
    with pytest.raises(LatticeTimeoutError, match="may still take effect"):
        first.commit(b"late", timeout="10ms")
    future = first.propose(b"never")
    with interrupted_in_its_wait():
        first.confirm()
    first.close()
    assert isinstance(future.exception(), LatticeUnavailableError)


@pytest.mark.parametrize("background", [True, False])
def test_what_apply_raises_stops_the_member_and_loses_nothing(tmp_path, background):
    class Mended(Words):
        def apply(self, command):
            return super().apply(command.hex().encode())

    with Quorum(tmp_path, Words(), background=background) as quorum:
        with pytest.raises(UnicodeDecodeError):
            quorum.commit(b"\xff")
        with pytest.raises(LatticeStateError, match="has stopped") as caught:
            quorum.commit(b"next")
        assert caught.value.__cause__ is quorum.failure
    with pytest.raises(UnicodeDecodeError):
        Quorum(tmp_path, Words())
    with Quorum(tmp_path, Mended()) as quorum:
        assert quorum.machine.words == ["ff"]


def test_check_keeps_a_command_out_of_the_log(tmp_path):
    class Checked(Words):
        def check(self, command):
            command.decode()

    with Quorum(tmp_path, Checked()) as quorum:
        with pytest.raises(UnicodeDecodeError):
            quorum.commit(b"\xff")
        assert quorum.commit(b"word") == {"count": 1}


def test_a_machine_may_propose_but_neither_wait_nor_close(tmp_path):
    class Meddler(Words):
        def apply(self, command):
            if command != b"first":
                return super().apply(command)
            for meddle in (quorum.close, quorum.process, quorum.confirm):
                with pytest.raises(LatticeStateError):
                    meddle()
            return quorum.propose(b"second")

    with Quorum(tmp_path, Meddler()) as quorum:
        assert quorum.commit(b"first").result() == {"count": 1}
        with quorum.reading(), pytest.raises(LatticeStateError, match="being read"):
            quorum.commit(b"third")


def test_a_listener_may_commit_and_close_and_its_exception_is_kept(tmp_path):
    def on_leadership(quorum, is_leading):
        quorum.commit(b"elected")
        quorum.close()
        raise ZeroDivisionError

    quorum = Quorum(tmp_path, Words(), on_leadership=on_leadership)
    assert isinstance(wait_until(lambda: quorum.failure), ZeroDivisionError)
    assert quorum.machine.words == ["elected"] and quorum.closed


def test_bad_arguments_are_named(tmp_path):
    class Textual(Words):
        def save(self):
            return "text"

    authority, state = CertificateAuthority.create(tmp_path / "ca"), State()
    node = {"listen": "127.0.0.1:0", "credentials": authority.issue("node", "n1")}
    for kind, text, attempt in [
        (TypeError, "apply, save", lambda: Quorum(tmp_path, Words)),
        (TypeError, "must return bytes", lambda: Quorum(tmp_path / "a", Textual())),
        (LatticeInvalidError, "together", lambda: Quorum(tmp_path, state, listen="127.0.0.1:0")),
        (LatticeInvalidError, "200 ms", lambda: Quorum(tmp_path, state, election_timeout=0)),
        (LatticeInvalidError, "member's certificate", lambda: Quorum(tmp_path, state, **node)),
        (LatticeInvalidError, "65535", lambda: authority.issue("member", "one")),
        (LatticeStateError, "already", lambda: CertificateAuthority.create(tmp_path / "ca")),
    ]:
        with pytest.raises(kind, match=text):
            attempt()
    state.close()


def test_a_forgotten_member_lets_go_of_its_directory_and_its_futures(tmp_path):
    future = Quorum(tmp_path, State(), background=False).propose(Command.register_node("n1"))
    gc.collect()
    assert isinstance(future.exception(), LatticeUnavailableError)
    Quorum(tmp_path, State()).close()


def look_for_leaks(directory):
    def refuse():
        with contextlib.suppress(Refusal):
            quorum.commit(b"word")
        quorum.confirm()

    with Quorum(f"{directory}/words", Words(), snapshot_entries=8) as quorum:
        assert_no_leak(refuse, rounds=48)
    assert_no_leak(lambda: Quorum(f"{directory}/state", State()).close(), rounds=4)


def test_nothing_leaks(tmp_path):
    """What glibc caches for each of libuv's threads would look like a leak for a long time."""
    program = "import sys, test_quorum; test_quorum.look_for_leaks(sys.argv[1])"
    env = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        [sys.executable, "-B", "-c", program, tmp_path], env=os.environ | env, check=True
    )
