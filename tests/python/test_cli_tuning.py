import json

import pytest

import checkpoints

PRODUCT = ["matmul_quant", "f32:8x64", "q4_0:128x64:packed", "--device=cpu"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("STOKER_PROFILE", raising=False)
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    checkpoints.save(folder, intermediate_size=64)
    letters = {chr(ord("a") + token): token for token in range(checkpoints.VOCABULARY)}
    tokenizer = {"model": {"type": "BPE", "vocab": letters, "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def tune(command, model, *more):
    words = ["--device=cpu", "--dtype=q4_0", "--prompt=8,3", "--seconds=0"]
    return command.json("tune", model, *words, *more)


def test_explain_gives_each_row_and_the_winner(command):
    report = command.json("explain", *PRODUCT)
    assert report["flops"] == 2 * 8 * 64 * 128
    assert report["winner"] == {"kernel": "packed_int8", "tiling": "0x0x0", "from_profile": False}
    rows = {row["kernel"]: row for row in report["rows"]}
    assert rows["int8"]["declined"] == "it takes no packed weight"
    assert rows["packed_int8"]["estimated_seconds"] < rows["packed_gemm"]["estimated_seconds"]

    text = command("explain", *PRODUCT, "--precision=strict").stdout
    assert "less precise" in text
    assert text.endswith("The cost model chooses packed_gemm.\n")


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("sum f32:4x5x6 dims=0,2 keepdim=true", "-> y f32 [1, 5, 1]"),
        ("rms_norm bf16:2x8 weight=f32:8 eps=0.5", "weight f32 [8]) -> y bf16 [2, 8]; eps=0.5"),
        ("matmul f16:3x2x8 f16:3x8x4:transposed", "b f16 [3, 8, 4] by [32, 1, 8]"),
        ("matmul_quant f32:1x256 q4_k:2x256", "u8 [2, 144]) -> y f32 [1, 2]; format=q4_k"),
        ("attention f32:1x1x1x8 f32:1x1x9x8 f32:1x1x9x8 kv_len=i32:1", "kv_len i32 [1]"),
        ("attention f32:1x1x1x8 f32:1x1x9x8 f32:1x1x9x8 kv_len=5", "kv_len=5"),
        ("neg f32:", "f32 []"),
    ],
)
def test_explain_reads_inputs_and_options(command, words, call):
    assert call in command.json("explain", *words.split(), "--device=cpu")["call"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("explain frobnicate f32:4", "frobnicate"),
        ("explain add f32:4", "missing"),
        ("explain add f32:4 f32:5", "broadcast"),
        ("explain add f32:4 4x4", "DTYPE:SHAPE"),
        ("explain add f32:4 f33:4", "f33"),
        ("explain add f32:4 f32:4:sideways", "sideways"),
        ("explain add f32:4x4 f32:4x4:packed", "packed"),
        ("explain add f32:4 f32:-4", "-4"),
        ("explain softmax f32:4 x=f32:4", "twice"),
        ("explain softmax f32:4 dim=last", "dim=last"),
        ("explain softmax f32:4 colour=red", "colour"),
        ("explain matmul_quant f32:1x33 q4_0:2x33", "multiple of 32"),
        ("tune model --op matmul", "--op"),
        ("tune model --prompt 0", "from 1"),
        ("tune --prompt 8", "MODEL"),
        ("tune --dtype q4_0", "without a model"),
        ("tune --batch-invariant", "no profile"),
    ],
)
def test_wrong_usage(command, words, cause):
    assert cause in command(*words.split(), "--device=cpu", status=2).stderr


def test_a_tuned_model_gives_the_same_text(command, model, cache):
    words = ["run", model, "abc", "--device=cpu", "--dtype=f32", "--max-tokens=5"]
    untuned = command.json(*words)["tokens"]
    report = command.json("tune", model, "--device=cpu", "--prompt=3", "--seconds=0")
    assert report["profile"] == str(cache / "profile.tsv")
    assert {call["call"].split("(")[0] for call in report["calls"]} >= {"matmul", "attention"}
    assert command.json(*words)["tokens"] == untuned


def test_a_profile_can_be_pinned_or_turned_off(command, model, tmp_path, monkeypatch):
    shipped = tmp_path / "shipped.tsv"
    calls = tune(command, model, "--out", shipped)["calls"]
    assert not command.json("explain", *PRODUCT)["winner"]["from_profile"]

    monkeypatch.setenv("STOKER_PROFILE", str(shipped))
    explained = command.json("explain", *PRODUCT)
    (tuned,) = (call["tuned"] for call in calls if call["call"] == explained["call"])
    del tuned["seconds"]
    assert explained["winner"] == tuned | {"from_profile": True}

    monkeypatch.setenv("STOKER_PROFILE", str(tmp_path / "absent.tsv"))
    assert "absent.tsv" in command("explain", *PRODUCT, status=1).stderr

    monkeypatch.delenv("STOKER_PROFILE")
    tune(command, model)
    assert command.json("explain", *PRODUCT)["winner"]["from_profile"]
    monkeypatch.setenv("STOKER_PROFILE", "")
    assert not command.json("explain", *PRODUCT)["winner"]["from_profile"]


def test_a_damaged_cache_only_costs_time(command, model, cache):
    cache.mkdir()
    (cache / "profile.tsv").write_bytes(b"\0" * 99)
    assert "running untuned" in command("explain", *PRODUCT).stderr
    tune(command, model)
    assert not command("explain", *PRODUCT).stderr


def test_tune_without_a_model_sweeps_the_benchmarks(command):
    report = command.json("tune", "--op=softmax", "--dtype=f32", "--device=cpu", "--seconds=0")
    assert report["calls"]
    for call in report["calls"]:
        assert call["call"].startswith("softmax(x f32 ")
        assert 0 < call["tuned"]["seconds"] <= call["untuned"]["seconds"]


def test_a_trace_has_each_kernel_with_its_share(command, model, tmp_path):
    path = tmp_path / "trace.json"
    words = ["run", model, "abc", "--device=cpu", "--max-tokens=3"]
    assert command.json(*words, "--trace", path)["tokens"] == command.json(*words)["tokens"]
    events = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    assert sum(event["name"] == "attention" for event in events) == 2 * 3
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
    for arguments in (event["args"] for event in events):
        shares = arguments["memory_share"], arguments["compute_share"]
        assert arguments["ceiling_share"] == max(shares)

    assert "nowhere" in command(*words, "--trace", tmp_path / "nowhere" / "t", status=1).stderr
