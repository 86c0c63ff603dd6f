"""The score of a belief."""

from numbers import Real
from typing import TYPE_CHECKING, Any, overload

from .._ffi import ffi, lib
from .._optional import require
from ..errors import LatticeInvalidError

if TYPE_CHECKING:
    import numpy
    from numpy.typing import ArrayLike, NDArray

# Ctrl-C is seen between calls.
_PAIRS_PER_CALL = 4096


@overload
def beta_lower_bound(alpha: float, beta: float, confidence: float = 0.95) -> float: ...
@overload
def beta_lower_bound(
    alpha: "ArrayLike", beta: "ArrayLike", confidence: float = 0.95
) -> "NDArray[numpy.float64]": ...
def beta_lower_bound(alpha: Any, beta: Any, confidence: float = 0.95) -> Any:
    """The value that Beta(alpha, beta) exceeds with probability `confidence`.

    Arrays are broadcast. The result is NaN where alpha or beta is not a positive number.
    """
    if not 0 < confidence < 1:
        raise LatticeInvalidError(
            f"the confidence cannot be {confidence}", "Give one between 0 and 1, such as 0.95."
        )
    if isinstance(alpha, Real) and isinstance(beta, Real):
        return lib.lattice_beta_lower_bound(alpha, beta, confidence)
    np = require("numpy", "Scoring arrays")
    pairs = np.broadcast_arrays(np.asarray(alpha, np.float64), np.asarray(beta, np.float64))
    bounds = np.empty(pairs[0].shape)
    alphas, betas, out = (
        ffi.from_buffer("double[]", np.require(each, requirements="CA").ravel())
        for each in (*pairs, bounds)
    )
    for at in range(0, bounds.size, _PAIRS_PER_CALL):
        count = min(_PAIRS_PER_CALL, bounds.size - at)
        lib.lattice_beta_lower_bounds(alphas + at, betas + at, count, confidence, out + at)
    return bounds
