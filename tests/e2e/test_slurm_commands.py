"""What Slurm's commands do that test_slurm_peer.py cannot compare with a real Slurm."""

import os
import re

import pytest
from compat import Slurm
from harness import as_user, needs_root


@pytest.fixture
def slurm(four):
    return Slurm(four)


def test_help_versions_and_host_lists_need_no_server(shell):
    slurm = Slurm(shell)
    for name in ("sbatch", "squeue", "scancel", "sinfo", "sacct", "scontrol", "sacctmgr", "sshare"):
        assert slurm(f"{name} --version") == "slurm-lattice 22.05.8\n"
        assert "This is Lattice" in slurm(f"{name} --help")
    assert slurm.lines("scontrol show hostnames", env={"SLURM_JOB_NODELIST": "a[08-10]"}) == [
        "a08",
        "a09",
        "a10",
    ]
    shell.write("hosts", "n2\nn1\n")
    assert slurm("scontrol show hostlistsorted $PWD/hosts") == "n[1-2]\n"
    assert "it is empty" in slurm.refused("scontrol show hostlist /dev/null")
    assert "Invalid hostlist" in slurm.refused("scontrol show hostnames 'n[1'")
    assert "JobIDRaw" in slurm("sacct -e")


def test_a_cluster_that_does_not_answer_is_an_error_and_not_an_empty_queue(shell):
    nowhere = {"LATTICE_ENDPOINT": f"unix:{shell.work}/none.sock"}
    for line in ("squeue", "sinfo", "sacct -n", "scancel 1", "scontrol ping"):
        assert "Unable to contact" in Slurm(shell).refused(line, env=nowhere)


def test_sacct_has_a_row_for_the_job_its_script_and_each_step(slurm):
    body = 'srun -n3 true; srun -N1 -J second sh -c "exit 3"; exit 4'
    slurm.refused(f"sbatch -Q -W -N2 -J a-rather-long-name -t 90 --mem=1536 --wrap='{body}'", 4)
    assert slurm.lines("sacct") == [
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode ",
        "------------ ---------- ---------- ---------- ---------- ---------- -------- ",
        "1            a-rather-+    default                    16     FAILED      4:0 ",
        "1.batch           batch                                8     FAILED      4:0 ",
        *slurm.lines("sacct -n -j 1.0,1.1"),
    ]
    fields = "jobid,jobname,state,exit,nnodes,ntasks,nodelist,timelimit,reqmem,derived"
    assert slurm.lines(f"sacct -nP -o {fields}") == [
        "1|a-rather-long-name|FAILED|4:0|2||n[1-2]|01:30:00|3G|3:0",
        "1.batch|batch|FAILED|4:0|1|1|n1|||",
        "1.0|true|COMPLETED|0:0|2|3|n[1-2]|||",
        "1.1|second|FAILED|3:0|1|1|n1|||",
    ]
    assert slurm("sacct -Xbp") == "JobID|State|ExitCode|\n1|FAILED|4:0|\n"
    assert slurm("sacct -Xn -o jobname%-6,state%8 -o jobid%2") == "a-rat+   FAILED  1 \n"
    assert slurm("sacct -XnP --delimiter=: -o jobid,cluster,maxvmsize") == "1:local:\n"
    assert re.fullmatch(r"\d\d:\d\d\.\d{3}\|[1-9]\d*K\n", slurm("sacct -nPj1.0 -o totalcpu,maxrss"))
    assert slurm("sacct -XnP -o reqmem --units=k") == "3145728K\n"
    assert slurm("sacct -XnP -o reqmem --noconvert") == "3072M\n"
    assert "Invalid field requested" in slurm.refused("sacct -o nosuch")
    assert "Invalid time specification" in slurm.refused("sacct -S yesteryear")
    assert "Bad job/step" in slurm.refused("sacct -j x")


def test_sacct_selects_by_state_and_period_as_its_manual_says(slurm):
    slurm("sbatch -W -J done --wrap=true")
    slurm.occupy("-J runs")
    slurm("sbatch -H -J waits --wrap=true; sbatch -H -J gone --wrap=true; scancel 4")

    def names(words):
        return " ".join(slurm.lines(f"sacct -XnP -o jobname {words}"))

    assert names("-S now-1day") == "done runs waits gone"
    assert names("-s R") == "runs"
    assert names("-s pd") == "waits"
    assert names("-s CD") == ""
    assert names("-s completed,CA -S now-1hour -E now") == "done gone"
    assert names("-s R -S now-1hour -E now") == "done runs"
    assert names("-s CD -j 1,2") == "done"
    assert names("-S 2001-01-01 -E 2001-01-02T03:04") == ""
    assert names("-S now-1day --name=runs,gone") == "runs gone"
    assert names("-S now-1day -u nobody") == ""
    assert slurm("sacct -nPj4 -o state,start,nodelist") == (
        f"CANCELLED by {os.getuid()}|None|None assigned\n"
    )


def test_jobs_that_only_the_history_knows_are_listed_with_their_steps(new_cluster):
    slurm = Slurm(new_cluster.up("--nodes", 2, settings={"limits.finished_allocations": 1}))
    slurm.refused("sbatch -Q -W -a 0-2 --wrap='srun -n1 test $SLURM_ARRAY_TASK_ID != 1'")
    slurm("sbatch -H --wrap=true; scancel 4; sbatch -W --wrap=true; sbatch -W --wrap=true")
    sacct = "sacct -nP -o jobid,state -S now-1day -E now"
    failed = ["1_1|FAILED", "1_1.batch|FAILED", "1_1.0|FAILED"]
    assert slurm.lines(f"{sacct} -j 1_1") == slurm.lines(f"{sacct} -s F,TO") == failed
    assert slurm.lines(f"{sacct} -X -j 1 -s CD") == ["1_0|COMPLETED", "1_2|COMPLETED"]
    assert slurm("squeue -h -t CA,F -S i -o %i").split() == ["1_1", "4"]


def test_a_job_at_its_time_limit_is_a_timeout(slurm):
    job = slurm.occupy()
    slurm.shell.run("update", job, "--walltime", "1s")
    slurm.wait_for("squeue -h -t TO -o '%T %R'", "TIMEOUT (TimeLimit)")
    assert slurm.lines("sacct -nbP") == ["1|TIMEOUT|0:0", "1.batch|CANCELLED|0:15"]


def test_a_long_queue_is_listed_whole_and_folded(slurm):
    slurm("sbatch -H -a 0-2499 --wrap=true")
    slurm("scancel '1_[5,10-19:3]' 1_2400")
    assert slurm("squeue -h -o %i") == "1_[0-4,6-9,11-12,14-15,17-18,20-2399,2401-2499]\n"
    assert slurm("squeue -h -o %K", env={"SLURM_BITSTR_LEN": "12"}) == "0-4,6-9,...\n"
    assert len(set(slurm.lines("squeue -hr -o %i"))) == 2494
    assert slurm.lines("squeue -h -j '1_[4-6],1_4' -S -K -o %i") == ["1_6", "1_4"]
    slurm("scancel --me")
    assert slurm("squeue -h") == ""


def test_a_task_that_is_held_alone_has_a_line_of_its_own(slurm):
    slurm("sbatch -a 1-5 --begin=now+1day --wrap=true; scontrol hold 1_3")
    slurm.wait_for("squeue -h -o '%i %r'", "1_[1-2,4-5] BeginTime", "1_[3] JobHeldUser")


def test_users_text_cannot_steer_a_terminal_or_forge_a_row(slurm):
    text = "größe\x1b[2J\n9 R"
    slurm('sbatch -H -J größe --comment "$TEXT" --wrap=true', env={"TEXT": text})
    assert slurm("squeue -h -o '%k|%.3j|%6j|'") == "größe?[2J?9 R|grö|größe |\n"
    assert slurm("sacct -nP -o comment") == "größe?[2J?9 R\n"
    assert "   Comment=größe?[2J?9 R\n" in slurm("scontrol show job 1")


def test_a_name_cannot_forge_the_fields_of_a_parsable_row(slurm):
    slurm("sbatch -H -J 'a|COMPLETED' --wrap=true")
    assert slurm("sacct -nP -o jobname,state") == slurm("squeue -h -o '%j|%T'")
    assert slurm("sacct -nP -o jobname,state") == "a?COMPLETED|PENDING\n"
    assert slurm("sacct -nP --delimiter=: -o jobname,state") == "a|COMPLETED:PENDING\n"


def test_a_filter_takes_an_array_at_once_only_if_it_selects_every_task(slurm):
    slurm("sbatch -a 0-5%1 --wrap='sleep 1000'; sbatch -H -a 0-999 --wrap=true")
    slurm.wait_for("squeue -h -t R -o %i", "1_0")
    slurm("scontrol update job=1_3 name=odd; scancel -n odd")
    said = slurm("scancel -v -t PD 2>&1")
    assert re.findall(r"job (\S+)", said) == ["7", "1_5", "1_4", "1_2", "1_1"]
    assert slurm("squeue -h -o %i") == "1_0\n"


def test_cancelling_a_partition_spares_the_others_of_its_vcluster(slurm):
    slurm("sbatch -H -p long --wrap=true")
    assert "-p default" in slurm.refused("scancel -p debug")
    slurm.shell.admin("config set partition_mapping.long=default partition_mapping.debug=default")
    assert "-p default" in slurm.refused("scancel --me -p debug")
    assert slurm("squeue -h -o %i; scancel -p default; squeue -h") == "1\n"


OTHERS = "squeue -h -j $0 -o %T; scancel $0; sacct -nP -j $0 -o state; squeue -h -u $USER -o %T"


def test_a_job_follows_and_cancels_its_users_other_jobs(slurm):
    other = slurm.submit("-H --wrap=true")
    slurm("sbatch -W -o out", stdin=f"#!/bin/sh\nsh -c '{OTHERS}' {other}\n")
    assert slurm.shell.read("out") == f"PENDING\nCANCELLED by {os.getuid()}\nRUNNING\n"


def test_so_does_one_behind_an_agent_but_for_root(site):
    user, root = Slurm(site.login.local("nobody")), Slurm(site.admin)
    other, roots = user.submit("-H --wrap=true"), root.submit("-H --wrap=true")
    assert user(f"srun -Q sh -c '{OTHERS}' {other}") == "PENDING\nCANCELLED by 65534\nRUNNING\n"
    assert "another user" in user.refused(f"srun -Q scancel {roots}")
    assert root("srun -Q squeue -h -o %j") == "squeue\n"


def test_an_empty_filter_cancels_nothing(slurm):
    slurm("sbatch -H --wrap=true")
    for words in ("-n ''", "-u ''", "-p ''", "-A ''", "-w ''", "-t R", "-n other 1"):
        slurm(f"scancel {words}")
    assert "Invalid job id" in slurm.refused("scancel 1 ''")
    assert slurm("scancel -i 1", stdin="n\n") == "Cancel job_id=1 [y/n]? "
    assert slurm("squeue -h -o %t") == "PD\n"


def test_signals_reach_the_ranks_the_script_or_both(slurm):
    listen = """trap "echo $1 >>got" USR1; touch $1.ready; while :; do sleep 0.02; done"""
    slurm.shell.write("listen", listen)
    slurm.shell.write("got", "")
    job = slurm.occupy(command="srun sh listen rank & exec sh listen script")
    slurm.wait_for("ls | grep -c ready || :", "2")
    slurm(f"scancel -s USR1 {job}")
    slurm.wait_for_file("got", "rank\n")
    slurm(f"scancel -b --signal=10 {job}")
    slurm.wait_for_file("got", "rank\nscript\n")
    slurm(f"scancel -s usr1 {job}.0")
    slurm.wait_for_file("got", "rank\nscript\nrank\n")
    slurm(f": >got; scancel -f -s SIGUSR1 {job}")
    slurm.wait_for("sort -u got", "rank", "script")
    waiting = slurm.submit("-H --wrap=true")
    assert f"Kill job error on job id {waiting}" in slurm.refused(f"scancel -s USR1 {waiting}")


def test_a_warning_signal_without_b_goes_to_the_ranks_alone(slurm):
    slurm.shell.write("rank", "trap 'echo warned; exit 0' USR1; touch ready; sleep 1000 & wait")
    job = slurm.occupy("-o out -t 60 --signal=USR1@600", "srun sh rank; echo went on")
    slurm.wait_for_file("ready", "")
    slurm(f"scontrol update job {job} TimeLimit=-50")
    slurm.wait_for_file("out", "warned\nwent on\n")


def test_partitions_are_vclusters_under_any_name_that_sbatch_takes(slurm):
    slurm("sbatch -H -p anything --wrap=true")
    assert slurm("squeue -h -p anything -o %P") == "default\n"
    slurm.shell.admin("vcluster create gpu --nodes n[3-4] --max-walltime 2h --shared")
    slurm.shell.admin("config set partition_mapping.a100=gpu")
    slurm.occupy("-p a100 -w n3 -c2 --gres=gpu:1")
    assert slurm("squeue -h -p a100 -o '%P %C %b %h'") == "gpu 2 gres:gpu:1 OK\n"
    assert slurm("squeue -h -p anything") == ""
    assert slurm.lines("sinfo -h -o '%P %l %t %N %C'") == [
        "default* infinite idle n[1-2] 0/16/0/16",
        "gpu 2:00:00 mix n3 2/6/0/8",
        "gpu 2:00:00 idle n[1-2,4] 0/24/0/24",
    ]
    assert slurm("sinfo -h -o '%D %G'") == "4 gpu:sim:4(simulated)\n"
    assert slurm("sinfo -h -n n3 -O GresUsed:") == "gpu:sim:1\n"


def test_a_job_is_held_requeued_and_released(slurm):
    job = slurm.occupy("-J work")
    slurm(f"scontrol requeuehold {job}")
    slurm.wait_for("squeue -h -O statecompact:3,reason:12,restartcnt:", "PD JobHeldUser 1")
    slurm("scontrol release name=work")
    slurm.wait_for("squeue -h -O statecompact:3,restartcnt:", "R  1")
    slurm.wait_for("scontrol show step | grep -o 'StepId=[^ ]*'", f"StepId={job}.batch")
    slurm("scontrol update nodename=n1 state=down reason=smoke")
    slurm.wait_for("squeue -h -o '%t %N'", "R n2")
    assert slurm("sinfo -h -R -o '%N %T %E'") == "n1 down smoke\n"
    slurm("scontrol update nodename=n1 state=resume features=a,b")
    slurm.wait_for("sinfo -h -n n1 -o '%t %f'", "idle a,b")


def test_the_commands_work_inside_a_job_whose_shell_reads_a_profile(slurm):
    slurm.shell.write(".bash_profile", "PATH=/usr/bin:/bin")
    body = """squeue -h -o %T; sinfo -h -o %D; sacct -XnP -o state -j $SLURM_JOB_ID
        scontrol ping | grep -c 'is UP'; sbatch --parsable -H --wrap=true"""
    check = "[ $(command -v sbatch) != /usr/bin/sbatch ] || exit 9"
    slurm("sbatch -W -o out", stdin=f"#!/bin/bash -l\n{check}\n{body}\n")
    assert slurm.shell.read("out").split() == ["RUNNING", "4", "RUNNING", "1", "2"]


def test_a_script_finds_its_own_path(slurm):
    slurm.shell.write("job.sh", "scontrol show job $SLURM_JOB_ID | sed -n 's/.*Command=//p'")
    slurm("mkdir sub; sbatch -W -D sub -o out ./job.sh")
    assert slurm.shell.read("sub/out") == f"{slurm.shell.work}/job.sh\n"


def test_what_lattice_lacks_is_refused(slurm):
    slurm("sbatch -H --wrap=true")
    assert "not supported: Partition=x" in slurm.refused("scontrol update job=1 Nice=5 Partition=x")
    assert slurm("squeue -h -o %y") == "0\n"
    assert "invalid keyword" in slurm.refused("scontrol suspend 1")
    assert "No cluster 'other'" in slurm.refused("squeue -M other")
    assert "no accounting database" in slurm.refused("sacctmgr add account x")
    assert "unrecognized option" in slurm.refused("squeue --json")
    result = slurm.attempt("sbatch --test-only --wrap=true")
    assert (result.returncode, result.stdout) == (0, "") and "would be accepted" in result.stderr
    assert "submission failed" in slurm.refused("sbatch --test-only -N5 --wrap=true")


@needs_root
def test_a_user_sees_and_changes_only_their_own_jobs(slurm):
    other = Slurm(slurm.shell.on_socket(**as_user("nobody")))
    slurm("sbatch -H --wrap=true")
    other("sbatch -H --wrap=true")
    assert other("squeue -h -o '%i %u'") == other("sacct -nP --delimiter ' ' -o jobid,user")
    assert other("squeue -h --me -o %i") == slurm("squeue -h -u nobody -o %i") == "2\n"
    other.attempt("scancel 1; scancel -u root; scontrol release 1")
    assert slurm("squeue -h -j1 -o %r") == "JobHeldUser\n"
    assert other.refused("scontrol update nodename=n1 state=drain reason=mine")
