"""Decides when to compute a step again, and whether a difference is the hardware's."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

from ._checks import CannotCheck

Part = TypeVar("Part", bound=Hashable)

_CONFIRMING_RUNS = 8
_MOST_TRIES = 4


@dataclasses.dataclass(frozen=True)
class Mismatch(Generic[Part]):
    step: int
    parts: list[Part]
    was_in_training: bool = True
    is_erratic: bool = False

    def describe(self, what: str) -> str:
        if self.is_erratic:
            return f"with deterministic kernels, runs of one step have begun to differ, in {what}"
        run = "the run that training used" if self.was_in_training else "one recomputation"
        return f"{run} differs from {_CONFIRMING_RUNS + 1} identical runs of its step, in {what}"


class Recheck(Generic[Part]):
    """A difference counts if it is in one run of ten, and the samples around it reproduce.

    Work that is not deterministic fails the first condition. Work that a recomputation does not
    imitate, such as a choice of kernels made around the model, fails the second. Runs that begin
    to differ among themselves count only where kernels are meant to be deterministic.
    """

    def __init__(
        self,
        every: int,
        accuse: Callable[[Mismatch[Part]], None],
        is_deterministic: Callable[[], bool],
    ) -> None:
        self._every = every
        self._accuse = accuse
        self._is_deterministic = is_deterministic
        self._tries = 0
        self._has_reproduced = False
        self._held: list[Mismatch[Part]] = []

    def is_due(self, step: int) -> bool:
        return self.is_retrying or not self._has_reproduced or (step - 1) % self._every == 0

    @property
    def is_retrying(self) -> bool:
        return self._tries > 0

    def try_again(self, reason: str) -> None:
        """Samples the next step, unless that has been tried often enough."""
        self._tries += 1
        if self._tries >= _MOST_TRIES:
            self._held.clear()
            raise CannotCheck(reason)

    def judge(
        self, step: int, original: Mapping[Part, object], run: Callable[[], Mapping[Part, object]]
    ) -> None:
        if (second := run()) == original:
            self._tries, self._has_reproduced = 0, True
            self.release()
            return

        usual = run()
        parts = [part for part in {**original, **second} if original.get(part) != second.get(part)]
        others = (run() for _ in range(_CONFIRMING_RUNS - 1))
        if usual not in (original, second) or any(each != usual for each in others):
            self._held.clear()
            if self._has_reproduced and self._is_deterministic():
                self._accuse(Mismatch(step, parts, is_erratic=True))
            raise CannotCheck(
                f"runs of step {step} differ among themselves, so the work is not deterministic"
                + (", though it was before" if self._has_reproduced else "")
            )
        if self._has_reproduced:
            self._held.append(Mismatch(step, parts, was_in_training=usual != original))
        self.try_again("a step depends on something that a recomputation does not restore")

    def release(self) -> None:
        """Accuses without waiting for another sample."""
        while self._held:
            self._accuse(self._held.pop(0))
