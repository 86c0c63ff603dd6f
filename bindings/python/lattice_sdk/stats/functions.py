"""The statistics that keep no state."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from .._ffi import call, call_for, ffi, lib, parse_enum
from .._optional import require
from ..errors import LatticeInvalidError
from ..table import Table
from ._series import Samples, Series, from_doubles, to_doubles
from .detectors import Estimator

# The most kernels to sum in one call into C, so that Ctrl-C is soon heard.
_MOST_KERNELS_IN_A_CALL = 1 << 24


class Standing(enum.Enum):
    """DISPUTED is of every member: they differ, and no majority agrees."""

    AGREES = lib.LATTICE_STANDING_AGREES
    ODD = lib.LATTICE_STANDING_ODD
    DISPUTED = lib.LATTICE_STANDING_DISPUTED


@dataclass(frozen=True)
class KsResult:
    statistic: float
    p_value: float


@dataclass(frozen=True)
class FleetResult:
    """`corrected_p_value` is Bonferroni's: times the number of GPUs."""

    gpu: str
    standing: Standing
    statistic: float
    p_value: float
    corrected_p_value: float


def ewma(values: Series, smoothing: float = 0.01) -> Series:
    """The exponentially weighted moving average at each value, starting from the first."""
    doubles = to_doubles(values)
    averages = ffi.new("double[]", len(doubles))
    call(lib.lattice_ewma, doubles, len(doubles), smoothing, averages)
    return from_doubles(averages, like=values)


def entropy(weights: Series) -> float:
    """In nats, of counts or probabilities."""
    doubles = to_doubles(weights)
    return float(call_for("double", lib.lattice_entropy, doubles, len(doubles)))


def kl_divergence(p: Series, q: Series) -> float:
    """KL(p || q) in nats, of counts or probabilities."""
    first, second = to_doubles(p), to_doubles(q)
    if len(first) != len(second):
        raise LatticeInvalidError(
            f"p has {len(first)} weights, and q has {len(second)}",
            "Give one for each outcome. For two samples, use kl_of_samples().",
        )
    return float(call_for("double", lib.lattice_kl_divergence, first, second, len(first)))


def kl_of_samples(
    p: Series, q: Series, *, estimator: Estimator | str = Estimator.HISTOGRAM, bins: int = 256
) -> float:
    """KL(p || q) in nats, from histograms, or from kernel density estimates at `bins` points."""
    if bins == 0:
        raise LatticeInvalidError("bins cannot be 0", "Give 2 or more.")
    is_kde = parse_enum(Estimator, estimator) is Estimator.KDE
    estimate, both = lib.lattice_kl_kde if is_kde else lib.lattice_kl_histogram, Samples(p, q)
    return float(call_for("double", estimate, both.pointer, both.pointer + 1, bins))


def kde(values: Series, points: Series) -> Series:
    """The density at each point, with Gaussian kernels and Scott's bandwidth."""
    sample, grid = to_doubles(values), to_doubles(points)
    densities = ffi.new("double[]", len(grid))
    step = _MOST_KERNELS_IN_A_CALL // (len(sample) + 1) + 1
    for at in range(0, len(grid), step):
        count = min(step, len(grid) - at)
        call(lib.lattice_kde, sample, len(sample), grid + at, count, densities + at)
    return from_doubles(densities, like=points)


def periodogram(values: Series) -> tuple[Series, Series]:
    """Frequencies in cycles per sample, and the one-sided spectral density at each."""
    doubles = to_doubles(values)
    powers = ffi.new("double[]", len(doubles) // 2 + 1)
    call(lib.lattice_periodogram, doubles, len(doubles), powers)
    densities = from_doubles(powers, like=values)
    if isinstance(densities, list):
        return [i / len(doubles) for i in range(len(powers))], densities
    return require("numpy", "An array").fft.rfftfreq(len(doubles)), densities


def ks_test(a: Series, b: Series) -> KsResult:
    """The two-sided, two-sample Kolmogorov-Smirnov test."""
    both, out = Samples(a, b), ffi.new("lattice_ks_result *")
    call(lib.lattice_ks_test, both.pointer, both.pointer + 1, out)
    return KsResult(out.statistic, out.p_value)


def compare_fleet(samples: Mapping[str, Series], significance: float = 1e-3) -> Table[FleetResult]:
    """Tests each GPU's sample against all the others, setting odd ones aside as it finds them.

    If all are alike, the chance that any does not agree is at most `significance`.
    """
    gpus = list(samples)
    members = Samples(*(samples[gpu] for gpu in gpus))
    out = ffi.new("lattice_fleet_result[]", len(gpus))
    call(lib.lattice_compare_fleet, members.pointer, len(gpus), significance, out)
    rows = (
        FleetResult(gpu, Standing(row.standing), row.statistic, row.p_value, row.corrected_p_value)
        for gpu, row in zip(gpus, out, strict=True)
    )
    return Table(rows, FleetResult)
