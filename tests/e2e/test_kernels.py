"""A compiler may drop or replace the very instructions that a probe exists to run."""

import collections
import os
import re
import subprocess

import pytest

pytestmark = pytest.mark.skipif(
    not os.environ.get("LATTICE_TEST_ALL"), reason="needs cuobjdump: ./dev test --all"
)

ARCHITECTURES = ["sm_80", "sm_90a", "sm_100"]
SPECIAL = {f"MUFU.{name}": 1 for name in ["SIN", "COS", "TANH", "EX2", "LG2", "RSQ", "RCP"]}
# The least number of each, inside a loop.
WANTED = {
    "fma": {"FFMA": 4, "DFMA": 1},
    "tensor": {"HMMA.16816.F32": 2},
    "transcendental": SPECIAL,
    "aes": {"LDG": 20, "LOP3": 20},
    "memory": {"LDG": 1, "STG": 1},
    "registers": {},
    "shared_memory": {"STS": 1, "LDS": 1, "BAR": 2},
    "heat": {"FFMA": 16, "HMMA.16816.F32": 1},
}
WARP_GROUP = {"HGMMA.64x8x16.F32": 1, "QGMMA.64x8x32.F32.E4M3.E4M3": 1}


def dump(build_dir, architecture, option):
    fatbin = build_dir / "lib/system/probe/kernels.fatbin"
    words = ["cuobjdump", "-arch", architecture, option, fatbin]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def by_kernel(text):
    parts = re.split(r"Function ?:? probe_(\w+)", text)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def looped_instructions(code):
    """Those that a backward branch repeats, counted under each prefix of their names."""
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\d+ )?([\w.]+)([^;]*);", code)
    loops = [
        range(int(target[1], 16), int(address, 16))
        for address, name, operands in lines
        if name.startswith("BRA") and (target := re.search(r"0x([0-9a-f]+)\s*$", operands))
    ]
    return collections.Counter(
        name.rsplit(".", cut)[0]
        for address, name, _ in lines
        if any(int(address, 16) in loop for loop in loops)
        for cut in range(name.count(".") + 1)
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_kernel_loops_over_its_instructions(build_dir, architecture):
    kernels = by_kernel(dump(build_dir, architecture, "-sass"))
    assert kernels.keys() == WANTED.keys()
    for name, code in kernels.items():
        found = looped_instructions(code)
        wanted = WANTED[name] | (WARP_GROUP if (name, architecture) == ("tensor", "sm_90a") else {})
        assert {each: found[each] for each, least in wanted.items() if found[each] < least} == {}
        assert code.count("SR_VIRTUALSMID") == (0 if name == "memory" else 2), name
    assert looped_instructions(kernels["registers"]).total() >= 240


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_values_stay_in_registers_and_the_parameter_is_the_hosts(build_dir, architecture):
    usage = by_kernel(dump(build_dir, architecture, "-res-usage"))
    assert usage.keys() == WANTED.keys()
    assert all(" STACK:0 " in text and " LOCAL:0 " in text for text in usage.values())
    assert int(re.search(r"REG:(\d+)", usage["registers"])[1]) >= 240
    elf = dump(build_dir, architecture, "-elf")
    sizes = re.findall(r"Ordinal : (\w+)\s+Offset\s*: 0x0\s+Size\s*: (\w+)", elf)
    assert set(sizes) == {("0x0", "0x30")} and len(sizes) >= len(WANTED)
