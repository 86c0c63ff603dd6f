"""pam_lattice.so, loaded by the real libpam. Each login mounts its own /etc/pam.d."""

import os
import pwd
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import DEADLINE_SECONDS, as_user, needs_root, wait_until
from test_environments import needs_loop, uenv

pytestmark = needs_root
NO_JOB = "Access denied: you have no running job on this node."


def libraries_of(path):
    listing = subprocess.run(["ldd", path], capture_output=True, text=True, check=True).stdout
    return dict(re.findall(r"(lib[\w+-]+)\.so\S* => (\S+)", listing))


@pytest.fixture
def module(build_dir):
    path = (build_dir / "daemons/pam/pam_lattice.so").resolve()
    if not path.exists():
        pytest.skip("the PAM module was not built")
    return path


class Door:
    """The PAM stack of one node's sshd."""

    def __init__(self, cluster, module, node="n1", options=""):
        self.cluster, self.pam_d = cluster, cluster.work / f"pam.d-{node}"
        line = f"requisite {module} spool_dir={cluster.dir / node} {options}\n"
        self.stack = f"auth required pam_permit.so\naccount {line}session {line}"
        self.pam_d.mkdir(exist_ok=True)
        runtime = libraries_of(module).get("libasan")
        preload = f"LD_PRELOAD={runtime} ASAN_OPTIONS=detect_leaks=0" if runtime else ""
        self.enter = f"mount -n --bind {self.pam_d} /etc/pam.d && exec env {preload}"

    def start(self, user, command, stages="acct_mgmt open_session"):
        last = f"session required pam_exec.so stdout /bin/sh -c [{command}]\n"
        (self.pam_d / "door").write_text(self.stack + last)
        login = f"{self.enter} pamtester door {user} {stages}"
        return self.cluster.start("unshare", "--mount", "sh", "-c", login, stderr=subprocess.STDOUT)

    def enters(self, user, command="true", **options):
        """Whether the user got in, and what was said."""
        with self.start(user, command, **options) as login:
            said = login.communicate(timeout=DEADLINE_SECONDS)[0]
        return login.returncode == 0, said

    def refusal(self, user, **options):
        is_in, said = self.enters(user, **options)
        assert not is_in, said
        return said


@pytest.fixture
def three(new_cluster, module, namespaces):
    if not shutil.which("pamtester"):
        pytest.skip("needs pamtester")
    cluster = new_cluster.up("--nodes", 3)
    if "jobs get no cgroup" in (cluster.dir / "n1.log").read_text():
        pytest.skip("the agent may not make cgroups here")
    return cluster


def occupy(cluster, user, *words):
    job_id = cluster.on_socket(**as_user(user)).occupy(*words)
    for node in cluster.job(job_id)["nodes"]:
        wait_until((cluster.dir / node / f"{job_id}.1/outcome").exists)
    return job_id


def test_the_module_is_light_and_exports_only_what_pam_calls(module):
    allowed = {"libc", "libpam", "libprotobuf-c", "libaudit", "libcap-ng"}
    sanitizers = {"libasan", "libubsan", "libm", "libgcc_s", "libstdc++"}
    assert set(libraries_of(module)) <= allowed | sanitizers
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", module], text=True)
    assert symbols.split() == ["pam_sm_acct_mgmt", "pam_sm_close_session", "pam_sm_open_session"]


def test_a_user_gets_in_only_where_and_while_their_job_runs(three, module):
    first, second, third = (Door(three, module, node) for node in ("n1", "n2", "n3"))
    assert NO_JOB in first.refusal("nobody")
    job_id = occupy(three, "nobody", "--nodes=2")
    three.kill("n2")
    for door, node in ((first, "n1"), (second, "n2")):
        is_in, said = door.enters("nobody", "grep ^0:: /proc/self/cgroup; echo job $SLURM_JOB_ID")
        assert is_in and f"job {job_id}\n" in said
        assert re.search(rf"/lattice-{node}-\w+-{job_id}\.1\n", said)
    assert NO_JOB in third.refusal("nobody")
    assert NO_JOB in first.refusal("daemon")
    assert NO_JOB in first.refusal("daemon", stages="open_session")

    three.up()
    with second.start("nobody", f"touch {three.work}/inside; exec sleep 1000") as login:
        wait_until((three.work / "inside").exists)
        three.run("cancel", job_id)
        assert login.wait(DEADLINE_SECONDS) == -signal.SIGKILL
    three.finish(job_id)
    assert NO_JOB in second.refusal("nobody")


@needs_loop
def test_a_login_sees_the_mounts_that_hide_nothing_of_the_node(three, module):
    for node, mount, is_seen in [
        ("n1", "/user-environment", True),
        ("n2", three.work / "m", False),
    ]:
        job_id = occupy(three, "nobody", "--uenv", uenv(three.work, node, str(mount)))
        three.on_socket(**as_user("nobody")).run("attach", job_id, "--command=true")
        command = f"ls {mount}/bin; grep NoNewPrivs /proc/self/status"
        is_in, said = Door(three, module, node).enters("nobody", command)
        assert is_in and (f"{node}\nNoNewPrivs:\t1" in said) == is_seen


def test_only_root_and_admins_get_past_a_fault(three, module):
    occupy(three, "nobody")
    for options in ("spool_dir=/no/such/spool", "spol_dir=/tmp"):
        door = Door(three, module, options=f"admin_group=daemon {options}")
        door.refusal("nobody")
        for user in ("root", "daemon"):
            is_in, said = door.enters(user, "cat /proc/self/cgroup")
            assert is_in and Path("/proc/self/cgroup").read_text() in said
    Door(three, module).refusal("no-such-user")


def test_a_login_has_the_jobs_limits(three, module):
    if three.node("n1")["attributes"].get("unenforced"):
        pytest.skip("the agent cannot enforce every limit here")
    job_id = occupy(three, "nobody", "--nodelist=n1", "--mem=512M", "--memory-policy=interleave")
    is_in, said = Door(three, module).enters("nobody", "cat /proc/self/cgroup /proc/self/numa_maps")
    assert is_in and " interleave:" in said
    assert all(line.endswith(f"-{job_id}.1") for line in re.findall(r"\d+:(?:memory)?:/.*", said))


def test_a_job_without_a_cgroup_takes_no_login(three, module):
    job_id = occupy(three.up(settings={"cgroup": "off"}), "nobody")
    assert f"job {job_id}: the job has no cgroup" in Door(three, module).refusal("nobody")


def test_a_real_sshd_puts_a_login_into_the_job(three, module):
    sshd = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")
    if not sshd or not shutil.which("ssh"):
        pytest.skip("needs OpenSSH's server and client")
    work, door, user = three.work, Door(three, module), pwd.getpwnam("nobody")
    for key in ("host", "user"):
        assert three.execute("ssh-keygen", "-q", "-ted25519", "-N", "", "-f", key).returncode == 0
    (door.pam_d / "sshd").write_text(door.stack)
    three.write(
        "passwd",
        "root:x:0:0::/:/bin/sh\nsshd:x:1:1::/:/bin/false\n"
        f"nobody:x:{user.pw_uid}:{user.pw_gid}::/:/bin/sh\n",
    )
    three.write(
        "sshd_config",
        f"HostKey {work}/host\nAuthorizedKeysFile {work}/user.pub\nUsePAM yes\nStrictModes no\n",
    )
    (work / "user.pub").chmod(0o644)
    serve = (
        f"mount -n --bind {work}/passwd /etc/passwd && mount -n -t tmpfs -o mode=755 run /run && "
        f"mkdir /run/sshd && {door.enter} {sshd} -i -f {work}/sshd_config"
    )
    ssh = ["ssh", "-F/dev/null", "-iuser", "-oStrictHostKeyChecking=no", "-oBatchMode=yes"]
    ssh += [
        "-oUserKnownHostsFile=/dev/null",
        f"-oProxyCommand=unshare -m sh -c {shlex.quote(serve)}",
    ]

    refused = three.execute(*ssh, "nobody@n1", "true")
    assert refused.returncode == 255 and NO_JOB in refused.stderr
    job_id = occupy(three, "nobody")
    with three.start(*ssh, "nobody@n1", "grep ^0:: /proc/self/cgroup; sleep 1000") as login:
        assert login.stdout.readline().endswith(f"-{job_id}.1\n")
        three.run("cancel", job_id)
        assert login.wait(DEADLINE_SECONDS) == 255
