"""How much each factor counts."""

import dataclasses
import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypeAlias

from .._enums import Codes
from .._ffi import CData, call, ffi, from_c, lib
from .._optional import require
from .._spelling import check_keywords
from ..table import Table

if TYPE_CHECKING:
    import pandas

FACTORS = tuple(from_c(lib.lattice_factor_name(i)) for i in range(lib.LATTICE_FACTOR_COUNT))


class Profile(enum.StrEnum):
    BALANCED = enum.auto()
    HPC_BATCH = enum.auto()
    ML_TRAINING = enum.auto()
    SERVICE = enum.auto()
    SENSITIVE = enum.auto()
    INTERACTIVE = enum.auto()


_PROFILES = Codes(Profile, "LATTICE_PROFILE_")


@dataclass(frozen=True, kw_only=True, repr=False)
class Weights:
    """Each from 0 to 1,000,000. They need not add up to 1. The last seven are for your own use."""

    priority: float = 0.0
    wait: float = 0.0
    fair_share: float = 0.0
    topology: float = 0.0
    data: float = 0.0
    backlog: float = 0.0
    energy: float = 0.0
    checkpoint: float = 0.0
    conformance: float = 0.0
    own_1: float = 0.0
    own_2: float = 0.0
    own_3: float = 0.0
    own_4: float = 0.0
    own_5: float = 0.0
    own_6: float = 0.0
    own_7: float = 0.0

    def __post_init__(self) -> None:
        call(lib.lattice_cost_check_weights, self._to_c())

    @classmethod
    def profile(cls, profile: Profile | str = Profile.HPC_BATCH, **changes: float) -> Self:
        """A profile's weights, but for `changes`."""
        weights = lib.lattice_cost_get_weights(_PROFILES.to_c(profile))
        return cls._from_c(weights).replace(**changes)

    def replace(self, **changes: float) -> Self:
        check_keywords(changes, FACTORS, "weight")
        return dataclasses.replace(self, **changes)

    def to_pandas(self) -> "pandas.Series[float]":
        series: pandas.Series[float] = require("pandas", "A Series").Series(vars(self), dtype=float)
        return series

    def __repr__(self) -> str:
        return f"Weights({', '.join(f'{name}={getattr(self, name)}' for name in self._used())})"

    def _repr_html_(self) -> str:
        return Table([self], columns=self._used())._repr_html_()

    def _used(self) -> list[str]:
        return [name for name in FACTORS if getattr(self, name)]

    @classmethod
    def _from_c(cls, weights: CData) -> Self:
        return cls(**dict(zip(FACTORS, weights.of, strict=True)))

    def _to_c(self) -> CData:
        return ffi.new("lattice_cost_weights *", [[getattr(self, name) for name in FACTORS]])


WeightsLike: TypeAlias = Weights | Profile | str
"""Weights, or a profile."""


def to_weights(weights: WeightsLike) -> Weights:
    if not isinstance(weights, Weights | Profile | str):
        raise TypeError(f"{weights!r} is neither Weights nor a profile\nHint: Weights(wait=0.3)")
    return weights if isinstance(weights, Weights) else Weights.profile(weights)
