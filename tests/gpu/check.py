"""What only a real GPU can show. It must be idle. Usage: check.py PROGRAM_DIRECTORY WORKLOAD"""

import json
import statistics
import subprocess
import sys
import time

ROUNDS = 20
BUDGET = 0.02
LONGEST_RUN_MS = 50
MOST_CONTEXT_MIB = 1024
programs, workload = sys.argv[1:]
failures = []


def check(is_met, text):
    print(f"{'ok    ' if is_met else 'FAILED'}  {text}", flush=True)
    if not is_met:
        failures.append(text)


def start(*words):
    words = [f"{programs}/lattice", "probe", "run", "-o", "json", *words]
    return subprocess.Popen(words, stdout=subprocess.PIPE, text=True)


def finish(process):
    return json.loads(process.communicate()[0] or sys.exit("No probe could be run."))


def check_runs(name, results):
    """Each of `results` is of one probe on one GPU, from a context of its own."""
    troubles = {f"{r['outcome']}: {r['detail']}" for r in results if r["outcome"] != "passed"}
    check(not troubles, f"{name}: {len(results)} clean passes {sorted(troubles) or ''}")
    reached, expected = min(len(r["units"]) for r in results), results[0]["expected_units"]
    check(0 < reached == expected, f"{name}: each reached {reached} of {expected} units")
    ids = {unit for r in results for unit in r["units"]}
    check(len(ids) == expected, f"{name}: {len(ids)} different ids across contexts")
    # The first probe's time includes making the context.
    ms = statistics.median(r["duration_us"] for r in results) / 1000
    check(ms <= LONGEST_RUN_MS or name.endswith("fma"), f"{name}: {ms:.1f} ms")


def used_mib(uuid):
    words = ["nvidia-smi", "-i", uuid, "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(words))


def check_deep_run_and_context(uuid):
    idle = most = used_mib(uuid)
    process = start("--gpu", uuid, "--deep", "--probe", "tensor")
    while process.poll() is None:
        most = max(most, used_mib(uuid))
    (result,) = finish(process)["results"]
    check(result["outcome"] == "passed", f"a deep run passes, at {result['readings']}")
    check(0 < most - idle <= MOST_CONTEXT_MIB, f"the context takes {most - idle} MiB")
    check(used_mib(uuid) <= idle, "all of it is given back")


def check_slowdown(uuid):
    words = ["env", f"CUDA_VISIBLE_DEVICES={uuid}", workload, "60"]
    alone = float(subprocess.check_output(words))
    job = subprocess.Popen(words, stdout=subprocess.PIPE)
    runs = 0
    while job.poll() is None:
        (result,) = finish(start("--gpu", uuid, "--probe", "fma"))["results"]
        runs += result["outcome"] == "passed"
        time.sleep(result["duration_us"] / 1e6 * (1 / BUDGET - 1))
    loss = 1 - float(job.communicate()[0]) / alone
    check(runs and loss <= BUDGET, f"{runs} runs at the agent's pace slow a job by {loss:.2%}")


def check_health():
    words = [f"{programs}/lattice", "health", "check", "--only", "gpu"]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    print(result.stdout, result.stderr, sep="", end="")
    check(
        result.returncode == 0 and " 0 skipped" in result.stdout,
        "the health monitor finds it sound",
    )


def main():
    check_health()
    documents = [finish(start()) for _ in range(ROUNDS)]
    runs = {}
    for result in (each for document in documents for each in document["results"]):
        runs.setdefault(f"GPU {result['device']} {result['probe']}", []).append(result)
    for device in documents[0]["devices"]:
        print(f"GPU {device['device']}: {device['model']} ({device['fingerprint']})")
    for name, results in sorted(runs.items()):
        check_runs(name, results)
    check_deep_run_and_context(documents[0]["devices"][0]["uuid"])
    check_slowdown(documents[0]["devices"][0]["uuid"])
    sys.exit(f"{len(failures)} checks failed" if failures else 0)


main()
