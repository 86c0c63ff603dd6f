"""Tells how far a replay is."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from .._callbacks import Inbox
from .._ffi import CData, call
from ..errors import LatticeError

Progress: TypeAlias = bool | Callable[[float], object]
"""True for a line on stderr, or a function of the part that is done, which may raise to cancel."""

INTERVAL_SECONDS = 0.05
_BAR_WIDTH = 30


@contextmanager
def reporter(progress: Progress | None, label: str) -> Iterator[Callable[[float], object]]:
    if callable(progress):
        yield progress
        return
    shown = ""

    def show(done: float) -> None:
        nonlocal shown
        line = f"{label} [{'#' * int(done * _BAR_WIDTH):{_BAR_WIDTH}}] {done:4.0%}"
        if progress and line != shown:
            shown = line
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if shown:
            print(file=sys.stderr)


class Watcher:
    """The library's callback. Being Python, it is also where Ctrl-C is raised."""

    def __init__(self, report: Callable[[float], object]) -> None:
        def go_on(done: float, _userdata: CData) -> bool:
            report(done)
            return True

        self._inbox = Inbox()
        self.callback = self._inbox.callback("lattice_replay_progress_fn", go_on, error=False)

    def call(self, function: Callable[..., int], *arguments: object) -> None:
        try:
            return call(function, *arguments)
        except LatticeError:
            if (raised := self._inbox.take_failure()) is None:
                raise
        raise raised
