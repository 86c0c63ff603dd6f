"""What the tests of the actuators share: a cluster beside another scheduler."""

import json

from harness import wait_until

REMEDY = """#!/bin/sh
echo $LATTICE_NODE >>{work}/remedied
"""


class Beside:
    """A cluster whose verdicts act as `actuator` says. Its remedy `mend` only notes the node."""

    def __init__(self, cluster, actuator, *words, settings=None, grace="1ms"):
        self.cluster, self.actuator = cluster, {"interval": "50ms"} | actuator
        remedy = cluster.work / cluster.write("remedy", REMEDY.format(work=cluster.work))
        remedy.chmod(0o755)
        cluster.write("remedied", "")
        cluster.write("actuator.yaml", json.dumps(self.actuator))
        own = {
            "actuators": cluster.work / "actuator.yaml",
            "health.remedies": json.dumps({"mend": {"command": str(remedy)}}),
        }
        cluster.up(*words or ["--nodes", 2], settings=own | (settings or {}))
        cluster.admin("config set probes.enabled=false health.breaker_percent=100")
        self.set_grace(grace)

    def set_grace(self, grace):
        self.cluster.admin(f"config set health.drain_grace={grace}")

    def restart(self, **changes):
        self.actuator |= changes
        self.cluster.write("actuator.yaml", json.dumps(self.actuator))
        self.cluster.kill("server-1")
        self.cluster.up()

    def fail(self, node, *words, check="Fans"):
        self.cluster.run("health", "report", "--node", node, "--check", check, "--fatal", *words)

    def recover(self, node, check="Fans"):
        self.cluster.run("health", "report", "--node", node, "--check", check, "--healthy")

    def status(self):
        [status] = json.loads(self.cluster.attempt("-o", "json", "health", "actuators").stdout)
        return status

    def wait_for(self, node, detail="", **wanted):
        def find():
            rows = [row for row in self.status()["nodes"] if row["node"] == node]
            return rows and rows[0].items() >= wanted.items() and detail in rows[0]["detail"]

        wait_until(find)

    def wait_for_failure(self, text):
        wait_until(lambda: text in self.status()["failure"])

    def look_again(self):
        """Until a whole look has begun and ended, so that what has not happened will not."""
        for _ in range(2):
            last = self.status()["success_time_ms"]
            wait_until(lambda last=last: self.status()["success_time_ms"] > last)

    def remedied(self):
        return self.cluster.read("remedied").split()

    def stage(self, node):
        return self.cluster.json("health", "show", node)["stage"]
