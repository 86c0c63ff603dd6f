"""Steps and sessions through REST and gRPC; and signalling, holding and requeuing a job."""

import base64
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
from harness import DEADLINE_SECONDS, needs_root, until_exists, wait_until
from quorum import leader_of


def post(cluster, path, body=None, **options):
    code, reply = cluster.rest("POST", f"/v1/{path}", body or {}, **options)
    assert code == 200, reply
    return reply


def refusal(cluster, verb, path, body=None, **options):
    error = cluster.rest(verb, f"/v1/{path}", body, **options)[1]["error"]
    assert error["hint"], error
    return f"{error['status']}: {error['message']}"


def open_session(cluster, nodes=1, **spec):
    spec |= {"working_dir": str(cluster.work), "resources": {"nodes": nodes}}
    return cluster.wait_for(post(cluster, "sessions", spec)["id"], state="Running")["id"]


def shell_step(command, **spec):
    return {"command": ["sh", "-c", command], "output": "step-%s", "append": True} | spec


def launch(cluster, job_id, command, **spec):
    return post(cluster, f"allocations/{job_id}/tasks", shell_step(command, **spec))


def ended_step(cluster, job_id, number):
    def find():
        steps = {step["number"]: step for step in cluster.job(job_id)["steps"]}
        return number in steps and steps[number]["state"] != "Running" and steps[number]

    return wait_until(find)


def lines_of(cluster, job_id, command, **spec):
    number = launch(cluster, job_id, command, **spec)["step"]["number"]
    step = ended_step(cluster, job_id, number)
    assert step["state"] == "Completed", step
    return sorted(cluster.read(f"step-{number}").splitlines())


@contextmanager
def frozen(cluster, daemon):
    pid = cluster.pid(daemon)
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_step_has_its_layout_its_gpus_and_the_jobs_variables(four):
    job_id = open_session(four, 2, env={"STORED": "job"}, umask="027")
    words = "$SLURM_PROCID $LATTICE_NODE $LATTICE_ALLOC_ID $STORED $ADDED $(umask) $LATTICE_TOKEN"
    env = {"ADDED": "a", "LATTICE_ALLOC_ID": "9", "LATTICE_TOKEN": "secret"}
    layout = {"tasks": 3, "distribution": "cyclic"}
    assert lines_of(four, job_id, f"echo {words}", env=env, layout=layout) == [
        f"{rank} {node} 1 job a 0027" for rank, node in enumerate(["n1", "n2", "n1"])
    ]
    inherited = base64.b64encode(b"ADDED=client\0SLURM_JOB_ID=9\0CUDA_VISIBLE_DEVICES=7\0").decode()
    command = "echo $SLURM_JOB_ID $ADDED $STORED $CUDA_VISIBLE_DEVICES"
    layout = {"tasks": 1, "gpus": 2}
    assert lines_of(four, job_id, command, inherited_env=inherited, layout=layout) == [
        "1 client 0,1"
    ]
    variables = four.rest("GET", f"/v1/allocations/{job_id}/environment")[1]
    assert "SLURM_JOB_NODELIST=n[1-2]" in variables["set"]
    assert "SLURMD_NODENAME" in variables["unset"]
    assert not any("STORED" in each for each in variables["set"])


def test_a_step_without_a_client_appends_to_the_jobs_output_and_stays_in_its_history(new_cluster):
    cluster = new_cluster.up("--nodes", 2, settings={"limits.finished_allocations": 1})
    job_id = cluster.submit_sh(
        f"echo script; {until_exists('go')}", "-N", 2, "--output-file=100%%j"
    )
    cluster.wait_for_output(job_id, "script")
    path = f"allocations/{job_id}/tasks"
    step = {"command": ["sh", "-c", "echo rank; exit 3"], "env": {"KEY": "hidden"}}
    reply = post(cluster, path, step | {"layout": {"tasks": 1, "nodes": 2}})
    assert "cannot run on 2 nodes" in reply["warnings"][0] and not reply["key"]
    ended_step(cluster, job_id, 0)
    post(cluster, path, {"command": ["/bin/sleep", "1000"]})
    assert cluster.read("100%j").startswith("script\nrank\n")
    cluster.write("go", "")
    cluster.run("wait", job_id)
    cluster.output_of("true")

    first, second = cluster.job(job_id)["steps"]
    assert first.items() >= {"name": "sh", "state": "Failed", "exit_code": 3}.items()
    assert second.items() >= {"name": "sleep", "state": "Cancelled", "nodelist": "n[1-2]"}.items()
    assert ["1", "sleep", "Cancelled", "2", "n[1-2]"] in [
        line.split()[:5] for line in cluster.run("status", job_id).splitlines()
    ]
    for query, count in [("", 0), ("?steps=true", 2)]:
        listed = cluster.rest("GET", f"/v1/accounting{query}")[1]["allocations"][0]
        assert (listed["step_count"], len(listed["steps"])) == (2, count)
    audit = cluster.rest("GET", f"/v1/audit?action=LaunchTasks&allocation={job_id}")[1]
    assert audit["records"][0]["detail"] == "1 task on n1: sh -c echo rank; exit 3"
    for entries in (cluster.dir / "server-1" / "ledger").iterdir():
        assert b"hidden" not in entries.read_bytes()


def test_exclusive_steps_that_come_at_once_take_turns(one):
    job_id = open_session(one)
    command = f"mkdir lock && {until_exists('go')} && rmdir lock"
    layout = {"exclusive": True, "cpus_per_task": 5}
    with ThreadPoolExecutor(4) as pool:

        def persist(_):
            return wait_until(lambda: launch(one, job_id, command, layout=layout)["step"])

        steps = pool.map(persist, range(4))
        wait_until((one.work / "lock").exists)
        assert launch(one, job_id, "true", layout=layout)["busy"]
        assert one.job(job_id)["step_count"] == 1
        one.write("go", "")
        numbers = sorted(step["number"] for step in steps)
    assert [ended_step(one, job_id, number)["state"] for number in numbers] == ["Completed"] * 4


def test_a_bad_step_or_session_is_refused_and_starts_nothing(one):
    job_id, held = open_session(one), one.queue("--hold")
    path = f"allocations/{job_id}/tasks"
    for step, words in [
        ({}, "nothing to run"),
        (shell_step("true", layout={"tasks": 9}), "do not fit"),
        (shell_step("true", layout={"nodelist": "n7"}), "does not have node n7"),
        (shell_step("true", working_dir="here"), "not absolute"),
        (shell_step("true", env={"A=B": ""}), "cannot name a variable"),
        (shell_step("true", limits={"joy": 1}), "cannot be limited"),
        (shell_step("true", attached=True, input="1"), "for rank 1"),
        (shell_step("x" * (1 << 20)), "limit: the step's command"),
    ]:
        assert words in refusal(one, "POST", path, step)
    assert one.job(job_id)["step_count"] == 0
    assert "not running yet" in refusal(
        one, "POST", f"allocations/{held}/tasks", shell_step("true")
    )
    assert "not a session" in refusal(one, "DELETE", f"sessions/{held}")
    assert "no output file" in one.refused("logs", job_id)
    assert "it is a session" in one.refused("requeue", job_id)
    for spec in ({"command": "true"}, {"output": "o"}, {"task_group": {"indices": "1"}}):
        assert "a session cannot" in refusal(one, "POST", "sessions", spec)

    assert [job["id"] for job in one.rest("GET", "/v1/sessions")[1]["allocations"]] == [job_id]
    for code in (4, 5):
        assert one.rest("DELETE", f"/v1/sessions/{job_id}?exit_code={code}")[0] == 200
    assert one.finish(job_id).items() >= {"state": "Failed", "exit_code": 4, "output": ""}.items()
    assert one.rest("GET", "/v1/sessions")[1]["allocations"] == []
    assert "already ended" in refusal(one, "POST", path, shell_step("true"))


@pytest.fixture(scope="module")
def messages(proto_module):
    return [proto_module(name) for name in ("allocations", "steps")]


def test_a_stock_grpc_client_runs_a_session_that_ends_with_its_step(one, messages):
    allocations, steps = messages
    options = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(f"unix:{one.socket}", options) as channel:

        def call(name, request, reply):
            method = channel.unary_unary(f"/lattice.v1.StepService/{name}")
            return reply.FromString(method(request.SerializeToString(), DEADLINE_SECONDS))

        request = allocations.SubmitRequest(allocation={"session": "SESSION_KIND_FOR_STEP"})
        job_id = call("CreateSession", request, allocations.SubmitResponse).id
        one.wait_for(job_id, state="Running")
        step = {"command": ["sh", "-c", "exit 6"], "ends_session": True, "working_dir": "/"}
        request = steps.LaunchRequest(id=job_id, step=step, request_id="once")
        assert "discarded" in call("LaunchTasks", request, steps.LaunchResponse).warnings[0]
        assert one.finish(job_id).items() >= {"exit_code": 6, "reason": "exit_code"}.items()
        assert call("LaunchTasks", request, steps.LaunchResponse).step.exit_code == 6

        request.id = open_session(one)
        with pytest.raises(grpc.RpcError, match="in another job"):
            call("LaunchTasks", request, steps.LaunchResponse)


@needs_root
def test_an_owner_cannot_lift_the_hold_of_an_admin(one):
    owner = one.run("token", "--user", "daemon", "--role", "user").strip()
    job_id = post(one, "allocations", {"entrypoint": "true", "hold": True}, token=owner)["id"]
    path = f"allocations/{job_id}"
    assert "an admin" in post(one, f"{path}/hold", {})["message"]
    post(one, f"{path}/hold", {}, token=owner)
    assert "held by an admin" in refusal(one, "POST", f"{path}/release", {}, token=owner)
    assert post(one, f"{path}/release", {})["reason"] != "held"


def test_only_the_owner_launches_and_an_operator_may_also_signal(one):
    owner, other, operator = (
        one.run("token", "--user", name, "--role", role).strip()
        for name, role in [("daemon", "user"), ("bin", "user"), ("bin", "operator")]
    )
    spec = {"entrypoint": "cat $LATTICE_TOKEN_FILE; echo; sleep 1000", "working_dir": str(one.work)}
    job_id = post(one, "allocations", spec, token=owner)["id"]
    own_token = one.wait_for_output(job_id, "\n").strip()
    path = f"allocations/{job_id}"
    for token in (None, operator, other):
        assert "denied" in refusal(one, "POST", f"{path}/tasks", shell_step("true"), token=token)
        assert "denied" in refusal(one, "GET", f"{path}/environment", token=token)
    for action in ("hold", "requeue"):
        assert "denied" in refusal(one, "POST", f"{path}/{action}", {}, token=operator)
    assert "denied" in refusal(one, "POST", f"{path}/signal", {"signal": 9}, token=other)

    for number, token in enumerate([owner, own_token]):
        post(one, f"{path}/tasks", shell_step("id -un"), token=token)
        ended_step(one, job_id, number)
        assert one.read(f"step-{number}") == "daemon\n"
    post(one, f"{path}/signal", {"signal": 9, "scope": "script"}, token=operator)
    assert one.finish(job_id).items() >= {"signal": 9, "exit_code": 137}.items()
    (record,) = one.rest("GET", f"/v1/audit?action=Signal&allocation={job_id}")[1]["records"]
    assert (record["user"], record["detail"]) == ("bin", "signal 9 to its script")


def test_a_signal_reaches_one_step_or_all_and_is_refused_while_an_agent_is_away(cluster):
    job_id = cluster.occupy("-N", 2)
    for number in range(2):
        launch(cluster, job_id, f"touch up-{number}-$LATTICE_NODE; exec sleep 1000")
    wait_until(lambda: len(list(cluster.work.glob("up-*"))) == 4)
    cluster.run("signal", "USR1", job_id, "--step", 1)
    assert ended_step(cluster, job_id, 1)["signal"] == signal.SIGUSR1
    assert "already ended" in cluster.refused("signal", "USR1", job_id, "--step", 1)
    assert "has no step 2" in cluster.refused("signal", "USR1", job_id, "--step", 2)
    assert "no signal" in cluster.refused("signal", "JOY", job_id)
    cluster.run("signal", "usr2", job_id, "--to", "steps")
    assert ended_step(cluster, job_id, 0)["signal"] == signal.SIGUSR2
    assert "not running" in cluster.refused("signal", "TERM", cluster.queue("--hold"))

    cluster.kill("n2")
    wait_until(lambda: "n2 of job 1 is not" in cluster.attempt("signal", "CONT", job_id).stderr)
    assert cluster.job(job_id)["state"] == "Running"
    cluster.up()


def test_a_jobs_token_reaches_no_other_job_and_ends_with_its_attempt(cluster):
    job_id = cluster.submit_sh("cat $LATTICE_TOKEN_FILE; echo; exec sleep 1000")
    token = cluster.wait_for_output(job_id, "\n").strip()
    other = open_session(cluster)

    def refusals(job_id):
        calls = [
            ("POST", "tasks", shell_step("true", attached=True)),
            ("POST", "signal", {"signal": 9}),
            ("POST", "requeue", {}),
            ("POST", "hold", {}),
            ("GET", "environment", None),
        ]
        return {
            refusal(cluster, verb, f"allocations/{job_id}/{path}", body, token=token).split(":")[0]
            for verb, path, body in calls
        }

    assert refusals(other) == {"denied"}
    assert "denied" in refusal(cluster, "DELETE", f"sessions/{other}", token=token)
    cluster.run("requeue", job_id)
    cluster.wait_for(job_id, state="Running", attempt=2)
    assert refusals(job_id) == {"unauthenticated"}


def test_a_job_requeues_itself_and_appends_to_its_output(one):
    script = 'echo run ${SLURM_RESTART_COUNT:-0}; [ "$SLURM_RESTART_COUNT" = 1 ] || '
    job_id = one.submit_sh(script + "lattice requeue -q --hold $LATTICE_ALLOC_ID")
    one.wait_for(job_id, state="Pending", reason="held", attempt=1)
    one.run("update", job_id, "--name", "again", "--comment", "retry")
    one.run("release", job_id)
    job = one.finish(job_id)
    assert (job["state"], job["name"], job["spec"]["comment"]) == (
        "Completed",
        "again",
        "retry",
    )
    assert [line for line in one.run("logs", job_id).splitlines() if "run" in line] == [
        "run 0",
        "run 1",
    ]
    assert "already ended" in one.refused("requeue", job_id)
    assert len(one.rest("GET", "/v1/allocations?name=again")[1]["allocations"]) == 1


def test_a_job_that_asks_to_be_requeued_goes_behind_those_that_wait(one):
    script = "echo $LATTICE_ATTEMPT >>order; [ $LATTICE_ATTEMPT = 2 ] || exec sleep 1000"
    first = one.submit_sh(script)
    wait_until(lambda: (one.work / "order").exists() and one.read("order"))
    waiting = one.submit_sh("echo other >>order")
    one.run("requeue", first)
    one.run("wait", first, waiting)
    assert one.read("order").split() == ["1", "other", "2"]


def test_a_held_job_is_passed_over_until_it_is_released(one):
    first, held, last = one.occupy(), one.submit_sh("true"), one.submit_sh("true")
    one.run("hold", held)
    one.run("cancel", first)
    one.run("wait", last)
    assert one.job(held).items() >= {"state": "Pending", "reason": "held"}.items()
    one.run("release", held)
    one.run("wait", held)


def test_a_list_folds_no_task_into_one_that_was_held_or_renamed_alone(one):
    one.run("node", "drain", "n1")
    array = one.queue("--array", "0-5")
    one.run("hold", f"{array}_2")
    one.run("update", f"{array}_5", "--name", "odd")
    listed = one.rest("GET", "/v1/allocations?fold=true")[1]["allocations"]
    rows = [[task["array_index"], *task["folded_indices"]] for task in listed]
    assert rows == [[0, 1], [2], [3, 4], [5]]


def test_a_launch_waits_for_an_agent_that_restarts(cluster):
    job_id = open_session(cluster, 2)
    lines_of(cluster, job_id, "true")
    cluster.kill("n2")
    with ThreadPoolExecutor(1) as pool:
        lines = pool.submit(lines_of, cluster, job_id, "echo $LATTICE_NODE")
        cluster.wait_for(job_id, step_count=2)
        cluster.up()
        assert lines.result() == ["n1", "n2"]


def test_a_plan_that_the_roots_agent_lost_is_sent_again(cluster):
    job_id = open_session(cluster, 2)
    with ThreadPoolExecutor(1) as pool:
        with frozen(cluster, "n2"):
            reply = pool.submit(launch, cluster, job_id, "echo $LATTICE_NODE")
            cluster.wait_for(job_id, step_count=1)
            # By the end of a later step, n1 is ready for the first.
            lines_of(cluster, job_id, "true", layout={"nodelist": "n1", "tasks": 1})
            os.kill(cluster.pid("n1"), signal.SIGSTOP)
        try:
            reply.result()
        finally:
            cluster.kill("n1")
    assert not (cluster.work / "step-0").exists()
    cluster.up()
    assert ended_step(cluster, job_id, 0)["state"] == "Completed"
    assert sorted(cluster.read("step-0").split()) == ["n1", "n2"]


def test_a_client_that_cannot_dial_its_step_goes_through_the_server(namespaces, one):
    output = one.output_of("echo typed | unshare --net lattice launch -- cat")
    assert "cannot reach the step's first node" in output and "typed\n" in output


def test_a_launch_is_given_up_if_a_node_stays_silent(new_cluster):
    cluster = new_cluster.up("--nodes", 2, settings={"steps.launch_timeout": "300ms"})
    job_id = open_session(cluster, 2)
    step = shell_step("touch ran", layout={"nodelist": "n2", "tasks": 1})
    with frozen(cluster, "n2"):
        words = refusal(cluster, "POST", f"allocations/{job_id}/tasks", step)
    assert "node n2 did not start it" in words
    assert ended_step(cluster, job_id, 0)["state"] == "Failed"
    cluster.rest("DELETE", f"/v1/sessions/{job_id}")
    assert cluster.finish(job_id)["state"] == "Completed"
    assert not (cluster.work / "ran").exists()


def cut_off_launch(cluster, job_id, body):
    """The leader dies after it has committed a step, and before n2 has answered."""
    leader = leader_of(cluster)
    path, count = f"/v1/allocations/{job_id}/tasks", cluster.job(job_id)["step_count"]
    url = cluster.env["LATTICE_ENDPOINTS"].split(",")[leader - 1]
    headers = ["-H", f"Authorization: Bearer {cluster.env['LATTICE_TOKEN']}"]
    with frozen(cluster, "n2"), cluster.start("curl", *headers, "-d", body, url + path) as first:
        cluster.wait_for(job_id, step_count=count + 1)
        cluster.kill(f"server-{leader}")
        first.communicate()
    cluster.env["LATTICE_ENDPOINT"] = cluster.env["LATTICE_ENDPOINTS"].split(",")[leader % 3]
    leader_of(cluster, other_than=leader)


def test_a_new_leader_finishes_a_launch_that_is_asked_for_again(new_cluster):
    cluster = new_cluster.up("--servers", 3, "--nodes", 2)
    job_id = open_session(cluster, 2)
    path = f"allocations/{job_id}/tasks"
    earlier = {"request_id": "a", "step": shell_step(until_exists("go"), attached=True)}
    before = post(cluster, path, earlier)
    request = {"request_id": "b", "step": shell_step("echo $LATTICE_NODE")}
    cut_off_launch(cluster, job_id, json.dumps(request))

    assert len(base64.b64decode(before["key"])) == 32
    assert post(cluster, path, earlier) == before
    assert post(cluster, path, request)["step"]["number"] == 1
    assert ended_step(cluster, job_id, 1)["state"] == "Completed"
    assert sorted(cluster.read("step-1").split()) == ["n1", "n2"]
    assert [step["state"] for step in cluster.job(job_id)["steps"]] == ["Running", "Completed"]


def test_a_restarted_leader_gives_up_a_launch_that_nobody_asks_for_again(cluster):
    job_id = open_session(cluster, 2)
    path = f"/v1/allocations/{job_id}/tasks"
    with frozen(cluster, "n2"), ThreadPoolExecutor(1) as pool:
        pool.submit(cluster.rest, "POST", path, shell_step("touch ran"))
        cluster.wait_for(job_id, step_count=1)
        cluster.kill("server-1")
    cluster.up(settings={"steps.launch_timeout": "300ms"})
    assert "cut off" in ended_step(cluster, job_id, 0)["message"]
    assert not (cluster.work / "ran").exists()
