"""Imports lattice_sdk from the checkout, with the library and the programs of a build."""

import os
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LATTICE_BUILD_DIR", SOURCE / "build/dev")).resolve()
PACKAGES = [str(SOURCE / "bindings/python"), str(BUILD / "bindings/python")]
CLEARED = ("LATTICE_", "SLURM_", "XDG_")
KEPT = ("LATTICE_TEST_", "LATTICE_BUILD_DIR")

sys.path[:0] = [*PACKAGES, str(SOURCE / "tests/e2e"), str(SOURCE / "tests/python")]
pytest_plugins = ["cluster_fixtures"]


@pytest.fixture(scope="session", autouse=True)
def own_surroundings(tmp_path_factory):
    """Child interpreters import the same packages, and nothing finds the user's own cluster."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [*os.environ]:
            if name.startswith(CLEARED) and not name.startswith(KEPT):
                patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("PYTHONPATH", os.pathsep.join(PACKAGES))
        patch.setenv("SLURM_CONF", "/dev/null")
        patch.setenv("MPLBACKEND", "agg")
        yield


@pytest.fixture
def shell(shell):
    """Its commands and its clusters' jobs can import lattice_sdk."""
    shell.env["PYTHONPATH"] = os.pathsep.join(PACKAGES)
    return shell
