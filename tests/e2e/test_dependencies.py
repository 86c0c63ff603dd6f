"""Jobs that wait for other jobs."""

from harness import as_user, holders, needs_root, until_exists
from restarts import both_ways, restart, restart_settings

RAN, SKIPPED = ("Completed", 1), ("Cancelled", 0)


def outcome(shell, job_id):
    job = shell.finish(job_id)
    assert job["attempt"] or job["reason"] == "dependency_failed"
    return job["state"], job["attempt"]


def after(shell, dependencies, *words):
    return shell.submit_sh("true", f"--depends-on={dependencies}", *words)


def gated(shell, gate, *words, code=0):
    return shell.submit_sh(f"{until_exists(gate)}; exit {code}", *words)


def assert_waits(shell, job_id, *others):
    why = shell.json("why", job_id)
    assert (why["state"], why["reason"]) == ("Pending", "dependency")
    assert holders(why) == sorted(others)


def test_success_failure_and_any_follow_how_a_job_ends(cluster):
    ends = {
        "completes": gated(cluster, "go"),
        "fails": gated(cluster, "go", code=3),
        "is cancelled": cluster.submit_sh("true", "--hold"),
    }
    ends["is skipped"] = after(cluster, ends["fails"])
    dependents = {
        end: [after(cluster, f"{job}:{condition}") for condition in ("success", "failure", "any")]
        for end, job in ends.items()
    }
    for end, job in ends.items():
        assert_waits(cluster, dependents[end][2], job)
    cluster.write("go", "")
    cluster.run("cancel", ends["is cancelled"])
    assert {end: [outcome(cluster, job) for job in jobs] for end, jobs in dependents.items()} == {
        "completes": [RAN, SKIPPED, RAN],
        "fails": [SKIPPED, RAN, RAN],
        "is cancelled": [SKIPPED, RAN, RAN],
        "is skipped": [SKIPPED, SKIPPED, RAN],
    }
    result = cluster.attempt("wait", ends["is skipped"])
    assert result.returncode == 1 and f"job {ends['fails']}" in result.stderr


def test_slurms_lists_need_all_or_with_a_question_mark_one(cluster):
    good, held = cluster.submit_sh("true", "--wait"), gated(cluster, "go", "--hold", code=1)
    lists = [f"afterok:{good}:{held}", f"afterok:{held}?afterok:{good}", f"after:{held}"]
    both, either, started = (
        cluster.submit(cluster.write("job.sh", f"#!/bin/sh\n#SBATCH -d {each}\ntrue\n"))
        for each in lists
    )
    assert outcome(cluster, either) == RAN
    assert_waits(cluster, both, held)
    assert_waits(cluster, started, held)
    explained = [line.split() for line in cluster.run("why", both).splitlines()]
    assert [str(good), "success", "Met"] in explained
    assert [str(held), "success", "Waiting"] in explained

    cluster.run("release", held)
    assert outcome(cluster, started) == RAN
    assert cluster.job(held)["state"] == "Running"
    cluster.write("go", "")
    assert outcome(cluster, both) == SKIPPED


def test_an_arrays_id_means_all_of_its_tasks(cluster):
    array = cluster.submit_sh(f"[ $INDEX = 0 ] && exit 1; {until_exists('go')}", "--array=0-1")
    on_success, on_failure = after(cluster, array), after(cluster, f"{array}:failure")
    on_task = after(cluster, f"{array}_1:success")
    assert outcome(cluster, after(cluster, f"{array}_0:failure")) == RAN
    assert_waits(cluster, on_failure, array + 1)
    cluster.write("go", "")
    assert [outcome(cluster, job) for job in (on_success, on_failure, on_task)] == [
        SKIPPED,
        RAN,
        RAN,
    ]


def test_corresponding_pairs_tasks_by_their_index(cluster):
    command = f"case $INDEX in 1) exit 1;; 2) {until_exists('go')};; esac"
    first = cluster.submit_sh(command, "--array=0-2")
    second = after(cluster, f"{first}:corresponding", "--array=1-3,0")
    assert [outcome(cluster, f"{second}_{index}") for index in (0, 1, 3)] == [RAN, SKIPPED, RAN]
    assert_waits(cluster, f"{second}_2", first + 2)
    cluster.write("go", "")
    assert outcome(cluster, f"{second}_2") == RAN


def test_a_mutex_lets_one_job_run_at_a_time_in_order(new_cluster):
    cluster = new_cluster.up("--nodes", 3)
    first = gated(cluster, "first", "--name=load", "--depends-on=db:mutex", code=1)
    namesake = after(cluster, "mutex", "--name=load")
    second = gated(cluster, "second", "--name=query", "--depends-on=db:mutex")
    third = after(cluster, "db:mutex", "--name=report")
    assert outcome(cluster, cluster.submit_sh("true", "-J", "other", "-d", "singleton")) == RAN
    assert_waits(cluster, namesake, first)
    assert_waits(cluster, second, first)
    cluster.write("first", "")
    assert outcome(cluster, namesake) == RAN
    cluster.wait_for(second, state="Running")
    assert_waits(cluster, third, second)
    cluster.write("second", "")
    assert outcome(cluster, third) == RAN


def test_jobs_that_have_left_the_live_state_can_be_depended_on(new_cluster):
    cluster = new_cluster.up("--nodes", 2, settings=restart_settings(True))
    good, bad = cluster.submit_sh("true"), cluster.submit_sh("false")
    array = cluster.submit_sh("exit $INDEX", "--array=0-1")
    cluster.attempt("wait", good, bad, array)
    restart(cluster, True)
    expected = {
        f"{good}:success": RAN,
        f"{good}:failure": SKIPPED,
        f"{bad}:success": SKIPPED,
        f"{bad}:failure": RAN,
        f"{array}:success": SKIPPED,
        f"{array}:failure": RAN,
        f"{array}_0:success": RAN,
    }
    assert {each: outcome(cluster, after(cluster, each)) for each in expected} == expected
    words = ["--array=0-2", f"--depends-on={array}:corresponding", "--", "true"]
    assert "too long ago to be matched task by task" in cluster.refused("submit", *words)
    assert "999" in cluster.refused("submit", "--depends-on=999", "--", "true")


@needs_root
def test_one_may_depend_only_on_jobs_that_one_may_see(cluster):
    hidden = cluster.submit_sh("true", "--hold", "--name=db")
    other = cluster.on_socket(**as_user("nobody"))
    assert "another user" in other.refused("submit", f"--depends-on={hidden}", "--", "true")
    assert outcome(other, after(other, "mutex", "--name=db")) == RAN


@both_ways
def test_dependencies_and_throttles_outlast_a_restart(new_cluster, from_snapshot):
    cluster = new_cluster.up("--nodes", 3, settings=restart_settings(from_snapshot))
    array = cluster.submit_sh(f"[ $INDEX = 0 ] || {until_exists('go')}", "--array=0-3%1", "-J", "a")
    cluster.wait_for(f"{array}_1", state="Running")
    dependents = [after(cluster, each) for each in (array, f"{array}:failure")]
    dependents.append(after(cluster, "mutex", "--name=a"))
    restart(cluster, from_snapshot)
    assert [job["reason"] for job in cluster.json("status", array, *dependents)[2:]] == [
        *["array_throttle"] * 2,
        *["dependency"] * 3,
    ]
    cluster.write("go", "")
    assert [outcome(cluster, job) for job in dependents] == [RAN, SKIPPED, RAN]
    assert [task["attempt"] for task in cluster.json("status", array)] == [1] * 4


def test_dependencies_through_rest(cluster):
    held = cluster.submit_sh("true", "--hold")
    job = {"entrypoint": "true", "working_dir": str(cluster.work)}
    job["depends_on"] = [{"ref": held, "condition": "any"}]
    job_id = cluster.rest("POST", "/v1/allocations", job)[1]["id"]
    why = cluster.rest("GET", f"/v1/allocations/{job_id}/why")[1]
    assert (why["reason"], why["holders"][0]["id"]) == ("dependency", held)
    cluster.run("cancel", held)
    assert outcome(cluster, job_id) == RAN
    job["depends_on"] = [{"ref": "train"}]
    assert cluster.rest("POST", "/v1/allocations", job)[0] == 400
