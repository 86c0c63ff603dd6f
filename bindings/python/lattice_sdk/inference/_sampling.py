"""Chooses what to look at."""

import math
import random
import sys

from ..errors import LatticeInvalidError


class Sampler:
    """Takes each item with the same chance, but draws only the gaps, so a miss is a subtraction.

    Its generator is its own, so the workload's random numbers stay as they were. Threads that race
    may lengthen a gap or share a hit, which no lock would be worth.
    """

    __slots__ = ("_left", "_random", "_rate")

    def __init__(self, rate: float, seed: str | None) -> None:
        if not 0 <= rate <= 1:
            raise LatticeInvalidError(
                f"the sampling rate cannot be {rate}", "Give a fraction from 0 to 1, such as 0.01."
            )
        self._rate = rate
        self._random = random.Random(seed)
        self._left = self._gap()

    def takes(self) -> bool:
        self._left -= 1
        if self._left > 0:
            return False
        self._left = self._gap()
        return True

    def take_of(self, count: int) -> list[int]:
        """Which of the next `count` items."""
        left, taken = self._left, []
        while left <= count:
            taken.append(max(left - 1, 0))
            left += self._gap()
        self._left = left - count
        return taken if count else []

    def stop(self) -> None:
        self._rate = 0
        self._left = self._gap()

    def _gap(self) -> int:
        if self._rate in (0, 1):
            return 1 if self._rate else sys.maxsize
        gap = math.log(1 - self._random.random()) / math.log1p(-self._rate)
        return 1 + int(min(gap, sys.maxsize))
