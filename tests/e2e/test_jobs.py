"""What a job is given, and how it ends."""

import os
import resource
import signal
from pathlib import Path

import pytest
from harness import is_alive, until_exists, wait_until

# One that has left the session, one that has no parent, and one that has no environment.
SCATTER = """
setsid sleep 1000 & echo $! >>pids
(sleep 1000 & echo $! >>pids)
env -i sleep 1000 & echo $! >>pids
echo $$ >>pids; echo ready
"""


def survivors(cluster):
    pids = cluster.read("pids").split()
    assert len(pids) == 4
    return list(filter(is_alive, pids))


@pytest.fixture(params=["auto", "off"])
def quick_killer(new_cluster, request):
    return new_cluster.up("--nodes", 1, settings={"cgroup": request.param, "kill_grace": "300ms"})


def test_a_script_runs_with_its_arguments_and_reports_how_it_ended(cluster):
    script = cluster.write("job.sh", '#!/bin/sh\n#LATTICE --name=mine\necho "$#:$2"\nexit 7\n')
    job_id = cluster.submit(script, "a", "b c")
    assert cluster.attempt("wait", job_id).returncode == 7
    wanted = {"id": 1, "name": "mine", "state": "Failed", "reason": "exit_code", "exit_code": 7}
    assert cluster.job(job_id).items() >= (wanted | {"nodes": ["n1"], "attempt": 1}).items()
    assert cluster.read("lattice-1.out") == "2:b c\n"


def test_wait_exits_as_the_first_job_that_did_not_succeed(cluster):
    ids = [cluster.submit_sh(command) for command in ("true", "kill -9 $$", "exit 3")]
    assert cluster.attempt("wait", *ids).returncode == 128 + signal.SIGKILL
    assert cluster.job(ids[1])["reason"] == "signal"
    assert cluster.attempt("submit", "--wait", "--", "false").returncode == 1
    held = cluster.submit_sh("true", "--hold")
    assert cluster.attempt("wait", "--timeout", "50ms", held).returncode == 124


def test_a_job_has_its_submitters_environment_directory_umask_and_limits(cluster):
    def as_submitter():
        os.umask(0o027)
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (321, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )

    (cluster.work / "sub dir").mkdir()
    output = cluster.output_of(
        'pwd; umask; ulimit -n; echo "$ODD|${LATTICE_TOKEN-none}"; printf %s "$RAW" | od -An -tx1',
        env={"ODD": "a=b\nc $(x)", "RAW": os.fsdecode(b"\xff")},
        cwd=cluster.work / "sub dir",
        preexec_fn=as_submitter,
    )
    assert output == f"{cluster.work}/sub dir\n0027\n321\na=b\nc $(x)|none\n ff\n"
    assert (cluster.work / "sub dir/lattice-1.out").stat().st_mode & 0o777 == 0o640


def test_locked_memory_is_all_that_the_node_allows(cluster):
    most = cluster.execute("sh", "-c", "ulimit -l unlimited 2>/dev/null; ulimit -Hl").stdout
    output = cluster.output_of(
        "ulimit -l", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
    )
    assert output == most


def test_a_job_starts_with_no_stray_descriptor_or_signal_setting(cluster):
    assert cluster.output_of("ls /proc/$$/fd").split() == ["0", "1", "2"]
    job_id = cluster.submit("--wait", "--", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")
    masks = [int(line.split()[1], 16) for line in cluster.run("logs", job_id).splitlines()]
    # The C library keeps the two signals after these for itself.
    assert [mask & 0x7FFFFFFF for mask in masks] == [0, 0]


def test_a_job_submitted_from_a_job_gets_its_own_variables(cluster):
    inner = "echo $SLURM_JOB_ID ${SLURM_CPUS_PER_TASK-unset} $LATTICE_NNODES"
    outer = cluster.submit_sh(f"lattice submit --wait -- sh -c '{inner}'", "--cpus-per-task=2")
    cluster.run("wait", outer)
    assert cluster.read("lattice-2.out") == "2 unset 1\n"


def test_a_job_runs_in_a_cgroup_of_its_own_that_is_removed_afterwards(cluster):
    if "jobs get no cgroup" in (cluster.dir / "n1.log").read_text():
        pytest.skip("the agent may not make cgroups here")
    path = cluster.output_of("sed -n s/^0:://p /proc/self/cgroup").strip()
    assert Path(path).name.startswith("lattice-n1-") and path.endswith("-1.1")
    assert not any(
        Path(mount + path).exists() for mount in ("/sys/fs/cgroup", "/sys/fs/cgroup/unified")
    )


def test_cancel_sends_sigterm_and_leaves_no_process(quick_killer):
    cluster = quick_killer
    job_id = cluster.submit_sh(f"trap 'echo got TERM; exit 0' TERM; {SCATTER} wait")
    cluster.wait_for_output(job_id, "ready")
    cluster.run("cancel", job_id)
    assert cluster.attempt("wait", job_id).returncode == 1
    assert cluster.job(job_id)["state"] == "Cancelled"
    assert "got TERM" in cluster.run("logs", job_id)
    assert survivors(cluster) == []


def test_the_time_limit_ends_a_job_that_ignores_sigterm(quick_killer):
    job = quick_killer.finish(
        quick_killer.submit_sh(f"trap '' TERM; {SCATTER} wait", "--walltime=2s")
    )
    assert (job["state"], job["reason"], job["exit_code"]) == ("Failed", "walltime_exceeded", 137)
    assert "reached its time limit" in quick_killer.run("logs", job["id"])
    assert survivors(quick_killer) == []


def test_what_a_script_leaves_in_the_background_ends_with_it(quick_killer):
    job = quick_killer.finish(quick_killer.submit_sh(f"trap '' TERM; {SCATTER}"))
    assert (job["state"], job["exit_code"]) == ("Completed", 0)
    assert survivors(quick_killer) == []


def test_a_job_whose_supervisor_is_killed_is_cleared_away_and_run_again(quick_killer):
    cluster = quick_killer
    first_run = "setsid sleep 1000 & echo $PPID $$ $! ready; wait"
    job_id = cluster.submit_sh(f"[ $LATTICE_ATTEMPT = 2 ] || {{ {first_run}; }}")
    supervisor, *processes, _ = cluster.wait_for_output(job_id, "ready").split()
    os.kill(int(supervisor), signal.SIGKILL)
    assert cluster.finish(job_id).items() >= {"state": "Completed", "attempt": 2}.items()
    assert not any(map(is_alive, processes))


@pytest.mark.parametrize(
    ("words", "exit_code", "message"),
    [
        (["--", "no-such-program"], 127, "cannot run no-such-program"),
        (["--", "/etc/passwd"], 126, "Permission denied"),
        (["--output-file", "nowhere/out", "--", "true"], 1, "cannot open the output file"),
        (["--chdir", "/no/such", "--output-file", "/dev/null", "--", "true"], 1, "cannot enter"),
    ],
)
def test_a_job_that_cannot_start_says_why(cluster, words, exit_code, message):
    job = cluster.finish(cluster.submit(*words))
    assert (job["state"], job["reason"], job["exit_code"]) == ("Failed", "launch_failed", exit_code)
    assert message in job["message"]
    assert cluster.node("n1")["state"] == "Ready"


def test_requeue_always_runs_a_failing_job_again_and_appends_its_output(one):
    job_id = one.submit_sh("echo $LATTICE_ATTEMPT; exit 1", "--requeue=always", "--max-requeues=2")
    assert one.finish(job_id).items() >= {"state": "Failed", "attempt": 3}.items()
    assert one.run("logs", job_id) == "1\n2\n3\n"


def test_logs_follow_waits_for_the_start_and_ends_with_the_job(cluster):
    cluster.write("out", "from an earlier job\n")
    job_id = cluster.submit_sh(
        f"echo one; {until_exists('go')}; printf two", "--hold", "--output-file=out"
    )
    with cluster.start("lattice", "logs", "--follow", job_id) as follower:
        cluster.run("release", job_id)
        assert follower.stdout.readline() == "one\n"
        cluster.write("go", "")
        assert follower.stdout.read() == "two"
    assert follower.returncode == 0


def test_logs_give_large_binary_output_whole_and_its_tail(cluster):
    job_id = cluster.submit_sh(
        "head -c 5000000 /dev/urandom; echo; seq 200000; echo bad >&2", "--error=err"
    )
    cluster.run("wait", job_id)
    assert cluster.run("logs", job_id, text=False) == (cluster.work / "lattice-1.out").read_bytes()
    assert cluster.run("logs", job_id, "--tail", 2) == "199999\n200000\n"
    assert len(cluster.run("logs", job_id, "--tail", 150000).split()) == 150000
    assert cluster.run("logs", job_id, "--stderr", "-o", "json") == '{"line": "bad"}\n'


def test_logs_say_when_there_is_no_file_to_read(cluster):
    discarded = cluster.submit_sh("echo x", "--wait", "--output-file=/dev/null")
    assert "keeps nothing" in cluster.refused("logs", discarded)
    deleted = cluster.submit_sh("rm out", "--wait", "--output-file=out")
    assert "there is no output file" in cluster.refused("logs", deleted)


def test_nothing_of_a_finished_job_stays_on_its_nodes(cluster):
    lasting = {"id", "lock", "health", "health.sock", "machine", "scratch"}
    cluster.submit_sh("true", "--wait", "--nodes=2")
    for node in ("n1", "n2"):
        wait_until(lambda node=node: set(os.listdir(cluster.dir / node)) <= lasting)
        assert not list((cluster.dir / node).glob("scratch/*"))
        wait_until(
            lambda node=node: cluster.execute("pgrep", "-P", cluster.pid(node)).returncode == 1
        )
