"""Tokenizers read from tokenizer.json, against the tokenizers library."""

import json
import random
import time

import pytest
from tokenizers import AddedToken, Tokenizer

import checkpoints
import stoker
from tokenizer_styles import STYLES, assert_same_tokens


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    checkpoints.save(folder)

    def with_tokenizer(content):
        (folder / "tokenizer.json").write_text(content, encoding="utf-8")
        return stoker.Model(folder)

    return with_tokenizer


@pytest.mark.parametrize("style", STYLES)
def test_tokens_and_texts_are_the_librarys(load, style):
    reference = STYLES[style]()
    assert_same_tokens(load(reference.to_str()), reference)


@pytest.mark.parametrize("style", ["qwen", "llama2", "mistral"])
@pytest.mark.parametrize("flag", ["single_word", "lstrip", "rstrip", "normalized"])
def test_added_tokens_follow_their_flags(load, style, flag):
    reference = Tokenizer.from_str(STYLES[style]().to_str())
    flags = {"normalized": False, flag: True}
    reference.add_tokens([AddedToken(word, **flags) for word in ["[x]", "[x]]", "zq", "e\u0301z"]])
    model = load(reference.to_str())
    rng = random.Random(0)
    parts = ["[x]", "]", "zq", "e\u0301z", "\u00e9z", " ", "  ", "\n", "a", "_", "7", "."]
    for _ in range(500):
        text = "".join(rng.choices(parts, k=6))
        assert model.encode(text) == reference.encode(text).ids, ascii(text)


def test_broken_characters_decode_as_in_the_library(load):
    reference = STYLES["gpt2"]()
    model = load(reference.to_str())
    rng = random.Random(0)
    for _ in range(1000):
        ids = rng.choices(range(256), k=8)
        assert model.decode(ids) == reference.decode(ids)


@pytest.mark.parametrize("style", ["llama3", "llama2"])
@pytest.mark.parametrize("unit", ["and", " ", "\n ", "7", "世"])
def test_a_very_long_word_takes_no_quadratic_time(load, style, unit):
    reference = STYLES[style]()
    model = load(reference.to_str())
    text = unit * 100_000
    start = time.process_time()
    ids = model.encode(text)
    assert time.process_time() - start < 2
    assert ids == reference.encode(text).ids


@pytest.mark.parametrize("merge", ["a b", ["a", "b"]])
def test_merges_are_read_in_both_spellings(load, merge):
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [merge]}
    assert load(json.dumps({"model": model})).encode("ab") == [2]


def test_a_token_outside_the_vocabulary_cannot_be_decoded(load):
    with pytest.raises(stoker.Error, match="token id 5000 is out of range"):
        load(STYLES["gpt2"]().to_str()).decode([5000])
