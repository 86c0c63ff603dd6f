"""The monitors on a real GPU. It needs a PyTorch or a JAX that was built for CUDA."""

import os
import subprocess
import sys

import pytest
from lattice_sdk import LocalCluster
from lattice_sdk.inference import InferenceMonitor

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
os.environ["XLA_FLAGS"] = "--xla_gpu_deterministic_ops=true"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

SERVING_JOB = """
import torch
from lattice_sdk.inference import InferenceMonitor

layer = torch.nn.Linear(16, 1000).cuda()
layer.weight.data[3, 5] = torch.nan
monitor = InferenceMonitor(sampling_rate=1)
monitor.wrap(layer)(torch.randn(8, 16, device="cuda"))
monitor.close()
"""


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(1)
    return torch


class Training:
    def __init__(self, torch, **options):
        from lattice_sdk.training.pytorch import TrainingMonitor

        nn = torch.nn
        self.torch = torch
        block = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
        self.model = nn.Sequential(nn.Embedding(256, 256), block, nn.Linear(256, 256)).cuda()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)
        self.monitor = TrainingMonitor(**options).attach(self.model, self.optimizer)

    def run(self, steps):
        torch = self.torch
        for _ in range(steps):
            tokens = torch.randint(256, (16, 64), device="cuda")
            self.optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                logits = self.model(tokens).flatten(0, 1)
                loss = torch.nn.functional.cross_entropy(logits, tokens.roll(1, 1).flatten())
            loss.backward()
            self.optimizer.step()

    def finish(self):
        self.monitor.close()
        return {each.kind for each in self.monitor.anomalies}


def test_clean_training_with_dropout_and_autocast_raises_nothing(torch):
    training = Training(torch, recompute_every=20)
    training.run(1000)
    assert not training.finish(), training.monitor.anomalies
    for check in "loss", "gradients", "recompute":
        status = training.monitor.status(check)
        assert status.state == "on" and status.runs >= 50, training.monitor


def test_one_flipped_bit_of_a_gradient_is_found(torch):
    def strike(gradient):
        hook.remove()
        wrong = gradient.clone()
        wrong.view(-1).view(torch.int32)[0] ^= 1
        return wrong

    training = Training(torch, recompute_every=1)
    training.run(3)
    hook = training.model[2].weight.register_hook(strike)
    training.run(5)
    assert training.finish() == {"recompute_mismatch"}, training.monitor


def test_a_nan_is_found_though_losses_stay_on_the_device(torch):
    training = Training(torch, recompute_every=0)
    training.run(5)
    training.model[2].weight.data[0, 0] = torch.nan
    training.run(2)
    assert "non_finite" in training.finish()


def test_a_checkpoint_is_verified_against_the_device(torch, tmp_path):
    training = Training(torch)
    training.run(2)
    assert training.monitor.save_checkpoint(training.model.state_dict(), tmp_path / "last.pt")
    loaded = training.monitor.load_checkpoint(tmp_path / "last.pt")
    assert torch.equal(loaded["2.weight"], training.model[2].weight)
    assert not training.finish()


def test_outputs_are_copied_before_they_are_overwritten(torch):
    reports, output = [], torch.empty(8, 32000, device="cuda", dtype=torch.bfloat16)
    monitor = InferenceMonitor(sampling_rate=1, on_anomaly=reports.append, capacity=200)
    model = monitor.wrap(output.normal_)
    for _ in range(200):
        model().fill_(torch.nan)
    monitor.close()
    assert not reports
    assert monitor.counts.analysed == 200


def test_jax_training_is_recomputed():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    from lattice_sdk.training.jax import TrainingMonitor

    def train_step(weights, batch):
        loss, grads = jax.value_and_grad(lambda each: (jax.nn.tanh(batch @ each) ** 2).mean())(
            weights
        )
        return weights - 0.01 * grads, {"loss": loss, "grads": grads}

    monitor = TrainingMonitor(recompute_every=20)
    step = monitor.wrap(jax.jit(train_step, donate_argnums=0))
    weights = jax.random.normal(jax.random.key(0), (512, 512)) / 20
    for seed in range(200):
        weights, _ = step(weights, jax.random.normal(jax.random.key(seed), (64, 512)))
    monitor.flush()
    assert not monitor.anomalies and monitor.status("recompute").state == "on", monitor
    step(weights.at[0, 0].set(float("nan")), jax.numpy.ones((64, 512)))
    monitor.close()
    assert "non_finite" in {each.kind for each in monitor.anomalies}


@pytest.mark.usefixtures("torch")
def test_a_job_reports_against_the_card_that_it_ran_on(tmp_path):
    with LocalCluster(this_machine=True) as cluster:
        words = ["lattice", "--endpoint", cluster.endpoint, "submit", "--wait", "--gpus=1", "--"]
        subprocess.run([*words, sys.executable, "-c", SERVING_JOB], cwd=tmp_path, check=True)
        gpu = cluster.client().get_gpu("n1:0")
        assert gpu.uuid.startswith("GPU-")
        assert [each.kind for each in gpu.anomalies] == ["non_finite"]
