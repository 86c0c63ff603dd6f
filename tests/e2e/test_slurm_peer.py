"""Gives the same commands to a real Slurm and to us. doc/slurm.md lists what differs."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase

import pytest
from compat import Slurm
from harness import SOURCE, Shell
from testbed import Namespace

# Each line is a command, whose output, errors and exit code must be the same. After "~" the errors
# are worded differently. After "=" it prints KEY=value records, which may differ as ALLOWED says.
COMMANDS = r"""
squeue; squeue -s; scontrol show job; scontrol show reservation
sbatch -J demo -N2 --ntasks-per-node=2 -c2 -t5 environment.sh; finish
= cat batch.env
= cat step.3.env
sbatch -W --parsable -o out --wrap 'echo $SLURM_JOB_NAME; exit 3'; echo $?; cat out
sbatch -Q -W --wrap 'kill -9 $$'
printf '#!/bin/sh\necho $#\n' | sbatch -o out --open-mode=append; finish; cat out
A=1 B=2 sbatch -Q -o out --export=A,C=3 --wrap 'echo $A.$B.$C'; finish; cat out
sbatch nosuch.sh
~ sbatch /dev/null
~ sbatch --time=1h --wrap true
~ sbatch --bogus
sbatch -J long-job-name -N2 -t 1-2 --comment 'a b' --wrap 'srun -n3 sleep 1000; sleep 1000'
await 2 'squeue -h -s | wc -l'
sbatch -H -J held -N2 -n4 -c2 --mem 1536 -t 90 --nice=5 -A lab -x n4 --wrap true
sbatch -d afterok:6 -t 5 -J after --wrap true
await Dependency 'squeue -h -j8 -o %r'
squeue
squeue -l
squeue --start -j 7,8 -S i
squeue -s -S i; squeue -s 6.0 -O stepid,stepname,numtasks,stepstate,nodes
squeue -S i -o '%a %A %B %c %d %D %E %f %F %g %G %h %H %i %I %j %J %k %K %l %m %n %N %o %O'
squeue -S -i -o '%P|%.12q|%r|%R|%t|%3T|%u|%U|%v|%V|%w|%W|%x|%X|%y|%Y|%z|%Z|%b|%C'
squeue -S j -O jobid:.5x,name,state:3,batchflag,cpus-per-task,numtasks,requeue,restartcnt,stdin
squeue -h -t pd,R -n held,after -S i -o 'a%.3i b'; squeue -h --me -w n2; squeue -h -A lab -u 0
SQUEUE_FORMAT='%i %T' SQUEUE_STATES=R squeue
squeue -j 6; squeue -j 99,6; squeue -p nosuch
squeue -j 99999
squeue -j x
squeue -j 6 -o '%i %-5j|'; squeue -j 6 -O bad,jobid
squeue --bad
~ squeue -t bad
~ squeue 6 >&2
= scontrol show job 6
= scontrol -o show job 7
scontrol show job 99999
scontrol update nodename=n4 state=drain
scontrol update nodename=n4 state=drain reason="bad disk"
scontrol update NodeName=n2 State=DRAIN Reason=x
scontrol update nodename=zz state=resume
sinfo; sinfo -l; sinfo -s; sinfo -N
sinfo -R -S N; sinfo -Rl -S N
sinfo -t idle; sinfo -t down; sinfo -N -t drain; sinfo -n n1; sinfo -p nosuch; sinfo -d
sinfo -o '%P %F %C %A'; sinfo -O partition,nodes,statelong; sinfo -h -o %D
sinfo -o '%a %b %c %f %g %G %h %l %L %m %N %r %R %s'
~ sinfo -t bad
= scontrol show node n4
= scontrol show partition main
scontrol show node zz; scontrol show partition zz
scontrol update nodename=n2,n4 state=resume
scontrol show hostnames 'n[08-10],m1'
scontrol show hostlist n2,n1,n3; scontrol show hostlistsorted n2,n1
scontrol show hostnames
scontrol show hostnames a b
scontrol bad
scontrol show bad
scontrol hold
scontrol requeue 99
~ scontrol hold 99
scontrol update jobid=99 timelimit=5
scontrol update jobid=7 bad=5
scontrol update jobid=7 timelimit=x
scontrol update JobId=7 TimeLimit=2:00:00 Name=renamed Comment=note; squeue -h -j7 -o '%j %l %k'
scontrol update job 7 TimeLimit=+30; squeue -h -j7 -o %l
scancel
scancel x
scancel 99999
scancel -v 99999
scancel -s USR1 99999
~ scancel -s BAD 6
scancel 6.0; await 6.batch 'squeue -h -s -o %i'; squeue -h -j6 -o %t
scancel -n after; scancel -t PD -u root; squeue -t all -j 7,8 -S i
scancel 6; await CA 'squeue -h -t all -j6 -o %t'
sbatch -H -a 1-10:2,15%3 --wrap true
squeue; squeue -r -S i; squeue -j 9_5; squeue -o '%F %K'
scancel '9_[3-7]' 9_15; squeue -h -o %i; scancel 9; squeue
sbatch -Q -H -a 0-30:3 --wrap true; squeue -h -o %K; scancel --me
sbatch -Q -W -a 1-3 -o /dev/null --wrap 'exit $((SLURM_ARRAY_TASK_ID % 3))'
srun -Q -N2 -n5 -l sh -c 'echo $SLURM_NODEID $SLURM_LOCALID $SLURM_NTASKS' | sort
echo typed | srun -Q -N2 -n4 -m cyclic sh -c 'cat; echo $SLURM_PROCID $SLURM_NODEID' | sort
~ srun -Q -n1 sh -c 'echo out; exit 3'
salloc -Q -N2 sh -c 'echo $SLURM_JOB_NUM_NODES; srun echo rank; exit 5'
squeue -h -o %o -j $(sbatch -H --parsable environment.sh a b); scancel --me
~ sbatch -p nosuch --wrap true
~ sbatch -C nosuch --wrap true
""".strip().splitlines()

# The keys that may be missing on one side or have another value, as shell patterns.
SCRIPT = """HOME LOGNAME USER SHELL PATH BASH_ENV LATTICE_* OMPI_MCA_* SLURM_TASK_PID SLURM_CONF
    SLURM_WORKING_CLUSTER"""
RANK = """HOSTNAME PMI_* PMIX_* MPIR_CVAR_* SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_0
    SLURM_SRUN_COMM_PORT SLURM_STEP_LAUNCHER_PORT SRUN_DEBUG"""
JOB = """Priority TRES AccrueTime AllocNode:Sid Contiguous CoreSpec DelayBoot LastSchedEval Licenses
    MCS_label MinTmpDiskNode Network NtasksPerN:B:S:C Power Reboot ReqB:S:C:T Scheduler
    SecsPreSuspend Socks/Node SuspendTime"""
ALLOWED = {
    "cat batch.env": SCRIPT,
    "cat step.3.env": f"{SCRIPT} {RANK}",
    "scontrol show job 6": JOB,
    "scontrol -o show job 7": f"{JOB} NumNodes",
    "scontrol show node n4": """NodeAddr NodeHostName Version CfgTRES Arch *Watts Boards BootTime
        CPULoad CoresPerSocket ExtSensors* FreeMem LastBusyTime MCS_label OS Owner Port
        SlurmdStartTime Sockets ThreadsPerCore TmpDisk Weight""",
    "scontrol show partition main": """TRES DefMemPerNode DisableRootJobs ExclusiveUser GraceTime
        Hidden JobDefaults LLN MinNodes OverTimeLimit Priority* QoS ReqResv RootOnly
        SelectTypeParameters""",
}

# Our vCluster "default" has no nodes here, and Slurm keeps that name for itself.
PRELUDE = """export SINFO_PARTITION=main
await() { until [ "$(eval "$2")" = "$1" ]; do sleep 0.05; done; }
finish() { await "" "squeue -h"; }
"""
DATE = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}|^\w{3} \w{3} .{11} \d{4}$", re.MULTILINE)
ENVIRONMENT = """#!/bin/sh
env | sort >batch.env
srun sh -c 'env | sort >step.$SLURM_PROCID.env'
"""


@pytest.fixture
def peer(namespaces, shell):
    """Slurm has a network of its own, since srun listens on every address."""
    for tool in ("slurmctld", "slurmd", "munged"):
        if not shutil.which(tool, path="/usr/sbin"):
            pytest.skip(f"comparing with Slurm needs `{tool}`, from slurm-wlm and munge")
    if " 22.05." not in subprocess.check_output(["/usr/sbin/slurmd", "-V"], text=True):
        pytest.skip("the commands follow Slurm 22.05, and another release is installed")
    work, directory = shell.work.parent / "peer", shell.work.parent / "slurm"
    work.mkdir()
    env = {"PATH": "/usr/sbin:/usr/bin:/bin", "SLURM_CONF": f"{directory}/slurm.conf"}
    own, namespace = Shell(shell.env | env, work), Namespace()

    def attempt(line):
        return own.execute(*namespace.enter, "sh", "-c", line)

    try:
        namespace.ip("link set lo up", "address add 127.0.0.2/8 dev lo")
        started = attempt(f"AGE=300 {SOURCE}/tests/bench/slurm.sh up {directory} 4")
        assert started.returncode == 0, started
        yield attempt, work
    finally:
        namespace.close()


def transcript(attempt, work):
    (work / "environment.sh").write_text(ENVIRONMENT)

    def plain(text):
        text = DATE.sub("DATE", text.replace(str(work), "WORK"))
        return re.sub(r"(?<=      )[01]:\d\d\b|(?<=RunTime=)\S+", "TIME", text)

    results = (attempt(PRELUDE + line.lstrip("~=")) for line in COMMANDS)
    return [(plain(each.stdout), plain(each.stderr), each.returncode) for each in results]


def record(text, allowed):
    pairs = re.findall(r"(?:^|\s)([\w/:]+)=(\S*)", text)
    kept = {key: value for key, value in pairs if not any(fnmatchcase(key, it) for it in allowed)}
    assert len(kept) > 10, text
    return kept


def test_the_same_commands_give_the_same_answers(peer, new_cluster):
    cluster = new_cluster.up("--nodes", 4, "--cpus", 8, settings={"cluster_name": "peer"})
    cluster.run("node", "set", "n[1-4]", "--memory", "4000M")
    cluster.admin("vcluster create main --no-preempt --nodes n[1-4]")
    cluster.admin("tenant create lab")
    cluster.admin("config set scheduling.default_vcluster=main")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(transcript, *peer)
        ours, theirs = transcript(Slurm(cluster).attempt, cluster.work), running.result()

    faults = []
    for line, mine, slurms in zip(COMMANDS, ours, theirs, strict=True):
        if line.startswith("~"):
            mine, slurms = ((out, bool(err), code) for out, err, code in (mine, slurms))
        elif line.startswith("="):
            mine, slurms = (record(each[0], ALLOWED[line[2:]].split()) for each in (mine, slurms))
            mine, slurms = mine.items() - slurms.items(), slurms.items() - mine.items()
        if mine != slurms:
            faults.append(f"$ {line}\n ours: {mine}\nSlurm: {slurms}")
    assert not faults, "\n".join(faults)
