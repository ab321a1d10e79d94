"""Movement, indexing and cache writes, against PyTorch."""

import pytest
import torch
import torch.nn.functional as F

import stoker
from stoker import ops
from torch_peer import DTYPES, assert_equal, assert_near, normal, on

# One dtype of each size.
each_size = pytest.mark.parametrize("dtype", ["u8", "bf16", "f32", "i64"])
# Large enough for several threads and tiles: in whole vectors, and in none.
each_shape = pytest.mark.parametrize("shape", [(3, 160, 272), (2, 131, 301)])


def values(*shape, dtype, seed=0):
    return (normal(*shape, seed=seed).abs() * 40).to(DTYPES[dtype])


def indices(limit, *shape):
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(0))


def views(device, x):
    """The same values in both libraries: dense, transposed, offset and broadcast."""
    (ours,) = on(device, x)
    yield ours, x
    yield ours.transpose(1, 2), x.transpose(1, 2)
    yield ours.slice(2, 3, x.shape[2]), x[:, :, 3:]
    yield ours.slice(2, 1, 2).broadcast_to(x.shape), x[:, :, 1:2].expand(x.shape)


@each_size
@each_shape
def test_rearranging(device, dtype, shape):
    for ours, x in views(device, values(*shape, dtype=dtype)):
        assert_equal(ops.copy(ours), x)
        assert_equal(ops.triu(ours, diagonal=-5), x.triu(-5))
        assert_equal(ops.tril(ours), x.tril())
        for dim in range(-3, 0):
            assert_equal(ops.transpose(ours, dim0=dim, dim1=2), x.transpose(dim, 2))
            assert_equal(ops.flip(ours, dims=(dim,)), x.flip(dim))
            assert_equal(ops.roll(ours, shift=-37, dim=dim), x.roll(-37, dim))
            assert_equal(ops.concat(ours, ours, dim=dim), torch.cat([x, x], dim))


@each_size
@each_shape
@pytest.mark.parametrize("mode", ["constant", "replicate", "reflect", "circular"])
def test_pad(device, dtype, shape, mode):
    value = {"value": 7} if mode == "constant" else {}
    for ours, x in views(device, values(*shape, dtype=dtype)):
        for before, after in [(3, 70), (16, 32)]:
            actual = ops.pad(ours, pads=[(1, 0), (2, 5), (before, after)], mode=mode, **value)
            expected = F.pad(x[None].double(), (before, after, 2, 5, 1, 0), mode, **value)
            assert_equal(actual, expected[0].to(x.dtype))


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_outputs_too_large_for_a_cache(device, dtype):
    x = values(1, 3203, dtype=dtype) + values(4001 if dtype == "bf16" else 2003, 1, dtype=dtype)
    (ours,) = on(device, x)
    assert_equal(ops.transpose(ours, dim0=0, dim1=1), x.T)
    whole_lines = ours.slice(0, 0, x.shape[0] // 32 * 32).slice(1, 0, 3200)
    heads = x[: whole_lines.shape[0], :3200].unflatten(1, (25, 128))
    assert_equal(ops.transpose(whole_lines, dim0=0, dim1=1), heads.flatten(1).T)
    assert_equal(
        ops.transpose(whole_lines.reshape(heads.shape), dim0=0, dim1=1), heads.transpose(0, 1)
    )
    assert_equal(ops.flip(ours, dims=1), x.flip(1))
    assert_equal(ops.pad(ours, pads=[(1, 0), (3, 99)], mode="constant"), F.pad(x, (3, 99, 1, 0)))


def test_contiguous(device):
    x = normal(6, 50)
    actual = ops.contiguous(*on(device, x), shape=(4, 3, 20), strides=(1, 0, 9), offset=7)
    assert_equal(actual, x.as_strided((4, 3, 20), (1, 0, 9), 7))
    backwards = ops.contiguous(*on(device, x), shape=(300,), strides=(-1,), offset=299)
    assert_equal(backwards, x.flatten().flip(0))


@each_size
def test_fill_changes_only_its_view(device, dtype):
    x = values(5, 90, dtype=dtype)
    (ours,) = on(device, x)
    part = ours.slice(1, 3, 80)
    assert ops.fill(part, value=9) is part
    x[:, 3:80] = 9
    assert_equal(ours, x)


def test_concat_takes_a_long_list(device):
    pieces = [values(3, width, dtype="bf16", seed=width) for width in range(40)]
    assert_equal(ops.concat(on(device, *pieces), dim=1), torch.cat(pieces, 1))


@each_size
@each_shape
@pytest.mark.parametrize("dim", range(3))
def test_index_select_and_gather(device, dtype, shape, dim):
    for ours, x in views(device, values(*shape, dtype=dtype)):
        vector, each = indices(x.shape[dim], 75).int(), indices(x.shape[dim], 2, 100, 130)
        actual = ops.index_select(ours, *on(device, vector), dim=dim)
        assert_equal(actual, x.index_select(dim, vector))
        assert_equal(ops.gather(ours, *on(device, each), dim=dim), x.gather(dim, each))


def test_gather_down_many_columns(device):
    x, each = normal(2, 300, 768), indices(300, 2, 5, 768)
    assert_equal(ops.gather(*on(device, x, each), dim=1), x.gather(1, each))


@pytest.mark.parametrize("dtype", ["f64", "f32", "bf16", "i16"])
@pytest.mark.parametrize(
    ("shape", "dim", "addends"),
    [
        ((3, 160, 272), 1, 700),
        ((2, 131, 301), 2, 90),
        ((30011, 9), 0, 5000),
        ((30011, 16), 0, 5000),
        ((7,), 0, 70000),
    ],
)
def test_index_add_and_scatter_add(device, dtype, shape, dim, addends):
    def check(actual, exact):
        if dtype == "i16":
            assert_equal(actual, exact.long().short())
        else:
            assert_near(actual, exact, dtype)

    src_shape = (*shape[:dim], addends, *shape[dim + 1 :])
    base, src = values(*shape, dtype=dtype), values(*src_shape, dtype=dtype, seed=1) - 30
    vector, each = indices(shape[dim], addends), indices(shape[dim], *src_shape)
    actual = ops.index_add(*on(device, base, vector, src), dim=dim)
    check(actual, base.double().index_add(dim, vector, src.double()))
    actual = ops.scatter_add(*on(device, base, each, src), dim=dim)
    check(actual, base.double().scatter_add(dim, each, src.double()))


@each_size
@each_shape
def test_nonzero(device, dtype, shape):
    for ours, x in views(device, values(*shape, dtype=dtype) * indices(2, *shape).bool()):
        positions, count = ops.nonzero(ours)
        expected = x.flatten().nonzero().flatten()
        assert_equal(count, torch.tensor([len(expected)]))
        assert_equal(positions, F.pad(expected, (0, x.numel() - len(expected))))


@pytest.mark.parametrize("dim", range(3))
def test_cache_write_and_its_ring(device, dim):
    cache = normal(40, 40, 40, dtype="f16")
    new = normal(*(12 if axis == dim else 40 for axis in range(3)), seed=1)
    dst, src, pos = on(device, cache, new, torch.tensor([97]))
    ops.cache_write(dst, src, start=[5 * (axis == dim) for axis in range(3)], convert=True)
    cache.narrow(dim, 5, 12).copy_(new)
    assert_equal(dst, cache)
    ops.cache_write_ring(dst, src, pos, dim=dim, modulus=35, convert=True)
    assert_equal(dst, cache.index_copy(dim, (97 + torch.arange(12)) % 35, new.half()))


def test_paged_cache_write(device):
    pages, new, slots = normal(5, 4, 2, 8), normal(3, 2, 8, seed=1), torch.tensor([19, 0, 6])
    dst, src, where = on(device, pages, new, slots)
    assert ops.paged_cache_write(dst, src, where) is dst
    pages[slots // 4, slots % 4] = new
    assert_equal(dst, pages)


def test_pad_names_a_bad_mode_or_pair():
    with pytest.raises(stoker.Error, match="unknown mode 'edge'; expected one of constant"):
        ops.pad(normal(2), pads=[(1, 1)], mode="edge")
    with pytest.raises(stoker.Error, match="pairs, got 3 numbers"):
        ops.pad(normal(2), pads=[1, 1, 1], mode="constant")
