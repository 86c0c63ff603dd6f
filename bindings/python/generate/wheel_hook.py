"""Has a wheel carry the library and the programs, as the package _lattice_native."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MESON_OPTIONS = (
    "--prefix=/",
    "-Ddebug=false",
    "-Dstrip=true",
    "-Dpython=enabled",
    "-Dtests=disabled",
    "-Dpam=disabled",
    f"-Dinterpreter={sys.executable}",
)
HINT = "Hint: it needs a C compiler, meson and libraries. In a checkout, ./dev wheel gets them."


def meson(*words: str | Path) -> None:
    if not shutil.which("meson") or subprocess.run(["meson", *words]).returncode != 0:
        sys.exit(f"Error: cannot build liblattice: `meson {words[0]}` failed\n{HINT}")


def build_package(source: Path, work: Path) -> Path:
    build, prefix, package = work / "build", work / "prefix", work / "package"
    for each in (prefix, package):
        shutil.rmtree(each, ignore_errors=True)
    again = ["--reconfigure"] if (build / "build.ninja").exists() else []
    meson("setup", build, source, *again, *MESON_OPTIONS)
    meson("install", "-C", build, "--quiet", "--destdir", prefix)

    generated = build / "bindings/python/_lattice_native"
    shutil.copytree(generated, package, ignore=shutil.ignore_patterns("bin", "lib", "*.pb"))
    (package / "py.typed").touch()
    # A wheel holds no links, so these follow them.
    shutil.copytree(prefix / "bin", package / "bin")
    shutil.copytree(prefix / "libexec", package / "libexec")
    (package / "lib").mkdir()
    shutil.copy(prefix / "lib/liblattice.so", package / "lib")
    return package


class NativeHook(BuildHookInterface):  # type: ignore[type-arg]  # not generic in hatchling 1.12
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(self.root)
        package = build_package(source, source / "build/wheel")
        build_data["force_include"][str(package)] = "_lattice_native"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
