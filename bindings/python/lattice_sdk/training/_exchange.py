"""Swaps ballots through the job's key-value store.

A collective would have to keep its place among the job's own, and would wait for a rank that has
no monitor. Here only a thread of ours ever waits.
"""

import json
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Protocol

from ..tensor import fingerprint
from ._checks import Check, Checks
from ._vote import Ballot

_PATIENCE_S = 30.0
_KEPT_S = 4 * _PATIENCE_S
_LAST_READ_S = 1.0
_POLL_S = (0.002, 0.5)
_MOST_PENDING = 256


_uses: Counter[str] = Counter()


def unique_prefix(identity: object) -> str:
    """Processes start their monitors in one order, which tells those of twin models apart."""
    name = str(fingerprint(repr(identity).encode()))
    _uses[name] += 1
    return f"lattice/{name}/{_uses[name]}"


class Board(Protocol):
    """No method waits for another process."""

    def post(self, step: int, text: str) -> None: ...
    def read(self, step: int) -> list[str]: ...
    def erase(self, step: int) -> None: ...


class Exchange:
    def __init__(
        self,
        connect: Callable[[], Board],
        size: int,
        deliver: Callable[[int, list[Ballot]], None],
        checks: Checks,
    ) -> None:
        self._size = size
        self._deliver = deliver
        self._changed = threading.Condition()
        self._unposted: deque[tuple[int, Ballot]] = deque(maxlen=_MOST_PENDING)
        self._deadlines: dict[int, float] = {}
        self._is_closed = False
        self._thread = threading.Thread(
            target=self._run, args=(connect, checks), name="lattice-replicas", daemon=True
        )
        self._thread.start()

    def post(self, step: int, ballot: Ballot) -> None:
        """With too many rounds open, this process still votes, and leaves counting to others."""
        with self._changed:
            self._unposted.append((step, ballot))
            if len(self._deadlines) < _MOST_PENDING:
                self._deadlines[step] = time.monotonic() + _PATIENCE_S
            self._changed.notify_all()

    def flush(self, timeout_s: float) -> bool:
        """After the timeout, counts the ballots that have come."""
        with self._changed:
            if self._changed.wait_for(self._is_idle, timeout_s):
                return True
            self._deadlines = dict.fromkeys(self._deadlines, 0.0)
            self._changed.notify_all()
            self._changed.wait_for(self._is_idle, _LAST_READ_S)
            return False

    def close(self) -> None:
        self._stop()
        if threading.current_thread() is not self._thread:
            self._thread.join(_LAST_READ_S)

    def _stop(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _is_idle(self) -> bool:
        return self._is_closed or not self._deadlines

    def _run(self, connect: Callable[[], Board], checks: Checks) -> None:
        with checks.guard(Check.REPLICAS):
            self._serve(connect())
        self._stop()

    def _serve(self, board: Board) -> None:
        posted: deque[tuple[int, float]] = deque()
        pause = _POLL_S[0]
        while True:
            with self._changed:
                if not self._unposted and not self._is_closed:
                    self._changed.wait(pause if self._deadlines else None)
                if self._is_closed:
                    return
                ballots, rounds = list(self._unposted), list(self._deadlines.items())
                self._unposted.clear()
            pause = _POLL_S[0] if ballots else min(2 * pause, _POLL_S[1])

            for step, ballot in ballots:
                board.post(step, json.dumps(ballot))
                posted.append((step, time.monotonic() + _KEPT_S))
            while posted and posted[0][1] < time.monotonic():
                board.erase(posted.popleft()[0])
            for step, deadline in rounds:
                texts = board.read(step)
                if len(texts) < self._size and time.monotonic() < deadline:
                    break
                self._deliver(step, [json.loads(text) for text in texts])
                with self._changed:
                    del self._deadlines[step]
                    self._changed.notify_all()
