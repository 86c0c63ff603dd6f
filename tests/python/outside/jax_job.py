"""Data-parallel training in JAX with faults to order, and two programs that use it as jobs."""

import json
import os
import sys

import jax
import jax.numpy as jnp
import numpy
from jax.experimental import io_callback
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


class Training:
    """`masks` holds, by device, the bits to flip in its next local gradient."""

    def __init__(self, devices, has_witness=True):
        self.mesh = Mesh(devices, "data")
        self.masks = {}
        self.random = numpy.random.default_rng(0)
        weights = {
            "first": self.random.normal(size=(4, 8)).astype("float32") / 2,
            "second": self.random.normal(size=(8, 2)).astype("float32") / 2,
        }
        self.weights = jax.tree.map(self.place, weights)

        def take_mask(index):
            return numpy.uint32(self.masks.pop(int(index), 0))

        @jax.shard_map(
            mesh=self.mesh, in_specs=(P(), P("data"), P()), out_specs=(P(), P(), P("data"))
        )
        def step(weights, inputs, seed):
            own = jax.lax.pcast(weights, "data", to="varying")
            loss, local = jax.value_and_grad(loss_of)(own, inputs, jax.random.key(seed))
            mask = io_callback(take_mask, numpy.uint32(0), jax.lax.axis_index("data"))
            local["first"] = flipped(local["first"], mask)
            loss, grads = jax.lax.pmean((loss, local), "data")
            weights = jax.tree.map(lambda weight, grad: weight - 0.02 * grad, weights, grads)
            return weights, {"loss": loss, "grads": grads}, witness(local) if has_witness else None

        self.step = jax.jit(step, donate_argnums=0)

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
    training.flip_next_gradient(1).run(50).flip_replica(2).run(210)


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
