"""Durations, sizes and times, as Python holds them or as people write them."""

import math
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from ._ffi import call_for, lib, to_c
from .errors import LatticeInvalidError

Duration: TypeAlias = timedelta | str | float
"""A timedelta, text such as "90s" or "1-12:00:00", or a number of seconds."""
Size: TypeAlias = int | str
"""A number of bytes, or text such as "16G"."""
Time: TypeAlias = datetime | str
"""A datetime, or text such as "2026-03-01T14:30". One without a zone is local."""

NEVER_MS = 2**64 - 1
_EPOCH = datetime.fromtimestamp(0, UTC)


def to_milliseconds(duration: Duration) -> int:
    """Rounds up, since 0 often means no limit."""
    if isinstance(duration, str):
        return int(call_for("uint64_t", lib.lattice_duration_parse, to_c(duration)))
    seconds = seconds_in(duration)
    if not 0 <= seconds < math.inf:
        raise LatticeInvalidError(f"{duration!r} is no duration", 'Give one such as "90s".')
    return math.ceil(round(seconds * 1000, 6))


def seconds_in(value: Any) -> float:
    """Of a number, or of Python's or NumPy's timedelta. NumPy's datetime counts from 1970."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    # float() would take the nanoseconds in one of these for seconds.
    if (kind := getattr(getattr(value, "dtype", None), "kind", None)) in ("m", "M"):
        return math.nan if value != value else int(value.astype(f"{kind}8[us]").view("i8")) / 1e6
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f'{value!r} is no duration\nHint: Give seconds, a timedelta or "90s".')
    return float(value)


def optional_milliseconds(duration: Duration | None) -> int:
    return 0 if duration is None else to_milliseconds(duration)


def setting_milliseconds(duration: Duration | None) -> int:
    """The library takes 0 for its default, so the nearest thing to no time is 1 ms."""
    return 0 if duration is None else max(to_milliseconds(duration), 1)


def to_seconds(duration: Duration) -> int:
    return -(-to_milliseconds(duration) // 1000)


def to_bytes(size: Size) -> int:
    return int(call_for("uint64_t", lib.lattice_size_parse, to_c(str(size))))


def setting_bytes(size: Size | None) -> int:
    """As `setting_milliseconds`."""
    return 0 if size is None else max(to_bytes(size), 1)


def to_epoch_milliseconds(time: Time) -> int:
    if isinstance(time, datetime):
        if time != time:
            raise LatticeInvalidError(f"{time} is no time", "Fill it in, or drop it.")
        # The method of pandas' Timestamp takes one without a zone for UTC.
        return round(datetime.timestamp(time) * 1000)
    if not isinstance(time, str):
        raise TypeError(f"a time is a datetime or text, not {time!r}")

    def parse_at(offset_of: datetime) -> int:
        offset = offset_of.astimezone().utcoffset() or timedelta()
        seconds = int(offset.total_seconds())
        return int(call_for("uint64_t", lib.lattice_time_parse, to_c(time), seconds))

    # Summer time may hold then and not now.
    return parse_at(time_from_c(parse_at(datetime.now(UTC))))


def time_from_c(milliseconds: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=milliseconds)


def from_epoch_milliseconds(milliseconds: int) -> datetime | None:
    """0 means that it has not happened."""
    return time_from_c(milliseconds) if milliseconds else None
