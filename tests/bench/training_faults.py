"""How often each check of the PyTorch monitor notices one flipped bit, by place and position.

One process plays two ranks. The twin is given the gradients that the faulty rank has computed, as
an all-reduce would give them, and their parameters are compared as the monitor compares them.
"""

import argparse
import copy
import logging
import random
import sys
from collections import Counter
from pathlib import Path

import torch
from lattice_sdk.training._torch_tensors import digest, fold
from lattice_sdk.training.pytorch import TrainingMonitor
from torch import nn

sys.path.append(str(Path(__file__).resolve().parents[1] / "python/outside"))
from torch_faults import flip, flip_next_gradient, flip_next_output  # noqa: E402

WARM_UP_STEPS, BATCH, WIDTH = 1000, 64, 32
STEPS_TO_COMPARISON = 50
BITS = {
    "0-7": range(8),
    "8-15": range(8, 16),
    "16-22": range(16, 23),
    "23-29": range(23, 30),
    "30": [30],
    "31": [31],
}
PLACES = "Activation", "Local gradient", "Weight", "Adam's first moment"
COLUMNS = "Loss or norm", "Replicas", "Recomputation", "None, if not sampled"


class Rank:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(16, WIDTH), nn.GELU(), nn.Linear(WIDTH, 4))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)
        self.teacher = torch.randn(16, 4)

    def step(self):
        inputs = torch.randn(BATCH, 16)
        labels = (inputs @ self.teacher + torch.randn(BATCH, 4)).argmax(1)
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(self.model(inputs), labels).backward()
        self.optimizer.step()

    def follow(self, other):
        for own, given in zip(self.model.parameters(), other.model.parameters(), strict=True):
            own.grad = given.grad
        self.optimizer.step()

    def digest(self):
        return digest(*map(fold, self.model.parameters()))


def strike(rank, place, bit):
    weight = rank.model[0].weight
    index = random.randrange(weight.numel())
    if place == "Activation":
        flip_next_output(rank.model[0], bit, random.randrange(BATCH * WIDTH))
    elif place == "Local gradient":
        flip_next_gradient(weight, bit, index)
    else:
        flip(weight if place == "Weight" else rank.optimizer.state[weight]["exp_avg"], bit, index)


def trial(trained, detectors, place, bit):
    """The fault strikes in a sampled step, and replicas are compared half a period later."""
    rank, twin = copy.deepcopy(trained), copy.deepcopy(trained)
    with TrainingMonitor(recompute_every=STEPS_TO_COMPARISON) as monitor:
        monitor._detectors = copy.deepcopy(detectors)
        monitor.attach(rank.model, rank.optimizer, step=STEPS_TO_COMPARISON - 1)
        for step in range(1 + STEPS_TO_COMPARISON):
            if step == 1:
                strike(rank, place, bit)
            rank.step()
            twin.follow(rank)
    kinds = {each.kind for each in monitor.anomalies}
    by_value, by_replicas = bool(kinds & {"spike", "non_finite"}), rank.digest() != twin.digest()
    return by_value, by_replicas, "recompute_mismatch" in kinds, not (by_value or by_replicas)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50, help="for each row")
    trials = parser.parse_args().trials
    logging.disable()
    torch.set_num_threads(1), torch.manual_seed(0), random.seed(0)

    trained = Rank()
    with TrainingMonitor().attach(trained.model, trained.optimizer) as monitor:
        for _ in range(WARM_UP_STEPS):
            trained.step()
    print(f"| Flipped | Bits | {' | '.join(COLUMNS)} |\n{'|---' * (2 + len(COLUMNS))}|")
    for place in PLACES:
        for label, bits in BITS.items():
            counts = Counter()
            for _ in range(trials):
                outcome = trial(trained, monitor._detectors, place, random.choice(bits))
                counts.update(dict(zip(COLUMNS, map(int, outcome), strict=True)))
            shares = " | ".join(f"{counts[name] / trials:.0%}" for name in COLUMNS)
            print(f"| {place} | {label} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
