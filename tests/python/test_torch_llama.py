"""A Llama of transformers with Stoker's operators swapped in, against itself without them."""

import copy

import pytest
import torch

import stoker
import stoker.torch
from checkpoints import VOCABULARY, random_model
from test_torch import assert_near
from torch_peer import COMPILER

pytestmark = pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)

IDS = torch.randint(VOCABULARY, (2, 9), generator=torch.Generator().manual_seed(0))
PADDED_LEFT = torch.tensor([[1] * 9, [0] * 3 + [1] * 6])


def models(device, variant="llama3", changes=None, **options):
    theirs = random_model(variant, **(changes or {})).to(device)
    return stoker.torch.swap(copy.deepcopy(theirs), **options), theirs


def loss_and_gradients(model, forward, ids, **options):
    loss = forward(ids, labels=ids, use_cache=False, **options).loss
    return [loss, *torch.autograd.grad(loss, list(model.parameters()))]


@pytest.mark.parametrize(("variant", "linear"), [("llama3", False), ("llama-biases", True)])
def test_a_training_step_is_the_same(device, variant, linear):
    ours, theirs = models(device, variant, linear=linear)
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        actual = loss_and_gradients(ours, ours, IDS.to(device), num_items_in_batch=5)
    expected = loss_and_gradients(theirs, theirs, IDS.to(device), num_items_in_batch=5)
    # A key's bias has no gradient but for rope's part, so all are judged together.
    assert_near(*(torch.cat([x.flatten() for x in each]) for each in (actual, expected)), 2e-4)
    called = {event.name for event in profile.events()}
    swapped = ["rms_norm", "rope", "attention", "attention_backward", "swiglu", "cross_entropy"]
    assert {f"stoker::{op}" for op in swapped} <= called
    assert ("aten::linear" in called) != linear


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize(
    "mask", [torch.ones_like(PADDED_LEFT), PADDED_LEFT], ids=["full", "padded"]
)
def test_generation_is_the_same(device, cache, mask):
    options = {"max_new_tokens": 4, "do_sample": False, "pad_token_id": 0, "disable_compile": True}
    options |= {
        "output_logits": True,
        "return_dict_in_generate": True,
        "cache_implementation": cache,
    }
    ours, theirs = (
        model.generate(IDS.to(device), attention_mask=mask.to(device), **options)
        for model in models(device)
    )
    assert_near(torch.stack(ours.logits), torch.stack(theirs.logits))


def test_autocast_is_followed(device):
    with torch.autocast(device, torch.bfloat16):
        ours, theirs = (model(IDS.to(device)).logits for model in models(device, linear=True))
    assert ours.dtype == torch.bfloat16
    assert_near(ours, theirs, 5e-2)


def test_a_contract_reaches_every_call(device):
    ours, _ = models(device, linear=True, contract=stoker.Contract(batch_invariant=True))
    with torch.no_grad():
        whole, start = (ours(ids.to(device)).logits for ids in (IDS, IDS[:1, :1]))
    assert whole[:1, :1].equal(start)


def test_it_compiles_whole_for_any_length(device):
    ours, theirs = models(device, changes={"num_hidden_layers": 1}, linear=True)
    compiled = torch.compile(ours, backend=COMPILER, fullgraph=True)
    for length, stance in [(9, "default"), (6, "fail_on_recompile")]:
        ids = IDS[:, :length].to(device).clone(memory_format=torch.contiguous_format)
        torch._dynamo.mark_dynamic(ids, 1)
        with torch.compiler.set_stance(stance):
            actual = loss_and_gradients(ours, compiled, ids)
        for x, expected in zip(actual, loss_and_gradients(theirs, theirs, ids), strict=True):
            assert_near(x, expected, 2e-4)


def test_another_model_is_refused(device):
    with pytest.raises(TypeError, match="expected a Llama of transformers, got Linear"):
        stoker.torch.swap(torch.nn.Linear(1, 1, device=device))
