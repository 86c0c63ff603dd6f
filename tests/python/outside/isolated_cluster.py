"""A local cluster for frameworks whose servers listen on every address."""

import shlex

from compat import Slurm


def start(cluster, *words):
    """Its daemons and jobs are in a network namespace that has only loopback."""
    up = shlex.join(map(str, ["lattice", "cluster", "up", "--dir", cluster.dir, *words]))
    result = cluster.execute("unshare", "--net", "sh", "-c", f"ip link set lo up && {up}")
    assert result.returncode == 0, result.stderr
    cluster.env |= {"LATTICE_ENDPOINT": f"unix:{cluster.socket}", "OMP_NUM_THREADS": "1"}
    return Slurm(cluster)


def anomalies(cluster, *gpus):
    """What `lattice trust show` lists, for those of the GPUs that have any."""
    shown = {gpu: cluster.json("trust", "show", gpu).get("anomalies") for gpu in gpus}
    return {
        gpu: [(each["kind"], each["step"]) for each in found]
        for gpu, found in shown.items()
        if found
    }
