"""Counts to a limit, and goes on from where it was after a preemption.

lattice submit --checkpoint=shmem -- python3 checkpoint.py 100000
"""

import sys
import time

from lattice_sdk.checkpoint import Checkpointer


def main(limit: int) -> None:
    with Checkpointer() as checkpoints:
        resume = checkpoints.resume_from
        start = int((resume / "count").read_text()) if resume else 0
        print("starts at", start, flush=True)
        for count in range(start + 1, limit + 1):
            time.sleep(0.01)
            if checkpoints.poll():
                with checkpoints.write() as directory:
                    (directory / "count").write_text(str(count))
                    print("saved", count, flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
