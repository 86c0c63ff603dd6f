"""What a failure, a requirement of conformance and a wish for mail do to a job."""

from compat import Slurm


def test_a_job_moves_off_nodes_that_failed_it_and_does_not_pay_for_them(cluster):
    job = cluster.submit_sh(
        "echo $LATTICE_NODELIST >>ran; exit 1", "--requeue=always", "--max-requeues=2"
    )
    assert cluster.finish(job)["attempt"] == 3
    assert cluster.read("ran").split() == ["n1", "n2", "n1"]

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
