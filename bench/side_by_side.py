"""What the benchmarks against PyTorch share: a fair process, and timing in turns."""

import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

import stoker

# Without these, PyTorch spends most of a large call on the CPU in page faults.
MALLOC_SETTINGS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
# Longer than either library's idle threads hold on to their cores.
SPIN_SECONDS = 0.012


def prepare_process(threads: int | None) -> None:
    """Gives both libraries the same cores. It may start the program again, so call it first."""
    if threads:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    if any(os.environ.get(name) != value for name, value in MALLOC_SETTINGS.items()):
        os.execve(sys.executable, sys.orig_argv, os.environ | MALLOC_SETTINGS)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_grad_enabled(False)


@dataclass
class Contender:
    """A function, and the sets of arguments that it goes round so that no cache is timed."""

    function: Callable[..., Any]
    arguments: Sequence[Sequence[Any]]
    wait: Callable[[], object]
    on_cpu: bool
    _next: int = 0

    def take_over(self) -> None:
        """Lets the last contender's threads stop spinning, and wakes this one's."""
        if self.on_cpu:
            time.sleep(SPIN_SECONDS)
            self.seconds_a_call(1)

    def seconds_a_call(self, calls: int) -> float:
        count = len(self.arguments)
        batch = [self.arguments[(self._next + i) % count] for i in range(calls)]
        self._next += calls
        function = self.function
        self.wait()
        start = time.perf_counter()
        for arguments in batch:
            function(*arguments)
        self.wait()
        return (time.perf_counter() - start) / calls


def ours(
    function: Callable[..., Any], arguments: Sequence[Sequence[Any]], device: str
) -> Contender:
    return Contender(function, arguments, lambda: stoker.synchronize(device), device == "cpu")


def peer(
    function: Callable[..., Any], arguments: Sequence[Sequence[Any]], device: str
) -> Contender:
    on_cpu = device == "cpu"
    wait = torch.cpu.synchronize if on_cpu else torch.cuda.synchronize
    return Contender(function, arguments, wait, on_cpu)


def race(
    contenders: Mapping[str, Contender], turns: int = 5, seconds_a_turn: float = 5e-3
) -> dict[str, float]:
    """Each one's median seconds a call. They take turns, since a machine's speed drifts."""
    calls = {}
    for name, contender in contenders.items():
        contender.seconds_a_call(1)  # Compiles kernels, and touches pages.
        estimate = contender.seconds_a_call(1)
        if estimate < seconds_a_turn / 16:  # Then the wait was most of it.
            estimate = contender.seconds_a_call(16)
        calls[name] = math.ceil(seconds_a_turn / estimate)
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(turns):
        for name, contender in contenders.items():
            contender.take_over()
            samples[name].append(contender.seconds_a_call(calls[name]))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def to_torch(tensor: stoker.Tensor) -> torch.Tensor:
    return from_dlpack(tensor.to("cpu"))


def check(actual: stoker.Tensor, expected: torch.Tensor, tolerance: float) -> None:
    """Holds what is timed to the peer's result, as a share of |value| + 2 RMS."""
    wanted = expected.cpu().double()
    spread = 2 * wanted[wanted.isfinite()].square().mean().sqrt().item()
    torch.testing.assert_close(
        to_torch(actual).double(), wanted, rtol=tolerance, atol=tolerance * spread
    )
