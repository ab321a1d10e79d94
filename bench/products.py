"""Times matmul and conv2d beside PyTorch, on square and LLM shapes and on ResNet's layers.

PyTorch gets no TF32, since Stoker's default contract uses none. For Vulkan it runs on CUDA.
"""

import argparse
import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import figures
import side_by_side
import stoker
from stoker import ops

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "i8": torch.int8}
TOLERANCES = {"f32": 1e-4, "f16": 4e-3, "bf16": 2.4e-2, "i8": 0}

# M, K, N, and whether b lies as [N, K], as a linear layer's weight does.
CPU_PRODUCTS = [(1024, 1024, 1024, False), (512, 2048, 8192, True), (512, 8192, 2048, True)]
GPU_PRODUCTS = [
    (2048, 2048, 2048, False),
    (4096, 4096, 4096, False),
    (512, 4096, 6144, True),
    (512, 14336, 4096, True),
    (4096, 4096, 14336, True),
]
# Input and output channels, the image's side, the kernel's side, and the stride. They are all of
# ResNet-18's shapes, and then three of ResNet-50's.
LAYERS = [
    (3, 64, 224, 7, 2),
    (64, 64, 56, 3, 1),
    (64, 128, 56, 3, 2),
    (64, 128, 56, 1, 2),
    (128, 128, 28, 3, 1),
    (128, 256, 28, 3, 2),
    (128, 256, 28, 1, 2),
    (256, 256, 14, 3, 1),
    (256, 512, 14, 3, 2),
    (256, 512, 14, 1, 2),
    (512, 512, 7, 3, 1),
    (256, 64, 56, 1, 1),
    (128, 512, 28, 1, 1),
    (1024, 256, 14, 1, 1),
]


@dataclass
class Case:
    name: str
    flops: int
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    transposed: bool = False


def matmul_cases(device: str, dtype: str) -> Iterator[Case]:
    peer = torch._int_mm if dtype == "i8" else torch.matmul
    for m, k, n, transposed in CPU_PRODUCTS if device == "cpu" else GPU_PRODUCTS:
        name = f"{m} x {k} x {n}, b as {'[N, K]' if transposed else '[K, N]'}"
        shapes = (m, k), (n, k) if transposed else (k, n)
        yield Case(name, 2 * m * k * n, shapes, ops.matmul, peer, transposed)


def conv_cases(batch: int) -> Iterator[Case]:
    for inputs, outputs, side, kernel, stride in LAYERS:
        shapes = (batch, inputs, side, side), (outputs, inputs, kernel, kernel)
        options: dict[str, Any] = {"stride": stride, "padding": kernel // 2}
        yield Case(
            f"{inputs} to {outputs} at {side}, {kernel} x {kernel} / {stride}",
            2 * batch * (side // stride) ** 2 * math.prod(shapes[1]),
            shapes,
            partial(ops.conv2d, **options),
            partial(torch.conv2d, **options),
        )


def contenders_for(case: Case, device: str, dtype: str) -> dict[str, side_by_side.Contender]:
    home = "cpu" if device == "cpu" else "cuda"
    scale = 40 if dtype == "i8" else 1
    theirs = [(scale * torch.randn(shape, device=home)).to(DTYPES[dtype]) for shape in case.shapes]
    ours = [stoker.tensor(tensor.cpu(), device=device) for tensor in theirs]
    if case.transposed:
        theirs[1], ours[1] = theirs[1].T, ours[1].transpose(0, 1)
    side_by_side.check(case.ours(*ours).slice(0, 0, 1), case.peer(*theirs)[:1], TOLERANCES[dtype])
    return {
        "ours": side_by_side.ours(case.ours, [ours], device),
        "peer": side_by_side.peer(case.peer, [theirs], device),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("op", choices=["matmul", "conv2d"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=["f32", "bf16"])
    parser.add_argument("--batch", type=int, help="of images; 8 on the CPU and 32 on a GPU")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    side_by_side.prepare_process(arguments.threads)
    torch.backends.cudnn.allow_tf32 = False
    device = arguments.device
    batch = arguments.batch or (8 if device == "cpu" else 32)

    for dtype in arguments.dtype:
        ratios = []
        for case in conv_cases(batch) if arguments.op == "conv2d" else matmul_cases(device, dtype):
            seconds = side_by_side.race(contenders_for(case, device, dtype))
            ratios.append(seconds["peer"] / seconds["ours"])
            label = f"{arguments.op}, {dtype}: {case.name}"
            figures.note_seconds(label, seconds["ours"], seconds["peer"], "PyTorch")
            ours, peer = (case.flops / seconds[name] / 1e9 for name in ("ours", "peer"))
            print(f"{dtype:4} {case.name:36} {ours:7.0f} / {peer:7.0f} GFLOP/s = {ratios[-1]:.2f}x")
        mean = statistics.geometric_mean(ratios)
        print(f"{dtype:4} geometric mean {mean:.2f}x, worst {min(ratios):.2f}x", flush=True)


if __name__ == "__main__":
    main()
