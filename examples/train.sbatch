#!/bin/bash
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --time=00:10:00

echo "$SLURM_NTASKS tasks on $SLURM_JOB_NODELIST, with $SLURM_GPUS_ON_NODE GPUs on each node"
for epoch in 1 2 3; do
    sleep 1
    echo "epoch $epoch of 3"
done
