"""Pytrees as NumPy's .npz files, with an array for each leaf, named by its path."""

import json
import zipfile
from typing import IO, Any, TypeVar, cast

import jax
import numpy

from ..errors import LatticeCorruptError, LatticeInvalidError
from ._jax_arrays import checksum_each, is_key, local_shards

Tree = TypeVar("Tree")

# The format knows nothing of types such as bfloat16, and keeps only their size.
_TYPES = "dtypes.json"


def write(tree: Any, file: IO[bytes]) -> None:
    types = {}
    with zipfile.ZipFile(file, "w") as archive:
        for name, leaf in _named_leaves(tree).items():
            array = _to_host(name, jax.random.key_data(leaf) if is_key(leaf) else leaf)
            types[name] = array.dtype.name
            if array.dtype.kind == "V" or array.dtype.isbuiltin != 1:
                array = array.view(f"V{array.itemsize}")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                numpy.lib.format.write_array(member, array, allow_pickle=False)
        archive.writestr(_TYPES, json.dumps(types))


def read(file: IO[bytes], like: Tree) -> Tree:
    wanted = _named_leaves(like)
    try:
        stored = numpy.load(file, allow_pickle=False)
        types = json.loads(stored[_TYPES])
    except (ValueError, LookupError, EOFError, zipfile.BadZipFile):
        raise LatticeInvalidError(
            "the file is not a checkpoint of the JAX monitor", "Load it with what saved it."
        ) from None
    with stored:
        if odd := sorted(wanted.keys() ^ types.keys()):
            holder = "`like`" if odd[0] in wanted else "the checkpoint"
            raise _mismatch(f"only {holder} has {odd[0]}")
        leaves = [
            _restore(name, stored[name].view(types[name]), leaf) for name, leaf in wanted.items()
        ]
    return cast(Tree, jax.tree.unflatten(jax.tree.structure(like), leaves))


def _named_leaves(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {f"tree{jax.tree_util.keystr(path)}": leaf for path, leaf in leaves}


def _to_host(name: str, leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array):
        array = numpy.asarray(leaf)
        if array.dtype.kind in "OUS":
            raise LatticeInvalidError(f"{name} is a {type(leaf).__name__}", "Save only numbers.")
        return array
    if not (leaf.is_fully_addressable or leaf.is_fully_replicated):
        raise LatticeInvalidError(
            f"{name} is sharded across processes",
            "Gather it first, or save it with a distributed checkpointer such as Orbax.",
        )
    # Through a copy, since an array remembers its value on the host, and a retry needs a new one.
    source = leaf.addressable_data(0) if leaf.is_fully_replicated else leaf
    array = numpy.asarray(jax.device_put(source, may_alias=False))
    slices = leaf.sharding.devices_indices_map(leaf.shape)
    for device, _, data in local_shards(leaf):
        sums = checksum_each({0: data, 1: jax.device_put(array[slices[device]], device)})
        if sums[0] != sums[1]:
            raise LatticeCorruptError(f"{name} on device {device.id} differs from what was fetched")
    return array


def _restore(name: str, array: Any, like: Any) -> Any:
    if is_key(like):
        data = _restore(name, array, jax.random.key_data(like))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(like))
    if isinstance(like, int | float | complex) and array.shape == ():
        return array.item()
    model = like if hasattr(like, "dtype") else numpy.asarray(like)
    if (array.shape, array.dtype) != (model.shape, model.dtype):
        raise _mismatch(
            f"{name} is {array.dtype}{list(array.shape)} in the checkpoint, "
            f"and {model.dtype}{list(model.shape)} in `like`"
        )
    if isinstance(like, numpy.ndarray | numpy.generic):
        return array
    if getattr(like, "sharding", None) is None or not getattr(like, "committed", True):
        return jax.numpy.asarray(array)
    return jax.make_array_from_callback(array.shape, like.sharding, array.__getitem__)


def _mismatch(message: str) -> LatticeInvalidError:
    return LatticeInvalidError(message, "Give a tree like the one that was saved.")
