"""Trains a small classifier with DDP under a monitor, and resumes from a verified checkpoint.

Submit it with train_monitored.sbatch, or run `torchrun --nproc-per-node 4 train_monitored.py`.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from lattice_sdk.training.pytorch import TrainingMonitor
from torch import nn
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
options = parser.parse_args()

has_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpu else "cpu")
if has_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if has_gpu else "gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
teacher = torch.randn(16, 4, device=device)
layers = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 4))
model = DistributedDataParallel(layers.to(device))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)

with TrainingMonitor() as monitor:
    done = 0
    if options.checkpoint.exists():
        saved = monitor.load_checkpoint(options.checkpoint, map_location="cpu")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
        if rank == 0:
            print(f"resuming after step {done}", flush=True)
    monitor.attach(model, optimizer, step=done)

    torch.manual_seed(1 + done * ranks + rank)
    for step in range(done + 1, options.steps + 1):
        inputs = torch.randn(64, 16, device=device)
        loss = nn.functional.cross_entropy(model(inputs), (inputs @ teacher).argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        if step % 500 == 0 and rank == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            monitor.save_checkpoint(state, options.checkpoint)
            print(f"step {step}: loss {loss.item():.3f}", flush=True)

if rank == 0:
    print(monitor)
dist.destroy_process_group()
