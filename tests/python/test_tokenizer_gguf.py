"""Tokenizers read from GGUF metadata, against the tokenizers library."""

import pytest

import checkpoints
import gguf_files
import stoker
from tokenizer_styles import STYLES, assert_same_tokens


def load(path, tokenizer, pre, chat_template=None):
    def extend(writer):
        gguf_files.write_tokenizer(writer, tokenizer, pre)
        if chat_template:
            writer.add_chat_template(chat_template)

    model = checkpoints.random_model("llama2", vocab_size=tokenizer.get_vocab_size())
    return stoker.Model(gguf_files.write(path / "model.gguf", model, extend=extend))


@pytest.mark.parametrize(
    ("style", "pre"),
    [
        ("gpt2", "gpt-2"),
        ("smollm", "smollm"),
        ("llama3", "llama-bpe"),
        ("qwen", "qwen2"),
        ("llama2", None),
    ],
)
def test_tokens_and_texts_are_the_librarys(tmp_path, style, pre):
    reference = STYLES[style]()
    assert_same_tokens(load(tmp_path, reference, pre), reference)


def test_the_chat_template_gets_the_special_tokens(tmp_path):
    reference = STYLES["llama3"]()
    template = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}"
    model = load(tmp_path, reference, "llama-bpe", template)
    assert model.decode(model.encode_chat([{"role": "user", "content": "Hi"}])) == "<s>Hi</s>"


def test_an_unknown_family_is_named(tmp_path):
    with pytest.raises(stoker.Error, match=r"tokenizer\.ggml\.pre = 'viking' is not supported"):
        load(tmp_path, STYLES["gpt2"](), "viking")
