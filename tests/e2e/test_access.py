"""Who may do what."""

import base64
import grp
import json
import os
import pwd

import pytest
from harness import Cluster, as_user, needs_root, until_exists, wait_until


def test_a_call_with_no_credentials_is_refused(cluster):
    anonymous = cluster.with_token("")
    for words in (["nodes"], ["status"], ["submit", "--", "true"], ["token"]):
        assert "no credentials" in anonymous.refused(*words)
    for verb, path in [("GET", "/v1/nodes"), ("POST", "/v1/allocations"), ("GET", "/nothing")]:
        code, reply = cluster.rest(verb, path, token="")
        assert (code, reply["error"]["status"]) == (401, "unauthenticated")
    assert cluster.json("status", "--all") == []


def test_a_token_that_was_altered_or_has_expired_is_refused(cluster):
    header, claims, signature = cluster.run("token").strip().split(".")
    raised = json.loads(base64.urlsafe_b64decode(claims + "==")) | {"role": "admin"}
    altered = base64.urlsafe_b64encode(json.dumps(raised).encode()).decode().rstrip("=")
    for token in (f"{header}.{altered}.{signature}", f"{header}.{claims}."):
        assert "not issued by this cluster" in cluster.with_token(token).refused("nodes")
    assert "malformed" in cluster.with_token("nonsense").refused("nodes")
    brief = cluster.with_token(cluster.run("token", "--lifetime", "1s"))
    wait_until(lambda: "has expired" in brief.attempt("nodes").stderr)


def test_a_token_gives_no_more_than_its_maker_has(cluster):
    made = cluster.json("token", "--lifetime", "1h")
    user = cluster.with_token(made["token"])
    assert user.json("whoami")["role"] == "user"
    assert user.json("token", "--lifetime", "9d")["expiry_time_ms"] == made["expiry_time_ms"]
    user.refused("token", "--role", "operator")
    user.refused("token", "--user", "daemon")
    user.refused("node", "drain", "n1")
    user.refused("admin", "tenant", "create", "mine")
    assert "only an admin" in user.refused("submit", "--nice=-5", "--", "true")


@needs_root
@pytest.mark.parametrize("way_in", ["socket", "token"])
def test_a_second_user_can_neither_cancel_nor_read_the_first_ones_job(cluster, way_in):
    def shell_of(name):
        if way_in == "socket":
            return cluster.on_socket(**as_user(name))
        return cluster.with_token(cluster.run("token", "--user", name))

    first, second = shell_of("daemon"), shell_of("nobody")
    job_id = first.submit_sh(f"id -un; {until_exists('go')}", "--name=secret")
    first.wait_for_output(job_id, "daemon")
    for verb in ("cancel", "release", "status", "logs", "wait"):
        assert "belongs to another user" in second.refused(verb, job_id)
    assert second.json("status", "--all") == []
    assert second.node("n1").items() >= {"busy": True, "allocations": []}.items()
    for name in ("order", "token"):
        assert (
            "Permission denied"
            in cluster.on_socket(**as_user("nobody"))
            .execute("cat", cluster.dir / "n1/1.1" / name)
            .stderr
        )
    cluster.write("go", "")
    assert first.finish(job_id).items() >= {"state": "Completed", "user": "daemon"}.items()


@needs_root
def test_a_job_has_its_submitters_user_and_groups_and_no_more(cluster):
    nobody = pwd.getpwnam("nobody")
    user = cluster.on_socket(**as_user("nobody", groups=[4242]))
    assert user.output_of("id -u; id -G").split() == [
        str(nobody.pw_uid),
        str(nobody.pw_gid),
        "4242",
    ]
    assert (cluster.work / "lattice-1.out").stat().st_uid == nobody.pw_uid


@needs_root
def test_a_jobs_files_are_written_and_read_with_its_owners_rights(cluster):
    cluster.write("private", "root's own\n")
    (cluster.work / "private").chmod(0o600)
    user = cluster.on_socket(**as_user("nobody"))
    overwriting = user.finish(user.submit_sh("echo x", "--output-file=private"))
    assert (
        overwriting["reason"] == "launch_failed" and "Permission denied" in overwriting["message"]
    )
    assert cluster.read("private") == "root's own\n"
    linking = user.submit_sh("ln -sf private out", "--wait", "--output-file=out")
    assert "Permission denied" in user.refused("logs", linking)


@needs_root
def test_an_operator_drains_and_sees_but_does_not_manage(new_cluster):
    cluster = new_cluster.up("--nodes", 1, settings={"auth.operator_groups": "daemon"})
    job_id = cluster.submit_sh("true", "--hold")
    operator = cluster.on_socket(**as_user("nobody", groups=[grp.getgrnam("daemon").gr_gid]))
    operator.run("node", "drain", "n1")
    assert operator.job(job_id)["state"] == "Pending"
    for words in (
        ["cancel", job_id],
        ["logs", job_id],
        ["node", "remove", "n1"],
        ["node", "undrain", "n1", "--owner=agent"],
    ):
        operator.refused(*words)


def test_a_jobs_token_manages_that_job_alone_and_ends_with_it(cluster):
    other = cluster.submit_sh("true", "--hold")
    job_id = cluster.submit_sh(
        f'cat "$LATTICE_TOKEN_FILE"; stat -c " %a" "$LATTICE_TOKEN_FILE"; {until_exists("go")}'
    )
    token, mode = cluster.wait_for_output(job_id, "\n").split()
    assert mode == "400"
    job = cluster.with_token(token)
    assert job.job(job_id)["state"] == "Running"
    child = job.submit_sh("true", "--wait")
    assert [each["id"] for each in job.json("status", "--all")] == [job_id, child]
    for words in (["cancel", other], ["node", "drain", "n1"], ["token"]):
        job.refused(*words)
    job.run("cancel", job_id)
    cluster.finish(job_id)
    assert "the token ended" in job.refused("nodes")


def test_no_reply_holds_a_script_or_an_environment(cluster):
    cluster.submit(
        "--hold", cluster.write("job.sh", "#!/bin/sh\necho hunter2\n"), env={"KEY": "hunter2"}
    )
    cluster.rest(
        "POST",
        "/v1/allocations",
        {"script": "echo hunter2", "env": {"KEY": "hunter2"}, "hold": True},
    )
    jobs = cluster.json("status", "--all")
    assert len(jobs) == 2
    for job in jobs:
        assert not any(job["spec"][key] for key in ("script", "raw_script", "env", "inherited_env"))


@needs_root
def test_an_ordinary_user_runs_a_cluster_that_refuses_other_users_jobs(shell):
    cluster = Cluster(shell.env, shell.work, **as_user("nobody"))
    try:
        assert cluster.up("--nodes", 1).output_of("id -un") == "nobody\n"
        stranger = cluster.on_socket(**as_user("daemon"))
        job = stranger.finish(stranger.submit_sh("true"))
        assert job["reason"] == "launch_failed" and "is not root" in job["message"]
    finally:
        cluster.down()


@needs_root
def test_an_ordinary_user_cannot_add_a_node(cluster):
    words = [
        "--set",
        f"server=unix:{cluster.socket}",
        "--set",
        "spool_dir=spool",
        "--set",
        "name=n1",
    ]
    result = cluster.on_socket(**as_user("nobody")).execute("lattice-agent", *words)
    assert result.returncode == 1 and "runs as root" in result.stderr


def test_nothing_is_served_or_sent_unencrypted_beyond_loopback(shell):
    # Both are refused while the address is read, before any socket is made.
    words = [
        "--set",
        "data_dir=data",
        "--set",
        "api.socket=socket",
        "--set",
        "api.listen=0.0.0.0:0",
    ]
    assert "loopback" in shell.execute("lattice-server", *words).stderr
    assert "loopback" in shell.refused("--endpoint", "http://example.invalid:80", "nodes")


def test_secrets_on_disk_are_private(cluster):
    for name in ("env", "server-1", "server-1/keys"):
        assert os.stat(cluster.dir / name).st_mode & 0o077 == 0


@needs_root
def test_a_script_runs_for_a_user_who_cannot_enter_the_clusters_directory(cluster):
    user = cluster.with_token(cluster.run("token", "--user", "nobody"))
    cluster.dir.chmod(0o700)
    job_id = user.submit("--wait", cluster.write("job.sh", "#!/bin/sh\nid -un\n"))
    assert user.run("logs", job_id) == "nobody\n"


@needs_root
def test_one_users_followers_do_not_keep_another_from_their_output(new_cluster):
    cluster = new_cluster.up("--nodes", 1)
    quiet = cluster.on_socket(**as_user("daemon"))
    done = quiet.submit_sh("echo mine", "--wait")
    greedy = cluster.on_socket(**as_user("nobody"))
    job_id = greedy.submit_sh(f"echo one; {until_exists('go')}; echo two")
    followers = [greedy.start("lattice", "logs", "--follow", job_id) for _ in range(40)]
    assert followers[0].stdout.readline() == "one\n"
    assert quiet.run("logs", done) == "mine\n"
    cluster.write("go", "")
    for follower in followers:
        with follower:
            assert follower.stdout.read().endswith("two\n")


def test_a_new_token_generation_ends_every_token(cluster):
    earlier = cluster.with_token(cluster.env["LATTICE_TOKEN"])
    cluster.up(settings={"auth.token_generation": 1})
    earlier.refused("whoami")
    assert cluster.json("whoami")["role"] == "admin"
