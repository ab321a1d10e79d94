"""What the binding adds to a model: callbacks, and Python's types for arguments."""

import numpy as np
import pytest

import stoker

PROMPT = "One, two, three,"


@pytest.fixture(scope="module")
def model():
    return stoker.Model("HuggingFaceTB/SmolLM2-135M-Instruct", context=64)


def test_text_streams_to_a_callback(model):
    pieces = []
    text = model.generate(PROMPT, max_tokens=5, on_text=pieces.append)
    assert len(pieces) == 5
    assert "".join(pieces) == text


def test_a_list_gives_a_list_and_streams_with_indices(model):
    prompts, streamed = [PROMPT, model.encode("The capital of France is")], ["", ""]

    def collect(index, piece):
        streamed[index] += piece

    texts = model.generate(prompts, max_tokens=5, on_text=collect)
    assert texts == streamed == [model.generate(prompt, max_tokens=5) for prompt in prompts]
    assert model.generate([]) == []


def test_a_callback_can_end_the_call(model):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.generate(PROMPT, on_text=interrupt)
    assert model.generate(PROMPT, max_tokens=1) == " four"


def test_ids_may_be_an_array(model):
    ids = np.array(model.encode(PROMPT))
    assert model.decode(ids) == PROMPT
    assert model.logits(ids).shape == (len(ids), 49152)
    assert model.generate(ids, max_tokens=1) == " four"


def test_a_message_with_other_keys_is_refused(model):
    with pytest.raises(stoker.Error, match="content"):
        model.encode_chat([{"role": "user", "text": "Hello"}])
