"""Draws what the probes found on each unit."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from .._optional import require
from .._plotting import new_figure, plain_text, tidy
from ..errors import LatticeInvalidError
from .results import DeviceKind, Outcome, Probe, ProbeResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The worst comes last. Lightness tells them apart as well as hue does.
_COLOURS = {
    Outcome.PASSED: "#a6dbc4",
    Outcome.SKIPPED: "#bdbdbd",
    Outcome.INCONCLUSIVE: "#f0c24b",
    Outcome.TIMED_OUT: "#8e6bb0",
    Outcome.CRASHED: "#333333",
    Outcome.MISMATCH: "#c0301f",
}
_SEVERITY = list(_COLOURS).index


def plot_units(results: Sequence[ProbeResult], ax: "Axes | None") -> "Figure":
    if not results:
        raise LatticeInvalidError("there are no results to plot", "Run a probe first.")
    patches = require("matplotlib.patches", "A plot")
    ticker = require("matplotlib.ticker", "A plot")

    rows: dict[tuple[str, Probe], list[ProbeResult]] = defaultdict(list)
    for run in results:
        rows[str(run.device), run.probe].append(run)
    # The memory probe's slices are no SMs, and there may be far more of them.
    on_units = [run for run in results if run.probe is not Probe.MEMORY] or results
    width = max(map(_width, on_units))
    if ax is None:
        ax = new_figure(8, 1 + 0.27 * len(rows)).add_subplot()

    has_one_device = len({device for device, _ in rows}) == 1
    labels, shown = [], set()
    for y, ((device, probe), runs) in enumerate(rows.items()):
        cells = _worst_by_unit(runs)
        scale = width / max(map(_width, runs)) if probe is Probe.MEMORY else 1
        spans = [(unit * scale - 0.5, scale) for unit in cells] or [(-0.5, width)]
        outcomes = list(cells.values()) or [max((run.outcome for run in runs), key=_SEVERITY)]
        ax.broken_barh(
            spans,
            (y - 0.42, 0.84),
            facecolors=[_COLOURS[each] for each in outcomes],
            edgecolor="white",
            linewidth=1 if len(spans) <= 40 else 0.3,
        )
        shown.update(outcomes)
        name = "memory (slices)" if probe is Probe.MEMORY else str(probe)
        labels.append(name if has_one_device else f"{device}: {name}")
        ax.annotate(
            _verdict(runs),
            (1.01, y),
            xycoords=ax.get_yaxis_transform(),
            va="center",
            fontsize="small",
            color="#555555" if all(runs) else _COLOURS[Outcome.MISMATCH],
        )

    is_cpu = results[0].device.kind is DeviceKind.CPU
    ax.set_yticks(range(len(rows)), [plain_text(label) for label in labels])
    ax.set(xlim=(-0.5, width - 0.5), ylim=(len(rows) - 0.5, -0.5))
    ax.set_xlabel("Core" if is_cpu else "SM")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(16, integer=True))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    title = f"Probes of {results[0].device}" if has_one_device else "Probes"
    tidy(ax, plain_text(title))
    ax.grid(False)
    keys = [patches.Patch(color=_COLOURS[each], label=each) for each in _COLOURS if each in shown]
    ax.legend(
        handles=keys,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        borderaxespad=0,
        ncols=len(keys),
        frameon=False,
        fontsize="small",
    )
    return cast("Figure", ax.figure)


def _width(run: ProbeResult) -> int:
    return max(run.expected_units, max(run.units, default=0) + 1)


def _worst_by_unit(runs: list[ProbeResult]) -> dict[int, Outcome]:
    cells: dict[int, Outcome] = {}
    for run in runs:
        for unit, outcome in run.units.items():
            cells[unit] = max(outcome, cells.get(unit, outcome), key=_SEVERITY)
    return cells


def _verdict(runs: list[ProbeResult]) -> str:
    """In words, since a run can fail with no unit to blame."""
    worst = max((run.outcome for run in runs), key=_SEVERITY)
    wrong = sorted({unit for run in runs for unit in run.wrong_units})
    count = sum(run.outcome is worst for run in runs)
    units = f" on {', '.join(map(str, wrong[:3]))}{'…' * (len(wrong) > 3)}" if wrong else ""
    return f"{worst}{units}" + (f" ({count} of {len(runs)})" if len(runs) > 1 else "")
