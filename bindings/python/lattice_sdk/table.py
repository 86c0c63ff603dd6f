"""Lists of results that show themselves as tables."""

import dataclasses
import enum
import html
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, TypeVar, overload

from ._optional import require

if TYPE_CHECKING:
    import pandas

Row = TypeVar("Row")
_MOST_ROWS_SHOWN = 30
_WIDEST_CELL = 80


class Table(list[Row]):
    """A list of dataclasses. `columns` names the attributes to show, if not every field."""

    def __init__(
        self,
        rows: Iterable[Row] = (),
        row_type: type[Row] | None = None,
        columns: Sequence[str] | None = None,
    ) -> None:
        super().__init__(rows)
        self._row_type = row_type
        self._columns = columns

    @overload
    def __getitem__(self, index: SupportsIndex, /) -> Row: ...
    @overload
    def __getitem__(self, index: slice, /) -> Self: ...
    def __getitem__(self, index: SupportsIndex | slice, /) -> Row | Self:
        """A slice is a table too, which is how to see the rows past the first."""
        if not isinstance(index, slice):
            return super().__getitem__(index)
        part = type(self).__new__(type(self))
        vars(part).update(vars(self))
        part.extend(super().__getitem__(index))
        return part

    def to_pandas(self) -> "pandas.DataFrame":
        """With a column for every field, and enums as their names."""
        names = dict.fromkeys([*self._fields(), *(self._columns or ())])
        columns = {name: [_plain(getattr(row, name)) for row in self] for name in names}
        frame: pandas.DataFrame = require("pandas", "A DataFrame").DataFrame(columns)
        return frame

    def __repr__(self) -> str:
        lines = self._cells()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        rows = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([*rows, self._count()]).lstrip()

    def _repr_html_(self) -> str:
        head, *body = self._cells()
        # Notebooks align everything to the right, which suits only numbers.
        styles = [' style="text-align:left"' * self._is_text(name) for name in head]
        rows = "".join(_html_row("td", styles, line) for line in body)
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<thead>{_html_row('th', styles, head)}</thead><tbody>{rows}</tbody></table>"
        ) + (f"<p>{self._count()}</p>" if len(body) != self._whole() or not body else "")

    def _is_text(self, name: str) -> bool:
        values = (getattr(row, name) for row in self[:_MOST_ROWS_SHOWN])
        return not any(isinstance(value, int | float | timedelta) for value in values)

    def _whole(self) -> int:
        """How many rows this stands for."""
        return len(self)

    def _fields(self) -> list[str]:
        kind: Any = self._row_type or (type(self[0]) if self else None)
        return [field.name for field in dataclasses.fields(kind) if field.repr] if kind else []

    def _cells(self) -> list[list[str]]:
        names = list(self._columns or self._fields())
        shown = self[:_MOST_ROWS_SHOWN]
        return [names, *([_cell(getattr(row, name)) for name in names] for row in shown)]

    def _count(self) -> str:
        if self._whole() > (shown := min(len(self), _MOST_ROWS_SHOWN)):
            return f"({shown} of {self._whole():,} rows)"
        return "(1 row)" if len(self) == 1 else f"({len(self)} rows)"


def _plain(value: object) -> object:
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value.value, str) else (value.name or "").lower()
    return value


def _cell(value: object) -> str:
    match _plain(value):
        case None:
            text = ""
        case float(number):
            text = f"{number:,.0f}" if 10_000 <= abs(number) < 1e15 else f"{number:.4g}"
        case datetime() as time:
            text = f"{time.astimezone():%Y-%m-%d %H:%M:%S}"
        case timedelta() as span if span >= timedelta(minutes=1):
            text = str(timedelta(seconds=round(span.total_seconds())))
        case list(items) | tuple(items):
            text = ", ".join(map(_cell, items[:_WIDEST_CELL]))
        case other:
            text = str(other)
    text = text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 1] + "…"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _html_row(tag: str, styles: list[str], cells: list[str]) -> str:
    pairs = zip(styles, map(html.escape, cells), strict=True)
    return f"<tr>{''.join(f'<{tag}{style}>{cell}</{tag}>' for style, cell in pairs)}</tr>"
