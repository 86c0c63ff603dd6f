"""The check for leaks sees the smallest of each kind."""

import ctypes
import os
import subprocess
import sys

import pytest
from leaks import assert_no_leak


def find_each_kind():
    kept, descriptors = [], []
    for leak in (
        lambda: ctypes.pythonapi.PyMem_RawMalloc(1),
        lambda: kept.append(object()),
        lambda: descriptors.append(os.open(os.devnull, os.O_RDONLY)),
    ):
        with pytest.raises(AssertionError, match="left behind"):
            assert_no_leak(leak, rounds=50)
    for descriptor in descriptors:
        os.close(descriptor)
    assert_no_leak(lambda: [bytes(1000), object()])


def test_a_lost_byte_object_or_descriptor_is_found():
    # In this process, what other tests' threads free could hide a leak for one batch.
    subprocess.run([sys.executable, "-B", __file__], check=True)


if __name__ == "__main__":
    find_each_kind()
