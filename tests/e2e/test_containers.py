"""Jobs and steps in OCI images from a real registry, under real runtimes."""

import io
import os
import pwd
import re
import signal
import subprocess
import tarfile
import tempfile
from pathlib import Path

import mpis
import pytest
from harness import SOURCE, Cluster, as_user, is_alive, needs_root, until_exists, wait_until
from registry import Registry, busybox_layer, entry, folder, layer, link, need
from test_domains import tunnels  # noqa: F401
from test_environments import failure_of

pytestmark = needs_root
NOBODY = pwd.getpwnam("nobody")
MARK = "cat /etc/mark"


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    need("runc")
    with Registry(tmp_path_factory.mktemp("registry")) as started:
        base = started.base = busybox_layer()
        accounts = entry("etc/passwd", "app:x:1234:1234::/app:/bin/sh\n")
        started.app = started.push_image(
            "app:v1",
            [base, layer(entry("etc/mark", "app\n"), accounts, folder("app"), link("up", "/"))],
            Env=["PATH=/app:/bin", "WHOSE=image", "HOME=/app", "LD_PRELOAD=/app/none.so"],
            WorkingDir="/app",
        )
        odd = [link(name, "/bin") for name in ("tmp", "proc", ".lattice", "etc/passwd")]
        started.push_image("other:v1", [base, layer(entry("etc/mark", "other\n"), *odd)])
        system = [link(name, f"usr/{name}") for name in ("bin", "lib", "lib64")]
        started.push_image("bare:v1", [layer(entry("etc/mark", "bare\n"), *system)])
        yield started


def up(cluster, registry, nodes=1, more=None, **containers):
    """Gives a user who is not root."""
    settings = {f"containers.{key}": value for key, value in containers.items()}
    usual = {"images.default_registry": registry.host, "cache.min_free_space": "0"}
    cluster.up("--nodes", nodes, settings=registry.settings() | usual | settings | (more or {}))
    return cluster.on_socket(**as_user("nobody"))


def lines_of(shell, command, *words, **options):
    job = shell.finish(shell.submit_sh(command, *words, **options))
    output = shell.run("logs", job["id"])
    assert job["state"] == "Completed", (job["message"], output)
    # The image's LD_PRELOAD names no file, which only Lattice's own programs notice.
    return [line for line in output.splitlines() if "ld.so" not in line]


def script(cluster, name, text):
    path = cluster.work / cluster.write(name, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def cached_files(cluster):
    return {path: path.lstat().st_mtime_ns for path in cluster.dir.glob("**/cache/images/*/*/**/*")}


def test_a_job_runs_in_its_image_as_its_user_with_its_files(new_cluster, registry):
    user = up(new_cluster, registry, 2)
    work = new_cluster.work
    for name, mode in [("in", 0o777), ("secret", 0o700), ("secret/open", 0o777)]:
        (work / name).mkdir()
        (work / name).chmod(mode)
    (work / "in/file").write_text("given\n")
    checks = {
        MARK: "app",
        "id -un; grep -c app: /etc/passwd": "nobody\n1",
        "grep -cE '^Cap...:\t0+$|^NoNewPrivs:\t1' /proc/self/status": "6",
        "pwd; echo $WHOSE $KEPT $PATH": f"{work}\nimage job /app:/bin:/.lattice/bin",
        "touch /tmp/x $LATTICE_SCRATCH_DIR/x /rw/new; cat /ro/file /etc/given": "given\ngiven",
        "touch /x /ro/x 2>&1 | grep -c Read-only": "2",
        "grep -qw localhost /etc/hosts && ls /etc/resolv.conf": "/etc/resolv.conf",
        "cat /data/set/file; touch /data/set/x 2>&1 | grep -c Read-only": "given\n1",
        "lattice launch -N1 --image other:v1 cat /data/set/file": "given",
        "lattice launch -N1 ls /tmp/x": "/tmp/x",
        f"WHOSE=set lattice launch -N2 sh -c 'echo $WHOSE $({MARK})'": "set app\nset app",
        f"lattice launch -N1 --image other:v1 sh -c '{MARK}; ls $LATTICE_SCRATCH_DIR'": "other\nx",
        "lattice launch -N1 grep -cE '^Cap...:\t0+$' /proc/self/status": "5",
        "lattice launch -N1 sh -c 'cat /proc/$PPID/task/*/status | grep -c ^CapPrm.*[1-9]; :'": "0",
    }
    mounts = f"--container-mounts={work}/in:/ro:ro,{work}/in:/rw,{work}/in/file:/etc/given"
    words = ["-N2", "--image=app:v1", mounts, f"--data-mount={work}/in:/data/set:hot"]
    found = lines_of(user, "; ".join(checks), *words, env={"WHOSE": "job", "KEPT": "job"})
    assert found == "\n".join(checks.values()).splitlines()
    assert (work / "in/new").stat().st_uid == NOBODY.pw_uid

    report = 'while echo depth 7 >"$LATTICE_METRICS_FILE"; do sleep 1; done'
    policy = ["--max-nodes=1", "--scale-metric=depth", "--scale-target=9", "--scale-interval=100ms"]
    reactive = user.submit_sh(report, "--image=app:v1", "--reactive", *policy)
    wait_until(lambda: (user.job(reactive).get("scaling") or {}).get("value") == 7)
    user.run("cancel", reactive)

    before = cached_files(new_cluster)
    as_root = "grep -cE '^Cap...:\t0+$' /proc/self/status; echo >/bin/x; pwd"
    elsewhere = ["--chdir=/usr/share", f"--output-file={work}/as_root.out"]
    found = lines_of(new_cluster, as_root, "--image=app:v1", *elsewhere)
    assert "going to /app instead" in found[0] and "Read-only" in found[2]
    assert (found[1], found[3]) == ("5", "/app")
    assert before and cached_files(new_cluster) == before
    # It is root's, but a user wrote it.
    cached = next(path for path in before if path.name == "mark")
    assert "Permission denied" in failure_of(user, f"--uenv={cached}")

    for mount, why in {
        f"{work}/secret/open:/x": "Permission denied",
        f"{work}/missing:/x": "No such file",
        f"{work}/in:/up": "a link to the container's root",
        f"{work}/in/file:/app": "is a directory",
    }.items():
        assert why in failure_of(user, "--image=app:v1", f"--container-mounts={mount}")
    assert user.finish(user.submit_sh("exit 7", "--image=app:v1"))["exit_code"] == 7
    assert user.finish(user.submit("--image=app:v1", "--", "python3"))["exit_code"] == 127


def test_slurm_scripts_and_mpi_run_in_containers(new_cluster, registry, programs):
    user = up(new_cluster, registry, 2)
    text = f"#!/bin/sh\n#SBATCH -N2 -o out {{}}\ncat /etc/mark 2>/dev/null\nsrun {{}} {MARK}\n"
    for job_option, step_option, marks in [
        ("--container-image=other:v1", "", ["other"] * 3),
        ("", f"--container-image={registry.host}#app:v1", ["app"] * 2),
    ]:
        script_text = text.format(job_option, step_option)
        user.execute(programs / "slurm/sbatch", "--wait", stdin=script_text)
        assert user.read("out").split() == marks

    system = ",".join(f"{each}:{each}:ro" for each in ["/usr", "/etc/alternatives"])
    for mpi in mpis.DEBIAN:
        program = mpis.build(mpi, new_cluster.work)
        words = ["-N2", "-n4", "--image=bare:v1", f"--container-mounts={system}"]
        command = f"grep -q bare /etc/mark && exec {program}"
        output = user.run("launch", *words, "sh", "-c", command, env=mpis.ON_LOOPBACK)
        ranks = re.findall(r"^rank .*", output, re.MULTILINE)
        assert sorted(ranks) == mpis.expected_lines(mpi, [0, 0, 1, 1])


def test_a_container_takes_signals_and_terminals_and_outlives_its_agent(new_cluster, registry):
    cluster = new_cluster
    user = up(cluster, registry)
    save = 'echo saved >$LATTICE_CHECKPOINT_DIR/n; touch "$LATTICE_CHECKPOINT_DONE"'
    command = (
        f"trap '{save}' USR1; trap 'echo bye; exit' TERM; echo own >/tmp/own; echo $$ up;"
        f"cat $LATTICE_CHECKPOINT_DIR/n 2>/dev/null; {until_exists('go')};"
        f"lattice launch {MARK}; while :; do sleep 0.05; done"
    )
    job = user.submit_sh(command, "--image=other:v1", "--checkpoint=signal", "--priority=1")
    pid = int(user.wait_for_output(job, "up").split()[0])
    assert f"{job}.1" in Path(f"/proc/{pid}/cgroup").read_text()
    cluster.kill("n1")
    cluster.up()
    cluster.write("go", "")
    user.wait_for_output(job, "other")
    assert "own" in user.run("attach", job, "--command=cat /tmp/own")
    assert user.run("launch", "--alloc", job, "cat", stdin="piped") == "piped"
    assert "/dev/pts/" in user.run("launch", "--alloc", job, "--pty", "tty")
    cluster.submit_sh("true", "--priority=9")
    user.wait_for_output(job, "saved\n")
    user.run("cancel", job)
    user.finish(job)
    assert user.run("logs", job).endswith("bye\n")


def test_a_container_is_in_its_jobs_network_and_ends_at_its_limit(tunnels, new_site, registry):  # noqa: F811
    machine = new_site.add_host("machine")
    cluster = Cluster(new_site.env, new_site.work)
    start = cluster.start
    cluster.start = lambda *words, **options: start(*machine.enter, *words, **options)
    serve = [*machine.enter, "docker-registry", "serve", registry.directory / "config.yml"]
    copy = subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        connect = f": </dev/tcp/127.0.0.1/{registry.port}"
        wait_until(lambda: cluster.execute("bash", "-c", connect).returncode == 0)
        up(cluster, registry, 2)
        cluster.admin("config set network.enforce=true")
        name = "grep -o job-$LATTICE_ALLOC_ID /etc/hosts | head -1"
        look = f"sh -c 'echo $({MARK}; ls /sys/class/net; {name})'"
        command = f"{look}; lattice launch -N2 {look}; lattice launch -N1 --image=app:v1 {look}"
        found = lines_of(cluster, command, "-N2", "--image=other:v1")
        assert found == ["other eth0 lo job-1"] * 3 + ["app eth0 lo job-1"]
        job = cluster.finish(cluster.submit_sh("sleep 1000", "--image=other:v1", "--walltime=1s"))
        assert job["reason"] == "walltime_exceeded"
    finally:
        cluster.down()
        copy.kill()
        copy.wait()


def test_a_container_writes_output_to_a_staging_dir_under_run(new_cluster, registry, s3):
    with tempfile.TemporaryDirectory(dir="/run") as staging:
        os.chmod(staging, 0o711)
        up(new_cluster, registry, more=s3.settings | {"staging.dir": staging})
        new_cluster.env |= s3.env
        words = ["--image=other:v1", f"--data-output={s3.url('out')}"]
        lines_of(new_cluster, f"{MARK} >$LATTICE_OUTPUT_DIR/mark", *words)
    assert s3.get("out/mark") == b"other\n"


def processes_with(variable):
    found = []
    for each in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [each] * (variable.encode() in each.read_bytes())
        except OSError:
            continue
    return found


@pytest.mark.parametrize("runtime", ["runc", "podman"])
def test_a_sites_hooks_and_mounts_apply_and_nothing_stays(new_cluster, registry, runtime):
    need(runtime)
    cluster, work = new_cluster, new_cluster.work
    hook = script(
        cluster,
        "hook",
        f"""
        root=/proc/$(sed 's/.*"pid":\\([0-9]*\\).*/\\1/')/root/dev/shm/root
        echo "$1 $(cat $root/opt/site/mark)" >$root/etc/hooked
        (env; cat /proc/*/cmdline; find /dev/shm -name config.json -exec cat {{}} +) >{work}/seen
        ! [ -e {work}/fail ] || {{ echo no driver >&2; exit 1; }}
        ! [ -e {work}/hang ] || HANGS={work} exec sleep 1000
        """,
    )
    (work / "site").mkdir()
    cluster.write("site/mark", "site")
    settings = {"runtime": runtime, "hooks": hook, "mounts": f"{work}/site:/opt/site"}
    user = up(cluster, registry, **settings)
    # Only a sequence can have an item with blanks.
    file = cluster.dir / "agent.yaml"
    file.write_text(re.sub(f'"?{hook}"?', f"[{hook} word]", file.read_text()))
    cluster.kill("n1")
    cluster.up()
    words = ["--image=app:v1", "--no-requeue", "--name=chosen", "--container-mounts=/var:/chosen"]
    command = "cat /etc/hooked; touch /tmp/x /opt/site/x 2>&1; echo $PPID $$ up; exec sleep 1000"
    job = user.submit_sh(command, *words, env={"CHOSEN": "chosen"})
    wait_until(lambda: user.attempt("logs", job).stdout or "failed" in user.job(job)["message"])
    assert "failed" not in (message := user.job(job)["message"]), message
    hooked, refusal, pids = user.wait_for_output(job, "up").splitlines()
    assert hooked == "word site" and "/opt/site/x: Read-only" in refusal
    seen = (work / "seen").read_bytes()
    assert b"ociVersion" in seen and b"chosen" not in seen and b"LD_PRELOAD" not in seen
    supervisor, first = map(int, pids.split()[:2])
    os.kill(supervisor, signal.SIGKILL)
    user.finish(job)
    wait_until(lambda: not is_alive(first))

    cluster.write("hang", "")
    job = user.submit_sh("true", *words)
    (hanging,) = wait_until(lambda: processes_with(f"HANGS={work}"))
    pid = int(hanging.parent.name)
    while not Path(f"/proc/{pid}/comm").read_text().startswith("lattice-super"):
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not processes_with(f"HANGS={work}"))
    user.run("cancel", job)
    mounts = Path("/proc/self/mountinfo").read_text()
    assert str(work) not in mounts and "/dev/shm/root" not in mounts

    cluster.write("fail", "")
    job = user.submit_sh("true", *words)
    wait_until(lambda: f"{runtime} failed" in user.job(job)["message"])


def test_a_missing_runtime_is_named(new_cluster, registry):
    user = up(new_cluster, registry, program="/no/crun")
    job = user.submit_sh("true", "--image=app:v1")
    wait_until(lambda: "runtime /no/crun is not installed" in user.job(job)["message"])


def test_sarus_is_run_as_the_user_with_a_digest(new_cluster, registry):
    work = new_cluster.work
    if os.statvfs(work).f_flag & os.ST_NOSUID:
        pytest.skip("the stand-in for Sarus has to be setuid")
    root, program = work / "root", work / "sarus"
    with tarfile.open(fileobj=io.BytesIO(registry.base)) as archive:
        archive.extractall(root)
    for each in (root, root / "tmp"):
        os.chown(each, NOBODY.pw_uid, -1)
    (root / "etc/mark").write_text("sarus\n")
    defines = [f'-DROOT="{root}"', f'-DIMAGE="{registry.host}/app@{registry.app["digest"]}"']
    source = SOURCE / "tests/e2e/sarus_stand_in.c"
    subprocess.run(["cc", "-D_GNU_SOURCE", *defines, source, "-o", program], check=True)
    os.chown(program, 0, NOBODY.pw_gid)
    program.chmod(0o4750)
    user = up(new_cluster, registry, runtime="sarus", program=program)
    command = f"{MARK}; pwd; lattice launch {MARK}"
    assert lines_of(user, command, "--image=app:v1") == ["sarus", str(work), "sarus"]


def test_a_cluster_without_root_runs_containers(new_cluster, registry):
    new_cluster.user = as_user("nobody")
    if new_cluster.execute("unshare", "-Urmpf", "--mount-proc", "true").returncode:
        pytest.skip("needs user namespaces")
    up(new_cluster, registry)
    own = "lattice launch --image=app:v1 --container-mounts=/etc:/e ls /e/passwd"
    command = f"{MARK}; id -un; lattice launch {MARK}; {own}"
    assert lines_of(new_cluster, command, "--image=app:v1") == ["app", "nobody", "app", "/e/passwd"]
