"""Small random checkpoints, written by transformers."""

import json

import numpy as np
import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

VOCABULARY = 320
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
GPT2_SIZES = {"vocab_size": VOCABULARY, "n_embd": 64, "n_layer": 2, "n_head": 4}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN_SCALING = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}

# Each is a model type and what sets it apart.
VARIANTS = {
    "llama2": ("llama", {"num_key_value_heads": 4}),
    "llama3": (
        "llama",
        {"rope_parameters": {"rope_theta": 5e5, **LLAMA3_SCALING}, "tie_word_embeddings": True},
    ),
    "llama-linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
    "mistral": ("mistral", {"sliding_window": 7}),
    "qwen2": ("qwen2", {}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN_SCALING}),
    "qwen2-window": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
    "gpt2": ("gpt2", {}),
    "gpt2-options": (
        "gpt2",
        {
            "activation_function": "gelu",
            "n_inner": 96,
            "scale_attn_by_inverse_layer_idx": True,
            "tie_word_embeddings": False,
        },
    ),
}


def random_model(variant, **changes):
    model_type, settings = VARIANTS[variant]
    sizes = GPT2_SIZES if model_type == "gpt2" else SIZES
    no_tokens = {"bos_token_id": None, "eos_token_id": None}
    settings = json.loads(json.dumps(sizes | no_tokens | settings | changes))
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    # The usual start, with biases at 0, norms at 1 and flat attention, would hide mistakes.
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        torch.nn.init.normal_(parameter, mean=float(is_gain), std=config.hidden_size**-0.5)
    return model


def save(folder, variant="llama2", **changes):
    model = random_model(variant, **changes)
    model.save_pretrained(folder)
    return model


def edit_json(path, drop=(), **changes):
    content = {k: v for k, v in json.loads(path.read_text()).items() if k not in drop}
    path.write_text(json.dumps(content | changes))


def random_ids(count):
    return np.random.default_rng(count).integers(VOCABULARY, size=count).tolist()


def reference_logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].float().numpy()


def reference_continuation(model, ids, count):
    tokens = model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    return tokens[0, len(ids) :].tolist()


def logits(model, ids):
    return model.logits(ids).to("cpu").numpy()


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def save_numerals(folder):
    """Adds a tokenizer that spells token 7 as "7 ", so that a text shows its tokens."""
    vocabulary = {f"{token} ": token for token in range(VOCABULARY)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    content = {"model": model, "decoder": {"type": "Fuse"}}
    (folder / "tokenizer.json").write_text(json.dumps(content))


def generated_ids(model, ids, **options):
    return [int(word) for word in model.generate(ids, **options).split()]
