#!/usr/bin/env python3
"""Rerun the benchmarks beside their peers, keep their figures, and redraw the plots.

Figures of other machines, devices and parts stay as they are. The plots go to the folder `plots`
beside the file of figures.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import figures
import plots
from compare import positive
from figures import Figure

BENCH = Path(__file__).resolve().parent
MODELS = {
    "cpu": ["1b-q4_0", "1b-q4_k", "1b-q8_0", "1b-bf16"],
    "cuda": ["8b-q4_k", "8b-q4_0", "1b-bf16"],
    "vulkan": ["8b-q4_k"],
}
# With this many cores, the CPU also takes the large model on all of them.
MANY_CORES = 8


@dataclass(frozen=True)
class Run:
    """A benchmark's command line, without Python and the threads."""

    words: list[str]
    threads: int | None = None


def model_runs(device: str, options: argparse.Namespace) -> Iterator[Run]:
    flags = ["--device", device, "--rounds", str(options.rounds)]
    flags += ["--repetitions", "1" if device == "cpu" else "5"]
    if device in options.llama_bench:
        flags += ["--llama-bench", options.llama_bench[device]]
    for model in options.models or MODELS[device]:
        yield Run(["compare.py", model, *flags])
    cores = len(os.sched_getaffinity(0))
    if device == "cpu" and cores >= MANY_CORES and not options.models:
        yield Run(["compare.py", "8b-q4_k", *flags], cores)


def scaling_runs(device: str, options: argparse.Namespace) -> Iterator[Run]:
    flags = [] if device == "cpu" else ["--context", "2048", "--repetitions", "2"]
    yield Run(["scaling.py", (options.models or MODELS[device])[0], "--device", device, *flags])


def operator_runs(device: str, _: argparse.Namespace) -> Iterator[Run]:
    jobs = 1 if device == "cpu" else len(os.sched_getaffinity(0))
    yield Run(["operators.py", "--devices", device, "--jobs", str(jobs)])


Runs = Callable[[str, argparse.Namespace], Iterator[Run]]


def script(*commands: str, devices: tuple[str, ...] = tuple(MODELS)) -> Runs:
    return lambda device, _: (
        Run([*command.split(), "--device", device]) for command in commands if device in devices
    )


PARTS: dict[str, Runs] = {
    "models": model_runs,
    "scaling": scaling_runs,
    "operators": operator_runs,
    "products": script("products.py matmul", "products.py conv2d"),
    "attention": script("attention.py"),
    "scans": script("scans.py"),
    "gradients": script("conv_scan_backward.py"),
    "training": script("training.py"),
    "transformers": script("torch_swap.py 135m", devices=("cpu", "cuda")),
}


def present_devices() -> dict[str, str]:
    """The description of each backend's first device that is not emulated."""
    listing = subprocess.run(["stoker", "devices", "--json"], stdout=subprocess.PIPE, check=True)
    return {
        device["backend"]: device["description"]
        for device in reversed(json.loads(listing.stdout))
        if device["available"] and not device["software"]
    }


def name_machine(device: str, description: str, threads: int) -> str:
    name = re.sub(r"\((R|TM)\)| CPU| Processor|( @|,| \().*", "", description)
    return f"{name}, " + {"cpu": f"{threads} threads", "cuda": "CUDA", "vulkan": "Vulkan"}[device]


def perform(part: str, words: list[str], machine: str, file: Path) -> bool:
    """Keeps the figures that the benchmark gives, also if it then fails."""
    print(f"\n==> {shlex.join(words)}", flush=True)
    with tempfile.NamedTemporaryFile("r") as notes:
        command = [sys.executable, str(BENCH / words[0]), *words[1:]]
        ended = subprocess.run(command, env=os.environ | {figures.NOTES: notes.name}, check=False)
        figures.update(file, [Figure(part, machine, *json.loads(line)) for line in notes])
    return ended.returncode == 0


def run_parts(options: argparse.Namespace) -> list[str]:
    """Gives the commands that failed."""
    present = present_devices()
    if absent := [device for device in options.devices or [] if device not in present]:
        raise ValueError(f"there is no {absent[0]} device; `stoker devices` says why")
    failed = []
    for part in options.parts:
        for device in options.devices or sorted(present):
            for run in PARTS[part](device, options):
                threads = run.threads or options.threads
                words = run.words + (["--threads", str(threads)] if device == "cpu" else [])
                machine = name_machine(device, present[device], threads)
                if not perform(part, words, machine, options.figures):
                    failed.append(shlex.join(words))
    return failed


def device_and_path(text: str) -> tuple[str, str]:
    device, _, path = text.partition("=")
    if device not in MODELS or not path:
        raise argparse.ArgumentTypeError(f"{text} is not like cuda=PATH")
    return device, path


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench --all", description=__doc__)
    add = parser.add_argument
    add(
        "--parts", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART", help="%(choices)s"
    )
    add("--devices", nargs="+", choices=MODELS, help="by default all that are present")
    add("--threads", type=positive, default=2, help="of the CPU; by default 2")
    add("--models", nargs="+", metavar="MODEL", help="names or files, in place of the usual ones")
    add("--rounds", type=positive, default=3, help="turns that each engine gets at a model")
    add(
        "--llama-bench",
        nargs="+",
        type=device_and_path,
        default=[],
        metavar="DEVICE=PATH",
        help="by default built for this machine",
    )
    add("--figures", type=Path, default=BENCH.parent / "docs" / "figures.csv", metavar="FILE")
    add(
        "--merge",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="run nothing: take in these files of figures, if any, and redraw",
    )
    options = parser.parse_args()
    options.llama_bench = dict(options.llama_bench)
    return options


def main() -> None:
    options = parse_options()
    try:
        # Even with nothing to merge, so that a file that cannot be kept is found before any run.
        merged = [figure for file in options.merge or [] for figure in figures.read(file)]
        figures.update(options.figures, merged)
        failed = run_parts(options) if options.merge is None else []
        plots.draw(figures.read(options.figures), options.figures.parent / "plots")
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"suite.py: {error}")
    if failed:
        sys.exit("\n  ".join(["suite.py: these failed:", *failed]))


if __name__ == "__main__":
    main()
