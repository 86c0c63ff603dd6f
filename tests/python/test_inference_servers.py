"""Stand-ins for TensorRT-LLM and Triton, which call the interceptors as their sources do."""

import asyncio
import inspect
import json
import pickle
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
from lattice_sdk.errors import LatticeInvalidError
from lattice_sdk.inference.tensorrt_llm import BatchedMonitorProcessor, MonitorProcessor
from lattice_sdk.inference.triton import monitored

LONG = 120
GOOD, BAD = np.ones((1, 1, 8), np.float32), np.full((1, 1, 8), np.nan, np.float32)


def test_tensorrt_llm_workers_keep_one_monitor_through_many_requests(caplog):
    sent = pickle.dumps(MonitorProcessor(name="trt", sampling_rate=1))
    for request, logits in enumerate([GOOD, BAD.copy(), GOOD]):
        processor = pickle.loads(sent)
        assert 4 <= len(inspect.signature(processor).parameters) <= 5
        assert processor(request, logits, [[1, 2]], None, None) is None
    monitor = MonitorProcessor(sampling_rate=1, name="trt").monitor
    assert monitor.flush(LONG) and monitor.counts.analysed == 3
    assert "non_finite (request 1): trt" in caplog.text
    with pytest.raises(LatticeInvalidError, match="workers"):
        MonitorProcessor(on_anomaly=lambda _: None)


def test_tensorrt_llm_logits_are_copied_on_its_stream(monkeypatch):
    events = []

    class OnDevice(np.ndarray):
        device = "cuda:1"

        def copy(self):
            events.append("copy")
            return np.array(self)

    torch = SimpleNamespace(cuda=MagicMock(), Tensor=())
    torch.cuda.stream().__enter__ = lambda _: events.append("enter")
    torch.cuda.stream().__exit__ = lambda *_: events.append("exit")
    monkeypatch.setitem(sys.modules, "torch", torch)
    processor = BatchedMonitorProcessor(name="batched", sampling_rate=1)
    processor([7, 8], [GOOD.view(OnDevice)] * 2, [[[1]]] * 2, 0xABC, [None] * 2)
    assert events == ["enter", "copy", "exit"] * 2 and processor.monitor.flush(LONG)
    torch.cuda.ExternalStream.assert_called_with(0xABC, device="cuda:1")
    assert [sample.request for sample in processor.monitor.samples] == ["7", "8"]


def request(name):
    return SimpleNamespace(request_id=lambda: name)


def response(error=False, **arrays):
    tensors = [
        SimpleNamespace(name=lambda n=name: n, is_cpu=lambda: True, as_numpy=lambda a=array: a)
        for name, array in arrays.items()
    ]
    return SimpleNamespace(has_error=lambda: error, output_tensors=lambda: tensors)


def serve(model_class, requests, **config):
    """The life of a model in the backend's stub."""
    model = model_class()
    model.initialize(
        {
            "model_config": json.dumps({"output": [{"name": "scores"}], **config}),
            "model_instance_kind": "GPU",
            "model_instance_name": "bert_0",
            "model_instance_device_id": "1",
            "model_repository": "models/bert",
            "model_version": "1",
            "model_name": "bert",
        }
    )
    returned = model.execute(requests)
    returned = asyncio.run(returned) if asyncio.iscoroutine(returned) else returned
    assert model.lattice.monitor.flush(LONG)
    model.finalize()
    return model, returned


def test_triton_responses_are_held_against_the_instances_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-aa,GPU-bb")
    reports, calls = [], []
    responses = [response(scores=GOOD, other=BAD), None, response(True, scores=BAD)]
    responses.append(response(scores=BAD))

    @monitored({"scores": "logits"}, sampling_rate=1, on_anomaly=reports.append)
    class TritonPythonModel:
        def initialize(self, args):
            calls.append(args["model_name"])

        def execute(self, requests):
            return responses

        def finalize(self):
            calls.append("finalize")

    model, returned = serve(TritonPythonModel, list(map(request, "abcd")))
    assert returned is responses and calls == ["bert", "finalize"]
    assert model.lattice.monitor.counts.analysed == 2
    (report,) = reports
    assert (report.gpu, report.request, report.anomaly.source) == ("GPU-bb", "d", "bert.scores")


def test_triton_async_and_decoupled_models(caplog):
    @monitored({"scores": "logits"}, sampling_rate=1)
    class Async:
        async def execute(self, requests):
            return [response(scores=GOOD)]

    @monitored({"scores": "logits", "score": "values"}, sampling_rate=1)
    class Decoupled:
        def execute(self, requests):
            self.lattice.observe(response(scores=GOOD), requests[0])
            self.lattice.observe("no response")

    assert serve(Async, [request("a")])[0].lattice.monitor.counts.analysed == 1
    model, returned = serve(Decoupled, [request("a")], model_transaction_policy={"decoupled": True})
    counts = model.lattice.monitor.counts
    assert returned is None and (counts.analysed, counts.failed) == (1, 1)
    assert "decoupled" in caplog.text and "no output 'score'" in caplog.text
    with pytest.raises(LatticeInvalidError):
        monitored(Async)
