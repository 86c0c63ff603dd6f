"""Runs the real vLLM engine on a tiny random Llama, without its compiled kernels.

It selects vLLM's CPU platform, and gives it the two attention kernels that it lacks.
"""

import importlib.util
import json
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import MagicMock

import torch
import vllm.platforms

vllm.platforms.builtin_platform_plugins.clear()
vllm.platforms.builtin_platform_plugins["cpu"] = lambda: "vllm.platforms.cpu.CpuPlatform"
vllm.platforms._current_platform = None

# Only quantized models use it, but all import it.
if not importlib.util.find_spec("compressed_tensors"):
    for part in ("", ".config", ".quantization", ".transform", ".utils"):
        sys.modules[f"compressed_tensors{part}"] = MagicMock()

from vllm import LLM, EngineArgs, SamplingParams, _custom_ops  # noqa: E402
from vllm.model_executor.models import registry  # noqa: E402

VOCABULARY = 512
POISONED_TOKEN = 7
set_defaults = EngineArgs._set_default_args_v1


def reshape_and_cache(key, value, key_cache, value_cache, slots, *_):
    blocks, offsets = slots // value_cache.shape[3], slots % value_cache.shape[3]
    key_cache[blocks, :, :, offsets] = key.unflatten(-1, (key_cache.shape[2], -1))
    value_cache[blocks, :, :, offsets] = value


def paged_attention(out, query, key_cache, value_cache, _heads, scale, tables, lengths, *_):
    for row, length in enumerate(lengths):
        keys = key_cache[tables[row]].permute(1, 0, 3, 2, 4).flatten(3).flatten(1, 2)[:, :length]
        values = value_cache[tables[row]].permute(1, 0, 3, 2).flatten(1, 2)[:, :length]
        out[row] = torch.nn.functional.scaled_dot_product_attention(
            query[row, :, None], keys, values, scale=scale
        )[:, 0]


def set_defaults_without_chunks(arguments, *given):
    """Chunked prefill would need a third kernel."""
    set_defaults(arguments, *given)
    arguments.enable_chunked_prefill = False


EngineArgs._set_default_args_v1 = set_defaults_without_chunks
registry._run_in_subprocess = lambda inspect: inspect()
_custom_ops.reshape_and_cache = reshape_and_cache
_custom_ops.paged_attention_v1 = paged_attention


def tiny_llm(directory, **options):
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "max_position_embeddings": 64,
    }
    (directory / "config.json").write_text(json.dumps(config))
    return LLM(
        str(directory),
        load_format="dummy",
        dtype="float32",
        skip_tokenizer_init=True,
        enforce_eager=True,
        enable_prefix_caching=False,
        num_gpu_blocks_override=64,
        max_num_batched_tokens=512,
        compilation_config={"level": 0, "custom_ops": ["none"]},
        **options,
    )


def monitor_of(worker):
    *_, processor = worker.model_runner.input_batch.logitsprocs.non_argmax_invariant
    assert processor.monitor.flush(120)
    return processor.monitor


def count_samples(worker):
    return Counter(sample.request for sample in monitor_of(worker).samples)


def poison(worker):
    if worker.rank == 0:
        worker.model_runner.model.model.embed_tokens.weight.data[POISONED_TOKEN] = torch.nan


def generate(llm, requests):
    """Each is a name, the last token of its prompt, and its parameters."""
    prompts = [{"prompt_token_ids": [1, 2, token]} for _, token, _ in requests]
    parameters = [
        SamplingParams(**given, detokenize=False, extra_args={"lattice_request": name})
        for name, _, given in requests
    ]
    return [out.outputs[0].token_ids for out in llm.generate(prompts, parameters, use_tqdm=False)]


def main(workers):
    llm = tiny_llm(
        Path.cwd(),
        tensor_parallel_size=workers,
        logits_processors=["lattice_sdk.inference.vllm:MonitorProcessor"],
        additional_config={"lattice": {"name": "tiny", "sampling_rate": 1}},
    )
    requests = [
        ("short", 3, {"max_tokens": 2, "temperature": 0}),
        ("biased", 4, {"max_tokens": 4, "logit_bias": {9: 100}}),
        ("middle", 5, {"max_tokens": 6, "seed": 1}),
        ("long", 6, {"max_tokens": 9, "temperature": 0}),
    ]
    seen = {"watched": generate(llm, requests), "samples": llm.collective_rpc(count_samples)}
    llm.collective_rpc(poison)
    one = {"max_tokens": 1, "temperature": 0}
    generate(llm, [("good", 3, one), ("bad", POISONED_TOKEN, one)])
    llm.collective_rpc(lambda worker: monitor_of(worker).close())
    seen["unwatched"] = generate(llm, requests)
    Path("seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(int(sys.argv[1]))
