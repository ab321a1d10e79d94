import pytest
import torch
import torch.nn.functional as F

import stoker
from stoker import ops
from torch_peer import DTYPES, FLOATS, assert_equal, normal, on


@pytest.mark.parametrize("target", DTYPES)
@pytest.mark.parametrize("source", ["f32", "bf16", "i32", "bool"])
def test_cast(device, source, target):
    # Within every type's range, since PyTorch leaves the rest undefined.
    x = (normal(5, 37).abs() * 20).to(DTYPES[source])
    actual = ops.cast(*on(device, x), to=target)
    assert actual.dtype == target
    assert_equal(ops.cast(actual, to="f64"), x.to(DTYPES[target]).double())


def test_cast_clamps_floats_to_integers(device):
    x = torch.tensor([-1e9, -1.9, torch.nan, 1.9, torch.inf])
    expected = torch.tensor([-128, -1, 0, 1, 127], dtype=torch.int8)
    assert_equal(ops.cast(*on(device, x), to="i8"), expected)


def test_copy_makes_a_view_dense(device):
    x = normal(3, 4, 5)
    dense = ops.copy(stoker.tensor(x, device=device).transpose(0, 2))
    assert dense.strides == (12, 3, 1)
    assert_equal(dense, x.transpose(0, 2))


@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
@pytest.mark.parametrize("dtype", FLOATS)
def test_embedding(device, dtype, index_type):
    table = normal(11, 70, dtype=dtype)
    ids = torch.tensor([[10, 0, 3], [3, 3, 7]], dtype=index_type)
    assert_equal(ops.embedding(*on(device, table, ids)), F.embedding(ids, table))


def test_embedding_from_a_tied_weight(device):
    table, ids = normal(40, 64, dtype="bf16"), torch.tensor([39, 0, 17])
    weight = ops.pack(*on(device, table.T))
    assert_equal(ops.embedding(weight.transposed(), *on(device, ids)), F.embedding(ids, table))


def test_cache_write_at_updates_and_returns_the_cache(device):
    cache, new = normal(2, 9, 8, dtype="f16"), normal(2, 3, 8, dtype="f16", seed=1)
    dst, src, pos = on(device, cache, new, torch.tensor([4]))
    assert ops.cache_write_at(dst, src, pos, dim=1) is dst
    assert_equal(dst, cache.index_copy(1, torch.arange(4, 7), new))


@pytest.mark.parametrize("row", [-1, 4])
def test_an_id_outside_the_table_is_an_error(device, row):
    table, ids = on(device, normal(4, 8), torch.tensor([row]))
    with pytest.raises(stoker.Error) as raised:
        ops.embedding(table, ids).numpy()
    assert raised.value.code == "out_of_range"
