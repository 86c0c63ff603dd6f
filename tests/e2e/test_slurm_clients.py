"""The calls that workflow tools make, as their sources spell them, and two of the real tools."""

import getpass
import os
import re
import time

import pytest
from compat import Slurm
from harness import SOURCE, until_exists

PYTHON = SOURCE / "build/clients/bin/python"
USER = getpass.getuser()

needs_clients = pytest.mark.skipif(
    not os.environ.get("LATTICE_TEST_ALL"), reason="needs conda-forge's tools: ./dev test --all"
)


@pytest.fixture
def slurm(four):
    return Slurm(four)


def script(slurm, directives, body):
    header = "".join(f"#SBATCH {each}\n" for each in directives)
    return slurm.shell.write("job.sh", f"#!/bin/bash\n{header}\n{body}\n")


def printing(names):
    return "echo " + " ".join(f"$SLURM_{name}" for name in names.split())


SUBMITIT = "job-name=submitit open-mode=append signal=USR2@90 time=5 wckey=submitit"


def test_submitit_submits_with_every_option_and_reads_each_ranks_file(slurm):
    assert slurm("command -v srun").startswith(slurm.env["PATH"].split(":")[0])
    slurm.shell.run("node", "set", "n[1-4]", "--features", "fast", "--memory", "64G")
    first = slurm.submit("-W --wrap=true")
    asked = f"""
        {SUBMITIT} nodes=2 output=%j_0_log.out error=%j_0_log.err partition=learn ntasks-per-node=2
        cpus-per-task=2 cpus-per-gpu=2 gpus-per-node=2 gpus-per-task=1 gres=gpu:2 qos=normal
        comment=note constraint=fast exclude=n4 nodelist=n[2-3] account=lab
        dependency=afterok:{first} exclusive mail-type=END mail-user=me
    """
    names = "JOB_ID NTASKS JOB_NUM_NODES NODEID JOB_NODELIST PROCID LOCALID"
    body = (
        f"srun --unbuffered --output %j_%t_log.out --error %j_%t_log.err sh -c '{printing(names)}'"
    )
    for memory in ("mem=8GB", "mem-per-gpu=1GB", "mem-per-cpu=1GB"):
        name = script(slurm, [f"--{each}" for each in sorted([*asked.split(), memory])], body)
        job = re.search(r"job ([0-9]+)", slurm(f"sbatch {name}"))[1]
        slurm.shell.run("wait", job)
        assert slurm.shell.read(f"{job}_3_log.out") == f"{job} 4 2 1 n[2-3] 3 1\n"
    assert slurm.lines("sacct -o JobID,State,NodeList --parsable2 -j 1 -j 2") == [
        "JobID|State|NodeList",
        "1|COMPLETED|n1",
        "1.batch|COMPLETED|n1",
        "2|COMPLETED|n[2-3]",
        "2.batch|COMPLETED|n2",
        "2.0|COMPLETED|n[2-3]",
    ]


def test_submitit_follows_signals_and_cancels_an_array(slurm):
    task = f'trap "echo USR2" USR2; {printing("ARRAY_JOB_ID ARRAY_TASK_ID")}; {until_exists("x")}'
    body = f"srun --unbuffered --output %A_%a_%t_log.out --error %A_%a_%t_log.err sh -c '{task}'"
    directives = [f"--{each}" for each in f"{SUBMITIT} array=0-11%2".split()]
    assert slurm(f"sbatch {script(slurm, directives, body)}") == "Submitted batch job 1\n"
    slurm("scancel 1_10")
    slurm.wait_for_file("1_1_0_log.out", "1 1\n")
    slurm.wait_for_file("1_0_0_log.out", "1 0\n")
    rows = slurm.lines("sacct -o JobID,State,NodeList --parsable2 -j 1")
    assert [row for row in rows[1:] if "." not in row] == [
        "1_0|RUNNING|n1",
        "1_1|RUNNING|n2",
        f"1_10|CANCELLED by {os.getuid()}|None assigned",
        "1_[2-9,11%2]|PENDING|None assigned",
    ]
    slurm("scancel 1_1 --signal USR2")
    slurm.wait_for_file("1_1_0_log.out", "1 1\nUSR2\n")
    slurm("scancel 1")
    slurm.wait_for("squeue -h")


@pytest.mark.parametrize(
    ("words", "name"),
    [("", "$SLURM_JOB_ID"), ("-a 7", "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID")],
)
def test_submitit_and_lightning_requeue_from_inside_the_job(slurm, words, name):
    rank = f'[ "$SLURM_RESTART_COUNT" ] || {{ scontrol requeue {name}; sleep 1000; }}; echo again'
    slurm(f"sbatch -W {words} {script(slurm, ['-o out'], f'srun sh -c {rank!r}')}")
    assert slurm.shell.read("out").endswith("again\n")
    assert "Restarts=1" in slurm("scontrol show job 1")


def test_nextflow_submits_polls_and_cancels(slurm):
    header = ["-J nf-ALIGN_(1)", "--no-requeue", "--signal B:USR2@30", "-c 2", "-t 01:00:00"]
    header += ["-p normal", "-A lab"]
    name = script(slurm, [*header, "--mem 100M", "-o .command.log"], "echo out; echo err >&2")
    assert slurm(f"sbatch {name}") == "Submitted batch job 1\n"
    slurm.wait_for_file(".command.log", "out\nerr\n")
    body = "touch $SLURM_ARRAY_TASK_ID.ran; sleep 1000"
    name = script(slurm, [*header, "--mem-per-cpu 100M", "--array 0-4", "-o /dev/null"], body)
    slurm.wait_for("squeue -h")
    assert slurm(f"sbatch <{name}") == "Submitted batch job 2\n"
    slurm.wait_for_file("0.ran", "")
    for words in (f"-u {USER}", f"-p normal -u {USER}", "--only-job-state"):
        status = f"squeue --noheader -o '%i %t' -t all {words}"
        slurm.wait_for(status, "1 CD", "2_[4] PD", "2_0 R", "2_1 R", "2_2 R", "2_3 R")
    slurm("scancel 2_4 2_0 2_1 2_2 2_3")
    slurm.wait_for(status, *(f"2_{index} CA" for index in range(5)), "1 CD")


RUN = "5f0c2d1e-7a41-4c0b-9d55-0a1b2c3d4e5f"
SNAKEMAKE = f"sbatch --parsable --job-name {RUN} --output %j.log --export=ALL --comment rule_a"


def test_snakemake_submits_with_every_option(slurm):
    slurm.shell.run("node", "set", "n[1-4]", "--features", "fast")
    slurm.shell.admin(f"reserve course --nodes n4 --duration 1d --users {USER}")
    (slurm.shell.work / "sub").mkdir()
    words = """-A lab -p default --clusters local -t 5 -C fast --qos=normal --mem 100
        --nodes=1 --requeue --reservation=course --exclude=n1 --ntasks=2 --ntasks-per-node=2
        --ntasks-per-gpu=1 --gpus=sim:2 --cpus-per-task=2 -D sub""".replace("\n", "")
    step = f"srun -n1 --cpu-bind=q --cpus-per-task=2 {printing('JOB_ID GPUS')}"
    assert slurm(f"{SNAKEMAKE} {words} --wrap='{step}'") == "1\n"
    slurm.wait_for_file("sub/1.log", "1 2\n")
    step = f"srun -n1 --cpu-bind=q --cpus-per-gpu=2 {printing('ARRAY_TASK_ID ARRAY_TASK_MIN')}"
    words = "--mem-per-cpu 100 --gpus=1 --cpus-per-gpu=2 --array=3-4 /dev/stdin"
    assert slurm(f"{SNAKEMAKE} {words}", stdin=f"#!/bin/sh\n{step} 2>/dev/null\n") == "2\n"
    slurm.wait_for_file("3.log", "4 3\n")


def test_snakemake_polls_reports_and_cancels(slurm):
    start = time.strftime("%Y-%m-%dT%H:00", time.gmtime(time.time() - 2 * 86400))
    slurm.refused(f"{SNAKEMAKE} -Q -W --mem 100 --wrap='srun false'")
    slurm(f"{SNAKEMAKE} -H --wrap=true; {SNAKEMAKE} -H --wrap=true; sbatch -H --wrap=true")
    states = ["1|FAILED", "2|PENDING", "3|PENDING"]
    sacct = "sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State"
    assert slurm.lines(f"{sacct} --starttime {start} --endtime now --name {RUN}") == states
    assert slurm.lines(f"squeue --format='%i|%T' --states=all --noheader --name {RUN}") == states
    assert slurm("sacct -j 1 -n -X -o nodelist%-256") == f"{'n1':256} \n"
    assert slurm("sacct -j 1.0 --format=Reason --noheader") == f"{'':22} \n"
    fields = "JobID,JobName,Comment,Elapsed,TotalCPU,NNodes,NCPUS,MaxRSS,ReqMem"
    report = slurm.lines(f"sacct --name={RUN} --parsable2 --noheader --format={fields}")
    assert re.fullmatch(rf"1\|{RUN}\|rule_a\|00:\d\d:\d\d\|\|1\|8\|\|100M", report[0])
    assert re.fullmatch(r"1\.0\|false\|\|00:\d\d:\d\d\|00:\d\d\.\d{3}\|1\|\d\|\d+K\|", report[2])
    slurm("scancel 2 3 --clusters=all")
    assert slurm("squeue -h -o %i") == "4\n"


def test_snakemake_discovers_the_site(slurm):
    assert slurm.lines("sinfo -o %P") == ["PARTITION", "default*"]
    config = dict(re.findall(r"^(\w+) += (.*)$", slurm("scontrol show config"), re.MULTILINE))
    assert (config["MinJobAge"], config["MaxArraySize"]) == ("300 sec", "100000")
    assert slurm("scontrol show partition").startswith("PartitionName=default\n")
    slurm("sbatch -H -A lab --wrap=true")
    assert slurm(f"sacct -nu {USER} -o Account%256") == f"{'lab':>256} \n"
    # It stops if both fail, and goes on with any account if both are empty.
    assert slurm(f"sacctmgr -n -s list user {USER} format=account%256") == ""
    assert slurm("sshare -U --format Account%256 --noheader") == ""


def test_dask_jobqueue_finds_the_id_first_despite_warnings(slurm):
    slurm.shell.run("node", "set", "n[1-4]", "--memory", "64G")
    header = [
        "-J dask-worker",
        "-e w-%J.err",
        "-o w-%J.out",
        "-p normal",
        "-A lab9",
        "-n 1",
        "-N 1",
    ]
    header += ["--cpus-per-task=8", "--mem=23G", "-t 00:30:00", "--tmp=7G"]
    body = f"{printing('PROCID NTASKS JOB_ID')}; sleep 1000"
    result = slurm.attempt(f"sbatch --hint=nomultithread {script(slurm, header, body)}")
    assert result.stdout == "Submitted batch job 1\n" and "--hint" in result.stderr
    slurm.wait_for_file("w-1.out", "0 1 1\n")
    slurm("scancel 1")
    slurm.wait_for("squeue -h -t all -o %T", "CANCELLED")


def test_lightning_finds_its_variables_in_every_rank(slurm):
    names = "PROCID LOCALID NODEID NTASKS NTASKS_PER_NODE NNODES JOB_NAME NODELIST JOB_ID"
    name = script(slurm, ["-N2 --ntasks-per-node=2 -o out"], f"srun sh -c '{printing(names)}'")
    slurm(f"sbatch -W {name}")
    assert sorted(slurm.shell.read("out").splitlines()) == [
        f"{rank} {rank % 2} {rank // 2} 4 2 2 job.sh n[1-2] 1" for rank in range(4)
    ]


def run_python(slurm, text):
    return slurm(f"{PYTHON} {slurm.shell.write('main.py', text)}")


@needs_clients
def test_the_real_submitit_runs_jobs_arrays_and_ranks(slurm):
    program = """
import operator, submitit, time
executor = submitit.AutoExecutor(folder="logs")
executor.update_parameters(timeout_min=10, slurm_array_parallelism=2, gpus_per_node=1)
print(executor.cluster, executor.submit(operator.add, 5, 7).result())
print([job.result() for job in executor.map_array(operator.mul, range(4), range(4))])
executor.update_parameters(nodes=2, tasks_per_node=2)
print(executor.submit(lambda: submitit.JobEnvironment().global_rank).results())
job = executor.submit(time.sleep, 1000)
job.cancel()
while not job.get_info(mode="force").get("State", "").startswith("CANCELLED"):
    time.sleep(0.05)
print(job.done(force_check=True))
"""
    assert run_python(slurm, program) == "slurm 12\n[0, 1, 4, 9]\n[0, 1, 2, 3]\nTrue\n"


@needs_clients
def test_the_real_submitit_checkpoints_and_requeues_at_its_time_limit(slurm):
    # The limit is cut once the work has begun, so that the signal comes no sooner.
    program = """
import os, subprocess, submitit, time
class Work(submitit.helpers.Checkpointable):
    runs = 0
    def __call__(self):
        self.runs += 1
        if self.runs == 1:
            cut = ["scontrol", "update", "JobId=" + os.environ["SLURM_JOB_ID"], "TimeLimit=10"]
            subprocess.run(cut, check=True)
            time.sleep(1000)
        return self.runs, os.environ["SLURM_RESTART_COUNT"]
executor = submitit.AutoExecutor(folder="logs", slurm_max_num_timeout=3)
executor.update_parameters(timeout_min=60, slurm_signal_delay_s=600)
print(executor.submit(Work()).result())
"""
    assert run_python(slurm, program) == "(2, '1')\n"


@needs_clients
def test_the_real_dask_jobqueue_computes_on_its_workers(slurm):
    program = """
import os
from dask_jobqueue import SLURMCluster
from distributed import Client
place = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
workers = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
with SLURMCluster(cores=1, memory="1GB", log_directory="logs", scheduler_options=place,
                  worker_extra_args=workers) as cluster, Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2)
    print(sum(client.gather(client.map(abs, range(-10, 0)))))
    print(sorted(client.run(lambda: os.environ["SLURM_JOB_ID"]).values()))
"""
    assert run_python(slurm, program) == "55\n['1', '2']\n"
    slurm.wait_for("squeue -h")
