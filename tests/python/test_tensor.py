"""lattice_sdk.tensor against NumPy and SciPy in float64, hashlib and libxxhash."""

import array
import ctypes
import hashlib
import math
import os
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from lattice_sdk.errors import LatticeInvalidError, LatticeStateError
from lattice_sdk.tensor import (
    Hasher,
    Histogram,
    Simd,
    SoftmaxFault,
    best_simd,
    check_softmax,
    digest_path,
    digest_weights,
    fingerprint,
    measure,
    summarize,
    summarize_rows,
)
from scipy import special, stats

PATHS = [simd for simd in Simd if 0 < simd.value <= best_simd().value]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(1).normal(0, 3, shape).astype(dtype)


def stored_as(dtype, values):
    """What to give the library, and the same in float64."""
    if dtype == "bfloat16":
        halves = (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
        return halves, (halves.astype(np.uint32) << 16).view(np.float32).astype(float)
    return values.astype(dtype), values.astype(dtype).astype(float)


@pytest.mark.parametrize("simd", PATHS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("offset", [0, 1000])
def test_a_summary_agrees_with_scipy(simd, dtype, offset):
    values = np.random.default_rng(2).standard_t(4, 128_003) * 2 + offset
    values[5::7] = -np.inf
    stored, exact = stored_as(dtype, values)
    histogram = Histogram(offset - 16, offset + 16)
    summary = summarize(stored, histogram=histogram, dtype=dtype, simd=simd)

    finite = exact[np.isfinite(exact)]
    softmax = special.softmax(exact)
    assert summary.is_sound
    assert (summary.count, summary.negative_inf_count) == (len(exact), len(exact) - len(finite))
    assert (summary.min, summary.max, summary.argmax) == (min(finite), max(finite), exact.argmax())
    assert summary.mean == pytest.approx(finite.mean(), abs=1e-6)
    assert summary.variance == pytest.approx(finite.var(), rel=1e-6)
    assert summary.log_sum_exp == pytest.approx(special.logsumexp(exact), abs=2e-6)
    assert summary.entropy == pytest.approx(stats.entropy(softmax), abs=2e-6)
    assert summary.top_probability == pytest.approx(softmax.max(), rel=2e-6)
    expected, _ = np.histogram(finite.clip(offset - 16, offset + 16), histogram.edges)
    # Float32 may round a value that is next to an edge across it.
    assert sum(histogram.counts) == len(finite)
    assert np.abs(np.array(histogram.counts, int) - expected).sum() <= 4
    magnitude = measure(stored, dtype=dtype, simd=simd)
    assert magnitude.norm == pytest.approx(np.linalg.norm(finite), rel=1e-5)


def test_masks_are_told_from_corruption():
    assert summarize([1, -math.inf]).is_sound
    assert summarize([1, math.nan]).nan_count == summarize([1, math.inf]).positive_inf_count == 1
    for logits in [1, math.nan], [1, math.inf], [-math.inf], []:
        assert not summarize(logits).is_sound
    assert summarize([-math.inf]).argmax is None
    assert math.isnan(summarize([-math.inf]).entropy)


LAYOUTS = {
    "last position": lambda x: x[:, -1, :],
    "padded vocabulary": lambda x: x[..., :37],
    "uneven rows": lambda x: x[:, :2, :],
    "reversed": lambda x: x[::-1],
    "reversed columns": lambda x: x[..., ::-1],
    "transposed": lambda x: x.T,
    "broadcast": lambda x: np.broadcast_to(x[0, 0], (3, 40)),
    "overlapping": lambda x: np.lib.stride_tricks.sliding_window_view(x[0, 0], 8),
    "other byte order": lambda x: x.astype(x.dtype.newbyteorder()),
    "a buffer with gaps": lambda x: memoryview(x[:, ::2]),
    "scalar": lambda x: x[0, 0, 0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_makes_no_difference(layout):
    view = LAYOUTS[layout](normal(3, 5, 40))
    dense = np.array(view, np.float32, order="C")
    assert summarize_rows(view) == summarize_rows(dense)
    assert [row.max for row in summarize_rows(view)] == list(np.atleast_1d(dense).max(-1).flat)
    assert summarize(view) == summarize(dense)
    assert measure(view).norm == pytest.approx(np.linalg.norm(dense))
    assert fingerprint(view) == fingerprint(dense)


def test_rows_are_read_in_place():
    logits = normal(2, 2, 250_000)
    logits.flags.writeable = False
    tracemalloc.start()
    try:
        summarize_rows(logits[:, -1, :-5])
        measure(logits[..., 1:])
        fingerprint(logits)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100_000


def test_buffers_lists_and_raw_bytes_are_tensors():
    values = normal(6)
    for same in array.array("f", values), values.tolist(), (ctypes.c_float * 6)(*values):
        assert summarize(same) == summarize(values)
    assert summarize(memoryview(b"." + values.tobytes())[1:], dtype="float32") == summarize(values)
    assert summarize_rows([[1, 2], [4, 3]]).to_pandas()["argmax"].tolist() == [1, 0]
    assert summarize_rows(np.empty((0, 4))) == []


def test_a_histogram_adds_up_across_calls_and_threads_until_cleared():
    logits, histogram = normal(5000), Histogram(-4, 4, 8)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: summarize(logits, histogram=histogram), range(200)))
    expected, edges = np.histogram(logits.clip(-4, 4), 8, (-4, 4))
    assert (list(histogram.counts), histogram.edges) == (list(200 * expected), list(edges))
    histogram.clear()
    summarize([-9, 9, 9], histogram=histogram)
    assert list(histogram.counts) == [1, 0, 0, 0, 0, 0, 0, 2]


def test_gradients_are_measured_together_without_overflow():
    huge, broken = np.float32([3e38, -3.2e38]), np.float16([np.nan, -np.inf, 1])
    magnitude = measure(huge, broken, np.empty((0, 3)))
    assert (magnitude.count, magnitude.nan_count, magnitude.inf_count) == (5, 1, 1)
    assert magnitude.norm == pytest.approx(math.hypot(3e38, 3.2e38))
    assert magnitude.max_abs == -huge[1]
    assert not magnitude.is_finite
    assert measure([1e300]).is_finite


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("columns", [1, 3, 1000, 128_000])
def test_a_softmax_summed_one_value_at_a_time_passes(dtype, columns):
    weights = np.exp(normal(4, columns))
    assert check_softmax((weights / weights.cumsum(-1)[:, -1:]).astype(dtype))


def test_a_verdict_names_the_head_and_the_query():
    scores = np.where(np.tri(6, dtype=bool), normal(2, 3, 6, 6), -np.inf)
    attention = special.softmax(scores, axis=-1)
    assert check_softmax(attention, causal=True)
    assert check_softmax(attention[:, :, -2:], causal=True)

    attention[1, 2, 3] = np.roll(attention[1, 2, 3], 1)
    assert check_softmax(attention)
    verdict = check_softmax(attention, causal=True)
    assert not verdict
    assert (verdict.fault, verdict.row, verdict.column) == (SoftmaxFault.NOT_CAUSAL, (1, 2, 3), 4)

    attention[0, 1, 5] = 0
    verdict = check_softmax(attention)
    assert (verdict.fault, verdict.row, verdict.value) == (SoftmaxFault.WRONG_SUM, (0, 1, 5), 0)
    assert check_softmax(attention, allow_zero_rows=True)


def holds_itself():
    endless = []
    endless.append(endless)
    return endless


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: summarize(np.arange(3)), "int64 cannot be analysed"),
        (lambda: summarize(b"1234"), "dtype="),
        (lambda: summarize(b"123", dtype="float16"), "3 bytes"),
        (lambda: summarize(normal(4), dtype="float16"), "converts nothing"),
        (lambda: summarize(normal(4), dtype="half"), "Use float32, float16"),
        (lambda: summarize(normal(4), simd="neon"), "Use auto, portable"),
        (lambda: summarize([[1], [2, 3]]), "differ in length"),
        (lambda: summarize(holds_itself()), "too deeply"),
        (lambda: fingerprint(np.array([object()])), "no tensor"),
        (lambda: Histogram(1, 1), "from 1 to 1"),
        (lambda: Histogram(0, 1, 0), "0 bins"),
        (lambda: check_softmax(np.empty((0, 3))), "no rows"),
        (lambda: check_softmax(normal(3, 2), causal=True), "only 2 keys"),
        (lambda: check_softmax([1], tolerance=0), "tolerance"),
        (lambda: Hasher("md5"), "Use xxh128"),
    ],
)
def test_bad_input_is_explained(attempt, message):
    with pytest.raises(LatticeInvalidError, match=message):
        attempt()


def test_what_is_no_tensor_is_a_type_error():
    with pytest.raises(TypeError, match="a str is no tensor"):
        summarize("logits")
    with pytest.raises(TypeError) as raised:
        digest_weights({"layer": {"extra": None}})
    assert "'layer.extra'" in raised.value.__notes__[0]


def described(name, values):
    header = f"{name}\0{values.dtype.name}\0".encode()
    return header + struct.pack(f"<{values.ndim + 1}Q", values.ndim, *values.shape) + bytes(values)


def test_a_fingerprint_is_the_xxh128_of_the_description_and_the_values():
    class Hash(ctypes.Structure):
        _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))

    xxh128 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    xxh128.restype = Hash
    values = normal(30, 70)
    data = described("", values)
    expected = xxh128(data, ctypes.c_size_t(len(data)))
    assert fingerprint(values) == f"{expected.high:016x}{expected.low:016x}"
    assert fingerprint() == "99aa06d3014798d86001c324468d497f"


def test_a_fingerprint_tells_apart_types_shapes_cuts_and_bits():
    zeros = np.zeros(4, np.float32)
    others = [zeros.reshape(2, 2), zeros.view(np.int32), -zeros, zeros[:3]]
    prints = {fingerprint(each) for each in [zeros, *others]}
    prints |= {fingerprint(zeros[:cut], zeros[cut:]) for cut in (1, 2)}
    assert len(prints) == 7
    assert fingerprint(array.array("i", [0] * 4)) == fingerprint(zeros.view(np.int32))


def test_weights_are_hashed_in_the_order_of_their_names():
    bias, steps = normal(5), np.arange(3)
    expected = hashlib.sha256(described("a.bias", bias) + described("steps", steps)).hexdigest()
    assert digest_weights({"steps": steps, "a": {"bias": bias}}) == expected


def test_a_hasher_goes_on_after_a_digest_but_not_after_closing():
    with Hasher("sha256") as hasher:
        assert hasher.update(b"ab").hexdigest() == hashlib.sha256(b"ab").hexdigest()
        assert hasher.update(b"").update(b"c").hexdigest() == hashlib.sha256(b"abc").hexdigest()
    with pytest.raises(LatticeStateError, match="closed"):
        hasher.update(b"d")


def test_a_file_is_hashed_by_content_and_a_directory_by_names_too(tmp_path):
    files = {b"a\n\xff": b"", b"shards/0": normal(700_000).tobytes()}
    (tmp_path / "shards").mkdir()
    listing = b""
    for name, content in files.items():
        (tmp_path / os.fsdecode(name)).write_bytes(content)
        assert digest_path(tmp_path / os.fsdecode(name)) == hashlib.sha256(content).hexdigest()
        listing += hashlib.sha256(content).hexdigest().encode() + b"  " + name + b"\0"
    assert digest_path(str(tmp_path)) == hashlib.sha256(listing).hexdigest()


def test_a_path_that_would_never_end_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        digest_path(tmp_path / "absent")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(LatticeInvalidError, match="no regular file"):
        digest_path(tmp_path)
    (tmp_path / "loop").symlink_to(tmp_path)
    with pytest.raises(LatticeInvalidError, match="leads back"):
        digest_path(tmp_path)
