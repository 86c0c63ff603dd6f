"""What a failure, a requirement of conformance and a wish for mail do to a job."""

import json

from compat import Slurm
from test_health import watch


def test_a_job_moves_off_nodes_that_failed_it_and_does_not_pay_for_them(cluster):
    job = cluster.submit_sh("echo $LATTICE_NODELIST >>ran; exit 1", "--requeue=always")
    assert "failed on 2 different nodes" in cluster.why(job, "held")["message"]
    assert cluster.read("ran").split()[:2] == ["n1", "n2"]

    blocker = cluster.occupy("-w", "n2")
    job = cluster.occupy()
    cluster.run("node", "disable", "n1", "--reason", "smoke", "--yes")
    assert cluster.wait_for(job, state="Pending")["lost"]
    cluster.run("node", "enable", "n1")
    assert any("keeps off n1" in each["text"] for each in cluster.why(job, "resources")["advice"])
    _, reply = cluster.rest("GET", "/v1/usage")
    assert [each["lost_attempts"] for each in reply["usage"]] == [1]
    cluster.run("release", job)
    assert cluster.wait_for(job, state="Running")["nodes"] == ["n1"]
    cluster.run("cancel", job, blocker)


def test_conformance_and_mail_reach_the_server_and_come_back(cluster):
    cluster.run("node", "update", "n1", "--conformance-group", "old")
    cluster.run("node", "update", "n2", "--conformance-group", "new")
    job = cluster.submit_sh(
        "true", "-N2", "--require-conformance", "--mail-type=fail,end", "--mail-user=a@b.org"
    )
    assert "the largest group has 1" in cluster.why(job, "conformance")["message"]
    assert "MailUser=a@b.org MailType=END,FAIL" in Slurm(cluster)(f"scontrol show job {job}")
    cluster.run("node", "update", "n1", "--conformance-group", "new")
    assert cluster.finish(job)["state"] == "Completed"

    for wrong in ({"mail_user": "a@b.org\r\nBcc: c@d.org"}, {"mail_type": "END,SOON"}):
        code, _ = cluster.rest("POST", "/v1/allocations", {"entrypoint": "true", **wrong})
        assert code == 400


def test_sinfo_shows_a_reboot_and_then_a_repair_that_has_failed(new_cluster):
    remedies = json.dumps({"reboot": {"command": f"{new_cluster.work}/remedy"}})
    cluster = watch(new_cluster, 1, **{"health.remedies": remedies})
    slurm = Slurm(cluster)
    cluster.write("remedy.fail", "")
    cluster.run("health", "report", "--node=n1", "--check=X", "--fatal", "--action=RESTART_BM")
    slurm.wait_for("sinfo -h -t reboot -o '%t %u'", "boot^ health")
    cluster.write("remedy.go", "")
    slurm.wait_for("sinfo -h -t fail -o %T", "fail")
    assert "State=IDLE+DRAIN+FAIL" in slurm("scontrol show node n1")


def test_a_task_that_fails_everywhere_is_held_without_the_rest_of_its_array(cluster):
    first = cluster.submit_sh("exit 1", "--array=0-1%1", "--requeue=always")
    for task in (0, 1):
        assert "failed on 2 different nodes" in cluster.why(f"{first}_{task}", "held")["message"]
        assert cluster.job(f"{first}_{task}")["attempt"] >= 2
