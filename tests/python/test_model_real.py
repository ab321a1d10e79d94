"""Published models, against transformers. The first run downloads them."""

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import stoker
from checkpoints import logits, reference_continuation, reference_logits
from tokenizer_styles import assert_same_tokens

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
TEXT = "In 1969, three astronauts flew 384,400 km to the Moon 🌕.  The first thing they saw was"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module", params=[SMOLLM2, GPT2])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def reference(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def test_tokens(name):
    assert_same_tokens(
        stoker.Model(name), Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    )


@pytest.mark.in_software_too
def test_logits(name, reference, device):
    model = stoker.Model(name, device, "f32")
    ids = model.encode(TEXT)
    np.testing.assert_allclose(logits(model, ids), reference_logits(reference, ids), atol=5e-3)


def test_greedy_generation(name, reference, device):
    model = stoker.Model(name, device, "f32")
    ids = model.encode(TEXT)
    expected = model.decode(reference_continuation(reference, ids, 16))
    assert model.generate(TEXT, max_tokens=16) == expected


def test_chat_prompt():
    model = stoker.Model(SMOLLM2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    for messages in [QUESTION, [{"role": "system", "content": "Be brief."}, *QUESTION]]:
        expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        assert model.encode_chat(messages) == expected["input_ids"]


@pytest.mark.parametrize("dtype", [None, "q8_0", "q4_0"])
def test_a_chat_answer_is_sensible(device, dtype):
    model = stoker.Model(SMOLLM2, device, dtype)
    assert "Paris" in model.generate(model.encode_chat(QUESTION), max_tokens=16)


@pytest.mark.parametrize("dtype", ["bf16", "q4_0"])
def test_peak_memory(command, dtype):
    options = ["--device", "cpu", "--dtype", dtype, "--generate", 1, "--repetitions", 1]
    report = command.json("bench", "model", SMOLLM2, *options)
    allowed = 1.15 * report["weight_bytes"] + report["cache_bytes"] + 150e6
    assert report["weight_bytes"] < report["peak_host_bytes"] < allowed
