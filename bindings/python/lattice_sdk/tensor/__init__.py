"""What is in a tensor, whether it holds probabilities, and its hash.

A tensor is a NumPy, PyTorch or JAX array, any buffer, or a list of numbers. It is read in place,
unless it is on a device or its rows are not dense.
"""

from .analysis import (
    Histogram,
    Magnitude,
    SoftmaxFault,
    SoftmaxVerdict,
    Summary,
    best_simd,
    check_softmax,
    measure,
    summarize,
    summarize_rows,
)
from .hashes import Hasher, digest_path, digest_weights, fingerprint
from .rows import DType, Simd, Tensor

__all__ = [
    "DType",
    "Hasher",
    "Histogram",
    "Magnitude",
    "Simd",
    "SoftmaxFault",
    "SoftmaxVerdict",
    "Summary",
    "Tensor",
    "best_simd",
    "check_softmax",
    "digest_path",
    "digest_weights",
    "fingerprint",
    "measure",
    "summarize",
    "summarize_rows",
]
