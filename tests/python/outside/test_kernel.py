"""LocalCluster and Executor in a real Jupyter kernel, which is interrupted and then killed."""

import sys
from pathlib import Path

import pytest
from harness import DEADLINE_SECONDS, is_alive, wait_until
from jupyter_client import KernelManager


@pytest.fixture
def kernel(tmp_path):
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(DEADLINE_SECONDS)
        yield manager, client
    finally:
        client.stop_channels()
        if manager.has_kernel:
            manager.shutdown_kernel(now=True)


def test_a_notebooks_functions_run_as_jobs_and_its_cluster_ends_with_it(kernel):
    manager, client = kernel

    def run(cell, on_print=lambda: None):
        shown = {}

        def note(message):
            shown.update(message["content"].get("data", {}))
            if message["msg_type"] == "stream":
                on_print()

        reply = client.execute_interactive(cell, output_hook=note, timeout=DEADLINE_SECONDS)
        return shown | {"error": "\n".join(reply["content"].get("traceback", ()))}

    shown = run("from lattice_sdk import *\ncluster = LocalCluster(nodes=2)\ncluster")
    assert "1 server, 2 nodes" in shown["text/html"]
    run("""
from dataclasses import dataclass
executor = Executor(cluster)
SCALE = 10

@dataclass
class Reading:
    value: int
    def scaled(self):
        return Reading(SCALE * self.value)

def invert(number):
    return 1 / number
""")
    cell = "[*executor.map(lambda n: Reading(n).scaled(), [1, 2])] == [Reading(10), Reading(20)]"
    assert run(cell)["text/plain"] == "True"
    assert run("SCALE = 7\nReading(1).scaled().value")["text/plain"] == "7"
    assert "return 1 / number" in run("executor.submit(invert, 0).result()")["error"]

    run("import time\nslow = executor.submit(time.sleep, 600)")
    cell = "print(end='.', flush=True)\nslow.result()"
    assert "KeyboardInterrupt" in run(cell, on_print=manager.interrupt_kernel)["error"]
    cell = "import asyncio\nawait asyncio.wrap_future(executor.submit(invert, 4)), slow.done()"
    assert run(cell)["text/plain"] == "(0.25, False)"

    directory = Path(run("str(cluster.directory)")["text/plain"].strip("'"))
    daemons = [int(path.read_text()) for path in directory.glob("*.pid")]
    assert len(daemons) == 3 and all(map(is_alive, daemons))
    manager.shutdown_kernel(now=True)
    wait_until(lambda: not directory.exists())
    assert not any(map(is_alive, daemons))
