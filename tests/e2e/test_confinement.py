"""Limits on real processes, and GPUs that pass from one user to the next."""

import os
import signal
from pathlib import Path

import pytest
from harness import as_user, is_alive, needs_root, wait_until
from test_hardware import H100, drivers  # noqa: F401

HOG = "dd if=/dev/zero of=/dev/null bs=1G count=1"
SHOW_CPUS = "sed -n 's/Cpus_allowed_list:.//p' /proc/self/status"
# /dev/zero and /dev/full stand in for the files of two GPUs.
SHOW_GPUS = (
    "echo $CUDA_VISIBLE_DEVICES $(for f in zero full; do true </dev/$f && echo $f; done 2>&-)"
)


def gaps_of(cluster):
    gaps = cluster.node("n1")["attributes"].get("unenforced", [])
    return dict(gap.split(": ", 1) for gap in gaps)


def enforcing(cluster, *limits):
    for limit in gaps_of(cluster).keys() & limits:
        pytest.skip(f"the agent cannot limit {limit} here")
    return cluster


def cgroups_of(pid):
    """The directories of those that were made for its job."""
    lines = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    root = Path("/sys/fs/cgroup")
    v2 = "unified" if (root / "unified").exists() else ""
    return [root / (name or v2) / path[1:] for _, name, path in lines if "/lattice-n1-" in path]


def start_sleeper(cluster, command, *words):
    """The job, its process, and what the command printed."""
    job_id = cluster.submit_sh(f"echo $$ $({command}) ready; exec sleep 1000", *words)
    pid, *said, _ = cluster.wait_for_output(job_id, "ready").split()
    return job_id, int(pid), " ".join(said)


def test_a_kill_for_lack_of_memory_is_reported_as_that(cluster, programs):
    enforcing(cluster, "memory")
    small = "--mem=200M"
    jobs = [
        cluster.submit_sh(f"exec {HOG}", small),
        cluster.submit_sh(f"{HOG}; true", small),
        cluster.submit_sh(
            f"lattice launch -n2 sh -c '[ $LATTICE_RANK = 0 ] || exec {HOG}'", small, "--nodes=2"
        ),
    ]
    for job in map(cluster.finish, jobs):
        assert (job["state"], job["reason"]) == ("Failed", "out_of_memory")
        assert "limit is 200 MiB" in job["message"] and "--mem" in job["message"]
        assert "out of memory: the kernel killed" in cluster.run("logs", job["id"])
    assert "killed rank 1 on n2" in cluster.job(jobs[2])["message"]
    assert cluster.attempt("wait", jobs[1]).returncode != 0
    slurm = programs / "slurm"
    rows = cluster.execute(slurm / "sacct", "-nPo", "JobID,State", "-j", jobs[2]).stdout.split()
    assert {f"{jobs[2]}|OUT_OF_MEMORY", f"{jobs[2]}.0|OUT_OF_MEMORY"} <= set(rows)

    alone = cluster.execute(slurm / "srun", small, *HOG.split())
    assert alone.returncode == 137 and "out of memory" in alone.stderr
    assert cluster.finish(jobs[2] + 1)["reason"] == "out_of_memory"
    assert cluster.finish(cluster.submit_sh("kill -9 $$", small))["reason"] == "signal"


def test_jobs_keep_their_own_cpus_across_a_restart_and_leave_no_cgroup(new_cluster):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    cluster = enforcing(new_cluster.up("--this-machine", "--cpus=2"), "cpus")
    widen = "taskset -pc 0-1023 $$ >/dev/null; sed -n 's/Cpus_allowed_list:.//p' /proc/$$/status"
    _, pid, cpus = start_sleeper(cluster, widen)
    assert cpus.isdigit()
    cluster.kill("n1")
    others = cluster.up().output_of(f"{SHOW_CPUS}; lattice launch {SHOW_CPUS}").split()
    assert others[0] == others[1] != cpus and others[0].isdigit()

    made = cgroups_of(pid)
    assert made and all(each.exists() for each in made)
    supervisor = int(Path(f"/proc/{pid}/stat").read_text().split()[3])
    os.kill(supervisor, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid) and not any(each.exists() for each in made))


def test_a_simulated_node_limits_cpu_time_processes_and_devices(new_cluster):
    settings = {"confine.device_files": "/dev/zero,/dev/full", "confine.max_processes": 40}
    cluster = new_cluster.up("--nodes=1", "--gpus=2", "--shared", settings=settings)
    enforcing(cluster, "cpus", "processes", "devices")
    assert cluster.output_of(SHOW_GPUS).strip() == ""
    first, pid, seen = start_sleeper(cluster, SHOW_GPUS, "--gpus=1")
    assert seen == "0 zero"
    in_step = f"lattice launch sh -c '{SHOW_GPUS}'"
    assert cluster.output_of(f"{SHOW_GPUS}; {in_step}", "--gpus=1") == "1 full\n" * 2
    made = cgroups_of(pid)
    files = [each / name for each in made for name in ("cpu.max", "cpu.cfs_quota_us")]
    if len(os.sched_getaffinity(0)) > 1:
        assert [each.read_text().split()[0] for each in files if each.exists()] == ["100000"]
    forks = cluster.finish(cluster.submit_sh("for i in $(seq 50); do sleep 1000 & done"))
    assert "fork" in cluster.run("logs", forks["id"])
    cluster.run("cancel", first)
    cluster.finish(first)
    assert not any(each.exists() for each in made)

    cluster.run("trust", "quarantine", "n1:0", "--reason=odd")
    assert cluster.output_of(SHOW_GPUS, "--exclusive") == "1 full\n"


def test_gpus_that_are_known_by_index_are_renumbered(new_cluster):
    settings = {"confine.device_files": "/dev/zero,/dev/full", "gpus.simulated": "false"}
    cluster = new_cluster.up("--nodes=1", "--gpus=2", "--shared", settings=settings)
    assert "need confine.clear_command" in gaps_of(enforcing(cluster, "devices"))["gpu_memory"]
    start_sleeper(cluster, "true", "--gpus=1")
    steps = [f"lattice launch {words} sh -c '{SHOW_GPUS}'" for words in ("", "--gpus-per-task=1")]
    assert cluster.output_of("; ".join([SHOW_GPUS, *steps]), "--gpus=1") == "0 full\n" * 3


def test_memory_policies_reach_scripts_and_steps(one):
    if not Path("/proc/self/numa_maps").exists() or "policies" in gaps_of(one).get("memory", ""):
        pytest.skip("the kernel has no memory policies here")
    show = "sed -n '1s/^[^ ]* \\([a-z]*\\).*/\\1/p' /proc/self/numa_maps"
    for policy in ("local", "interleave", "preferred", "bind"):
        seen = one.output_of(f"{show}; lattice launch {show}", f"--memory-policy={policy}")
        assert seen.split() == [policy.replace("preferred", "prefer")] * 2


def test_a_limit_that_is_not_enforced_is_shown_or_stops_the_agent(new_cluster):
    cluster = new_cluster.up("--nodes=1", settings={"cgroup": "off", "confine.cpus": "off"})
    assert (
        gaps_of(cluster).items()
        >= {"cpus": "it is turned off", "memory": "`cgroup` is off"}.items()
    )
    assert "memory: `cgroup` is off" in cluster.run("nodes", "n1")
    assert cluster.output_of("echo free", "--mem=1M") == "free\n"
    assert (cluster.dir / "n1.log").read_text().count("confine.memory is not enforced") == 1
    up = ["cluster", "up", "--dir", cluster.dir]
    assert "required" in cluster.refused(*up, "--set=confine.memory=yes")
    assert "is required, but `cgroup` is off" in cluster.refused(
        *up, "--set=confine.memory=required"
    )


def run_as(cluster, user):
    shell = cluster.on_socket(**as_user(user))
    return shell.submit_sh(f"echo {user} >>events", "--gpus=1")


@needs_root
def test_a_gpu_is_cleared_between_users_and_a_failure_holds_the_node(new_cluster):
    script = new_cluster.work / "clear"
    script.write_text(
        f'#!/bin/sh\ncd {new_cluster.work}\n[ -e broken ] && echo "no reset" >&2 && exit 3\n'
        'echo "cleared-$LATTICE_GPU_INDEX" >>events\n'
    )
    script.chmod(0o755)
    (new_cluster.work / new_cluster.write("events", "")).chmod(0o666)
    # In a directory like /tmp, Linux may refuse to append to another user's file.
    new_cluster.work.chmod(0o777)
    cluster = new_cluster.up("--nodes=1", "--gpus=1", settings={"confine.clear_command": script})
    for user in ("nobody", "nobody", "daemon"):
        cluster.run("wait", run_as(cluster, user))
    cluster.kill("n1")
    cluster.up().run("wait", run_as(cluster, "nobody"))
    expected = ["nobody", "nobody", "cleared-0", "daemon", "cleared-0", "nobody"]
    assert cluster.read("events").split() == expected

    cluster.write("broken", "")
    job_id = run_as(cluster, "daemon")
    wait_until(lambda: "was not cleared: no reset (exit code 3)" in cluster.run("nodes", "n1"))
    wait_until(lambda: cluster.job(job_id)["state"] == "Pending")
    assert cluster.node("n1")["holds"] and cluster.read("events").split() == expected


@needs_root
def test_the_prober_clears_a_gpu_through_the_driver(new_cluster, drivers, build_dir):  # noqa: F811
    cuda = (build_dir / "tests/system/probe/stand_in").resolve()
    if not (cuda / "libcuda.so.1").exists():
        pytest.skip("the stand-in for CUDA's driver was not built")
    new_cluster.env |= {
        "LD_LIBRARY_PATH": f"{drivers}:{cuda}",
        "STAND_IN_GPUS": H100,
        "STAND_IN_DRIVER": "free_mib=21 total_mib=500",
    }
    cluster = new_cluster.up("--this-machine", "--cpus=2")
    for user in ("nobody", "daemon"):
        cluster.finish(run_as(cluster, user))
    assert "GPU 0 was cleared: 21 MiB were overwritten" in (cluster.dir / "n1.log").read_text()
    cluster.kill("n1")
    cluster.env["STAND_IN_DRIVER"] = "free_mib=21"
    run_as(cluster.up(), "nobody")
    wait_until(lambda: "only 21 of its 81920 MiB were free" in cluster.run("nodes", "n1"))
