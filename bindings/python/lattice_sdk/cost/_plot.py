"""Draws a score."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._plotting import COLORS, new_figure, tidy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .scoring import Part


def plot_parts(parts: "Sequence[Part]") -> "Figure":
    figure = new_figure(6.4, 0.9 + 0.32 * len(parts))
    axes = figure.add_subplot()
    for place, part in enumerate(parts):
        color = COLORS[2] if part.part == "total" else COLORS[1] if part.mean < 0 else COLORS[0]
        axes.barh(place, part.mean, height=0.7, color=color)
        if part.least < part.most:
            axes.plot([part.least, part.most], [place] * 2, "|-", color="black", linewidth=0.8)
    axes.set_yticks(range(len(parts)), [f"{part.part}  {part.mean:.3f}" for part in parts])
    axes.invert_yaxis()
    axes.axvline(0, color="black", linewidth=0.8)
    varies = any(part.least < part.most for part in parts)
    tidy(axes, "Parts of the score" + (": mean and range" if varies else ""), grid="x")
    return figure
