#!/usr/bin/env python3
"""Time Stoker and llama.cpp side by side on the same GGUF files.

The two take turns, so that a machine whose speed drifts treats both alike. Each warms up, uses the
same threads and a 16-bit cache, and is reported by the median of all its repetitions.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import figures
import llama_cpp
import random_model

BUILD = Path(__file__).resolve().parent.parent / "build"


@dataclass
class Samples:
    """What one engine did with one model, in tokens/s and bytes."""

    prefill: list[float] = field(default_factory=list)
    decode: list[float] = field(default_factory=list)
    peak_host_bytes: int = 0

    def run(self, command: list[str]) -> Any:
        """Gives what `command` prints as JSON, and notes the memory that it took."""
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, shlex.join(command))
        self.peak_host_bytes = max(self.peak_host_bytes, usage.ru_maxrss * 1024)
        return json.loads(output)

    def summary(self) -> dict[str, Any]:
        return {
            "prefill_tokens_per_s": statistics.median(self.prefill),
            "decode_tokens_per_s": statistics.median(self.decode),
            "peak_host_bytes": self.peak_host_bytes,
            "prefill_samples": self.prefill,
            "decode_samples": self.decode,
        }


def time_stoker(model: Path, options: argparse.Namespace, samples: Samples) -> Any:
    command = [options.stoker, "bench", "model", str(model), "--json"]
    for name in ("device", "threads", "prompt", "generate", "repetitions"):
        command += [f"--{name}", str(getattr(options, name))]
    report = samples.run(command)
    samples.prefill += report["prefill_samples"]
    samples.decode += report["decode_samples"]
    return report


def time_llama_cpp(model: Path, options: argparse.Namespace, samples: Samples) -> None:
    flags = {
        "--model": model,
        "--threads": options.threads,
        "--n-prompt": options.prompt,
        "--n-gen": options.generate,
        "--repetitions": options.repetitions,
        "--n-gpu-layers": 0 if options.device == "cpu" else 999,
        "--flash-attn": 1,
        "--output": "json",
    }
    command = [options.llama_bench, *(str(word) for flag in flags.items() for word in flag)]
    prefill, decode = samples.run(command)
    samples.prefill += prefill["samples_ts"]
    samples.decode += decode["samples_ts"]


def compare(model: Path, options: argparse.Namespace) -> dict[str, Any]:
    our_samples, peer_samples = Samples(), Samples()
    for turn in range(options.rounds):
        print(f"{model.name}: round {turn + 1} of {options.rounds}", file=sys.stderr)
        report = time_stoker(model, options, our_samples)
        time_llama_cpp(model, options, peer_samples)
    ours, peer = our_samples.summary(), peer_samples.summary()
    tests = {"prefill": f"pp{options.prompt}", "decode": f"tg{options.generate}"}
    for phase, test in tests.items():
        rate = f"{phase}_tokens_per_s"
        figures.note(f"{model.stem}, {test}", "tokens/s", ours[rate], peer[rate], "llama.cpp")
    return {
        "model": model.stem,
        **{key: report[key] for key in ("device", "description", "weight_bytes", "cache_bytes")},
        "threads": options.threads,
        "stoker": ours,
        "llama_cpp": peer,
        "prefill_ratio": ours["prefill_tokens_per_s"] / peer["prefill_tokens_per_s"],
        "decode_ratio": ours["decode_tokens_per_s"] / peer["decode_tokens_per_s"],
    }


def print_table(results: list[dict[str, Any]], options: argparse.Namespace) -> None:
    def pair(result: dict[str, Any], key: str, unit: float = 1, digits: int = 1) -> str:
        values = (result[engine][key] / unit for engine in ("stoker", "llama_cpp"))
        return " / ".join(f"{value:,.{digits}f}" for value in values)

    tests = [f"pp{options.prompt}", "ratio", f"tg{options.generate}", "ratio"]
    rows = [["model", *tests, "peak host MB", "weights + cache MB"]]
    rows += [
        [
            result["model"],
            pair(result, "prefill_tokens_per_s", digits=0),
            f"{result['prefill_ratio']:.2f}x",
            pair(result, "decode_tokens_per_s"),
            f"{result['decode_ratio']:.2f}x",
            pair(result, "peak_host_bytes", unit=1e6, digits=0),
            f"{result['weight_bytes'] / 1e6:,.0f} + {result['cache_bytes'] / 1e6:,.0f}",
        ]
        for result in results
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    print(f"Stoker / llama.cpp, tokens/s, on {results[0]['description']}\n")
    for row in rows:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def find_model(name: str) -> Path:
    """A file, or a name such as 1b-q4_0, for which random weights are written once."""
    if Path(name).is_file():
        return Path(name)
    shape, _, dtype = name.partition("-")
    if shape not in random_model.SHAPES or dtype not in random_model.ENCODINGS:
        raise ValueError(f"{name} is neither a file nor a name such as 1b-q4_0")
    path = BUILD / "models" / f"{name}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # In a process of its own: a child's peak memory starts from this process's.
        partial = path.with_suffix(".partial")
        subprocess.run([sys.executable, random_model.__file__, shape, dtype, partial], check=True)
        partial.rename(path)
    return path


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="`./dev bench --all` runs every benchmark; it has a --help of its own.",
    )
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="a GGUF file, or a name such as 1b-q4_0")
    add("--device", choices=llama_cpp.BACKEND_SETTINGS, default="cpu")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    add("--prompt", type=positive, default=512, help="tokens in the prompt")
    add("--generate", type=positive, default=128, help="tokens to decode")
    add("--rounds", type=positive, default=3, help="turns that each engine gets")
    add("--repetitions", type=positive, default=2, help="timings in each turn")
    add("--stoker", default="stoker", metavar="PATH", help="by default from the PATH")
    add("--llama-bench", metavar="PATH", help="by default built for this machine, under build/")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    try:
        models = [find_model(name) for name in options.models]
        if not options.llama_bench:
            options.llama_bench = str(llama_cpp.build_program("llama-bench", options.device))
        results = [compare(model, options) for model in models]
        print_table(results, options)
        if options.json:
            options.json.write_text(json.dumps(results, indent=2) + "\n")
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare.py: {error}")


if __name__ == "__main__":
    main()
