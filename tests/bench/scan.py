"""`lattice health scan` beside `grep -F -f` with its own keywords, on logs of 100 MB.

Usage: scan.py PROGRAM_DIRECTORY

Both are whole programs that read a cached file and write to a file. The logs are made up, in
syslog's form, from the kinds of message that a GPU node has.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from common import Report, output_of, scratch_directory

LOG_BYTES = 100_000_000
RUNS = 11

# Each has a weight.
ROUTINE = {
    "[UFW BLOCK] IN=eno1 OUT= MAC=3c:ec:ef:{b:02x}:10:7a:08:00 SRC=10.1.{b}.7 DST=10.1.0.4 LEN=60"
    " TOS=0x00 PREC=0x00 TTL=63 ID={n} DF PROTO=TCP SPT={n} DPT=22 WINDOW=64240 SYN URGP=0": 150,
    'audit: type=1400 audit(1727{n}.120:{b}): apparmor="STATUS" operation="profile_load"'
    ' profile="unconfined" name="cri-containerd.apparmor.d" pid={n} comm="apparmor_parser"': 120,
    "cni0: port {b}(veth{n:x}) entered forwarding state": 150,
    "device veth{n:x} left promiscuous mode": 100,
    "IPv6: ADDRCONF(NETDEV_CHANGE): veth{n:x}: link becomes ready": 80,
    "LustreError: {n}:0:(client.c:1255:ptlrpc_import_delay_req()) @@@ IMP_CLOSED req@{n:016x}": 80,
    "nfs: server 10.1.{b}.2 not responding, still trying": 50,
    "python3[{n}]: segfault at {n:x} ip 00007f3a{n:08x} sp 00007ffd{n:08x} error 4 in"
    " libtorch_cuda.so[7f3a10000000+5{n:x}]": 30,
    "Memory cgroup out of memory: Killed process {n} (pt_data_worker) total-vm:{n}kB,"
    " anon-rss:{n}kB, file-rss:0kB, shmem-rss:0kB, UID:1042 pgtables:{b}kB oom_score_adj:0": 30,
    "[{n:7}]  1042 {n}  {n}   {n}   {n}        0             0 pt_data_worker": 100,
    " do_syscall_64+0x5{b:x}/0xc0": 50,
    "EXT4-fs (nvme{b}n1p1): mounted filesystem with ordered data mode. Quota mode: none.": 40,
    # These have a keyword, but are no faults.
    "mlx5_core 0000:{pci}:00.0 ens{b}np0: Link up": 10,
    "NVRM: nvAssertFailedNoLog: Assertion failed: status == NV_OK @ rs_client.c:{b}": 5,
    "nvidia-nvswitch2: open (major=510)": 5,
}
FAULTS = [
    "NVRM: Xid (PCI:0000:{pci}:00): 45, pid={n}, name=python3, Ch {b:08x}",
    "NVRM: Xid (PCI:0000:{pci}:00): 95, pid={n}, Uncontained: LTC TAG (0x2, 0x1). RST: Yes",
    "NVRM: Xid (PCI:0000:{pci}:00): 13, pid={n}, name=python3, Graphics SM Warp Exception on"
    " (GPC 1, TPC 3, SM 0): Out Of Range Address",
    "NVRM: Xid (PCI:0000:{pci}:00): 145, RLW_SRC_TRACK Nonfatal XC1 i0 Link 12 (0x040988e2"
    " 0x00000008 0x00000000 0x00000000 0x00000000 0x00000000)",
    "nvidia-nvswitch0: SXid (PCI:0000:{pci}:00.0): 20009, Non-fatal, Link 04 RX Short Error Rate",
    "mlx5_core 0000:{pci}:00.0 ens{b}np0: TX timeout detected",
    "pcieport 0000:{pci}:01.1: PCIe Bus Error: severity=Corrected, type=Data Link Layer",
]
BUSES = ["18", "2a", "3a", "5d", "9a", "ab", "ba", "db"]


def write_log(path: Path, fault_share: float) -> int:
    """Returns how many faults it holds."""
    chance = random.Random(1)

    def fill(form: str) -> str:
        return form.format(
            n=chance.randrange(1000, 999999), b=chance.randrange(256), pci=chance.choice(BUSES)
        )

    routine = [fill(form) for form in chance.choices(list(ROUTINE), ROUTINE.values(), k=50000)]
    faults = [fill(form) for form in chance.choices(FAULTS, k=5000)]
    size = fault_count = 0
    uptime = 0.0
    with path.open("w") as log:
        while size < LOG_BYTES:
            uptime += chance.random()
            is_fault = chance.random() < fault_share
            fault_count += is_fault
            day = time.strftime("%b %e %T", time.gmtime(uptime))
            message = chance.choice(faults if is_fault else routine)
            size += log.write(f"{day} gpu-a17 kernel: [{uptime:12.6f}] {message}\n")
    return fault_count


def run_ms(words: list[str | Path], output: Path) -> float:
    with output.open("w") as file:
        started = time.perf_counter()
        subprocess.run(words, stdout=file, check=True, env=os.environ | {"LC_ALL": "C"})
        return (time.perf_counter() - started) * 1000


def main() -> int:
    lattice = Path(sys.argv[1]) / "lattice"
    report = Report("Lattice", "grep")
    with ExitStack() as stack:
        work = scratch_directory(stack)
        log, keywords = work / "kern.log", work / "keywords"
        keywords.write_text(output_of(lattice, "health", "scan", "--keywords"))
        commands: dict[str, list[str | Path]] = {
            "JSON": [lattice, "health", "scan", log, "-o", "json"],
            "table": [lattice, "health", "scan", log],
            "grep": ["grep", "-F", "-f", keywords, log],
        }
        for one_in, at_most in [(1000, 1), (20, None), (1, None)]:
            fault_count = write_log(log, 1 / one_in)
            times: dict[str, list[float]] = {name: [] for name in commands}
            for _ in range(RUNS):
                for name, words in commands.items():
                    times[name].append(run_ms(words, work / name))
            with (work / "JSON").open() as found:
                if len(json.load(found, object_hook=len)) != fault_count:
                    sys.exit(f"the scan did not find the log's {fault_count} faults")
            for name in ["JSON", "table"]:
                report.add(
                    f"100 MB, 1 line in {one_in} a fault, as {name} (ms)",
                    statistics.median(times[name]),
                    statistics.median(times["grep"]),
                    at_most=at_most,
                )
    return 0 if report.all_met else 1


if __name__ == "__main__":
    sys.exit(main())
