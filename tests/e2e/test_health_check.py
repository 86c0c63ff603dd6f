"""`lattice health check`. The GPUs are stand-ins, and the clouds are a mock on loopback."""

import json
import os
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness import SOURCE, is_alive, wait_until

QUIET = {"kernel": "off", "nic": "off", "gpu": "off", "disk": "off"}


def attempt(shell, settings, *words, **options):
    (shell.work / "monitors.yaml").write_text(json.dumps(QUIET | settings))
    return shell.attempt("health", "check", "--monitors", "monitors.yaml", *words, **options)


def check(shell, settings, *words, **options):
    """The exit status, and the checks by name."""
    done = attempt(shell, settings, "-o", "json", *words, **options)
    assert done.stdout, done.stderr
    document = json.loads(done.stdout)
    assert document["healthy"] == (done.returncode == 0) == (document["reason"] == "")
    return done.returncode, {each["name"]: each for each in document["checks"]}


def script(name, body, **more):
    return {"name": name, "command": ["sh", "-c", body], **more}


GOOD, BAD = script("good", "true"), script("bad", "echo /home is gone; exit 1")
MILD, BROKEN = script("mild", "exit 1", fatal=False), {"name": "typo", "command": "/no/such"}


@pytest.mark.parametrize(
    ("scripts", "words", "status", "line"),
    [
        ([GOOD, MILD], [], 0, ""),
        ([GOOD, MILD], ["--strict"], 1, "scripts:mild: mild exited with 1"),
        ([BROKEN, BAD], [], 1, "scripts:bad: bad exited with 1: /home is gone"),
        ([GOOD, BROKEN], [], 3, "scripts:typo: "),
        ([GOOD, BAD], ["--only", "scripts:good"], 0, ""),
        ([GOOD], ["--only", "scripts,gpu"], 3, "gpu: it is off in the settings"),
        ([GOOD, BAD | {"when": "preflight"}], [], 0, ""),
        ([GOOD, BAD | {"when": "preflight"}], ["--when", "preflight"], 1, "scripts:bad"),
        ([script("slow", "sleep 1000")], ["--timeout", "20ms"], 3, "scripts:slow: it did not"),
        ([], [], 3, "health check: nothing could be checked"),
    ],
)
def test_the_exit_status_and_the_quiet_line(shell, scripts, words, status, line):
    done = attempt(shell, {"scripts": scripts}, "-q", *words)
    assert (done.returncode, len(done.stdout.splitlines())) == (status, bool(line))
    assert done.stdout.startswith(line)


def test_the_table_has_each_check_and_why(shell):
    disk = {"paths": [str(shell.work)], "fatal_below": "100%"}
    (shell.work / "something").write_text("x")
    lines = attempt(shell, {"scripts": [GOOD], "disk": disk}).stdout.splitlines()
    rows = {line.split()[0]: line.split(maxsplit=2)[1:] for line in lines if line}
    assert rows["gpu"] == ["skipped", "it is off in the settings"]
    assert rows["scripts:good"] == ["ok"]
    assert rows[f"disk:{shell.work}"][0] == "fault"
    assert lines[-1].startswith("1 ok, 1 fault, 0 warnings, ")


@pytest.mark.parametrize(
    ("settings", "words", "said"),
    [
        ({"gpus": {}}, [], 'Did you mean "gpu"'),
        ({"gpu": "8"}, [], "is no section"),
        ({"gpu": {"period": "0s"}}, [], "out of range"),
        ({"gpu": {"ignore": ["DCGM_FR_PCIE_WITH"]}}, [], "DCGM_FR_PCIE_WIDTH"),
        ({"disk": {"paths": ["scratch"]}}, [], "not an absolute path"),
        ({"cloud": {"endpoint": "http://127.0.0.1:1"}}, [], "names no provider"),
        ({"scripts": [GOOD, GOOD]}, [], "two scripts are named good"),
        ({"scripts": ["/usr/sbin/nhc"]}, [], "expected keys"),
        ({"scripts": [{"name": "a", "command": "nhc -t 60"}]}, [], "No shell reads it"),
        ({"scripts": [GOOD | {"action": "RESTART_BN"}]}, [], "RESTART_BM"),
        ({}, ["--only", "disc"], 'Did you mean "disk"'),
        ({}, ["--root", "nowhere"], "there is no directory nowhere"),
        ({}, ["--gpus", "0,1"], "takes UUIDs"),
    ],
)
def test_a_mistake_is_named(shell, settings, words, said):
    done = attempt(shell, settings, *words)
    assert done.returncode == 2 and said in done.stderr and "Hint: " in done.stderr, done


@pytest.mark.parametrize("root", ["copy", "copy/sys"])
def test_a_copy_of_sys_is_checked_in_place_of_this_machine(shell, root):
    port = shell.work / "copy/sys/class/infiniband/mlx5_0/ports/1"
    port.mkdir(parents=True)
    files = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "link_layer": "InfiniBand"}
    for name, text in files.items():
        (port / name).write_text(text + "\n")
    last = shell.json("health", "check", "--root", root)["checks"][-1]
    assert (last["name"], last["result"], *last["readings"]) == ("nic", "ok", "mlx5_0/1")


def test_messages_that_the_ring_has_dropped_are_named_in_its_row(shell):
    (shell.work / "ring").write_text("6,40,1,-;a late message\n")
    done = attempt(shell, {"kernel": {"from": "kmsg", "path": "ring"}})
    assert (done.returncode, done.stderr) == (0, "")
    assert "ok       40 earlier messages are gone" in done.stdout.splitlines()[1]


def test_a_signal_ends_the_scripts_too(shell):
    slow = script("slow", "echo $$ > new; mv new pid; sleep 1000", timeout="1h")
    (shell.work / "monitors.yaml").write_text(json.dumps(QUIET | {"scripts": [slow]}))
    with shell.start("lattice", "health", "check", "--monitors", "monitors.yaml") as process:
        wait_until((shell.work / "pid").exists)
        process.terminate()
    wait_until(lambda: not is_alive(int((shell.work / "pid").read_text())))


@pytest.fixture
def driver(build_dir):
    directory = build_dir.resolve() / "tests/system/health"
    return {"LD_LIBRARY_PATH": str(directory), "STAND_IN_GPUS": ",".join(["H100"] * 7)}


@pytest.mark.parametrize("with_header", [False, True])
def test_gpus_show_their_faults_and_their_readings(shell, driver, tmp_path, with_header):
    if with_header:
        if not (header := os.environ.get("LATTICE_NVML_HEADER")):
            pytest.skip("needs NVIDIA's nvml.h: ./dev test --all")
        sources = [SOURCE / "tests/e2e/nvml_stand_in.c", SOURCE / "tests/system/health/nvml.c"]
        flags = ["-shared", "-fPIC", "-Werror", "-include", header]
        subprocess.run(["cc", *flags, *sources, "-o", tmp_path / "libnvidia-ml.so.1"], check=True)
        driver["LD_LIBRARY_PATH"] = str(tmp_path)
    driver["STAND_IN_DRIVER"] = (
        "0.capped 1.sram 1.brake 2.hardware_heat 2.reboot 3.software_heat 3.reset 3.slow 4.lost "
        "5.stuck 6.uncorrected=2 1.bus=59"
    )
    status, checks = check(shell, {"gpu": "on"}, env=driver)
    found = {(f["entities"]["GPU"], *f["codes"]) for f in checks["gpu"]["faults"]}
    assert status == 1 and found == {
        ("1", "DCGM_FR_SRAM_THRESHOLD"),
        ("1", "GPU_HW_POWER_BRAKE_VIOLATION"),
        ("2", "GPU_TEMP_HW_SLOWDOWN_VIOLATION"),
        ("2", "DCGM_FR_GPU_RECOVERY_REBOOT"),
        ("3", "DCGM_FR_CLOCK_THROTTLE_THERMAL"),
        ("3", "DCGM_FR_CLOCK_THROTTLE_POWER"),
        ("3", "DCGM_FR_GPU_RECOVERY_RESET"),
        ("4", "DCGM_FR_FALLEN_OFF_BUS"),
        ("5", "DCGM_FR_GPU_RECOVERY_RESET"),
        ("6", "DCGM_FR_VOLATILE_DBE_DETECTED"),
    }
    assert checks["gpu"]["faults"][0]["entities"]["PCI"] == "0000:3b:00"
    assert checks["gpu"]["readings"].items() >= {
        ("gpu0.slowdown_celsius", "89"),
        ("gpu0.memory_temperature_celsius", "50"),
        ("gpu0.retirement_pending", "not supported"),
    }


def test_a_driver_that_hangs_is_a_fault_and_the_command_ends(shell, driver):
    settings = {"gpu": "on", "hang_after": "100ms"}
    status, checks = check(shell, settings, env=driver | {"STAND_IN_DRIVER": "0.hang"})
    assert status == 1 and checks["gpu"]["faults"][0]["codes"] == ["HUNG"]


class Metadata(BaseHTTPRequestHandler):
    """Refuses what lacks the header that its provider asks for."""

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def do_PUT(self):
        is_right = self.headers["X-aws-ec2-metadata-token-ttl-seconds"]
        self.answer(*(200, "key") if is_right and self.path == "/latest/api/token" else (400, ""))

    def do_GET(self):
        name, value = {
            "latest": ("X-aws-ec2-metadata-token", "key"),
            "computeMetadata": ("Metadata-Flavor", "Google"),
            "opc": ("Authorization", "Bearer Oracle"),
        }[self.path.split("/")[1]]
        page = self.server.pages.get(self.path, (404, ""))
        if self.headers[name] != value:
            page = (401, "")
        self.answer(*page if isinstance(page, tuple) else (200, page))

    def log_message(self, *_):
        pass


@pytest.fixture
def ask(shell):
    """Checks a provider that serves these pages, and gives the result and the codes."""
    server = HTTPServer(("127.0.0.1", 0), Metadata)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def ask(provider, pages, **more):
        server.pages = pages
        endpoint = f"http://127.0.0.1:{server.server_port}"
        settings = {"cloud": {"provider": provider, "endpoint": endpoint, "timeout": "2m", **more}}
        cloud = check(shell, settings, "--state", "state")[1]["cloud"]
        return cloud["result"], *(code for fault in cloud["faults"] for code in fault["codes"])

    yield ask
    server.shutdown()
    server.server_close()


def after(hours):
    return datetime.now(UTC) + timedelta(hours=hours)


def test_an_aws_notice_warns_then_holds_and_outlasts_an_outage(ask):
    path = "/latest/meta-data/events/maintenance/scheduled"

    def event(code, hours, state="active"):
        return {"Code": code, "State": state, "NotBefore": f"{after(hours):%-d %b %Y %T} GMT"}

    events = [event("instance-stop", 99), event("system-reboot", 5), event("x", 0, "canceled")]
    assert ask("aws", {path: []}) == ("ok",)
    assert ask("aws", {path: events}) == ("warning", "system-reboot")
    assert ask("aws", {path: (500, "")}) == ("failing", "system-reboot")
    assert ask("aws", {path: "<html>"}, hold_before="6h") == ("fault", "system-reboot")
    assert ask("aws", {path: [event("system-reboot", -1, "completed")]}) == ("ok",)
    assert ask("aws", {path: [{"NotBefore": "soon"}, event("a", 0.5)]}) == ("fault", "a")
    spot = {"action": "terminate", "time": f"{after(0.03):%FT%TZ}"}
    assert ask("aws", {"/latest/meta-data/spot/instance-action": spot})[1] == "spot-interruption"


def test_gcp_holds_for_all_but_a_live_migration(ask):
    def pages(now, upcoming):
        return {
            "/computeMetadata/v1/instance/maintenance-event": now,
            "/computeMetadata/v1/instance/upcoming-maintenance?alt=json": upcoming,
        }

    far = {"type": "SCHEDULED", "window_start_time": after(48).isoformat()}
    near = {"type": "UNSCHEDULED", "windowStartTime": f"{after(0.5):%FT%TZ}"}
    none_yet = (503, {"error": "no notifications have been received yet, try again later"})
    assert ask("gcp", pages("NONE", none_yet)) == ("ok",)
    assert ask("gcp", pages("NONE", far)) == ("warning", "SCHEDULED")
    assert ask("gcp", pages("MIGRATE_ON_HOST_MAINTENANCE", "NONE"))[0] == "warning"
    assert ask("gcp", pages("MIGRATE_ON_HOST_MAINTENANCE", near)) == ("fault", "UNSCHEDULED")
    assert ask("gcp", pages("TERMINATE_ON_HOST_MAINTENANCE", (500, "")))[0] == "fault"
    assert ask("gcp", pages("NONE", "NONE")) == ("ok",)


def test_oci_is_asked_through_its_program(shell, ask):
    program, answer = shell.work / "oci", shell.work / "answer"
    program.write_text('#!/bin/sh\necho "$@" > words; cat answer\n')
    program.chmod(0o755)
    pages = {"/opc/v2/instance/": {"id": "ocid1.instance.a", "compartmentId": "ocid1.tenancy.b"}}
    assert ask("oci", pages, program=str(program)) == ("failing",)
    assert "ocid1.tenancy.b --instance-id ocid1.instance.a" in (shell.work / "words").read_text()
    event = {"instance-action": "STOP", "time-window-start": after(9).isoformat()}
    for state, result in [("SCHEDULED", "warning"), ("STARTED", "fault"), ("SUCCEEDED", "ok")]:
        answer.write_text(json.dumps({"data": [event | {"lifecycle-state": state}]}))
        assert ask("oci", pages, program=str(program))[0] == result
