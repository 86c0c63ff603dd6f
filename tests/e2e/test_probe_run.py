"""`lattice probe run`, and an agent that probes through the stand-in for NVIDIA's driver."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness import SOURCE, wait_until

PROBES = ["fma", "tensor", "transcendental", "aes", "memory", "registers", "shared_memory"]


def probe(shell, *words, **options):
    done = shell.attempt("probe", "run", "-o", "json", *words, **options)
    document = json.loads(done.stdout)
    assert done.returncode == (0 if document["passed"] else 1)
    return document


@pytest.fixture
def driver(build_dir):
    directory = build_dir.resolve() / "tests/system/probe/stand_in"
    if not (directory / "libcuda.so.1").exists():
        pytest.skip("this build has no CUDA probes: nvcc 12.8 or later was not found")
    return {"LD_LIBRARY_PATH": str(directory), "STAND_IN_GPUS": "H100,H100"}


def test_a_simulated_gpu_passes_every_probe_and_says_what_it_is(shell):
    document = probe(shell, "--device", "sim", "--deep")
    assert document["passed"] and document["devices"][0]["simulated"]
    assert [each["probe"] for each in document["results"]] == PROBES
    text = shell.run("probe", "run", "--device", "sim")
    assert "7 of 7 passed" in text and "8/8" in text and "no hardware was tested" in text


def test_a_fault_fails_the_command_and_names_its_unit(shell):
    document = probe(shell, "--device", "sim", "--fault", "aes:3")
    wrong = {each["probe"]: each["wrong_units"] for each in document["results"]}
    assert not document["passed"] and wrong == {name: [] for name in PROBES} | {"aes": [3]}


def test_a_seed_replays_a_run_on_the_allowed_cores(shell):
    words = ["--device", "cpu", "--probe", "fma"]
    (first,) = probe(shell, *words)["results"]
    (again,) = probe(shell, *words, "--seed", first["seed"])["results"]
    (fresh,) = probe(shell, *words)["results"]
    assert first["units"] == sorted(os.sched_getaffinity(0))
    assert first["digest"] == again["digest"] != fresh["digest"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--device", "tpu"], "cuda, cpu or sim"),
        (["--device", "sim", "--probe", "tensr"], 'Did you mean "tensor"'),
        (["--device", "sim", "--probe", ","], "names nothing"),
        (["--device", "sim", "--gpu", "1"], 'no GPU "1"'),
        (["--device", "sim", "--fault", "fma:8"], "no unit 8"),
        (["--device", "cpu", "--fault", "fma:0"], "is real"),
        ([], "NVIDIA GPU"),
    ],
)
def test_what_cannot_run_is_refused(shell, words, message):
    assert message in shell.refused("probe", "run", *words, env={"CUDA_VISIBLE_DEVICES": ""})


def test_one_gpus_fault_is_found_through_the_driver(shell, driver):
    env = driver | {"STAND_IN_DRIVER": "gpu=1 flip=4 unit=7"}
    results = probe(shell, "--probe", "aes", env=env)["results"]
    assert {each["device"]: each["wrong_units"] for each in results} == {0: [], 1: [7]}
    assert probe(shell, "--probe", "aes", "--gpu", 0, env=env)["passed"]


def test_skips_are_no_success(shell, driver):
    document = probe(shell, "--gpu", 0, env=driver | {"STAND_IN_DRIVER": "exclusive"})
    assert not document["passed"]
    assert {each["outcome"] for each in document["results"]} == {"skipped"}


@pytest.mark.parametrize("with_header", [False, True])
def test_readings_go_with_each_result(shell, driver, tmp_path, with_header):
    if with_header:
        if not (header := os.environ.get("LATTICE_NVML_HEADER")):
            pytest.skip("needs NVIDIA's nvml.h: ./dev test --all")
        sources = [
            SOURCE / "tests/e2e/nvml_stand_in.c",
            SOURCE / "tests/system/probe/stand_in/nvml.c",
        ]
        flags = ["-shared", "-fPIC", "-Werror", "-include", Path(header)]
        subprocess.run(["cc", *flags, *sources, "-o", tmp_path / "libnvidia-ml.so.1"], check=True)
        driver["LD_LIBRARY_PATH"] = f"{tmp_path}:{driver['LD_LIBRARY_PATH']}"
    (result,) = probe(shell, "--probe", "aes", "--gpu", 1, env=driver)["results"]
    assert result["readings"] == {
        "temperature_celsius": 51,
        "memory_temperature_celsius": 61,
        "power_milliwatts": 123000,
        "unit_clock_mhz": 1980,
        "memory_clock_mhz": 2619,
        "ecc_corrected": 7,
        "ecc_uncorrected": 1,
        "remapped_rows": 3,
    }


def test_an_agent_catches_a_lying_gpu_through_the_driver(new_cluster, driver):
    new_cluster.env |= driver | {"STAND_IN_DRIVER": "gpu=1 flip=1 unit=7"}
    cluster = new_cluster.up("--this-machine")
    cluster.run("admin", "config", "set", "probes.period.fma=1s")

    def states():
        return [gpu["state"] for gpu in cluster.json("gpus")]

    wait_until(lambda: "Quarantined" in states())
    assert states() == ["Healthy", "Quarantined"]
    assert "SM 7" in cluster.run("trust", "show", cluster.json("gpus")[1]["id"])
    job = cluster.submit_sh("echo $CUDA_VISIBLE_DEVICES", "--gpus=1")
    cluster.run("wait", job)
    assert cluster.run("logs", job).startswith("GPU-00000000-")
