"""Jobs that are asked for a checkpoint, by each protocol, before they are preempted."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from harness import as_user, needs_root, until_exists, wait_until

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
JOBS = [sys.executable, "-B", HERE / "checkpoint_jobs.py"]
LOAD = 'n=$(cat "$LATTICE_CHECKPOINT_DIR/count" 2>/dev/null || echo 0); '
SAVE = (
    'n=$((n + 7)); echo $n >"$LATTICE_CHECKPOINT_DIR/count"; echo saved $n; '
    'touch "$LATTICE_CHECKPOINT_DONE"'
)
TRAPS = f"{LOAD} trap '{SAVE}' USR1; echo starts at $n; "
IDLE = "while :; do sleep 0.05; done"


def submit(cluster, *words, **options):
    place = f"--checkpoint-dir={cluster.work}/saved"
    return cluster.submit(place, "--priority=1", *words, **options)


def numbers(cluster, job, what):
    return [int(n) for n in re.findall(rf"{what} (\d+)", cluster.run("logs", job))]


def started(cluster, job, times=1):
    wait_until(lambda: len(numbers(cluster, job, "starts at")) >= times)
    return job


def displace(cluster):
    return cluster.submit_sh("true", "--priority=9", f"--nodes={len(cluster.json('nodes'))}")


def assert_resumes(cluster, job, ranks=1):
    """Once it has been displaced. It is cancelled afterwards."""
    starts = numbers(cluster, started(cluster, job, 2 * ranks), "starts at")
    saved = numbers(cluster, job, "saved")
    assert starts[:ranks] == [0] * ranks and min(saved) > 0
    assert sorted(starts[ranks:]) == sorted(saved)
    record = cluster.job(job)
    assert (record["attempt"], record["preemptions"]) == (2, 1)
    assert record["checkpoint"]["last"]["reason"] == "preemption"
    cluster.run("cancel", job)
    cluster.finish(job)


def round_trip(cluster, *words, ranks=1, **options):
    job = started(cluster, submit(cluster, *words, **options), ranks)
    displace(cluster)
    assert_resumes(cluster, job, ranks)
    return job


def generations(cluster):
    return sorted((cluster.work / "saved").glob("**/checkpoint-*"))


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    made = tmp_path_factory.mktemp("stubs")
    proto = ["-I", HERE.parents[1] / "proto", "lattice/v1/application.proto"]
    subprocess.run(["protoc", f"--python_out={made}", *proto], check=True)
    return {"PYTHONPATH": str(made)}


@pytest.fixture
def grpc_job(stubs):
    # Bound, so that nobody else is given the port; gRPC sets SO_REUSEPORT too.
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        holder.bind(("127.0.0.1", 0))
        options = ["--checkpoint=grpc", f"--checkpoint-port={holder.getsockname()[1]}"]
        yield lambda cluster, manner: started(
            cluster, submit(cluster, *options, "--", *JOBS, "grpc", manner, env=stubs)
        )


def test_the_signal_reaches_whoever_traps_it_and_nobody_else(one):
    round_trip(one, "--checkpoint=signal", EXAMPLES / "checkpoint.sh")
    child = " ".join(map(str, JOBS))
    for script in [
        f"trap 'echo tidied' EXIT\n{child} signal\necho never signal.SIGUSR1",
        f"trap 'echo tidied' EXIT\n{LOAD} trap '{SAVE}; exit 0' USR1; echo starts at $n; {IDLE}",
        f"{TRAPS} sleep 1000 </dev/null; {IDLE}",
    ]:
        job = round_trip(one, "--checkpoint=signal", one.write("job", f"#!/bin/bash\n{script}\n"))
        assert "never" not in one.run("logs", job)


def test_the_signal_waits_for_the_trap(one):
    script = f"echo waits; {until_exists('go')}; {TRAPS} {IDLE}"
    job = submit(one, "--checkpoint=signal", "--", "sh", "-c", script)
    one.wait_for_output(job, "waits")
    displace(one)
    one.wait_for(job, state="Checkpointing")
    one.write("go", "")
    assert_resumes(one, job)


def test_shared_memory_by_its_layout_and_ranks_on_two_nodes(cluster, build_dir):
    round_trip(cluster, "--checkpoint=shmem", "--", *JOBS, "page")
    launch = ["--nodes=2", "--", "lattice", "launch", "-n", "4", "--"]
    counter = [build_dir / "examples/example-checkpoint", "1000000"]
    round_trip(cluster, "--checkpoint=shmem", *launch, *counter, ranks=4)


def test_the_signal_reaches_a_rank_on_another_node(cluster):
    rank = cluster.write("rank", f'[ "$LATTICE_RANK" = 0 ] || {{ {TRAPS} }}; {IDLE}')
    script = f"lattice launch -n 2 -- sh {rank}; echo never"
    job = round_trip(cluster, "--checkpoint=signal", "--nodes=2", "--", "sh", "-c", script)
    assert "never" not in cluster.run("logs", job)


def test_a_grpc_job_defers_up_to_the_limit_or_refuses(one, grpc_job):
    one.admin("config set checkpoint.max_deferral=300ms")
    job = grpc_job(one, "defers")
    displace(one)
    assert_resumes(one, job)
    assert one.run("logs", job).count("asked for preemption, stops=True") == 2

    job = grpc_job(one, "refuses")
    one.occupy("--priority=9")
    assert "the model is <broken>" in one.job(job)["checkpoint"]["message"]


def test_a_request_outlasts_the_agent_and_the_leader(new_cluster, grpc_job):
    cluster = new_cluster.up("--nodes", 1, "--servers", 3)
    cluster.hand_lead_to(1)
    job = grpc_job(cluster, "slow")
    displace(cluster)
    wait_until(lambda: cluster.job(job)["checkpoint"]["percent"] == 40)
    cluster.kill("n1")
    cluster.up()
    wait_until(lambda: cluster.run("logs", job).count("asked for") == 2)
    cluster.hand_lead_to(2)
    wait_until(lambda: cluster.job(job)["checkpoint"]["percent"] == 40)
    cluster.write("go", "")
    assert_resumes(cluster, job)


def steward_of(cluster):
    agent = cluster.pid("n1")
    for pid in Path(f"/proc/{agent}/task/{agent}/children").read_text().split():
        with contextlib.suppress(OSError):
            if "steward" in Path(f"/proc/{pid}/comm").read_text():
                return int(pid)
    return None


def test_a_job_that_writes_on_after_it_was_done_is_asked_again_by_the_next_steward(one):
    torn = 'echo torn >"$LATTICE_CHECKPOINT_DIR/count"'
    spoil = f'touch "$LATTICE_CHECKPOINT_DONE"; sleep 0.05; {torn}'
    first = f"echo asked; {until_exists('go')}; {spoil}; echo spoilt"
    script = f"{LOAD} trap 'if [ -e go ]; then {SAVE}; else {first}; fi' USR1; echo starts at $n"
    job = started(one, submit(one, "--checkpoint=signal", "--", "sh", "-c", f"{script}; {IDLE}"))
    displace(one)
    one.wait_for_output(job, "asked")
    steward = wait_until(lambda: steward_of(one))
    os.kill(steward, signal.SIGSTOP)
    try:
        one.write("go", "")
        one.wait_for_output(job, "spoilt")
    finally:
        os.kill(steward, signal.SIGKILL)
    assert_resumes(one, job)
    assert [(each / "count").read_text() for each in generations(one)] == ["torn\n", "7\n"]


def test_a_job_that_also_writes_on_every_step_loses_no_checkpoint(one):
    job = started(one, submit(one, "--checkpoint=signal", "--", *JOBS, "busy"))
    for _ in range(2):
        (made,) = one.json("checkpoint", job, "--wait")
        assert int((Path(made["path"]) / "count").read_text()) >= numbers(one, job, "saved")[-1]
    displace(one)
    assert numbers(one, started(one, job, 2), "starts at")[1] >= numbers(one, job, "saved")[-1]


def test_a_job_that_dies_in_writing_over_its_checkpoint_leaves_the_one_before(one):
    sealed = 'while [ -e "$LATTICE_CHECKPOINT_DONE" ]; do sleep 0.01; done'
    cut = ': >"$LATTICE_CHECKPOINT_DIR/count"'
    script = f"n=0; {SAVE}; {sealed}; echo pid $$; {until_exists('go')}; {SAVE}; {cut}"
    job = submit(one, "--checkpoint=manual", "--", "sh", "-c", script)
    (pid,) = wait_until(lambda: numbers(one, job, "pid"))
    steward = wait_until(lambda: steward_of(one))
    os.kill(steward, signal.SIGSTOP)
    try:
        one.write("go", "")
        wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
    finally:
        os.kill(steward, signal.SIGCONT)
    assert (Path(one.finish(job)["checkpoint"]["last"]["path"]) / "count").read_text() == "7\n"
    assert (one.work / f"saved/{job}/unsealed/count").exists()


def test_an_attempt_is_killed_once_a_later_one_has_its_directory(one):
    job = submit(one, "--checkpoint=manual", "--", "sh", "-c", f"{LOAD} {SAVE}; {IDLE}")
    wait_until(lambda: generations(one))
    (one.work / f"saved/{job}/attempt").write_text("2\n")
    assert one.finish(job)["exit_code"] == 128 + signal.SIGKILL


def test_a_job_that_leaves_its_checkpoint_while_the_agent_is_away_resumes(one):
    work = f"echo asked; {until_exists('go')}; {SAVE}; exit 3"
    script = f"{LOAD} trap '{work}' USR1; echo pid $$ starts at $n; {IDLE}"
    job = started(one, submit(one, "--checkpoint=signal", "--", "sh", "-c", script))
    (pid,) = numbers(one, job, "pid")
    displace(one)
    one.wait_for_output(job, "asked")
    one.kill("n1")
    one.write("go", "")
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
    one.up()
    assert_resumes(one, job)


def test_dmtcp_is_run_where_it_is_installed(new_cluster):
    tools = new_cluster.work / "tools"
    tools.mkdir()
    new_cluster.env["PATH"] += f":{tools}"
    one = new_cluster.up("--nodes", 1)
    if not shutil.which("dmtcp_launch", path=one.env["PATH"]):
        missing = one.finish(submit(one, "--checkpoint=dmtcp", "--", "true"))
        assert missing["state"] == "Failed" and "DMTCP is not installed" in missing["message"]
    for name in ("launch", "command", "restart"):
        (tools / f"dmtcp_{name}").symlink_to(HERE / "dmtcp_stand_in.sh")
    dump = 'echo saved 5; echo "n=5; . ./program" >"$IMAGE.temp"; mv "$IMAGE.temp" "$IMAGE"'
    one.write("program", f"trap '{dump}' USR2; echo starts at ${{n-0}}; {IDLE}")
    round_trip(one, "--checkpoint=dmtcp", "--", "sh", "program")


def test_a_job_that_ignores_the_hint_is_killed_at_the_timeout(one):
    for script, why in [("", "has a handler for SIGUSR1"), ("trap : USR1;", "did not respond")]:
        words = ["--checkpoint=signal", "--checkpoint-timeout=400ms"]
        job = submit(one, *words, "--", "sh", "-c", f"{script} echo starts at 0; {IDLE}")
        started(one, job)
        urgent = one.job(one.occupy("--priority=9"))
        record = one.job(job)
        assert record["state"] != "Suspended" and not record["checkpoint"].get("last")
        assert urgent["start_time_ms"] - urgent["submit_time_ms"] >= 300
        assert why in record["checkpoint"]["message"]
        one.attempt("cancel", job)
        one.run("cancel", urgent["id"])
        one.finish(job)


def test_a_job_resumes_from_the_last_whole_one_and_old_ones_are_thinned_and_expire(one):
    one.admin("config set checkpoint.retention=1ms")
    sealed = 'while [ -e "$LATTICE_CHECKPOINT_DONE" ]; do sleep 0.01; done'
    torn = 'echo torn >"$LATTICE_CHECKPOINT_DIR/count"; trap "kill -9 $$" USR1; echo halfway'
    script = (
        f"{LOAD} echo starts at $n; [ $n = 0 ] && for i in 1 2 3 4 5; do {SAVE}; {sealed}; done"
    )
    job = submit(one, "--checkpoint=manual", "--", "sh", "-c", f"{script}; {torn}; {IDLE}")
    one.wait_for_output(job, "halfway")
    wait_until(lambda: len(generations(one)) == 3)
    counts = [(each / "count").read_text() for each in generations(one)]
    assert (counts[0], counts[-1]) == ("7\n", "35\n")

    one.run("requeue", job)
    assert numbers(one, started(one, job, 2), "starts at") == [0, 35]
    one.run("cancel", job)
    one.kill("n1")
    one.up()
    wait_until(lambda: not list((one.work / "saved").iterdir()))


def test_a_checkpoint_on_sigterm_at_the_time_limit_counts(one):
    moved = 'echo 9 >"$LATTICE_CHECKPOINT_NEXT/count"; touch "$LATTICE_CHECKPOINT_DONE"; exit'
    script = f"trap '{moved}' TERM; touch armed; {IDLE}"
    job = submit(one, "--checkpoint=manual", "--", "sh", "-c", script)
    wait_until((one.work / "armed").exists)
    one.run("update", job, "--walltime=1s")
    last = one.finish(job)["checkpoint"]["last"]
    assert (Path(last["path"]) / "count").read_text() == "9\n" and last["size_bytes"] == 2


def test_a_request_waits_while_the_storage_is_away(one):
    job = started(one, submit(one, "--checkpoint=signal", "--", "sh", "-c", TRAPS + IDLE))
    (one.work / "saved").rename(one.work / "away")
    displace(one)
    wait_until(lambda: one.job(job)["checkpoint"]["storage_unavailable"])
    assert not numbers(one, job, "saved")
    (one.work / "away").rename(one.work / "saved")
    assert_resumes(one, job)


@needs_root
def test_the_files_are_handled_with_the_users_own_rights(one):
    user = one.on_socket(**as_user("nobody"))
    secret = one.work / "secret"
    secret.mkdir(0o700)
    refused = user.finish(
        user.submit(f"--checkpoint-dir={secret}", "--checkpoint=signal", "--", "true")
    )
    assert refused["state"] == "Failed" and "--checkpoint-dir" in refused["message"]
    assert not list(secret.iterdir())

    link = f'ln -sf {secret} "$LATTICE_CHECKPOINT_DIR/link"; '
    job = started(user, submit(user, "--checkpoint=signal", "--", "sh", "-c", link + TRAPS + IDLE))
    displace(one)
    assert_resumes(user, job)
    (sealed,) = generations(one)
    assert sealed.owner() == "nobody" and (sealed / "link").readlink() == secret
