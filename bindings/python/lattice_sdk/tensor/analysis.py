"""Summaries, magnitudes and the check of a softmax."""

import array
import enum
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from .._ffi import Struct, call, ffi, lib
from ..errors import LatticeInvalidError
from ..table import Table
from .rows import DType, Rows, Simd, Tensor


class SoftmaxFault(enum.Enum):
    NOT_FINITE = lib.LATTICE_SOFTMAX_NOT_FINITE
    NEGATIVE = lib.LATTICE_SOFTMAX_NEGATIVE
    NOT_CAUSAL = lib.LATTICE_SOFTMAX_NOT_CAUSAL
    WRONG_SUM = lib.LATTICE_SOFTMAX_WRONG_SUM


class Histogram:
    """Equal bins that summaries add to. The end bins also take the finite values beyond them."""

    def __init__(
        self, low: float, high: float, bins: int = lib.LATTICE_HISTOGRAM_DEFAULT_BINS
    ) -> None:
        if not 1 <= bins <= lib.LATTICE_HISTOGRAM_MOST_BINS:
            raise LatticeInvalidError(
                f"a histogram cannot have {bins} bins",
                f"Use 1 to {lib.LATTICE_HISTOGRAM_MOST_BINS}.",
            )
        self._counts = array.array("Q", bytes(8 * bins))
        self._lock = threading.Lock()
        self._struct = Struct(
            "lattice_logit_histogram",
            low=low,
            high=high,
            bins=bins,
            counts=ffi.from_buffer("uint64_t[]", self._counts),
        )
        summarize(array.array("f"), histogram=self)  # Refuses a bad range now.

    @property
    def counts(self) -> "array.array[int]":
        """A copy."""
        with self._lock:
            return self._counts[:]

    @property
    def edges(self) -> list[float]:
        """One more than there are bins."""
        given = self._struct.pointer
        return [
            given.low + (given.high - given.low) * i / given.bins for i in range(given.bins + 1)
        ]

    def clear(self) -> None:
        with self._lock:
            self._counts[:] = array.array("Q", bytes(8 * len(self._counts)))

    def __repr__(self) -> str:
        given = self._struct.pointer
        return f"Histogram({given.low}, {given.high}, {given.bins}) of {sum(self._counts)} values"


@dataclass(frozen=True)
class Summary:
    """From `argmax` on, of the finite values alone; None and NaN if there are none."""

    count: int
    nan_count: int
    positive_inf_count: int
    negative_inf_count: int
    argmax: int | None
    min: float
    max: float
    mean: float
    variance: float
    log_sum_exp: float
    entropy: float
    top_probability: float

    @property
    def is_sound(self) -> bool:
        """It has a softmax: no NaN or +Inf, and something that is not masked by -Inf."""
        return not self.nan_count and not self.positive_inf_count and self.argmax is not None


@dataclass(frozen=True)
class Magnitude:
    """`norm`, which is Euclidean, and `max_abs` are of the finite values."""

    count: int
    nan_count: int
    inf_count: int
    norm: float
    max_abs: float

    @property
    def is_finite(self) -> bool:
        return not self.nan_count and not self.inf_count


@dataclass(frozen=True)
class SoftmaxVerdict:
    """True if all rows are sound. Otherwise it describes the first that is not.

    `row` indexes all dimensions but the last. `value` is what `column` holds, or the wrong sum.
    """

    fault: SoftmaxFault | None
    row: tuple[int, ...] | None
    column: int | None
    value: float | None
    faulty_rows: int
    worst_error: float
    tolerance: float

    def __bool__(self) -> bool:
        return self.fault is None


def best_simd() -> Simd:
    """The instructions that this processor uses unless told otherwise."""
    return Simd(lib.lattice_simd_best())


def summarize(
    logits: Tensor,
    *,
    histogram: Histogram | None = None,
    dtype: DType | str | None = None,
    simd: Simd | str = Simd.AUTO,
) -> Summary:
    """Takes all values as one row. `dtype` says what raw bytes or integers really hold."""
    return _summarize(Rows(logits, dtype, simd, flatten=True), histogram)[0]


def summarize_rows(
    logits: Tensor,
    *,
    histogram: Histogram | None = None,
    dtype: DType | str | None = None,
    simd: Simd | str = Simd.AUTO,
) -> Table[Summary]:
    """One summary for each row along the last dimension. All rows add to `histogram`."""
    return Table(_summarize(Rows(logits, dtype, simd), histogram), Summary)


def measure(
    *tensors: Tensor, dtype: DType | str | None = None, simd: Simd | str = Simd.AUTO
) -> Magnitude:
    """Of all the tensors together, such as a model's gradients."""
    count = nan_count = inf_count = 0
    norm = max_abs = 0.0
    out = ffi.new("lattice_tensor_magnitude *")
    for tensor in tensors:
        rows = Rows(tensor, dtype, simd)
        if rows.count:
            call(lib.lattice_tensor_measure, rows.pointer, out)
            count += out.count
            nan_count += out.nan_count
            inf_count += out.inf_count
            norm = math.hypot(norm, out.norm)
            max_abs = max(max_abs, out.max_abs)
    return Magnitude(count, nan_count, inf_count, norm, max_abs)


def check_softmax(
    probabilities: Tensor,
    *,
    causal: bool = False,
    allow_zero_rows: bool = False,
    tolerance: float | None = None,
    dtype: DType | str | None = None,
    simd: Simd | str = Simd.AUTO,
) -> SoftmaxVerdict:
    """Checks that the last dimension is finite, not negative, and sums to 1.

    With `causal`, the last two are queries and keys, and no query may weigh a later key. The last
    query sees every key. The default `tolerance` is the most that rounding can explain.
    """
    rows = Rows(probabilities, dtype, simd)
    if not rows.count:
        raise LatticeInvalidError(f"a tensor of shape {rows.shape} has no rows", "Give some.")
    if tolerance == 0:
        raise LatticeInvalidError("the tolerance cannot be 0", "Give a small positive number.")
    options = Struct(
        "lattice_softmax_options",
        tolerance=tolerance,
        causal_queries=(1, *rows.shape)[-2] if causal else 0,
        flags=lib.LATTICE_SOFTMAX_ALLOW_ZERO_ROWS if allow_zero_rows else 0,
    )
    out = ffi.new("lattice_softmax_verdict *")
    call(lib.lattice_tensor_check_softmax, rows.pointer, options.pointer, out)
    return SoftmaxVerdict(
        fault=SoftmaxFault(out.fault) if out.fault else None,
        row=_unravel(out.row, rows.shape[:-1]) if out.fault else None,
        column=out.column if out.column >= 0 else None,
        value=out.value if out.fault else None,
        faulty_rows=out.faulty_rows,
        worst_error=out.worst_error,
        tolerance=out.tolerance,
    )


def _summarize(rows: Rows, histogram: Histogram | None) -> list[Summary]:
    out = ffi.new("lattice_logit_summary[]", rows.count)
    if rows.count and histogram is None:
        call(lib.lattice_tensor_summarize, rows.pointer, ffi.NULL, out)
    elif rows.count and histogram is not None:
        with histogram._lock:
            call(lib.lattice_tensor_summarize, rows.pointer, histogram._struct.pointer, out)
    return [
        Summary(
            row.count,
            row.nan_count,
            row.positive_inf_count,
            row.negative_inf_count,
            row.argmax if row.argmax >= 0 else None,
            row.min,
            row.max,
            row.mean,
            row.variance,
            row.log_sum_exp,
            row.entropy,
            row.top_probability,
        )
        for row in out
    ]


def _unravel(index: int, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(index // math.prod(shape[i + 1 :]) % shape[i] for i in range(len(shape)))
