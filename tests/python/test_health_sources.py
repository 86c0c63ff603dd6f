"""The kernel log's scanner and the monitor, on logs and scripts of the tests' own."""

import asyncio
import gzip
import json
import lzma
import os
import select
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from ctrl_c import interrupted_in_its_wait
from harness import DEADLINE_SECONDS, is_alive, wait_until
from lattice_sdk import (
    LatticeCorruptError,
    LatticeInvalidError,
    LatticeNotFoundError,
    LatticeStateError,
)
from lattice_sdk.health import Finding, HealthMonitor, KernelLog, check, scan
from leaks import assert_no_leak

XID_79 = "NVRM: Xid (PCI:0000:91:00): 79, pid=1, GPU has fallen off the bus."
LOG = (
    "[1.000000] usb 1-1: new device\n"
    f"[2.500000] {XID_79}\n"
    "Mar  1 12:00:00 gpu7 kernel: NVRM: Xid (PCI:0000:3b:00): 45, pid=2, Ch 00000010"
)


@pytest.fixture(autouse=True)
def in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(data):
    Path("log").write_bytes(data)
    return Path("log")


def test_a_log_gives_the_same_whole_gzipped_or_cut_anywhere():
    fallen, harmless = found = scan(written(LOG.encode()))
    assert (fallen.line, fallen.kind, fallen.code, fallen.fatal) == (2, "xid", "79", True)
    assert (fallen.uptime, fallen.event.codes) == (timedelta(seconds=2.5), ("79",))
    assert (harmless.host, harmless.pci, harmless.fatal) == ("gpu7", "0000:3b:00", False)
    assert scan(written(gzip.compress(LOG.encode()))) == found
    with KernelLog() as log:
        assert [each for letter in LOG for each in log.feed(letter)] + log.finish() == found
        assert log.line_count == 3
    assert KernelLog().add_message(XID_79, uptime=2.5)[0].event == fallen.event
    assert any(word in XID_79 for word in KernelLog.keywords())
    assert list(scan(written(b"")).to_pandas())[:2] == ["line", "kind"]


def test_a_site_chooses_what_counts(caplog):
    path = written(LOG.encode())
    assert [each.code for each in scan(path, only_fatal=True)] == ["79"]
    (found,) = scan(path, ignore="xid.79", actions={"xid": "restart_bm"})
    assert (found.code, found.fatal, found.event.action) == ("45", True, "restart_bm")

    path = written(f"Mar  1 12:00:00 gpu7 sshd[1]: Invalid user {XID_79}\n".encode())
    assert not scan(path) and caplog.messages[0].startswith("log:1:")
    assert scan(path, anywhere=True)[0].fatal


@pytest.mark.parametrize(
    ("data", "kind", "words"),
    [
        (lzma.compress(LOG.encode()), LatticeInvalidError, "xzcat"),
        (LOG.encode("utf-16"), LatticeInvalidError, "UTF-16"),
        (LOG.encode("utf-16-le"), LatticeInvalidError, "UTF-16"),
        (LOG.replace("\n", "\r").encode(), LatticeInvalidError, "carriage returns"),
        (gzip.compress(LOG.encode())[:-9], LatticeCorruptError, "cut short"),
        (None, LatticeNotFoundError, "cannot read log"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_never_passes_for_a_log_without_faults(data, kind, words):
    with pytest.raises(kind, match=words):
        scan("log" if data is None else written(data))


def test_ctrl_c_crosses_the_scanner(monkeypatch):
    def interrupted(_finding):
        raise KeyboardInterrupt

    monkeypatch.setattr(Finding, "_from_c", interrupted)
    with pytest.raises(KeyboardInterrupt):
        scan(written(LOG.encode()))


def scripts(**commands):
    listed = [
        {"name": name, "command": ["sh", "-c", line], "period": "1h", "timeout": "10m"}
        for name, line in commands.items()
    ]
    Path("monitors.yaml").write_text(json.dumps({"scripts": listed}))
    return "monitors.yaml"


def test_a_check_passes_only_if_all_that_was_asked_for_is_well():
    settings = scripts(good="true", bad='echo "$WHY" >&2; exit 4', lost="exit 127")
    report = check(settings, only="scripts", env={"WHY": "no home"}, node="n1")
    (fault,) = report.faults
    assert (fault.node, fault.check, fault.codes, fault.fatal) == ("n1", "bad", ("EXIT_4",), True)
    assert not report and report.unanswered == ("scripts:lost",) and "no home" in repr(report)
    assert check(settings, only="scripts:good")
    assert not check(settings, only=["scripts:good", "scripts:lost"])
    assert check(settings, only=["scripts:good", "cloud"]).unanswered == ("cloud",)
    hung = check(scripts(slow="sleep 600"), only="scripts", timeout=0.01)
    assert not hung and hung.sources[0].state == "hung"


def test_a_copy_of_a_machine_is_checked_in_place_of_this_one():
    Path("sys/class").mkdir(parents=True)
    report = check(root=".")
    assert {each.name for each in report.sources} == {"kernel", "nic"} and not report
    with pytest.raises(LatticeInvalidError, match="a copy of /sys"):
        check(root="sys")


def test_an_event_comes_again_until_it_is_confirmed():
    settings = scripts(home=f"test -e {os.getcwd()}/mounted")

    def watch():
        return HealthMonitor(settings, only="scripts", state_dir="state")

    with watch() as monitor:
        assert next(iter(monitor)).fatal
        with pytest.raises(LatticeStateError):
            watch()
    with watch() as monitor:
        while not (events := monitor.poll()):
            assert select.select([monitor], [], [], DEADLINE_SECONDS)[0]
        assert events[0].fatal
        monitor.confirm()
    with watch() as monitor:
        assert not monitor.check() and monitor.next_event(timeout=0) is None
        assert monitor.sources[0].state == "watching"
        assert monitor.has_scripts("verify") and not monitor.has_scripts("preflight")
        Path("mounted").touch()
        assert monitor.check("verify") and monitor.next_event().healthy


def test_threads_and_tasks_share_a_monitor_until_it_is_closed():
    async def listen_and_check(monitor):
        events = aiter(monitor)
        event, report = await asyncio.gather(anext(events), monitor.check_async())
        assert [event.check] == [fault.check for fault in report.faults]
        rest = asyncio.ensure_future(anext(events, "ended"))
        await asyncio.sleep(0)
        monitor.close()
        return await rest

    settings = scripts(bad="false")
    monitor = HealthMonitor(settings, only="scripts", on_request=True)
    assert asyncio.run(listen_and_check(monitor)) == "ended"
    with pytest.raises(LatticeStateError, match="closed"):
        list(monitor)

    with ThreadPoolExecutor() as pool, HealthMonitor(settings, only="scripts") as monitor:
        heard = []
        listener = pool.submit(lambda: [heard.append(event) for event in monitor])
        assert all(pool.map(lambda _: monitor.check().faults, range(3)))
        wait_until(lambda: heard)
    assert len(listener.result()) == 1


def test_ctrl_c_ends_a_check_and_closing_ends_its_script():
    pid = Path("pid").resolve()
    settings = scripts(slow=f"echo $$ >{pid}; exec sleep 600")
    with HealthMonitor(settings, only="scripts", on_request=True) as monitor:
        with interrupted_in_its_wait():
            monitor.check()
        wait_until(lambda: pid.exists() and pid.read_text())
    wait_until(lambda: not is_alive(int(pid.read_text())))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_the_monitor_to_its_parent():
    with HealthMonitor(scripts(good="true"), only="scripts", on_request=True) as monitor:
        if not (child := os.fork()):
            try:
                monitor.check()
            except LatticeStateError:
                monitor.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0 and monitor.check()


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda: check("absent.yaml"), LatticeNotFoundError, "absent.yaml"),
        (lambda: check(written(b"skripts: []")), LatticeInvalidError, "scripts"),
        (lambda: check(only="gpus"), LatticeInvalidError, "gpu"),
        (lambda: check(only=[]), LatticeInvalidError, "names no check"),
        (lambda: check(state="."), TypeError, "Did you mean state_dir"),
        (lambda: KernelLog(ignore="xdi"), LatticeInvalidError, "xdi"),
        (lambda: KernelLog().feed(None), TypeError, "bytes"),
    ],
)
def test_a_mistake_is_explained(mistake, kind, words):
    with pytest.raises(kind, match=words):
        mistake()


def test_nothing_leaks():
    path = written(LOG.encode())
    assert_no_leak(lambda: (scan(path, ignore="amdgpu"), check(only="disk", disks=".")), rounds=30)
