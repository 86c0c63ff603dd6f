"""A real agent under a leader that the test plays, for what no real leader does on demand."""

import json
import os
import queue
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import nvsentinel
from harness import DEADLINE_SECONDS, SOURCE, wait_until

OUTCOMES = [None, "waiting", "running", "succeeded", "failed", "unavailable"]
KINDS = {"remedy": 1, "verify": 2, "fingerprint": 3}


class Node:
    """`received` is all that the present connection has brought."""

    def __init__(self, shell):
        self.shell, self.work = shell, shell.work
        self.spool = self.work / "spool"
        self.socket = self.spool / "health.sock"
        self.types = nvsentinel.message_types(SOURCE / "proto", "lattice/v1/agent.proto")
        self.server = self.process = self.outgoing = None
        self.received, self.orders, self.jobs, self.settings = [], [], [], {}
        self.committed, self.commits, self.index = {}, True, 0

    def serve(self):
        connect = grpc.stream_stream_rpc_method_handler(
            self.connect,
            self.types["AgentMessage"].FromString,
            self.types["ServerMessage"].SerializeToString,
        )
        service = grpc.method_handlers_generic_handler(
            "lattice.v1.AgentService", {"Connect": connect}
        )
        self.pool, self.received = ThreadPoolExecutor(8), []
        self.server = grpc.server(self.pool, [service])
        self.server.add_insecure_port(f"unix:{self.work}/leader.sock")
        self.server.start()
        return self

    def connect(self, messages, context):
        outgoing = self.outgoing = queue.SimpleQueue()
        context.add_callback(lambda: outgoing.put(None))
        hello = next(messages)
        self.tell(welcome={"heartbeat_interval_ms": DEADLINE_SECONDS * 1000})
        self.tell(health_ack=self.committed)
        self.tell(healing_orders={"orders": self.orders})
        self.assign(*self.jobs)
        self.received = [hello]
        self.pool.submit(self.listen, messages, self.received)
        yield from iter(outgoing.get, None)

    def listen(self, messages, received):
        for message in messages:
            report = message.healing_report
            if report.events and self.commits:
                self.committed = {"series": report.series, "sequence": report.events[-1].sequence}
                self.tell(health_ack=self.committed)
            received.append(message)

    def tell(self, **fields):
        self.outgoing.put(self.types["ServerMessage"](**fields))

    def depose(self):
        if self.server:
            self.server.stop(0).wait()
        self.server = None

    def start(self, *wrapper, **settings):
        self.settings |= settings
        config = {"name": "n1", "server": f"unix:{self.work}/leader.sock", "cgroup": "off"}
        config |= {"spool_dir": str(self.spool), "gpus.simulated": True} | self.settings
        self.shell.write("agent.yaml", json.dumps(config))
        self.received = []
        with (self.work / "agent.log").open("w") as log:
            self.process = self.shell.start(
                *wrapper, "lattice-agent", "-c", "agent.yaml", stdin=None, stdout=log, stderr=log
            )
        wait_until(lambda: "listening" in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        return self

    def stop(self, signal_number=signal.SIGTERM):
        if self.process:
            self.process.send_signal(signal_number)
            assert self.process.wait(DEADLINE_SECONDS) in (0, -signal.SIGKILL), self.log()
        self.process = None
        return self

    def kill(self):
        return self.stop(signal.SIGKILL)

    def refusal(self, settings):
        self.shell.write("bad.yaml", f"name: n1\nspool_dir: bad\ncgroup: off\n{settings}\n")
        result = self.shell.execute("lattice-agent", "-c", "bad.yaml")
        assert result.returncode == 1 and "Hint: " in result.stderr, result
        return result.stderr

    def log(self):
        return self.shell.read("agent.log")

    def report(self, *events, **options):
        nvsentinel.report(self.socket, *events, **options)

    def hello(self):
        return wait_until(lambda: self.received)[0].hello

    def all(self, kind):
        return [getattr(each, kind) for each in list(self.received) if each.HasField(kind)]

    def numbered(self):
        return [each for report in self.all("healing_report") for each in report.events]

    def events(self, count):
        wait_until(lambda: len(self.numbered()) >= count)
        return [each.event for each in self.numbered()]

    def last(self, part):
        parts = [getattr(each, part) for each in self.all("healing_report") if each.HasField(part)]
        return parts[-1] if parts else None

    def order(self, number, kind, remedy="", faults=()):
        self.hello()
        order = {"id": number, "time_ms": 1, "kind": KINDS[kind], "remedy": remedy}
        self.orders = [order | {"faults": faults}]
        self.tell(healing_orders={"orders": self.orders})

    def result(self, number, outcome):
        def find():
            results = [each for report in self.all("healing_report") for each in report.results]
            found = [each for each in results if each.id == number]
            if found and found[-1].outcome >= OUTCOMES.index("succeeded"):
                assert OUTCOMES[found[-1].outcome] == outcome, found
            return found and OUTCOMES[found[-1].outcome] == outcome and found[-1]

        return wait_until(find)

    def job(self, number, line, is_first=True, **fields):
        identity = {"user": "tester", "uid": os.getuid(), "gid": os.getgid(), "home": "/"}
        launch = {"identity": identity, "is_first": is_first, "working_dir": str(self.work)}
        if is_first:
            launch |= {"command": ["/bin/sh", "-c", line], "input": "/dev/null"}
            launch |= dict.fromkeys(["output", "error_output"], "/dev/null")
            launch |= {"env": b"PATH=/usr/bin:/bin\0"}
        return {"allocation": number, "attempt": 1, "launch": launch} | fields

    def assign(self, *jobs):
        self.jobs, self.index = jobs, self.index + 1
        self.tell(assignments={"epoch": 1, "index": self.index, "assignments": jobs})

    def outcome(self, number):
        return wait_until(
            lambda: [each.outcome for each in self.all("report") if each.allocation == number]
        )[0]

    def close(self):
        try:
            if self.process and self.server and self.jobs:
                self.assign()
                wait_until(lambda: not list(self.spool.glob("*.1")))
            self.stop()
        finally:
            self.depose()
