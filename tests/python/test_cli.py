import re
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

import stoker

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
BENCH = Path(__file__).parents[2] / "bench"


@pytest.fixture(scope="module")
def random_gguf(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "135m.gguf"
    subprocess.run([sys.executable, BENCH / "random_model.py", "135m", "q4_0", path], check=True)
    return path


@pytest.mark.parametrize(
    "words", ["run", "devices", "ops", "explain", "tune", "verify", "bench ops", "bench model"]
)
def test_help(command, words):
    assert "--json" in command(*words.split(), "--help").stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "subcommand"),
        ("bench", "subcommand"),
        ("walk", "walk"),
        ("devices --colour", "--colour"),
        ("run model", "PROMPT"),
        ("run model hello --dtype q3", "q3"),
        ("run model hello --kv-dtype half", "half"),
        ("run model hello --precision sloppy", "sloppy"),
        ("run model hello --temperature nan", "--temperature"),
        ("run model hello --top-p 1.5", "--top-p"),
        ("run model hello --seed -1", "--seed"),
        ("run model hello --max-tokens 99999999999999999999", "--max-tokens"),
        ("run model hello --device abacus", "abacus"),
        ("ops frobnicate", "frobnicate"),
        ("ops --device abacus", "abacus"),
        ("verify add --threads -2", "--threads"),
        ("bench ops softmax --dtype bool", "no benchmark"),
        ("bench model model --prompt 0 --generate 0", "nothing to time"),
        ("bench model model --sequences 2 --prompt 0", "--prompt"),
        ("bench model model --sequences 65", "--sequences"),
    ],
)
def test_wrong_usage_exits_with_2(command, words, cause):
    result = command(*words.split(), status=2)
    assert cause in result.stderr
    assert not result.stdout


def test_failures_exit_with_1(command, tmp_path, random_gguf):
    damaged = tmp_path / "damaged.gguf"
    damaged.write_bytes(b"GGUF\x03")
    assert "damaged.gguf" in command("run", damaged, "hello", status=1).stderr
    assert "cuda" in command("verify", "--device", "cuda:99", status=1).stderr.lower()
    too_long = command("bench", "model", random_gguf, "--prompt=9", "--context=8", status=1)
    assert "context" in too_long.stderr


def test_devices(command):
    listed = command.json("devices")
    assert {entry["backend"] for entry in listed} == {"cpu", "cuda", "vulkan"}
    assert [entry["name"] for entry in listed if entry["available"]] == stoker.devices()
    text = command("devices").stdout
    for entry in listed:
        assert (entry["description"] if entry["available"] else entry["why_absent"]) in text


def test_ops_lists_absent_devices_too(command):
    rows = command.json("ops")
    assert {row["backend"] for row in rows} == {"cpu", "cuda", "vulkan"}
    assert all(row.keys() >= {"op", "kernel", "dtypes", "strided", "guarantee"} for row in rows)
    chosen = [row for row in rows if (row["op"], row["backend"]) == ("softmax", "cuda")]
    assert command.json("ops", "softmax", "--device", "cuda") == chosen
    assert re.search(r"^softmax +cuda .* bf16", command("ops").stdout, re.MULTILINE)
    assert "bf16 -> bf16" in command("ops", "softmax").stdout


def test_verify(command, device):
    rows = len(command.json("ops", "softmax", "--device", device))
    report = command.json("verify", "softmax", "--device", device)
    assert (report["passed"], report["failed"], len(report["rows"])) == (rows, 0, rows)
    assert all(row["calls"] > 0 and row["share_of_bound"] <= 1 for row in report["rows"])
    text = command("verify", "softmax", "--device", device).stdout
    assert text.endswith(f"{rows} passed, 0 failed, 0 skipped\n")


def test_bench_ops_reports_shares_of_its_ceilings(command, device):
    report = command.json("bench", "ops", "rms_norm", "--dtype", "f32", "--device", device)
    assert report["cases"]
    for case in report["cases"]:
        rate = case["bytes"] / case["seconds"]
        assert case["memory_share"] == pytest.approx(rate / report["ceilings"]["bytes_per_s"])


def test_bench_model(command, device, random_gguf):
    words = ["bench", "model", random_gguf, "--device", device, "--prompt=16", "--repetitions=3"]
    report = command.json(*words, "--generate=4")
    for test in ("prefill", "decode"):
        assert len(report[f"{test}_samples"]) == 3
        assert report[f"{test}_tokens_per_s"] == statistics.median(report[f"{test}_samples"])
    assert (report["dtype"], report["kv_dtype"]) == ("q4_0", "f16")
    assert report["weight_bytes"] == pytest.approx(random_gguf.stat().st_size, rel=0.15)

    text = command(*words, "--generate=0").stdout
    assert "pp16" in text
    assert "tg0" not in text

    together = command.json(*words, "--generate=2", "--sequences=2")
    assert together["sequences"] == 2
    assert len(together["decode_samples"]) == 3
    assert min(together["decode_samples"]) > 0


def test_run_streams_an_answer_and_ends_with_its_speed(command, device):
    result = command("run", CHAT_MODEL, QUESTION, "--device", device, "--max-tokens=16")
    assert "Paris" in result.stdout
    assert device in result.stderr
    assert result.stderr.endswith("tokens/s\n")


def test_run_raw_skips_the_chat_format(command):
    options = ["--raw", "--max-tokens=6", "--device=cpu", "--threads=1", "--dtype=q8_0"]
    report = command.json("run", CHAT_MODEL, "One, two, three,", *options)
    model = stoker.Model(CHAT_MODEL, dtype="q8_0")
    assert report["prompt_tokens"] == len(model.encode("One, two, three,"))
    assert report["text"] == model.decode(report["tokens"])
    assert report["text"].startswith(" four")
    assert (report["stop"], report["threads"], report["dtype"]) == ("max_tokens", 1, "q8_0")


def test_run_draws_by_its_seed(command):
    def draw(seed):
        options = ["--temperature=1.5", "--top-k=100", "--top-p=0.99", "--max-tokens=12"]
        return command.json("run", CHAT_MODEL, "Tell a story.", *options, "--seed", seed)["tokens"]

    assert draw(1) == draw(1) != draw(2)
