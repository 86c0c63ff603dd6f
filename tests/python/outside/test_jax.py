"""The JAX monitor, on four CPU devices."""

import json
import os
import sys

import isolated_cluster
import jax
import jax.numpy as jnp
import jax_job
import numpy
import pytest
from jax_job import Training
from lattice_sdk.errors import LatticeCorruptError, LatticeInvalidError
from lattice_sdk.tensor import fingerprint
from lattice_sdk.training.jax import TrainingMonitor

jax.config.update("jax_num_cpu_devices", 4)


def found(monitor):
    monitor.close()
    return [(each.kind.value, each.sample) for each in monitor.anomalies]


def test_recomputing_every_step_of_a_donating_function_changes_no_bit():
    alone = Training(jax.devices()).run(8)
    watched = Training(jax.devices()).watch(recompute_every=1, replicas_every=1).run(7)
    donated = watched.weights["first"]
    watched.run(1)
    assert donated.is_deleted()
    assert fingerprint(*watched.weights.values()) == fingerprint(*alone.weights.values())
    assert found(watched.monitor) == []
    assert [each.runs for each in watched.monitor.checks] == [8] * 4


def test_a_replica_that_differs_is_named_once_and_its_steps_still_reproduce():
    training = Training(jax.devices()).watch(recompute_every=1, replicas_every=2)
    monitor = training.run(2).flip_replica(3).run(8).monitor
    assert found(monitor) == [("replica_mismatch", 4)]
    assert monitor.anomalies[0].message == "the replica of device 3 differs from 3 that agree"
    assert monitor.status("recompute").runs == 10


def test_two_devices_cannot_tell_and_without_a_witness_neither_can_a_recomputation():
    training = Training(jax.devices()[:2], has_witness=False).watch(recompute_every=2)
    monitor = training.run(2).flip_next_gradient(1, bit=22).run(2).flip_replica(0).run(96).monitor
    assert found(monitor) == [("recompute_mismatch", 3), ("replica_mismatch", 100)]
    assert all("cannot tell" in each.message for each in monitor.anomalies)


@pytest.mark.parametrize("read_every", [None, 20])
def test_spikes_and_nans_are_seen(read_every):
    training = Training(jax.devices()[:1]).watch(read_every=read_every)
    monitor = training.run(300).run(1, scale=1e4).run(3, scale=numpy.nan).monitor
    assert found(monitor) == [("spike", 301)] * 2 + [("non_finite", 302)] * 2
    assert monitor.status("replicas").detail == "there is one device"


def test_a_loss_inside_donated_state_is_still_read_later():
    monitor = TrainingMonitor(read_every=20)
    step = monitor.wrap(
        jax.jit(lambda state, by: (state[0] * by, jax.random.split(state[1])[0]), donate_argnums=0),
        loss=lambda state: state[0],
        gradients=lambda state: [state[0]],
    )
    state = jnp.float32(1), jax.random.key(0)
    for by in 1.0, numpy.inf, 1.0:
        state = step(state, by=by)
    assert found(monitor) == [("non_finite", 2)] * 2
    assert monitor.status("recompute").state == "on"


def test_sharded_arrays_are_compared_only_with_their_own_copies():
    mesh = jax.sharding.Mesh(numpy.reshape(jax.devices(), (2, 2)), ("data", "model"))
    for axes, state in (("model",), "on"), ((("data", "model"),), "off"):
        sharding = jax.NamedSharding(mesh, jax.P(*axes))
        values = jax.device_put(jnp.arange(8, dtype=jnp.bfloat16), sharding)
        with TrainingMonitor(replicas_every=1) as monitor:
            step = monitor.wrap(jax.jit(lambda values: values + 1))
            step(step(values))
        assert [each.state for each in monitor.checks] == ["off", "off", state, "on"]
        assert "give `loss` to wrap()" in monitor.status("loss").detail and found(monitor) == []


def test_a_nan_is_seen_in_any_shard_of_the_gradients():
    gradients = Training(jax.devices()).place(numpy.float32([1, 1, 1, numpy.nan]), "data")
    with TrainingMonitor() as monitor:
        monitor.wrap(lambda: {"grads": gradients})()
    assert found(monitor) == [("non_finite", 1)]


def test_a_step_that_is_not_deterministic_accuses_nobody(caplog):
    with TrainingMonitor(recompute_every=1) as monitor:
        step = monitor.wrap(lambda value: (value, value + int.from_bytes(os.urandom(2))))
        for _ in range(4):
            step(jnp.ones(3))
    assert found(monitor) == [] and caplog.text.count("not deterministic") == 1


def test_a_wrapper_under_jit_or_with_a_faulty_picker_still_gives_the_result():
    with TrainingMonitor() as monitor:
        assert jax.jit(monitor.wrap(lambda value: (value, 2 * value)))(3.0)[1] == 6
    assert all("wrap the step after jax.jit" in each.detail for each in monitor.checks)
    with TrainingMonitor() as monitor:
        assert monitor.wrap(jnp.negative, loss=lambda result: result.lost)(3.0) == -3
        with pytest.raises(LatticeInvalidError, match="lambda"):
            monitor.wrap(jnp.negative, loss="loss")
    assert "AttributeError" in monitor.status("loss").detail


def test_a_checkpoint_keeps_types_and_shardings_and_refuses_damage(tmp_path):
    training, path = Training(jax.devices()), tmp_path / "last.npz"
    tree = {
        "weights": training.weights,
        "half": training.place(numpy.arange(8).astype(jnp.bfloat16), "data"),
        "more": (jax.random.key(7), 12, numpy.arange(3)),
    }
    with TrainingMonitor() as monitor:
        assert monitor.save_checkpoint(tree, path)
        loaded = monitor.load_checkpoint(path, like=tree)
        assert jax.tree.all(jax.tree.map(lambda a, b: numpy.all(a == b), loaded, tree))
        assert loaded["half"].dtype == jnp.bfloat16
        assert loaded["half"].sharding == tree["half"].sharding
        for like, text in ({}, "only the checkpoint"), (tree | {"half": jnp.ones(8)}, "bfloat16"):
            with pytest.raises(LatticeInvalidError, match=text):
                monitor.load_checkpoint(path, like)

        assert not monitor.save_checkpoint(training.flip_replica(2).weights, path)
        assert "on device 2 differs" in monitor.anomalies[0].message
        assert monitor.load_checkpoint(path, tree)["more"][1] == 12
        path.write_bytes(path.read_bytes()[:-1])
        with pytest.raises(LatticeCorruptError):
            monitor.load_checkpoint(path, tree)


def test_flips_are_traced_to_their_gpus_after_a_clean_run(new_cluster):
    cluster = new_cluster.up("--nodes", 1, "--gpus", 4)
    output = cluster.output_of(f"{sys.executable} -B {jax_job.__file__} one 2>errors")
    assert json.loads(output) == {
        "anomalies": [],
        "checks": {"loss": 2000, "gradients": 2000, "replicas": 21, "recompute": 10},
    }
    assert isolated_cluster.anomalies(cluster, *(f"n1:{index}" for index in range(4))) == {
        "n1:1": [("recompute_mismatch", 2001)],
        "n1:2": [("replica_mismatch", 2100)],
    }


def test_replicas_are_compared_across_processes(namespaces, new_cluster):
    slurm = isolated_cluster.start(new_cluster, "--nodes", 2, "--gpus", 2)
    slurm(f"srun -N2 --gres=gpu:2 {sys.executable} -B {jax_job.__file__} two")
    for process, gpu in (0, None), (1, "n2:1"):
        summary = json.loads(new_cluster.read(f"{process}.json"))
        assert summary["anomalies"] == [[10, gpu]] and summary["checks"]["replicas"] == 5
        assert "spans processes" in summary["checks"]["recompute"]
    assert isolated_cluster.anomalies(new_cluster, "n1:0", "n1:1", "n2:0", "n2:1") == {
        "n2:1": [("replica_mismatch", 10)]
    }
