import pytest
import torch
import torch.nn.functional as F

from stoker import ops
from torch_peer import FLOATS, assert_near, normal, on

HEAD = 64


def rotary_tables(positions, dtype):
    angles = torch.outer(positions.double(), 1e4 ** -torch.linspace(0, 1, HEAD // 2).double())
    angles = torch.cat([angles, angles], -1)
    return angles.cos().to(FLOATS[dtype]), angles.sin().to(FLOATS[dtype])


def rotate(x, cos, sin):
    low, high = x.double().chunk(2, -1)
    return x.double() * cos + torch.cat([-high, low], -1) * sin


@pytest.mark.parametrize("dtype", FLOATS)
def test_rope(device, dtype):
    x = normal(2, 3, 9, HEAD, dtype=dtype)
    cos, sin = rotary_tables(torch.arange(9), dtype)
    assert_near(ops.rope(*on(device, x, cos, sin)), rotate(x, cos, sin), dtype)


def test_rope_picks_rows_by_position(device):
    x, positions = normal(2, 3, HEAD), torch.tensor([17, 0, 5])
    cos, sin = rotary_tables(torch.arange(20), "f32")
    *operands, picked = on(device, x, cos, sin, positions)
    exact = rotate(x, cos[positions], sin[positions])
    assert_near(ops.rope(*operands, positions=picked), exact, "f32")


def make_heads(queries, keys, dtype="f32"):
    """Six query heads that share two key heads."""
    return normal(2, 6, queries, HEAD, dtype=dtype), *normal(2, 2, 2, keys, HEAD, dtype=dtype)


def attend(q, k, v, mask=None, scale=None):
    return F.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), mask, scale=scale, enable_gqa=True
    )


def distances(queries, keys):
    """From each key to each query, with the last query on the last key."""
    return torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("queries", "keys"), [(70, 70), (5, 133), (1, 600)])
def test_causal_attention(device, queries, keys, dtype):
    heads = make_heads(queries, keys, dtype)
    exact = attend(*heads, distances(queries, keys) >= 0)
    assert_near(ops.attention(*on(device, *heads), causal=True), exact, dtype)


def test_attention_in_a_window(device):
    heads, apart = make_heads(20, 45), distances(20, 45)
    actual = ops.attention(*on(device, *heads), window_left=7, window_right=2, scale=0.2)
    assert_near(actual, attend(*heads, (apart <= 7) & (apart >= -2), scale=0.2), "f32")


def test_attention_with_slopes_and_a_bias(device):
    heads, slopes, bias = make_heads(4, 30), torch.linspace(0.1, 0.6, 6), normal(4, 30, seed=5)
    *operands, mask = on(device, *heads, slopes, bias)
    exact = attend(*heads, bias.double() - slopes[:, None, None] * distances(4, 30).abs().double())
    assert_near(ops.attention(*operands, mask=mask), exact, "f32")


@pytest.mark.parametrize("as_tensor", [False, True])
def test_attention_ignores_keys_past_kv_len(device, as_tensor):
    q, k, v = make_heads(1, 50)
    k[:, :, 31:] = v[:, :, 31:] = torch.nan
    (kv_len,) = on(device, torch.tensor([31])) if as_tensor else (31,)
    exact = attend(q, k[:, :, :31], v[:, :, :31])
    assert_near(ops.attention(*on(device, q, k, v), kv_len=kv_len), exact, "f32")
