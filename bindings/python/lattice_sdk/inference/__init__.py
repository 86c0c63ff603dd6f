"""Watches a sample of a model's outputs for silent corruption, while it serves.

`InferenceMonitor` takes any callable or PyTorch module. The modules `vllm`, `tensorrt_llm` and
`triton` put one into those servers.
"""

from ._analysis import Output, Sample
from ._fleet import compare_gpus
from ._monitor import Counts, InferenceMonitor

__all__ = ["Counts", "InferenceMonitor", "Output", "Sample", "compare_gpus"]
