# ruff: noqa: F811
"""Sessions, steps and terminals."""

import asyncio

import pytest
from client_fixtures import client, local, wait_until_idle  # noqa: F401
from harness import wait_until
from lattice_sdk import LatticeClient, LatticeError, LatticeTimeoutError, types


@pytest.fixture
def session(client):
    with client.session(nodes=2, tasks=4) as session:
        yield session


def read_until(step, text):
    seen = ""
    while text not in seen:
        seen += step.read().text
    return seen


def test_a_step_runs_on_the_sessions_nodes_with_the_callers_environment(
    client, session, monkeypatch
):
    monkeypatch.setenv("INHERITED", "a")
    result = client.run(session, "echo $LATTICE_NODE$INHERITED$ADDED", tasks=2, env={"ADDED": 1})
    assert (result.exit_code, sorted(result.stdout.split())) == (0, ["n1a1", "n2a1"])
    result = client.run(session, "echo why >&2; exit 7", tasks=1)
    assert (result.state, result.exit_code, result.rank, result.stderr) == ("Failed", 7, 0, "why\n")


def test_more_input_than_any_buffer_holds_comes_back(client, session):
    text = "0123456789abcde\n" * 300_000
    assert client.run(session, ["cat"], input=text, tasks=1).stdout == text


def test_a_step_is_talked_to_and_signalled_from_asyncio(local, client):
    async def main():
        async with LatticeClient(local.endpoint) as other, other.session() as session:
            step = await other.launch(session, ["cat"])
            async with step:
                await step.write("ping\n")
                assert await anext(step) == types.StepData(b"ping\n", 0, False)
                with pytest.raises(LatticeTimeoutError):
                    await step.wait(timeout=0.01)
                step.signal("KILL")
                assert (await step.wait()).exit_code == 137
                await step.write("too late")
        return session

    assert client.wait(asyncio.run(main())).state == "Completed"


def test_a_wait_takes_the_output_that_was_not_read(client, session):
    with client.launch(session, "echo once", tasks=1) as step:
        assert step.wait().stdout == "once\n"
        assert step.read() is None
        assert step.wait().stdout == "once\n"


def test_a_terminal_has_a_size_and_a_shell(client, session):
    with client.attach(session, ["sh"], rows=31, columns=97, nodelist="n2") as terminal:
        terminal.write("echo $LATTICE_NODE $(stty size)\n")
        read_until(terminal, "n2 31 97")
        terminal.resize(40, 120)
        terminal.write("until [ \"$(stty size)\" = '40 120' ]; do :; done; exit 3\n")
        assert terminal.wait().exit_code == 3


def test_a_step_that_is_closed_dropped_or_overdue_is_hung_up(client, session):
    with client.launch(session, "echo up; sleep 1000", tasks=1) as step:
        read_until(step, "up")
    read_until(client.launch(session, "echo up; sleep 1000", tasks=1), "up")
    wait_until(lambda: [each.has_ended for each in client.status(session).steps] == [True, True])
    with pytest.raises(LatticeTimeoutError, match="hung up"):
        client.run(session, "sleep 1000", timeout=0.1)
    wait_until_idle()


def test_a_detached_step_is_launched_with_the_apis_own_spec(client, session):
    spec = types.StepSpec(command=["sh", "-c", "exit 4"], layout=types.StepLayout(tasks=1))
    assert client.launch_tasks(session, step=spec).step.tasks == 1
    assert wait_until(lambda: client.status(session).steps[0].exit_code) == 4


def test_a_bad_step_is_refused(client, session):
    for error, complaint, options in [
        (LatticeError, "nodes", {"nodes": 3}),
        (LatticeError, "pmi2", {"pmi": "mpi"}),
        (LatticeError, "out of range", {"tasks": -1}),
        (TypeError, "taks", {"taks": 1}),
    ]:
        with pytest.raises(error, match=complaint):
            client.launch(session, ["true"], **options)


def test_a_session_ends_with_its_block_however_that_ends(client):
    with pytest.raises(ZeroDivisionError), client.session() as session:
        raise ZeroDivisionError
    assert client.wait(session).state == "Failed"
    with pytest.raises(LatticeTimeoutError), client.session(hold=True, name="late", timeout=0.01):
        pytest.fail("it has no nodes")
    assert [each.state for each in client.list_allocations(name="late")] == ["Cancelled"]
