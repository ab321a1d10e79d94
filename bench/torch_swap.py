#!/usr/bin/env python3
"""Time a Llama of transformers with random weights, before and after `stoker.torch.swap`.

All contenders share the weights and take turns, and their logits and losses must agree.
"""

import argparse
import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

import stoker.torch
from figures import note
from random_model import SHAPES
from side_by_side import peer, prepare_process, race

PROMPT, GENERATED = 512, 8
TRAINING_BATCH = {"cpu": (2, 256), "cuda": (4, 1024)}
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# Of the norm of the difference, as a share of the result's.
TOLERANCES = {"f32": 1e-4, "bf16": 5e-2}


def make_models(name: str, device: str, dtype: str) -> dict[str, Any]:
    config = transformers.AutoConfig.for_model("llama", **SHAPES[name].settings())
    models: Any = transformers.AutoModelForCausalLM
    with torch.device(device):
        model = models.from_config(config, dtype=DTYPES[dtype]).eval()

    def twin() -> Any:
        return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})

    return {
        "PyTorch": model,
        "swapped": stoker.torch.swap(twin()),
        "with linear": stoker.torch.swap(twin(), linear=True),
    }


def prompt(model: Any, ids: torch.Tensor) -> Any:
    return model(ids, logits_to_keep=1).logits


def generate(model: Any, ids: torch.Tensor) -> Any:
    """From an empty cache, and with given tokens, so that all compute the same."""
    cache = transformers.DynamicCache(config=model.config)
    for token in ids.split(1, dim=1):  # type: ignore[no-untyped-call]
        logits = model(token, past_key_values=cache).logits
    return logits


@torch.enable_grad()
def train(model: Any, ids: torch.Tensor) -> Any:
    """The forward and backward passes. Gives the gradient that has come the longest way."""
    loss = model(ids, labels=ids, use_cache=False).loss
    return torch.autograd.grad(loss, list(model.parameters()))[0]


def compare(
    task: Callable[..., Any], models: dict[str, Any], ids: torch.Tensor, flags: argparse.Namespace
) -> None:
    on_gpu = flags.device == "cuda"
    results, peaks = {}, {}
    for name, model in models.items():
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated() if on_gpu else 0
        results[name] = task(model, ids).float()
        peaks[name] = torch.cuda.max_memory_allocated() - before if on_gpu else 0
        error = (results[name] - results["PyTorch"]).norm() / results["PyTorch"].norm()
        assert error < TOLERANCES[flags.dtype], f"{name} is off by {error:.2g}"
    contenders = {
        name: peer(partial(task, model), [[ids]], flags.device) for name, model in models.items()
    }
    seconds = race(contenders, flags.turns)
    for name, time in seconds.items():
        if name != "PyTorch":
            rates = (ids.numel() / time, ids.numel() / seconds["PyTorch"])
            note(f"{flags.model}, {task.__name__}, {name}", "tokens/s", *rates, "PyTorch")
        line = f"{task.__name__:9}{name:12}{ids.numel() / time:10,.1f} tokens/s"
        line += f" ({seconds['PyTorch'] / time:.2f}x)"
        print(line + (f"{peaks[name] / 2**20:8,.0f} MiB at most" if on_gpu else ""), flush=True)


def main() -> None:
    tasks = {task.__name__: task for task in (prompt, generate, train)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=SHAPES)
    parser.add_argument("--device", choices=TRAINING_BATCH, default="cpu")
    parser.add_argument("--dtype", choices=DTYPES, default="bf16")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=tasks, default=list(tasks))
    flags = parser.parse_args()
    prepare_process(flags.threads)
    torch.manual_seed(0)
    models = make_models(flags.model, flags.device, flags.dtype)
    sizes = {"prompt": (1, PROMPT), "generate": (1, GENERATED)}
    for name in flags.only:
        size = sizes.get(name, TRAINING_BATCH[flags.device])
        ids = torch.randint(SHAPES[flags.model].vocabulary, size, device=flags.device)
        compare(tasks[name], models, ids, flags)


if __name__ == "__main__":
    main()
