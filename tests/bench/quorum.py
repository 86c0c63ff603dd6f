"""Three members of Lattice and three of etcd, in turns on the same machine; then 10,000 agents.

Usage: quorum.py BUILD_DIRECTORY
"""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from common import Report, Servers, free_ports, output_of, scratch_directory, start, wait_until

MEMBERS = range(1, 4)
ROUNDS = 5
LONE_WRITES = 2000
CLIENTS = 64
CROWD_WRITES = 19200
AGENTS = 10000
STEADY_SECONDS = 60


class Lattice:
    kind = "held"

    def __init__(self, servers):
        self.servers = servers
        self.url, self.start, self.processes = servers.url, servers.start, servers.processes
        # A job is refused while no node could run it.
        servers.start_agents(1)

    def leader(self):
        """Its id and term, once every member follows it."""
        status = self.servers.status()
        is_whole = all(
            each["reachable"]
            and not each["problem"]
            and each["applied_index"] >= status["commit_index"]
            for each in status["members"]
        )
        return is_whole and status["leader_id"] and (status["leader_id"], status["term"])

    def write_count(self):
        return self.servers.json("admin", "tenant", "list")[0]["live_allocations"]


class Etcd:
    kind = "etcd"

    def __init__(self, work, stack):
        self.work, self.stack = work, stack
        self.first_port = free_ports(2 * len(MEMBERS))
        self.processes = {}
        for member in MEMBERS:
            self.start(member)

    def url(self, member, is_for_peers=False):
        return f"http://127.0.0.1:{self.first_port + 2 * (member - 1) + is_for_peers}"

    def start(self, member):
        flags = {
            "name": member,
            "data-dir": self.work / f"etcd-{member}",
            "logger": "zap",
            "log-level": "warn",
            "listen-client-urls": self.url(member),
            "advertise-client-urls": self.url(member),
            "listen-peer-urls": self.url(member, True),
            "initial-advertise-peer-urls": self.url(member, True),
            "initial-cluster": ",".join(f"{each}={self.url(each, True)}" for each in MEMBERS),
        }
        words = [f"--{name}={value}" for name, value in flags.items()]
        self.processes[member] = start(self.stack, "etcd", *words, stderr=subprocess.DEVNULL)

    def statuses(self):
        endpoints = ",".join(map(self.url, MEMBERS))
        command = ["etcdctl", f"--endpoints={endpoints}", "endpoint", "status", "-w", "json"]
        result = subprocess.run(
            command, capture_output=True, env=os.environ | {"ETCDCTL_API": "3"}, check=False
        )
        return [] if result.returncode else [each["Status"] for each in json.loads(result.stdout)]

    def leader(self):
        statuses = self.statuses()
        if len({(each.get("leader"), each["header"]["revision"]) for each in statuses}) != 1:
            return None
        leading = (
            member
            for member, each in zip(MEMBERS, statuses, strict=True)
            if each.get("leader") == each["header"]["member_id"]
        )
        member = next(leading, None)
        return member and (member, statuses[0]["raftTerm"])

    def write_count(self):
        return max(each["header"]["revision"] for each in self.statuses())


def load(servers, system, clients, count):
    """The rate, p50, p99, and how many elections there were."""
    leader, term = wait_until(system.leader)
    before = system.write_count()
    figures = servers.write(system.kind, "load", clients, count, system.url(leader))
    if system.write_count() != before + count:
        sys.exit(f"{system.kind}: not every write was made once")
    return *figures, wait_until(system.leader)[1] - term


def fail_over(servers, system):
    leader, _ = wait_until(system.leader)
    others = [system.url(member) for member in MEMBERS if member != leader]
    (ms,) = servers.write(system.kind, "failover", system.processes[leader].pid, *others)
    system.processes[leader].wait()
    system.start(leader)
    wait_until(system.leader)
    return (ms,)


def in_turns(systems, measure):
    """For each figure that `measure` gives: its values under each system."""
    rounds = [[measure(system) for system in systems] for _ in range(ROUNDS)]
    by_system = [list(zip(*results, strict=True)) for results in zip(*rounds, strict=True)]
    return list(zip(*by_system, strict=True))


def medians(figure):
    return map(statistics.median, figure)


def compare_writes(build, report):
    with ExitStack() as stack:
        work = scratch_directory(stack)
        servers = Servers(build, work, stack, len(MEMBERS))
        systems = Lattice(servers), Etcd(work, stack)
        _, p50, p99, _ = in_turns(systems, lambda each: load(servers, each, 1, LONE_WRITES))
        report.add("One client: median latency, ms", *medians(p50), at_most=1)
        report.add("One client: 99th percentile, ms", *medians(p99))
        rate, _, p99, elections = in_turns(
            systems, lambda each: load(servers, each, CLIENTS, CROWD_WRITES)
        )
        report.add(f"{CLIENTS} clients: writes per second", *medians(rate), at_least=2)
        report.add(f"{CLIENTS} clients: 99th percentile, ms", *medians(p99))
        report.add(f"{CLIENTS} clients: elections", sum(elections[0]), None, at_most=0)
        (ms,) = in_turns(systems, lambda each: fail_over(servers, each))
        report.add("From a leader's kill to a write, ms", *medians(ms), at_most=1)


def cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((each / "schedstat").read_text().split()[0]) for each in threads) / 1e9


def carry_agents(build, report):
    with ExitStack() as stack:
        servers = Servers(build, scratch_directory(stack), stack, len(MEMBERS))
        agents = servers.start_agents(AGENTS)
        before = servers.status()
        leader = servers.processes[before["leader_id"]]
        spent = cpu_seconds(leader.pid)
        time.sleep(STEADY_SECONDS)
        percent = 100 * (cpu_seconds(leader.pid) - spent) / STEADY_SECONDS
        report.add(f"{AGENTS:,} agents: the leader's % of a core", percent, None, at_most=5)

        began = time.monotonic()
        leader.kill()
        dials = int(agents.stdout.readline())
        report.add("From its kill until all are back, s", time.monotonic() - began, None)
        report.add("Connections tried meanwhile", dials, None)
        report.add("Elections in all", servers.status()["term"] - before["term"], None, at_most=1)
        logs = "".join((servers.work / f"{each}.log").read_text() for each in MEMBERS)
        report.add("Nodes that were ever Degraded", logs.count(" is Degraded\n"), None)
        report.add("Nodes that were ever Down", logs.count(" is Down\n"), None, at_most=0)
        ready = sum(node["connected"] for node in servers.json("nodes"))
        report.add("Nodes that are connected", ready, None, at_least=AGENTS)


def main():
    build = Path(sys.argv[1]).resolve()
    peer = output_of("etcd", "--version").splitlines()[0].split()[-1]
    print(f"Beside etcd {peer}, on {os.cpu_count()} cores, medians of {ROUNDS} rounds")
    report = Report("Lattice", "etcd")
    compare_writes(build, report)
    carry_agents(build, report)
    return 0 if report.all_met else 1


if __name__ == "__main__":
    sys.exit(main())
