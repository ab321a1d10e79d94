#!/usr/bin/env python3
"""Time the scans beside transformers' PyTorch path, on 2,048 steps of the 130M models' shapes."""

import argparse
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from transformers.models.mamba.modeling_mamba import mamba_selective_scan
from transformers.models.mamba2.modeling_mamba2 import mamba2_chunk_scan

import figures
import stoker
from side_by_side import check, ours, peer, prepare_process, race

STEPS = 2048
CHANNELS = 1536
HEADS = 24
CHUNK_SIZE = 256
# The dtype, and a tolerance that allows for the peer's own rounding.
DTYPES = {"f32": (torch.float32, 2e-4), "bf16": (torch.bfloat16, 5e-2)}


@dataclass
class Case:
    """A scan's operands in Stoker's layout, and how each side takes them and gives y."""

    operands: list[torch.Tensor]
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    peer_is_channels_first: bool


def step_sizes(*shape: int) -> torch.Tensor:
    """Before softplus, around the 0.001 to 0.1 that the models start with."""
    return torch.randn(shape) - 4.5


def mamba() -> Case:
    x, dt = torch.randn(1, STEPS, CHANNELS), step_sizes(1, STEPS, CHANNELS)
    a = -torch.arange(1.0, 17).repeat(CHANNELS, 1)
    return Case(
        [x, dt, a, *torch.randn(2, 1, STEPS, 16)],
        functools.partial(stoker.ops.selective_scan, softplus=True),
        functools.partial(mamba_selective_scan, delta_softplus=True, return_last_state=True),
        peer_is_channels_first=True,
    )


def mamba2() -> Case:
    x, dt = torch.randn(1, STEPS, HEADS, CHANNELS // HEADS), F.softplus(step_sizes(1, STEPS, HEADS))
    return Case(
        [x, dt, -torch.arange(1.0, HEADS + 1), *torch.randn(2, 1, STEPS, 1, 128)],
        functools.partial(stoker.ops.ssd_scan, chunk_size=CHUNK_SIZE),
        functools.partial(mamba2_chunk_scan, chunk_size=CHUNK_SIZE, return_final_states=True),
        peer_is_channels_first=False,
    )


def compare(case: Case, dtype: str, devices: Sequence[str]) -> dict[str, float]:
    torch_dtype, tolerance = DTYPES[dtype]
    peer_device = "cpu" if devices[0] == "cpu" else "cuda"
    operands = [operand.to(torch_dtype) for operand in case.operands]
    theirs = [operand.to(peer_device) for operand in operands]
    theirs[2] = theirs[2].float()  # The models keep their rates in f32.
    if case.peer_is_channels_first:
        theirs = [x.mT.contiguous() if x.ndim == 3 else x for x in theirs]
    expected = case.peer(*theirs)[0]

    contenders = {"transformers": peer(case.peer, [theirs], peer_device)}
    for device in devices:
        own = [stoker.tensor(operand, device=device) for operand in operands]
        results = case.ours(*own)
        check(results[0], expected.mT if case.peer_is_channels_first else expected, tolerance)
        # With the same outputs each time, no call can overlap the one before.
        contenders[device] = ours(functools.partial(case.ours, out=results), [own], device)
    return race(contenders, turns=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", nargs="+", default=["cpu"], help="cpu, or some GPU backends")
    parser.add_argument("--dtype", nargs="+", default=list(DTYPES), choices=DTYPES)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    prepare_process(options.threads)
    torch.manual_seed(0)
    for name, case in {"selective_scan": mamba(), "ssd_scan": mamba2()}.items():
        for dtype in options.dtype:
            seconds = compare(case, dtype, options.device)
            theirs = seconds.pop("transformers")
            own = seconds[options.device[0]]
            figures.note_seconds(f"{name}, {dtype}", own, theirs, "transformers")
            times = [f"{d} {s * 1e6:,.1f} us ({theirs / s:.1f}x)" for d, s in seconds.items()]
            print(f"{name} {dtype}: transformers {theirs * 1e6:,.0f} us, {', '.join(times)}")


if __name__ == "__main__":
    main()
