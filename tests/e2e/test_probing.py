"""The agent probes its GPUs: on a schedule, around jobs, and as the server orders."""

import signal
from pathlib import Path

import pytest
from harness import is_alive, until_exists, wait_until

PASSES = ("passed_before", "passed_during", "passed_after")
# It notes its arguments, then does as the test says.
DCGMI = """#!/bin/sh
echo "$$ $*" >>{work}/calls
. {work}/dcgmi-script
"""
TABLE = "printf '+---+---+\\n| Denylist | Pass |\\n| GPU Memory | Fail - GPU: 0 |\\n+---+---+\\n'"


def gpu(cluster, name="n1:0"):
    return cluster.json("trust", "show", name)


def wait_for_state(cluster, state, name="n1:0"):
    return wait_until(lambda: (seen := gpu(cluster, name))["state"] == state and seen)


def count(coverage, *columns):
    return sum(each[column] for each in coverage["probes"] for column in columns)


def scheduled(cluster, name="n1:0"):
    tallies = gpu(cluster, name)["probes"]
    return sum(each["passed"] for each in tallies if each["purpose"] == "scheduled")


def wait_for_more_runs(cluster, name="n1:0"):
    before = scheduled(cluster, name)
    wait_until(lambda: scheduled(cluster, name) > before + 21)


def configure(cluster, *settings):
    cluster.admin("config set", *settings)


def fault(cluster, *words, name="n1:0"):
    return cluster.run("cluster", "fault", "--dir", cluster.dir, "--gpu", name, *words)


def start(new_cluster, *words, period="20ms", settings=None):
    cluster = new_cluster.up("--nodes", 1, "--gpus", 2, *words, settings=settings)
    wait_until(lambda: gpu(cluster)["fingerprint"])
    configure(cluster, "probes.simulated_period=20ms", "probes.budget=50%")
    wait_until(lambda: scheduled(cluster, "n1:0") >= 7 and scheduled(cluster, "n1:1") >= 7)
    configure(cluster, f"probes.simulated_period={period}")
    return cluster


@pytest.fixture
def node(new_cluster):
    return start(new_cluster, "--shared")


def hold(cluster, *words):
    """A job on n1:0 that runs until `finish`."""
    job = cluster.submit_sh(f"echo ready; {until_exists('done')}", "--gpus-per-node=1", *words)
    cluster.wait_for_output(job, "ready")
    assert cluster.job(job)["gpu_indices"] == [0]
    return job


def finish(cluster, job):
    """Its coverage."""
    cluster.write("done", "")
    cluster.run("wait", job)
    return cluster.json("receipt", job)["attempts"][0]["gpus"][0]


def test_simulated_gpus_say_so_and_keep_their_uuids(node):
    uuids = node.node("n1")["attributes"]["gpu_uuids"]
    assert len(set(uuids)) == 2 and all(uuid.startswith("SIM-") for uuid in uuids)
    assert "simulated" in gpu(node)["fingerprint"]
    node.kill("n1")
    assert node.up().node("n1")["attributes"]["gpu_uuids"] == uuids


def test_a_node_without_gpus_has_no_thread_for_probes(one):
    one.output_of("true")
    assert len(list(Path(f"/proc/{one.pid('n1')}/task").iterdir())) == 1


def test_declared_gpus_are_not_probed_and_the_log_says_so(new_cluster):
    cluster = new_cluster.up("--nodes", 1, "--gpus", 2, settings={"gpus.simulated": "false"})
    assert cluster.json("trust", "show")["untracked"] == 2
    assert "only declared" in (cluster.dir / "n1.log").read_text()
    assert "not simulated" in cluster.refused(
        "cluster", "fault", "--dir", cluster.dir, "--gpu=n1:0"
    )


def test_a_job_is_probed_before_during_and_after(node):
    job = hold(node)
    wait_for_more_runs(node)
    coverage = finish(node, job)
    assert coverage["uuid"] == gpu(node)["uuid"] and coverage["simulated"] and not coverage["gap"]
    assert count(coverage, "passed_during") >= 7
    assert count(coverage, "passed_before", "passed_after", "skipped") == 4


def test_nothing_runs_beside_a_job_that_opts_out(node):
    job = hold(node, "--no-probes")
    wait_for_more_runs(node, "n1:1")
    coverage = finish(node, job)
    assert "opted out" in coverage["gap"] and not count(coverage, "passed_during")


def test_probes_are_switched_off_and_on_without_a_restart(node):
    configure(node, "probes.enabled=false")
    coverage = finish(node, hold(node))
    assert "switched off" in coverage["gap"] and not count(coverage, *PASSES, "skipped")
    configure(node, "probes.enabled=true")
    wait_for_more_runs(node)


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_restart_of_the_agent_is_a_gap_that_loses_nothing_from_before_the_job(
    node, ends_meanwhile
):
    job = hold(node)
    node.kill("n1")
    if ends_meanwhile:
        node.write("done", "")
        wait_until(lambda: any((node.dir / "n1" / f"{job}.1" / "outcome").read_bytes()))
    coverage = finish(node.up(), job)
    assert "restarted" in coverage["gap"]
    assert count(coverage, "passed_before", "skipped") >= 2


def test_a_gpu_that_fails_before_a_job_is_caught_before_the_job_has_run(new_cluster):
    cluster = start(new_cluster, "--shared", period="1h")
    fault(cluster)

    def runs_elsewhere():
        """On a busy machine, the probe may be skipped."""
        job = cluster.submit_sh('echo "$CUDA_VISIBLE_DEVICES"', "--gpus-per-node=1")
        return cluster.finish(job)["attempt"] == 2 and job

    assert cluster.run("logs", wait_until(runs_elsewhere)) == "1\n"
    assert gpu(cluster)["state"] == "Quarantined"


def test_findings_outlast_an_outage_and_a_restart_of_the_agent(node):
    node.kill("server-1")
    fault(node, "--probe", "aes", "--sm", 5)
    findings = node.dir / "n1" / "findings"
    wait_until(lambda: findings.exists() and findings.stat().st_size > 1000)
    node.kill("n1")
    assert "no fault" in fault(node, "--clear")
    caught = wait_for_state(node.up(), "Quarantined")
    assert [(unit["probe"], unit["sm"]) for unit in caught["units"]] == [("aes", 5)]
    wait_until(lambda: findings.stat().st_size < 100)


def test_a_damaged_file_of_findings_is_a_warning_and_a_later_one_is_refused(node):
    node.kill("n1")
    (node.dir / "n1" / "findings").write_bytes(b"\x08\x02")
    assert "version 2" in node.refused("cluster", "up", "--dir", node.dir)
    (node.dir / "n1" / "findings").write_bytes(b"\xff")
    node.up()
    assert "findings is damaged" in (node.dir / "n1.log").read_text()


def test_a_fault_outlives_its_agent_and_a_replacement_starts_fresh(node):
    node.kill("n1")
    assert "SM 2" in fault(node, "--probe=all", "--sm=2")
    old = wait_for_state(node.up(), "Quarantined")

    job = node.occupy("--gpus-per-node=1")
    assert "while jobs run" in node.refused(
        "cluster", "fault", "--dir", node.dir, "--gpu=n1:0", "--replace"
    )
    node.run("cancel", job)
    node.finish(job)
    fault(node, "--replace")
    wait_until(lambda: gpu(node)["uuid"] != old["uuid"])
    wait_for_more_runs(node)
    assert (gpu(node)["state"], gpu(node)["strikes"]) == ("Healthy", 0)
    assert gpu(node, old["uuid"])["state"] == "Quarantined"


def test_a_fault_that_makes_no_sense_is_refused(new_cluster):
    def refused(*words):
        return new_cluster.refused("cluster", "fault", "--dir", new_cluster.dir, *words)

    assert "no cluster" in refused("--gpu=n1:0")
    new_cluster.up("--nodes", 1)
    assert "no GPUs" in refused("--gpu=n1:0")
    new_cluster.up("--gpus", 2)
    assert "--gpu" in refused()
    for name in ("n1:2", "n2:0", "n:0", "n11:0", ":0"):
        assert "n1:0 to n1:1" in refused("--gpu", name)
    assert "does not name" in refused("--gpu=n1")
    assert '"tensor"' in refused("--gpu=n1:0", "--probe=tensr")
    assert "no unit 8" in refused("--gpu=n1:0", "--sm=8")
    for rate in ("0", "1.5", "nan", "half", ""):
        assert "--rate" in refused("--gpu=n1:0", f"--rate={rate}")
    refused("--gpu=n1:0", "--clear", "--sm=1")
    assert not (new_cluster.dir / "n1" / "simulation").exists()


def start_deep_test(new_cluster, script):
    work = new_cluster.work
    new_cluster.write("dcgmi", DCGMI.format(work=work))
    new_cluster.write("dcgmi-script", script)
    new_cluster.write("calls", "")
    (work / "dcgmi").chmod(0o755)
    cluster = start(new_cluster, period="1h", settings={"gpus.dcgmi": work / "dcgmi"})
    configure(cluster, "trust.deep_test_runs=5")
    cluster.run("trust", "quarantine", "n1:0")
    cluster.run("trust", "test", "n1:0")
    pid, *words = wait_until(lambda: cluster.read("calls")).splitlines()[0].split()
    assert words == ["diag", "-r", "3", "-i", gpu(cluster)["uuid"]]
    return cluster, int(pid)


@pytest.mark.parametrize(
    ("script", "reason", "logged"),
    [
        ("exit 0", "passed its deep test", ""),
        (f"{TABLE}; exit 205", "diagnostic found a fault", "205: GPU Memory Fail - GPU: 0\n"),
        ("echo no host engine; exit 255", "without the vendor's", "255: no host engine\n"),
        ('[ "$(wc -l <"${0%/*}/calls")" = 2 ] || exit 226', "passed its", "inconclusive: dcgmi"),
    ],
)
def test_a_deep_test_takes_the_verdict_of_dcgmi(new_cluster, script, reason, logged):
    cluster, _ = start_deep_test(new_cluster, script)
    wait_until(lambda: gpu(cluster)["state"] != "DeepTest")
    assert reason in gpu(cluster)["reason"]
    assert logged in (cluster.dir / "server-1.log").read_text()


@pytest.mark.parametrize("cause", ["verdict", "shutdown"])
def test_dcgmi_is_stopped_with_its_test(new_cluster, cause):
    cluster, pid = start_deep_test(new_cluster, "exec sleep 1000")
    if cause == "verdict":
        cluster.run("trust", "condemn", "n1:0")
    else:
        cluster.kill("n1", signal_number=signal.SIGTERM)
    wait_until(lambda: not is_alive(pid))


@pytest.fixture
def machine(new_cluster, build_dir):
    """Not started yet. Its GPU is the stand-in driver's, which notes who takes a context."""
    driver = build_dir.resolve() / "tests/system/probe/stand_in"
    if not (driver / "libcuda.so.1").exists():
        pytest.skip("this build has no probes for NVIDIA GPUs")
    new_cluster.write("contexts", "")
    new_cluster.env |= {
        "LD_LIBRARY_PATH": str(driver),
        "STAND_IN_GPUS": "NVIDIA H100",
        "STAND_IN_CONTEXTS": str(new_cluster.work / "contexts"),
    }
    return new_cluster


@pytest.mark.parametrize("quirk", ["", "hang"])
def test_no_probe_has_a_context_when_a_job_starts(machine, quirk):
    machine.env["STAND_IN_DRIVER"] = quirk
    machine.up("--this-machine")
    wait_until(lambda: machine.read("contexts"))
    job = machine.submit_sh(
        "for pid in $(cat contexts); do [ ! -e /proc/$pid ] || exit 1; done", "--gpus-per-node=1"
    )
    coverage = finish(machine, job)
    assert not coverage["simulated"] and "stand-in" in coverage["fingerprint"]
    assert count(coverage, *PASSES, "skipped") == 4
    assert not quirk or count(coverage, "skipped") == 4


def test_an_agent_that_cannot_probe_says_why_and_runs_jobs(machine, programs):
    for name in ("lattice-supervisor", "lattice-logger"):
        (machine.work / name).symlink_to(programs / name)
    machine.up("--this-machine", settings={"program_dir": machine.work})
    assert "lattice-prober" in wait_until(lambda: gpu(machine)["unprobed_reason"])
    assert "lattice-prober" in finish(machine, hold(machine))["gap"]
    assert "not probed" in (machine.dir / "n1.log").read_text()
