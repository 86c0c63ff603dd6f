"""The library's failures, as exceptions."""

from typing import ClassVar


class LatticeError(Exception):
    """`message` says what failed, and `hint` what to do. Branch on the class or on `status`."""

    _default_status: ClassVar[str] = "system"

    def __init__(self, message: str, hint: str = "", status: str | None = None) -> None:
        super().__init__(message, hint, status)
        self.message = message
        self.hint = hint
        self.status = status or self._default_status

    @property
    def status_code(self) -> int:
        """The HTTP status that the REST API gives for it."""
        return _HTTP_STATUSES.get(self.status, 500)

    def __str__(self) -> str:
        return f"{self.message}\nHint: {self.hint}" if self.hint else self.message


class LatticeInvalidError(LatticeError, ValueError):
    """An argument or an input is malformed, or could never be met."""

    _default_status = "invalid"


class LatticeStateError(LatticeError):
    """The present state forbids it, or the name is taken."""

    _default_status = "state"


class LatticeNotFoundError(LatticeError, LookupError):
    """There is no such thing, or none that the caller may see."""

    _default_status = "not_found"


class LatticeAuthError(LatticeError):
    """The caller is unknown, or is not allowed."""

    _default_status = "denied"


class LatticeLimitError(LatticeError):
    """A limit or a quota would be passed."""

    _default_status = "limit"


class LatticeUnavailableError(LatticeError):
    """A peer cannot be reached. Trying again may work."""

    _default_status = "unavailable"


class LatticeTimeoutError(LatticeError, TimeoutError):
    """The time allowed ran out."""

    _default_status = "timeout"


class LatticeCorruptError(LatticeError):
    """Stored or received data is damaged."""

    _default_status = "corrupt"


_CLASSES: dict[str, type[LatticeError]] = {
    "invalid": LatticeInvalidError,
    "state": LatticeStateError,
    "exists": LatticeStateError,
    "not_found": LatticeNotFoundError,
    "unauthenticated": LatticeAuthError,
    "denied": LatticeAuthError,
    "limit": LatticeLimitError,
    "unavailable": LatticeUnavailableError,
    "timeout": LatticeTimeoutError,
    "corrupt": LatticeCorruptError,
}

_HTTP_STATUSES = {
    "invalid": 400,
    "unauthenticated": 401,
    "denied": 403,
    "not_found": 404,
    "state": 409,
    "exists": 409,
    "limit": 422,
    "unsupported": 501,
    "unavailable": 503,
    "timeout": 504,
}


def error_for(status: str, message: str, hint: str = "") -> LatticeError:
    """The exception for a status such as "not_found"."""
    return _CLASSES.get(status, LatticeError)(message, hint, status)
