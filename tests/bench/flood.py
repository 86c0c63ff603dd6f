"""The daemons' memory while a job prints 10 GB with no limit on its record.

Usage: flood.py DIRECTORY_OF_THE_PROGRAMS [GIGABYTES [CASE...]]
The cases are alone, follower and s3. The last needs LATTICE_TEST_S3, as the tests do.
"""

import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

from common import Report, output_of, read_env, scratch_directory, start, wait_until

WARM_UP_BYTES = 64 << 20
MOST_GROWTH = 1.25
LINE = "step 1234 of 500000: loss 2.34567, learning rate 0.00030, 51234 tokens a second"


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def start_s3(work, stack):
    sys.path.append(str(Path(__file__).parents[1] / "e2e"))
    import s3

    (work / "s3").mkdir()
    server, ports = s3.start_seaweed(Path(os.environ["LATTICE_TEST_S3"]) / "weed", work / "s3")
    for port in ports:
        for kind in ("s3", "master", "volume", "filer"):
            stack.callback(Path(f"/tmp/seaweedfs-{kind}-grpc-{port}.sock").unlink, missing_ok=True)
    stack.enter_context(server)
    stack.callback(server.kill)
    keys = f"aws_access_key_id = {s3.ACCESS_KEY}\naws_secret_access_key = {s3.SECRET_KEY}"
    (work / "keys").write_text(f"[default]\n{keys}\n")
    bucket = stack.enter_context(closing(s3.Bucket(ports[0], work / "keys")))

    def has_bucket():
        try:
            return bucket.request("PUT")[0] == 200
        except ConnectionError:
            return False

    wait_until(has_bucket)
    return bucket.settings | {"logs.archive": bucket.url("logs")}


class Cluster:
    def __init__(self, programs, work, stack, settings):
        self.work, self.dir, self.stack = work, work / "cluster", stack
        self.program, self.env = programs / "lattice", {"PATH": "/usr/bin:/bin"}
        sets = [f"--set={key}={value}" for key, value in settings.items()]
        self.run("cluster", "up", "--dir", self.dir, "--nodes", 1, *sets)
        stack.callback(self.run, "cluster", "down", "--dir", self.dir)
        self.env |= read_env(self.dir / "env")
        self.run("admin", "config", "set", "logs.max_size=1T")

    def run(self, *words):
        return output_of(self.program, *words, env=self.env, cwd=self.work)

    def flood(self, size, is_followed):
        """Its rate, and the peaks of the server, the agent and the supervisor."""
        out, mark = self.work / "out", self.work / "supervisor"
        script = f"yes {LINE} | head -c {size}; echo $PPID >new; mv new {mark}; exec sleep 1d"
        files = ["--output-file=out", "--error=err"]
        job = int(self.run("submit", "--parsable", *files, "--", "sh", "-c", script))
        began = time.monotonic()
        with ExitStack() as stack:
            if is_followed:
                words = [self.program, "logs", "--follow", "--stored", job]
                start(stack, *words, env=self.env, stdout=subprocess.DEVNULL)
            wait_until(lambda: time.sleep(0.1) or mark.exists(), seconds=3600)
        seconds = time.monotonic() - began
        supervisor = peak_mb(int(mark.read_text()))
        self.run("cancel", job)
        wait_until(lambda: time.sleep(0.1) or not any(self.dir.glob("n1/logs/[so]*/*")), 3600)
        if out.stat().st_size != size:
            sys.exit(f"the job's file has {out.stat().st_size} of {size} bytes")
        gaps = re.findall(r"lacks (\d+) bytes", self.run("logs", "--stored", "--stderr", job))
        self.lacking_mb = sum(map(int, gaps)) / 1e6
        out.unlink()
        mark.unlink()
        pids = [int((self.dir / f"{name}.pid").read_text()) for name in ("server-1", "n1")]
        return size / seconds / 1e6, [*map(peak_mb, pids), supervisor]


def main():
    programs = Path(sys.argv[1]).resolve()
    size = int(float(sys.argv[2]) * 1e9) if sys.argv[2:] else 10**10
    usual = ["alone", "follower", *["s3"] * ("LATTICE_TEST_S3" in os.environ)]
    report = Report(f"{size / 1e9:g} GB", "64 MiB")
    for case in sys.argv[3:] or usual:
        with ExitStack() as stack:
            work = scratch_directory(stack)
            cluster = Cluster(programs, work, stack, start_s3(work, stack) if case == "s3" else {})
            _, before = cluster.flood(WARM_UP_BYTES, case == "follower")
            rate, after = cluster.flood(size, case == "follower")
        report.add(f"{case}: the job's output, MB a second", rate, None)
        report.add(f"{case}: left out of the record, MB", cluster.lacking_mb, None)
        for name, late, early in zip(("server", "agent", "supervisor"), after, before, strict=True):
            report.add(f"{case}: the {name}'s peak, MB", late, early, at_most=MOST_GROWTH)
    return 0 if report.all_met else 1


if __name__ == "__main__":
    sys.exit(main())
