"""The reductions and cumsum."""

import pytest
import torch

import stoker
from stoker import ops
from torch_peer import DTYPES, FLOATS, assert_equal, assert_near, normal, on

SHAPE = (3, 6, 203)
DIMS = [[0], [-1], [2, 0], [0, 1, 2]]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["sum", "mean"])
def test_sum_and_mean(device, name, dtype):
    x = normal(*SHAPE, dtype=dtype) + 0.5
    for dims in DIMS:
        actual = getattr(ops, name)(*on(device, x), dims=dims)
        assert_near(actual, getattr(torch, name)(x.double(), dims), dtype)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "i16"])
@pytest.mark.parametrize("name", ["amax", "amin"])
def test_amax_and_amin(device, name, dtype):
    x = (normal(*SHAPE) * 100).to(DTYPES[dtype])
    for dims in DIMS:
        actual = getattr(ops, name)(*on(device, x), dims=dims, keepdim=True)
        assert_equal(actual, getattr(torch, name)(x, dims, keepdim=True))


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_argmax_and_argmin(device, name, keepdim):
    x = normal(*SHAPE).round()  # With ties.
    x[1, 2, 77] = x[1, 2, 150] = torch.nan
    for dim in range(-1, 2):
        actual = getattr(ops, name)(*on(device, x), dim=dim, keepdim=keepdim)
        assert_equal(actual, getattr(torch, name)(x, dim, keepdim))


def test_to_shape(device):
    x = normal(*SHAPE) + 0.5
    for shape, dims in [([6, 1], [0, 2]), ([3, 1, 203], [1]), ([], [0, 1, 2])]:
        total = ops.sum_to_shape(*on(device, x), shape=shape)
        assert_near(total, x.double().sum_to_size(shape), "f32")
        assert_equal(ops.amax_to_shape(*on(device, x), shape=shape), x.amax(dims).reshape(shape))
    assert_equal(ops.sum_to_shape(*on(device, x), shape=SHAPE), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_cumsum(device, dtype):
    x = normal(*SHAPE, dtype=dtype)
    for dim in range(-1, 2):
        assert_near(ops.cumsum(*on(device, x), dim=dim), x.double().cumsum(dim), dtype)


@pytest.mark.parametrize("dtype", ["u8", "i32"])
def test_integers_add_up_to_i64(device, dtype):
    x = torch.full(SHAPE, torch.iinfo(DTYPES[dtype]).max, dtype=DTYPES[dtype])
    assert_equal(ops.sum(*on(device, x), dims=[0, 2]), x.sum([0, 2]))
    assert_equal(ops.cumsum(*on(device, x), dim=1), x.cumsum(1))


@pytest.mark.parametrize("shape", [(3, 300_000), (300_001, 3), (1500, 1040), (70_000, 16)])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_large_shapes(device, dtype, shape):
    x = normal(*shape, dtype=dtype) + 0.5
    (tensor,) = on(device, x)
    for dim in range(2):
        assert_near(ops.sum(tensor, dims=dim), x.double().sum(dim), dtype)
        assert_equal(ops.argmin(tensor, dim=dim), x.argmin(dim))
        assert_near(ops.cumsum(tensor, dim=dim), x.double().cumsum(dim), dtype)
        assert_near(ops.softmax(tensor, dim=dim), x.double().softmax(dim), dtype)
    exact = torch.nn.functional.layer_norm(x.double(), shape[1:])
    assert_near(ops.layer_norm(tensor, eps=1e-5), exact, dtype)


@pytest.mark.parametrize(
    ("name", "option"),
    [("sum", "dims"), ("argmin", "dim"), ("sum_to_shape", "shape"), ("cumsum", "dim")],
)
def test_the_axes_are_required(name, option):
    with pytest.raises(stoker.Error, match=f"`{option}` is required"):
        getattr(ops, name)(normal(2, 3))
