"""`lattice health scan`. The scanner's own cases are in tests/core/kernel_log."""

import gzip
import json
import lzma

import pytest
import yaml

LOG = """\
Oct  4 11:02:18 n1 kernel: [51219.000000] eth0: link up
Oct  4 11:02:19 n1 kernel: [51220.104417] NVRM: Xid (PCI:0000:01:00): 79, name="a\\b", fell
Oct  4 11:02:19 n1 kernel: [51220.104418] NVRM: GPU 0000:01:00.0: GPU has fallen off the bus.
Oct  4 11:02:20 n2 kernel: [  220.000000] NVRM: Xid (PCI:0000:01:00): 45, name=\a\u009b, Ch 1
Oct  4 11:02:21 n2 kernel: [  221.000000] NVRM: Xid (PCI:0000:01:00): 45, Ch 2
"""


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "kern.log"
    path.write_text(LOG, encoding="utf-8")
    return path


def test_every_way_in_and_out_gives_the_same_findings(shell, log):
    found = shell.json("health", "scan", log)
    assert [(f["kind"], f["code"], f["pci"], f["fatal"], f["line"]) for f in found] == [
        ("xid", "79", "0000:01:00", True, 2),
        ("xid", "45", "0000:01:00", False, 4),
        ("xid", "45", "0000:01:00", False, 5),
    ]
    assert found[0]["text"].endswith('name="a\\b", fell') and found[1]["text"].isprintable()
    assert list(found[0]) == list(found[2])
    assert yaml.safe_load(shell.run("health", "scan", log, "-o", "yaml")) == found
    assert json.loads(shell.run("health", "scan", "-", "-o", "json", stdin=LOG)) == found
    packed = log.with_suffix(".gz")
    packed.write_bytes(gzip.compress(log.read_bytes()))
    both = shell.json("health", "scan", packed, log, "--fatal")
    assert both == [found[0] | {"file": str(each)} for each in [packed, log]]
    assert shell.json("health", "scan", "/dev/null") == []


def test_the_table_has_a_row_for_each_fault(shell, log):
    _, fall, cleanup, total = shell.run("health", "scan", log).splitlines()
    assert fall.split()[:8] == ["2", "1", "n1", "xid", "79", "0000:01:00", "yes", "RESTART_BM"]
    assert cleanup.split()[:5] == ["4", "2", "n2", "xid", "45"]
    assert total == "3 faults in 5 lines, 1 fatal."


def test_the_exit_status_can_say_what_was_found(shell, log):
    def status(*words):
        return shell.attempt("health", "scan", log, *words).returncode

    assert status("--fail-on", "fatal") == 3
    assert status("--fail-on", "fatal", "--ignore", "xid.79,gpu_fallen_off_bus") == 0
    assert status("--fail-on", "any", "--ignore", "xid.79,gpu_fallen_off_bus") == 3
    assert status("--fail-on", "some") == 2


def test_a_quoted_fault_is_mentioned_and_not_listed(shell, log):
    log.write_text("Oct  4 11:02:19 n1 alice: NVRM: Xid (PCI:0000:01:00): 79, x\n")
    done = shell.attempt("health", "scan", log, "-o", "json")
    assert json.loads(done.stdout) == [] and "kern.log:1: " in done.stderr
    assert len(shell.json("health", "scan", log, "--anywhere")) == 1


def test_what_cannot_be_read_never_passes_for_a_healthy_log(shell, log):
    for contents, cause in [
        (gzip.compress(LOG.encode())[:-20], "cut short"),
        (lzma.compress(LOG.encode()), "xzcat"),
        (LOG.encode("utf-16"), "iconv"),
        (LOG.replace("\n", "\r").encode(), "carriage returns"),
        (b"LPKSHHRH\0\0", "journalctl"),
    ]:
        log.write_bytes(contents)
        done = shell.attempt("health", "scan", log)
        assert done.returncode == 1 and cause in done.stderr
    assert "Is a directory" in shell.refused("health", "scan", log.parent)
    assert "No such file" in shell.refused("health", "scan", log.parent / "none")
    assert "xid?" in shell.refused("health", "scan", log, "--ignore", "xids")
