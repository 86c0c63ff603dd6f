"""Scores from factors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from .._ffi import CData, ffi, lib
from .._optional import require
from .._spelling import spelling_hint
from ..errors import LatticeInvalidError
from ..table import Table
from ._columns import Columns, Values
from ._plot import plot_parts
from .weights import FACTORS, WeightsLike, to_weights

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_INPUTS = (*FACTORS, "budget_used", "nice")
_DOUBLES_IN_SCORE = ffi.sizeof("lattice_cost_score") // ffi.sizeof("double")


@dataclass(frozen=True)
class Part:
    """One part of a score, over the rows that have it."""

    part: str
    mean: float
    least: float
    most: float


@dataclass(frozen=True, repr=False)
class Score:
    """The other members add up to `total`, and the higher total goes first."""

    total: Values
    shares: Mapping[str, Values]
    """By factor: its value times its weight."""
    budget_share: Values
    nice_share: Values

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each job, and a column for each part and the total."""
        flat = {name: require("numpy", "A DataFrame").ravel(v) for name, v in self._all().items()}
        index = getattr(self.total, "index", None)
        frame: pandas.DataFrame = require("pandas", "A DataFrame").DataFrame(flat, index=index)
        return frame

    def plot(self) -> "Figure":
        """A bar for each part that is not 0; for many jobs, its mean and range."""
        return plot_parts(self._parts())

    def __repr__(self) -> str:
        if isinstance(self.total, float):
            return f"Score({', '.join(f'{p.part}={p.mean:.4g}' for p in self._parts())})"
        return repr(Table(self._parts(), Part))

    def _repr_html_(self) -> str:
        if isinstance(self.total, float):
            return Table(_Share(p.part, p.mean) for p in self._parts())._repr_html_()
        return Table(self._parts(), Part)._repr_html_()

    def _all(self) -> dict[str, Values]:
        rest = {"budget": self.budget_share, "nice": self.nice_share, "total": self.total}
        return {**self.shares, **rest}

    def _parts(self) -> list[Part]:
        parts = (_summarise(name, values) for name, values in self._all().items())
        return [
            part for part in parts if part and (part.least or part.most or part.part == "total")
        ]

    @classmethod
    def _from_c(cls, score: CData) -> Self:
        shares = dict(zip(FACTORS, score.shares, strict=True))
        return cls(score.total, shares, score.budget_share, score.nice_share)


@dataclass(frozen=True)
class _Share:
    part: str
    share: float


def total(weights: WeightsLike, jobs: Any = None, /, **inputs: Values) -> Values:
    """The score alone, which is quicker than score() and takes a 19th of the memory."""
    columns = _gather(jobs, inputs)
    out, (result,) = columns.new_results()
    _evaluate(weights, columns, out, ffi.NULL)
    return columns.finish(result)


def score(weights: WeightsLike, jobs: Any = None, /, **inputs: Values) -> Score:
    """The score, and what each factor adds to it.

    The inputs are factors by name, `budget_used` and `nice`. They come as keywords, or as the
    columns of `jobs`, a DataFrame or a mapping. They broadcast, and those left out are 0.
    """
    columns = _gather(jobs, inputs)
    out, results = columns.new_results(_DOUBLES_IN_SCORE)
    _evaluate(weights, columns, ffi.NULL, ffi.cast("lattice_cost_score *", out))
    whole, *shares, budget, nice = map(columns.finish, results)
    return Score(whole, dict(zip(FACTORS, shares, strict=True)), budget, nice)


def _gather(jobs: Any, keywords: Mapping[str, Values]) -> Columns:
    if jobs is not None and not hasattr(jobs, "keys"):
        raise TypeError("factors go by name\nHint: Pass a DataFrame, a dict or keywords.")
    inputs = {**({} if jobs is None else jobs), **keywords}
    for name in inputs:
        if name not in _INPUTS:
            hint = f"{spelling_hint(name, _INPUTS)} Drop any other column, or make it the index."
            raise LatticeInvalidError(f"{name!r} is no input to a score", hint)
    return Columns(inputs)


def _evaluate(weights: WeightsLike, columns: Columns, totals: CData, scores: CData) -> None:
    factors = [columns[name] for name in FACTORS]
    inputs = ffi.new("lattice_cost_columns *", (factors, columns["budget_used"], columns["nice"]))
    lib.lattice_cost_evaluate_rows(
        to_weights(weights)._to_c(), inputs, columns.count, totals, scores
    )


def _summarise(name: str, values: Values) -> Part | None:
    if isinstance(values, float):
        return Part(name, values, values, values)
    numpy = require("numpy", "Scoring arrays")
    known = numpy.asarray(values)[~numpy.isnan(numpy.asarray(values))]
    return Part(name, *map(float, (known.mean(), known.min(), known.max()))) if known.size else None
