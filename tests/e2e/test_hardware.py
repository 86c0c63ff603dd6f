"""Nodes' hardware: real machines' recordings, and stand-ins for the GPUs' drivers."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness import SOURCE, wait_until

SHOW_DEVICES = 'echo "[$CUDA_VISIBLE_DEVICES${ROCR_VISIBLE_DEVICES+rocr:$ROCR_VISIBLE_DEVICES}]"'
H100 = "NVIDIA H100 80GB HBM3"


@pytest.fixture(scope="session")
def recorded():
    data = Path(os.environ.get("LATTICE_TEST_DATA", SOURCE / "../shared/data")).resolve()
    if not data.exists():
        reason = f"there is no test data in {data}; set LATTICE_TEST_DATA"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return data / "topology/hwloc"


@pytest.fixture(scope="session")
def drivers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("drivers")
    for name, library in (("nvml", "libnvidia-ml.so.1"), ("rocm", "librocm_smi64.so")):
        source = SOURCE / f"tests/e2e/{name}_stand_in.c"
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", directory / library], check=True)
    return directory


def devices_of(cluster, count):
    """Those of a job that goes on running."""
    job_id = cluster.submit_sh(f"{SHOW_DEVICES} ready; exec sleep 1000", f"--gpus={count}")
    return cluster.wait_for_output(job_id, "ready").split()[0].strip("[]")


def test_jobs_on_a_node_that_poses_as_a_power8_get_the_best_linked_gpus(new_cluster, recorded):
    xml = recorded / "power8-4xP100.xml"
    cluster = new_cluster.up("--nodes=1", "--shared", settings={"hardware.topology": xml})
    (listed,) = cluster.json("nodes")
    assert listed["attributes"].items() >= {"gpu_count": 4, "gpu_type": "p100"}.items()
    assert not listed["attributes"].get("hardware")
    assert cluster.run("node", "hardware", "n1") == cluster.run("hardware", "--xml", xml)
    assert devices_of(cluster, 1) == "0"

    # NVLink joins 0 with 1, and 2 with 3.
    cluster.kill("server-1", "n1")
    assert devices_of(cluster.up(), 2) == "2,3"
    assert devices_of(cluster, 1) == "1"
    assert cluster.json("node", "hardware", "n1", "--choose=2", "--free-gpus=1-3")["gpus"] == [2, 3]
    assert "no GPU n1:4" in cluster.refused("cluster", "fault", "--dir", cluster.dir, "--gpu=n1:4")


def test_a_node_reports_this_machine_unless_that_is_off(one):
    def cpus_of(hardware):
        return [domain["cpus"] for domain in hardware["memory"]]

    assert cpus_of(one.json("node", "hardware", "n1")) == cpus_of(one.json("hardware")) != []
    assert "libhwloc" not in Path(f"/proc/{one.pid('n1')}/maps").read_text()
    one.up(settings={"hardware.topology": "off"})
    wait_until(lambda: "has not reported" in one.attempt("node", "hardware", "n1").stderr)


def test_a_file_that_does_not_fit_stops_the_agent(new_cluster, recorded):
    up = ["cluster", "up", "--dir", new_cluster.dir, "--nodes=1"]
    assert "auto, off or a file" in new_cluster.refused(*up, "--set=hardware.topology=on")
    posing = f"--set=hardware.topology={recorded}/dgx2-16xV100.xml"
    assert "has 16 GPUs, but gpus.count is 4" in new_cluster.refused(*up, posing, "--gpus=4")


@pytest.mark.parametrize(
    ("links", "row"),
    [
        ("switch", "GPU0 X NVS:450 NVS:450 NVS:450 SYS PIX PIX SYS"),
        ("pairs", "GPU0 X NVL:100 SYS:63 SYS:63 SYS PIX PIX SYS"),
    ],
)
def test_the_drivers_links_are_joined_to_hwlocs_pci_tree(shell, drivers, recorded, links, row):
    xml = recorded / "xe8640-4xH100.xml"
    buses = [gpu["pci_address"][5:7] for gpu in shell.json("hardware", "--xml", xml)["gpus"]]
    shell.env |= {
        "LD_LIBRARY_PATH": str(drivers),
        "HWLOC_XMLFILE": str(xml),
        "STAND_IN_GPUS": ",".join([H100] * 4),
        "STAND_IN_BUSES": ",".join(buses),
        "STAND_IN_LINKS": links,
    }
    assert row.split() in [line.split() for line in shell.run("hardware").splitlines()]
    (gpu,) = json.loads(shell.run("hardware", "-o", "json", env={"CUDA_VISIBLE_DEVICES": "2"}))[
        "gpus"
    ]
    assert (gpu["device_files"], gpu["domain"]) == (["/dev/nvidia2"], 7)


def test_mig_instances_are_gpus_that_are_not_probed(new_cluster, drivers):
    new_cluster.env |= {"LD_LIBRARY_PATH": str(drivers), "STAND_IN_GPUS": "mig2,mig"}
    cluster = new_cluster.up("--this-machine", "--cpus=4")
    found = cluster.node("n1")["attributes"]
    assert (found["gpu_count"], found["gpu_type"]) == (2, "a100_3g.20gb")
    gpus = cluster.json("node", "hardware", "n1")["gpus"]
    assert [(gpu["uuid"], gpu["partitioned"]) for gpu in gpus] == [
        (uuid, True) for uuid in found["gpu_uuids"]
    ]
    assert [devices_of(cluster, 1), devices_of(cluster, 1)] == found["gpu_uuids"]
    assert all(uuid.startswith("MIG-") for uuid in found["gpu_uuids"])
    wait_until(lambda: "MIG instances are not probed" in cluster.run("trust", "show", "n1:1"))
    cluster.run("trust", "quarantine", "n1:1", "--reason=odd")
    assert cluster.node("n1")["held_gpus"] == [1]
    only = cluster.run("hardware", "-o", "json", env={"CUDA_VISIBLE_DEVICES": "MIG-01"})
    assert [gpu["uuid"] for gpu in json.loads(only)["gpus"]] == found["gpu_uuids"][1:]


@pytest.mark.parametrize(
    ("env", "gpu_type", "watts", "pair"),
    [
        ({}, "mi250x", 2000, "GPU-000000000000abc2,GPU-000000000000abc3"),
        ({"STAND_IN_PARTITIONS": "1"}, "mi300a", 1000, "2,3"),
    ],
)
def test_amd_gpus_are_found(new_cluster, drivers, env, gpu_type, watts, pair):
    new_cluster.env |= {"ROCM_SMI_LIB_PATH": str(drivers / "librocm_smi64.so"), **env}
    cluster = new_cluster.up("--this-machine", "--cpus=4")
    expected = {"gpu_count": 4, "gpu_type": gpu_type, "power_watts": watts}
    assert cluster.node("n1")["attributes"].items() >= expected.items()
    shown = cluster.run("node", "hardware", "n1")
    assert "XGMI:200" in shown and ("unified" in shown) == bool(env)
    devices_of(cluster, 1)
    # Indices count only the GPUs that a job can open.
    if env and "devices: " not in cluster.run("nodes", "n1"):
        pair = "0,1"
    assert cluster.output_of(SHOW_DEVICES, "--gpus=2") == f"[rocr:{pair}]\n"
    ranks = cluster.output_of(
        f"lattice launch -n2 --gpus-per-task=1 sh -c '{SHOW_DEVICES}'", "--gpus=2", "-n2"
    )
    assert sorted(ranks.split()) == [f"[rocr:{gpu}]" for gpu in pair.split(",")]
    only = cluster.run("hardware", "-o", "json", env={"ROCR_VISIBLE_DEVICES": "0"})
    assert [gpu["device_files"] for gpu in json.loads(only)["gpus"]] == [["/dev/dri/renderD128"]]
    assert "INIT_ERROR" in cluster.refused("hardware", env={"STAND_IN_BROKEN": "1"})


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--choose=5"], "cannot choose 5 of 4 free GPUs"),
        (["--choose=1", "--free-gpus=4"], "there is no GPU 4"),
        (["--choose=1", "--free-gpus=1-"], "not a list of GPUs"),
        (["--free-gpus=1"], "nothing to choose"),
    ],
)
def test_a_choice_that_cannot_be_made_is_refused(shell, recorded, words, complaint):
    assert complaint in shell.refused("hardware", "--xml", recorded / "sierra-4xV100.xml", *words)
