import pytest
import torch

import stoker
from stoker import ops
from torch_peer import FLOATS, assert_equal, assert_near, normal, on


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("left", "right"), [((1, 70), (70, 33)), ((37, 129), (129, 50)), ((2, 1, 5, 9), (3, 9, 4))]
)
def test_matmul(device, left, right, dtype):
    a, b = normal(*left, dtype=dtype), normal(*right, dtype=dtype, seed=1)
    assert_near(ops.matmul(*on(device, a, b)), a.double() @ b.double(), dtype)


def test_matmul_of_nothing_is_zero(device):
    a, b = normal(3, 2, 0), normal(3, 0, 3)
    assert_equal(ops.matmul(*on(device, a, b)), a @ b)


def test_matmul_of_halves_can_give_f32(device):
    a = torch.full((1, 4096), 64, dtype=torch.float16)
    assert ops.matmul(*on(device, a, a.T), out_dtype="f32").numpy().item() == 2**24


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_matmul_bias(device, dtype, packed):
    a, b = normal(13, 96, dtype=dtype), normal(96, 45, dtype=dtype, seed=1)
    bias = normal(45, dtype=dtype, seed=2)
    x, weight, addend = on(device, a, b, bias)
    actual = ops.matmul_bias(x, ops.pack(weight) if packed else weight, addend)
    assert_near(actual, torch.addmm(bias.double(), a.double(), b.double()), dtype)


def test_a_packed_weight_describes_its_matrix(device):
    matrix = stoker.tensor(normal(8, 64), device=device)
    plain, quantised = ops.pack(matrix), ops.pack(ops.quantize(matrix, format="q8_0"), "q8_0")
    assert (plain.shape, plain.dtype, plain.format) == ((8, 64), "f32", None)
    assert (quantised.shape, quantised.dtype, quantised.format) == ((8, 68), "u8", "q8_0")
    assert plain.device == matrix.device
