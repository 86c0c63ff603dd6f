# shellcheck shell=bash
# For bash and zsh: source "$(lattice compat-aliases)"
# Programs do not see aliases. For those, put `lattice compat-bin` on the PATH.
lattice_slurm_commands=$(dirname "${BASH_SOURCE[0]:-$0}")
for lattice_name in "$lattice_slurm_commands"/s*; do
    # shellcheck disable=SC2139 # only the name expands here
    alias "${lattice_name##*/}=\"\$lattice_slurm_commands\"/${lattice_name##*/}"
done
unset lattice_name
