"""Draws the history of one GPU."""

import itertools
from typing import TYPE_CHECKING, cast

from .._optional import require
from .._plotting import new_figure, plain_text, tidy
from ..errors import LatticeInvalidError
from ..units import Time, time_from_c, to_epoch_milliseconds
from .history import History, Sample
from .options import TrustOptions
from .results import EventKind, TrustState

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BANDS = {
    TrustState.HEALTHY: "#e3f3ec",
    TrustState.SUSPECT: "#fbe7b0",
    TrustState.QUARANTINED: "#f5c4bb",
    TrustState.DEEP_TEST: "#d9cdea",
    TrustState.CONDEMNED: "#c4c4c4",
}
_MARKS = {EventKind.STRIKE: ("X", "#c0301f"), EventKind.ALERT: ("^", "#a66a00")}
_INK, _FAINT = "#1f3a5f", "#555555"


def plot_history(
    history: History, options: TrustOptions, ax: "Axes | None", since: Time | None
) -> "Figure":
    first = time_from_c(0 if since is None else to_epoch_milliseconds(since))
    samples = [each for each in history if each.time >= first]
    if not samples:
        raise LatticeInvalidError(f"the history has nothing since {since}", "Give an earlier time.")
    dates = require("matplotlib.dates", "A plot")
    if ax is None:
        ax = new_figure(8, 3.4).add_subplot()

    times = dates.date2num([each.time for each in samples])
    # The first and the last state may have been brief, and must still be seen.
    margin = (times[-1] - times[0]) * 0.02 or 1 / 86400
    start, end = times[0] - margin, times[-1] + margin
    _draw_states(ax, samples, [start, *times[1:], end])
    ax.plot(times, [each.score for each in samples], color=_INK, linewidth=1.8, label="score")
    for kind, (marker, colour) in _MARKS.items():
        marked = [at for at, each in enumerate(samples) if each.event is kind]
        if marked:
            ax.scatter(
                times[marked],
                [samples[at].score for at in marked],
                s=70,
                marker=marker,
                color=colour,
                edgecolors="white",
                linewidths=0.6,
                zorder=3,
                label=f"{kind} ({len(marked)})",
            )
    _draw_thresholds(ax, options, min(each.score for each in samples))
    if onset := history.belief.onset:
        strip = {"fill": False, "hatch": "////", "edgecolor": _FAINT, "linewidth": 0}
        ax.axvspan(dates.date2num(onset), end, 0.95, 1, label="fault may be there", **strip)

    zone = samples[-1].time.astimezone().tzinfo
    locator = dates.AutoDateLocator(tz=zone, minticks=3, maxticks=9)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=zone))
    ax.set(xlim=(start, end), ylabel="Trust score (95% lower bound)")
    title = f"GPU {history.belief.label}: {_words(history.belief.state)}"
    tidy(ax, plain_text(title))
    ax.legend(
        loc="upper left", bbox_to_anchor=(1.01, 1), borderaxespad=0, frameon=False, fontsize="small"
    )
    return cast("Figure", ax.figure)


def _draw_states(ax: "Axes", samples: list[Sample], edges: list[float]) -> None:
    start, named = 0, set()
    for state, group in itertools.groupby(each.state for each in samples):
        stop = start + len(list(group))
        label = None if state in named else _words(state)
        ax.axvspan(edges[start], edges[stop], color=_BANDS[state], linewidth=0, label=label)
        named.add(state)
        start = stop


def _draw_thresholds(ax: "Axes", options: TrustOptions, lowest: float) -> None:
    levels = {"suspect below": options["suspect_below"]}
    if lowest < options["suspect_below"]:
        levels["quarantine below"] = options["quarantine_below"]
    for name, level in levels.items():
        ax.axhline(level, color=_FAINT, linestyle=":", linewidth=1)
        ax.annotate(
            f"{name} {level:g}",
            (0.99, level),
            (0, 3),
            xycoords=ax.get_yaxis_transform(),
            textcoords="offset points",
            ha="right",
            fontsize="small",
            color=_FAINT,
        )
    bottom = min(lowest, *levels.values())
    ax.set_ylim(bottom - (1 - bottom) * 0.08, 1 + (1 - bottom) * 0.08)


def _words(state: TrustState) -> str:
    return state.replace("_", " ")
