"""A model's perplexity in each format, by Stoker and by llama.cpp on the same file.

Each file is written by `stoker quantize`. As llama-perplexity does, the text is cut into chunks, of
which the second halves are scored.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import llama_cpp
import stoker

FORMATS = "f16 q8_0 q6_k q5_1 q5_k q5_0 q4_1 q4_k q4_0 iq4_nl iq4_xs mxfp4 q3_k q2_k"
CHUNK = 512
TOLERANCE = 0.01


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr}")
    return result


def ours(path: Path, text: Path, device: str, contract: stoker.Contract) -> float:
    model = stoker.Model(path, device=device, contract=contract, context=CHUNK)
    tokens = model.encode(text.read_text().removesuffix("\n"))
    begin = model.encode("")
    losses = []
    for first in range(0, len(tokens) - CHUNK + 1, CHUNK):
        chunk = begin + tokens[first + len(begin) : first + CHUNK]
        logits = model.logits(chunk).to("cpu").numpy()[CHUNK // 2 : -1]
        shifted = logits - logits.max(axis=1, keepdims=True)
        chosen = shifted[np.arange(len(shifted)), chunk[CHUNK // 2 + 1 :]]
        losses.append(np.log(np.exp(shifted).sum(axis=1)) - chosen)
    return float(np.exp(np.mean(losses, dtype=np.float64)))


def peer(program: Path, path: Path, text: Path) -> float:
    sizes = ["-c", str(CHUNK), "-b", str(CHUNK)]
    result = run(program, "-m", path, "-f", text, *sizes, "--no-escape", "--no-warmup")
    found = re.search(r"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)
    if not found:
        raise SystemExit(f"{program} gave no perplexity:\n{result.stderr}")
    return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS.split())
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "LICENSE")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="standard", choices=["standard", "strict"])
    parser.add_argument("--batch-invariant", action="store_true")
    parser.add_argument("--llama-perplexity", type=Path, help="else it is built from source")
    flags = parser.parse_args()
    program = flags.llama_perplexity or llama_cpp.build_program("llama-perplexity", "cpu")
    contract = stoker.Contract(precision=flags.precision, batch_invariant=flags.batch_invariant)

    print("| format | MB | Stoker | llama.cpp | difference |\n|---|---|---|---|---|")
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        for name in flags.formats:
            report = run("stoker", "quantize", flags.model, path, "--format", name, "--json")
            size = json.loads(report.stdout)["bytes"] / 1e6
            theirs = peer(program, path, flags.text)
            own = ours(path, flags.text, flags.device, contract)
            gap = own / theirs - 1
            worst = max(worst, abs(gap))
            print(f"| {name} | {size:.0f} | {own:.3f} | {theirs:.3f} | {gap:+.2%} |", flush=True)
    if worst > TOLERANCE:
        raise SystemExit(f"the engines differ by {worst:.2%}")


if __name__ == "__main__":
    main()
