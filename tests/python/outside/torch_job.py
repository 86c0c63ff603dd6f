"""Runs the example. The first attempt stalls after step 2,000, and the second meets two faults."""

import gc
import json
import os
import runpy
import signal
import sys
from pathlib import Path

# Both save CPU time: collecting slows PyTorch's import, and gloo's thread spins if it preempts.
gc.disable()
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

import torch.distributed as dist  # noqa: E402
from lattice_sdk.training.pytorch import TrainingMonitor  # noqa: E402
from torch_faults import flip, flip_next_gradient  # noqa: E402

RANK = int(os.environ["RANK"])
attach = TrainingMonitor.attach


def attach_with_faults(monitor, model, optimizer, **options):
    weight = model.module[0].weight

    def after_step(*_):
        if monitor.step == 2001 and "SLURM_RESTART_COUNT" not in os.environ:
            monitor.flush(100)
            summary = {
                "environment": [sys.prefix, os.environ["CONDA_PREFIX"]],
                "backend": [dist.get_backend(), dist.get_world_size()],
                "anomalies": [each.message for each in monitor.anomalies],
                "runs": [each.runs for each in monitor.checks],
            }
            Path(f"{RANK}.tmp").write_text(json.dumps(summary))
            os.rename(f"{RANK}.tmp", f"{RANK}.json")
            signal.pause()
        if (monitor.step, RANK) == (2050, 2):
            flip(weight, bit=12)
        if (monitor.step, RANK) == (2200, 1):
            flip_next_gradient(weight, bit=0)
        if monitor.step == 2202:
            monitor.flush(100)

    attach(monitor, model, optimizer, **options)
    optimizer.register_step_post_hook(after_step)


TrainingMonitor.attach = attach_with_faults
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
gc.freeze()
