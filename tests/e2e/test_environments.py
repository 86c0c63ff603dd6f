"""uenvs, scratch space, and the site's prologue and epilogue, on a cluster."""

import json
import os
import pwd
import re
import signal
from pathlib import Path

import mpis
import pytest
from harness import as_user, is_alive, until_exists, wait_until
from registry import Registry, squashfs

needs_loop = pytest.mark.skipif(
    not os.access("/dev/loop-control", os.W_OK), reason="mounting an image needs root"
)


def uenv(directory, name, mount, files=None):
    def view(greeting):
        path = [{"op": "prepend", "value": [f"{mount}/bin"]}]
        return {"env": {"values": {"scalar": {name.upper(): greeting}, "list": {"PATH": path}}}}

    meta = {"name": name, "mount": mount, "views": {"default": view("hi"), "loud": view("HI")}}
    own = {"meta/env.json": json.dumps(meta), f"bin/{name}": f"#!/bin/sh\necho ${name.upper()}\n"}
    image = squashfs(directory / f"{name}.squashfs", own | (files or {}))
    image.chmod(0o644)
    return image


def loops_under(directory):
    found = []
    for each in Path("/sys/block").glob("loop*/loop/backing_file"):
        try:
            found.append(each.read_text())
        except OSError:
            continue
    return [path for path in found if path.startswith(str(directory))]


def script(cluster, name, text):
    path = cluster.work / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\ncd {cluster.work}\n{text}\n")
    path.chmod(0o755)
    return path


def failure_of(shell, *words):
    job = shell.finish(shell.submit_sh("true", *words))
    assert job["state"] == "Failed"
    return job["message"]


@needs_loop
def test_scripts_ranks_and_terminals_run_in_a_uenv_and_nothing_stays_mounted(cluster):
    built = {
        f"bin/run-{mpi}": f"#!/bin/sh\nexec {mpis.build(mpi, cluster.work)}\n"
        for mpi in mpis.DEBIAN
    }
    image = uenv(cluster.work, "app", "/user-environment", built)
    tools = uenv(cluster.work, "tool", "/user-tools")
    other = uenv(cluster.work, "other", "/user-environment")
    user = cluster.on_socket(**as_user("nobody"))
    output = user.output_of(
        "set -e; app; tool; echo $UENV_VIEW; echo $UENV_MOUNT_LIST; lattice launch -N2 app;"
        "APP=mine lattice launch -N1 app; grep NoNewPrivs /proc/self/status;"
        "grep -c ' /user-environment ro,nosuid,nodev.* squashfs ' /proc/self/mountinfo;"
        f"lattice launch -N2 --uenv {other} sh -c 'other; ls /user-environment/bin'",
        *["-N2", "--uenv", image, "--view=loud", "--tools-uenv", tools],
    )
    assert output.splitlines()[:9] == [
        *["HI", "hi", "/user-tools:tool:default,/user-environment:app:loud"],
        f"{image}:/user-environment,{tools}:/user-tools",
        *["HI", "HI", "mine", "NoNewPrivs:\t1", "1"],
    ]
    assert sorted(output.splitlines()[9:]) == ["hi", "hi", "other", "other"]

    for mpi in mpis.DEBIAN:
        words = ["-N2", "--uenv", image, f"run-{mpi}"]
        ranks = re.findall(r"^rank .*", cluster.run("launch", *words), re.MULTILINE)
        assert sorted(ranks) == mpis.expected_lines(mpi, [0, 1])

    job = user.submit_sh("echo $PPID; exec sleep 1000", "--uenv", image, "--no-requeue")
    supervisor = int(user.wait_for_output(job, "\n"))
    assert "hi" in user.run("attach", job, "--command=app")
    assert loops_under(cluster.work)
    assert "user-environment" not in Path("/proc/self/mountinfo").read_text()
    os.kill(supervisor, signal.SIGKILL)
    user.finish(job)
    wait_until(lambda: not loops_under(cluster.work))
    wait_until(lambda: not list(cluster.dir.glob("**/scratch/*")))
    assert not os.path.lexists("/user-environment")


@needs_loop
def test_a_job_and_a_step_run_in_images_from_a_registry(new_cluster, tmp_path):
    with Registry(tmp_path) as registry:
        registry.push_uenv("app/1:v1", uenv(tmp_path, "app", "/user-environment"))
        beside = {"views": {"default": {"env": {"values": {"scalar": {"OTHER": "beside"}}}}}}
        registry.push_uenv("other/1:v1", uenv(tmp_path, "other", "/user-environment"), beside)
        cluster = new_cluster.up("--nodes", 2, settings=registry.settings())
        command = "app; lattice launch -N2 --uenv other/1:v1 other"
        output = cluster.on_socket(**as_user("nobody")).output_of(command, "-N2", "--uenv=app/1:v1")
    assert output.split() == ["hi", "beside", "beside"]
    wait_until(lambda: not loops_under(cluster.work))


@needs_loop
def test_an_image_that_cannot_be_used_says_why(one):
    user = one.on_socket(**as_user("nobody"))
    image = uenv(one.work, "app", "/user-environment")
    assert "the views are default, loud" in failure_of(user, "--uenv", image, "--view=quiet")
    assert "system's own files" in failure_of(user, "--uenv", uenv(one.work, "bad", "/etc/x"))
    cut = one.work / one.write("cut.squashfs", image.read_bytes()[:100])
    cut.chmod(0o644)
    assert "is damaged" in failure_of(user, "--uenv", cut)
    os.mkfifo(one.work / "pipe", 0o644)
    assert "not a SquashFS image" in failure_of(user, "--uenv", one.work / "pipe")
    (one.work / "meta").mkdir()
    os.chown(one.work / one.write("meta/env.json", "{}"), 1234, -1)
    assert "neither yours, root's nor its owner's" in failure_of(user, "--uenv", image)
    image.chmod(0o600)
    assert "Permission denied" in failure_of(user, "--uenv", image)
    os.chown(image, pwd.getpwnam("nobody").pw_uid, -1)
    assert "uenv.user_files" in failure_of(user, "--uenv", image)
    wait_until(lambda: not loops_under(one.work))


@needs_loop
def test_scratch_space_is_private_limited_and_removed_without_following_links(new_cluster):
    disk = new_cluster.work / "disk"
    (disk / "n1/7.1/left").mkdir(parents=True)
    cluster = new_cluster.up(
        "--nodes", 1, settings={"scratch.dir": disk, "scratch.as_tmpdir": "true"}
    )
    user = cluster.on_socket(**as_user("nobody"))
    kept = cluster.work / cluster.write("kept", "kept")
    dig = 'import os\nfor _ in range(1500): os.mkdir("deep"); os.chdir("deep")'
    litter = (
        f"cd $TMPDIR; stat -c '%a %U' .; ln -s {cluster.work} link;"
        f"mkdir -p ro/ro; chmod 0 ro/ro ro; /usr/bin/python3 -Sc '{dig}'"
    )
    assert user.output_of(litter) == "700 nobody\n"
    fill = "cd $LATTICE_SCRATCH_DIR; head -c 3M /dev/zero >a; echo ok; ! head -c 6M /dev/zero >b"
    assert re.match("ok\n.*No space left", user.output_of(fill, "--scratch=8M"))
    wait_until(lambda: not list(disk.glob("n1/*")) and not loops_under(disk))
    assert kept.exists()


def test_no_script_starts_before_every_prologue_and_a_restart_repeats_none(new_cluster):
    cluster = new_cluster
    hold = f"[ $LATTICE_NODE = n1 ] || {until_exists('go')}"
    script(cluster, "pro/1", "echo said ${SECRET-nothing}; echo $LATTICE_NODE >>began")
    script(cluster, "pro/2", f"{hold}; echo prologue >>order")
    script(cluster, "pro/2~", "exit 1")
    epilogue = script(cluster, "epi", "echo epilogue >>order; echo -n $LATTICE_EXIT_CODE >>code")
    settings = {"prologue.scripts": cluster.work / "pro", "epilogue.scripts": epilogue}
    cluster.up("--nodes", 2, settings=settings)
    job = cluster.submit_sh("echo job >>order; exit 3", "-N2", env={"SECRET": "x"})
    wait_until((cluster.work / "began").exists)
    cluster.kill("n2")
    cluster.up()
    cluster.write("go", "")
    assert cluster.finish(job)["exit_code"] == 3
    wait_until(lambda: cluster.read("order").count("epilogue") == 2)
    assert cluster.read("order").split() == ["prologue"] * 2 + ["job"] + ["epilogue"] * 2
    assert sorted(cluster.read("began").split()) == ["n1", "n2"]
    wait_until(lambda: cluster.read("code") == "3")
    assert f"pro/1 of job {job}: said nothing" in (cluster.dir / "n1.log").read_text()


def test_a_job_moves_from_a_failed_prologue_and_outlives_a_failed_epilogue(new_cluster):
    cluster = new_cluster
    prologue = script(cluster, "pro", "! mkdir first")
    epilogue = script(cluster, "epi", "[ $LATTICE_ATTEMPT = 1 ]")
    cluster.up("--nodes", 2, settings={"prologue.scripts": prologue, "epilogue.scripts": epilogue})
    job = cluster.finish(cluster.submit_sh("true"))
    assert (job["state"], job["nodes"]) == ("Completed", ["n2"])
    wait_until(lambda: "epi exited with 1" in cluster.run("nodes", "n2"))


def test_a_cancelled_job_takes_its_prologue_with_it(new_cluster):
    prologue = script(new_cluster, "pro", "echo $$ >pid.new; mv pid.new pid; exec sleep 1000")
    cluster = new_cluster.up("--nodes", 1, settings={"prologue.scripts": prologue})
    job = cluster.queue()
    wait_until((cluster.work / "pid").exists)
    cluster.run("cancel", job)
    wait_until(lambda: not is_alive(int(cluster.read("pid"))))
