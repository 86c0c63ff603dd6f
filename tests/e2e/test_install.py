"""What `meson install` gives, used from outside the checkout."""

import json
import os
import re
import shlex
import subprocess

import mpis
import pytest
from harness import DEADLINE_SECONDS, SOURCE, Cluster


def run(*words, **options):
    return subprocess.run(
        list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


class Installation:
    def __init__(self, prefix, sanitizers=()):
        self.prefix, self.sanitizers = prefix, sanitizers

    def flags(self, package, *options):
        env = os.environ | {"PKG_CONFIG_PATH": str(self.prefix / "lib/pkgconfig")}
        return shlex.split(
            run(
                "pkg-config",
                f"--define-variable=prefix={self.prefix}",
                "--cflags",
                *options,
                package,
                env=env,
            )
        )

    def build(self, example, package):
        program = self.prefix.parent / example
        source = SOURCE / "examples" / f"{example}.c"
        run(
            "cc",
            "-std=c99",
            "-Wall",
            "-Werror",
            *self.sanitizers,
            source,
            "-o",
            program,
            *self.flags(package, "--libs"),
            f"-Wl,-rpath,{self.prefix}/lib",
        )
        return program


@pytest.fixture(scope="module")
def installed(build_dir, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    run("meson", "install", "-C", build_dir, "--no-rebuild", "--destdir", root)
    options = {
        each["name"]: each["value"]
        for each in json.loads(run("meson", "introspect", "--buildoptions", build_dir))
    }
    sanitizers = (
        options["b_sanitize"]
        if isinstance(options["b_sanitize"], str)
        else ",".join(options["b_sanitize"])
    )
    flags = [f"-fsanitize={sanitizers}"] if sanitizers not in ("", "none") else []
    return Installation(root / options["prefix"].lstrip("/"), flags)


def list_libraries(program):
    return {
        line.split()[0].partition(".")[0]
        for line in run("ldd", program).splitlines()
        if "=>" in line
    }


def check_scheduler_example(installation):
    program = installation.build("scheduler", "lattice-engines")
    assert "starts on" in run(program)
    return list_libraries(program)


def test_the_embedded_scheduler_needs_only_libc_and_libm(installed):
    libraries = check_scheduler_example(installed)
    assert installed.sanitizers or libraries <= {"libc", "libm"}


def test_the_health_example_repairs_a_node_with_only_libc_and_libm(installed):
    program = installed.build("health", "lattice-engines")
    assert "reboot" in run(program)
    assert installed.sanitizers or list_libraries(program) <= {"libc", "libm"}


def test_the_mpiexec_example_needs_only_libc_and_runs_mpich(installed, tmp_path):
    mpiexec = installed.build("mpiexec", "lattice-engines")
    assert installed.sanitizers or list_libraries(mpiexec) <= {"libc", "libm"}
    program = mpis.build("mpich", tmp_path)
    options = {"env": os.environ | mpis.ON_LOOPBACK, "timeout": DEADLINE_SECONDS}
    lines = run(mpiexec, "-n3", "-N2", program, **options).splitlines()
    assert sorted(lines) == mpis.expected_lines("mpich", [0, 0, 1])
    with pytest.raises(subprocess.CalledProcessError, match="exit status 7"):
        run(mpiexec, "-n2", program, "abort", **options)


def test_the_quorum_example_keeps_its_state_between_runs(installed, tmp_path):
    program = installed.build("quorum", "lattice")
    assert run(program, tmp_path).startswith(
        'job 1 runs on n1\njob 2 waits: tenant "physics" would pass its quota'
    )
    assert run(program, tmp_path).startswith("job 3 runs on n1\n")


def test_the_replicated_example_outlives_its_leader(installed, tmp_path):
    lines = run(installed.build("replicated", "lattice"), tmp_path / "data", timeout=120)
    assert re.fullmatch(
        r"member \d gives ticket 1\nmember (\d) gives ticket 2\nmember \1 is lost\n"
        r"member (?!\1)\d gives ticket 3\n",
        lines,
    )


def test_the_replay_example_and_rm_replay_agree(installed):
    lines = run(installed.build("replay", "lattice"))
    slowdown = re.search(r"^lattice: slowdown ([\d.]+);", lines, re.MULTILINE)[1]
    printed = run(installed.prefix / "bin/rm-replay", "--workload", "burst")
    assert re.search(rf"Mean bounded slowdown +{slowdown}\n", printed)


def test_the_programs_run_from_the_prefix_and_serve_the_client_example(installed, shell):
    cluster = Cluster(shell.env | {"PATH": f"{installed.prefix}/bin:/usr/bin:/bin"}, shell.work)
    try:
        cluster.up("--nodes", 1)
        result = cluster.execute(
            installed.build("client", "lattice"), "sh", "-c", "echo hello; exit 4"
        )
        assert (result.returncode, result.stdout) == (4, "hello\n")
        srun = cluster.run("compat-bin").strip() + "/srun"
        assert srun.startswith(f"{installed.prefix}/")
        assert cluster.execute(srun, "lattice-rsh", "n1", "echo", "deep").stdout == "deep\n"
    finally:
        cluster.down()


def test_each_header_stands_alone_in_c99_and_in_cpp(installed):
    headers = sorted((installed.prefix / "include/lattice").iterdir())
    assert [each.name for each in headers] == sorted(os.listdir(SOURCE / "include/lattice"))
    for compiler in (["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]):
        run(
            *compiler,
            "-fsyntax-only",
            "-Wall",
            "-Wextra",
            "-pedantic",
            "-Werror",
            *installed.flags("lattice"),
            *headers,
        )


def test_the_shared_library_exports_the_public_functions_and_nothing_else(installed):
    lines = run("nm", "-D", "--defined-only", installed.prefix / "lib/liblattice.so").splitlines()
    exported = {line.split()[2].partition("@")[0] for line in lines if " T " in line}
    headers = "".join(path.read_text() for path in (installed.prefix / "include/lattice").iterdir())
    declarations = re.sub(r"/\*.*?\*/", "", headers, flags=re.DOTALL)
    assert exported == set(re.findall(r"\b(lattice_\w+)\(", declarations))


@pytest.mark.skipif(
    not os.environ.get("LATTICE_TEST_ALL"), reason="builds from scratch: ./dev test --all"
)
def test_the_engines_build_and_install_without_the_services(tmp_path):
    run(
        "meson",
        "setup",
        tmp_path / "build",
        SOURCE,
        "-Dservices=disabled",
        "-Dtests=disabled",
        f"--prefix={tmp_path}/prefix",
    )
    run("meson", "install", "-C", tmp_path / "build")
    assert check_scheduler_example(Installation(tmp_path / "prefix")) <= {"libc", "libm"}
    assert not (tmp_path / "prefix/bin").exists()


def test_the_demo_runs_to_its_end(shell, programs):
    result = shell.execute(SOURCE / "scripts/demo.sh", programs)
    assert result.returncode == 0, result.stderr
    for part in (
        "epoch 3 of 3",
        "Quarantined",
        "SM 3",
        "no evidence of corruption",
        "To start one to keep",
    ):
        assert part in result.stdout


def test_the_archive_links_with_what_pkg_config_names(installed, tmp_path):
    flags = installed.flags("lattice", "--static", "--libs")
    flags[flags.index("-llattice")] = installed.prefix / "lib/liblattice.a"
    run(
        "cc", *installed.sanitizers, SOURCE / "examples/quorum.c", "-o", tmp_path / "quorum", *flags
    )
    assert "runs on n1" in run(tmp_path / "quorum", tmp_path / "data")


def test_the_ledger_example_links_as_an_engine(installed, tmp_path):
    program = installed.build("ledger", "lattice-engines")
    output = run(program, tmp_path / "ledger", "one", "two", "three")
    assert "\nsize 3\n" in output and output.endswith('2 hashes prove that entry 0 is "one"\n')
    assert not re.search("libraft|libuv|libprotobuf|libnghttp2", run("ldd", program))
