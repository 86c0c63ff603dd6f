"""What every plot has in common."""

import functools
from typing import TYPE_CHECKING, Any

from ._optional import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLORS = ("#2458d6", "#e8930c", "#929bab", "#15a08a", "#c458b8", "#d4503c", "#86a322", "#8c6a4a")


def new_figure(width: float, height: float) -> "Figure":
    """One of pyplot's, so that `pyplot.show()` finds it."""
    pyplot = require("matplotlib.pyplot", "A plot")
    figure: Figure = pyplot.figure(figsize=(width, height), layout="constrained")
    if "inline" in pyplot.get_backend():
        # A notebook would draw it as the cell's value, and then again for being open.
        vars(figure)["_repr_mimebundle_"] = functools.partial(_close, figure)
    return figure


def tidy(axes: Any, title: str, grid: str = "y") -> None:
    axes.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, alpha=0.3)
    axes.set_axisbelow(True)
    axes.tick_params(labelsize="small")


def plain_text(text: str) -> str:
    """Keeps matplotlib from typesetting a name as TeX, or hiding it for its underscore."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def _close(figure: "Figure", **_: object) -> None:
    require("matplotlib.pyplot", "A plot").close(figure)
