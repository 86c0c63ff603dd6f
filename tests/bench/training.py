"""What the PyTorch monitor costs, with its defaults, in training 10 million parameters."""

import argparse
import contextlib
import inspect
import math
import multiprocessing
import os
import socket
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.distributed as dist
from common import Report
from lattice_sdk.training import Check, _checks, _torch_hook
from lattice_sdk.training.pytorch import TrainingMonitor
from torch import nn

RANKS, WIDTH, LAYERS, CONTEXT, BYTES = 2, 368, 6, 128, 256
WARM_UP_STEPS = 2
TARGET_PERCENT = 2
PARTS = {
    Check.GRADIENTS: "Gradient norms",
    Check.LOSS: "Losses",
    Check.RECOMPUTE: "Recomputation",
    Check.REPLICAS: "Hashing and comparing replicas",
    None: "The rest, with attaching and closing",
}


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(BYTES, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, BYTES))
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(CONTEXT))

    def forward(self, tokens):
        hidden = self.tokens(tokens) + self.places.weight
        for block in self.blocks:
            hidden = block(hidden, self.mask, is_causal=True)
        return self.head(hidden)


class Stopwatch:
    """Times every way into the monitor. An inner part's time is not also its caller's."""

    def __init__(self, clock):
        self.seconds = Counter()
        self.clock, self.parts, self.last = clock, [], 0
        guard = _checks.Checks.guard

        @contextlib.contextmanager
        def timed_guard(checks, check):
            with self.timing(check), guard(checks, check):
                yield

        _checks.Checks.guard = timed_guard
        for owner, name in (_torch_hook.Hook, "__call__"), (TrainingMonitor, "_after_step"):
            setattr(owner, name, self.timing(None)(getattr(owner, name)))

    @contextlib.contextmanager
    def timing(self, part):
        if threading.current_thread() is not threading.main_thread():
            yield
            self.seconds[part] += time.thread_time()
            return
        self.charge()
        self.parts.append(part)
        try:
            yield
        finally:
            self.charge()
            self.parts.pop()

    def charge(self):
        now = self.clock()
        if self.parts:
            self.seconds[self.parts[-1]] += now - self.last
        self.last = now


def train(rank, port, options):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = dist.TCPStore("127.0.0.1", port)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    model = nn.parallel.DistributedDataParallel(Transformer(), gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
    text = torch.tensor(list(inspect.getsource(argparse).encode()))
    torch.manual_seed(rank)

    def step():
        starts = torch.randint(len(text) - CONTEXT, (options.batch, 1))
        tokens = text[starts + torch.arange(CONTEXT + 1)]
        optimizer.zero_grad()
        logits = model(tokens[:, :-1])
        nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
        optimizer.step()

    for _ in range(WARM_UP_STEPS):
        step()
    clock = time.process_time if options.cpu_time else time.perf_counter
    stopwatch, start = Stopwatch(clock), clock()
    with stopwatch.timing(None):
        monitor = TrainingMonitor().attach(model, optimizer)
    for _ in range(options.steps):
        step()
    with stopwatch.timing(None):
        monitor.close()
    training = clock() - start - stopwatch.seconds.total()
    dist.destroy_process_group()
    if monitor.anomalies or any(each.state != "on" for each in monitor.checks):
        raise RuntimeError(f"the monitor was not at work, or raised an alarm:\n{monitor}")
    return stopwatch.seconds, training, {each.check: each.runs for each in monitor.checks}


def main():
    defaults = inspect.signature(TrainingMonitor).parameters
    period = math.lcm(defaults["replicas_every"].default, defaults["recompute_every"].default)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=period, help="fewer overstate the cost")
    parser.add_argument("--batch", type=int, default=4, help="sequences for each rank and step")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    with ProcessPoolExecutor(RANKS, multiprocessing.get_context("spawn")) as pool:
        ranks = [pool.submit(train, rank, store.port, options) for rank in range(RANKS)]
        results = [each.result() for each in ranks]
    seconds, training, runs = max(results, key=lambda each: each[0].total() / each[1])

    parameters = sum(each.numel() for each in Transformer().parameters())
    print(
        f"{parameters:,} parameters, {RANKS} ranks, {options.batch * CONTEXT} tokens each; "
        f"{options.steps} steps of {1000 * training / options.steps:.0f} ms"
    )
    for part, name in PARTS.items():
        each = f"{runs[part]:5} x {1000 * seconds[part] / runs[part]:7.2f} ms" if part else ""
        print(f"  {name:38}{each:18}{100 * seconds[part] / training:7.3f}%")
    report = Report("Monitor", "")
    share = 100 * seconds.total() / training
    report.add("Own time, % of training, on the worse rank", share, None, at_most=TARGET_PERCENT)
    sys.exit(not report.all_met)


if __name__ == "__main__":
    main()
