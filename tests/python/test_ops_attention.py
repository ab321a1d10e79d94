import pytest
import torch
import torch.nn.functional as F

import stoker
from stoker import ops
from torch_peer import FLOATS, assert_equal, assert_near, normal, on, to_torch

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


def test_rope_in_pairs_on_part_of_a_row(device):
    x = normal(3, 5, 2 * HEAD, dtype="bf16")
    cos, sin = (table[:, : HEAD // 2] for table in rotary_tables(torch.arange(5), "f32"))
    pairs = torch.view_as_complex(x[..., :HEAD].double().unflatten(-1, (-1, 2)))
    turned = torch.view_as_real(pairs * torch.complex(cos, sin)).flatten(-2)
    tables = (table.repeat_interleave(2, -1) for table in (cos, sin))
    actual = ops.rope(*on(device, x, *tables), interleaved=True)
    assert_near(actual, torch.cat([turned, x[..., HEAD:].double()], -1), "bf16")


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize(("depth", "value_depth"), [(72, 72), (100, 100), (192, 128), (256, 256)])
def test_attention_with_a_softcap_and_its_lse(device, depth, value_depth, queries, dtype):
    q = normal(1, 3, queries, depth, dtype=dtype)
    k = normal(1, 1, 600, depth, dtype=dtype, seed=1)
    v = normal(1, 1, 600, value_depth, dtype=dtype, seed=2)
    scores = 3 * torch.tanh(q.double() @ k.double().mT * 0.1 / 3)
    scores = scores.masked_fill(distances(queries, 600) < 0, -torch.inf)
    options = {"scale": 0.1, "softcap": 3, "causal": True}
    y, lse = ops.attention(*on(device, q, k, v), **options, return_lse=True)
    assert_near(y, scores.softmax(-1) @ v.double(), dtype)
    assert_near(lse, scores.logsumexp(-1), "f32")


def test_attention_writes_one_output_or_two(device):
    heads = on(device, *make_heads(2, 3))
    y, lse = on(device, torch.zeros(2, 6, 2, HEAD), torch.zeros(2, 6, 2))
    assert ops.attention(*heads, out=y) is y
    assert ops.attention(*heads, return_lse=True, out=(y, lse))[1] is lse
    with pytest.raises(stoker.Error, match="expected 1 outputs"):
        ops.attention(*heads, out=(y, lse))


@pytest.mark.parametrize("dtype", FLOATS)
def test_token_major_forms(device, dtype):
    heads = make_heads(37, 37, dtype)
    exact = attend(*heads, distances(37, 37) >= 0)[0].transpose(0, 1)
    q, k, v = on(device, *(x[0].transpose(0, 1) for x in heads))
    assert_near(ops.causal_attention(q, k, v), exact, dtype)
    for past, end in [(0, 1), (1, 30), (30, 31)]:
        actual = ops.cached_attention(q.slice(0, past, end), k, v, past=past)
        assert_near(actual, exact[past:end], dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("queries", "q_lens"), [(1, [1, 0, 1]), (30, [30, 11, 1])])
def test_paged_attention(device, queries, q_lens, dtype):
    """The first two sequences share their first pages."""
    q, (k, v) = normal(3, 6, queries, HEAD, dtype=dtype), normal(2, 60, 12, 2, HEAD, dtype=dtype)
    table = torch.stack([torch.randperm(60, generator=torch.manual_seed(n)) for n in (0, 0, 1)])
    lens, exact = [700, 40, 13], torch.zeros(q.shape, dtype=torch.float64)
    for b, (count, length) in enumerate(zip(q_lens, lens, strict=True)):
        cache = (x[table[b]].flatten(0, 1)[:length].transpose(0, 1) for x in (k, v))
        apart = distances(count, length)
        exact[b, :, :count] = attend(q[b, :, :count], *cache, (apart >= 0) & (apart <= 600))
    *operands, counts = on(device, q, k, v, table, torch.tensor(lens), torch.tensor(q_lens))
    assert_near(ops.paged_attention(*operands, q_lens=counts, window_left=600), exact, dtype)


@pytest.mark.parametrize(("dtype", "cache_dtype"), [("bf16", "bf16"), ("f32", "f16")])
def test_attention_over_more_tiles_than_a_gpu_has_processors(device, dtype, cache_dtype):
    q, (k, v) = normal(25, 6, 140, 16, dtype=dtype), normal(2, 25, 2, 150, 16, dtype=cache_dtype)
    lens = torch.arange(25) * 150 // 24
    apart = (lens - 150)[:, None, None, None] + distances(140, 150)
    actual = ops.attention(*on(device, q, k, v), causal=True, kv_len=on(device, lens)[0])
    assert_near(actual, attend(q, k, v, apart >= 0).nan_to_num(), dtype)


@pytest.mark.parametrize("window", [None, 530])
@pytest.mark.parametrize(("dtype", "cache_dtype"), [("bf16", "bf16"), ("f32", "f16")])
def test_invariant_attention_has_the_same_bits_however_it_is_cut(
    device, dtype, cache_dtype, window
):
    tokens = 1120
    q = 3 * normal(1, 4, tokens, HEAD, dtype=dtype)
    k, v = normal(2, 1, 2, tokens, HEAD, dtype=cache_dtype, seed=1)
    order = torch.randperm(tokens // 16, generator=torch.manual_seed(0))
    pages = (x[0].transpose(0, 1).reshape(-1, 16, 2, HEAD)[order] for x in (k, v))
    cache, paged = on(device, k, v), on(device, *pages, order.argsort()[None])
    options = {"window_left": window, "contract": stoker.Contract(batch_invariant=True)}

    whole = ops.attention(*on(device, q), *cache, causal=True, **options)
    apart = distances(tokens, tokens)
    assert_near(whole, attend(q, k, v, (apart >= 0) & (apart <= (window or tokens))), dtype)
    for first, end in [(0, 1), (511, 512), (512, 513), (505, 520), (700, 1050), (1119, 1120)]:
        part, length = on(device, q[:, :, first:end], torch.tensor([end]))
        expected = to_torch(whole)[:, :, first:end]
        assert_equal(ops.attention(part, *cache, causal=True, kv_len=end, **options), expected)
        assert_equal(ops.paged_attention(part, *paged, length, **options), expected)
