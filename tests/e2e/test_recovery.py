"""Members that lose their data or their room, and sites that lose every member."""

import errno
import shutil

import pytest
from harness import QUICK_LIVENESS, is_alive, until_exists, wait_until
from quorum import Load, assert_one_history, leader_of, wait_for_voters

OFTEN_SAVED = {"quorum.snapshot_entries": 16, "limits.finished_allocations": 5}


def test_a_wiped_member_rejoins_with_the_whole_history(new_cluster):
    cluster = new_cluster.up("--servers", 3, "--nodes", 2, settings=OFTEN_SAVED)
    cluster.write("first.sh", "#!/bin/sh\necho the first job\n")
    ids = [cluster.submit("--wait", "first.sh")]
    ids += [cluster.submit_sh("true", "--wait") for _ in range(30)]
    history = cluster.json("history")
    assert sorted(job["id"] for job in history) == ids

    # In the end no member has a byte that it had at the start.
    for member in (1, 2, 3):
        before = wait_for_voters(cluster, [1, 2, 3])[member]
        cluster.kill(f"server-{member}")
        shutil.rmtree(cluster.dir / f"server-{member}")
        assert wait_for_voters(cluster.up(), [1, 2, 3])[member]["raft_id"] != before["raft_id"]
        cluster.run("admin", "raft", "transfer", member)
        assert cluster.json("history") == history
        assert cluster.run("script", ids[0]) == cluster.read("first.sh")
    assert_one_history(cluster, [cluster.dir / f"server-{member}" for member in (1, 2, 3)])


def test_a_member_wiped_under_load_rejoins_with_no_command(new_site):
    site = new_site.up(settings={"quorum.snapshot_entries": 16})
    with Load(site.admin) as load:
        load.advance(20)
        wiped = site.servers[leader_of(site.admin)]
        before = wait_for_voters(site.admin, [1, 2, 3])[wiped.member]["raft_id"]
        shutil.rmtree(wiped.kill().data)
        wiped.start()
        load.advance()
        wait_until(
            lambda: wait_for_voters(site.admin, [1, 2, 3])[wiped.member]["raft_id"] != before
        )
    assert_one_history(site.admin, [server.data for server in site.servers.values()])


def snapshots(data):
    """The oldest first."""
    found = [meta.with_suffix("") for meta in (data / "raft").glob("snapshot-*.meta")]
    return sorted(found, key=lambda path: int(path.name.split("-")[2]))


@pytest.mark.parametrize(
    ("servers", "damaged", "outcome"),
    [(1, 1, "the snapshot before it is used"), (3, 2, "is damaged")],
)
def test_a_corrupted_snapshot_loses_no_job(new_cluster, servers, damaged, outcome):
    cluster = new_cluster.up("--servers", servers, "--nodes", 1, settings=OFTEN_SAVED)
    ids = [cluster.submit_sh("true", "--hold") for _ in range(60)]
    cluster.down()
    for snapshot in snapshots(cluster.dir / "server-1")[-damaged:]:
        content = bytearray(snapshot.read_bytes())
        content[len(content) // 2] ^= 1
        snapshot.write_bytes(content)

    cluster.up().hand_lead_to(1)
    assert outcome in (cluster.dir / "server-1.log").read_text()
    assert [job["id"] for job in cluster.json("status")] == ids
    assert cluster.submit_sh("true", "--wait") == ids[-1] + 1


def lose_every_member(site):
    for server in site.servers.values():
        shutil.rmtree(server.kill().data)


def back_up(site):
    shutil.copytree(site.admin.json("admin", "backup", "create")["path"], site.work / "backup")


def test_a_site_that_loses_every_member_goes_on_from_a_backup(new_site):
    site = new_site.up(nodes=4)
    admin, token = site.admin, site.admin.run("token").strip()

    def start(name, *words):
        command = f"echo {name} >>runs; echo ready; {until_exists(name)}; exit 3"
        job_id = admin.submit_sh(command, *words)
        if not words:
            admin.wait_for_output(job_id, "ready")
        return job_id

    old = admin.submit_sh("true", "--wait")
    runs_on, ends_after, ends_in_outage = start("runs-on"), start("ends-after"), start("outage")
    admin.run("node", "drain", "n[1-4]")
    starts_after = start("starts-after", "--name=late")
    waits = start("waits", "--hold")
    back_up(site)

    admin.run("node", "undrain", "n[1-4]")
    admin.wait_for_output(starts_after, "ready")
    admin.write("ends-after", "")
    admin.finish(ends_after)
    unknown = start("unknown")
    node_of = {id: admin.job(id)["nodes"][0] for id in (starts_after, unknown)}
    lose_every_member(site)
    admin.write("outage", "")
    site.form_quorum("--recover-from", site.work / "backup")

    assert admin.finish(ends_in_outage).items() >= {"exit_code": 3, "attempt": 1}.items()
    lost = admin.finish(ends_after)
    assert lost["state"] == "Failed" and "after the backup" in lost["message"]
    assert "after the backup" in admin.wait_for(starts_after, reason="held")["message"]
    for job_id, node in node_of.items():
        admin.wait_for_node(node, unknown_allocation=job_id, busy=True)
    assert admin.job(old)["state"] == "Completed"
    assert admin.job(runs_on)["state"] == "Running"

    admin.run("node", "undrain", "n[1-4]")
    for name in ("runs-on", "starts-after", "unknown", "waits"):
        admin.write(name, "")
    admin.run("release", waits)
    for job_id in (runs_on, waits):
        assert admin.finish(job_id).items() >= {"exit_code": 3, "attempt": 1}.items()
    assert admin.submit_sh("true", "--nodes=4", "--wait") > unknown + 1000
    runs = admin.read("runs").split()
    assert len(runs) == len(set(runs)) == 6
    bearer = ["-H", f"Authorization: Bearer {token}"]
    assert site.curl(site.servers[3], "/v1/nodes", *bearer, tls={})[0] == 200
    assert_one_history(admin, [server.data for server in site.servers.values()])


def test_a_restored_site_starts_no_job_until_each_node_has_reported_or_is_down(new_site):
    site = new_site.up(settings=QUICK_LIVENESS)
    admin = site.admin
    back_up(site)
    job_id = admin.submit_sh("echo $$ ready; exec sleep 1000")
    script = admin.wait_for_output(job_id, "ready").split()[0]
    (name,) = admin.job(job_id)["nodes"]
    site.cut_off(site.nodes[name])
    lose_every_member(site)
    site.form_quorum("--recover-from", site.work / "backup")

    admin.submit_sh("true", "--wait")
    assert admin.node(name)["state"] == "Down"
    site.heal()
    admin.wait_for_node(name, state="Ready", unknown_allocation=job_id)
    assert is_alive(script)
    admin.run("node", "disable", name)
    admin.wait_for_node(name, busy=False)
    assert not is_alive(script)


def test_a_restore_never_overwrites_a_members_data(site):
    job_id = site.admin.submit_sh("true", "--hold")
    back_up(site)
    server = site.servers[1].stop()
    assert server.start("--recover-from", site.work / "backup").wait_for_exit() == 1
    assert "holds a server's data already" in server.log()
    assert server.start().wait_for_socket().local().job(job_id)["reason"] == "held"


def fill(disk, spare_bytes):
    ballast = disk / "ballast"
    with open(ballast, "wb", buffering=0) as file:
        with pytest.raises(OSError) as full:
            while True:
                file.write(bytes(1 << 20))
        assert full.value.errno == errno.ENOSPC
        file.truncate(file.tell() - spare_bytes)
    return ballast


def site_with_small_disk(site, servers):
    """Member 1 leads, and has the small disk."""
    settings = {"quorum.reserve": "16M", "quorum.snapshot_entries": 16}
    disk = site.add_server(settings).mount_disk("64m")
    site.up(servers=servers, settings=settings)
    return disk


@pytest.mark.parametrize("spare_bytes", [8 << 20, 0])
def test_a_lone_server_with_a_full_disk_refuses_changes_until_there_is_room(new_site, spare_bytes):
    disk = site_with_small_disk(new_site, servers=1)
    admin, server = new_site.admin, new_site.servers[1]
    running = admin.submit_sh(f"echo ready; {until_exists('go')}; exit 3")
    admin.wait_for_output(running, "ready")
    held = [admin.submit_sh("true", "--hold") for _ in range(20)]

    ballast = fill(disk, spare_bytes)
    while (result := admin.attempt("submit", "--parsable", "--hold", "--", "true")).returncode == 0:
        held.append(int(result.stdout))
    assert "the disk of member 1 is full" in result.stderr
    admin.write("go", "")
    assert admin.finish(running)["exit_code"] == 3
    for job_id in held[:20]:
        admin.run("cancel", job_id)
    assert "is full" in admin.refused("submit", "--", "true")

    ballast.unlink()
    wait_until(lambda: admin.attempt("submit", "--wait", "--", "true").returncode == 0)
    server.kill().start().wait_for_socket()
    assert [job["id"] for job in admin.json("status") if job["reason"] == "held"] == held[20:]
    assert admin.job(running)["exit_code"] == 3
    assert_one_history(admin, [disk])


@pytest.mark.parametrize("spare_bytes", [8 << 20, 0])
def test_a_leader_with_a_full_disk_hands_over_and_catches_up_later(new_site, spare_bytes):
    disk = site_with_small_disk(new_site, servers=3)
    admin = new_site.admin
    with Load(admin) as load:
        load.advance()
        ballast = fill(disk, spare_bytes)
        leader_of(admin, other_than=1)
        load.advance(40)
        wait_until(lambda: "its disk is full" in admin.run("admin", "raft", "status"))
        assert "cannot lead" in admin.refused("admin", "raft", "transfer", 1)
        ballast.unlink()
        wait_for_voters(admin, [1, 2, 3])
        admin.run("admin", "raft", "transfer", 1)
        load.advance()
    assert_one_history(admin, [disk, new_site.servers[2].data, new_site.servers[3].data])


def test_a_server_that_is_restarted_on_a_full_disk_loses_nothing(new_site):
    disk = site_with_small_disk(new_site, servers=1)
    admin, server = new_site.admin, new_site.servers[1]
    held = [admin.submit_sh("true", "--hold") for _ in range(20)]
    server.stop()
    ballast = fill(disk, 0)
    assert server.start().wait_for_exit() == 1
    assert "not enough space" in server.log()
    ballast.unlink()
    server.start().wait_for_socket()
    assert [job["id"] for job in admin.json("status")] == held
