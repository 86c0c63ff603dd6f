"""Durations, sizes and times, as Python holds them or as people write them."""

import math
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from ._ffi import call_for, lib, to_c
from .errors import LatticeInvalidError

Duration: TypeAlias = timedelta | str | float
"""A timedelta, text such as "90s" or "1-12:00:00", or a number of seconds."""
Size: TypeAlias = int | str
"""A number of bytes, or text such as "16G"."""
Time: TypeAlias = datetime | str
"""A datetime, or text such as "2026-03-01T14:30". One without a zone is local."""


def to_milliseconds(duration: Duration) -> int:
    """Rounds up, since 0 often means no limit."""
    if isinstance(duration, str):
        return int(call_for("uint64_t", lib.lattice_duration_parse, to_c(duration)))
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else float(duration)
    if not 0 <= seconds < math.inf:
        raise LatticeInvalidError(f"{duration!r} is no duration", 'Give one such as "90s".')
    return math.ceil(round(seconds * 1000, 6))


def to_seconds(duration: Duration) -> int:
    return -(-to_milliseconds(duration) // 1000)


def to_bytes(size: Size) -> int:
    return int(call_for("uint64_t", lib.lattice_size_parse, to_c(str(size))))


def to_epoch_milliseconds(time: Time) -> int:
    if isinstance(time, datetime):
        return round(time.timestamp() * 1000)

    def parse_at(offset_of: datetime) -> int:
        offset = offset_of.astimezone().utcoffset() or timedelta()
        seconds = int(offset.total_seconds())
        return int(call_for("uint64_t", lib.lattice_time_parse, to_c(time), seconds))

    # Summer time may hold then and not now.
    return parse_at(datetime.fromtimestamp(parse_at(datetime.now(UTC)) / 1000, UTC))


def from_epoch_milliseconds(milliseconds: int) -> datetime | None:
    """0 means that it has not happened."""
    return datetime.fromtimestamp(milliseconds / 1000, UTC) if milliseconds else None
