#!/usr/bin/env python3
"""Time the general operators against PyTorch, from Python, as allocating calls.

On a GPU the peer is the faster of eager PyTorch and torch.compile. Every result is checked.
"""

import argparse
import json
import math
import multiprocessing
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

import figures
import stoker
from operator_cases import CASES, IN_MEAN, Case, eight_steps
from operator_data import DTYPES, Operands
from side_by_side import Contender, check, ours, peer, prepare_process, race

SMALL = (64, 1024)
TOLERANCES = {"f32": 2e-5, "bf16": 1.2e-2}
CHECKED_ROWS = 64
RATIO_CAP = 3


@dataclass
class Result:
    name: str
    dtype: str
    large: bool
    bytes_moved: int
    seconds: dict[str, float]  # Of each device, of "eager" and "compiled", and of "ceiling".

    def __str__(self) -> str:
        return f"{self.name}, {self.dtype}, {'large' if self.large else 'small'}"

    def ratio(self, device: str) -> float:
        best = min(self.seconds[name] for name in ("eager", "compiled") if name in self.seconds)
        return best / self.seconds[device]

    def rate(self, name: str) -> float:
        return self.bytes_moved / self.seconds[name]


def large_shape(device: str) -> tuple[int, int]:
    return (4096, 4096) if device == "cpu" else (16384, 4096)


def check_case(case: Case, dtype: str, sets: dict[str, list[list[Any]]]) -> None:
    """On the first and last rows, against PyTorch in f32."""
    exact = [
        x.float() if x.is_floating_point() and case.name != "cast" else x for x in sets["torch"][0]
    ]
    expected = case.peer(*exact)
    for device in sets.keys() - {"torch"}:
        result = case.ours(*sets[device][0])
        actual = result[0] if isinstance(result, tuple) else result
        tolerance = TOLERANCES.get(actual.dtype, 0)
        if not actual.shape:  # The mean of many is far smaller than its terms.
            check(actual, expected, max(tolerance, 1e-3))
            continue
        rows = actual.shape[0]
        for first, end in ((0, min(rows, CHECKED_ROWS)), (max(0, rows - CHECKED_ROWS), rows)):
            check(actual.slice(0, first, end), expected[first:end], tolerance)


def compile_alone(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch.compile keeps kernels by code object, and goes back to eager after eight for one."""

    def call(*operands: Any) -> Any:
        return function(*operands)

    call.__code__ = call.__code__.replace()
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    return torch.compile(call, dynamic=False)


class Trial:
    """A case with one dtype and size. It is compiled and checked as it is made."""

    def __init__(self, case: Case, dtype: str, large: bool, devices: list[str], data: Operands):
        self._case, self._dtype, self._large = case, dtype, large
        self._turns = 11 if devices[0] == "cpu" else 3
        sets = data.sets(case.operands, large_shape(devices[0]) if large else SMALL, dtype)
        check_case(case, dtype, sets)
        self._contenders: dict[str, Contender] = {
            device: ours(case.ours, sets[device], device) for device in devices
        }
        self._contenders["eager"] = peer(case.peer, sets["torch"], devices[0])
        if devices[0] != "cpu":
            compiled = compile_alone(case.peer)
            compiled(*sets["torch"][0])
            self._contenders["compiled"] = peer(compiled, sets["torch"], devices[0])
        if large and devices[0] == "cpu":
            # A shared CPU's bandwidth drifts, so its ceiling takes turns with each case.
            copied = data.sets("x", large_shape("cpu"), "f32")["cpu"]
            self._contenders["ceiling"] = ours(stoker.ops.copy, copied, "cpu")
        inputs = sets["torch"][0]
        read = case.bytes_read(*inputs) if case.bytes_read else sum(x.nbytes for x in inputs)
        self._bytes = read + case.peer(*inputs).nbytes

    def time(self) -> Result:
        seconds = race(self._contenders, self._turns)
        return Result(self._case.name, self._dtype, self._large, self._bytes, seconds)


def work(options: argparse.Namespace, number: int, ready: Any, turn: Any, results: Any) -> None:
    """One of several processes, which compile at once and then time one at a time."""
    try:
        torch.set_grad_enabled(False)
        data = Operands(options.devices, large_shape(options.devices[0]))
        wanted = [
            (case, dtype, large)
            for dtype in options.dtypes
            for case in CASES
            for large in (True, False)
            if case.name == "copy" or any(word in case.name for word in options.only)
        ]
        share = -(-len(wanted) // options.jobs)
        trials = [Trial(*each, options.devices, data) for each in wanted[number * share :][:share]]
        ready.wait()
        with turn:
            timed = [trial.time() for trial in trials]
        ready.wait()  # A process that ends frees its memory, which would disturb the others.
        results.put(timed)
    except BaseException:
        ready.abort()
        results.put(None)
        raise


def time_cases(options: argparse.Namespace) -> list[Result]:
    context = multiprocessing.get_context("spawn")
    shared = (context.Barrier(options.jobs), context.Lock(), context.SimpleQueue())
    workers = [
        context.Process(target=work, args=(options, number, *shared))
        for number in range(options.jobs)
    ]
    for worker in workers:
        worker.start()
    parts = [shared[-1].get() for _ in workers]
    for worker in workers:
        worker.join()
    if None in parts:
        sys.exit("a case failed")
    order = [case.name for case in CASES]
    results = [result for part in parts for result in part]
    return sorted(results, key=lambda r: (order.index(r.name), not r.large, r.dtype == "bf16"))


def time_chains(device: str) -> Iterator[str]:
    """Eight cheap operators as one formula, and as a plan, against one of them."""
    formula = stoker.fuse(eight_steps)
    for dtype in DTYPES:
        block = stoker.tensor(torch.randn(1024, 4096), dtype=dtype, device=device)
        copies = (4 * large_shape(device)[0] // 1024, 1024, 4096)
        x = stoker.ops.copy(block.broadcast_to(copies))
        plans = {
            name: stoker.capture(device, lambda f=function, x=x: f(x))  # type: ignore[misc]
            for name, function in {
                "one": stoker.ops.relu,
                "formula": formula,
                "calls": eight_steps,
            }.items()
        }
        seconds = race({name: ours(plan.run, [[]], device) for name, plan in plans.items()})
        yield (
            f"{device}, {dtype}: eight operators take {seconds['formula'] / seconds['one']:.2f} "
            f"times one as a formula, and {seconds['calls'] / seconds['one']:.2f} as a plan's calls"
        )


def time_tiny_add(device: str) -> str:
    x = torch.randn(16, device="cpu" if device == "cpu" else "cuda")
    own = stoker.tensor(x, device=device)
    seconds = race(
        {
            "ours": ours(stoker.ops.add, [[own, own]], device),
            "peer": peer(torch.add, [[x, x]], device),
        },
        turns=21,
    )
    return (
        f"{device}: a 16-element add takes {seconds['ours'] * 1e9:.0f} ns, "
        f"{seconds['ours'] / seconds['peer']:.2f} of PyTorch's {seconds['peer'] * 1e9:.0f}"
    )


def geometric_mean(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(min(ratio, RATIO_CAP) for ratio in ratios)


def report(results: list[Result], devices: list[str]) -> Iterator[str]:
    main, *others = devices
    names = [name for name in (*devices, "eager", "compiled") if name in results[0].seconds]
    copy = next(r for r in results if r.name == "copy" and r.large)
    ceiling = max(copy.rate(name) for name in names)

    def share(r: Result) -> float:
        if "ceiling" not in r.seconds:
            return r.rate(main) / ceiling
        return r.rate(main) * r.seconds["ceiling"] / (8 * math.prod(large_shape(main)))

    yield f"{'case':40}" + "".join(f"{name:>10}" for name in names) + "  ratio  of copy"
    for r in results:
        times = "".join(f"{r.seconds[name] * 1e6:10.1f}" for name in names)
        yield f"{r!s:40}{times}{r.ratio(main):7.2f}" + (f"{share(r):9.0%}" if r.large else "")
    yield f"\nTimes are in microseconds. The fastest copy moves {ceiling / 1e9:.0f} GB/s."

    listed = [r for r in results if r.name in IN_MEAN] or results
    for r in listed:
        own = r.seconds[main]
        figures.note_seconds(str(r).replace(",", ":", 1), own, own * r.ratio(main), "PyTorch")
    mean = geometric_mean(r.ratio(main) for r in listed)
    yield f"{main}: {mean:.2f} times PyTorch, as the geometric mean of {len(listed)} cases"
    worst = min((r for r in results if not r.large or share(r) < 0.9), key=lambda r: r.ratio(main))
    yield f"{main}: at worst {worst.ratio(main):.2f} times PyTorch, in {worst}"
    large = [r for r in listed if r.large]
    least = min(large, key=share)
    mean = geometric_mean(map(share, large))
    yield f"{main}: its large cases reach {mean:.0%} of copy, and {share(least):.0%} in {least}"
    for device in others:
        mean = geometric_mean(r.seconds[main] / r.seconds[device] for r in listed)
        yield f"{device}: {mean:.2f} times {main}, as the same mean"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--devices", nargs="+", default=["cpu"], help="cpu, or cuda and then vulkan"
    )
    parser.add_argument("--threads", type=int, help="the cores that both libraries get")
    parser.add_argument("--dtypes", nargs="+", default=list(DTYPES), choices=list(DTYPES))
    parser.add_argument(
        "--only", nargs="+", default=[""], help="cases whose names hold these words"
    )
    parser.add_argument("--jobs", type=int, default=1, help="processes that share the compiling")
    parser.add_argument("--json", type=Path, help="where to save every case's times")
    options = parser.parse_args()
    prepare_process(options.threads)

    results = time_cases(options)
    if options.json:
        options.json.write_text(json.dumps([asdict(result) for result in results], indent=1))
    print(*report(results, options.devices), sep="\n")
    if options.only == [""]:
        for device in options.devices:
            print(*time_chains(device), time_tiny_add(device), sep="\n")


if __name__ == "__main__":
    main()
