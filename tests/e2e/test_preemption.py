"""Jobs that are stopped for others: by class, and to take back borrowed nodes."""

import pytest
from harness import holders, is_alive, until_exists

# It and its child outlast SIGTERM, so a test chooses how long the preemption takes.
STUBBORN = f"trap '' TERM; ({until_exists('go')}) & echo $$ $! run $LATTICE_ATTEMPT; wait"


def start_stubborn(cluster, *words):
    job_id = cluster.submit_sh(STUBBORN, *words)
    return job_id, cluster.wait_for_output(job_id, "run 1").split()[:2]


def test_the_freed_nodes_go_to_the_job_that_they_were_freed_for(cluster):
    quick = cluster.occupy("--priority=1")
    slow, pids = start_stubborn(cluster, "--priority=1")
    urgent = cluster.queue("--nodes=2", "--priority=7")
    assert cluster.wait_for(quick, state="Suspended")["preemptions"] == 1
    filler = cluster.submit_sh("true", "--walltime=10s", "--priority=6")

    assert holders(cluster.why(urgent, "preempting")) == [slow]
    assert f"preempted for job {urgent}" in cluster.why(slow, "stopping")["message"]
    cluster.kill("server-1")
    assert holders(cluster.up().why(urgent, "preempting")) == [slow]
    assert all(map(is_alive, pids))

    cluster.write("go", "")
    assert cluster.wait_for(urgent, state="Running")["nodes"] == ["n1", "n2"]
    assert not any(map(is_alive, pids))
    assert cluster.job(filler)["attempt"] == 0
    assert holders(cluster.why(filler, "resources")) == [urgent]
    assert cluster.job(slow)["state"] == "Suspended"

    cluster.run("cancel", urgent)
    assert cluster.finish(slow).items() >= {"state": "Completed", "attempt": 2}.items()
    assert "run 1" in cluster.wait_for_output(slow, "run 2")
    cluster.wait_for(quick, state="Running", attempt=2)


def test_processes_that_ignore_sigterm_are_killed_before_the_next_job_starts(new_cluster):
    cluster = new_cluster.up("--nodes", 1, settings={"kill_grace": "100ms"})
    victim, pids = start_stubborn(cluster, "--requeue=never")
    look = "; ".join(f"[ -e /proc/{pid} ] || echo gone" for pid in pids)
    assert cluster.output_of(look, "--priority=6") == "gone\ngone\n"
    assert cluster.job(victim).items() >= {"state": "Failed", "reason": "preempted"}.items()


def test_preemptions_do_not_count_as_requeues_and_keep_the_jobs_place(one):
    victim = one.occupy("--max-requeues=1")
    later = one.queue()
    for attempt in (2, 3, 4):
        one.placed("--qos=high")
        one.wait_for(victim, state="Running", attempt=attempt)
    assert (one.job(victim)["preemptions"], one.job(later)["attempt"]) == (3, 0)


@pytest.mark.parametrize(
    ("words", "setting"),
    [
        (["--priority=7"], None),
        (["--no-preempt"], None),
        (["--walltime=4m"], None),
        ([], "vcluster update default --no-preempt"),
    ],
)
def test_some_jobs_are_spared(one, words, setting):
    if setting:
        one.admin(setting)
    running = one.occupy(*words)
    assert holders(one.why(one.queue("--priority=7"), "resources")) == [running]
    assert one.job(running).items() >= {"state": "Running", "reason": "", "attempt": 1}.items()


def test_no_more_victims_are_taken_than_is_set(cluster):
    cluster.admin("config set preemption.max_victims=1")
    victims = [cluster.occupy() for _ in range(2)]
    wide = cluster.queue("--nodes=2", "--priority=9")
    assert holders(cluster.why(wide, "resources")) == victims
    cluster.admin("config unset preemption.max_victims")
    cluster.wait_for(wide, state="Running")
    assert {job["state"] for job in cluster.json("status", *victims)} == {"Suspended"}


def test_idle_home_nodes_are_borrowed_and_then_reclaimed(four):
    four.admin("vcluster create physics --nodes n[1-2]")
    four.admin("vcluster create training --nodes n[3-4]")
    assert four.placed("--vcluster=training", "--nodes=2") == ["n3", "n4"]
    borrower, pids = start_stubborn(four, "--vcluster=training", "--nodes=4", "--priority=9")
    assert four.job(borrower)["borrowed_nodes"] == ["n1", "n2"]
    assert four.node("n1").items() >= {"home_vcluster": "physics", "vcluster": "training"}.items()
    assert [node["id"] for node in four.json("nodes", "--vcluster=physics")] == ["n1", "n2"]
    loans = {
        each["name"]: (each["lent_nodes"], each["borrowed_nodes"])
        for each in four.json("vclusters")
    }
    assert loans == {"default": (0, 0), "physics": (2, 0), "training": (0, 2)}

    owner = four.queue("--vcluster=physics", "--nodes=2")
    (holder,) = four.why(owner, "preempting")["holders"]
    assert (holder["id"], holder["vcluster"]) == (borrower, "training")
    four.write("go", "")
    assert four.wait_for(owner, state="Running")["nodes"] == ["n1", "n2"]
    assert not any(map(is_alive, pids))

    # Its class does not reach into another vCluster's home.
    why = four.why(borrower, "resources")
    assert (why["state"], holders(why)) == ("Suspended", [owner])
    four.run("cancel", owner)
    assert four.finish(borrower).items() >= {"state": "Completed", "preemptions": 1}.items()


def test_lending_and_borrowing_can_be_turned_off(cluster):
    cluster.admin("vcluster create owner --nodes n1 --no-lend")
    cluster.refused("submit", "--nodes=2", "--", "true")
    cluster.admin("vcluster update owner --lend")
    assert cluster.placed("--nodes=2") == ["n1", "n2"]
    cluster.refused("submit", "--nodes=2", "--no-preempt", "--", "true")
    cluster.admin("vcluster update default --no-borrow")
    cluster.refused("submit", "--nodes=2", "--", "true")


def test_only_operators_may_ask_for_a_class_above_the_sites_limit(one):
    def tries(role, *words):
        token = one.run("token", "--role", role).strip()
        return one.attempt("submit", "--hold", *words, "--", "true", env={"LATTICE_TOKEN": token})

    assert "at most 9" in tries("user", "--priority=10").stderr
    assert tries("user", "--qos=urgent").returncode == 0
    one.admin("config", "set", "preemption.max_user_class=6")
    assert "at most 6" in tries("user", "--qos=urgent").stderr
    assert tries("operator", "--priority=10").returncode == 0


def test_a_low_qos_and_class_0_are_below_a_job_that_names_no_class(one):
    plain = one.occupy()
    waiting = [one.queue("--qos=low"), one.queue("--priority=0"), one.queue("--qos=normal")]
    classes = [one.job(job)["spec"]["lifecycle"]["preemption_class"] for job in [plain, *waiting]]
    assert classes == [5, 1, 0, 5]
    assert holders(one.why(waiting[2], "resources")) == [plain]
