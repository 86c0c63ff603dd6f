# shellcheck shell=bash
# A Slurm job has this as its BASH_ENV, which bash reads after the profile of `#!/bin/bash -l`.
# Debian's profile replaces PATH, and the script would then find no srun, or a real Slurm's.
if shopt -q login_shell; then PATH=${BASH_SOURCE[0]%/*}:$PATH; fi
