#!/usr/bin/env python3
"""Check that at ten times the context, time and memory grow no faster than the arithmetic.

It times a prompt and the tokens after it, and takes the peak memory beyond the weights. A GPU's own
memory counts where nvidia-smi can read it.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import figures
from compare import find_model, positive
from random_model import ENCODINGS, SHAPES, Shape, list_weights

FACTOR = 10
GENERATED = 64
# Two timings of the same work differ by about this much.
NOISE = 1.1


@dataclass
class Costs:
    prefill: float
    decode: float
    memory: float


def arithmetic(shape: Shape, context: int) -> Costs:
    """In multiply-adds, but for memory, which may grow as the cache does."""
    matrices = [w.shape for w in list_weights(shape, ENCODINGS["f32"]) if w.name.startswith("blk")]
    layers = sum(matrix[0] * matrix[1] for matrix in matrices if len(matrix) == 2)
    logits = shape.vocabulary * shape.width
    a_key = 2 * shape.layers * shape.width
    return Costs(
        prefill=context * (layers + a_key * context / 2) + logits,
        decode=layers + logits + a_key * (context + GENERATED / 2),
        memory=context + GENERATED,
    )


@contextlib.contextmanager
def watch_gpu_memory(device: str) -> Iterator[list[int]]:
    """Gives a list that, afterwards, holds the bytes in use from before the start to the end."""
    readings: list[int] = []
    if device == "cpu" or not shutil.which("nvidia-smi"):
        yield readings
        return
    query = ["--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=100"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as watcher:
        assert watcher.stdout
        first = watcher.stdout.readline()
        try:
            yield readings
        finally:
            watcher.terminate()
        readings += [int(line) << 20 for line in (first, *watcher.stdout) if line.strip().isdigit()]


def measure(model: Path, context: int, options: argparse.Namespace) -> Costs:
    command = [options.stoker, "bench", "model", str(model), "--json", "--sequences=1"]
    command += [f"--prompt={context}", f"--generate={GENERATED}", f"--device={options.device}"]
    command += [f"--repetitions={options.repetitions}", f"--threads={options.threads or 0}"]
    with watch_gpu_memory(options.device) as used:
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    peak = report["peak_host_bytes"]
    if used:
        peak = max(used) - used[0]
    weights = report["weight_bytes"] if used or options.device == "cpu" else 0
    return Costs(
        prefill=context / report["prefill_tokens_per_s"],
        decode=1 / report["decode_tokens_per_s"],
        memory=max(peak - weights, report["cache_bytes"]),
    )


def check(model: Path, options: argparse.Namespace) -> bool:
    shape = SHAPES.get(model.stem.partition("-")[0])
    if shape is None:
        raise ValueError(f"{model} is not named for its shape, as 1b-q4_0.gguf is")
    contexts = (options.context, FACTOR * options.context)
    short, long = (vars(measure(model, context, options)) for context in contexts)
    least, most = (vars(arithmetic(shape, context)) for context in contexts)
    kept = True
    for cost in short:
        grown, allowed = long[cost] / short[cost], most[cost] / least[cost]
        case = f"{cost}, {model.stem}, {contexts[0]} to {contexts[1]} tokens"
        figures.note(case, "times", grown, allowed, "the arithmetic")
        within = grown <= allowed * NOISE
        print(f"{case}: {grown:.2f} times, where {allowed:.2f} is {'kept' if within else 'MISSED'}")
        kept &= within
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="a name such as 1b-q4_0, or a GGUF file of that name")
    add("--device", default="cpu")
    add("--threads", type=positive)
    add("--context", type=positive, default=512, help="the shorter of the two")
    add("--repetitions", type=positive, default=1)
    add("--stoker", default="stoker", metavar="PATH", help="by default from the PATH")
    options = parser.parse_args()
    try:
        if not check(find_model(options.model), options):
            sys.exit("scaling.py: a cost grows faster than the arithmetic")
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"scaling.py: {error}")


if __name__ == "__main__":
    main()
