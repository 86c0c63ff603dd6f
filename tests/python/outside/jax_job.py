"""Data-parallel training in JAX with faults to order, and two programs that use it as jobs."""

import functools
import json
import os
import sys

import jax
import jax.numpy as jnp
import numpy
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from lattice_sdk.training.jax import TrainingMonitor, witness


def loss_of(weights, inputs, key):
    hidden = jnp.tanh(inputs @ weights["first"])
    hidden *= jax.random.bernoulli(key, 0.9, hidden.shape)
    return jnp.mean((hidden @ weights["second"] - inputs[:, :2]) ** 2)


def flipped(array, mask):
    words = jax.lax.bitcast_convert_type(array, jnp.uint32)
    return jax.lax.bitcast_convert_type(words.at[0, 0].set(words[0, 0] ^ mask), array.dtype)


@functools.cache
def compile_step(mesh, has_witness):
    whole, split = P(), P("data")
    given, returned = (whole, split, whole, split), (whole, whole, split)

    @jax.shard_map(mesh=mesh, in_specs=given, out_specs=returned)
    def step(weights, inputs, seed, masks):
        own = jax.lax.pcast(weights, "data", to="varying")
        loss, local = jax.value_and_grad(loss_of)(own, inputs, jax.random.key(seed))
        local["first"] = flipped(local["first"], masks[0])
        loss, grads = jax.lax.pmean((loss, local), "data")
        weights = jax.tree.map(lambda weight, grad: weight - 0.02 * grad, weights, grads)
        return weights, {"loss": loss, "grads": grads}, witness(local) if has_witness else None

    return jax.jit(step, donate_argnums=0)


class Training:
    """`masks` holds, by device, the bits to flip in its next local gradient."""

    def __init__(self, devices, has_witness=True):
        self.mesh = Mesh(devices, "data")
        self.masks = numpy.zeros(len(devices), "uint32")
        self.random = numpy.random.default_rng(0)
        weights = {
            "first": self.random.normal(size=(4, 8)).astype("float32") / 2,
            "second": self.random.normal(size=(8, 2)).astype("float32") / 2,
        }
        self.weights = jax.tree.map(self.place, weights)
        self._compiled = compile_step(self.mesh, has_witness)

    def step(self, *args):
        masks, self.masks = self.masks, numpy.zeros_like(self.masks)
        return self._compiled(*args, self.place(masks, "data"))

    def place(self, values, *axes):
        sharding = NamedSharding(self.mesh, P(*axes))
        return jax.make_array_from_callback(values.shape, sharding, values.__getitem__)

    def watch(self, **options):
        self.monitor = TrainingMonitor(**options)
        self.step = self.monitor.wrap(self.step)
        return self

    def run(self, steps, scale=1):
        for _ in range(steps):
            inputs = self.place(scale * self.random.normal(size=(64, 4)).astype("float32"), "data")
            seed = self.random.integers(1 << 30, dtype="int32")
            self.weights, _, _ = jax.block_until_ready(self.step(self.weights, inputs, seed))
        return self

    def flip_replica(self, index):
        array, device = self.weights["first"], self.mesh.devices[index]
        copies = [
            flipped(shard.data, jnp.uint32((shard.device == device) << 12))
            for shard in array.addressable_shards
        ]
        self.weights["first"] = jax.make_array_from_single_device_arrays(
            array.shape, array.sharding, copies
        )
        return self

    def flip_next_gradient(self, index, bit=0):
        self.masks[index] = 1 << bit
        return self


def summary(training):
    training.monitor.flush(100)
    return {
        "anomalies": [[each.sample, each.gpu] for each in training.monitor.anomalies],
        "checks": {each.check: each.runs or each.detail for each in training.monitor.checks},
    }


def in_one_process():
    jax.config.update("jax_num_cpu_devices", 4)
    training = Training(jax.devices()).watch().run(2000)
    print(json.dumps(summary(training)))
    training.flip_next_gradient(1).run(50).flip_replica(2).run(52)


def in_two_processes():
    jax.config.update("jax_num_cpu_devices", 2)
    process = int(os.environ["SLURM_PROCID"])
    jax.distributed.initialize("n1:29500", 2, process, cluster_detection_method="deactivate")
    training = Training(jax.devices()).watch(replicas_every=5).run(7).flip_replica(3).run(13)
    if process == 0:
        assert training.monitor.save_checkpoint(training.weights, "last.npz")
        training.monitor.load_checkpoint("last.npz", like=training.weights)
    with open(f"{process}.json", "w") as file:
        json.dump(summary(training), file)


if __name__ == "__main__":
    {"one": in_one_process, "two": in_two_processes}[sys.argv[1]]()
