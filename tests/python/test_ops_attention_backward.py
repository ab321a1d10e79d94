"""The gradients of attention and rope, against PyTorch's autograd in f64."""

import pytest
import torch
import torch.nn.functional as F

from stoker import ops
from torch_peer import FLOATS, assert_near, normal, on

HEAD = 64
NAMES = {dtype: name for name, dtype in FLOATS.items()}


def assert_gradients(actual, function, g, *inputs):
    leaves = [x.double().requires_grad_() for x in inputs]
    exact = torch.autograd.grad(function(*leaves), leaves, g.double())
    for ours, theirs, x in zip(actual, exact, inputs, strict=True):
        assert_near(ours, theirs, NAMES[x.dtype])


def draw(queries, keys, dtype="f32", cache_dtype=None):
    """g, q, k and v, of six query heads that share two key heads."""
    rows = normal(2, 2, 6, queries, HEAD, dtype=dtype)
    return *rows, *normal(2, 2, 2, keys, HEAD, dtype=cache_dtype or dtype, seed=1)


def distances(queries, keys):
    """From each key to each query, with the last query on the last key."""
    return torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)


def masked(mask):
    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("saved", [False, True])
def test_causal(device, dtype, saved):
    tensors = draw(150, 300, dtype)
    g, *heads = on(device, *tensors)
    y, lse = ops.attention(*heads, causal=True, return_lse=True) if saved else (None, None)
    actual = ops.attention_backward(g, *heads, causal=True, y=y, lse=lse)
    assert_gradients(actual, masked(distances(150, 300) >= 0), *tensors)


def test_the_first_rows_of_a_long_sequence(device):
    """They see so few keys that their gradients, and their errors, are many times the RMS."""
    tensors = normal(4, 1, 1, 1024, HEAD, dtype="bf16")
    g, *heads = on(device, *tensors)
    y, lse = ops.attention(*heads, causal=True, return_lse=True)
    actual = ops.attention_backward(g, *heads, causal=True, y=y, lse=lse)
    assert_gradients(actual, masked(distances(1024, 1024) >= 0), *tensors)


@pytest.mark.parametrize("cache_dtype", ["f16", "bf16"])
def test_a_window_over_a_half_cache(device, cache_dtype):
    tensors, apart = draw(20, 45, "f32", cache_dtype), distances(20, 45)
    actual = ops.attention_backward(*on(device, *tensors), window_left=7, window_right=2)
    assert_gradients(actual, masked((apart <= 7) & (apart >= -2)), *tensors)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_every_bias_at_once(device, dtype):
    tensors, slopes, bias = draw(30, 90, dtype), torch.linspace(0.01, 0.06, 6), normal(30, 90)
    lens = torch.tensor([90, 41])

    def attend(q, k, v):
        k, v = (x.repeat_interleave(3, 1) for x in (k, v))
        apart = torch.arange(30)[:, None] + 5 - torch.arange(90)
        scores = 2 * torch.tanh(0.2 * q @ k.mT / 2) - slopes.double()[:, None, None] * apart.abs()
        hidden = torch.arange(90) >= lens[:, None, None, None]
        return (scores + bias).masked_fill(hidden, -torch.inf).softmax(-1) @ v

    operands = on(device, *tensors, slopes, bias, lens)
    actual = ops.attention_backward(*operands, scale=0.2, softcap=2, q_offset=5)
    assert_gradients(actual, attend, *tensors)


def test_rows_that_a_bias_of_the_lowest_float_covers(device):
    """Their log-sum-exp is that float too, and says nothing of how many keys share the weight."""
    tensors, bias = draw(3, 10), torch.zeros(3, 10)
    bias[1] = torch.finfo().min
    g, *heads, mask = on(device, *tensors, bias)
    y, lse = ops.attention(*heads, mask=mask, return_lse=True)

    def attend(q, k, v):
        k, v = (x.repeat_interleave(3, 1) for x in (k, v))
        return (q @ k.mT / 8 + bias).softmax(-1) @ v

    assert_gradients(ops.attention_backward(g, *heads, mask=mask, y=y, lse=lse), attend, *tensors)


@pytest.mark.parametrize("dtype", FLOATS)
def test_token_major(device, dtype):
    tensors = [x[0].transpose(0, 1) for x in draw(37, 37, dtype)]

    def attend(*by_token):
        heads = (x.transpose(0, 1) for x in by_token)
        return masked(distances(37, 37) >= 0)(*heads).transpose(0, 1)

    assert_gradients(ops.causal_attention_backward(*on(device, *tensors)), attend, *tensors)


@pytest.mark.parametrize("dtype", FLOATS)
def test_rope(device, dtype):
    tensors = *normal(2, 2, 3, 9, HEAD, dtype=dtype), *normal(2, 9, HEAD, dtype=dtype, seed=1)

    def rotate(x, cos, sin):
        low, high = x.chunk(2, -1)
        return x * cos + torch.cat([-high, low], -1) * sin

    assert_gradients(ops.rope_backward(*on(device, *tensors)), rotate, *tensors)


def test_rope_in_pairs_at_positions_that_repeat(device):
    g, x = normal(2, 2, 3, 4, HEAD, dtype="bf16")
    cos, sin = normal(2, 7, HEAD // 2, seed=1)
    positions = torch.tensor([[0, 1, 2, 2], [6, 1, 0, 3]])

    def rotate(x, cos, sin):
        turned, rest = x.chunk(2, -1)
        partners = torch.stack([-turned[..., 1::2], turned[..., ::2]], -1).flatten(-2)
        turned = turned * cos[positions][:, None] + partners * sin[positions][:, None]
        return torch.cat([turned, rest], -1)

    operands = on(device, g, x, cos, sin, positions)
    assert_gradients(ops.rope_backward(*operands, interleaved=True), rotate, g, x, cos, sin)

    in_place, _, *tables = operands
    ops.rope_backward(
        in_place, None, *tables, interleaved=True, parameter_grads=False, out=in_place
    )
    assert_gradients([in_place], lambda x: rotate(x, cos.double(), sin.double()), g, x)
