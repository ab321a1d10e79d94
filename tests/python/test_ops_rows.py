"""The norms, softmax, and the operators that choose tokens."""

import pytest
import torch
import torch.nn.functional as F

from stoker import ops
from torch_peer import FLOATS, assert_equal, assert_near, normal, on, to_torch

WIDTH = 203


@pytest.mark.parametrize("dtype", FLOATS)
def test_rms_norm(device, dtype):
    x, weight = normal(2, 5, WIDTH, dtype=dtype), normal(WIDTH, dtype=dtype, seed=1)
    exact = F.rms_norm(x.double(), [WIDTH], weight.double(), eps=0.1)
    assert_near(ops.rms_norm(*on(device, x, weight), eps=0.1), exact, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_add_rms_norm(device, dtype):
    x, residual = normal(5, WIDTH, dtype=dtype), normal(5, WIDTH, dtype=dtype, seed=1)
    y, total = ops.add_rms_norm(*on(device, x, residual), eps=1e-6)
    assert_equal(total, x + residual)
    assert_near(y, F.rms_norm((x + residual).double(), [WIDTH], eps=1e-6), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_layer_norm(device, dtype):
    x = normal(5, WIDTH, dtype=dtype)
    weight, bias = normal(2, WIDTH, dtype=dtype, seed=1)
    exact = F.layer_norm(x.double(), [WIDTH], weight.double(), bias.double(), eps=1e-5)
    assert_near(ops.layer_norm(*on(device, x, weight, bias), eps=1e-5), exact, dtype)


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax(device, dtype, dim):
    x = normal(3, 6, WIDTH, dtype=dtype) * 3
    assert_near(ops.softmax(*on(device, x), dim=dim), F.softmax(x.double(), dim), dtype)
    assert_near(ops.log_softmax(*on(device, x), dim=dim), F.log_softmax(x.double(), dim), dtype)


@pytest.mark.parametrize("dim", [0, -1])
def test_topk(device, dim):
    x = normal(9, WIDTH)
    values, indices = ops.topk(*on(device, x), k=5, dim=dim)
    assert_equal(values, x.topk(5, dim).values)
    assert_equal(indices, x.topk(5, dim).indices)


def draw(logits, uniform, temperature, top_k, top_p):
    ranked, order = (logits.double() / temperature).sort(descending=True)
    kept = ranked[:, : top_k or None].softmax(-1)
    kept[kept.cumsum(-1) - kept >= top_p] = 0
    weights = torch.zeros_like(ranked).scatter(-1, order[:, : kept.shape[1]], kept)
    cumulative = weights.cumsum(-1) / weights.sum(-1, keepdim=True)
    return (cumulative <= uniform[:, None]).sum(-1)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1, 0, 1), (0.7, 20, 1), (1.3, 0, 0.8), (0.9, 40, 0.6)]
)
def test_sample(device, temperature, top_k, top_p):
    logits, uniform = normal(16, WIDTH) * 2, torch.linspace(0.03, 0.97, 16)
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    actual = ops.sample(*on(device, logits, uniform), **options)
    assert_equal(actual, draw(logits, uniform, **options))


def test_sample_takes_a_temperature_for_each_row(device):
    logits, uniform = normal(2, WIDTH), torch.tensor([0.5, 0.5])
    (temperature,) = on(device, torch.tensor([0.0, 2.0]))
    actual = to_torch(ops.sample(*on(device, logits, uniform), temperature=temperature))
    assert actual.tolist() == [logits[0].argmax(), draw(logits, uniform, 2, 0, 1)[1]]
