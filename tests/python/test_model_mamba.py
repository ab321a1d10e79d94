"""Mamba and Mamba-2 on small random checkpoints, against transformers."""

import functools
import json
import math
import shutil

import numpy as np
import pytest
import torch
import transformers

import checkpoints
import stoker
from checkpoints import (
    edit_json,
    generated_ids,
    logits,
    random_ids,
    reference_continuation,
    reference_logits,
    relative_error,
)

SIZES = {"vocab_size": checkpoints.VOCABULARY, "hidden_size": 64, "num_hidden_layers": 2}
HEADS = {"num_heads": 8, "head_dim": 16, "state_size": 24}
VARIANTS = {
    "mamba": ("mamba", {"tie_word_embeddings": False}),
    "mamba-options": (
        "mamba",
        {"state_size": 5, "conv_kernel": 1, "expand": 3, "use_bias": True, "use_conv_bias": False},
    ),
    "mamba2": ("mamba2", HEADS | {"n_groups": 1}),
    "mamba2-options": ("mamba2", HEADS | {"n_groups": 2, "conv_kernel": 6, "use_bias": True}),
    "mamba2-limits": ("mamba2", HEADS | {"n_groups": 1, "time_step_limit": (0.02, 0.05)}),
}
IDS = random_ids(45)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def folder_and_reference(variant):
        model_type, settings = VARIANTS[variant]
        config = transformers.AutoConfig.for_model(
            model_type, eos_token_id=None, **SIZES, **settings
        )
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        mixer = model.backbone.layers[0].mixer
        if settings.get("n_groups", 1) > 1 and not hasattr(mixer.norm, "group_size"):
            pytest.skip("this transformers normalises all groups together, unlike Mamba-2")
        # The usual start has long memories, but its biases at 0 would hide mistakes.
        with torch.no_grad():
            for parameter in model.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
        folder = tmp_path_factory.mktemp(variant)
        model.save_pretrained(folder)
        checkpoints.save_numerals(folder)
        return folder, model

    return folder_and_reference


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits(saved, device, variant):
    folder, reference = saved(variant)
    # Two chunks, of which the second is shorter than the convolution.
    ids = random_ids(514)
    actual = logits(stoker.Model(folder, device), ids)
    np.testing.assert_allclose(actual, reference_logits(reference, ids), atol=3e-4)


# transformers forgets the limits when it decodes.
@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "mamba2-limits"])
def test_each_generation_starts_afresh(saved, device, variant):
    folder, reference = saved(variant)
    model = stoker.Model(folder, device)
    for length in [45, 1, 9]:
        expected = reference_continuation(reference, IDS[:length], 8)
        assert generated_ids(model, IDS[:length], max_tokens=8) == expected


@pytest.mark.parametrize("variant", ["mamba", "mamba2"])
@pytest.mark.parametrize(("dtype", "bound"), [("f16", 0.005), ("bf16", 0.04), ("q8_0", 0.08)])
def test_narrow_weights(saved, device, variant, dtype, bound):
    folder, reference = saved(variant)
    actual = logits(stoker.Model(folder, device, dtype=dtype), IDS)
    assert relative_error(actual, reference_logits(reference, IDS)) < bound


def test_both_spellings_of_infinity(saved, tmp_path):
    folder, _ = saved("mamba2")
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    expected = logits(stoker.Model(folder), IDS)
    for infinity in [math.inf, {"__float__": "Infinity"}]:
        edit_json(tmp_path / "config.json", time_step_limit=[0, infinity], note='a "NaN" Infinity')
        np.testing.assert_array_equal(logits(stoker.Model(tmp_path), IDS), expected)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("hidden_act", "gelu"),
        ("rms_norm", False),
        ("n_groups", 3),
        ("head_dim", 8),
        ("time_step_limit", [0.0]),
        ("time_step_limit", [0.0, math.nan]),
        ("layer_norm_epsilon", math.inf),
        ("attn_layer_idx", [1]),
    ],
)
def test_a_setting_that_is_not_understood_is_named(saved, tmp_path, key, value):
    folder, _ = saved("mamba2")
    config = json.loads((folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {key: value}))
    with pytest.raises(stoker.Error, match=key):
        stoker.Model(tmp_path)


def test_the_command_runs_it(saved, tmp_path, command):
    folder, reference = saved("mamba2")
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    edit_json(tmp_path / "tokenizer.json", model={"type": "BPE", "vocab": {"a": 7}, "merges": []})
    report = command.json("run", tmp_path, "aaa", "--device=cpu", "--max-tokens=5")
    assert report["tokens"] == reference_continuation(reference, [7, 7, 7], 5)


def test_a_list_of_prompts_shares_no_state(saved):
    model = stoker.Model(saved("mamba")[0], "cpu")
    prompts = [IDS[:9], IDS[9:10], IDS[10:]]
    alone = [model.generate(prompt, max_tokens=6) for prompt in prompts]
    assert model.generate(prompts, max_tokens=6) == alone
