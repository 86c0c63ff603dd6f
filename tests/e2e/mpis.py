"""Builds the programs in mpi/ with each MPI, and knows what they print."""

import os
import subprocess

import pytest
from harness import SOURCE

DEBIAN = ["mpich", "openmpi"]
NEWEST = ["newest-mpich", "newest-openmpi"]

# The transports of MPI listen on every interface unless they are told otherwise.
ON_LOOPBACK = {
    "UCX_NET_DEVICES": "lo",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


def prefix_of(mpi):
    if not os.environ.get("LATTICE_TEST_ALL"):
        pytest.skip("needs an MPI from conda-forge: ./dev test --all")
    return SOURCE / "build" / mpi.removeprefix("newest-")


def mpiexec_of(mpi):
    return prefix_of(mpi) / "bin/mpiexec" if mpi in NEWEST else f"mpiexec.{mpi}"


def build(mpi, directory):
    """allreduce.c, or for "pmi2" keys.c."""
    program = directory / mpi
    if program.exists():
        return program
    source = SOURCE / "tests/e2e/mpi" / ("keys.c" if mpi == "pmi2" else "allreduce.c")
    if mpi == "pmi2":
        command = ["cc", source, "-lpmi2"]
    elif mpi in NEWEST:
        # Their wrappers want conda-forge's compiler.
        prefix = prefix_of(mpi)
        command = ["cc", source, f"-I{prefix}/include", f"-L{prefix}/lib", "-lmpi"]
        command.append(f"-Wl,-rpath,{prefix}/lib")
    else:
        command = [f"mpicc.{mpi}", source]
    subprocess.run([*command, "-o", program], check=True)
    return program


def expected_lines(mpi, rank_nodes):
    size = len(rank_nodes)
    if mpi == "pmi2":
        return sorted(f"rank {rank} of {size}: {size} keys" for rank in range(size))
    total = size * (size + 1) // 2
    return sorted(
        f"rank {rank} of {size}: sum {total}, {rank_nodes.count(node)} on its node"
        for rank, node in enumerate(rank_nodes)
    )
