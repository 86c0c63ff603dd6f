"""Restarts a lone server, which then has its state from its log or from a snapshot."""

import pytest

both_ways = pytest.mark.parametrize("from_snapshot", [False, True], ids=["log", "snapshot"])


def restart_settings(from_snapshot):
    often = {"quorum.snapshot_entries": 16} if from_snapshot else {}
    return often | {"limits.finished_allocations": 1}


def restart(cluster, from_snapshot):
    def snapshots():
        return set(cluster.dir.glob("server-1/raft/snapshot-*.meta"))

    earlier = snapshots()
    while from_snapshot and snapshots() <= earlier:
        cluster.run("cancel", cluster.submit_sh("true", "--hold"))
    cluster.kill("server-1")
    cluster.up()
