"""Every architecture on a small random checkpoint, against transformers."""

import collections
import concurrent.futures
import functools

import numpy as np
import pytest
import torch

import checkpoints
import stoker
from checkpoints import (
    VARIANTS,
    generated_ids,
    logits,
    random_ids,
    reference_continuation,
    reference_logits,
    relative_error,
)

IDS = random_ids(45)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def folder_and_reference(variant, **changes):
        folder = tmp_path_factory.mktemp(variant)
        reference = checkpoints.save(folder, variant, **changes)
        checkpoints.save_numerals(folder)
        return folder, reference

    return folder_and_reference


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits(saved, device, variant):
    folder, reference = saved(variant)
    actual = logits(stoker.Model(folder, device), IDS)
    np.testing.assert_allclose(actual, reference_logits(reference, IDS), atol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_greedy_generation(saved, device, variant):
    folder, reference = saved(variant)
    actual = generated_ids(stoker.Model(folder, device), IDS[:9], max_tokens=24)
    assert actual == reference_continuation(reference, IDS[:9], 24)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_list_of_prompts_is_decoded_together(saved, device, variant):
    folder, _ = saved(variant)
    model = stoker.Model(folder, device)
    prompts = [random_ids(530)[-length:] for length in (9, 1, 530, 16, 33)]
    alone = [model.generate(prompt, max_tokens=12) for prompt in prompts]
    assert model.generate(prompts, max_tokens=12) == alone


@pytest.mark.parametrize("variant", ["llama3", "mistral", "gpt2"])
def test_prompts_of_several_chunks(saved, device, variant):
    folder, reference = saved(variant)
    model = stoker.Model(folder, device)
    ids = random_ids(700)
    np.testing.assert_allclose(logits(model, ids), reference_logits(reference, ids), atol=1e-4)
    # These lengths come back to plans that were kept, and to some that were dropped.
    for length in [700, 513, 1, 512, 30, 31, 700]:
        expected = reference_continuation(reference, ids[:length], 3)
        assert generated_ids(model, ids[:length], max_tokens=3) == expected


@pytest.mark.parametrize("variant", ["llama-biases", "qwen3", "gpt2"])
@pytest.mark.parametrize(
    ("dtype", "kv_dtype", "bound"),
    [
        ("f32", "f16", 0.002),
        ("f16", None, 0.005),
        ("f16", "f32", 0.005),
        ("bf16", None, 0.03),
        ("bf16", "f16", 0.03),
        ("q8_0", None, 0.04),
    ],
)
def test_narrow_types_stay_close_in_prefill_and_decode(
    saved, device, variant, dtype, kv_dtype, bound
):
    folder, reference = saved(variant)
    model = stoker.Model(folder, device, dtype, kv_dtype=kv_dtype)
    assert 1e-5 < relative_error(logits(model, IDS), reference_logits(reference, IDS)) < bound

    # Each decoded token is the likeliest by prefill too, or ties with it within rounding.
    tokens = generated_ids(model, IDS, max_tokens=16)
    rows = logits(model, IDS + tokens)[len(IDS) - 1 : -1]
    assert np.all(rows.max(axis=1) - rows[range(16), tokens] < 0.1)


def test_a_long_prompt_over_a_half_cache_stays_close(saved, device):
    folder, reference = saved("qwen3")
    ids = random_ids(1160)
    model = stoker.Model(folder, device, "f32", kv_dtype="f16", context=1200)
    assert relative_error(logits(model, ids), reference_logits(reference, ids)) < 0.002
    # A list goes through pages.
    assert model.generate([ids, IDS], max_tokens=4)[0] == model.generate(ids, max_tokens=4)


def expected_format(dtype, columns, gives_logits):
    if gives_logits and dtype.startswith("q4"):
        dtype = "q6_k"
    return dtype if columns % 256 == 0 else {"q4_k": "q4_0", "q6_k": "q8_0"}.get(dtype, dtype)


@pytest.mark.parametrize("dtype", ["q4_0", "q8_0", "q4_k", "q6_k"])
@pytest.mark.parametrize(
    ("variant", "sizes"),
    [
        ("llama3", {"hidden_size": 256, "intermediate_size": 288}),
        ("qwen2", {"intermediate_size": 40}),
        ("gpt2", {}),
    ],
)
def test_quantising_while_loading(tmp_path, device, variant, sizes, dtype):
    reference = checkpoints.save(tmp_path, variant, **sizes)
    for name, parameter in reference.named_parameters():
        if parameter.ndim == 1 or "wpe" in name:
            continue
        rows = parameter.detach().T if ".h." in name else parameter.detach()
        if rows.shape[1] % 32 == 0:
            used = expected_format(dtype, rows.shape[1], parameter is reference.lm_head.weight)
            blocks = stoker.ops.quantize(rows, format=used)
            rows.copy_(torch.tensor(stoker.ops.dequantize(blocks, format=used).numpy()))

    strict = stoker.Contract(precision="strict")
    actual = logits(stoker.Model(tmp_path, device, dtype, strict, kv_dtype="f32"), IDS)
    np.testing.assert_allclose(actual, reference_logits(reference, IDS), atol=1e-4)


def test_the_checkpoints_dtype_is_the_default(tmp_path, device):
    checkpoints.random_model("llama3").to(torch.bfloat16).save_pretrained(tmp_path)
    default, bf16, f32 = (
        logits(stoker.Model(tmp_path, device, dtype), IDS) for dtype in [None, "bf16", "f32"]
    )
    np.testing.assert_array_equal(default, bf16)
    assert not np.array_equal(default, f32)


def test_sampling_follows_the_seed_and_the_filters(saved, device):
    model = stoker.Model(saved("llama2")[0], device)
    sample = functools.partial(generated_ids, model, IDS, max_tokens=16, temperature=1)
    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert sample(top_k=1) == sample(top_p=1e-6) == sample(temperature=0)


def test_sampling_follows_the_distribution(saved, device):
    model = stoker.Model(saved("llama2")[0], device)
    row = logits(model, IDS[:2])[-1]
    best = np.argsort(row)[-3:]
    shares = np.exp(row[best] / 0.3) / np.exp(row[best] / 0.3).sum()
    options = {"max_tokens": 1, "temperature": 0.3, "top_k": 3}
    counts = collections.Counter(
        generated_ids(model, IDS[:2], seed=seed, **options)[0] for seed in range(1000)
    )
    np.testing.assert_allclose([counts[token] / 1000 for token in best], shares, atol=0.06)


def test_threads_can_share_a_model(saved, device):
    model = stoker.Model(saved("llama2")[0], device)
    prompts = [IDS[:length] for length in range(1, 13)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model.generate, prompts))
    assert together == [model.generate(prompt) for prompt in prompts]
