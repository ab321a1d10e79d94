"""GGUF files, against transformers with the values that the files hold."""

import itertools

import numpy as np
import pytest

import gguf_files
import stoker
from checkpoints import VARIANTS, logits, random_ids, random_model, reference_logits, relative_error

IDS = random_ids(45)
BEYOND_GGUF = ["qwen2-window", "gpt2-options"]


def mixed_as_q4_k_m(name):
    finer = ["output.weight", "blk.0.attn_v.weight", "blk.1.ffn_down.weight"]
    return "Q6_K" if name in finer else "Q4_K"


def mixed_with_floats(name):
    return "F16" if "attn_k" in name or "token_embd" in name else "Q8_0"


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name not in BEYOND_GGUF])
def test_logits(tmp_path, device, variant):
    reference = random_model(variant)
    model = stoker.Model(gguf_files.write(tmp_path / "model.gguf", reference), device)
    np.testing.assert_allclose(logits(model, IDS), reference_logits(reference, IDS), atol=1e-4)


@pytest.mark.parametrize("variant", ["llama2", "llama3", "qwen2", "gpt2"])
@pytest.mark.parametrize(
    "type_of",
    [
        pytest.param(lambda name: "F16", id="f16"),
        pytest.param(lambda name: "BF16", id="bf16"),
        pytest.param(lambda name: "Q4_0", id="q4_0"),
        mixed_as_q4_k_m,
        mixed_with_floats,
    ],
)
def test_narrow_and_mixed_types(tmp_path, device, variant, type_of):
    sizes = {"n_embd": 256} if variant == "gpt2" else {"hidden_size": 256, "intermediate_size": 512}
    reference = random_model(variant, **sizes)
    path = gguf_files.write(tmp_path / "model.gguf", reference, type_of)
    expected = reference_logits(reference, IDS)
    assert relative_error(logits(stoker.Model(path, device), IDS), expected) < 0.04
    assert relative_error(logits(stoker.Model(path, device, "f32"), IDS), expected) < 2e-5


def test_every_format_in_one_file(tmp_path, device):
    names = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
    types = itertools.cycle(names.split())
    reference = random_model("llama2", hidden_size=256, intermediate_size=512)
    path = gguf_files.write(tmp_path / "model.gguf", reference, lambda name: next(types))
    assert {tensor.tensor_type.name for tensor in gguf_files.gguf.GGUFReader(path).tensors} > set(
        names.split()
    )
    expected = reference_logits(reference, IDS)
    assert relative_error(logits(stoker.Model(path, device), IDS), expected) < 0.04


def test_a_file_cut_by_one_byte(tmp_path):
    path = gguf_files.write(tmp_path / "model.gguf", random_model("llama2"))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(stoker.Error, match=r"model\.gguf: tensor 'output\.weight' reaches past"):
        stoker.Model(path)


def test_standard_keys_that_change_nothing(tmp_path):
    def extend(writer):
        writer.add_custom_alignment(64)
        writer.add_tensor_data_layout("Meta AI original pth")
        writer.add_parallel_residual(False)
        writer.add_max_alibi_bias(0)

    reference = random_model("llama2")
    model = stoker.Model(gguf_files.write(tmp_path / "model.gguf", reference, extend=extend))
    np.testing.assert_allclose(logits(model, IDS), reference_logits(reference, IDS), atol=1e-4)


def test_an_unknown_setting_is_named(tmp_path):
    def extend(writer):
        writer.add_attn_logit_softcapping(50)

    path = gguf_files.write(tmp_path / "model.gguf", random_model("llama2"), extend=extend)
    with pytest.raises(stoker.Error, match=r"llama\.attn_logit_softcapping = 50 is not supported"):
        stoker.Model(path)
