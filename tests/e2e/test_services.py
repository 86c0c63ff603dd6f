"""Liveness, the registry and scaling, with a real HTTP server."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import threading

import pytest
from harness import SOURCE, Cluster, as_user, is_alive, needs_root, until_exists, wait_until
from quorum import leader_of, wait_for_voters
from test_forward import forward, stack  # noqa: F401

SERVER = ["--", "/usr/bin/python3", SOURCE / "examples/service.py"]
QUICK = {"kill_grace": "200ms"}
EAGER = [
    "--reactive",
    "--scale-interval=100ms",
    "--scale-up-window=100ms",
    "--scale-down-window=100ms",
    "--scale-cooldown=0",
]


@pytest.fixture
def port():
    """Bound but not listening, so that only a server with SO_REUSEADDR can come to have it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def ready(cluster, name="web"):
    return cluster.json("services", name, "--ready")


def ask(endpoint):
    """The node and the process that answer, or None."""
    connection = http.client.HTTPConnection(endpoint["address"], endpoint["port"], timeout=5)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("GET", "/")
        return connection.getresponse().read().decode().split()
    return None


@contextlib.contextmanager
def load_on(endpoints):
    is_over = threading.Event()

    def press():
        while not is_over.is_set():
            for endpoint in list(endpoints):
                ask(endpoint)

    thread = threading.Thread(target=press)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def wait_for_size(cluster, job_id, count):
    return wait_until(lambda: len((job := cluster.job(job_id))["nodes"]) == count and job)


def wait_for_reason(cluster, job_id, text):
    def has_it():
        job = cluster.job(job_id)
        return text in (job.get("scaling") or {}).get("message", "") and job

    return wait_until(has_it)


def check_probe_and_metric(shell, port, *words):
    server = shell.write("service.py", SERVER[-1].read_text())
    job_id = shell.submit(
        *words,
        *EAGER,
        *("--max-nodes=1", "--scale-metric=request_rate", "--scale-target=1"),
        *(f"--expose=web={port}", f"--liveness=http:{port}/healthz", "--liveness-delay=0"),
        *("--liveness-period=1", "--liveness-threshold=1000", "--", "/usr/bin/python3", server),
    )
    assert wait_for_reason(shell, job_id, "its fewest nodes")["scaling"]["value"] == 0
    (endpoint,) = ready(shell)
    shell.run("cancel", job_id)
    shell.finish(job_id)
    return endpoint


@needs_root
def test_it_is_probed_and_measured_without_root(shell, port):
    cluster = Cluster(shell.env, shell.work, **as_user("nobody")).up("--nodes", 1)
    try:
        assert check_probe_and_metric(cluster, port)["address"] == "127.0.0.1"
    finally:
        cluster.down()


def test_a_server_that_hangs_is_restarted_also_by_a_new_agent(new_cluster, port):
    cluster = new_cluster.up("--nodes=1", settings=QUICK)
    probe = ["--liveness-delay=0", "--liveness-period=1", "--liveness-timeout=1"]
    cluster.admin("config set services.backoff=10ms")
    job_id = cluster.submit(
        "--service",
        f"--expose=web={port}/http",
        f"--liveness=http:{port}/healthz",
        *probe,
        "--liveness-threshold=2",
        *SERVER,
    )
    _, pid = wait_until(lambda: any(found := ready(cluster)) and ask(found[0]))
    cluster.kill("n1")
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(pid), signal.SIGSTOP)
    cluster.up()
    wait_until(lambda: not is_alive(int(pid)))
    _, successor = wait_until(lambda: any(found := ready(cluster)) and ask(found[0]))
    assert successor != pid and cluster.job(job_id)["restarts"] >= 1


def port_in_time_wait():
    """As a server without SO_REUSEADDR leaves it."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
        return listener.getsockname()[1]


def test_ports_probes_and_who_sees_them(new_cluster):
    cluster = new_cluster.up("--nodes=2", settings=QUICK)
    port = port_in_time_wait()
    first = cluster.occupy(f"--expose=web={port}/http")
    (endpoint,) = wait_until(lambda: ready(cluster))
    assert endpoint.items() >= {"address": "127.0.0.1", "port": port, "allocation": first}.items()
    rival = cluster.queue(f"--expose=other={port}")
    wait_until(lambda: f"port {port} is taken by another job" in json.dumps(cluster.job(rival)))
    cluster.attempt("cancel", rival)
    cluster.finish(rival)

    held = cluster.queue("--hold", f"--expose=later={port}")
    listed = cluster.rest("GET", "/api/v1/services")[1]["services"]
    assert [(each["name"], each["ready_endpoints"], each["allocations"]) for each in listed] == [
        ("later", 0, [held]),
        ("web", 1, [first]),
    ]
    assert cluster.rest("GET", "/v1/services/web")[1]["endpoints"] == [endpoint]
    assert cluster.rest("GET", "/v1/services/web?tenant=other")[0] == 404
    assert f"127.0.0.1:{port}" in cluster.output_of("lattice services web")
    if os.geteuid() == 0:
        stranger = cluster.on_socket(**as_user("nobody"))
        assert stranger.json("services") == []
        assert "no service" in stranger.refused("services", "web")
        assert "another user" in stranger.refused("metric", "report", "--job", first, "depth", 1)
    cluster.run("cancel", first)
    cluster.finish(first)
    assert "no service" in cluster.refused("services", "web")

    deaf = cluster.finish(
        cluster.queue(f"--liveness=tcp:{port}", "--liveness-delay=0", "--liveness-threshold=1")
    )
    assert (deaf["state"], deaf["reason"]) == ("Failed", "liveness_failed")
    assert f"tcp:{port} failed 1 time in a row: cannot connect" in deaf["message"]


@pytest.mark.parametrize(
    ("metric", "cgroup"),
    [("cpu_utilization", "auto"), ("cpu_utilization", "off"), ("request_rate", "auto")],
)
def test_under_load_it_grows_and_then_shrinks(new_cluster, port, metric, cgroup):
    cluster = new_cluster.up("--nodes=2", "--cpus=1", settings=QUICK | {"cgroup": cgroup})
    target = 0.02 if metric == "cpu_utilization" else 0.5
    job_id = cluster.submit(
        *EAGER,
        "--max-nodes=2",
        f"--scale-metric={metric}",
        f"--scale-target={target}",
        "--scale-up-window=0",
        f"--expose=web={port}/http",
        *SERVER,
    )
    endpoints = wait_until(lambda: ready(cluster))
    wait_until(lambda: ask(endpoints[0]))
    wait_for_reason(cluster, job_id, "its fewest nodes")

    def both_answer():
        endpoints[:] = ready(cluster) or endpoints
        answers = [ask(each) for each in endpoints]
        return len(answers) == 2 and all(answers) and dict(answers)

    with load_on(endpoints):
        pids = wait_until(both_answer)
    assert pids.keys() == {"n1", "n2"}
    job = wait_for_size(cluster, job_id, 1)
    assert job["attempt"] == 1 and is_alive(int(pids.pop(job["nodes"][0])))
    wait_until(lambda: not is_alive(int(*pids.values())))


def test_local_replicas_are_told_apart_and_their_failures_shown(new_cluster, port, forward):  # noqa: F811
    cluster = new_cluster.up("--nodes=2", settings=QUICK)
    words = [*EAGER, "--max-nodes=2", "--scale-metric=depth", "--scale-target=1"]
    words.append(f"--expose=web={port}")
    job_id = cluster.submit(*words, "--min-nodes=2", *SERVER)
    for node in ("n1", "n2"):
        local = {
            "address": "127.0.0.1",
            "port": forward(cluster, job_id, port, "--node", node).port,
        }
        assert wait_until(lambda local=local: ask(local))[0] == node
    cluster.run("cancel", job_id)
    cluster.finish(job_id)

    job_id = cluster.submit_sh("mkdir only || exit 3; echo first; exec sleep 1000", *words)
    cluster.wait_for_output(job_id, "first")
    cluster.run("metric", "report", "--job", job_id, "--for=1h", "depth", 2)
    job = wait_for_reason(cluster, job_id, "ended with exit code 3")
    assert (job["state"], job["attempt"]) == ("Running", 1)


def test_it_follows_a_reported_number_and_without_one_it_stays(new_cluster):
    receivers = pytest.importorskip("receivers")
    with receivers.web_server() as web:
        hook = {"type": "webhook", "url": f"{web.url}/all/x", "kinds": "scaling"}
        hook |= {"group_wait": "0s", "group_interval": "0s"}
        new_cluster.write("alerts.yaml", json.dumps({"receivers": {"all": hook}}))
        alerts = {"alerts.file": new_cluster.work / "alerts.yaml"}
        cluster = new_cluster.up("--nodes=3", "--servers=3", settings=QUICK | alerts)
        cluster.admin("tenant create lab --max-nodes=2")
        job_id = cluster.submit_sh(
            f"{until_exists('go')}; rm go; lattice metric report --for=1h depth 50; sleep 1000",
            *EAGER,
            "--tenant=lab",
            "--max-nodes=3",
            "--scale-metric=depth",
            "--scale-target=10",
        )

        def was_told(status):
            told = [alert for message in web.taken["all"] for alert in message["alerts"]]
            return (f"scaling/{job_id}", status) in [(a["key"], a["status"]) for a in told]

        assert len(wait_for_reason(cluster, job_id, "it has not reported depth")["nodes"]) == 1
        wait_until(lambda: was_told("firing"))
        cluster.write("go", "")
        job = wait_for_reason(cluster, job_id, "a quota allows no more")
        assert (len(job["nodes"]), job["scaling"]["value"]) == (2, 50)
        wait_until(lambda: was_told("resolved"))

    cluster.admin("tenant update lab --max-nodes=3")
    wait_for_size(cluster, job_id, 3)
    wait_for_voters(cluster, [1, 2, 3])
    cluster.hand_lead_to(leader_of(cluster) % 3 + 1)
    assert len(wait_for_reason(cluster, job_id, "three times in a row")["nodes"]) == 3

    def report(**body):
        return cluster.rest("POST", f"/v1/allocations/{job_id}/metrics", body)

    assert report(name="depth", value=0, lifetime_ms=3_600_000)[0] == 200
    wait_for_size(cluster, job_id, 1)
    assert report(name="depth", value=11, lifetime_ms=3_600_000)[0] == 200
    wait_for_reason(cluster, job_id, "its most nodes")
    assert report(name="depth", value=0, lifetime_ms=1)[0] == 200
    job = wait_for_reason(cluster, job_id, "three times in a row")
    assert (len(job["nodes"]), job["attempt"], job["scaling"].get("value")) == (3, 1, None)

    for bad in ({"value": "NaN"}, {"value": None}, {"name": "a b"}, {"name": "cpu_utilization"}):
        assert report(**{"name": "depth", "value": 1} | bad)[0] == 400
    assert report(name="depth", value=1, node="n9")[0] == 404
    assert "scales by depth" in report(name="dept", value=1)[1]["warning"]


def test_a_node_is_drained_and_the_job_checkpointed_before_it_shrinks(new_cluster, port):
    cluster = new_cluster.up("--nodes=2", settings=QUICK)
    save = f"{until_exists('saved')}; mkdir once && touch $LATTICE_CHECKPOINT_DONE"
    job_id = cluster.submit_sh(
        f"trap '{save}' USR1; echo up $LATTICE_NODE; while :; do sleep 0.02; done",
        *EAGER,
        "--max-nodes=2",
        "--scale-metric=depth",
        "--scale-target=10",
        "--checkpoint=signal",
        f"--expose=web={port}",
    )
    cluster.wait_for(job_id, state="Running")
    cluster.run("metric", "report", "--job", job_id, "--for=1h", "depth", 20)
    kept, added = wait_for_size(cluster, job_id, 2)["nodes"]
    cluster.wait_for_output(job_id, f"up {added}")
    cluster.wait_for_output(job_id, f"up {kept}")
    cluster.run("metric", "report", "--job", job_id, "--for=1h", "depth", 0)
    assert len(wait_for_reason(cluster, job_id, "is being drained")["nodes"]) == 2
    wait_until(lambda: [each["node"] for each in ready(cluster)] == [kept])
    cluster.write("saved", "")
    assert wait_for_size(cluster, job_id, 1)["checkpoint"]["last"]["reason"] == "scale_down"


@pytest.mark.parametrize("driver", ["nvml", "rocm", None])
def test_gpu_use_is_the_mean_of_what_the_driver_says(new_cluster, driver):
    if driver:
        library = new_cluster.work / ("libnvidia-ml.so.1" if driver == "nvml" else "librocm.so")
        sources = [SOURCE / f"tests/e2e/{driver}_stand_in.c"]
        sources += SOURCE.glob(f"tests/e2e/{driver}_busy_stand_in.c")
        subprocess.run(["cc", "-shared", "-fPIC", *sources, "-o", library], check=True)
        new_cluster.env |= (
            {"LD_LIBRARY_PATH": str(new_cluster.work), "STAND_IN_GPUS": "H100,H100,H100,H100"}
            if driver == "nvml"
            else {"ROCM_SMI_LIB_PATH": str(library)}
        )
    cluster = new_cluster.up(*(["--this-machine"] if driver else ["--nodes=1", "--gpus=4"]))
    job_id = cluster.queue(
        *EAGER,
        "--max-nodes=1",
        "--gpus-per-node=4",
        "--scale-metric=gpu_utilization",
        "--scale-target=0.8",
    )
    job = wait_for_reason(cluster, job_id, "within its range" if driver else "are simulated")
    assert job["scaling"].get("value") == (0.5 if driver else None)
