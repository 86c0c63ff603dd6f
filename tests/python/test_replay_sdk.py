"""Replays from Python."""

import dataclasses
import gzip
import io
import json
import math
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pandas as pd
import pytest
from harness import SOURCE
from lattice_sdk import LatticeInvalidError, LatticeNotFoundError, LatticeStateError, replay
from lattice_sdk.cost import Weights
from lattice_sdk.replay import Trace, TraceJob
from lattice_sdk.scheduler import Nodes, Tenant, VCluster
from leaks import assert_no_leak
from matplotlib import pyplot

SWF = b"""; MaxProcs: 4
1 0 0 100 3 -1 -1 3 100 -1 1 7 1 -1 -1 -1 -1 -1
2 1 0 100 4 -1 -1 4 100 -1 1 7 2 -1 -1 -1 -1 -1
3 2 0 50 1 -1 -1 1 50 -1 1 8 2 -1 -1 -1 -1 -1
4 3 0 -1 1 -1 -1 1 50 -1 1 8 2 -1 -1 -1 -1 -1
"""


@pytest.fixture(scope="module")
def burst():
    return Trace.generate("burst", seed=2)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def small():
    return Trace.read(SWF)


@pytest.fixture
def rm_replay(build_dir, tmp_path):
    """Gives the files that the program writes."""

    def run(*arguments):
        program = build_dir.resolve() / "daemons/replay/rm-replay"
        command = [program, *arguments, "--quiet", "--output", "program"]
        subprocess.run(command, cwd=tmp_path, check=True)
        return files_in(tmp_path / "program")

    return run


def jobs_of_every_length(count):
    row = "{0} 0 0 {0} 1 -1 -1 1 {0} -1 1 {0} {0} -1 -1 -1 -1 -1\n".format
    return "".join(["; MaxProcs: 1\n", *map(row, range(1, count))]).encode()


def files_in(directory):
    return {path.name: path.read_text() for path in directory.iterdir() if path.is_file()}


def test_a_comparison_writes_the_very_files_of_rm_replay(rm_replay, tmp_path):
    (tmp_path / "nodes.yaml").write_text("nodes: 250\n")
    (tmp_path / "faults.yaml").write_text('- {nodes: "n[1-4]", at: 36h, for: 2h}\n')
    (tmp_path / "fair.yaml").write_text("fair_share: 0.9\n")
    expected = rm_replay(
        *[
            "--workload",
            "burst",
            "--seed",
            "2",
            "--policy",
            "easy,lattice",
            "--nodes",
            "nodes.yaml",
        ],
        *["--faults", "faults.yaml", "--weights", "fair.yaml", "--target-wait", "5m"],
        *["--checkpoint-time", "2m", "--checkpoint-timeout", "1m", "--default-time-limit", "1h"],
    )
    trace = Trace.generate("burst", seed=2)
    trace.read_nodes(tmp_path / "nodes.yaml")
    trace.read_faults(tmp_path / "faults.yaml")
    weights = replay.read_weights(tmp_path / "fair.yaml")
    assert weights == {"": Weights.profile(fair_share=0.9)}
    runs = replay.compare(
        trace,
        {"easy": "easy", "fair": weights},
        target_wait="5m",
        default_checkpoint_time=120,
        checkpoint_timeout=timedelta(minutes=1),
        default_time_limit="1h",
    )
    runs.save(tmp_path / "python")
    assert files_in(tmp_path / "python") == expected

    summary = json.loads(expected["summary.json"])
    for name, value in vars(runs["fair"].measures).items():
        printed = math.nan if summary[name] is None else summary[name]
        assert value == pytest.approx(printed, abs=1e-6, nan_ok=True)
    assert [*runs["fair"].weights.values()] == [weights[""]]
    earlier = replay.Replay.read_summary(tmp_path / "program")
    assert earlier.measures.jobs == len(runs["fair"].jobs)
    assert (len(earlier.jobs), len(earlier.to_pandas()), earlier.tenants) == (0, 0, [])
    assert "against fair" in replay.Comparison([earlier, runs["easy"]]).report()


def test_tuning_finds_what_rm_replay_does(burst, rm_replay, tmp_path):
    arguments = "--workload burst --seed 2 --tune --tune-trials 3 --tune-part 25"
    expected = rm_replay(*arguments.split(), "--tune-for", "mean_wait_seconds")
    parts = []
    tuning = replay.tune(
        burst, "mean_wait_seconds", search_part=0.25, max_trials=3, progress=parts.append
    )
    tuning.save(tmp_path / "python")
    assert files_in(tmp_path / "python") == expected
    for name, value in json.loads(expected["summary.json"])["tuning"].items():
        assert getattr(tuning, name) == pytest.approx(value)
    assert parts == sorted(parts) and parts[-1] == 1

    unseen = replay.run(burst, weights=tuning.weights, jobs=slice(tuning.search_jobs, None))
    assert unseen.measures.mean_wait_seconds == tuning.rest_tuned


def test_a_trace_comes_from_a_path_bytes_or_an_open_file(small, tmp_path):
    path = tmp_path / "jobs.swf.gz"
    path.write_bytes(gzip.compress(SWF))
    with path.open("rb") as file:
        for source in (path, str(path), file, bytearray(SWF), io.StringIO(SWF.decode())):
            assert [*Trace.read(source).jobs] == [*small.jobs]
    assert Trace.read(path, processors_per_node=2).node_count == 2
    assert repr(Trace.read(path)) == "<Trace jobs.swf.gz: 3 jobs, 4 nodes>"


def test_a_replay_says_what_became_of_each_job_and_row(small):
    easy = replay.run(small, "easy")
    small.close()
    assert [(job.start_time, job.is_backfilled) for job in easy.jobs] == [
        (0, False),
        (100, False),
        (2, True),
    ]
    assert (easy.jobs[-2].wait, easy.jobs[-2].tenant) == (timedelta(seconds=99), "2")
    assert [(skip.cause, skip.rows) for skip in easy.skips] == [("no_run_time", 1)]
    assert [(tenant.name, tenant.jobs) for tenant in easy.tenants] == [("2", 2), ("1", 1)]
    assert easy.classes[0].max_wait_seconds == 99
    assert max(sample.busy_nodes for sample in easy.samples) == 4
    assert math.isnan(easy.measures.gpu_hours) and easy.threshold is None


def test_responses_to_faults_follow_the_assumptions():
    trace = Trace(nodes=1)
    trace.add_job(TraceJob(run_time="2h"))
    trace.add_fault("n1", after="30m", lasting="5h", fault_class="Xid 79")
    trace.assume(notice_after=timedelta(minutes=9), crash_after=180, detect_after=0)
    manual, health = replay.compare_responses(trace)
    assert (manual.name, manual.measures.fault_requeues) == ("manual", 4)
    assert (health.measures.fault_requeues, health.measures.holds) == (1, 1)
    trace.read_health_policies(b"policies: [{name: calm, match: 'true', response: warn}]")
    assert replay.run(trace, response="health").measures.holds == 0
    with pytest.raises(LatticeInvalidError, match="notice_after"):
        trace.assume(notice_afte="1h")


def test_no_time_is_not_taken_for_the_default(small):
    small.add_fault("n1", after="1h", lasting=0)
    small.add_job(TraceJob(submit_time="2h", run_time=1, nodes=4))
    measures = replay.run(small, "easy", target_wait=0).measures
    assert (measures.jobs, measures.within_target_wait) == (4, 0.75)


def test_a_trace_is_built_piece_by_piece():
    trace = Trace("built")
    trace.add_nodes(Nodes("g[1-2]", cpus=8, gpus=4))
    trace.add_tenant(Tenant("a", max_running_jobs=1))
    trace.add_vcluster(VCluster("packed", shared=True))
    trace.add_jobs(TraceJob(run_time="1h", gpus=1, tenant="a") for _ in range(2))
    trace.add_fault("g[1-2]", after="30m", lasting="1h")
    outcome = replay.run(trace)
    assert sorted(job.end_time / 3600 for job in outcome.jobs) == [2.5, 3.5]
    assert (outcome.measures.fault_requeues, outcome.measures.gpu_hours) == (1, 2.5)
    assert "no time limit" in outcome.notes[0]


def test_a_frame_has_what_the_rows_have(burst):
    outcome = replay.run(burst)
    assert outcome.threshold == replay.Threshold("p99_wait_seconds", 4 * 3600, True)
    for rows in (burst.jobs, outcome.jobs):
        quick, plain = rows.to_pandas().head(300), rows[:300].to_pandas()
        assert list(quick) == [field.name for field in dataclasses.fields(rows[0])]
        for name in quick:
            assert quick[name].dropna().tolist() == plain[name].dropna().tolist()
    frame = outcome.to_pandas()
    outcome.close()
    assert frame["bounded_slowdown"].mean() == pytest.approx(outcome.measures.mean_bounded_slowdown)
    assert frame["id"].is_unique


def test_a_frame_becomes_a_trace_again():
    trace, again = Trace(), Trace()
    trace.add_job(TraceJob(run_time=1.5, memory="1G", exclusive=True, checkpoint_time="1m"))
    trace.add_job(TraceJob(id="é", run_time="1h", time_limit="2h", user="u", preemptible=False))
    again.add_jobs(trace.to_pandas())
    assert [*again.jobs] == [*trace.jobs]

    again.add_jobs(pd.read_csv(io.StringIO("run_time,user,gpus\n1h,7,\n2h,,4\n")))
    assert [(job.user, job.gpus) for job in again.jobs[2:]] == [("7", 0), (None, 4)]


def test_names_stay_text_in_tables_and_plots():
    name = "_<script>$\\no{$"
    trace = Trace(name, nodes=1)
    trace.add_job(TraceJob(id=name, tenant=name, run_time=1))
    runs = replay.compare(trace, {name: "easy"})
    for each in (trace, runs, runs[0], runs[0].jobs, runs[0].tenants, runs.measures):
        assert "script" in each._repr_html_() and "<script" not in each._repr_html_()
    figure = runs.plot("tenants")
    figure.canvas.draw()
    assert "script" in figure.legends[0].texts[0].get_text()


def test_the_plots_show_each_run(small):
    runs = replay.compare(small, ["fcfs", "easy"])
    panels = {axes.get_label(): axes for axes in runs.plot().axes}
    assert [line.get_ydata()[0] for line in panels["waits"].lines] == [1 / 3, 2 / 3]
    assert [max(line.get_ydata()) for line in panels["queue"].lines] == [2, 1]
    heights = [bar.get_height() for bar in panels["sizes"].patches]
    assert heights == pytest.approx([4.96, 1.495, 1, 1.495])
    figure, axes = pyplot.subplots()
    assert runs["easy"].plot("utilization", ax=axes) is figure
    assert max(axes.lines[0].get_ydata()) == 1


def test_a_sweep_too_long_for_a_report_shows_a_row_for_each_run(small):
    runs = replay.compare(small, {f"w{i}": Weights(wait=i) for i in range(1, 11)})
    assert ">w10</td>" in runs._repr_html_()
    assert runs.to_pandas().loc["w3", "jobs"] == 3
    assert len(runs.plot("waits").axes[0].lines) == 10


def test_threads_replay_one_trace_at_once(burst):
    both_inside = threading.Barrier(2)

    def run(_):
        waits = iter([lambda: both_inside.wait(60)])
        return replay.run(burst, progress=lambda _: next(waits, int)()).report("jobs")

    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(run, range(2)))) == 1


def test_a_trace_neither_changes_nor_closes_under_a_replay(small):
    for meddle in (small.close, lambda: small.set_node_count(1)):
        with pytest.raises(LatticeStateError, match="being replayed"):
            replay.run(small, progress=lambda _, meddle=meddle: meddle())
    assert replay.run(small, progress=lambda _: small.jobs[0]).measures.nodes == 4
    jobs = small.jobs
    small.close()
    with pytest.raises(LatticeStateError, match="closed"):
        jobs.to_pandas()


@pytest.mark.parametrize("function", [replay.run, replay.tune, replay.compare])
def test_an_exception_from_progress_cancels_and_reaches_the_caller(burst, function):
    with pytest.raises(ZeroDivisionError):
        function(burst, progress=lambda _: 1 / 0)


def test_progress_can_be_a_line_on_stderr(small, capsys):
    replay.compare(small)
    assert capsys.readouterr().err == ""
    replay.compare(small, progress=True)
    assert capsys.readouterr().err.endswith("#] 100%\n")


@pytest.fixture(scope="module")
def endless():
    """Each job differs from the others, so each step looks at all that wait: many minutes."""
    return Trace.read(jobs_of_every_length(60_000))


@pytest.mark.parametrize("function", [replay.run, replay.tune, replay.compare])
def test_ctrl_c_ends_a_long_replay(endless, function):
    # The other thread can send the signal only if the GIL is free.
    began = threading.Event()
    sender = threading.Thread(target=lambda: began.wait() and os.kill(os.getpid(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    sender.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            function(endless, progress=lambda _: began.is_set() or began.set())
    finally:
        sender.join()
        signal.signal(signal.SIGINT, before)
    # No thread is left replaying.
    endless.set_node_count(1)


def test_ctrl_c_ends_the_wait_for_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "jobs")
    is_over = threading.Event()

    def write_slowly():
        with open(pipe, "w"):
            os.kill(os.getpid(), signal.SIGINT)
            is_over.wait()

    writer = threading.Thread(target=write_slowly)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    writer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            Trace.read(pipe)
    finally:
        is_over.set()
        writer.join()
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda t: Trace.read("/no/such.swf"), LatticeNotFoundError, "such.swf"),
        (lambda t: Trace.read(b""), LatticeInvalidError, "the input"),
        (lambda t: Trace.read(None), TypeError, "a path"),
        (lambda t: Trace.generate("bursts"), LatticeNotFoundError, "burst"),
        (lambda t: t.add_fault("x", after=0), LatticeInvalidError, "no node"),
        (lambda t: t.add_job(TraceJob(run_time=0)), LatticeInvalidError, "no run time"),
        (lambda t: t.add_jobs(pd.DataFrame({"runtime": [1]})), LatticeInvalidError, "run_time?"),
        (lambda t: t.add_jobs(pd.DataFrame({"run_time": [None]})), LatticeInvalidError, "have no"),
        (lambda t: t.add_job(TraceJob(run_time=1, nodes=0)), LatticeInvalidError, "0 nodes"),
        (lambda t: t.add_job(TraceJob(run_time=1, preemptible="no")), TypeError, "True or False"),
        (lambda t: t.jobs[3], IndexError, "range"),
        (lambda t: replay.run(Trace(nodes=1)), LatticeInvalidError, "no jobs"),
        (lambda t: replay.run(t, "sjf"), LatticeInvalidError, "fcfs, easy or lattice"),
        (lambda t: replay.run(t, jobs=slice(0)), LatticeInvalidError, "3 jobs"),
        (lambda t: replay.run(t, jobs=slice(0, 3, 2)), LatticeInvalidError, "no step"),
        (lambda t: replay.run(t, weights={"wait": 1}), TypeError, r"profile\(wait=1\)"),
        (lambda t: replay.run(t, weights={"x" * 128: "balanced"}), LatticeInvalidError, "long"),
        (lambda t: replay.run(t, policie="easy"), TypeError, "policie"),
        (lambda t: replay.run(t, wieghts="balanced"), TypeError, "Did you mean weights"),
        (lambda t: replay.compare(t, threads=0), LatticeInvalidError, "0 threads"),
        (lambda t: replay.run("jobs.swf"), TypeError, "Trace.read"),
        (lambda t: replay.run(t).plot("gantt"), LatticeInvalidError, "waits"),
        (lambda t: replay.run(t).report("weights"), LatticeInvalidError, "no such report"),
        (lambda t: replay.compare(t, ["easy", "sjf"]), LatticeInvalidError, "sjf"),
        (lambda t: replay.compare(t, [Weights(wait=1)]), TypeError, "name"),
        (lambda t: replay.compare(t, []), LatticeInvalidError, "nothing to compare"),
        (lambda t: replay.compare(t)["fifo"], LatticeNotFoundError, "fcfs"),
        (lambda t: replay.tune(t), LatticeInvalidError, "too few jobs"),
        (lambda t: replay.tune(t, "utilisation"), LatticeInvalidError, "mean utilization"),
    ],
)
def test_a_mistake_is_named(small, mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(small)


def test_nothing_leaks():
    rows = jobs_of_every_length(30)

    def work():
        trace = Trace.read(rows)
        tuning = replay.tune(trace, max_trials=1, weights=replay.read_weights(b"energy: 1"))
        assert tuning.report() and tuning.tuned.jobs.to_numpy() and trace.jobs.to_numpy()
        with pytest.raises(ZeroDivisionError):
            replay.run(trace, progress=lambda _: 1 / 0)

    assert_no_leak(work, rounds=50)


WITHOUT_PACKAGES = """
import json, sys
sys.modules.update(numpy=None, pandas=None, matplotlib=None)
from lattice_sdk import cost, hostlist, scheduler, topology

for cell in json.load(open(sys.argv[1]))["cells"]:
    if cell["cell_type"] == "code":
        exec("".join(cell["source"]))
score = cost.score("balanced", wait=cost.wait("1h"))
for each in (trace, policies, tuning, tuning.tuned.jobs, tuning.weights, score):
    assert "</td>" in each._repr_html_()
for attempt in (tuning.plot, tuning.tuned.to_pandas, lambda: cost.wait([1])):
    try:
        attempt()
    except ModuleNotFoundError as error:
        print(error)
"""


def test_the_notebook_and_all_tables_need_no_optional_package():
    command = [sys.executable, "-c", WITHOUT_PACKAGES, SOURCE / "examples/tune_a_policy.ipynb"]
    env = {**os.environ, "LATTICE_TEST_DATA": ""}
    printed = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "on the rest" in printed
    for package in ("numpy", "pandas", "matplotlib"):
        assert f"Hint: pip install {package}" in printed
