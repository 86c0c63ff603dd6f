#!/bin/bash
#SBATCH -J simulate -N 4 -t 30

echo "$SLURM_JOB_NAME has the whole cluster: $SLURM_JOB_NODELIST"
