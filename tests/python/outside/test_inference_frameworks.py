"""An InferenceMonitor on real PyTorch modules and JAX functions."""

import copy
import pickle

import pytest
from lattice_sdk.errors import LatticeInvalidError
from lattice_sdk.inference import InferenceMonitor
from lattice_sdk.inference.triton import _view
from lattice_sdk.tensor import digest_weights, fingerprint

LONG = 120


@pytest.fixture
def reports():
    return []


@pytest.fixture
def monitor(reports):
    with InferenceMonitor(sampling_rate=1, on_anomaly=reports.append) as monitor:
        yield monitor


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_module_is_refused_with_a_way_out(monitor):
    import torch

    with pytest.raises(LatticeInvalidError, match="a function that calls it"):
        monitor.wrap(torch.jit.script(torch.nn.Tanh()))


def test_a_module_gives_the_same_bits_and_a_flipped_weight_is_found(monitor, reports):
    import torch

    model = torch.nn.Linear(4, 16, dtype=torch.bfloat16)
    given, digest = torch.ones(3, 4, dtype=torch.bfloat16), digest_weights(model.state_dict())
    expected, state = model(given), torch.get_rng_state()
    assert monitor.wrap(model) is model and monitor.verify_weights(model, digest)
    output = model(given)
    assert output.equal(expected) and output.requires_grad and torch.get_rng_state().equal(state)
    output.detach().fill_(torch.nan)
    copy.deepcopy(model)(given), pickle.loads(pickle.dumps(model))(given)
    assert monitor.flush(LONG) and not reports
    assert [sample.fingerprint for sample in monitor.samples] == [fingerprint(expected)] * 2

    model.bias.data[5] = 1
    model.bias.data.view(torch.int16)[5] ^= 1 << 14
    with torch.inference_mode():
        model(given)
    assert monitor.flush(LONG) and not monitor.verify_weights(model, digest)
    assert [report.anomaly.kind for report in reports] == ["non_finite", "hash_mismatch"]


def test_real_attention_keeps_its_invariants(monitor, reports):
    import torch

    layer = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    monitor.wrap(layer, "causal_attention", select=lambda result: result[1])
    x, mask = torch.randn(2, 6, 8), torch.ones(6, 6, dtype=torch.bool).triu(1)
    layer(x, x, x, attn_mask=mask, average_attn_weights=False)
    assert monitor.flush(LONG) and monitor.counts.analysed == 1 and not reports
    layer(x, x, x)
    assert monitor.flush(LONG) and reports[0].anomaly.kind == "invariant"


def test_compiling_sees_nothing_of_the_monitor(monitor):
    import torch

    graphs = []
    inner = monitor.wrap(torch.nn.Linear(2, 2), source="inner")
    inner.register_forward_pre_hook(lambda _, given: monitor.observe(given[0]))
    compiled = torch.compile(inner, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    monitor.wrap(compiled)
    for _ in range(3):
        compiled(torch.ones(2))
    assert monitor.flush(LONG) and len(graphs) == 1
    assert [sample.source for sample in monitor.samples] == ["model"] * 3


def test_a_triton_tensor_that_numpy_cannot_hold_goes_through_dlpack():
    import torch

    class Tensor:
        is_cpu = staticmethod(lambda: True)
        as_numpy = staticmethod(lambda: 1 / 0)
        to_dlpack = staticmethod(lambda: torch.to_dlpack(torch.ones(2, dtype=torch.bfloat16)))

    assert _view(Tensor()).equal(torch.ones(2, dtype=torch.bfloat16))


def test_jax_outputs_may_be_donated_and_tracers_are_left_alone(monitor, reports, caplog):
    import jax
    import jax.numpy as jnp

    serve = monitor.wrap(jax.jit(jnp.log))
    serve(jnp.ones((2, 4), jnp.bfloat16)).delete()
    serve(-jnp.ones((2, 4), jnp.bfloat16)).delete()
    assert jax.jit(serve)(jnp.ones(1)) == 0
    assert monitor.flush(LONG) and monitor.counts.analysed == 2
    assert [report.anomaly.kind for report in reports] == ["non_finite"]
    assert "outside jax.jit" in caplog.text
