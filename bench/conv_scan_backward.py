#!/usr/bin/env python3
"""Time the gradients of the convolutions and the scans beside PyTorch's autograd."""

import argparse
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

import figures
import scans
import stoker
from side_by_side import check, ours, peer, prepare_process, race


@dataclass
class Case:
    """A forward's operands, our backward of it, and PyTorch's forward, which gives y."""

    operands: list[torch.Tensor]
    ours: Callable[..., Any]
    peer: Callable[..., Any]


def conv(name: str, image: Sequence[int], kernel: Sequence[int], **options: int) -> Case:
    bias = torch.randn(kernel[0] if name == "conv2d" else kernel[1])
    return Case(
        [torch.randn(image), torch.randn(kernel), bias],
        functools.partial(getattr(stoker.ops, f"{name}_backward"), **options),
        functools.partial(getattr(F, name), **options),
    )


def causal_conv() -> Case:
    def forward(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return F.silu(F.conv1d(x, w[:, None], bias, padding=3, groups=len(w))[..., :-3])

    shapes = [(1, scans.CHANNELS, scans.STEPS), (scans.CHANNELS, 4), (scans.CHANNELS,)]
    backward = functools.partial(stoker.ops.causal_conv1d_backward, silu=True)
    return Case([torch.randn(shape) for shape in shapes], backward, forward)


def scan(case: scans.Case, steps: int, backward: Callable[..., Any], **options: int) -> Case:
    def forward(*operands: torch.Tensor) -> Any:
        if not case.peer_is_channels_first:
            return case.peer(*operands)[0]
        return case.peer(*(x.mT if x.ndim == 3 else x for x in operands))[0].mT

    operands = [x[:, :steps].contiguous() if x.ndim > 2 else x for x in case.operands]
    return Case(operands, functools.partial(backward, **options), forward)


def cases() -> dict[str, Case]:
    return {
        "7x7 stem": conv("conv2d", (8, 3, 224, 224), (64, 3, 7, 7), stride=2, padding=3),
        "3x3 of 64": conv("conv2d", (8, 64, 56, 56), (64, 64, 3, 3), padding=1),
        "3x3 of 512": conv("conv2d", (8, 512, 7, 7), (512, 512, 3, 3), padding=1),
        "1x1": conv("conv2d", (8, 256, 56, 56), (64, 256, 1, 1)),
        "depthwise": conv("conv2d", (8, 144, 56, 56), (144, 1, 3, 3), padding=1, groups=144),
        "transposed": conv(
            "conv_transpose2d", (8, 256, 16, 16), (256, 128, 4, 4), stride=2, padding=1
        ),
        "causal_conv1d": causal_conv(),
        # Short sequences, since the peer takes seconds and gigabytes for long ones.
        "selective_scan": scan(
            scans.mamba(), 128, stoker.ops.selective_scan_backward, softplus=True
        ),
        "ssd_scan": scan(
            scans.mamba2(), 512, stoker.ops.ssd_scan_backward, chunk_size=scans.CHUNK_SIZE
        ),
    }


def autograd(
    case: Case, operands: Sequence[torch.Tensor], g: torch.Tensor
) -> Callable[[], Sequence[torch.Tensor]]:
    leaves = [operand.to(g, copy=True).requires_grad_() for operand in operands]
    with torch.enable_grad():
        y = case.peer(*leaves)
    return functools.partial(torch.autograd.grad, y, leaves, g, retain_graph=True)


def compare(case: Case, dtype: str, device: str) -> dict[str, float]:
    torch_dtype, tolerance = scans.DTYPES[dtype]
    peer_device = "cpu" if device == "cpu" else "cuda"
    operands = [operand.to(torch_dtype) for operand in case.operands]
    g = torch.randn(case.peer(*case.operands).shape).to(torch_dtype)
    own = [stoker.tensor(operand, device=device) for operand in [g, *operands]]
    results = case.ours(*own)
    # In f32, since the peer rounds to halves between its steps.
    for result, expected in zip(results, autograd(case, operands, g.float())(), strict=True):
        check(result, expected, tolerance)

    theirs = autograd(case, operands, g.to(peer_device))
    contenders = {
        "peer": peer(theirs, [[]], peer_device),
        "ours": ours(functools.partial(case.ours, out=results), [own], device),
    }
    return race(contenders, turns=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", default="", help="only those whose names hold this")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", nargs="+", default=list(scans.DTYPES), choices=scans.DTYPES)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    prepare_process(options.threads)
    torch.manual_seed(0)
    for name, case in cases().items():
        for dtype in options.dtype if options.case in name else []:
            seconds = compare(case, dtype, options.device)
            figures.note_seconds(f"{name}, {dtype}", seconds["ours"], seconds["peer"], "PyTorch")
            own, theirs = seconds["ours"] * 1e3, seconds["peer"] * 1e3
            print(f"{name} {dtype}: {own:.3f} ms, PyTorch {theirs:.3f} ms ({theirs / own:.1f}x)")


if __name__ == "__main__":
    main()
