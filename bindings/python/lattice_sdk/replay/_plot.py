"""Draws replays with matplotlib."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from .._optional import require
from .._plotting import COLORS, new_figure, plain_text, tidy
from ..errors import LatticeInvalidError
from .records import Sample

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .outcome import Replay

Chart: TypeAlias = Literal["utilization", "queue", "waits", "sizes", "lengths", "tenants"]
_Runs: TypeAlias = "dict[Replay, Any]"
"""Each with its color."""

_USUAL: tuple[Chart, ...] = ("utilization", "queue", "waits", "sizes", "lengths")
_WIDE = ("utilization", "queue", "tenants")
_TIME_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_WAITS = {"1s": 1, "1m": 60, "10m": 600, "1h": 3600, "6h": 21600, "2d": 172800, "30d": 2592000}
_SIZES = {"1": 1, "4": 4, "16": 16, "64": 64, "256": 256, "1,024": 1024}
_LENGTHS = {"1m": 60, "10m": 600, "1h": 3600, "4h": 14400, "1d": 86400}
_MOST_TENANTS = 12
_MOST_POINTS = 160


def plot_replays(replays: Sequence["Replay"], charts: Sequence[Chart], axes: Any) -> "Figure":
    require("matplotlib", "A plot")
    charts = list(dict.fromkeys(charts or _USUAL))
    for chart in charts:
        if chart not in _CHARTS:
            raise LatticeInvalidError(f"there is no chart {chart!r}", f"Use {', '.join(_CHARTS)}.")
    if axes is not None and len(charts) != 1:
        raise LatticeInvalidError("ax takes one chart", 'Name it, as in plot("waits", ax=ax).')
    runs = _colored([replay for replay in replays if replay.jobs])
    if not runs:
        raise LatticeInvalidError("a summary has no jobs to plot", "Replay the trace.")

    panels = {charts[0]: axes} if axes is not None else _lay_out(charts)
    for chart, panel in panels.items():
        _CHARTS[chart](panel, runs)
    figure: Figure = panels[charts[0]].figure
    patch = require("matplotlib.patches", "A plot").Patch
    keys = [patch(color=color, label=plain_text(run.name)) for run, color in runs.items()]
    if axes is not None:
        axes.legend(handles=keys, frameon=False)
    else:
        _add_legend(figure, keys)
    return figure


def _colored(replays: Sequence["Replay"]) -> _Runs:
    """The subject, which is last, is blue as in report.html. A long sweep gets a scale."""
    if len(replays) <= len(COLORS):
        return dict(zip(replays, reversed(COLORS[: len(replays)]), strict=True))
    scale = require("matplotlib", "A plot").colormaps["viridis"]
    return {replay: scale(0.9 * i / len(replays)) for i, replay in enumerate(replays)}


def _lay_out(charts: Sequence[Chart]) -> dict[Any, Any]:
    narrow = [chart for chart in charts if chart not in _WIDE]
    rows = [[chart] * max(len(narrow), 1) for chart in charts if chart in _WIDE]
    heights = [2.0] * len(rows) + [2.7] * bool(narrow)
    figure: Any = new_figure(10 if rows or len(narrow) > 1 else 5.5, sum(heights) + 0.6)
    mosaic = [*rows, narrow] if narrow else rows
    return dict(figure.subplot_mosaic(mosaic, gridspec_kw={"height_ratios": heights}))


def _add_legend(figure: Any, keys: Sequence[Any]) -> None:
    width, height = figure.get_size_inches()
    key_inches = 0.75 + 0.085 * max(len(key.get_label()) for key in keys)
    columns = max(int(width / key_inches), 1)
    lines = -(-len(keys) // columns)
    figure.get_layout_engine().set(rect=(0, 0, 1, 1 - (0.1 + 0.24 * lines) / height))
    figure.legend(handles=keys, loc="upper center", ncol=columns, frameon=False)


def _over_time(axes: Any, runs: _Runs, value_of: Callable[[Sample], float]) -> None:
    numpy = require("numpy", "A plot")
    longest = max(run.measures.makespan_seconds for run in runs)
    unit = next((name for name, seconds in _TIME_UNITS.items() if longest > 4 * seconds), "seconds")
    for run, color in runs.items():
        samples = run.samples
        # Every sample of several runs would be a thicket.
        firsts = numpy.arange(0, len(samples), -(-len(samples) // _MOST_POINTS))
        sums = numpy.add.reduceat([value_of(sample) for sample in samples], firsts)
        means = sums / numpy.diff([*firsts, len(samples)])
        times = [
            *(samples[i].time - samples[0].time for i in firsts),
            run.measures.makespan_seconds,
        ]
        edges = numpy.array(times) / _TIME_UNITS[unit]
        axes.plot((edges[:-1] + edges[1:]) / 2, means, color=color, linewidth=1.2)
    axes.set(xlim=(0, longest / _TIME_UNITS[unit]), ylim=(0, None))
    axes.set_xlabel(f"{unit} from the first submission", fontsize="small")


def _utilization(axes: Any, runs: _Runs) -> None:
    _over_time(axes, runs, lambda s: s.busy_nodes / s.up_nodes if s.up_nodes else 0)
    axes.set_ylim(0, 1.03)
    axes.yaxis.set_major_formatter("{x:.0%}")
    tidy(axes, "Busy nodes")


def _queue(axes: Any, runs: _Runs) -> None:
    _over_time(axes, runs, lambda sample: sample.waiting_jobs)
    peaks = [max(line.get_ydata(), default=0) for line in axes.lines[-len(runs) :]]
    # One run's long queue would flatten the others.
    if max(peaks) > 10 * max(min(peaks), 1):
        axes.set_yscale("symlog", linthresh=1, linscale=0.3)
        axes.set_ylim(0, 1.5 * max(peaks))
        axes.yaxis.set_major_formatter("{x:,.0f}")
    tidy(axes, "Waiting jobs")


def _waits(axes: Any, runs: _Runs) -> None:
    numpy = require("numpy", "A plot")
    longest = max(60, *(run.measures.max_wait_seconds for run in runs))
    bounds = numpy.geomspace(1, longest * 1.05, _MOST_POINTS)
    for run, color in runs.items():
        waits = numpy.sort(_seconds(run, "wait"))
        parts = numpy.searchsorted(waits, bounds, side="right") / len(waits)
        axes.plot(bounds, parts, color=color, linewidth=1.5)
    axes.set(xscale="log", xlim=(1, bounds[-1]), ylim=(0, 1.03))
    ticks = {label: seconds for label, seconds in _WAITS.items() if seconds <= longest}
    axes.set_xticks(list(ticks.values()), list(ticks))
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.set_xlabel("wait, up to", fontsize="small")
    tidy(axes, "Jobs started, by wait")


def _seconds(run: "Replay", field: str) -> Any:
    return run.jobs.to_numpy(field)[field].astype("int64") / 1000


def _slowdowns(
    axes: Any, runs: _Runs, bins: dict[str, int], values_of: Callable[["Replay"], Any]
) -> None:
    numpy = require("numpy", "A plot")
    labels = numpy.array([*bins, "more"])
    means = []
    for run in runs:
        places = numpy.searchsorted(list(bins.values()), values_of(run))
        slowdowns = run.jobs.to_numpy("bounded_slowdown")["bounded_slowdown"]
        jobs = numpy.bincount(places, minlength=len(labels))
        means.append(numpy.bincount(places, slowdowns, len(labels)) / numpy.maximum(jobs, 1))
    is_used = numpy.any(means, axis=0)
    _bars(axes, runs, labels[is_used], [each[is_used] for each in means])
    if numpy.max(means) > 20:
        axes.set(yscale="log", ylim=(0.7, 1.3 * numpy.max(means)))
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()


def _bars(axes: Any, runs: _Runs, labels: Sequence[str], heights: Sequence[Any]) -> None:
    width = 0.8 / len(runs)
    for place, color in enumerate(runs.values()):
        lefts = [i - 0.4 + place * width for i in range(len(labels))]
        axes.bar(lefts, heights[place], width * 0.92, align="edge", color=color)
    axes.set_xticks(range(len(labels)), labels)


def _sizes(axes: Any, runs: _Runs) -> None:
    _slowdowns(axes, runs, _SIZES, lambda run: run.jobs.to_numpy("nodes")["nodes"])
    axes.set_xlabel("nodes, up to", fontsize="small")
    tidy(axes, "Mean slowdown, by size")


def _lengths(axes: Any, runs: _Runs) -> None:
    _slowdowns(axes, runs, _LENGTHS, lambda run: _seconds(run, "run_time"))
    axes.set_xlabel("run time, up to", fontsize="small")
    tidy(axes, "Mean slowdown, by length")


def _tenants(axes: Any, runs: _Runs) -> None:
    tenants = [{tenant.name: tenant for tenant in run.tenants} for run in runs]
    names = list(tenants[-1])[:_MOST_TENANTS]
    hours = [
        [(each[name].mean_wait_seconds or 0) / 3600 if name in each else 0 for name in names]
        for each in tenants
    ]
    _bars(axes, runs, [plain_text((name or "(none)")[:12]) for name in names], hours)
    shown = f"the {len(names)} largest of {len(tenants[-1])}" if names != list(tenants[-1]) else ""
    axes.set_xlabel(shown, fontsize="small")
    tidy(axes, "Mean wait in hours, by tenant")


_CHARTS: dict[str, Callable[[Any, _Runs], None]] = {
    "utilization": _utilization,
    "queue": _queue,
    "waits": _waits,
    "sizes": _sizes,
    "lengths": _lengths,
    "tenants": _tenants,
}
