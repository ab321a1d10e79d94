"""Writes a transformers model as a GGUF file, with the conventions that such files follow."""

import json

import numpy as np
import pytest
import torch

import stoker

gguf = pytest.importorskip("gguf")


def write_settings(writer, config):
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
        return
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if hasattr(config, "head_dim"):
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
    if config.model_type == "mistral":
        writer.add_sliding_window(config.sliding_window)


def write_rope(writer, model):
    rope = model.config.rope_parameters
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "llama3":
        scaled = model.model.rotary_emb.inv_freq.numpy()
        plain = rope["rope_theta"] ** -(np.arange(len(scaled)) / len(scaled))
        writer.add_tensor("rope_freqs.weight", (plain / scaled).astype(np.float32))
    elif rope["rope_type"] != "default":
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])


def write_tokenizer(writer, tokenizer, pre):
    """`pre` names a byte-level family. Without it, the tokenizer is in SentencePiece's style."""
    tokens = [tokenizer.id_to_token(token) for token in range(tokenizer.get_vocab_size())]
    types = [gguf.TokenType.NORMAL] * len(tokens)
    for token, added in tokenizer.get_added_tokens_decoder().items():
        types[token] = gguf.TokenType.CONTROL if added.special else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2" if pre else "llama")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_bos_token_id(tokenizer.token_to_id("<s>"))
    writer.add_eos_token_id(tokenizer.token_to_id("</s>"))
    if pre:
        merges = json.loads(tokenizer.to_str())["model"]["merges"]
        writer.add_tokenizer_pre(pre)
        writer.add_token_merges([" ".join(pair) for pair in merges])
    else:
        writer.add_token_scores([-float(token) for token in range(len(tokens))])


def encode(values, type_name):
    """Stoker encodes what the package cannot."""
    if type_name.endswith("_K") or type_name.startswith("IQ"):
        return stoker.ops.quantize(values, format=type_name.lower()).numpy()
    return gguf.quantize(values, gguf.GGMLQuantizationType[type_name])


def stored_view(name, parameter, config, architecture):
    """A view of the parameter whose elements are in the file's order."""
    if architecture == "gpt2" and ".h." in name and parameter.ndim == 2:
        return parameter.T
    if architecture == "llama" and (".q_proj." in name or ".k_proj." in name):
        return parameter.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2)
    return parameter


def write(path, model, type_of=lambda name: "F32", extend=lambda writer: None):
    """The matrices of `model` are changed to the values that the file holds."""
    config = model.config
    architecture = "llama" if config.model_type == "mistral" else config.model_type
    writer = gguf.GGUFWriter(path, architecture)
    write_settings(writer, config)
    if architecture != "gpt2":
        write_rope(writer, model)
    extend(writer)

    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers
    )
    for name, parameter in model.named_parameters():
        view = stored_view(name, parameter.detach(), config, architecture)
        values = (
            view.reshape(view.shape if view.ndim <= 2 else parameter.shape).contiguous().numpy()
        )
        stored_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        type_name = type_of(stored_name) if values.ndim == 2 else "F32"
        kind = gguf.GGMLQuantizationType[type_name]
        data = encode(values, type_name).copy()
        writer.add_tensor(stored_name, data, raw_dtype=kind)
        view.copy_(torch.tensor(gguf.dequantize(data, kind)).reshape(view.shape))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
