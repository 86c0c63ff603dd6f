"""Times on a clock of the caller's choice."""

import math
from datetime import datetime, timedelta
from typing import TypeAlias

from ..errors import LatticeInvalidError
from ..units import NEVER_MS, Duration, seconds_in, to_milliseconds

Moment: TypeAlias = Duration | datetime
"""The time since the clock's zero, such as time.time() or "2h"; a datetime counts from 1970."""


def moment_to_c(moment: Moment) -> int:
    if isinstance(moment, str | timedelta):
        return to_milliseconds(moment)
    seconds = moment.timestamp() if isinstance(moment, datetime) else seconds_in(moment)
    if not 0 <= seconds < math.inf:
        raise LatticeInvalidError(f"{moment!r} is no time", "Give seconds from 0 on.")
    # To the nearest, so that a time that the library gave comes back unchanged.
    return round(seconds * 1000)


def moment_from_c(milliseconds: int) -> float | None:
    return None if milliseconds == NEVER_MS else milliseconds / 1000


def optional_timedelta(milliseconds: int) -> timedelta | None:
    return timedelta(milliseconds=milliseconds) if milliseconds else None
