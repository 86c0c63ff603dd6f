"""The PyTorch monitor in one process."""

import contextlib
import copy
import io
import logging
import os
import random
import subprocess
from types import SimpleNamespace

import numpy
import pytest
import torch
from lattice_sdk.errors import (
    LatticeCorruptError,
    LatticeInvalidError,
    LatticeNotFoundError,
    LatticeStateError,
)
from lattice_sdk.reporting import Reporter
from lattice_sdk.stats import Severity
from lattice_sdk.tensor import fingerprint
from lattice_sdk.training import _torch_gauges, _torch_tensors
from lattice_sdk.training.pytorch import TrainingMonitor
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint
from torch_faults import flip, flip_next_gradient, flip_next_output

torch.set_num_threads(1)


def layers(*middle):
    return nn.Sequential(nn.Linear(8, 16), *middle, nn.Tanh(), nn.Linear(16, 4))


class Restless(nn.Module):
    """Each call changes it, its input, and every generator in reach."""

    def __init__(self):
        super().__init__()
        self.layers = layers(nn.BatchNorm1d(16), nn.Dropout(0.3))
        self.layers[0] = nn.utils.parametrizations.spectral_norm(self.layers[0])
        self.calls, self.means = 0, []
        self.generator = torch.Generator().manual_seed(1)

    def forward(self, inputs):
        self.calls += 1
        self.means.append(inputs.mean())
        inputs.mul_(1 + random.random() + numpy.random.rand() + 1 / self.calls)
        noise = torch.rand(8, generator=self.generator) + sum(self.means) / len(self.means)
        return self.layers(inputs + noise)


class Checkpointed(nn.Module):
    def __init__(self, is_reentrant=False):
        super().__init__()
        self.first, self.rest = nn.Linear(8, 8), layers(nn.Dropout(0.3))
        self.is_reentrant = is_reentrant

    def forward(self, inputs):
        return checkpoint(self.rest, self.first(inputs), use_reentrant=self.is_reentrant)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(4, 8, sparse=True)
        self.shared, self.unused = nn.Linear(8, 8), nn.Linear(1, 1)
        self.memory = nn.GRU(8, 4)

    def forward(self, inputs):
        hidden = self.shared(self.shared(inputs)) + self.words((inputs[:, 0] > 0).long())
        return self.memory(hidden)[0]


class WithLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = layers()

    def forward(self, *, batch):
        logits = self.layers(batch.inputs)
        return {"loss": cross_entropy(logits, batch.labels), "logits": logits}


class Loop:
    def __init__(self, make_model=layers, *, passes=1, dtype=None, scaler=None, fused=None):
        torch.manual_seed(0), random.seed(0), numpy.random.seed(0)
        self.model = make_model()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.05, fused=fused)
        self.passes, self.dtype = passes, dtype
        self.scaler = torch.amp.GradScaler("cpu", enabled=bool(scaler), **scaler or {})

    def watch(self, **options):
        return TrainingMonitor(**options).attach(self.model, self.optimizer)

    def loss(self, inputs, labels):
        if isinstance(self.model, WithLoss):
            output = self.model(batch=SimpleNamespace(inputs=inputs, labels=labels))
            return output["loss"] + output["logits"].square().mean() / 100
        return cross_entropy(self.model(inputs), labels)

    def run(self, steps=1, change=lambda loss: loss, clip=None):
        for _ in range(steps):
            self.optimizer.zero_grad()
            for _ in range(self.passes):
                inputs = torch.randn(32, 9)[:, 1:]
                with torch.autocast("cpu", self.dtype, enabled=bool(self.dtype)):
                    loss = change(self.loss(inputs, inputs[:, :4].argmax(1)))
                self.scaler.scale(loss).backward()
            if clip:
                nn.utils.clip_grad_norm_(self.model.parameters(), clip)
            self.scaler.step(self.optimizer)
            self.scaler.update()
        return self

    def state(self):
        draws = torch.rand(1).item(), random.random(), numpy.random.rand()
        return fingerprint(*self.model.state_dict().values()), self.scaler.get_scale(), draws


def found(monitor):
    monitor.flush()
    return [(each.kind.value, each.source, each.sample) for each in monitor.anomalies]


def compiled():
    return torch.compile(layers(nn.Dropout(0.3)), backend="aot_eager")


WORKLOADS = {
    "state and randomness": lambda: Loop(Restless),
    "accumulation and autocast": lambda: Loop(Restless, passes=3, dtype=torch.bfloat16),
    "a scaler": lambda: Loop(dtype=torch.float16, scaler={"init_scale": 2.0**19}),
    "activation checkpoints": lambda: Loop(Checkpointed),
    "shared, sparse and unused weights": lambda: Loop(Tied),
    "an output that feeds another": lambda: Loop(WithLoss),
    "torch.compile": lambda: Loop(compiled),
}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_recomputing_every_step_changes_no_bit_and_accuses_nobody(workload):
    alone = WORKLOADS[workload]().run(12).state()
    loop = WORKLOADS[workload]()
    with loop.watch(recompute_every=1) as monitor:
        assert loop.run(12).state() == alone
    assert found(monitor) == []
    assert [each.state for each in monitor.checks] == ["on", "on", "off", "on"], monitor
    assert monitor.status("recompute").runs >= 10


@pytest.mark.parametrize(
    "workload", sorted(WORKLOADS.keys() - {"accumulation and autocast", "a scaler"})
)
def test_the_lowest_bit_of_one_gradient_is_noticed(workload):
    loop = WORKLOADS[workload]()
    with loop.watch(recompute_every=6) as monitor:
        name, parameter = list(loop.run(6).model.named_parameters())[-1]
        flip_next_gradient(parameter)
        loop.run(8)
    assert found(monitor) == [("recompute_mismatch", "recompute", 7)]
    assert monitor.anomalies[0].message.endswith(f"in the gradient of {name}")
    assert monitor.status("recompute").state == "on"


def test_samples_take_turns_among_accumulated_passes():
    loop, calls = Loop(passes=3), []
    loop.model[0].register_forward_pre_hook(lambda _, args: calls.append(args[0].sum().item()))
    with loop.watch(recompute_every=1):
        loop.run(4)
    steps = [calls[start : start + 4] for start in range(0, 16, 4)]
    assert [[step.count(each) for each in step].index(2) for step in steps] == [0, 1, 2, 0]


def test_a_transient_fault_is_seen_only_in_a_sampled_step_and_names_the_gpu():
    loop, reports = Loop(), []
    reporter = Reporter(on_anomaly=reports.append)
    with loop.watch(recompute_every=5, gpu="n7:3", reporter=reporter):
        for steps in 2, 3:
            flip_next_output(loop.run(steps).model[0], bit=12)
        loop.run(2)
    assert [(each.gpu, each.step) for each in reports] == [("n7:3", 6)]
    assert "the run that training used differs from 9 identical runs" in reports[0].detail


def test_a_fault_in_the_recomputation_is_the_devices_too():
    loop = Loop()
    with loop.watch(recompute_every=2) as monitor:
        loop.run(2).run(change=lambda loss: flip_next_output(loop.model[2]) or loss).run()
    assert found(monitor) == [("recompute_mismatch", "recompute", 3)]
    assert monitor.anomalies[0].message.startswith("one recomputation differs")


class Erratic(nn.Module):
    def forward(self, inputs):
        return inputs * (1 + int.from_bytes(os.urandom(2)) / 1e6)


@pytest.mark.parametrize("clean_steps", [0, 3])
def test_work_that_is_not_deterministic_turns_the_check_off(clean_steps, caplog):
    loop = Loop(lambda: layers(nn.Identity()))
    with loop.watch(recompute_every=1) as monitor:
        loop.run(clean_steps).model[1] = Erratic()
        loop.run(5)
    assert found(monitor) == []
    assert "not deterministic" in monitor.status("recompute").detail
    assert caplog.text.count("The recompute check is off") == 1


def test_runs_that_begin_to_vary_under_deterministic_kernels_are_a_warning(monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    for clean_steps, wanted in (0, []), (3, [("recompute_mismatch", 4, Severity.WARNING, "n1:0")]):
        loop = Loop(lambda: layers(nn.Identity()))
        with loop.watch(recompute_every=1, gpu="n1:0") as monitor:
            loop.run(clean_steps).model[1] = Erratic()
            loop.run(5)
        assert [(a.kind, a.sample, a.severity, a.gpu) for a in monitor.anomalies] == wanted


@pytest.mark.parametrize("is_deterministic", [False, True])
def test_on_a_gpu_a_mismatch_is_critical_only_with_deterministic_kernels(
    monkeypatch, is_deterministic
):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: is_deterministic)
    loop = Loop()
    with loop.watch(recompute_every=2) as monitor:
        monitor._is_on_cpu = False
        flip_next_gradient(loop.run(2).model[0].weight)
        loop.run(2)
    (anomaly,) = monitor.anomalies
    assert anomaly.severity == (Severity.CRITICAL if is_deterministic else Severity.WARNING)


def test_a_context_that_appears_around_the_model_accuses_nobody():
    loop, scale = Loop(), [1.0]
    loop.model[0].register_forward_hook(lambda _, args, output: output * scale[0])
    with loop.watch(recompute_every=1) as monitor:
        loop.run(3)
        for _ in range(6):
            scale[0] = 1.5
            loop.run(change=lambda loss: scale.__setitem__(0, 1.0) or loss)
    assert found(monitor) == []
    assert "does not restore" in monitor.status("recompute").detail


def test_a_penalty_on_the_weights_skips_a_sample_and_in_the_end_the_check():
    loop = Loop()

    def penalised(loss):
        return loss + loop.model[0].weight.square().sum() / 100

    with loop.watch(recompute_every=1) as monitor:
        loop.run(2).run(2, penalised).run(2)
        assert (monitor.status("recompute").state, monitor.status("recompute").runs) == ("on", 4)
        loop.run(4, penalised)
    assert "other than through the results of one call" in monitor.status("recompute").detail
    assert found(monitor) == []


def test_a_recomputation_that_fails_leaves_the_training_as_it_was(caplog):
    alone = Loop(lambda: Checkpointed(is_reentrant=True)).run(5).state()
    loop = Loop(lambda: Checkpointed(is_reentrant=True))
    with loop.watch() as monitor:
        assert loop.run(5).state() == alone
    assert [each.state for each in monitor.checks] == ["on", "on", "off", "off"]
    assert caplog.text.count("The recompute check is off") == 1


def test_a_loop_that_bypasses_the_hooks_is_told_so():
    loop = Loop()
    with TrainingMonitor().attach(loop.model, loop.optimizer) as monitor:
        loop.model = loop.model.forward
        loop.run(6)
    assert "no backward pass went through" in monitor.status("recompute").detail
    assert monitor.status("loss").runs == monitor.status("gradients").runs == 6


def test_a_loss_that_hooks_cannot_see_may_be_given(caplog):
    loop = Loop()
    with loop.watch() as monitor:
        for _ in range(2):
            loop.model(torch.ones(8)).backward(torch.ones(4))
            loop.optimizer.step()
        assert monitor.status("loss").state == "waiting"
        monitor.observe(float("inf"))
    assert caplog.text.count("call monitor.observe(loss)") == 1
    assert found(monitor) == [("non_finite", "loss", 3)]


@pytest.mark.parametrize("read_every", [None, 20])
def test_spikes_are_seen_through_clipping(read_every):
    loop = Loop()
    with loop.watch(read_every=read_every) as monitor:
        loop.run(300, clip=0.01).run(change=lambda loss: loss * 1e4, clip=0.01).run(5, clip=0.01)
    assert found(monitor) == [("spike", "loss", 301), ("spike", "gradient norm", 301)]


def test_a_lasting_nan_is_reported_once_and_blamed_where_it_began():
    loop = Loop(WithLoss)
    with loop.watch(gpu="n1:0") as monitor:
        loop.run(3).model.layers[0].weight.register_hook(lambda gradient: gradient * torch.nan)
        loop.run(5)
    assert found(monitor) == [("non_finite", "gradient norm", 4), ("non_finite", "loss", 5)]
    assert [each.gpu for each in monitor.anomalies] == ["n1:0", None]


@pytest.mark.parametrize("fused", [False, True])
def test_a_scalers_overflows_are_expected_until_its_scale_is_spent(fused):
    scaler = {"init_scale": 2.0**10, "growth_interval": 3, "growth_factor": 64.0}
    loop = Loop(dtype=torch.float16, scaler=scaler, fused=fused)
    with loop.watch() as monitor:
        loop.run(120)
        assert 10 < monitor.status("gradients").runs < 100
        assert found(monitor) == []
        loop.model[0].weight.register_hook(lambda gradient: gradient * torch.inf)
        loop.run(40)
    assert [each[:2] for each in found(monitor)] == [("non_finite", "gradient norm")]


def test_an_error_in_one_check_is_logged_once_and_stops_nothing_else(monkeypatch, caplog):
    monkeypatch.setattr(_torch_gauges, "total_norm", lambda _: 1 / 0)
    loop = Loop()
    with loop.watch() as monitor:
        loop.run(5)
    assert [each.state for each in monitor.checks] == ["on", "off", "off", "on"]
    warnings = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
    assert warnings == [
        "The gradients check is off: it failed with ZeroDivisionError: division by zero"
    ]


def test_a_watched_model_can_be_copied_pickled_and_evaluated_and_closing_unhooks_it():
    loop = Loop(WithLoss)
    batch = SimpleNamespace(inputs=torch.randn(2, 8), labels=torch.tensor([0, 1]))
    with loop.watch(recompute_every=1) as monitor:
        torch.save(loop.run(2).model, io.BytesIO())
        copy.deepcopy(loop.model)(batch=batch)["loss"].backward()
        with torch.no_grad():
            loop.model(batch=batch)
        loop.run(2)
    loop.run(2)
    assert [each.runs for each in monitor.checks] == [4, 4, 0, 4]
    assert not loop.model._forward_hooks and not loop.model._forward_pre_hooks


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracing_or_transforming_the_model_in_a_sampled_step_disturbs_neither():
    loop, inputs = Loop(), torch.randn(2, 8)
    alone = str(torch.jit.trace(loop.model, inputs).inlined_graph).count("aten::")
    with loop.watch(recompute_every=1) as monitor:
        traced = torch.jit.trace(loop.run().model, inputs)
        torch.func.grad(lambda inputs: loop.model(inputs).sum())(inputs)
        loop.run()
    assert str(traced.inlined_graph).count("aten::") == alone
    assert (monitor.status("recompute").state, monitor.status("recompute").runs) == ("on", 2)


def test_an_optimizer_that_calls_a_closure_is_watched():
    model, inputs = layers(), torch.randn(32, 8)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)

    def closure():
        optimizer.zero_grad()
        (loss := (model(inputs) - inputs[:, :4]).square().mean()).backward()
        return loss

    with TrainingMonitor(recompute_every=1).attach(model, optimizer) as monitor:
        for _ in range(3):
            optimizer.step(closure)
    assert [each.runs for each in monitor.checks] == [7, 3, 0, 3] and found(monitor) == []


def test_bad_arguments_are_refused_with_a_hint():
    loop = Loop()
    for options in {"replicas_every": -1}, {"recompute_every": 0.5}, {"read_every": 0}:
        with pytest.raises(LatticeInvalidError, match="whole number"):
            TrainingMonitor(**options)
    with pytest.raises(LatticeInvalidError, match="names no GPU"):
        TrainingMonitor(gpu=1)
    with pytest.raises(LatticeInvalidError, match="on_anomaly"):
        TrainingMonitor(reporter=print)
    with pytest.raises(LatticeInvalidError, match="and then a torch.optim.Optimizer"):
        TrainingMonitor().attach(loop.optimizer, loop.model)
    with loop.watch() as monitor:
        with pytest.raises(LatticeStateError, match="a monitor for each model"):
            monitor.attach(loop.model, loop.optimizer)
        with pytest.raises(LatticeInvalidError, match="loss, gradients, replicas, recompute"):
            monitor.status("replica")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_fold_shows_each_flipped_bit_and_a_change_of_every_sign(dtype):
    values = torch.randn(3 * 4093 * 4 + 7).to(dtype)[1:]
    before = _torch_tensors.fold(values)
    assert before.numel() < values.nbytes / 2
    assert not torch.equal(_torch_tensors.fold(-values), before)
    octets, places = values.view(torch.uint8), random.Random(0)
    for place in [0, len(octets) - 1, *places.sample(range(len(octets)), 200)]:
        octets[place] ^= 1 << place % 8
        assert not torch.equal(_torch_tensors.fold(values), before)
        octets[place] ^= 1 << place % 8
    assert torch.equal(_torch_tensors.fold(values), before)


@pytest.fixture
def monitor():
    with TrainingMonitor() as monitor:
        yield monitor


@pytest.mark.parametrize("name", ["last.pt", "a b\\c\né.pt"])
def test_a_checkpoint_is_an_ordinary_file_that_sha256sum_can_check(monitor, tmp_path, name):
    state = {"model": Restless().to(torch.bfloat16).state_dict(), "step": 7, "none": torch.ones(0)}
    (abandoned := tmp_path / f".{name}.0123abcd.partial").touch()
    os.utime(abandoned, (0, 0))
    assert monitor.save_checkpoint({}, tmp_path / name)
    assert monitor.save_checkpoint(state, tmp_path / name)
    assert sorted(os.listdir(tmp_path)) == [name, f"{name}.sha256"]
    subprocess.run(["sha256sum", "--quiet", "-c", f"{name}.sha256"], cwd=tmp_path, check=True)
    for load in torch.load, monitor.load_checkpoint:
        torch.testing.assert_close(load(tmp_path / name, mmap=True), state, rtol=0, atol=0)


def test_a_damaged_checkpoint_or_one_with_no_digest_is_not_loaded(monitor, tmp_path):
    path = tmp_path / "last.pt"
    with pytest.raises(FileNotFoundError):
        monitor.load_checkpoint(path)
    monitor.save_checkpoint({"weights": torch.zeros(1000)}, path)
    whole = path.read_bytes()
    for damaged in whole[:-1], whole[:2000] + b"\1" + whole[2001:]:
        path.write_bytes(damaged)
        with pytest.raises(LatticeCorruptError, match="earlier checkpoint"):
            monitor.load_checkpoint(path)
    assert [each[:2] for each in found(monitor)] == [("hash_mismatch", "checkpoint")] * 2
    (tmp_path / "last.pt.sha256").unlink()
    with pytest.raises(LatticeNotFoundError, match="sha256sum"):
        monitor.load_checkpoint(path)


@pytest.mark.parametrize("faults", [1, 2])
def test_a_save_that_does_not_verify_is_tried_again_and_spares_the_old_file(
    monitor, tmp_path, monkeypatch, faults
):
    path, save, left = tmp_path / "last.pt", torch.save, [1] * faults
    monitor.save_checkpoint([torch.zeros(4)], path)

    def faulty_save(state, file):
        save([flip(state[0].clone())] if left and left.pop() else state, file)

    monkeypatch.setattr(torch, "save", faulty_save)
    assert monitor.save_checkpoint([torch.ones(4)], path) == (faults == 1)
    assert monitor.load_checkpoint(path)[0].tolist() == [faults == 1] * 4
    assert len(monitor.anomalies) == faults and len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize("renames", range(3))
def test_a_save_that_is_cut_off_leaves_a_checkpoint_that_loads(
    monitor, tmp_path, monkeypatch, renames
):
    path, steps = tmp_path / "last.pt", iter([os.replace] * renames)
    monitor.save_checkpoint("old", path)
    monkeypatch.setattr(os, "replace", lambda *paths: next(steps)(*paths))
    with contextlib.suppress(StopIteration):
        monitor.save_checkpoint("new", path)
    assert monitor.load_checkpoint(path) == ("new" if renames == 2 else "old")
