"""Presses Ctrl-C while an engine is being waited for."""

import signal
import sys
import threading
from contextlib import contextmanager

import pytest
from harness import wait_until
from lattice_sdk._waiting import Waiters


@contextmanager
def interrupted_in_its_wait():
    main = threading.get_ident()

    def press():
        wait_until(lambda: is_asleep(sys._current_frames()[main]))
        signal.pthread_kill(main, signal.SIGINT)

    thread = threading.Thread(target=press)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        yield
    thread.join()


def is_asleep(frame):
    return frame.f_code is Waiters.wait.__code__ and "sleep" in frame.f_locals
