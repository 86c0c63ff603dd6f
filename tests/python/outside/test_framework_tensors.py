"""lattice_sdk.tensor on the tensors of PyTorch and JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from lattice_sdk.errors import LatticeInvalidError
from lattice_sdk.tensor import check_softmax, digest_weights, fingerprint, measure, summarize_rows
from lattice_sdk.tensor._memory import ffi, memory_of

DTYPES = ["float32", "float16", "bfloat16"]


def logits(dtype, *shape):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(1)) * 3
    return values.to(getattr(torch, dtype))


def in_jax(tensor):
    return jnp.asarray(tensor.float().numpy(), str(tensor.dtype).removeprefix("torch."))


def address(tensor):
    return int(ffi.cast("uintptr_t", memory_of(tensor, allow_gaps=True).pointer))


@pytest.mark.parametrize("dtype", DTYPES)
def test_both_frameworks_are_read_in_place_and_alike(dtype):
    tensor = logits(dtype, 4, 3, 1000)[:, -1, :997]
    twin = in_jax(tensor)
    assert address(tensor) == tensor.data_ptr()
    assert address(twin) == twin.unsafe_buffer_pointer()

    expected = torch.distributions.Categorical(logits=tensor.double()).entropy().tolist()
    summaries = summarize_rows(tensor.requires_grad_())
    assert [row.entropy for row in summaries] == pytest.approx(expected, abs=1e-5)
    assert summarize_rows(twin) == summaries
    assert fingerprint(twin) == fingerprint(tensor)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2000, 3), (3, 128_000)])
def test_their_softmaxes_are_within_the_tolerance(dtype, shape):
    scores = logits(dtype, *shape)
    assert check_softmax(scores.softmax(-1))
    assert check_softmax(jax.nn.softmax(in_jax(scores)))


def test_lazy_and_sparse_tensors_are_read_as_their_values():
    dense = logits("float32", 5, 4)
    assert fingerprint(dense.T) == fingerprint(np.ascontiguousarray(dense.numpy().T))
    assert measure(dense.to_sparse()) == measure(dense)
    complex_values = torch.complex(dense, dense)
    assert fingerprint(complex_values.conj()) == fingerprint(complex_values.numpy().conj())
    assert measure(torch.empty(0), torch.tensor(-2.0)).norm == 2


def test_a_tensor_without_memory_is_refused():
    freed = torch.ones(8)
    tail = freed[2:]
    freed.untyped_storage().resize_(0)
    shrunk = torch.ones(8)
    shrunk.untyped_storage().resize_(4)
    for tensor in torch.ones(3, device="meta"), freed, tail, shrunk:
        with pytest.raises(LatticeInvalidError):
            measure(tensor)


def test_one_bit_changes_the_digest_of_a_model():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8))
    before = digest_weights(model.state_dict())
    assert digest_weights({k: v.numpy() for k, v in model.state_dict().items()}) == before
    model[0].weight.data.view(torch.int32)[3, 3] ^= 1
    assert digest_weights(model.state_dict()) != before
