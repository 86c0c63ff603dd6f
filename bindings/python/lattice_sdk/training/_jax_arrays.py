"""Checksums, norms and copies of JAX's arrays, each made on the device that holds the values."""

from collections.abc import Hashable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy

Key = TypeVar("Key", bound=Hashable)


def checksums(arrays: list[Any]) -> jax.Array:
    """One word for each array, which a change to any one of its words alters."""
    return jnp.stack([_checksum(each) for each in arrays])


def _checksum(array: jax.Array) -> jax.Array:
    if is_key(array):
        array = jax.random.key_data(array)
    if jnp.iscomplexobj(array):
        array = jnp.stack([array.real, array.imag])
    if jnp.issubdtype(array.dtype, jnp.floating) or array.dtype.itemsize > 4:
        unsigned = jnp.dtype(f"uint{min(8 * array.dtype.itemsize, 32)}")
        array = jax.lax.bitcast_convert_type(array, unsigned)
    words = array.astype(jnp.uint32).ravel()
    # Each step is invertible, and the position keeps changes to two words from cancelling.
    words = words + jax.lax.iota(jnp.uint32, words.size) * jnp.uint32(0x9E3779B1)
    words = (words ^ (words >> 16)) * jnp.uint32(0x85EBCA6B)
    return jnp.sum(words ^ (words >> 13), dtype=jnp.uint32)


_compiled_checksum = jax.jit(_checksum)


def checksum_each(shards: dict[Key, jax.Array]) -> dict[Key, bytes]:
    """A model has few shapes, so a call for each array compiles less than one for them all."""
    words = jax.device_get([_compiled_checksum(each) for each in shards.values()])
    return {key: word.tobytes() for key, word in zip(shards, words, strict=True)}


def is_key(value: object) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def local_shards(array: jax.Array) -> Iterator[tuple[Any, tuple[int, ...], jax.Array]]:
    """This process's devices, each with the ids of all that should hold the same, and its data."""
    holders: dict[str, list[int]] = {}
    slices: Any = array.sharding.devices_indices_map(array.shape)
    for device, index in slices.items():
        holders.setdefault(repr(index), []).append(device.id)
    for shard in array.addressable_shards:
        yield shard.device, tuple(sorted(holders[repr(slices[shard.device])])), shard.data


def copy_tree(tree: Any) -> Any:
    """Each device copies its own buffer, so replicas that differ stay different."""

    def copy(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array):
            return jax.device_put(leaf, may_alias=False)
        return leaf.copy() if isinstance(leaf, numpy.ndarray) else leaf

    return jax.tree.map(copy, tree)


@jax.jit
def mean(array: jax.Array) -> jax.Array:
    return jnp.mean(array, dtype=jnp.float32)


@jax.jit
def total_norm(arrays: list[jax.Array]) -> jax.Array:
    return jnp.sqrt(sum(jnp.sum(jnp.square(jnp.abs(each).astype(jnp.float32))) for each in arrays))
