"""`stoker finetune` against PyTorch, and the data that it reads."""

import json
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file

import checkpoints
import stoker
from checkpoints import VARIANTS, random_ids, reference_logits
from finetuning import (
    END,
    LINES,
    ROUNDING,
    Job,
    execute,
    records,
    spell,
    tokens_of_records,
    train_in_pytorch,
)

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.mark.parametrize("variant", VARIANTS)
def test_losses_and_the_written_model_follow_pytorch(job, device, variant):
    reference = job.prepare(variant)
    settings = {"warmup": 3, "weight_decay": 0.5, "clip": 2}
    losses = job.run(device=device, no_shuffle=True, **settings)["losses"]
    expected = train_in_pytorch(reference, tokens_of_records(), **settings)
    np.testing.assert_allclose(losses, expected, atol=ROUNDING)

    out, ids = job.folder / "out", random_ids(30)
    written, notes = transformers.AutoModelForCausalLM.from_pretrained(
        out, output_loading_info=True
    )
    assert not any(notes.values())
    wanted = reference_logits(reference, ids)
    np.testing.assert_allclose(reference_logits(written, ids), wanted, atol=1e-3)
    np.testing.assert_allclose(checkpoints.logits(stoker.Model(out), ids), wanted, atol=1e-3)


@pytest.mark.parametrize("variant", ["llama3", "gpt2"])
@pytest.mark.parametrize("clip", [0, 0.25])
def test_the_first_moments_hold_pytorchs_clipped_gradients(job, variant, clip):
    """AdamW's steps hide a gradient's scale, so losses alone would not show a wrong one."""
    reference = job.prepare(variant)
    job.run(no_shuffle=True, steps=1, accumulate=3, clip=clip)
    train_in_pytorch(reference, tokens_of_records(), steps=1, batch=6, clip=clip)
    saved = load_file(job.folder / "out/checkpoint.stoker")
    for name, parameter in reference.named_parameters():
        moment = saved[f"first_moments/{name}"]
        np.testing.assert_allclose(10 * moment, parameter.grad, rtol=1e-3, atol=1e-6, err_msg=name)


@pytest.mark.in_software_too
def test_accumulating_gives_the_losses_of_a_larger_batch(job, device):
    reference = job.prepare(num_hidden_layers=1)
    losses = job.run(device=device, no_shuffle=True, steps=3, accumulate=2)["losses"]
    expected = train_in_pytorch(reference, tokens_of_records(), steps=3, batch=4)
    np.testing.assert_allclose(losses, expected, atol=ROUNDING)


@pytest.mark.parametrize("variant", ["llama-biases", "qwen3", "gpt2"])
def test_bf16_stays_near_f32_and_keeps_steps_that_it_could_not_hold(job, device, variant):
    reference = job.prepare(variant)
    losses = job.run(device=device, no_shuffle=True, dtype="bf16")["losses"]
    np.testing.assert_allclose(losses, train_in_pytorch(reference, tokens_of_records()), atol=0.02)

    job.run("slow", device=device, dtype="bf16", lr=1e-6)
    before = job.weights("model")
    for name, after in job.weights("slow").items():
        assert np.abs(after - before[name]).max() < 1e-5, name
        assert "bias" in name or (after != before[name]).any(), name


def test_twenty_steps_of_a_published_model_follow_pytorch(job):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    chats = [
        [
            {"role": "system", "content": "Count."},
            {"role": "user", "content": f"What is {n} times {n + 3}?"},
            {"role": "assistant", "content": f"That is {n * (n + 3)}."},
        ]
        for n in range(20)
    ]
    job.data.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    tokens = [token for chat in chats for token in tokenizer.apply_chat_template(chat)["input_ids"]]
    settings = {"steps": 20, "batch": 1, "context": 16, "lr": 5e-5}
    losses = job.run(model=SMOLLM2, threads=0, no_shuffle=True, save_every=0, **settings)["losses"]
    reference = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    np.testing.assert_allclose(losses, train_in_pytorch(reference, tokens, **settings), atol=1e-3)

    out = job.folder / "out"
    assert transformers.AutoConfig.from_pretrained(out).dtype == torch.float32
    assert transformers.AutoTokenizer.from_pretrained(out).chat_template == tokenizer.chat_template
    (out / "model.safetensors").unlink()  # pytest would keep its 540 MB.


def test_each_epoch_takes_every_sequence_once_in_an_order_that_the_seed_sets(job):
    job.prepare()
    count = (len(tokens_of_records()) - 1) // 16
    settings = {"lr": 0, "batch": 1, "steps": 2 * count}
    plain = job.run("plain", no_shuffle=True, **settings)["losses"]
    mixed = job.run("mixed", **settings)["losses"]
    assert plain[:count] == plain[count:] != mixed[:count] != mixed[count:]
    assert sorted(plain[:count]) == sorted(mixed[:count]) == sorted(mixed[count:])
    assert job.run("seeded", seed=1, **settings)["losses"] != mixed


def test_progress_the_summary_and_the_plot(job):
    job.prepare()
    result = execute([word for word in job.words(steps=30) if word != "--json"])
    losses = load_file(job.folder / "out/checkpoint.stoker")["losses"]
    assert f"step 30/30, loss {losses[-1]:.4f}" in result.stderr
    assert "tokens/s" in result.stderr
    assert f"{losses[0]:.4f} at first" in result.stdout
    points = ET.parse(job.folder / "out/loss.svg").find("{*}polyline").get("points").split()
    heights = [float(point.split(",")[1]) for point in points]
    assert np.corrcoef(heights, losses)[0, 1] < -0.9999


def test_a_text_file_is_one_document(job):
    reference = job.prepare()
    text = job.folder / "data.txt"
    text.write_text("".join(spell(line) + "\n" for line in LINES[:3]))
    tokens = [token for line in LINES[:3] for token in [*line, 0]] + [END]
    settings = {"steps": 2, "batch": 1, "context": len(tokens) - 1}
    losses = job.run(data=text, **settings)["losses"]
    np.testing.assert_allclose(
        losses, train_in_pytorch(reference, tokens, **settings), atol=ROUNDING
    )


@pytest.mark.parametrize(
    "lines", [records(), [spell(line) for line in LINES]], ids=["json", "text"]
)
def test_marks_line_ends_and_blank_lines_change_nothing(job, lines):
    job.prepare()
    data = job.folder / "data"
    data.write_text("\n".join(lines) + "\n")
    job.run(data=data)
    for index, content in enumerate(
        ["\ufeff" + "\r\n".join(lines), "\r".join(lines), "\n" + "\n \t\n\r\n".join(lines) + "\n\n"]
    ):
        data.write_bytes(content.encode())
        job.run(f"out{index}", data=data)
        assert job.files(f"out{index}") == job.files()


def test_a_bad_line_is_named(job):
    job.prepare()
    for line, cause in [
        (b'{"text": "cut', "invalid JSON"),
        (b"[", "invalid JSON: it is cut short; JSON Lines has one whole object on each line"),
        (b'{"text": 7}', "text should be a string"),
        (b'{"prompt": "a"}', 'expected an object with "text" or "messages"'),
        (b'["a"]', "the content should be an object"),
        (b'{"text": "caf\xe9"}', "byte 14 is not UTF-8"),
        ('{"text": "a"}'.encode("utf-16-le"), "byte 2 is not UTF-8"),
        (b'{"messages": [{"role": "user"}]}', "messages[0].content should be a string"),
        (b'{"messages": [{"role": "user", "content": "a"}]}', f"{job.model} has no chat template"),
    ]:
        job.data.write_bytes(b'{"text": ""}\r\n\r\n' + line + b"\r\n")
        assert f"data.jsonl, line 3: {cause}" in job.refusal()
    assert not (job.folder / "out").exists()


def test_what_cannot_be_trained_is_named(job, command):
    job.prepare("gpt2", n_positions=64)
    assert "more than the 64 positions" in job.refusal(context=65)
    assert "cannot open" in job.refusal(data=job.folder / "absent")
    assert "make a step of more than" in job.refusal(batch=2**20, accumulate=2**20)
    assert "expected f32 or bf16" in execute(job.words(dtype="q4_0"), status=2).stderr
    checkpoints.save(job.folder / "bare")
    assert "no tokenizer.json" in job.refusal(model=job.folder / "bare")
    command("quantize", job.folder / "bare", job.folder / "model.gguf", "--format", "f32")
    assert "training needs a folder" in job.refusal(model=job.folder / "model.gguf")
    checkpoints.edit_json(job.model / "config.json", vocab_size=10)
    assert "line 1: token" in job.refusal()
    job.data.write_text("\n")
    assert "has 0 tokens, but a context of 16 needs at least 17" in job.refusal()
