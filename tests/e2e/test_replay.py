"""rm-replay as people run it, and against the published results of real logs."""

import csv
import gzip
import json
import math
import os
import pty
import random
import re
import shlex
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import SOURCE

# The mean bounded slowdowns of Gaussier, Glesser, Reis and Trystram (SC 2015).
PUBLISHED = {
    "KTH-SP2": (28481, 92.58),
    "CTC-SP2": (77199, 49.57),
    "CEA-Curie": (295540, 202.13),
}


class Replayer:
    def __init__(self, program, work):
        self.program, self.work = program, work

    def execute(self, *words, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        words = [self.program, *map(str, words)]
        return subprocess.run(words, cwd=self.work, check=False, timeout=900, **options)

    def __call__(self, *words, output="out"):
        result = self.execute(*words, f"--output={output}")
        assert result.returncode == 0, result.stderr
        self.printed = result.stdout
        return json.loads(self.read(f"{output}/summary.json"))

    def read(self, name):
        return (self.work / name).read_text()


@pytest.fixture
def replay(build_dir, tmp_path):
    return Replayer(build_dir.resolve() / "daemons/replay/rm-replay", tmp_path)


@pytest.fixture(scope="module")
def traces():
    data = Path(os.environ.get("LATTICE_TEST_DATA", SOURCE / "../shared/data")).resolve()
    if not data.is_dir():
        reason = f"there is no test data in {data}; set LATTICE_TEST_DATA"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return data / "traces"


def check_schedule(table, nodes):
    changes = []
    for job in csv.DictReader(table.splitlines()):
        assert float(job["submit"]) <= float(job["start"]) < float(job["end"])
        changes += [
            (float(job["start"]), int(job["nodes"])),
            (float(job["end"]), -int(job["nodes"])),
        ]
    busy = 0
    for _, change in sorted(changes):
        busy += change
        assert busy <= nodes


def slowdown_against_easy(replay, traces, name):
    trace = traces / f"easy-reference/{name}.easy.swf.gz"
    lattice = replay("--trace", trace, "--policy", "easy,lattice")
    (easy,) = lattice["baselines"]
    jobs, published = PUBLISHED[name]
    assert (easy["jobs"], lattice["jobs"], lattice["skipped"]) == (jobs, jobs, {})
    assert easy["mean_bounded_slowdown"] == pytest.approx(published, rel=0.03)
    assert lattice["mean_bounded_slowdown"] < easy["mean_bounded_slowdown"]
    assert lattice["max_wait_seconds"] <= 1.5 * easy["max_wait_seconds"]
    check_schedule(replay.read("out/jobs.csv"), lattice["nodes"])
    return lattice["mean_bounded_slowdown"] / easy["mean_bounded_slowdown"]


def test_easy_matches_the_published_slowdown_and_lattice_betters_it(replay, traces):
    assert slowdown_against_easy(replay, traces, "KTH-SP2") < 0.75


def test_lattice_halves_the_slowdown_over_the_three_reference_logs(replay, traces):
    if not os.environ.get("LATTICE_TEST_ALL"):
        pytest.skip("replays 400,000 jobs twice: ./dev test --all")
    if b"__asan_init" in replay.program.read_bytes():
        pytest.skip("replaying Curie takes minutes under the sanitizers")
    ratios = [slowdown_against_easy(replay, traces, name) for name in PUBLISHED]
    assert math.prod(ratios) ** (1 / len(ratios)) <= 0.5


def test_the_recorded_waits_and_the_order_of_rows_change_nothing(replay, traces):
    with gzip.open(traces / "easy-reference/KTH-SP2.easy.swf.gz", "rt") as file:
        lines = file.readlines()[:4000]
    header = [line for line in lines if line.startswith(";")]
    rows = [line.split() for line in lines[len(header) :]]
    (replay.work / "true.swf").write_text("".join(lines))
    chance = random.Random(1)
    chance.shuffle(rows)
    scrambled = [" ".join([*row[:2], str(chance.randrange(10**6)), *row[3:]]) for row in rows]
    (replay.work / "scrambled.swf").write_text("".join(header) + "\n".join(scrambled))
    for name in ("true", "scrambled"):
        replay("--trace", f"{name}.swf", "--policy", "easy,lattice", output=name)
    for table in ("jobs.csv", "easy/jobs.csv"):
        assert replay.read(f"true/{table}") == replay.read(f"scrambled/{table}")


@pytest.mark.parametrize(
    ("name", "jobs", "skipped"),
    [
        ("xdmod-phillips.sacct.gz", 4024, {"never_started": 239, "no_run_time": 22}),
        ("gcm-all-fields.sacct", 1, {"duplicate": 67}),
    ],
)
def test_real_sacct_output_loads(replay, traces, name, jobs, skipped):
    summary = replay("--trace", traces / "sacct" / name)
    assert (summary["jobs"], summary["skipped"], summary["policy"]) == (jobs, skipped, "lattice")
    assert all(re.search(rf"\b{rows}  \w", replay.printed) for rows in skipped.values())


def test_recorded_gpu_faults_requeue_jobs(replay, traces):
    faults = traces / "gpu-faults/fault_trace.json"
    summary = replay("--workload", "steady-state", "--faults", faults)
    assert summary["skipped"] == {}
    assert 0 < summary["fault_requeues"] <= summary["node_faults"] < 584
    assert summary["lost_node_hours"] > 0


def test_responses_to_recorded_faults_are_compared(replay, traces):
    (replay.work / "site.yaml").write_text("notice_after: 4h\n")
    faults = traces / "gpu-faults/fault_trace.json"
    words = "--workload=burst", f"--faults={faults}", "--assume=site.yaml"
    health = replay(*words, "--response=manual,health")
    (manual,) = health["baselines"]
    assert (manual["name"], manual["holds"], health["name"]) == ("manual", 0, "health")
    assert health["holds"] > 0 and health["fault_requeues"] < manual["fault_requeues"]
    assert "False holds" in replay.printed and "False holds" in replay.read("out/report.html")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--response=health", "needs --faults"),
        ("--faults=f --response=helth", "Choose manual"),
        ("--faults=f --assume=a", "--assume is for"),
        ("--faults=f --response=manual --health-policy=p", "--health-policy is for"),
        ("--faults=f --response=manual,health --policy=easy,fcfs", "one policy"),
    ],
)
def test_an_option_of_the_responses_is_never_ignored(replay, words, complaint):
    result = replay.execute("--workload=burst", *words.split())
    assert result.returncode == 2 and complaint in result.stderr


def test_the_same_command_gives_the_same_files(replay):
    for output, seed in (("a", 5), ("b", 5), ("c", 6)):
        replay("--workload=empty-to-full", f"--seed={seed}", output=output)
    for name in ("summary.json", "jobs.csv", "report.html"):
        assert replay.read(f"a/{name}") == replay.read(f"b/{name}") != replay.read(f"c/{name}")


def test_runs_are_compared_in_one_call_and_with_earlier_output(replay):
    (replay.work / "fair.yaml").write_text("hpc-batch:\r\n  fair_share: 0.9\r\n")
    replay("--workload", "burst", "--policy", "fcfs", "--name", "today", output="old")
    summary = replay(
        *("--workload", "burst", "--policy", "easy,lattice", "--weights", "fair.yaml"),
        *("--compare", "old"),
        output="new/deep",
    )
    assert [each["name"] for each in summary["baselines"]] == ["today", "easy"]
    assert summary["weights"]["hpc-batch"]["fair_share"] == 0.9
    assert re.search(r"today +easy +fair +against easy", replay.printed)
    assert re.search(r"Mean bounded slowdown.*% +better", replay.printed)
    assert json.loads(replay.read("new/deep/easy/summary.json"))["policy"] == "easy"

    page = replay.read("new/deep/report.html")
    assert not re.search(r"<script|<link|src=|href=|url\(|\bnan\b", page)
    plots = [ElementTree.fromstring(each) for each in re.findall(r"<svg.*?</svg>", page, re.DOTALL)]
    titles = [plot.get("aria-label") for plot in plots[:5]]
    assert titles == ["Utilization", "Queue", "Waits", "Slowdown by size", "Slowdown by length"]
    assert all(plot.find("*[@class='line s1']") is not None for plot in plots[:3])
    assert len(plots) == 5 + len(summary["tenants"])


def test_tuning_writes_weights_that_can_be_replayed(replay):
    summary = replay("--workload", "burst", "--tune", "--tune-trials", 3, "--tune-part", "25%")
    tuning = summary["tuning"]
    assert (
        tuning["trials"] == 3
        and tuning["search_jobs"] == (summary["jobs"] + tuning["search_jobs"]) // 4
    )
    assert tuning["rest_untuned"] == summary["baselines"][0]["mean_bounded_slowdown"]
    assert tuning["verdict"] in replay.printed
    assert "lattice admin vcluster set-weights --name=hpc-batch --priority=" in replay.printed
    again = replay("--workload", "burst", "--weights", "out/weights.yaml", output="again")
    assert again["weights"] == summary["weights"]


def test_a_server_takes_the_command_that_tuning_prints(replay, cluster):
    rows = (f"{n} {n} 0 60 1 -1 -1 1 60 -1 1 1 1 -1 -1 -1 -1 -1\n" for n in range(20))
    (replay.work / "log.swf").write_text("".join(rows))
    (replay.work / "start.yaml").write_text("energy: 0.625")
    tuning = replay("--trace", "log.swf", "--weights", "start.yaml", "--tune")["tuning"]
    assert not tuning["helps"]
    cluster.run(*shlex.split(tuning["command"])[1:])
    assert "0.625" in cluster.run("admin", "vcluster", "show", "default", "-o", "json")


def test_joined_gzip_files_are_read_from_a_pipe(replay):
    rows = [f"{number} 0 0 60 1 -1 -1 1 60 -1 1 1 1 -1 -1 -1 -1 -1\n" for number in (1, 2)]
    data = b"".join(gzip.compress(row.encode()) for row in rows)
    result = replay.execute(
        "--trace", "-", "--nodes", 2, "--output", "out", "--quiet", input=data, text=False
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert replay.read("out/jobs.csv") == "id,submit,start,end,nodes\n1,0,0,60,1\n2,0,0,60,1\n"


def test_progress_is_shown_only_on_a_terminal(replay):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as stderr:
        assert replay.execute("--workload", "empty-to-full", stderr=stderr).returncode == 0
        assert re.search(rb"\rlattice \[ +\] +0%", terminal.read(4096))
    assert "%" not in replay.execute("--workload", "empty-to-full").stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "either --trace or --workload"),
        ("--trace", 2, "--trace needs a value"),
        ("--trace x --policy slurm", 2, "Choose fcfs, easy or lattice"),
        ("--trace x --polciy easy", 2, "--polciy is not an option"),
        ("--trace x --tune --policy easy", 2, "lattice policy alone"),
        ("--trace x --target-wait 5", 2, "Give a unit"),
        ("--trace x", 1, "x does not exist"),
        ("--workload burst --nodes 0", 1, "cannot have 0 nodes"),
        ("--workload burst --compare .", 1, "summary.json does not exist"),
        ("--workload empty-to-full --output /dev/null/x", 1, "cannot make the directory"),
    ],
)
def test_mistakes_are_explained(replay, words, status, message):
    result = replay.execute(*words.split())
    assert result.returncode == status and message in result.stderr


def test_the_manual_has_every_option_workload_and_key(replay):
    manual = "".join(
        (SOURCE / "doc" / page).read_text() for page in ("replay.md", "fault-replay.md")
    )
    names = re.findall(
        r"^  (--[\w-]+|[a-z-]+(?=  ))", replay.execute("--help").stdout, re.MULTILINE
    )
    names += replay("--workload", "empty-to-full")
    assert [name for name in names if f"`{name}" not in manual] == []
