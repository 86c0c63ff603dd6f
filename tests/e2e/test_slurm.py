"""Slurm's scripts, against what Slurm 22.05 was seen to do with them on nodes of this shape."""

import getpass
import json

import pytest
from compat import Slurm
from harness import SOURCE

SAMPLES = SOURCE / "tests/data/sbatch"


@pytest.fixture
def cluster(new_cluster):
    return new_cluster.up("--nodes", 4, "--gpus", 4, "--cpus", 8)


def sbatch(cluster, directives, body, **options):
    script = cluster.write("job.sh", f"#!/bin/bash\n#SBATCH {directives}\n{body}\n")
    return cluster.finish(cluster.submit(script, **options))


def environment(cluster, directives):
    job = sbatch(cluster, directives, "env -0")
    return dict(
        item.split("=", 1) for item in cluster.read(f"slurm-{job['id']}.out").split("\0")[:-1]
    )


def test_all_40_headers_give_what_is_expected_with_no_server(shell):
    expected = json.loads((SAMPLES / "expected.json").read_text())
    assert len(expected) == 40
    read = {
        name: shell.json("submit", "--dry-run", SAMPLES / name)["directives"] for name in expected
    }
    assert read == expected


def test_all_40_scripts_run_to_their_end_through_sbatch(new_cluster):
    """They only echo the applications that they would call, so those need no stand-ins."""
    cluster = new_cluster.up("--nodes", 6, "--gpus", 8, "--cpus", 64)
    for node, gpu_type in enumerate(["v100", "a100", "h100", "l40s", "sim", "sim"], 1):
        cluster.run("node", "set", f"n{node}", "--gpu-type", gpu_type, "--memory", "512G")
    cluster.run("node", "set", "n6", "--features", "gpu")
    cluster.admin(f"reserve course_day1 --nodes n6 --duration 1d --users {getpass.getuser()}")
    slurm = Slurm(cluster)
    scripts = sorted(SAMPLES.glob("*.sbatch"))
    ids = {each.name[:2]: slurm.submit(str(each)) for each in scripts}
    assert len(ids) == 40
    cluster.run("wait", *ids.values())
    assert set(slurm.lines("sacct -nP -S now-1day -o state,exitcode")) == {"COMPLETED|0:0"}

    def printed(number):
        files = slurm.lines(f"sacct -XnP -o stdout -j {ids[number]}")
        return sorted("".join(map(cluster.read, files)).splitlines())

    wanted = {
        "02": [f"rank {rank} of 8" for rank in range(8)],
        "03": [f"rank {rank} of 8" for rank in range(8)],
        "14": ["0: worker", "1: worker", "leader of 2"],
        "15": [*(f"{rank // 4} {rank % 4} {rank}" for rank in range(8)), "world 8"],
        "20": ["rank"] * 16,
        "22": [f"from {cluster.work}", *["threads 8"] * 4],
        "25": [f"{index} up to 12, 4 in all" for index in (0, 12, 4, 8)],
        "32": ["account physics@gpu"],
        "35": ["4 2 0 0", "4 2 0 1", "4 2 1 0", "4 2 1 1"],
        "36": ["task"] * 4,
        "40": ["step"],
    }
    assert {number: printed(number) for number in wanted} == wanted
    first = cluster.job(ids["13"])["nodes"][0]
    assert printed("13") == [
        f"torchrun --nnodes 2 --node_rank {rank} --rdzv_endpoint {first}:29400" for rank in (0, 1)
    ]
    assert [number for number in ids if not printed(number)] == ["38"]  # Into /dev/null.


def test_a_plain_job_has_slurms_variables(cluster):
    variables = environment(cluster, "-J wrap")
    wanted = """
        ENVIRONMENT=BATCH HOSTNAME=n1 SLURMD_NODENAME=n1 SLURM_CPUS_ON_NODE=8 SLURM_GPUS_ON_NODE=4
        SLURM_GTIDS=0 SLURM_JOBID=1 SLURM_JOB_CPUS_PER_NODE=8 SLURM_JOB_ID=1 SLURM_JOB_NAME=wrap
        SLURM_JOB_NODELIST=n1 SLURM_JOB_NUM_NODES=1 SLURM_LOCALID=0 SLURM_NNODES=1 SLURM_NODEID=0
        SLURM_NODELIST=n1 SLURM_NODE_ALIASES=(null) SLURM_PRIO_PROCESS=0 SLURM_PROCID=0
        SLURM_TASKS_PER_NODE=8 SLURM_TOPOLOGY_ADDR=n1 SLURM_TOPOLOGY_ADDR_PATTERN=node TMPDIR=/tmp
    """
    assert variables.items() >= dict(item.split("=") for item in wanted.split()).items()
    assert variables["SLURM_SUBMIT_DIR"] == str(cluster.work)
    assert variables.keys() >= {
        f"SLURM_{name}"
        for name in (
            "CLUSTER_NAME",
            "JOB_GID",
            "JOB_PARTITION",
            "JOB_UID",
            "JOB_USER",
            "SUBMIT_HOST",
            "TASK_PID",
        )
    }
    assert not variables.keys() & {"SLURM_NTASKS", "SLURM_CPUS_PER_TASK", "SLURM_GPUS_PER_NODE"}


def test_a_job_on_two_nodes_has_slurms_variables_and_ours(cluster):
    variables = environment(cluster, "-J demo -N2 --ntasks-per-node=2 -c2 -t5 --gpus-per-node=2")
    wanted = """
        SLURM_CPUS_PER_TASK=2 SLURM_GPUS_ON_NODE=4 SLURM_GPUS_PER_NODE=2
        SLURM_JOB_CPUS_PER_NODE=8(x2)
        SLURM_JOB_NODELIST=n[1-2] SLURM_JOB_NUM_NODES=2 SLURM_NNODES=2 SLURM_NODELIST=n[1-2]
        SLURM_NPROCS=4 SLURM_NTASKS=4 SLURM_NTASKS_PER_NODE=2 SLURM_TASKS_PER_NODE=2(x2)
        LATTICE_ALLOC_ID=1 LATTICE_JOB_NAME=demo LATTICE_NODELIST=n1,n2 LATTICE_NNODES=2
        LATTICE_NPROCS=4 LATTICE_GPUS_SIMULATED=1
    """
    assert variables.items() >= dict(item.split("=") for item in wanted.split()).items()


def test_tasks_and_cpus_decide_the_node_count(cluster):
    counts = {
        "-n 20": 3,
        "-n4 -c4": 2,
        "--ntasks-per-node=4 -n 8": 2,
        "-N4 -n2": 2,
        "-w n[1-2,4]": 3,
        "-n20 -w n1": 3,
        "--gpus=8": 2,
    }
    assert {each: len(sbatch(cluster, each, "true")["nodes"]) for each in counts} == counts


@pytest.mark.parametrize(
    ("export", "seen"),
    [
        ("ALL", "1,,3,"),
        ("NONE", ",,,NONE"),
        ("FOO", "1,,,FOO"),
        ("BAR=2", ",2,,BAR=2"),
        ("ALL,BAR=2", "1,2,3,ALL,BAR=2"),
        ("ALL,FOO=9", "9,,3,ALL,FOO=9"),
    ],
)
def test_export_chooses_the_environment(cluster, export, seen):
    body = 'echo "$FOO,$BAR,$BAZ,$SLURM_EXPORT_ENV ${HOME:+home}"'
    sbatch(cluster, f"-o out --export={export}", body, env={"FOO": "1", "BAZ": "3"})
    assert cluster.read("out") == f"{seen} home\n"


def test_file_names_follow_slurms_patterns(cluster):
    job = sbatch(
        cluster,
        "-J nm -o p_%j_%A_%a_%x_%u_%N_%n_%t_%s_%J_%6j_%%_%z -e %x.err",
        "echo out; echo err >&2",
    )
    assert cluster.read(f"p_1_1_4294967294_nm_{job['user']}_n1_0_0_batch_1_000001_%_%z") == "out\n"
    assert cluster.read("nm.err") == "err\n"
    (cluster.work / "sub").mkdir()
    sbatch(cluster, "--chdir=sub -o o.txt", "pwd")
    assert cluster.read("sub/o.txt") == f"{cluster.work}/sub\n"
    assert sbatch(cluster, "-o $HOME/o.txt", "true")["output"] == f"{cluster.work}/$HOME/o.txt"


def test_output_is_truncated_unless_it_is_to_be_appended(cluster):
    for directives in ("", "", "--open-mode=append"):
        sbatch(cluster, f"-o out {directives}", "echo line")
    assert cluster.read("out") == "line\nline\n"


def test_a_missing_directory_sends_a_slurm_script_to_tmp_with_a_message(cluster):
    sbatch(cluster, f"-D /no/such -o {cluster.work}/out", "pwd")
    message, directory = cluster.read("out").splitlines()
    assert "/no/such" in message and directory == "/tmp"


def test_a_missing_interpreter_is_named(cluster):
    job = cluster.finish(cluster.submit(cluster.write("job.sh", "#!/no/such\n")))
    assert job["state"] == "Failed" and "interpreter /no/such" in cluster.run("logs", job["id"])


def test_the_batch_shell_is_signalled_before_its_time_limit(cluster):
    job = sbatch(
        cluster,
        "-t 1 --signal=B:USR1@58 -o out",
        "trap 'echo warned; exit' USR1; sleep 1000 & wait",
    )
    assert cluster.read("out") == "warned\n" and job["reason"] != "walltime_exceeded"


@pytest.mark.parametrize(
    "text",
    [
        b"#!/bin/sh\r\n#SBATCH -o out\r\necho ran\r\n",
        b"\xef\xbb\xbf#!/bin/sh\n#SBATCH -o out\necho ran\n",
        b"#SBATCH -o out\necho ran",
        b"#!/usr/bin/env python3\n#SBATCH -o out\nprint('ran')\n",
        b"#! /bin/sh -e \n#SBATCH -o out\n# caf\xe9\necho ran\nfalse\necho too far\n",
    ],
    ids=["crlf", "bom", "no shebang", "python", "shebang option and latin-1"],
)
def test_scripts_run_as_people_save_them(cluster, text):
    cluster.finish(cluster.submit(cluster.write("job.sh", text)))
    assert cluster.read("out") == "ran\n"


def test_an_option_without_effect_warns_and_the_job_still_runs(cluster):
    script = "#!/bin/sh\n#SBATCH --wckey=k -A nosuch -x n9\ntrue\n"
    result = cluster.attempt("submit", "--parsable", "--wait", stdin=script)
    assert (result.returncode, result.stdout) == (0, "1\n")
    warnings = result.stderr.splitlines()
    assert all(line.startswith("Warning: ") for line in warnings)
    for word, line in zip(("--wckey", "nosuch", "n9"), warnings, strict=True):
        assert word in line
