"""Replays side by side."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from .._ffi import PathLike, from_c, lib
from ..cost import Weights
from ..errors import LatticeInvalidError, LatticeNotFoundError
from ..table import Table
from ._plot import Chart, plot_replays
from .outcome import MEASURES, Replay, Report
from .records import Measures

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_MOST_IN_A_REPORT = 8
_HEADLINES = (
    "name",
    "mean_bounded_slowdown",
    "mean_wait_seconds",
    "p95_wait_seconds",
    "max_wait_seconds",
    "utilization",
)


class Comparison:
    """Replays, by name or by place. The last is the subject, against the one before it."""

    def __init__(self, replays: Iterable[Replay]) -> None:
        self._replays = tuple(replays)
        if not self._replays:
            raise LatticeInvalidError("there is nothing to compare", "Give at least one run.")

    def __len__(self) -> int:
        return len(self._replays)

    def __iter__(self) -> Iterator[Replay]:
        return iter(self._replays)

    def __getitem__(self, key: int | str) -> Replay:
        if not isinstance(key, str):
            return self._replays[key]
        named = {replay.name: replay for replay in self}
        if key not in named:
            raise LatticeNotFoundError(f"no run is called {key!r}", f"Use {', '.join(named)}.")
        return named[key]

    @property
    def measures(self) -> Table[Measures]:
        return Table((replay.measures for replay in self), Measures, _HEADLINES)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each run, and a column for each measure."""
        return self.measures.to_pandas().set_index("name")

    def plot(self, *charts: Chart, ax: Any = None) -> "Figure":
        """These charts, or the five that say most. `ax` takes one."""
        return plot_replays(self._replays, charts, ax)

    def report(self, kind: Report | str = Report.TEXT) -> str:
        """Of up to 8 runs."""
        return self[-1].report(kind, against=self._replays[:-1])

    def save(self, directory: PathLike) -> None:
        """Writes the last run's files, with the others beside it in the tables and plots."""
        self[-1].save(directory, against=self._replays[:-1])

    def close(self) -> None:
        for replay in self:
            replay.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return self.report().rstrip() if self._has_report() else repr(self.measures)

    def _repr_html_(self) -> str:
        return self.report(Report.TABLES) if self._has_report() else self.measures._repr_html_()

    def _has_report(self) -> bool:
        return len(self) <= _MOST_IN_A_REPORT and not any(replay.closed for replay in self)


@dataclass(frozen=True, repr=False, eq=False, init=False)
class Tuning(Comparison):
    """The weights that tune() found, and the jobs that it had not seen, without and with them."""

    untuned: Replay
    tuned: Replay
    weights: Weights
    vcluster: str
    measure: str
    trials: int
    search_jobs: int
    search_untuned: float
    search_tuned: float
    rest_untuned: float
    rest_tuned: float
    helps: bool
    """On the rest, the measure is at least 1% better and the longest wait at most 25% longer."""
    verdict: str
    command: str
    """Sets the weights on a server."""

    def __init__(self, untuned: Replay, tuned: Replay) -> None:
        with tuned._use() as replay:
            found = lib.lattice_replay_get_tuning(replay)
            if not found:
                raise LatticeInvalidError(f"{tuned.name} was not tuned", "Call tune().")
            vars(self).update(
                _replays=(untuned, tuned),
                untuned=untuned,
                tuned=tuned,
                weights=Weights._from_c(found.best.weights),
                vcluster=from_c(found.best.vcluster),
                measure=MEASURES[found.measure],
                trials=found.trials,
                search_jobs=found.search_jobs,
                search_untuned=found.search_untuned,
                search_tuned=found.search_tuned,
                rest_untuned=found.rest_untuned,
                rest_tuned=found.rest_tuned,
                helps=found.helps,
                verdict=from_c(found.verdict),
                command=from_c(found.command),
            )
