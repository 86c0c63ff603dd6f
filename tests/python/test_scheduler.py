"""The scheduler with no daemon."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from lattice_sdk import (
    LatticeCorruptError,
    LatticeInvalidError,
    LatticeLimitError,
    LatticeNotFoundError,
    LatticeStateError,
)
from lattice_sdk._ffi import lib
from lattice_sdk.cost import Weights
from lattice_sdk.scheduler import (
    Advice,
    AdviceKind,
    Job,
    Limit,
    Match,
    Nodes,
    Preemption,
    PreemptionReason,
    Reservation,
    Scheduler,
    Tenant,
    VCluster,
    WaitReason,
)
from lattice_sdk.scheduler.decisions import WAIT_REASONS
from lattice_sdk.topology import Topology
from leaks import assert_no_leak

ALL = ("n1", "n2", "n3", "n4")


@pytest.fixture
def scheduler():
    with Scheduler() as scheduler:
        scheduler.set_nodes(Nodes("n[1-4]", cpus=8, gpus=4, memory="64G", power_watts=100))
        yield scheduler


def start(scheduler, *jobs, now=0):
    for job in jobs:
        scheduler.add_job(job)
    return {each.job_id: each.nodes for each in scheduler.step(now).placements}


def test_a_short_job_passes_a_reservation_and_a_long_one_is_told_why_not(scheduler):
    scheduler.set_vcluster(VCluster(policy="easy"))
    assert start(scheduler, Job(1, nodes=3, time_limit="2h")) == {1: ALL[:3]}
    assert not start(scheduler, Job(2, nodes=4, time_limit="1h"), Job(3, time_limit="5h"))
    assert scheduler.reservation(2) == Reservation(7200, ALL)
    assert scheduler.reservation(3) is None

    why = scheduler.explain(3)
    assert (why.reason, why.holders, why.expected_start_time) == ("priority", (2,), 3 * 3600)
    assert Advice(AdviceKind.TIME_LIMIT, timedelta(hours=2)) in why.advice
    assert "a time limit of at most 2:00:00" in str(why)
    assert ">priority</td>" in why._repr_html_()
    scheduler.update_job(3, time_limit="2h", priority_class=0, nice=0)
    assert start(scheduler) == {3: ("n4",)}


def test_a_victim_is_named_and_its_nodes_go_to_the_job_that_preempted(scheduler):
    scheduler.add_running_job(Job(1, nodes=4), "n[1-4]", start_time=0)
    scheduler.add_job(Job(2, priority_class=5))
    decisions = scheduler.step("1m")
    assert decisions.preemptions == [Preemption(1, 2, PreemptionReason.PRIORITY)]
    assert decisions.preemptions.to_pandas()["reason"].tolist() == ["priority"]
    assert scheduler.reason(2) is WaitReason.PREEMPTING
    scheduler.spare_job(1)
    scheduler.set_stopping(1, for_id=2)
    scheduler.requeue_job(1)
    assert [*start(scheduler, now="2m")] == [2]


def test_a_factor_of_ones_own_decides_the_order(scheduler):
    scheduler.set_vcluster(VCluster(weights=Weights.profile(own_2=0.5, energy=1)))
    scheduler.set_energy_price(0.25)
    assert start(scheduler, Job(1, nodes=4), Job(2, nodes=4, own_factors=[0, 0.8])) == {2: ALL}
    shares = scheduler.score(2).shares
    assert (shares["own_2"], shares["energy"]) == (0.4, 0.75)


def test_what_a_job_gives_reaches_its_score(scheduler):
    job = Job(1, nice=5, priority_class=4, checkpoint_time="1m", input_size=4, hot_input_size=1)
    scheduler.set_vcluster(VCluster(weights=Weights(priority=1, checkpoint=1, data=1)))
    start(scheduler, job)
    assert scheduler.score(1).total == pytest.approx(0.4 + 0.5 + 0.25 - 0.005)


def test_a_job_gets_only_the_nodes_that_suit_it(scheduler):
    scheduler.set_nodes(Nodes(["g1", "g2"], gpus=8, gpu_type="H100", features=["nvme"], memory=9))
    assert scheduler.match_nodes(Job(1, gpu_type="h100")) == Match(2, 0, 8, 9)
    assert scheduler.match_nodes(Job(1, memory="1G", cpus=2)).nodes == 4
    jobs = Job(1, features=["nvme"], excluded_nodes="g1"), Job(2, required_nodes="n[2-3]")
    assert start(scheduler, *jobs) == {1: ("g2",), 2: ("n2", "n3")}
    scheduler.remove_nodes("g1")
    assert start(scheduler, Job(3, max_nodes=9)) == {3: ("n1", "n4")}


def test_a_shared_vcluster_packs_by_gpu(scheduler):
    scheduler.set_vcluster(VCluster("small", shared=True, policy="bin-pack"))
    jobs = [Job(i, vcluster="small", gpus=2, exclusive=i == 3) for i in (1, 2, 3)]
    placed = start(scheduler, *jobs)
    assert placed[1] == placed[2] != placed[3]


@pytest.mark.parametrize("lend", [True, False])
def test_home_nodes_are_lent_only_if_their_vcluster_says_so(scheduler, lend):
    scheduler.set_vcluster(VCluster("owner", lend=lend))
    scheduler.set_nodes(Nodes(ALL, home="owner"))
    assert [*start(scheduler, Job(1), Job(2, preemptible=False))] == ([1] if lend else [])


def test_a_tight_job_waits_for_one_group():
    topology = Topology("SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\n")
    scheduler = Scheduler()
    scheduler.set_network(topology)
    for group in topology.groups:
        scheduler.set_nodes(Nodes(group.nodes, group=group.name))
    scheduler.add_running_job(Job(1, nodes=2), ["n1", "n3"], start_time=0)
    assert not start(scheduler, Job(2, nodes=2, topology="tight"))
    assert scheduler.reason(2) == "topology"


def test_held_gpus_and_drained_nodes_are_not_given_out(scheduler):
    scheduler.set_trust("n1", score=0.99, held_gpus=1)
    scheduler.set_availability("n[2-4]", "unavailable")
    assert not start(scheduler, Job(1, nodes=4, gpus=4))
    why = scheduler.explain(1)
    assert (why.reason, why.unavailable_nodes, why.held_gpus) == ("nodes_unavailable", 3, 1)


def test_a_booking_keeps_its_nodes(scheduler):
    scheduler.set_booking("class", "n[1-4]", start="1h", end="2h")
    assert not start(scheduler, Job(1), Job(2, booking="class"))
    assert scheduler.explain(1).booking == "class"
    assert [*start(scheduler, now=scheduler.deadline)] == [2]
    scheduler.remove_booking("class")
    assert [*start(scheduler, now="1h")] == [1]


def test_limits_are_explained_with_their_figures(scheduler):
    scheduler.set_tenant(Tenant("physics", max_nodes=2))
    scheduler.set_user("u", max_gpus=3)
    with pytest.raises(LatticeLimitError):
        scheduler.check_job(Job(1, tenant="physics", nodes=3))
    start(scheduler, *(Job(i, tenant="physics", nodes=2) for i in (1, 2)), Job(3, user="u", gpus=4))
    assert scheduler.explain(2).limit == Limit("nodes", limit=2, used=2, needed=2)
    assert scheduler.reason(3) == "user_limit"
    scheduler.set_options(power_watts=250, storage_bandwidth="1G")
    assert not start(scheduler, Job(4), Job(5, storage_bandwidth="2G"))
    assert [scheduler.reason(i) for i in (4, 5)] == ["power", "storage"]


def test_the_past_sets_shares_and_predictions(scheduler):
    scheduler.set_tenant(Tenant("a", target_share=0.4))
    scheduler.add_usage("3h", tenant="a", at=0)
    scheduler.add_usage("1h", tenant="b", at=0)
    assert vars(scheduler.share("a")) == pytest.approx({"target": 0.4, "used": 0.75})
    scheduler.add_run_time("10m", user="u")
    start(scheduler, Job(1, user="u", time_limit="1h", held=True))
    assert scheduler.explain(1).predicted_run_time == timedelta(minutes=10)
    scheduler.release_job(1)
    scheduler.hold_job(1)
    assert scheduler.reason(1) == "held"


def test_a_deadline_comes_back_to_the_millisecond(scheduler):
    begin = datetime(2026, 3, 1, microsecond=123_000, tzinfo=UTC)
    assert not start(scheduler, Job(1, begin_time=begin), now=begin - timedelta(seconds=1))
    assert scheduler.deadline == begin.timestamp()
    assert not start(scheduler, now=scheduler.deadline - 0.001)
    assert start(scheduler, now=scheduler.deadline)


@pytest.mark.parametrize(
    "duplicate",
    [lambda s: Scheduler.restore(s.save()), lambda s: pickle.loads(pickle.dumps(s)), copy.copy],
)
def test_a_copy_decides_as_the_original_does_and_apart_from_it(scheduler, duplicate):
    start(scheduler, *(Job(i, nodes=i % 3 + 1, time_limit=600 * i) for i in range(1, 12)))
    twin = duplicate(scheduler)
    running = [i for i in range(1, 12) if scheduler.reason(i) == "none"]
    outcomes = []
    for each in (twin, scheduler):
        for job_id in running:
            each.remove_job(job_id)
        outcomes.append((each.step(900), each.explain(11)))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][0].placements


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda s: s.remove_job(9), LatticeNotFoundError, "9"),
        (lambda s: s.remove_job(-1), LatticeInvalidError, "negative"),
        (lambda s: s.add_job(Job(1, nodes=-1)), LatticeInvalidError, "nodes is out of range"),
        (lambda s: s.add_job(Job(1, nodes=1.5)), TypeError, "nodes cannot be 1.5"),
        (lambda s: s.add_job(Job(1, time_limit="soon")), LatticeInvalidError, "soon"),
        (lambda s: s.add_job(Job(1, own_factors=[0] * 8)), LatticeInvalidError, "at most 7"),
        (lambda s: s.add_job(Job(1, features=[None, "a"])), TypeError, "features"),
        (lambda s: s.add_job(Job(1, topology="near")), LatticeInvalidError, "tight"),
        (lambda s: s.check_job(Job(1, nodes=5)), LatticeInvalidError, "5"),
        (lambda s: s.set_availability([None], "available"), TypeError, "name is text"),
        (lambda s: s.set_booking(None, "n1"), LatticeInvalidError, "name"),
        (lambda s: s.set_options(halflife="1d"), TypeError, "halflife"),
        (lambda s: s.set_options(max_victims=0), LatticeInvalidError, "preempt=False"),
        (lambda s: s.set_user("u", share=0), LatticeInvalidError, "share of u"),
        (lambda s: s.step(float("nan")), LatticeInvalidError, "no time"),
        (lambda s: s.restore(s.save()[:-1]), LatticeCorruptError, "saved"),
        (lambda s: s.restore(b""), LatticeCorruptError, "saved"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(scheduler, mistake, error, words):
    before = scheduler.save()
    with pytest.raises(error, match=words):
        mistake(scheduler)
    assert scheduler.save() == before


def test_answers_outlive_the_scheduler(scheduler):
    scheduler.add_job(Job(1, nodes=4))
    decisions = scheduler.step(0)
    scheduler.close()
    assert decisions.placements[0].nodes == ALL
    with pytest.raises(LatticeStateError, match="closed"):
        scheduler.step(1)


def test_threads_may_share_one(scheduler):
    def submit(job_id):
        return [*start(scheduler, Job(job_id)).values()]

    with ThreadPoolExecutor(4) as pool:
        placed = [nodes for each in pool.map(submit, range(1, 200)) for nodes in each]
    assert sorted(placed) == [(node,) for node in ALL]


def test_every_reason_of_the_library_has_a_member():
    values = [getattr(lib, name) for name in dir(lib) if name.startswith("LATTICE_WAIT_")]
    assert {WAIT_REASONS.from_c(value) for value in values} == set(WaitReason)


def test_a_host_list_alone_gives_plain_nodes():
    with Scheduler() as scheduler:
        scheduler.set_nodes("n[1-4]")
        scheduler.add_job(Job(1, nodes=4))
        assert scheduler.step(0).placements[0].nodes == ALL


def test_enums_equal_their_names():
    assert (VCluster().policy, VCluster().weights) == ("backfill", "hpc_batch")
    assert (Job(1).topology, PreemptionReason.CLAIM) == ("fewest", "claim")


def test_nothing_leaks():
    def work():
        scheduler = Scheduler()
        scheduler.set_nodes(Nodes("n[1-2]", features=["a"]))
        start(scheduler, Job(1, time_limit="1h"), Job(2, nodes=2))
        copy.copy(scheduler).explain(2)
        with pytest.raises(LatticeNotFoundError):
            scheduler.score(3)

    assert_no_leak(work)


def test_a_job_avoids_nodes_and_waits_for_those_that_conform(scheduler):
    scheduler.set_nodes(Nodes("n[1-3]", conformance_group="a"))
    scheduler.set_nodes(Nodes("n4", conformance_group="a", drifted=True))
    scheduler.add_job(Job(1, nodes=4, require_conformance=True))
    assert not scheduler.step(0).placements
    why = scheduler.explain(1)
    assert (why.reason, why.drifted_nodes, why.largest_group) == ("conformance", 1, 3)
    scheduler.add_job(Job(2, avoided_nodes="n[1-2]"))
    assert scheduler.step(0).placements[0].nodes == ("n3",)
    scheduler.update_job(2, time_limit=None, priority_class=0, nice=0, avoided_nodes="n3,n1")
    scheduler.requeue_job(2)
    assert scheduler.step(0).placements[0].nodes == ("n2",)


def test_lost_work_is_refunded(scheduler):
    for tenant in "ab":
        scheduler.set_tenant(Tenant(tenant, target_share=0.5))
        scheduler.add_usage("4h", at="1h", tenant=tenant)
    scheduler.refund_usage(2, start=0, end="1h", tenant="a")
    scheduler.step("1h")
    assert scheduler.share("a").used == pytest.approx(scheduler.share("b").used / 2, rel=0.02)


def test_an_elastic_job_grows_and_yields_its_extra_node():
    scheduler = Scheduler()
    scheduler.set_nodes("n[1-2]")
    scheduler.add_running_job(Job(1, elastic=True), "n1", start_time=0)
    scheduler.set_wanted_nodes(1, 3)
    assert [(each.kind, each.node) for each in scheduler.step(0).resizes] == [("grow", "n2")]
    scheduler.step(1)
    assert scheduler.growth_reason(1) == "resources"

    scheduler.set_progress(1, checkpoint_time="1m", storage_down=True)
    scheduler.add_job(Job(2, priority_class=3, submit_time=2))
    assert (scheduler.pressure(1).jobs, scheduler.backlog) == (1, 0.5)
    assert [(each.kind, each.for_id) for each in scheduler.step(2).resizes] == [("shrink", 2)]
    scheduler.release_node(1, "n2")
    assert scheduler.step(3).placements[0].nodes == ("n2",)


def test_links_and_kinds_of_memory_steer_a_job():
    scheduler = Scheduler()
    scheduler.set_vcluster(VCluster(shared=True))
    scheduler.set_nodes(Nodes("n[1-2]", cpus=4, gpus=4, cxl_memory="1G", unified_memory=True))
    scheduler.set_locality("n1", [1, 1], [1, 0.5])
    scheduler.add_job(
        Job(1, gpus=2, memory="1G", allow_cxl_memory=True, require_unified_memory=True)
    )
    assert scheduler.step(0).placements[0].nodes == ("n2",)
