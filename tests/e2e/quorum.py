"""What the tests of several servers share."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from harness import wait_until


def raft_status(shell, *words):
    return shell.json("admin", "raft", "status", *words)


def leader_of(shell, other_than=0):
    return wait_until(lambda: (id := raft_status(shell)["leader_id"]) != other_than and id)


def wait_for_voters(shell, ids):
    """Until just these are members, and each of them votes and is sound."""

    def are_sound():
        status = raft_status(shell)
        members = status["members"]
        return (
            status["leader_id"] == status["id"]
            and [member["id"] for member in members] == sorted(ids)
            and all(m["reachable"] and m["role"] != "standby" and not m["problem"] for m in members)
            and {member["id"]: member for member in members}
        )

    return wait_until(are_sound)


def assert_one_history(shell, data_dirs):
    """Each member's ledger comes to hold all that the leader's head vouches for."""
    head = shell.write("head", wait_until(lambda: shell.attempt("ledger", "head").stdout))
    for data in data_dirs:
        words = ["ledger", "verify", data / "ledger", "--head", head]
        wait_until(lambda words=words: shell.attempt(*words).returncode == 0)
        assert shell.json(*words)["vouched_size"] > 0


class Load:
    """Users who submit jobs and wait for them throughout a `with` block.

    At its end no call may have failed, and each job must exist once and have run once.
    """

    def __init__(self, shell, users=3):
        self.shell, self.users = shell, users
        self.numbers, self.jobs, self.is_over = itertools.count(), {}, False

    def work(self):
        while not self.is_over:
            name = f"load-{next(self.numbers)}"
            command = "echo $LATTICE_ALLOC_ID >>load-runs"
            self.jobs[name] = self.shell.submit_sh(command, "--wait", "--name", name)

    def advance(self, count=3):
        """Waits until so many more jobs have ended."""
        wanted = len(self.jobs) + count
        wait_until(lambda: len(self.jobs) >= wanted or any(user.done() for user in self.running))
        for user in self.running:
            if user.done():
                user.result()

    def __enter__(self):
        self.pool = ThreadPoolExecutor(self.users)
        self.running = [self.pool.submit(self.work) for _ in range(self.users)]
        return self

    def __exit__(self, failure, *_):
        self.is_over = True
        self.pool.shutdown(wait=not failure)
        if failure:
            return
        for user in self.running:
            user.result()
        listed = self.shell.json("status", "--all")
        found = [(job["name"], job["id"]) for job in listed if job["name"].startswith("load-")]
        assert sorted(found) == sorted(self.jobs.items())
        assert sorted(map(int, self.shell.read("load-runs").split())) == sorted(self.jobs.values())
