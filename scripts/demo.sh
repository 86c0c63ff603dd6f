#!/usr/bin/env bash
# Starts a cluster in a scratch directory, runs the Slurm scripts of examples/ on it, and stops it.
# Usage: demo.sh DIRECTORY_OF_THE_PROGRAMS
set -euo pipefail

programs=$(realpath "$1")
examples=$(realpath "$(dirname "$0")/../examples")
scratch=$(mktemp -d "${TMPDIR:-/tmp}/lattice-demo.XXXXXX")
export PATH=$programs:$PATH
unset LATTICE_TENANT LATTICE_TOKEN_FILE

clean_up() {
    lattice cluster down --quiet --dir "$scratch/cluster" || true
    rm -rf "$scratch"
}
trap clean_up EXIT

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

cd "$scratch"
cp "$examples"/*.sbatch .
show lattice cluster up --dir cluster --nodes 4 --gpus 4
# shellcheck source=/dev/null
show . cluster/env
show lattice nodes

show lattice submit hello.sbatch
show lattice wait 1
show lattice submit train.sbatch
show lattice submit simulate.sbatch
show lattice submit hello.sbatch
printf '\nJob 3 waits for all four nodes. Job 4 is short enough to run before it without delaying it.\n'
show lattice wait 4
show lattice status

show lattice logs 2 --follow
show lattice wait 2 3
show lattice logs 3
show cat hello-4.out
show lattice status
show lattice cluster down --dir cluster

cat <<TEXT

That cluster is gone. To start one to keep:

    ./dev install ~/.local && export PATH=~/.local/bin:\$PATH
    lattice cluster up --nodes 4
    lattice submit examples/hello.sbatch
TEXT
