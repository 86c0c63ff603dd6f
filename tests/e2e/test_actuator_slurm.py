"""Verdicts act on a real Slurm, which has a network and a configuration of its own."""

import json
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from actuators import Beside
from harness import SOURCE, Shell, wait_until
from quorum import leader_of
from testbed import Namespace

WRAPPER = """#!/bin/sh
[ ! -e {directory}/cut ] || {{ echo "the line is cut" >&2; exit 1; }}
[ ! -e {directory}/deny ] || [ "$1" != update ] || {{ echo "Invalid user id" >&2; exit 1; }}
echo {name} "$@" >>{directory}/calls
exec {enter} /usr/bin/{name} "$@"
"""


class Slurm:
    def __init__(self, directory, namespace):
        self.dir, self.enter = directory, namespace.enter
        conf = f"{directory}/slurm/slurm.conf"
        self.shell = Shell({"PATH": "/usr/sbin:/usr/bin:/bin", "SLURM_CONF": conf}, directory)
        self.actuator = {"scheduler": "slurm", "commands": str(directory), "conf": conf}
        for name in ("scontrol", "squeue", "scancel"):
            text = WRAPPER.format(directory=directory, name=name, enter=" ".join(self.enter))
            (directory / self.shell.write(name, text)).chmod(0o755)

    def run(self, line):
        result = self.shell.execute(*self.enter, "sh", "-c", line)
        assert result.returncode == 0, result
        return result.stdout.strip()

    def reason(self, node):
        return self.run(f"sinfo -h -n {node} -o %E")

    def wait_for_reason(self, node, pattern):
        wait_until(lambda: re.match(pattern, self.reason(node)))

    def state(self, job):
        return self.run(f"squeue -h -t all -j {job} -o %T")

    def occupy(self, node, options=""):
        # A launch on a node that has not answered since it was opened is put off for 10 s.
        wait_until(lambda: self.run(f"sinfo -h -n {node} -o %t") == "idle")
        job = self.run(
            f"sbatch --parsable -w {node} {options} --wrap 'touch began; exec sleep 1000'"
        )
        wait_until((self.dir / "began").exists)
        (self.dir / "began").unlink()
        return job

    def changes(self):
        return re.findall(r"scontrol (?:update|requeue) .*", self.shell.read("calls"))


@pytest.fixture(scope="module")
def real_slurm(namespaces):
    for tool in ("slurmctld", "slurmd", "munged"):
        if not shutil.which(tool, path="/usr/sbin"):
            pytest.skip(f"acting on Slurm needs `{tool}`, from slurm-wlm and munge")
    with tempfile.TemporaryDirectory(prefix="lattice-slurm-") as directory:
        Path(directory).chmod(0o755)
        namespace = Namespace()
        try:
            namespace.ip("link set lo up", "address add 127.0.0.2/8 dev lo")
            slurm = Slurm(Path(directory), namespace)
            options = "SCHED=batch_sched_delay=0,sched_min_interval=0,sched_interval=1"
            options += " AGE=300 EXTRA=ReturnToService=0"
            slurm.run(f"{options} {SOURCE}/tests/bench/slurm.sh up {directory}/slurm 4")
            yield slurm
        finally:
            namespace.close()


@pytest.fixture
def slurm(real_slurm):
    real_slurm.shell.write("calls", "")
    for hindrance in ("cut", "deny"):
        (real_slurm.dir / hindrance).unlink(missing_ok=True)
    real_slurm.run("scancel --me; scontrol update nodename=n[1-4] state=undrain || true")
    return real_slurm


def test_a_quarantine_evicts_only_its_task_and_once_the_gpus_work_is_in_doubt(slurm, new_cluster):
    wait_until(lambda: slurm.run("sinfo -h -n n[3-4] -o %t") == "idle")
    array = slurm.run("sbatch --parsable -a 1-2 -x n[1-2] --wrap 'touch task$$; exec sleep 1000'")
    settings = {"gpus.foreign_jobs": "true"}
    site = Beside(new_cluster, slurm.actuator, "--nodes", 4, "--gpus", 2, settings=settings)
    wait_until(lambda: len(list(slurm.dir.glob("task*"))) == 2)
    last = f"{array}_2"  # Its plain id is the array's.
    node = slurm.run(f"squeue -h -j {last} -o %N")
    new_cluster.run("trust", "quarantine", f"{node}:0", "--no-recall")
    site.wait_for(node, standing="Closed", jobs=1)
    site.look_again()
    assert slurm.state(last) == "RUNNING"
    new_cluster.run("trust", "quarantine", f"{node}:1")
    wait_until(lambda: slurm.state(last) == "PENDING")
    assert slurm.state(f"{array}_1") == "RUNNING"


def test_a_fault_drains_requeues_repairs_and_resumes(slurm, new_cluster):
    site = Beside(new_cluster, slurm.actuator, grace="1h")
    job = slurm.occupy("n1")
    site.fail("n1", "--remedy", "mend", "-m", 'State=RESUME; $(x) "fan 2"')
    site.wait_for("n1", standing="Closed", jobs=1, repairable=False)
    assert re.match(r"lattice: .*State=RESUME; \$\(x\) 'fan 2'", slurm.reason("n1"))
    assert "it has 1 job in Slurm" in new_cluster.run("health", "show", "n1")

    # Slurm shows the node of a suspended job as idle.
    slurm.run(f"scontrol suspend {job}")
    site.look_again()
    assert site.remedied() == [] and len(slurm.changes()) == 1
    slurm.run(f"scontrol resume {job}")

    site.set_grace("1ms")
    site.fail("n1", "--remedy", "mend", check="Pumps")
    slurm.wait_for_reason("n1", "none")
    assert site.remedied() == ["n1"] and slurm.state(job) == "PENDING"
    assert slurm.changes().count(f"scontrol requeue {job}") == 1


def test_an_admins_drain_and_down_stay_theirs_and_the_verdict_outlasts_them(slurm, new_cluster):
    site = Beside(new_cluster, slurm.actuator)
    slurm.run("scontrol update nodename=n1 state=drain reason='bad disk'")
    slurm.run("scontrol update nodename=n2 state=down reason='no power'")
    site.fail("n1", "--remedy", "mend")
    site.fail("n2")
    site.wait_for("n1", "bad disk", standing="ClosedByOther", repairable=False)
    site.wait_for("n2", "no power", standing="ClosedByOther")
    new_cluster.run("health", "ack", "n[1-2]")
    site.look_again()
    assert slurm.changes() == site.remedied() == []

    site.fail("n2")
    for _ in range(2):
        slurm.run("scontrol update nodename=n2 state=resume")
        slurm.wait_for_reason("n2", "lattice: ")
    slurm.run("scontrol update nodename=n2 state=drain reason='mine now'")
    site.recover("n2")
    site.look_again()
    assert [slurm.reason(node) for node in ("n1", "n2")] == ["bad disk", "mine now"]

    slurm.run("scontrol update nodename=n1 state=drain reason='Kill task failed'")
    site.fail("n1", "--remedy", "mend")
    wait_until(lambda: site.stage("n1") == "InService")
    site.look_again()
    assert site.remedied() == ["n1"] and slurm.reason("n1") == "Kill task failed"


def test_a_job_that_cannot_be_requeued_is_cancelled_only_on_request(slurm, new_cluster):
    site = Beside(new_cluster, slurm.actuator | {"names": {"n1": "n3"}})
    job = slurm.occupy("n3", "--no-requeue")
    site.fail("n1", "--remedy", "mend")
    site.wait_for("n1", "requeue was refused", name="n3", jobs=1)
    assert slurm.state(job) == "RUNNING" and site.remedied() == []
    site.restart(cancel=True)
    wait_until(site.remedied)
    assert slurm.state(job) == "CANCELLED"


def test_nothing_is_repaired_in_an_outage_and_a_new_leader_goes_on(slurm, new_cluster):
    quick = {"quorum.election_timeout": "500ms"}
    site = Beside(new_cluster, slurm.actuator, "--nodes", 2, "--servers", 3, settings=quick)
    site.fail("n2")
    site.wait_for("n2", standing="Closed")
    (slurm.dir / "cut").touch()
    site.wait_for_failure("the line is cut")
    site.fail("n1", "--remedy", "mend")
    site.recover("n2")
    new_cluster.kill(f"server-{leader_of(new_cluster)}")
    site.wait_for("n1", standing="Unknown")
    assert new_cluster.attempt("health", "actuators").returncode == 1
    assert site.stage("n1") == "Draining" and site.remedied() == []

    (slurm.dir / "cut").unlink()
    wait_until(lambda: site.stage("n1") == "InService")
    for node in ("n1", "n2"):
        slurm.wait_for_reason(node, "none")
    assert site.remedied() == ["n1"]


def test_drift_closes_a_node_and_an_alert_says_when_that_cannot_be_done(slurm, new_cluster):
    with pytest.importorskip("receivers").web_server() as web:
        hook = {"type": "webhook", "url": f"{web.url}/all", "kinds": "actuator"}
        hook |= {"group_wait": "0s", "group_interval": "0s"}
        new_cluster.write("alerts.yaml", json.dumps({"receivers": {"all": hook}}))
        settings = {"alerts.file": new_cluster.work / "alerts.yaml"}
        site = Beside(new_cluster, slurm.actuator, settings=settings)

        def wait_for_alert(status, text):
            def last():
                return (web.taken["all"] or [{"alerts": [{}]}])[-1]["alerts"][0]

            wait_until(lambda: last().get("status") == status and text in last()["text"])

        (slurm.dir / "deny").touch()
        (new_cluster.dir / "n2/machine/proc/sys/kernel/osrelease").write_text("6.8.0-52\n")
        new_cluster.admin("config set conformance.drain_drifted=true")
        new_cluster.run("conformance", "refresh")
        new_cluster.run("conformance", "baseline", "set", "n1")
        wait_for_alert("firing", "n2 is still open in slurm: scontrol update was refused")
        (slurm.dir / "deny").unlink()
        wait_for_alert("resolved", "n2")
        assert re.match("lattice: drifted: .*6.8.0-52", slurm.reason("n2"))

        (slurm.dir / "cut").touch()
        wait_for_alert("firing", "the line is cut")
        new_cluster.run("conformance", "baseline", "remove")
        (slurm.dir / "cut").unlink()
        site.restart()
        wait_for_alert("resolved", "the line is cut")
        slurm.wait_for_reason("n2", "none")


def test_a_dry_run_changes_nothing_and_a_quarantine_closes_the_node(slurm, new_cluster):
    actuator = slurm.actuator | {"dry_run": True, "names": {"n2": "ALL"}, "nodes": "n[1-2]"}
    site = Beside(new_cluster, actuator, "--nodes", 3, "--gpus", 2)
    new_cluster.run("trust", "quarantine", "n1:1", "--no-recall")
    site.fail("n[2-3]", "--remedy", "mend")
    site.wait_for("n1", "would drain it", standing="Open")
    site.wait_for("n2", "Slurm has no node ALL", standing="Missing")
    wait_until(site.remedied)
    assert slurm.changes() == []

    # From here on, only a change of verdict makes it look.
    site.restart(dry_run=False, interval="1h", causes=["trust", "operator"])
    slurm.wait_for_reason("n1", "lattice: GPU 1 is Quarantined")
    assert len(slurm.changes()) == 1 and site.remedied() == ["n3"]
    new_cluster.run("trust", "quarantine", "n1:0", "--no-recall")
    slurm.wait_for_reason("n1", "lattice: GPU 0 is Quarantined; GPU 1")
    new_cluster.run("node", "drain", "n1", "--reason", "new cables")
    slurm.wait_for_reason("n1", "lattice: .*; new cables")


def test_our_own_scontrol_and_a_bad_file_are_refused(new_cluster, programs):
    site = Beside(new_cluster, {"scheduler": "slurm", "commands": str(programs / "slurm")})
    site.wait_for_failure("Lattice's look-alike")
    new_cluster.write("actuator.yaml", "scheduler: slurm\ndryrun: true\n")
    new_cluster.kill("server-1")
    error = new_cluster.refused("cluster", "up", "--dir", new_cluster.dir)
    assert "actuator.yaml:2" in error
