"""Lattice for Python: a client for clusters, and the library's engines with no daemon."""

from .errors import LatticeAuthError, LatticeError, LatticeNotFoundError

__all__ = ["LatticeAuthError", "LatticeError", "LatticeNotFoundError"]
