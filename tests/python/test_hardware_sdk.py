"""A machine's hardware."""

import os

import pytest
from lattice_sdk import LatticeInvalidError, LatticeStateError
from lattice_sdk.hardware import Choice, Hardware, Link, MemoryKind
from leaks import assert_no_leak

MACHINE = {
    "gpus": [{"model": "toy", "vendor": "amd", "nic_paths": ["switch"]}] * 3,
    "links": [
        {"gpu": 1, "first_peer": 2, "last_peer": 2, "type": "xgmi", "megabytes_per_second": 9}
    ],
    "nics": [{"name": "hsi0"}],
    "memory": [{"numa_node": 8, "kind": "unified", "cpus": "0-3", "distances": [10]}],
    "cores": [{"cpus": [0, 2]}, {"cpus": [1, 3]}],
}


def test_a_description_goes_there_and_back_and_gives_a_choice():
    hardware = Hardware.from_dict(Hardware.from_dict(MACHINE).to_dict())
    gpu, (domain,) = hardware.gpus[2], hardware.domains
    assert (gpu.index, gpu.vendor, gpu.nic, gpu.nic_path) == (2, "amd", "hsi0", "PIX")
    assert (domain.kind, domain.distances) == (MemoryKind.UNIFIED, (10,))
    assert hardware.link(2, 1) == Link("xgmi", 9, "unknown")
    assert hardware.choose(2, 2, free_cpus=range(1, 4)) == Choice((1, 2), (1, 3), (8,), 9, True)
    assert hardware.choose(2, free_gpus="0-1").gpus == (0, 1)
    assert "hsi0" in repr(hardware)
    assert_no_leak(lambda: Hardware.from_dict(MACHINE).choose(2, 2))


def test_this_machine_has_the_cpus_of_this_process():
    mine = os.sched_getaffinity(0)
    with Hardware.discover(visible_gpus="none") as hardware:
        assert hardware.gpus == []
        assert set(hardware.choose(cpus=len(mine), free_cpus=mine).cpus) == mine


def test_mistakes_are_named():
    hardware = Hardware.from_dict(MACHINE)
    with pytest.raises(LatticeStateError, match="of 0 free GPUs"):
        hardware.choose(1, free_gpus=[])
    with pytest.raises(LatticeInvalidError, match="not two GPUs"):
        hardware.link(0, 3)
    with pytest.raises(LatticeInvalidError, match="mine:1: this is not hwloc's XML"):
        Hardware.from_xml("<html/>", "mine")
