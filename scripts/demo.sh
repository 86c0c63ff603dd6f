#!/usr/bin/env bash
# Starts a cluster in a scratch directory, runs jobs on it, makes a simulated GPU lie, and stops it.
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

tell() { printf '\n# %s\n' "$*"; }

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

wait_for() { # PATTERN COMMAND...
    local deadline=$((SECONDS + 60))
    until [[ $("${@:2}") =~ $1 ]]; do
        if [ "$SECONDS" -ge "$deadline" ]; then
            echo "Error: \"${*:2}\" never showed $1" >&2
            exit 1
        fi
        sleep 0.1
    done
}

cd "$scratch"
cp "$examples"/*.sbatch .
tell "Real daemons, with simulated GPUs."
show lattice cluster up --dir cluster --nodes 4 --gpus 4
# shellcheck source=/dev/null
show . cluster/env

tell "Two Slurm scripts run to their end. Then a long job starts, on n1."
show lattice submit --nodelist 'n[3-4]' train.sbatch
show lattice submit --nodelist n1 hello.sbatch
show lattice logs 1 --follow
show lattice wait 1 2
lattice node drain --quiet 'n[2-4]'
show lattice submit --name pretrain --gpus-per-node 4 -- sleep 600
wait_for Running lattice status 3
lattice node undrain --quiet 'n[2-4]'
show lattice status

tell "One SM of a GPU under that job starts to get its arithmetic wrong, and raises no error."
show lattice cluster fault --dir cluster --gpu n1:0 --probe fma --sm 3 --rate 1.0
wait_for n1:0 lattice gpus --state quarantined
tell "The probes catch it."
show lattice gpus 'n[1-2]'
show lattice trust show n1:0

wait_for '"attempt": *2' lattice -o json status 3
tell "Job 3 has moved, and the jobs that the GPU may have touched are marked."
show lattice status
show lattice trust impact n1:0

tell "Job 1 ran elsewhere. Its receipt can be checked with no cluster, and cannot be edited."
printf '\n$ lattice receipt 1 > receipt.json\n'
lattice receipt 1 >receipt.json
show lattice cluster down --dir cluster
show lattice receipt verify receipt.json --key cluster/ledger.pub
printf '\n$ sed -i s/n3/n2/ receipt.json\n'
sed -i s/n3/n2/ receipt.json
if show lattice receipt verify receipt.json --key cluster/ledger.pub 2>&1; then
    echo "Error: an edited receipt was accepted" >&2
    exit 1
fi

cat <<TEXT

That cluster is gone. To start one to keep:

    ./dev install ~/.local && export PATH=~/.local/bin:\$PATH
    lattice cluster up --nodes 4 --gpus 4
    lattice submit examples/train.sbatch
TEXT
