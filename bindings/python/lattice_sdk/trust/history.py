"""How the trust in a GPU has moved."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from ..table import Table
from ..units import Time
from .options import TrustOptions
from .results import Belief, EventKind, TrustState

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_SAMPLES = 4096


@dataclass(frozen=True)
class Sample:
    """A belief at one time, with the event that it followed, if any."""

    time: datetime
    state: TrustState
    score: float
    strikes: int
    event: EventKind | None
    text: str


class History(Table[Sample]):
    """Oldest first. `belief` is the GPU's as of the last sample."""

    def __init__(self, samples: Iterable[Sample], belief: Belief, options: TrustOptions) -> None:
        super().__init__(samples, Sample)
        self.belief = belief
        self._options = options

    def plot(self, *, since: Time | None = None, ax: "Axes | None" = None) -> "Figure":
        """The score over time, on bands of the GPU's states, with each strike and alert."""
        from ._plot import plot_history

        return plot_history(self, self._options, ax, since)


class Recorder:
    """The samples of one GPU. Those without an event are thinned evenly, to bound the memory."""

    def __init__(self) -> None:
        self._events: list[tuple[int, Sample]] = []
        self._plain: list[tuple[int, Sample]] = []
        self._latest: dict[int, Sample] = {}
        self._count = 0
        self._plain_count = 0
        self._stride = 1

    def add(self, sample: Sample) -> None:
        self._count += 1
        self._latest = {self._count: sample}
        if sample.event:
            self._events.append((self._count, sample))
            del self._events[:-_MOST_SAMPLES]
            return
        if self._plain_count % self._stride == 0:
            self._plain.append((self._count, sample))
        self._plain_count += 1
        if len(self._plain) == _MOST_SAMPLES:
            del self._plain[1::2]
            self._stride *= 2

    def samples(self) -> list[Sample]:
        kept = dict([*self._events, *self._plain]) | self._latest
        # Evidence may have come late.
        return [kept[number] for number in sorted(kept, key=lambda at: (kept[at].time, at))]
