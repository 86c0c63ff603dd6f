"""Workflows, from a file and through REST."""

import json

import pytest
from harness import SOURCE, as_user, holders, needs_root, until_exists, wait_until
from restarts import both_ways, restart, restart_settings

FLAT = f"""\
name: pipeline
allocations:
  - name: notify
    entrypoint: echo failed > notified
    depends_on:
      - train: failure
      - evaluate: failure
  - name: prepare
    entrypoint: {until_exists("prepared")}
    array: 0-2%1
    walltime: 2h
  - name: train
    entrypoint: {until_exists("trained")}; exit 3
    nodes: 2
    depends_on:
      - prepare: success
  - name: evaluate
    entrypoint: "true"
    depends_on:
      - train: success
  - name: clean
    entrypoint: "true"
    depends_on:
      - evaluate: any
"""

NESTED = f"""\
dag:
  name: pipeline
  allocations:
    - id: notify
      entrypoint: echo failed > notified
      depends_on: [{{ ref: train, condition: failure }}, {{ ref: evaluate, condition: failure }}]
    - id: prepare
      type: task_group
      template:
        entrypoint: {until_exists("prepared")}
        lifecycle: {{ type: bounded, walltime: 2h }}
      range: {{ start: 0, end: 2 }}
      concurrency: 1
    - id: train
      entrypoint: {until_exists("trained")}; exit 3
      resources: {{ nodes: 2, constraints: {{ topology: tight }} }}
      depends_on: [{{ ref: prepare, condition: success }}]
    - id: evaluate
      entrypoint: "true"
      depends_on: [{{ ref: train, condition: success }}]
    - id: clean
      entrypoint: "true"
      depends_on: [{{ ref: evaluate, condition: any }}]
"""

ENDED = {
    "prepare": "Completed",
    "train": "Failed",
    "evaluate": "Cancelled",
    "notify": "Completed",
    "clean": "Completed",
}


def submit_dag(shell, text, *words, **options):
    name = shell.write("flow.yaml", text)
    return int(shell.run("dag", "submit", "--parsable", name, *words, **options))


def of_steps(shell, dag_id, key):
    return {step["name"]: step[key] for step in shell.json("dag", "status", dag_id)["allocations"]}


def waits_for(shell, job_id):
    why = shell.json("why", job_id)
    return why["reason"], set(holders(why))


@pytest.mark.parametrize("text", [FLAT, NESTED], ids=["flat", "nested"])
def test_a_dag_with_a_throttled_array_takes_its_failure_branch(cluster, text):
    dag = submit_dag(cluster, text)
    ids = of_steps(cluster, dag, "id")
    prepare = ids["prepare"]
    cluster.wait_for(f"{prepare}_0", state="Running", dag_id=dag)
    assert cluster.job(f"{prepare}_2")["spec"]["lifecycle"]["walltime_seconds"] == 7200
    assert waits_for(cluster, f"{prepare}_1") == ("array_throttle", {prepare})
    reason, tasks = waits_for(cluster, ids["train"])
    assert reason == "dependency" and prepare in tasks <= set(range(prepare, prepare + 3))
    assert "1 running, 2 waiting" in cluster.run("dag", "status", dag)

    cluster.write("prepared", "")
    assert len(cluster.wait_for(ids["train"], state="Running")["nodes"]) == 2
    assert waits_for(cluster, ids["notify"]) == ("dependency", {ids["train"], ids["evaluate"]})
    assert cluster.attempt("dag", "wait", dag, "--timeout=100ms").returncode == 124

    cluster.write("trained", "")
    assert cluster.json("dag", "wait", dag)["state"] == "Completed"
    assert of_steps(cluster, dag, "state") == ENDED
    assert cluster.read("notified") == "failed\n"
    skipped = cluster.run("why", ids["evaluate"])
    assert "has ended: Cancelled (dependency_failed)" in skipped
    assert ["train", f"({ids['train']})", "success", "Broken"] in map(
        str.split, skipped.split("\n")
    )
    assert cluster.run("dag", "status", dag, "--graph").splitlines()[2:] == [
        "prepare [Completed, 3 of 3 completed]",
        "└─ success → train [Failed]",
        "   ├─ success → evaluate [Skipped]",
        "   │  ├─ failure → notify [Completed]",
        "   │  └─ any → clean [Completed]",
        "   └─ failure → notify [Completed]",
    ]


def test_the_example_runs_and_skips_its_failure_branch(cluster):
    done = cluster.json("dag", "submit", "--wait", SOURCE / "examples/workflow.yaml")
    assert (done["name"], done["state"]) == ("sum-of-squares", "Completed")
    assert of_steps(cluster, done["id"], "skipped")["report-failure"] == 1
    assert cluster.read("sum.txt") == "91\n"
    assert not {"failure.txt", "squares"} & {path.name for path in cluster.work.iterdir()}


def test_a_failure_that_nothing_catches_fails_the_dag(cluster):
    steps = [
        {"name": "a", "entrypoint": "false"},
        {"name": "b", "entrypoint": "true"},
        {"name": "join", "entrypoint": "true", "depends_on": ["a", "b"]},
        {"name": "last", "entrypoint": "true", "depends_on": "join"},
    ]
    result = cluster.attempt("dag", "submit", "-W", "-", stdin=json.dumps({"allocations": steps}))
    assert (result.returncode, result.stdout) == (1, "Submitted DAG 1 with 4 allocations\n")
    assert "DAG 1 failed in a (job " in result.stderr
    assert cluster.run("dag", "status", 1, "--graph").splitlines() == [
        "DAG 1 (stdin): Failed",
        "",
        "a [Failed]",
        "└─ success → join [Skipped] (continued below)",
        "b [Completed]",
        "└─ success → join [Skipped] (continued below)",
        "join [Skipped]",
        "└─ success → last [Skipped]",
    ]


def test_steps_inherit_from_their_submitter_and_read_their_scripts(cluster):
    (cluster.work / "flows").mkdir()
    show = 'echo "$PWD $(umask) $(ulimit -n) $A$B$C $LATTICE_NNODES $1"'
    cluster.write("flows/step.sh", f"#!/bin/sh\n#SBATCH -N2 -o script.out\n{show}\n")
    cluster.write(
        "flows/flow.yaml",
        "\ufeffdefaults: {env: {B: default, C: default}}\r\nallocations:\r\n"
        "- {name: script, script: step.sh, command: [word], env: {C: own}}\r\n"
        f"- {{name: line, entrypoint: {json.dumps(show)}, output: line.out}}\r\n",
    )
    submit = "umask 027; ulimit -Sn 100; lattice dag submit --wait flows/flow.yaml"
    assert cluster.execute("sh", "-c", submit, env={"A": "shell"}).returncode == 0
    assert cluster.read("script.out") == f"{cluster.work} 0027 100 shelldefaultown 2 word\n"
    assert cluster.read("line.out") == f"{cluster.work} 0027 100 shelldefaultdefault 1 \n"


def test_cancelling_a_dag_runs_none_of_its_branches(cluster):
    dag, other = submit_dag(cluster, FLAT), submit_dag(cluster, FLAT)
    cluster.wait_for(f"{of_steps(cluster, dag, 'id')['prepare']}_0", state="Running")
    cluster.run("dag", "cancel", dag)
    result = cluster.attempt("dag", "wait", dag)
    assert (result.returncode, result.stderr) == (1, f"DAG {dag} was cancelled\n")
    assert set(of_steps(cluster, dag, "state").values()) == {"Cancelled"}
    assert not (cluster.work / "notified").exists()
    listed = [(each["id"], each["state"]) for each in cluster.json("dag", "list")]
    assert listed == [(dag, "Cancelled"), (other, "Running")]
    assert [each["id"] for each in cluster.json("dag", "list", "--state=running")] == [other]


def test_a_dag_with_a_fault_submits_nothing(cluster):
    def refused(text):
        return cluster.refused("dag", "submit", cluster.write("flow.yaml", text))

    error = refused(FLAT.replace("- prepare: success", "- perpare: success"))
    assert "flow.yaml:16" in error and 'Did you mean "prepare"' in error
    assert "cycle" in refused(FLAT.replace("- prepare: success", "- clean: any"))
    assert "train" in refused(FLAT.replace("nodes: 2", "nodes: 3"))
    assert "would be accepted" in cluster.run(
        "dag", "submit", "--check", cluster.write("flow.yaml", FLAT)
    )
    cluster.run("admin", "config", "set", "scheduling.max_dag_size=4")
    assert "4" in refused(FLAT)
    assert "missing.yaml" in cluster.refused("dag", "submit", "missing.yaml")
    assert cluster.json("status", "--all") == cluster.json("dag", "list") == []


def test_a_chain_of_1000_steps_is_skipped_in_one_go(cluster):
    steps = [{"name": f"s{n}", "entrypoint": "false"} for n in range(1000)]
    for earlier, step in zip(steps, steps[1:], strict=False):
        step["depends_on"] = earlier["name"]
    dag = submit_dag(cluster, json.dumps({"allocations": steps[::-1]}))
    assert cluster.attempt("dag", "wait", dag).returncode == 1
    assert sum(of_steps(cluster, dag, "skipped").values()) == 999
    assert max(map(len, cluster.run("dag", "status", dag, "--graph").splitlines())) < 80


@both_ways
def test_a_dag_goes_on_through_restarts(new_cluster, from_snapshot):
    cluster = new_cluster.up("--nodes", 2, settings=restart_settings(from_snapshot))
    cluster.write("prepared", "")
    cluster.write("flow.yaml", FLAT)
    with cluster.start("lattice", "dag", "submit", "--parsable", "--wait", "flow.yaml") as waiter:
        dag = int(waiter.stdout.readline())
        wait_until(lambda: of_steps(cluster, dag, "state")["train"] == "Running")
        before = cluster.json("dag", "status", dag)
        restart(cluster, from_snapshot)
        assert cluster.json("dag", "status", dag) == before
        cluster.write("trained", "")
        assert waiter.wait() == 0
    ended = cluster.json("dag", "status", dag)
    restart(cluster, from_snapshot)
    assert cluster.json("dag", "status", dag) == ended
    assert of_steps(cluster, dag, "state") == ENDED
    assert [each["id"] for each in cluster.json("dag", "list")] == [dag]


@needs_root
def test_a_dag_is_its_owners_alone(cluster):
    dag = submit_dag(cluster, FLAT)
    other = cluster.on_socket(**as_user("nobody"))
    for verb in ("status", "cancel", "wait"):
        assert "not yours" in other.refused("dag", verb, dag)
    assert other.json("dag", "list") == []


def test_a_dag_through_rest(cluster):
    steps = [
        {
            "id": "second",
            "entrypoint": "true",
            "depends_on": [{"ref": "first", "condition": "any"}],
        },
        {"id": "first", "entrypoint": "true", "hold": True},
    ]
    dag = {"name": "flow", "allocations": steps, "defaults": {"working_dir": str(cluster.work)}}
    request = {"dag": dag, "request_id": "once"}
    code, reply = cluster.rest("POST", "/v1/dags", request)
    assert (code, reply["allocations"]) == (200, 2)
    assert cluster.rest("POST", "/v1/dags", request)[1]["id"] == reply["id"]
    path = f"/v1/dags/{reply['id']}"
    assert cluster.rest("GET", path)[1]["state"] == "Running"
    first, second = cluster.rest("GET", f"{path}/graph")[1]["allocations"]
    assert (first["name"], second["depends_on"][0]["ref"]) == ("first", "first")
    assert [each["name"] for each in cluster.rest("GET", "/v1/dags")[1]["dags"]] == ["flow"]
    assert cluster.rest("DELETE", path)[1]["state"] == "Cancelled"
    assert cluster.rest("GET", "/v1/dags/999")[0] == 404
    steps[0]["depends_on"][0]["ref"] = "third"
    assert cluster.rest("POST", "/v1/dags", dag)[0] == 400
