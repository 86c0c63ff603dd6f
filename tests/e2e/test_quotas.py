"""Limits, shares and budgets: of tenants, of users and of the whole cluster."""

import time

from harness import as_user, holders, needs_root


def tenant(cluster, name):
    return cluster.json("admin", "tenant", "show", name)


def test_why_names_the_quota_and_the_jobs_that_use_it(four):
    four.admin("tenant create --name=physics --max-nodes=2")
    ours = four.occupy("-t", "physics", "--nodes=2", "--walltime=1h")
    four.occupy()
    held_back = four.submit_sh("true", "-t", "physics")
    why = four.why(held_back, "quota")
    assert holders(why) == [ours]
    assert "2 of its 2 nodes" in why["message"]
    assert abs(why["expected_start_time_ms"] - four.job(ours)["start_time_ms"] - 3600_000) < 60_000
    assert "quota" in four.run("why", held_back)
    assert "2/2" in four.admin("tenant list")

    four.admin("tenant set-quota --name=physics --max-nodes=none --max-concurrent-allocations=1")
    assert "job" in four.why(held_back, "quota")["message"]
    four.admin("tenant update physics --max-concurrent-allocations 2")
    four.run("wait", held_back)


def test_an_update_leaves_what_it_does_not_name(one):
    one.admin("tenant create ml --fair-share-target 0.25 --burst-allowance 1.5 --max-gpus 8")
    one.admin("tenant update ml --gpu-hours-budget 1e5 --node-hours-budget 50 --max-queued-jobs 9")
    found = tenant(one, "ml")
    kept = {"fair_share_target": 0.25, "burst_allowance": 1.5, "gpu_hours_budget": 100000}
    assert found.items() >= kept.items()
    assert (found["user_limits"]["max_gpus"], found["user_limits"]["max_queued_jobs"]) == (8, 9)
    for bad in ["--fair-share-target=15", "--max-nodes=-1", "--gpu-hours-budget=much", "-q"]:
        one.refused("admin", "tenant", "update", "ml", bad)
    assert one.rest("GET", "/v1/tenants/ml") == (200, found)


def test_a_users_own_limits_stand_in_for_the_tenants(four):
    me = four.json("whoami")["name"]
    four.admin("tenant update default --max-running-jobs 1 --max-queued-jobs 2 --max-gpus 4")
    four.refused("submit", "--gpus=8", "--", "true")
    first = four.occupy("--gpus=4")
    plain, with_gpu = four.queue(), four.queue("--gpus=1")
    assert holders(four.why(plain, "user_limit")) == [first]
    assert "2" in four.refused("submit", "--", "true")

    four.admin(f"user set {me} --max-running-jobs 3")
    four.wait_for(plain, state="Running")
    assert "GPU" in four.why(with_gpu, "user_limit")["message"]
    (user,) = four.json("admin", "user", "list")
    assert (user["running_jobs"], user["queued_jobs"], user["gpus"]) == (2, 1, 4)
    four.refused("submit", "--array=1-2", "--", "true")

    path = f"/v1/tenants/default/users/{me}"
    assert four.rest("PUT", path, {"limits": {"max_gpus": 0}})[0] == 200
    four.wait_for(with_gpu, state="Running")
    four.admin(f"user set {me} --reset")
    assert four.rest("GET", "/v1/users")[1]["users"][0]["limits"]["max_running_jobs"] == 1


def test_the_tenant_that_has_used_less_than_its_share_goes_first(one):
    for name in ("busy", "idle"):
        one.admin(f"tenant create {name} --fair-share-target 0.5")
    one.output_of("sleep 0.1", "-t", "busy")
    assert [tenant(one, name)["fair_share_used"] for name in ("busy", "idle")] == [1, 0]
    one.kill("server-1")
    assert one.up().order_of({name: ["-t", name] for name in ("busy", "idle")}) == ["idle", "busy"]


@needs_root
def test_within_a_tenant_the_user_who_has_used_less_goes_first(one):
    other = one.on_socket(**as_user("nobody"))
    one.output_of("sleep 0.1")
    one.run("node", "drain", "n1")
    mine, theirs = one.submit_sh("true"), other.submit_sh("true")
    assert [user["name"] for user in other.json("admin", "user", "list")] == ["nobody"]
    other.refused("admin", "user", "set", "nobody", "--share=9")
    one.run("node", "undrain", "n1")
    assert one.finish(mine)["start_time_ms"] >= one.finish(theirs)["end_time_ms"]


def test_a_tenant_holds_no_more_than_its_burst_allowance(four):
    four.admin("tenant create small --fair-share-target 0.25 --burst-allowance 2")
    running = [four.occupy("-t", "small") for _ in range(2)]
    third = four.queue("-t", "small")
    assert holders(four.why(third, "burst")) == running
    four.admin("tenant update small --burst-allowance 3")
    four.wait_for(third, state="Running")


def test_a_spent_budget_sends_a_tenants_jobs_to_the_back_but_runs_them(new_cluster):
    cluster = new_cluster.up("--nodes=1", "--gpus=4")
    for name in ("node", "gpu"):
        cluster.admin(f"tenant create {name} --{name}-hours-budget 0.00001")
        cluster.output_of("sleep 0.1", "-t", name)
        assert tenant(cluster, name)[f"{name}_hours_used"] > 0.00001
        jobs = {"spent": ["-t", name, "--priority=4"], "other": []}
        assert cluster.order_of(jobs) == ["other", "spent"]


def test_the_power_budget_bounds_the_busy_nodes(new_cluster):
    cluster = new_cluster.up("--nodes=3", settings={"power_watts": 400})
    cluster.run("node", "update", "n3", "--power=700")
    cluster.admin("config set scheduling.power_budget_watts=1000")
    cluster.refused("submit", "--nodes=3", "--", "true")
    first = cluster.occupy("--nodelist=n3")
    second = cluster.queue()
    why = cluster.why(second, "power")
    assert holders(why) == [first] and "1000" in why["message"]
    cluster.admin("config set scheduling.power_budget_watts=1100")
    cluster.wait_for(second, state="Running")


def test_the_bandwidth_budget_bounds_the_running_jobs(cluster):
    assert "at most" in cluster.refused("submit", "--storage-bandwidth=9T", "--", "true")
    cluster.admin("config set scheduling.storage_bandwidth_budget=10G")
    cluster.refused("submit", "--storage-bandwidth=11G", "--", "true")
    first = cluster.occupy("--storage-bandwidth=6G")
    assert cluster.placed("--storage-bandwidth=4G") == ["n2"]
    second = cluster.submit_sh("true", "--storage-bandwidth=5G")
    assert holders(cluster.why(second, "storage_bandwidth")) == [first]
    cluster.run("cancel", first)
    cluster.run("wait", second)


def test_a_flexible_job_begins_when_energy_is_cheapest(one):
    cheap_from = (int(time.time()) // 3600 + 3) * 3600
    hour = time.gmtime(cheap_from).tm_hour
    prices = ",".join(f"{each:02}:00={0.1 if each == hour else 0.3}" for each in range(24))
    one.admin(f"config set scheduling.energy_prices={prices}")
    patient = one.submit_sh("true", "--flexible=6h")
    assert one.why(patient, "begin_time")["expected_start_time_ms"] == cheap_from * 1000
    assert one.placed("--flexible=30m") == ["n1"]


def test_a_value_that_the_scheduler_could_not_take_is_refused(one):
    assert "burst" in one.refused("admin", "tenant", "update", "default", "--burst-allowance=1e10")
    assert "at most" in one.refused("node", "set", "n1", "--power=2000000000")
    one.admin("tenant update default --node-hours-budget=1e-300 --burst-allowance=1000")
    one.admin("user set nobody --share=1000000")
    largest = 2**63 - 1
    for key in ["power_budget_watts", "storage_bandwidth_budget"]:
        one.attempt("admin", "config", "set", f"scheduling.{key}={largest}")
    for key in ["scheduling.reference_wait", "scheduling.fair_share_half_life"]:
        one.attempt("admin", "config", "set", f"{key}=100000000d")
    assert [one.output_of("echo alive") for _ in range(2)] == ["alive\n"] * 2
