#!/bin/bash
#SBATCH --job-name=monitored
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:2
#SBATCH --time=00:30:00
#SBATCH --requeue

# From an environment that has PyTorch and lattice_sdk:
#   sbatch train_monitored.sbatch train_monitored.py --steps 2000
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun torchrun --nnodes "$SLURM_NNODES" --nproc-per-node "$SLURM_GPUS_ON_NODE" \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:29500" \
    "${@:-train_monitored.py}"
