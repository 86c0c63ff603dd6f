"""Runs the notebooks of examples/ on a real kernel, away from the checkout."""

import os
import re
import tempfile
from pathlib import Path

import nbformat
import pytest
from harness import SOURCE
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

NOTEBOOKS = sorted(path.stem for path in (SOURCE / "examples").glob("*.ipynb"))


class Outputs:
    def __init__(self, notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        shown = [output.data for output in outputs if "data" in output]
        streams = [output for output in outputs if output.output_type == "stream"]
        self.printed = "".join(each.text for each in streams if each.name == "stdout")
        self.warnings = "".join(each.text for each in streams if each.name == "stderr")
        self.pages = [data["text/html"] for data in shown if "text/html" in data]
        self.pictures = [data["image/png"] for data in shown if "image/png" in data]
        self.text = "\n".join([self.printed, *(data["text/plain"] for data in shown)])


def read(name):
    return nbformat.read(SOURCE / f"examples/{name}.ipynb", as_version=4)


def execute(name, **variables):
    notebook = read(name)
    env = {k: v for k, v in os.environ.items() if k not in ("MPLBACKEND", "LATTICE_TEST_DATA")}
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as directory:
        kernel = AsyncKernelManager(kernel_name="python3", transport="ipc", ip=f"{directory}/k")
        client = NotebookClient(notebook, km=kernel, timeout=600, startup_timeout=300)
        client.execute(cwd=directory, env={**env, **variables}, cleanup_kc=True)
    outputs = Outputs(notebook)
    assert "Warning" not in outputs.warnings
    assert len(set(outputs.pictures)) == len(outputs.pictures), "a plot was drawn twice"
    return outputs


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_stored_without_outputs_and_is_run_here(name):
    notebook = read(name)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    assert f'execute("{name}"' in Path(__file__).read_text()


def slowdowns_on_unseen_jobs(outputs):
    return map(float, re.search(r"from ([\d.]+) to ([\d.]+) on the rest", outputs.printed).groups())


def test_tuning_helps_on_the_unseen_half_of_a_generated_workload():
    outputs = execute("tune_a_policy")
    assert "Using a generated workload" in outputs.printed
    before, after = slowdowns_on_unseen_jobs(outputs)
    assert after < 0.99 * before
    assert "easy has" in outputs.printed
    assert "lattice admin vcluster set-weights" in outputs.printed
    assert len(outputs.pictures) == 2
    assert any(">fcfs</td>" in page for page in outputs.pages)
    assert any(">easy</td>" in page and ">tuned</td>" in page for page in outputs.pages)
    assert any("wait_before" in page for page in outputs.pages)


def test_tuning_owns_up_when_its_gain_on_a_public_trace_does_not_carry_over():
    data = Path(os.environ.get("LATTICE_TEST_DATA", SOURCE / "../shared/data")).resolve()
    if not data.is_dir():
        reason = f"there is no test data in {data}; set LATTICE_TEST_DATA"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    outputs = execute("tune_a_policy", LATTICE_TEST_DATA=str(data))
    assert "Using a public trace" in outputs.printed
    assert "28,467 jobs" in outputs.text
    before, after = slowdowns_on_unseen_jobs(outputs)
    assert after > before
    assert "Keep your weights" in outputs.printed
    assert "To use them" not in outputs.printed


def test_a_failing_gpu_is_caught_proved_and_traced_to_its_jobs():
    outputs = execute("follow_a_failing_gpu")
    assert "28 runs; all passed: True" in outputs.printed
    assert "n1:2 (simulated) is Quarantined: the fma probe was wrong on SM 11" in outputs.printed
    assert "Proved, as entry" in outputs.printed and "it is refused" in outputs.printed
    assert "pretrain is now in attempt 2, on n2" in outputs.printed
    assert "(on simulated GPUs)" in outputs.printed
    assert len(outputs.pictures) == 2
    touched = outputs.pages[-1]
    assert "pretrain" in touched and "evaluate" in touched and "prepare" not in touched
