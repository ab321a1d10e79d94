#!/usr/bin/env python3
"""Time a training step of a 135M Llama with random weights, beside PyTorch eager and compiled.

All start from the same weights and take the same tokens, with AdamW and clipping, and their losses
must agree. On a GPU the step is in bf16 with f32 master weights, and PyTorch's is on CUDA.
"""

import argparse
import contextlib
import gc
import json
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from figures import note
from random_model import SHAPES
from side_by_side import prepare_process

LEARNING_RATE = 1e-4
# Token i is spelled as the character at this code plus i.
FIRST_CHARACTER = 0x20000
CONTENDERS = ["stoker", "stoker-unrepeatable", "eager", "compiled"]


@dataclass(frozen=True)
class Case:
    batch: int
    context: int
    dtype: str
    steps: int
    tolerance: float  # Of the losses.


CPU_CASE = Case(batch=2, context=256, dtype="f32", steps=4, tolerance=1e-3)
GPU_CASE = Case(batch=16, context=1024, dtype="bf16", steps=12, tolerance=5e-2)


@dataclass
class Figures:
    tokens_per_s: float
    peak_bytes: int | None
    losses: list[float]


def write_model_and_data(folder: Path, case: Case) -> torch.Tensor:
    """Gives the tokens."""
    shape = SHAPES["135m"]
    config = transformers.AutoConfig.for_model("llama", **shape.settings())
    torch.manual_seed(0)
    models: Any = transformers.AutoModelForCausalLM
    models.from_config(config).save_pretrained(folder)
    spellings = {chr(FIRST_CHARACTER + token): token for token in range(shape.vocabulary)}
    tokenizer = {"model": {"type": "BPE", "vocab": spellings, "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | {"decoder": {"type": "Fuse"}}))
    # Skewed as words are, so that there is something to learn.
    count = case.steps * case.batch * case.context + 1
    tokens = torch.multinomial(1 / torch.arange(1, shape.vocabulary + 1), count, replacement=True)
    text = "".join(chr(FIRST_CHARACTER + token) for token in tokens.tolist())
    (folder / "data.jsonl").write_text(json.dumps({"text": text}))
    return tokens


def time_stoker(program: str, folder: Path, case: Case, device: str, repeatable: bool) -> Figures:
    with tempfile.TemporaryDirectory() as out:
        flags = {"data": folder / "data.jsonl", "out": out, "device": device, "dtype": case.dtype}
        flags |= {"steps": case.steps, "batch": case.batch, "context": case.context}
        flags |= {"lr": LEARNING_RATE, "save-every": 0}
        words = [program, "finetune", str(folder), "--json", "--no-shuffle"]
        words += [f"--{name}={value}" for name, value in flags.items()]
        words += [] if repeatable else ["--no-repeatable"]
        report = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)
    return Figures(report["tokens_per_s"], report["device_bytes"], report["losses"])


@torch.enable_grad()
def time_pytorch(
    folder: Path, case: Case, tokens: torch.Tensor, device: str, compiled: bool
) -> Figures:
    on_gpu = device == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    models: Any = transformers.AutoModelForCausalLM
    model = models.from_pretrained(folder, dtype=torch.float32).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0, fused=True)

    def loss_of(inputs: torch.Tensor, targets: torch.Tensor) -> Any:
        logits = model(inputs, use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    forward = torch.compile(loss_of) if compiled else loss_of
    shape = (case.steps, case.batch, case.context)
    losses, seconds = [], []
    for inputs, targets in zip(tokens[:-1].view(shape), tokens[1:].view(shape), strict=True):
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16) if on_gpu else contextlib.nullcontext():
            loss = forward(inputs.to(device), targets.to(device))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    rate = case.batch * case.context / statistics.median(seconds[1:])
    return Figures(rate, torch.cuda.max_memory_allocated() if on_gpu else None, losses)


def print_figures(name: str, figures: Figures, peer: Figures | None) -> None:
    line = f"{name:28} {figures.tokens_per_s:9.0f} tokens/s"
    if peer:
        line += f" ({figures.tokens_per_s / peer.tokens_per_s:.2f}x)"
    if figures.peak_bytes:
        line += f"  {figures.peak_bytes / 2**30:5.1f} GiB"
        if peer and peer.peak_bytes:
            line += f" ({figures.peak_bytes / peer.peak_bytes:.2f}x)"
    print(f"{line}  loss {figures.losses[0]:.4f} to {figures.losses[-1]:.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", action="append", help="cpu, or one or both of cuda and vulkan")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--stoker", default="stoker", help="the command")
    arguments = parser.parse_args()
    devices = arguments.device or ["cpu"]
    if "cpu" in devices and len(devices) > 1:
        parser.error("the CPU has a case of its own; time it apart from the GPUs")
    prepare_process(arguments.threads)
    case, peers_device = (CPU_CASE, "cpu") if "cpu" in devices else (GPU_CASE, "cuda")
    print(f"batch {case.batch} x {case.context}, {case.dtype}; ratios are to the faster PyTorch")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokens = write_model_and_data(folder, case)
        peers = []
        for mode in [mode for mode in CONTENDERS[2:] if mode in arguments.only]:
            peers.append(time_pytorch(folder, case, tokens, peers_device, mode == "compiled"))
            print_figures(f"PyTorch {mode}", peers[-1], None)
            gc.collect()
            torch.cuda.empty_cache()
        best = max(peers, key=lambda figures: figures.tokens_per_s, default=None)
        for device in devices:
            for mode in [mode for mode in CONTENDERS[:2] if mode in arguments.only]:
                ours = time_stoker(arguments.stoker, folder, case, device, mode == "stoker")
                print_figures(f"{mode} {device}", ours, best)
                if best:
                    label = f"{mode}, {case.batch} x {case.context}, {case.dtype}"
                    note(label, "tokens/s", ours.tokens_per_s, best.tokens_per_s, "PyTorch")
                    torch.testing.assert_close(
                        ours.losses, best.losses, atol=case.tolerance, rtol=0
                    )


if __name__ == "__main__":
    main()
