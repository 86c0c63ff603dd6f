"""Turns a client's arguments into the library's options."""

import ipaddress
import os
from collections.abc import Mapping, Sequence

from ..errors import LatticeInvalidError


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_path(text: str) -> bool:
    return "/" in text and "://" not in text and not text.startswith("unix:")


def _endpoint(given: str | os.PathLike[str], port: int | None) -> str:
    if not isinstance(given, str) or _is_path(given):
        given = "unix:" + os.path.abspath(given)
    if given.startswith("unix:") or "://" in given:
        if port is not None and (given.startswith("unix:") or given.rpartition(":")[2].isdigit()):
            raise LatticeInvalidError(f"{given} takes no port beside it", "Leave `port` out.")
        return given if port is None else f"{given.rstrip('/')}:{port}"
    host, _, number = given.rpartition(":")
    if not host or (":" in host and not host.endswith("]")):
        host, number = given, ""
    if number and port is not None:
        raise LatticeInvalidError(f"{given} takes no port beside it", "Leave `port` out.")
    host, number = host.strip("[]"), number or ("" if port is None else str(port))
    scheme = "http" if _is_loopback(host) else "https"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}{':' if number else ''}{number}"


def endpoints(given: str | os.PathLike[str] | Sequence[str] | None, port: int | None) -> str | None:
    if given is None:
        if port is not None:
            raise LatticeInvalidError("a port needs a host", "Give both, or neither.")
        return None
    if isinstance(given, str) and "/" not in given:  # A path may hold a comma.
        given = given.split(",")
    listed = [given] if isinstance(given, str | os.PathLike) else given
    if not listed or not all(listed):
        raise LatticeInvalidError("an endpoint is empty", "Give None to find the cluster.")
    return ",".join(_endpoint(each, port) for each in listed)


def apply_headers(
    headers: Mapping[str, str], token: str | None, tenant: str | None
) -> tuple[str | None, str | None]:
    """The token and the tenant. No other header means anything to a server."""
    for name, value in headers.items():
        scheme, _, credentials = value.partition(" ")
        if name.lower() == "x-tenant":
            tenant = _the_same(name, value, tenant)
        elif name.lower() == "authorization" and scheme.lower() == "bearer":
            token = _the_same(name, credentials, token)
        else:
            raise LatticeInvalidError(
                f"the header {name!r} would have no effect",
                'A client takes "X-Tenant", and "Authorization" with "Bearer TOKEN".',
            )
    return token, tenant


def _the_same(header: str, value: str, other: str | None) -> str:
    if other not in (None, value):
        raise LatticeInvalidError(f"{header} disagrees with an argument", "Keep one of them.")
    return value
