"""The commands that pip puts on the PATH. Each becomes the program that the package carries."""

import os
import signal
import sys
from functools import partial
from typing import NoReturn


def _become(name: str) -> NoReturn:
    # Python ignores these, and the program and its jobs would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "_lattice_native", "bin", name)
    os.execv(program, [name, *sys.argv[1:]])


lattice = partial(_become, "lattice")
agent = partial(_become, "lattice-agent")
server = partial(_become, "lattice-server")
replay = partial(_become, "rm-replay")
