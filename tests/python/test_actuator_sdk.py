"""An actuator in front of scripts that stand in for Slurm's commands. tests/e2e has real Slurm."""

import signal
import threading
from datetime import timedelta

import pytest
from harness import is_alive, wait_until
from lattice_sdk import LatticeInvalidError, LatticeUnavailableError
from lattice_sdk.health import Actuator, Verdict

SCONTROL = """
case "$*" in
*State=DRAIN*) printf 'IDLE+DRAIN\\n   %s\\n' "$4" >state ;;
*State=RESUME*) echo IDLE >state ;;
*show*) echo "NodeName=n1.example"; echo "   State=$(cat state)" ;;
esac
"""


def actuator_with(directory, scontrol):
    for name, text in {"scontrol": scontrol, "squeue": "true"}.items():
        (directory / name).write_text(f"#!/bin/sh\ncd {directory}\n{text}\n")
        (directory / name).chmod(0o755)
    (directory / "state").write_text("IDLE\n")
    (directory / "slurm.yaml").write_text(
        f"scheduler: slurm\ncommands: {directory}\nnodes: n[1-2]\nname: '{{node}}.example'\n"
        "causes: [health]\ntimeout: 10m\n"
    )
    return Actuator(directory / "slurm.yaml")


def test_a_verdict_closes_a_node_and_its_end_opens_it(tmp_path):
    with actuator_with(tmp_path, SCONTROL) as actuator:
        assert (actuator.settings.causes, actuator.settings.interval) == (
            {"health"},
            timedelta(seconds=10),
        )
        assert actuator.covers("n2") and not actuator.covers("n3")
        rows = actuator.reconcile(Verdict(f"n{i}", "health", "Xid 79") for i in (1, 2, 3))
        assert [row.standing for row in rows] == ["closed", "missing", "not_covered"]
        assert (rows[0].name, rows[0].repairable) == ("n1.example", True)
        assert "lattice: Xid 79" in (tmp_path / "state").read_text()
        assert actuator.reconcile([Verdict("n1")])[0].actions == "resumed it"
        with pytest.raises(LatticeInvalidError, match="trust"):
            actuator.reconcile([Verdict("n1", "helth")])


def test_a_scheduler_that_cannot_be_asked_raises(tmp_path):
    with pytest.raises(LatticeUnavailableError, match="no controller"):
        actuator_with(tmp_path, "echo no controller >&2; exit 1").reconcile([Verdict("n1")])


def test_ctrl_c_ends_the_command_that_hangs(tmp_path):
    pid, main = tmp_path / "pid", threading.get_ident()

    def press():
        wait_until(lambda: pid.exists() and pid.read_text())
        signal.pthread_kill(main, signal.SIGINT)

    actuator = actuator_with(tmp_path, "echo $$ >pid; exec sleep 600")
    threading.Thread(target=press).start()
    with actuator, pytest.raises(KeyboardInterrupt):
        actuator.reconcile([Verdict("n1")])
    assert not is_alive(int(pid.read_text()))
