"""The work that a year of real faults loses, with and without the health engine.

Usage: fault_replay.py PROGRAMS DATA [SEEDS]

PROGRAMS has rm-replay, and DATA has traces/gpu-faults. doc/fault-replay.md gives the method.
"""

import json
import math
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

from common import output_of, scratch_directory

NODES, DAYS, LOAD, USERS = 400, 348, 0.85, 24
SIZES = (1, 2, 4, 8, 16, 32, 64)
SHORTEST_SECONDS, LONGEST_SECONDS = 1800, 48 * 3600

SEEN = [
    {"match": "Stress Test", "harm": "down"},
    {"match": "Unknown Error", "harm": "crashes", "monitor": "fatal"},
]
STRICT = [{"match": each, "harm": "none", "monitor": "fatal"} for each in ("Fan", "Power Supply")]
BOTH, HEALTH = ("manual", "health"), ("health",)
# A label, the assumptions, the responses, and the jobs' sizes. A case that cannot change the manual
# response is compared with the last one above it.
CASES = [
    ("The defaults", {}, (*BOTH, "oracle"), SIZES),
    ("Without job or node", {"blame": False}, HEALTH, SIZES),
    ("Monitors see unknown errors", {"classes": SEEN}, HEALTH, SIZES),
    ("Remedies cure half", {"remedy_success": 0.5}, HEALTH, SIZES),
    ("The breaker allows 4 holds", {"breaker_most_held": 4}, HEALTH, SIZES),
    ("Fans and power supplies are fatal", {"classes": STRICT}, HEALTH, SIZES),
    ("1 false alarm a node-year", {"false_alarms": 1}, HEALTH, SIZES),
    ("A person acts in 5 min", {"notice_after": "5m"}, BOTH, SIZES),
    ("A person acts in 8 h", {"notice_after": "8h"}, BOTH, SIZES),
    ("No checkpoints", {"checkpoint_every": "0s"}, BOTH, SIZES),
    ("Jobs of 1 to 8 nodes", {}, BOTH, SIZES[:4]),
    ("Jobs of 1 node; a person in 8 h", {"notice_after": "8h"}, BOTH, SIZES[:1]),
    ("The same, without job or node", {"notice_after": "8h", "blame": False}, HEALTH, SIZES[:1]),
]
COUNTS = {
    "Failed": "fault_requeues",
    "Evicted": "evictions",
    "Out, node-h": "out_of_service_node_hours",
    "Holds": "holds",
    "By blame": "blame_holds",
    "False": "false_holds",
    "Jobs held": "job_holds",
    "Trips": "breaker_trips",
}


def write_workload(path, seed, sizes):
    """Jobs that arrive at random, with run times spread evenly on a logarithmic scale."""
    draw = random.Random(seed)
    work, jobs = LOAD * NODES * DAYS * 86400, []
    while work > 0:
        run = round(SHORTEST_SECONDS * (LONGEST_SECONDS / SHORTEST_SECONDS) ** draw.random())
        limit = math.ceil(run * 4 ** draw.random())
        nodes, user = draw.choice(sizes), draw.randint(1, USERS)
        jobs.append((draw.randrange(DAYS * 86400), run, nodes, limit, user))
        work -= nodes * run
    rows = (
        f"{number} {at} -1 {run} {nodes} -1 -1 {nodes} {limit} -1 1 {user} 1 -1 -1 -1 -1 -1\n"
        for number, (at, run, nodes, limit, user) in enumerate(sorted(jobs), 1)
    )
    path.write_text(f"; MaxProcs: {NODES}\n{''.join(rows)}")


def print_row(label, response, runs, manual):
    lost = [run["lost_node_hours"] for run in runs]
    changes = [
        100 * (own / run["lost_node_hours"] - 1) for own, run in zip(lost, manual, strict=True)
    ]
    change = (
        ""
        if runs is manual
        else f"{mean(changes):+.0f}% ({min(changes):+.0f} to {max(changes):+.0f})"
    )
    share = mean(run["lost_share"] for run in runs)
    counts = "".join(
        f"{mean(run[key] for run in runs):{len(title) + 2},.0f}" for title, key in COUNTS.items()
    )
    print(f"{label:34}{response:8}{mean(lost):13,.0f}{share:7.2%}{change:>21}{counts}", flush=True)


def main(programs, data, seed_count="5"):
    faults = Path(data) / "traces/gpu-faults/fault_trace.json"
    if not faults.exists():
        sys.exit(f"there is no {faults}")
    seeds = range(1, int(seed_count) + 1)
    with ExitStack() as stack:
        work = scratch_directory(stack)
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        stack.callback(pool.shutdown, cancel_futures=True)
        for sizes in {case[3] for case in CASES}:
            for seed in seeds:
                write_workload(work / f"{len(sizes)}-{seed}.swf", seed, sizes)

        def replay(number, response, seed):
            _, assumed, _, sizes = CASES[number]
            output = work / f"{number}-{response}-{seed}"
            output_of(
                Path(programs) / "rm-replay",
                f"--trace={work}/{len(sizes)}-{seed}.swf",
                f"--faults={faults}",
                f"--response={response}",
                "--assume=-",
                f"--output={output}",
                "--quiet",
                input=json.dumps(assumed | {"seed": seed}),
            )
            summary = json.loads((output / "summary.json").read_text())
            if summary["skipped_rows"]:
                sys.exit(f"jobs were skipped: {summary['skipped']}")
            return summary

        started = {
            (number, response): [pool.submit(replay, number, response, seed) for seed in seeds]
            for number, case in enumerate(CASES)
            for response in case[2]
        }
        print(f"{NODES} nodes for {DAYS} days at a load of {LOAD}; means of {len(seeds)} seeds")
        titles = "".join(f"  {title}" for title in COUNTS)
        print(f"{'':42}{'Lost, node-h':>13}{'Share':>7}{'Against manual':>21}{titles}")
        manual = None
        for (number, response), futures in started.items():
            runs = [each.result() for each in futures]
            manual = runs if response == "manual" else manual
            print_row(CASES[number][0] * (response == CASES[number][2][0]), response, runs, manual)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
