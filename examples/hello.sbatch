#!/bin/bash
#SBATCH --job-name=hello
#SBATCH --output=hello-%j.out
#SBATCH --time=1

echo "Hello from job $SLURM_JOB_ID on $SLURM_JOB_NODELIST, as $(id -un)."
