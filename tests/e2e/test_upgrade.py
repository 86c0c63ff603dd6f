"""Rolling upgrades, to the same code under a higher release and behaviour version."""

import os
import shutil

import pytest
from harness import is_alive, until_exists, wait_until
from quorum import Load, assert_one_history, wait_for_voters

NEXT_RELEASE, NEXT_BEHAVIOUR = "99.0.0", 99


@pytest.fixture(scope="session")
def next_release(build_dir, programs):
    directory = programs / "next-release"
    directory.mkdir(mode=0o755)
    for name in ("lattice-server", "lattice-agent", "lattice-supervisor"):
        shutil.copy(build_dir / "tests/e2e/next_release" / name, directory)
        (directory / name).chmod(0o755)
    return directory


def restart(site, member, programs=None):
    site.servers[member].stop().start(programs=programs).wait_for_socket()
    wait_for_voters(site.admin, [1, 2, 3])


def upgrade_status(site):
    return site.admin.json("admin", "upgrade", "status")


def releases(site):
    return [member["version"] for member in upgrade_status(site)["members"]]


def test_a_rolling_upgrade_and_a_rollback_disturb_no_job(new_site, next_release, programs):
    site = new_site.up(nodes=3, settings={"quorum.snapshot_entries": 16})
    admin = site.admin
    old, before = admin.run("--version").split()[1], upgrade_status(site)["behaviour_version"]
    command = f"echo $PPID ready; {until_exists('go')}; exit 7"
    finishes, cancelled = admin.submit_sh(command), admin.submit_sh(command)
    supervisors = [admin.wait_for_output(id, "ready").split()[0] for id in (finishes, cancelled)]

    with Load(admin) as load:
        for member in (1, 2, 3):
            if member > 1:
                assert "Upgrade every member" in admin.refused("admin", "upgrade", "finalize")
            restart(site, member, next_release)
            assert releases(site) == [NEXT_RELEASE] * member + [old] * (3 - member)
            load.advance(8)
        for member in (1, 2, 3):
            restart(site, member)
            admin.run("admin", "raft", "transfer", member)
            load.advance()
        assert releases(site) == [old] * 3
        for member in (1, 2, 3):
            restart(site, member, next_release)
        assert (
            upgrade_status(site).items()
            >= {"behaviour_version": before, "agents": {old: 3}}.items()
        )

        for node in site.nodes.values():
            node.stop().start(programs=next_release)
        wait_until(lambda: upgrade_status(site)["agents"] == {NEXT_RELEASE: 3})
        admin.run("admin", "upgrade", "finalize")
        load.advance()
    assert upgrade_status(site)["behaviour_version"] == NEXT_BEHAVIOUR

    assert {os.readlink(f"/proc/{pid}/exe") for pid in supervisors} == {
        str(programs / "lattice-supervisor")
    }
    admin.run("cancel", cancelled)
    assert admin.finish(cancelled)["state"] == "Cancelled"
    wait_until(lambda: not is_alive(supervisors[1]))
    admin.write("go", "")
    assert admin.finish(finishes).items() >= {"exit_code": 7, "attempt": 1}.items()
    assert admin.output_of("readlink /proc/$PPID/exe") == f"{next_release}/lattice-supervisor\n"
    assert_one_history(admin, [server.data for server in site.servers.values()])


@pytest.mark.parametrize("kept_in", ["log", "snapshot", "the others"])
def test_the_old_release_refuses_a_finalized_upgrade_and_harms_nothing(
    new_site, next_release, kept_in
):
    site = new_site.up(nodes=1, settings={} if kept_in == "log" else {"quorum.snapshot_entries": 8})
    admin, server = site.admin, site.servers[3]
    for member in (1, 2, 3):
        restart(site, member, next_release)
    server.stop()
    wait_until(lambda: "" in releases(site))
    assert "member 3 is not reachable" in admin.refused("admin", "upgrade", "finalize")
    server.start(programs=next_release)
    wait_for_voters(admin, [1, 2, 3])
    admin.run("admin", "upgrade", "finalize")
    ids = [admin.submit_sh("true", "--hold") for _ in range(30)]

    server.stop()
    if kept_in == "the others":
        shutil.rmtree(server.data)
    assert server.start().wait_for_exit() == 1
    assert f"an upgrade was finalized at behaviour version {NEXT_BEHAVIOUR}" in server.log()
    assert not list(server.data.glob("raft/damaged-*"))

    server.start(programs=next_release)
    wait_for_voters(admin, [1, 2, 3])
    admin.run("admin", "raft", "transfer", 3)
    assert [job["id"] for job in admin.json("status")] == ids
