"""What a job can ask for beside its nodes reaches the server alike from every client, and is shown.
The jobs are held, since other files test what the nodes make of it."""

import re

from compat import Slurm

SCRIPT = """#!/bin/sh
#LATTICE --name=web --uenv=/images/gnu.squashfs --view=default --scratch=1M
#LATTICE --data-mount=/sets/{user}:/data --checkpoint=shmem,manual --telemetry=debug
#LATTICE --reactive --min-nodes=1 --max-nodes=2 --scale-metric=latency --scale-target=100ms
#SBATCH --expose=8080/http --liveness=http:8080/healthz --network-domain=lab --mem-bind=local
true
"""
NESTED = {
    "name": "web",
    "entrypoint": "true",
    "hold": True,
    "environment": {"uenv": "/images/gnu.squashfs", "view": "default"},
    "resources": {"constraints": {"memory_policy": "local"}},
    "lifecycle": {
        "type": "reactive",
        "scale_policy": {"min": 1, "max": 2, "metric": "latency", "target": "100ms"},
    },
    "data": {
        "mounts": [{"source": "nfs://sets/{user}", "target": "/data", "access": "read-only"}],
        "scratch_per_node": "1MB",
    },
    "connectivity": {"network_domain": "lab", "expose": [{"port": 8080, "protocol": "http"}]},
    "liveness_probe": {"probe_type": "http", "port": 8080, "path": "/healthz"},
    "checkpoint": {"strategy": "manual", "protocol": "shmem"},
    "telemetry": {"mode": "debug"},
}
EVERYTHING = {
    "tenant": "ml-team",
    "project": "gpt-training",
    "vcluster": "ml-training",
    "tags": {"experiment": "run-42"},
    "intent": "train",
    "environment": {"uenv": "prgenv-gnu/24.11:v1", "view": "default"},
    "entrypoint": "torchrun --nproc_per_node=4 train.py",
    "resources": {
        "nodes": {"min": 1, "max": 2},
        "constraints": {"gpu_type": "GH200", "features": ["nvme_scratch"], "topology": "tight"},
    },
    "lifecycle": {"type": "bounded", "walltime": "72h", "preemption_class": 2},
    "data": {
        "mounts": [
            {
                "source": "s3://datasets/imagenet",
                "target": "/data/input",
                "access": "read-only",
                "tier_hint": "hot",
            }
        ],
        "defaults": True,
    },
    "connectivity": {
        "network_domain": "ml-workspace",
        "expose": [{"name": "metrics", "port": 9090}],
    },
    "checkpoint": {"strategy": "auto"},
    "telemetry": {"mode": "prod"},
}
MEMORY_FLOW = """
defaults: {constraint: "memory_gb>=1", hold: true}
allocations:
  - {name: usual, entrypoint: 'true'}
  - {name: own, entrypoint: 'true', mem: 1G}
"""
FLOW = """
defaults: {uenv: /images/gnu.squashfs, view: default, walltime: 1h, hold: true}
allocations:
  - {name: plain, entrypoint: 'true'}
  - {name: bare, entrypoint: 'true', uenv: none}
  - {name: served, entrypoint: 'true', service: true, expose: 80, array: 0-1}
"""


def asked_for(job):
    keys = "environment resources lifecycle data connectivity liveness_probe checkpoint telemetry"
    return {key: job["spec"][key] for key in keys.split()}


def check_forms_agree(cluster):
    script = cluster.write("web.sh", SCRIPT)
    job = cluster.job(cluster.submit("--hold", script))
    assert job["spec"]["data"]["mounts"][0]["source"] == f"/sets/{job['user']}"
    assert job["spec"]["lifecycle"]["scale_policy"]["max_nodes"] == 2
    others = [int(Slurm(cluster)(f"sbatch --parsable -H {script}"))]
    for spec in (NESTED, {"script": SCRIPT, "hold": True}):
        code, reply = cluster.rest("POST", "/v1/allocations", {"allocation": spec})
        assert code in (200, 201), reply
        others.append(reply["id"])
    for other in others:
        assert asked_for(cluster.job(other)) == asked_for(job)
    return job


def check_status(cluster, job):
    shown = dict(re.findall(r"(?m)^(.*?): +(.*)", cluster.run("status", job["id"])))
    expected = {
        "Nodes": "1-2",
        "Software": "/images/gnu.squashfs",
        "Data": f"/sets/{job['user']}:/data",
        "Checkpoints": "shmem, manual",
        "Service": "reactive",
        "Ports": "web=8080/http",
    }
    assert {key: shown.get(key) for key in expected} == expected
    assert shown["Scaling"].startswith("1 to 2 nodes, for latency of 0.1")
    assert shown["Domain"].startswith("lab")
    titles = cluster.run("status", "-o", "wide").splitlines()[0].split()
    assert {"SOFTWARE", "PORTS", "DOMAIN"} <= set(titles) and "RESTARTS" not in titles


def check_defaults(cluster):
    dag = cluster.json("dag", "submit", cluster.write("flow.yaml", FLOW))
    steps = cluster.json("dag", "status", dag["id"])["allocations"]
    plain, bare, served = (
        cluster.job(f"{step['id']}{task}")["spec"]
        for step, task in zip(steps, ("", "", "_1"), strict=True)
    )
    assert plain["environment"]["view"] == "default" and bare["environment"] is None
    assert plain["lifecycle"]["walltime_seconds"] == 3600
    assert served["lifecycle"]["walltime_seconds"] == 0
    assert served["connectivity"]["expose"][0]["name"] == "served"

    config = cluster.write("client.yaml", "default_uenv: /images/usual.squashfs\n")
    for words, uenv in [((), "/images/usual.squashfs"), (("--uenv=none",), None)]:
        software = cluster.job(cluster.queue("-H", "--config", config, *words))["spec"][
            "environment"
        ]
        assert (software and software["uenv"]) == uenv


def check_time_limits_of_services(cluster):
    cluster.admin("vcluster create --name=usual --default-walltime=1h")
    cluster.admin("vcluster create --name=short --max-walltime=2h")
    for vcluster, seconds in [("usual", 0), ("short", 7200)]:
        job = cluster.job(cluster.queue("-H", "--service", "--vcluster", vcluster))
        assert job["spec"]["lifecycle"]["walltime_seconds"] == seconds


def check_minimum_of_memory(cluster):
    dag = cluster.json("dag", "submit", cluster.write("memory.yaml", MEMORY_FLOW))
    ids = [step["id"] for step in cluster.json("dag", "status", dag["id"])["allocations"]]
    ids += [cluster.queue("-H", "-C", "memory_gb>=1", *words) for words in ([], ["--mem=1G"])]
    asked = [cluster.job(each)["spec"]["resources"]["constraints"] for each in ids]
    assert {each["memory_bytes"] for each in asked} == {1 << 30}
    assert [each["memory_is_minimum"] for each in asked] == [True, False, True, False]


def check_everything_at_once(cluster):
    cluster.admin("tenant create --name=ml-team")
    cluster.admin("vcluster create --name=ml-training")
    cluster.run("node", "set", "n[1-2]", "--gpu-type=GH200", "--features=nvme_scratch")
    first = cluster.queue("-H", "--tenant=ml-team")
    after = [{"ref": str(first), "condition": "success"}]
    code, reply = cluster.rest(
        "POST", "/v1/allocations", {"allocation": {**EVERYTHING, "depends_on": after}}
    )
    assert code in (200, 201), reply
    job = cluster.job(reply["id"])
    assert job["network_domain"] == "ml-workspace" and job["reason"] == "dependency"
    assert job["spec"]["data"]["mounts"][0]["tier_hint"] == "hot"


def test_every_client_asks_for_the_same_and_status_shows_it(cluster):
    check_status(cluster, check_forms_agree(cluster))
    check_defaults(cluster)
    check_time_limits_of_services(cluster)
    check_minimum_of_memory(cluster)
    assert "belongs to the system" in cluster.refused("session", "--data-mount=/a:/etc")
    assert "no image" in cluster.refused("launch", "--container-mounts=/a", "true")
    job = cluster.occupy()
    assert cluster.run("attach", job, "--", "echo", "a  b") == "a  b\n"
    assert cluster.json("status", "--state=checkpointing") == []
    check_everything_at_once(cluster)
