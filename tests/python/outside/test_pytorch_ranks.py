"""The PyTorch monitor on four ranks, which are forked once from a process that has torch loaded."""

import contextlib
import multiprocessing
import os
import socket
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from harness import DEADLINE_SECONDS, wait_until
from lattice_sdk.tensor import fingerprint
from lattice_sdk.training.pytorch import TrainingMonitor
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch_faults import flip, flip_next_gradient

TIMEOUT = timedelta(seconds=DEADLINE_SECONDS)
PRELOADED = [
    "pytest",
    "lattice_sdk.training.pytorch",
    "torch.distributed.fsdp",
    "torch._dynamo",
    "torch._functorch.aot_autograd",
    "torch._inductor.compile_fx",
]


def join(rank, size, port):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    # Gloo's thread spins if it preempts this one.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    store = dist.TCPStore("127.0.0.1", port, timeout=TIMEOUT)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=TIMEOUT)


@contextlib.contextmanager
def launch(size):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    with contextlib.ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in range(size)]
        for each in [pool.submit(join, rank, size, port) for rank, pool in enumerate(pools)]:
            each.result()
        yield lambda function, *args: [
            pool.submit(function, rank, *args) for rank, pool in enumerate(pools)
        ]
    del store


@pytest.fixture(scope="module")
def on_ranks():
    with launch(4) as start:
        yield lambda *call: [each.result() for each in start(*call)]


class Rank:
    def __init__(self, rank, wrap=DistributedDataParallel, passes=1):
        torch.manual_seed(0)
        self.layers = nn.Sequential(
            nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Tanh(), nn.Linear(16, 4)
        )
        self.model = wrap(self.layers)
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.rank, self.passes = rank, passes
        torch.manual_seed(rank)

    def watch(self, replicas=None, **options):
        options = {"replicas_every": 2, "recompute_every": 2} | options
        self.monitor = TrainingMonitor(gpu=f"gpu{self.rank}", **options)
        self.monitor.attach(self.model, self.optimizer, replicas=replicas)
        return self

    def run(self, steps):
        for _ in range(steps):
            self.optimizer.zero_grad()
            for left in reversed(range(self.passes)):
                with self.model.no_sync() if left else contextlib.nullcontext():
                    self.model(torch.randn(16, 8)).square().mean().backward()
            self.optimizer.step()
        return self

    def flip_weight(self, *ranks):
        if self.rank in ranks:
            flip(self.layers[0].weight, bit=16, index=self.rank)
        return self

    def state(self):
        return fingerprint(*self.model.state_dict().values(), torch.get_rng_state())

    def finish(self, timeout=TIMEOUT):
        self.monitor.flush(timeout)
        self.monitor.close()
        found = [(each.sample, each.gpu, each.message) for each in self.monitor.anomalies]
        return found, {each.check: each for each in self.monitor.checks}


def with_and_without(rank, options, passes):
    def wrap(layers):
        return DistributedDataParallel(layers, **options)

    watched = Rank(rank, wrap, passes).watch(recompute_every=1)
    return watched.run(6).state(), Rank(rank, wrap, passes).run(6).state(), watched.finish()


@pytest.mark.parametrize(
    ("options", "passes"),
    [
        ({}, 3),
        ({"gradient_as_bucket_view": True, "find_unused_parameters": True}, 2),
        ({"static_graph": True}, 1),
    ],
)
def test_ddp_trains_bit_for_bit_as_it_would_unwatched(on_ranks, options, passes):
    for watched, alone, (found, checks) in on_ranks(with_and_without, options, passes):
        assert watched == alone and found == []
        assert [checks[name].runs for name in ("gradients", "replicas", "recompute")] == [6, 4, 6]


def compiled(rank):
    def wrap(layers):
        return DistributedDataParallel(torch.compile(layers, backend="aot_eager"))

    watched = Rank(rank, wrap).watch(recompute_every=1)
    return watched.run(3).state(), Rank(rank, wrap).run(3).state(), watched.finish()


def test_a_compiled_model_in_ddp_is_recomputed(on_ranks):
    for watched, alone, (found, checks) in on_ranks(compiled):
        assert watched == alone and found == [] and checks["recompute"].runs == 3


def diverge_and_heal(rank):
    job = Rank(rank).watch().run(3).flip_weight(2).run(6).flip_weight(0).run(4)
    for parameter in job.model.parameters():
        dist.broadcast(parameter.data, 1)
    return job.run(2).flip_weight(2).run(4).finish()[0]


def test_each_divergence_is_one_anomaly_and_only_its_rank_blames_a_gpu(on_ranks):
    for rank, found in enumerate(on_ranks(diverge_and_heal)):
        assert found == [
            (step, f"gpu{odd}" if odd == rank else None, f"the replica of rank {odd} {text}")
            for step, odd, text in [
                (4, 2, "differs from 3 that agree"),
                (10, 0, "differs from 2 that agree"),
                (16, 2, "differs from 3 that agree"),
            ]
        ]


def flip_before_the_all_reduce(rank):
    job = Rank(rank).watch().run(2)
    if rank == 3:
        flip_next_gradient(job.layers[0].weight, bit=20)
    return job.run(4).finish()[0]


def test_a_fault_before_the_all_reduce_is_seen_by_recomputation_alone(on_ranks):
    *others, ((step, gpu, message),) = on_ranks(flip_before_the_all_reduce)
    assert others == [[], [], []] and (step, gpu) == (3, "gpu3")
    assert message.endswith("in the gradient of 0.weight")


def in_pairs(rank):
    pair, _ = dist.new_subgroups(2)
    job = Rank(rank, lambda layers: DistributedDataParallel(layers, process_group=pair))
    return job.watch().run(3).flip_weight(3).run(6).finish()[0]


def test_two_ranks_cannot_tell_which_is_wrong(on_ranks):
    text = (
        "the replicas of ranks 2 and 3 differ, and with two the monitor cannot tell which is wrong"
    )
    assert on_ranks(in_pairs) == [[], [], [(4, None, text)], [(4, None, text)]]


def poison(rank):
    job = Rank(rank).watch(recompute_every=0).run(2)
    if rank == 1:
        job.layers[0].weight.register_hook(lambda gradient: gradient * torch.nan)
    return job.run(3).finish()[0]


def test_a_nan_that_the_all_reduce_has_spread_blames_no_gpu(on_ranks):
    for found in on_ranks(poison):
        assert [each[:2] for each in found] == [(3, None), (4, None)]


def poison_a_large_layer(rank, row):
    def spoil(tensor):
        return tensor.index_fill(0, torch.tensor(row or 0), torch.nan)

    def wrap(layers):
        return DistributedDataParallel(layers.append(nn.Linear(4, 16385)))

    job = Rank(rank, wrap).watch(recompute_every=0).run(2)
    if rank == 1 and row is None:
        job.layers.register_forward_hook(lambda _, args, output: spoil(output))
    elif rank == 1:
        job.layers[-1].weight.register_hook(spoil)
    job.run(2).finish()
    return [(each.source, each.sample, each.gpu) for each in job.monitor.anomalies]


@pytest.mark.parametrize(("row", "reader"), [(0, 0), (8192, 2), (16384, 3)])
def test_ranks_divide_a_large_gradient_and_its_nan_blames_no_gpu(on_ranks, row, reader):
    for rank, found in enumerate(on_ranks(poison_a_large_layer, row)):
        first = 3 if rank == reader else 4
        assert sorted(found) == [("gradient norm", first, None), ("loss", 4, None)]


def test_a_nan_in_one_ranks_loss_is_held_against_its_gpu_alone(on_ranks):
    blamed = [each for found in on_ranks(poison_a_large_layer, None) for each in found if each[2]]
    assert blamed == [("loss", 3, "gpu1")]


def with_one_unwatched(rank):
    def all_have_voted():
        keys = [key for key in set(store.list_keys()) - earlier if key.startswith("lattice")]
        return any(key.endswith("/6") and store.get(key).count(b"\n") == 3 for key in keys)

    store = dist.distributed_c10d._get_default_store()
    earlier = set(store.list_keys())
    # With other shapes, so that later monitors are again in one order on every rank.
    job = Rank(rank, lambda layers: DistributedDataParallel(layers.append(nn.Linear(4, 3))))
    if rank:
        job.watch()
    job.run(3).flip_weight(1).run(3)
    if rank:
        wait_until(all_have_voted)
        job.monitor.flush(0)
        return job.finish()


def test_a_rank_with_no_monitor_holds_up_nobody(on_ranks):
    for found, checks in on_ranks(with_one_unwatched)[1:]:
        assert [each[2] for each in found] == ["the replica of rank 1 differs from 2 that agree"]
        assert checks["replicas"].detail == "3 of 4 processes answered"


def communicating(rank, where):
    def reduce(tensor):
        dist.all_reduce(tensor := tensor.clone())
        return tensor

    def build():
        job = Rank(rank, lambda layers: layers)
        for parameter in job.layers.parameters():
            parameter.register_hook(reduce)
        if where == "forward":
            job.layers[0].register_forward_pre_hook(lambda _, args: reduce(args[0]))
        return job

    # Only some ranks recompute, so a repeated collective would find the wrong partner.
    watched = build().watch(dist.group.WORLD, recompute_every=rank % 2)
    return watched.run(6).state(), build().run(6).state(), watched.finish()


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_a_model_that_communicates_is_not_run_again(on_ranks, where):
    results = on_ranks(communicating, where)
    for watched, alone, (found, checks) in results:
        assert watched == alone and found == [] and checks["replicas"].runs == 4
    assert "communicates with other ranks" in results[1][2][1]["recompute"].detail


def uneven(rank):
    job = Rank(rank).watch()
    for _ in range(2):
        with job.model.join():
            job.run(2 + rank)
    return job.finish()


def test_ranks_that_take_different_numbers_of_steps_are_not_compared(on_ranks):
    for found, checks in on_ranks(uneven):
        assert found == [] and "Join" in checks["replicas"].detail
        assert checks["recompute"].state == "on"


def unsynchronised(rank):
    return Rank(rank, lambda layers: layers).watch(dist.group.WORLD).run(4).finish()


def test_ranks_that_were_never_alike_accuse_nobody(on_ranks):
    for found, checks in on_ranks(unsynchronised):
        assert found == [] and "no two replicas were alike" in checks["replicas"].detail


def sharded(rank, directory):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (4,))
    job = Rank(rank, lambda layers: fully_shard(layers, mesh=mesh)).watch().run(4)
    assert job.monitor.save_checkpoint(job.model.state_dict(), directory / f"{rank}.pt")
    return job.finish()


def test_a_sharded_model_has_its_gradients_checked_and_is_told_what_is_off(on_ranks, tmp_path):
    for found, checks in on_ranks(sharded, tmp_path):
        assert found == [] and checks["gradients"].runs == checks["loss"].runs == 4
        for name in "replicas", "recompute":
            assert checks[name].state == "off" and "sharded" in checks[name].detail


def until_one_dies(rank):
    job = Rank(rank).watch(replicas_every=1).run(2)
    if rank == 1:
        os._exit(1)
    with pytest.raises(RuntimeError):
        job.run(1)
    # Its last ballot has no partner.
    job.optimizer.step()
    return job.monitor.flush(0.1), job.finish()[0]


def test_a_rank_that_dies_hangs_no_monitor():
    with launch(2) as start:
        assert start(until_one_dies)[0].result() == (False, [])
