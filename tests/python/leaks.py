"""Finds what a piece of work leaves behind: memory of malloc(), Python objects and descriptors."""

import ctypes
import gc
import os
import sys

FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
SMALLEST_CHUNK_BYTES = 32
MOST_BATCHES = 30


class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in FIELDS.split()]


mallinfo2 = ctypes.CDLL(None).mallinfo2
mallinfo2.restype = MallocInfo


def in_use():
    gc.collect()
    heap = mallinfo2()
    return {
        "bytes of malloc()": heap.uordblks + heap.hblkhd,
        "Python objects": sys.getallocatedblocks(),
        "descriptors": len(os.listdir("/proc/self/fd")),
    }


def assert_no_leak(work, rounds=100):
    """Fails if each call of `work` loses as little as one allocation.

    A leak shows in every batch of rounds, while a cache fills up, so one clean batch is enough.
    """
    allowed = {
        "bytes of malloc()": rounds * SMALLEST_CHUNK_BYTES // 2,
        "Python objects": rounds // 2,
        "descriptors": 0,
    }
    work()
    # The collector then passes over all that the other tests have imported.
    gc.freeze()
    try:
        for _ in range(MOST_BATCHES):
            before = in_use()
            for _ in range(rounds):
                work()
            growth = {name: count - before[name] for name, count in in_use().items()}
            if all(growth[name] <= allowed[name] for name in growth):
                return
    finally:
        gc.unfreeze()
    raise AssertionError(f"{rounds} rounds left behind {growth}")
