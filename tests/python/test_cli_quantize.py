"""`stoker quantize`, whose files are read back by Stoker and by the gguf package."""

import json
import resource
import signal
import subprocess

import numpy as np
import pytest

import checkpoints
import gguf_files
import stoker
from checkpoints import VARIANTS, logits, random_ids
from tokenizer_styles import STYLES, assert_same_tokens

IDS = random_ids(45)
BEYOND_GGUF = {"qwen2-window": "a window on only some", "gpt2-options": "another activation"}


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf_files.gguf.GGUFReader(path).tensors}


def save_with_tokenizer(folder, style):
    tokenizer = STYLES[style]()
    checkpoints.save(folder, vocab_size=tokenizer.get_vocab_size() + 3)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name not in BEYOND_GGUF])
def test_the_file_holds_what_the_usual_conversion_gives(tmp_path, command, variant):
    reference = checkpoints.save(tmp_path, variant)
    command("quantize", tmp_path, tmp_path / "ours.gguf", "--format", "f32")
    ours = tensors_of(tmp_path / "ours.gguf")
    usual = tensors_of(gguf_files.write(tmp_path / "usual.gguf", reference))
    assert ours.keys() == usual.keys()
    for name, tensor in usual.items():
        np.testing.assert_allclose(ours[name].data, tensor.data, rtol=1e-6, err_msg=name)
    actual = logits(stoker.Model(tmp_path / "ours.gguf"), IDS)
    np.testing.assert_allclose(actual, checkpoints.reference_logits(reference, IDS), atol=1e-4)


@pytest.mark.parametrize(
    ("variant", "name", "types"),
    [
        ("llama3", "q3_k", {"f32", "q3_k", "iq4_nl", "q6_k"}),
        ("qwen2", "q5_1", {"f32", "q5_1", "q6_k"}),
        ("gpt2", "q8_0", {"f32", "q8_0"}),
    ],
)
def test_the_file_is_the_model_as_loading_quantises_it(tmp_path, command, variant, name, types):
    sizes = {} if variant == "gpt2" else {"hidden_size": 256, "intermediate_size": 288}
    checkpoints.save(tmp_path, variant, **sizes)
    path, again = tmp_path / "model.gguf", tmp_path / "again.gguf"
    report = command.json("quantize", tmp_path, path, "--format", name)
    assert (report["bytes"], set(report["weight_bytes"])) == (path.stat().st_size, types)
    exact = {"contract": stoker.Contract(precision="strict"), "kv_dtype": "f32"}
    expected = logits(stoker.Model(tmp_path, dtype=name, **exact), IDS)
    np.testing.assert_allclose(logits(stoker.Model(path, **exact), IDS), expected, atol=1e-4)

    command("quantize", tmp_path, again, "--format", "f32")
    command("quantize", again, again, "--format", name)
    assert again.read_bytes() == path.read_bytes()


@pytest.mark.parametrize("style", ["gpt2", "smollm", "llama3", "qwen", "llama2"])
def test_the_tokenizer_and_the_chat_template_come_along(tmp_path, command, style):
    reference = save_with_tokenizer(tmp_path, style)
    template = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}"
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    command("quantize", tmp_path, tmp_path / "model.gguf", "--format", "q8_0")
    model = stoker.Model(tmp_path / "model.gguf")
    assert_same_tokens(model, reference)
    chat = [{"role": "user", "content": "Hi"}]
    assert model.encode_chat(chat) == stoker.Model(tmp_path).encode_chat(chat)


def test_what_gguf_cannot_hold_is_named(tmp_path, command):
    def refusal(name="q8_0", status=1):
        return command(
            "quantize", tmp_path, tmp_path / "out.gguf", "--format", name, status=status
        ).stderr

    for variant, cause in BEYOND_GGUF.items():
        checkpoints.save(tmp_path, variant)
        assert cause in refusal()
    save_with_tokenizer(tmp_path, "prefix_space")
    assert "pre_tokenizer" in refusal()
    save_with_tokenizer(tmp_path, "gpt2")
    checkpoints.edit_json(tmp_path / "tokenizer.json", normalizer={"type": "NFKC"})
    assert "tokens would change" in refusal()
    assert "llama.cpp runs no weights in q8_k" in refusal("q8_k")
    assert "unknown format 'q9'" in refusal("q9", status=2)
    assert not list(tmp_path.glob("out*"))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    checkpoints.save(tmp_path)
    path = tmp_path / "out.gguf"
    path.write_text("old")
    words = ["stoker", "quantize", tmp_path, path, "--format", "q8_0"]
    result = subprocess.run(
        words, capture_output=True, text=True, preexec_fn=limit_file_size, check=False
    )
    assert (result.returncode, path.read_text()) == (1, "old")
    assert "out.gguf: File too large" in result.stderr
    assert list(tmp_path.glob("out*")) == [path]
