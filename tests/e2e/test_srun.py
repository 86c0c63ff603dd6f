"""srun and salloc. What is expected here is what Slurm 22.05 does, unless the test says not."""

import contextlib
import re
import signal

import pytest
from harness import DEADLINE_SECONDS, until_exists, wait_until

WHERE = "sh -c 'echo $SLURM_PROCID:$SLURMD_NODENAME' | sort | xargs"
# On a busy machine, a job can find the one before it still ending.
QUEUEING = re.compile(r".*(Pending job|queued and waiting|has been allocated).*\n")


@pytest.fixture
def slurm(cluster):
    cluster.env["PATH"] = f"{cluster.run('compat-bin').strip()}:{cluster.env['PATH']}"
    return cluster


def sh(slurm, command, **options):
    result = slurm.execute("sh", "-c", command, **options)
    return result.returncode, result.stdout, QUEUEING.sub("", result.stderr)


def batch(slurm, options, script):
    slurm.write("job.sh", f"#!/bin/sh\n{script}\n")
    code, _, errors = sh(slurm, f"sbatch --wait -o job.out {options} job.sh")
    assert code == 0, errors + slurm.read("job.out")
    return slurm.read("job.out")


@contextlib.contextmanager
def running(slurm, *words, **options):
    with slurm.start(*words, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_steps_follow_their_job_and_their_options(slurm):
    layouts = {
        "srun": "0:n1 1:n1 2:n2 3:n2",
        "srun -n1": "0:n1",
        "srun -N1": "0:n1 1:n1 2:n1 3:n1",
        "srun -n3": "0:n1 1:n1 2:n2",
        "srun -w n2": "0:n1 1:n1 2:n2 3:n2",
        "srun -N1 -n1 -w n2": "0:n2",
        "srun -r1 -n1": "0:n2",
        "srun -m cyclic": "0:n1 1:n2 2:n1 3:n2",
        "srun -n6 -m plane=2": "0:n1 1:n1 2:n2 3:n2 4:n1 5:n1",
        "srun -n3 -m arbitrary -w n2,n1,n2": "0:n2 1:n1 2:n2",
        "srun --ntasks=2 --dist=block:cyclic --unbuf": "0:n1 1:n2",
        "SLURM_NTASKS=2 srun": "0:n1 1:n2",
        "SLURM_DISTRIBUTION=cyclic srun --jobid $SLURM_JOBID": "0:n1 1:n2 2:n1 3:n2",
        "srun -n20 -O -N1": " ".join(sorted(f"{rank}:n1" for rank in range(20))),
    }
    seen = batch(slurm, "-N2 -n4", "\n".join(f"{words} {WHERE}" for words in layouts))
    assert dict(zip(layouts, seen.splitlines(), strict=True)) == layouts

    seen = batch(slurm, "-N2 -n4", f"srun --ntasks-per-node=1 {WHERE}")
    assert seen.endswith("Ignoring --ntasks-per-node.\n0:n1 1:n1 2:n2 3:n2\n")


def test_what_other_tools_pass_draws_no_warning(slurm):
    script = """
        srun --nodelist n1,n2 -N 2 -n 2 --input none --external-launcher true
        SLURM_CPU_BIND=none srun --ntasks-per-node=1 --kill-on-bad-exit --mpi=none --no-kill \
            --cpu-bind=none --nodes=1 --nodelist=n2 --ntasks=1 true
        srun -n1 --cpu-bind=q --cpus-per-task=2 --cpus-per-gpu=1 true
        srun --unbuffered --output %j_%t_log.out --error %j_%t_log.err echo task"""
    assert batch(slurm, "-N2 --mem=1G", script) == ""
    assert (slurm.read("1_1_log.out"), slurm.read("1_1_log.err")) == ("task\n", "")

    warnings = batch(slurm, "", "srun --cpu-bind=cores --mem=1M --gpu-bind=closest --wait=60 true")
    for name in ("cpu-bind", "mem", "gpu-bind", "wait"):
        assert f"srun: warning: --{name} has no effect: " in warnings


def test_input_output_and_variables(slurm):
    assert sh(slurm, "echo hi | srun -N2 -l cat | sort") == (0, "0: hi\n1: hi\n", "")
    assert sh(slurm, "echo hi | SLURM_LABELIO=1 srun -N2 -i 1 cat") == (0, "1: hi\n", "")
    assert sh(slurm, "srun -o f echo a; srun -o f --open-mode=append echo b; cat f")[1] == "a\nb\n"
    show = "/bin/sh -c 'echo $A,$B,$SLURM_NTASKS'"
    for export, seen in {"ALL": "a,b,1", "NONE": ",,1", "B": ",b,1", "ALL,A=x": "x,b,1"}.items():
        assert sh(slurm, f"A=a B=b srun -n1 --export={export} {show}") == (0, f"{seen}\n", "")
    assert sh(slurm, "srun -J given printenv SLURM_JOB_NAME")[1] == "given\n"
    assert sh(slurm, "srun -n9 -O printenv SLURM_NNODES")[1] == "1\n" * 9


def test_a_failed_task_ends_the_others_only_with_kill_on_bad_exit(slurm):
    code, _, errors = sh(slurm, "srun -n3 sh -c 'exit $SLURM_PROCID'")
    assert code == 2
    assert sorted(errors.splitlines()) == [
        f"srun: error: rank {n} on n1 exited with code {n}" for n in (1, 2)
    ]
    script = "'[ $SLURM_PROCID = 1 ] && exit 3; exec sleep 1000'"
    assert sh(slurm, f"srun -N2 -K sh -c {script}")[0] == 3


def test_steps_wait_for_cpus_unless_they_overlap(slurm):
    whole = "srun -n1 -c $SLURM_CPUS_ON_NODE"
    script = f"""
        {whole} sh -c 'touch up; {until_exists("go")}; touch over' &
        {until_exists("up")}
        {whole} --overlap echo beside
        {whole} --immediate true 2>&1 | grep -c 'Requested nodes are busy'
        {whole} -Q ls over &
        touch go; wait"""
    assert batch(slurm, "-N1", script) == "beside\n1\nover\n"


def test_one_interrupt_shows_the_step_and_a_second_ends_it(slurm):
    sleeper = ["sh", "-c", "echo up; exec sleep 1000"]
    with running(slurm, "srun", "-Q", *sleeper) as srun:
        assert srun.stdout.readline() == "up\n"
        srun.send_signal(signal.SIGINT)
        assert srun.stderr.readline() == "srun: interrupt (one more within 1 sec to abort)\n"
        while "sending Ctrl-C to StepId=1.0" not in (line := srun.stderr.readline()):
            if line.endswith(": running\n"):
                srun.send_signal(signal.SIGINT)
        assert srun.wait(DEADLINE_SECONDS) == 130
    with running(slurm, "srun", "--quit-on-interrupt", *sleeper) as srun:
        assert srun.stdout.readline() == "up\n"
        srun.send_signal(signal.SIGINT)
        assert srun.wait(DEADLINE_SECONDS) == 130


def test_errors_have_slurms_words_and_exit_codes(slurm):
    for words, code, text in [
        ("srun", 1, "srun: fatal: No command given to execute."),
        ("srun --bogus true", 255, "srun: unrecognized option '--bogus'"),
        ("srun --mpi=foo true", 1, "srun: error: Invalid MPI type 'foo'"),
        ("srun -m foo true", 255, "srun: error: Invalid --distribution specification"),
        ("srun --jobid=x true", 1, 'srun: error: Invalid numeric value "x" for --jobid.'),
        ("srun --jobid=999 true", 1, "srun: error: Unable to confirm allocation for job 999: "),
        ("SLURM_EXIT_ERROR=9 srun -N3 true", 9, "srun: error: Unable to allocate resources: "),
        ("srun -r1 true", 1, "srun: fatal: --relative option invalid"),
        ("srun --exclusive --overlap true", 1, "srun: error: --exclusive and --overlap are"),
        ("srun true : true", 1, "srun: error: a step runs one program"),
        ("srun --multi-prog list", 1, "srun: error: a step runs one program"),
    ]:
        result = sh(slurm, words)
        assert result[0] == code and result[2].startswith(text), (words, result)
    assert sh(slurm, "srun --mpi=list") == (
        0,
        "MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix\n",
        "",
    )
    assert slurm.json("status") == []


def test_salloc_holds_nodes_while_its_command_runs(slurm):
    slurm.write("inside.sh", f"echo $SLURM_JOB_ID $SLURM_JOB_NODELIST; srun {WHERE}; exit 3")
    assert sh(slurm, "salloc -N2 -n3 sh inside.sh") == (
        3,
        "1 n[1-2]\n0:n1 1:n1 2:n2\n",
        "salloc: Granted job allocation 1\nsalloc: Relinquishing job allocation 1\n",
    )
    assert slurm.finish(1)["exit_code"] == 3
    code, _, errors = sh(slurm, "salloc -Q no-such-program")
    assert (code, errors) == (1, 'salloc: error: Unable to find command "no-such-program"\n')
    assert slurm.finish(2)["state"] == "Failed"

    with running(slurm, "salloc", "-Q", "sh", "-c", "echo up; cat") as salloc:
        assert salloc.stdout.readline() == "up\n"
        slurm.run("cancel", 3)
        assert salloc.stderr.readline() == "salloc: Job allocation 3 has been revoked.\n"
        assert salloc.communicate("alive\n", DEADLINE_SECONDS) == ("alive\n", "")
    result = slurm.execute("salloc", "-K", "sh", "-c", "lattice cancel 4; exec sleep 1000")
    assert result.returncode == 1 and "revoked" in result.stderr


def test_a_request_that_must_wait_says_so_or_gives_up(slurm):
    assert sh(slurm, "salloc -N2 --no-shell") == (0, "", "salloc: Granted job allocation 1\n")
    assert sh(slurm, f"srun --jobid 1 {WHERE}") == (0, "0:n1 1:n2\n", "")
    assert sh(slurm, "SLURM_EXIT_IMMEDIATE=7 salloc -I true") == (
        7,
        "",
        "salloc: error: Unable to allocate resources: Requested nodes are busy\n",
    )
    with running(slurm, "salloc", "true") as salloc:
        assert salloc.stderr.readline() == "salloc: Pending job allocation 3\n"
        salloc.send_signal(signal.SIGINT)
        assert salloc.wait(DEADLINE_SECONDS) != 0
    assert [slurm.job(job)["state"] for job in (2, 3)] == ["Cancelled"] * 2

    with running(slurm, "srun", "echo", "ran") as srun:
        assert srun.stderr.readline() == "srun: job 4 queued and waiting for resources\n"
        slurm.run("cancel", 1)
        assert srun.communicate(timeout=DEADLINE_SECONDS) == (
            "ran\n",
            "srun: job 4 has been allocated resources\n",
        )
    wait_until(lambda: slurm.job(4)["state"] == "Completed")
