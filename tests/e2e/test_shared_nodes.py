"""Jobs that share nodes, simulated and real. The GPUs are those of nvml_stand_in.c."""

import os
import subprocess

import pytest
from harness import SOURCE, holders, is_alive

H100 = "NVIDIA H100 80GB HBM3"
SHOW_DEVICES = 'echo "[${CUDA_VISIBLE_DEVICES-unset}]"'


def uuid(index):
    return f"GPU-{index:x}0000000-0000-0000-0000-000000000000"


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    directory = tmp_path_factory.mktemp("driver")
    source = SOURCE / "tests/e2e/nvml_stand_in.c"
    library = directory / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    return directory


@pytest.fixture
def machine(new_cluster, driver):
    """Not started yet."""
    new_cluster.env |= {"LD_LIBRARY_PATH": str(driver), "STAND_IN_GPUS": ",".join([H100] * 8)}
    return new_cluster


def start_showing(cluster, count, *words):
    """Maps each job to its devices and its process, once all run."""
    command = f"echo $$ $({SHOW_DEVICES}) ready; exec sleep 1000"
    ids = [cluster.submit_sh(command, *words) for _ in range(count)]
    lines = {job_id: cluster.wait_for_output(job_id, "ready").split() for job_id in ids}
    return {job_id: (devices.strip("[]"), pid) for job_id, (pid, devices, _) in lines.items()}


def test_eight_jobs_run_at_once_each_on_its_own_gpu_and_a_ninth_waits(machine):
    # A packed job takes a CPU, and the machine that runs this may have fewer than nine.
    machine.up("--this-machine", "--cpus", 16)
    (node,) = machine.json("nodes")
    expected = {"gpu_count": 8, "gpu_type": "h100", "gpus_simulated": False, "power_watts": 5600}
    assert node["attributes"].items() >= expected.items()

    jobs = start_showing(machine, 8, "--gres=gpu:h100:1")
    assert sorted(devices for devices, _ in jobs.values()) == list(map(uuid, range(8)))
    assert all(is_alive(pid) for _, pid in jobs.values())
    ninth = machine.submit_sh(SHOW_DEVICES, "--gpus=1")
    assert set() < set(holders(machine.why(ninth, "resources"))) <= set(jobs)
    assert "8×CPU,8×GPU" in machine.run("nodes")

    machine.kill("server-1", "n1")
    machine.up().run("cancel", 5)
    machine.run("wait", ninth)
    assert machine.run("logs", ninth) == f"[{jobs[5][0]}]\n"
    assert [job_id for job_id, (_, pid) in jobs.items() if not is_alive(pid)] == [5]


def test_the_callers_gpus_and_cpus_bound_the_node_and_its_jobs(machine):
    cpu = max(os.sched_getaffinity(0))
    up = ["lattice", "cluster", "up", "--dir", machine.dir, "--this-machine"]
    result = machine.execute(
        "taskset", "-c", cpu, *up, env={"CUDA_VISIBLE_DEVICES": "6,GPU-2,-1,0"}
    )
    assert "1 CPU," in result.stdout and "2 h100 GPUs" in result.stdout
    assert '"-1" names no one GPU' in result.stderr
    machine.up()
    assert machine.output_of("nproc") == "1\n"
    assert machine.output_of(SHOW_DEVICES, env={"CUDA_VISIBLE_DEVICES": "0"}) == "[]\n"
    assert machine.output_of(SHOW_DEVICES, "--exclusive") == f"[{uuid(6)},{uuid(2)}]\n"

    machine.kill("n1")
    assert machine.up().node("n1")["attributes"]["gpu_uuids"] == [uuid(6), uuid(2)]
    assert machine.up("--this-machine").node("n1")["attributes"]["gpu_count"] == 8


def test_the_gpus_cannot_change_under_a_running_job(machine):
    up = ["cluster", "up", "--dir", machine.dir]
    machine.run(*up, "--this-machine", env={"CUDA_VISIBLE_DEVICES": "2"})
    (job_id,) = start_showing(machine.up(), 1, "--gpus=1")
    assert "while jobs run" in machine.refused(*up, "--this-machine")
    assert "jobs are running" in machine.refused(*up, "--set=gpus.visible=1,2")
    machine.up(settings={"gpus.visible": "2,1"})
    assert machine.job(job_id).items() >= {"state": "Running", "attempt": 1}.items()
    assert machine.node("n1")["attributes"]["gpu_uuids"] == [uuid(2), uuid(1)]


@pytest.mark.parametrize(
    ("models", "gpu_type", "indices", "watts"),
    [
        ("Tesla V100-SXM2-16GB,denied,mig,Tesla V100-PCIE-32GB", "v100", [0, 3], 1400),
        ("NVIDIA GeForce RTX 4090", "rtx4090", [0], 700),
        ("NVIDIA TITAN V", "titan_v", [0], 700),
        ("NVIDIA GB10", "gb10", [0], 0),
        ("NVIDIA L4,NVIDIA RTX A6000,NVIDIA L4", "mixed", [0, 1, 2], 2100),
    ],
)
def test_the_node_has_the_gpus_that_jobs_can_use(machine, models, gpu_type, indices, watts):
    machine.env["STAND_IN_GPUS"] = models
    found = machine.up("--this-machine").node("n1")["attributes"]
    assert (found["gpu_type"], found["power_watts"]) == (gpu_type, watts)
    assert found["gpu_uuids"] == list(map(uuid, indices))


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"STAND_IN_INIT": "18"}, "version mismatch"),
        ({"STAND_IN_GPUS": f"{H100},lost"}, "GPU 1: GPU is lost"),
        ({"LD_LIBRARY_PATH": "."}, "management library"),
    ],
)
def test_a_driver_that_fails_is_an_error_and_starts_nothing(machine, env, cause):
    machine.write("libnvidia-ml.so.1", "damaged")
    assert cause in machine.refused(
        "cluster", "up", "--dir", machine.dir, "--this-machine", env=env
    )
    assert [path.name for path in machine.dir.iterdir()] == ["lock"]


@pytest.mark.parametrize("state", ["installed", "loaded"])
def test_without_a_driver_there_are_no_gpus_and_it_says_so(machine, state):
    if state == "installed" and "libnvidia-ml" in subprocess.getoutput("/sbin/ldconfig -p"):
        pytest.skip("this machine has NVIDIA's driver")
    machine.env |= {"STAND_IN_INIT": "9"} if state == "loaded" else {"LD_LIBRARY_PATH": ""}
    result = machine.attempt("cluster", "up", "--dir", machine.dir, "--this-machine")
    assert f"no NVIDIA driver is {state}" in result.stderr and "0 GPUs" in result.stdout
    assert machine.up().node("n1")["attributes"]["cpus"] == len(os.sched_getaffinity(0))
    machine.refused("submit", "--gpus=1", "--", "true")


def test_real_and_simulated_nodes_do_not_mix(machine):
    up = ["cluster", "up", "--dir", machine.dir]
    assert "one node" in machine.refused(*up, "--this-machine", "--nodes=2")
    assert "simulates" in machine.refused(*up, "--this-machine", "--gpus=2")
    assert "simulated nodes" in machine.up("--nodes=1").refused(*up, "--this-machine")
    assert "simulated" in machine.refused(*up, "--set=gpus.discover=true")


def test_jobs_are_packed_by_cpus_memory_and_gpus(new_cluster):
    cluster = new_cluster.up("--shared", "--nodes=1", "--gpus=4", settings={"memory": "8G"})
    pairs = start_showing(cluster, 2, "--gpus=2", "--cpus-per-task=2", "--mem=3G")
    assert sorted(devices for devices, _ in pairs.values()) == ["0,1", "2,3"]
    use = {"cpus_in_use": 4, "gpus_in_use": 4, "memory_in_use_bytes": 6 << 30}
    assert cluster.node("n1").items() >= use.items()
    assert cluster.placed("--cpus-per-task=4", "--mem=2G") == ["n1"]

    larger = ["--cpus-per-task=5", "--mem=3G", "--gpus=1", "--exclusive"]
    waiting = [cluster.submit_sh("true", option) for option in larger]
    assert {job["state"] for job in cluster.json("status", *waiting)} == {"Pending"}
    assert "sharing nodes" in cluster.refused(
        "admin", "vcluster", "update", "default", "--no-shared"
    )
    cluster.run("cancel", *pairs)
    cluster.run("wait", *waiting)


def test_a_shared_node_that_fails_takes_all_of_its_jobs_elsewhere(new_cluster):
    cluster = new_cluster.up("--shared", "--nodes=2")
    cluster.run("node", "drain", "n2")
    jobs = start_showing(cluster, 3)
    cluster.run("node", "undrain", "n2")
    cluster.run("node", "disable", "n1")
    for job_id, (_, pid) in jobs.items():
        cluster.wait_for(job_id, state="Running", attempt=2, nodes=["n2"])
        assert not is_alive(pid)
