"""Checkpoints as exporters write them, and as they get damaged."""

import json
import struct

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import checkpoints
import stoker
from checkpoints import LLAMA3_SCALING, edit_json, logits, random_ids, reference_logits
from tokenizer_styles import STYLES

IDS = random_ids(40)


def edit_tensors(path, drop=(), **changes):
    tensors = {name: t.clone() for name, t in load_file(path).items() if name not in drop}
    save_file(tensors | changes, path)


def assert_matches(folder, reference, device="cpu"):
    actual = logits(stoker.Model(folder, device), IDS)
    np.testing.assert_allclose(actual, reference_logits(reference, IDS), atol=1e-4)


def test_data_at_an_odd_offset(tmp_path, device):
    reference = checkpoints.save(tmp_path)
    path = tmp_path / "model.safetensors"
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    assert length % 2 == 0
    path.write_bytes(
        struct.pack("<Q", length + 1) + content[8 : 8 + length] + b" " + content[8 + length :]
    )
    assert_matches(tmp_path, reference, device)


def test_tied_embeddings_stored_once_or_twice(tmp_path, device):
    reference = checkpoints.save(tmp_path, "llama3")
    path = tmp_path / "model.safetensors"
    assert "lm_head.weight" not in load_file(path)
    expected = logits(stoker.Model(tmp_path, device), IDS)

    edit_tensors(path, **{"lm_head.weight": reference.lm_head.weight.detach()})
    np.testing.assert_array_equal(logits(stoker.Model(tmp_path, device), IDS), expected)
    edit_tensors(path, drop=["model.embed_tokens.weight"])
    np.testing.assert_array_equal(logits(stoker.Model(tmp_path, device), IDS), expected)


def test_embeddings_that_differ_are_not_tied(tmp_path):
    reference = checkpoints.save(tmp_path)
    edit_json(tmp_path / "config.json", tie_word_embeddings=True)
    assert_matches(tmp_path, reference)


def test_rope_settings_in_either_place(tmp_path, device):
    checkpoints.save(tmp_path)

    def logits_with(**settings):
        old = ["rope_theta", "rope_scaling", "rope_parameters"]
        edit_json(tmp_path / "config.json", drop=old, **settings)
        return logits(stoker.Model(tmp_path, device), IDS)

    outside = logits_with(rope_theta=500000, rope_scaling=LLAMA3_SCALING)
    inside = logits_with(rope_parameters={"rope_theta": 500000, **LLAMA3_SCALING})
    np.testing.assert_array_equal(outside, inside)
    assert np.abs(inside - logits_with(rope_theta=10000)).max() > 0.1
    assert np.abs(inside - logits_with(rope_theta=500000)).max() > 0.1


@pytest.mark.parametrize("name", ["lm_head.weight", "model.norm.weight"])
def test_the_index_decides_between_shards(tmp_path, name):
    reference = checkpoints.random_model("llama2")
    reference.save_pretrained(tmp_path, max_shard_size="100KB")
    shard_of = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    others = set(shard_of.values()) - {shard_of[name]}
    assert others
    for shard in others:
        edit_tensors(tmp_path / shard, **{name: torch.full_like(reference.state_dict()[name], 9)})
    assert_matches(tmp_path, reference)


def test_gpt2_without_its_prefix_and_with_saved_masks(tmp_path):
    reference = checkpoints.random_model("gpt2")
    reference.transformer.save_pretrained(tmp_path)
    edit_tensors(tmp_path / "model.safetensors", **{"h.0.attn.bias": torch.ones(1, 1, 8, 8)})
    assert_matches(tmp_path, reference)


def test_keys_that_change_nothing_are_accepted(tmp_path):
    reference = checkpoints.save(tmp_path)
    path = tmp_path / "config.json"
    edit_json(path, trained_by="me", rope_interleaved=False, _attn_implementation_autoset=True)
    path.write_text("\ufeff" + path.read_text().replace(", ", ",\r\n"), encoding="utf-8")
    assert_matches(tmp_path, reference)


def reversed_keys(content):
    if isinstance(content, dict):
        return {key: reversed_keys(content[key]) for key in reversed(content)}
    return [reversed_keys(item) for item in content] if isinstance(content, list) else content


def test_json_files_as_python_and_windows_save_them(tmp_path):
    checkpoints.save(tmp_path)
    (tmp_path / "tokenizer.json").write_text(STYLES["llama3"]().to_str(), encoding="utf-8")
    (tmp_path / "tokenizer_config.json").write_text('{"model_max_length": Infinity}')
    edit_json(tmp_path / "config.json", max_position_embeddings=256.0, note="caf\u00e9 NaN, \\")
    edit_json(tmp_path / "generation_config.json", min_p=float("nan"), low=-float("inf"))
    clean = stoker.Model(tmp_path)
    for path in tmp_path.glob("*.json"):
        saved = json.dumps(reversed_keys(json.loads(path.read_bytes())), indent="\t") + "\n"
        path.write_text(saved, encoding="utf-8-sig", newline="\r\n")
    model = stoker.Model(tmp_path)
    assert model.encode("Café 123, and") == clean.encode("Café 123, and")
    np.testing.assert_array_equal(logits(model, IDS), logits(clean, IDS))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma"}, "model_type = 'gemma' is not supported"),
        ({"hidden_act": "gelu"}, "hidden_act = 'gelu' is not supported"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "'dynamic' is not supported"),
        ({"rope_parameters": {"mrope_section": [4, 4]}}, "mrope_section"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"attn_logit_softcapping": 50}, "attn_logit_softcapping"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_size": "64"}, "hidden_size should be an integer"),
        ({"num_attention_heads": 0}, "num_attention_heads should be an integer"),
        ({"num_key_value_heads": 3}, "4 query heads cannot share 3 key heads"),
        ({"intermediate_size": 32}, r"gate_proj.weight' has the shape \[96, 64\]"),
        ({"num_hidden_layers": 3}, r"'model.layers.2.input_layernorm.weight' is missing"),
        ({"num_hidden_layers": 1}, r"'model.layers.1.input_layernorm.weight' has no place"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_named(tmp_path, changes, message):
    checkpoints.save(tmp_path)
    edit_json(tmp_path / "config.json", **changes)
    with pytest.raises(stoker.Error, match=message):
        stoker.Model(tmp_path)


def test_integer_weights_are_refused(tmp_path):
    checkpoints.save(tmp_path)
    weight = torch.zeros(checkpoints.VOCABULARY, 64, dtype=torch.int8)
    edit_tensors(tmp_path / "model.safetensors", **{"lm_head.weight": weight})
    with pytest.raises(stoker.Error, match=r"'lm_head\.weight' has type i8"):
        stoker.Model(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_file_that_is_cut_short_or_absent_is_named(tmp_path, name):
    checkpoints.save(tmp_path)
    path = tmp_path / name
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(stoker.Error, match=name):
        stoker.Model(tmp_path)
    path.unlink()
    with pytest.raises(stoker.Error, match=name):
        stoker.Model(tmp_path)
