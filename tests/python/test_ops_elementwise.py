import pytest
import torch
import torch.nn.functional as F

from stoker import ops
from torch_peer import DTYPES, FLOATS, assert_equal, assert_near, normal, on

UNARY = {
    "neg": torch.neg,
    "exp": torch.exp,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "softplus": F.softplus,
    "gelu_erf": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}
BINARY = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "swiglu": lambda gate, up: F.silu(gate) * up,
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_unary(device, name, dtype):
    x = normal(7, 131, dtype=dtype)
    assert_near(getattr(ops, name)(*on(device, x)), UNARY[name](x.double()), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BINARY)
def test_binary_broadcasts(device, name, dtype):
    a, b = normal(3, 1, 67, dtype=dtype), normal(5, 1, dtype=dtype, seed=1)
    assert_near(getattr(ops, name)(*on(device, a, b)), BINARY[name](a.double(), b.double()), dtype)


@pytest.mark.parametrize("dtype", ["u8", "i8", "i16", "i32", "i64"])
@pytest.mark.parametrize("name", ["add", "sub", "mul"])
def test_integers_wrap(device, name, dtype):
    limits = torch.iinfo(DTYPES[dtype])
    a = torch.tensor([limits.max, limits.min, 3, 0], dtype=DTYPES[dtype])
    b = torch.tensor([2, 1, 5, 7], dtype=DTYPES[dtype])
    assert_equal(getattr(ops, name)(*on(device, a, b)), BINARY[name](a, b))


def test_relu_keeps_nan(device):
    x = torch.tensor([torch.nan, -1, 2]).repeat(23)
    assert_equal(ops.relu(*on(device, x)), torch.relu(x))


def test_fused_expression(device):
    a, b = normal(4, 50), normal(50, seed=1)
    actual = ops.fused_expr(*on(device, a, b), expr="mul(silu(x0), add(x1, 0.5))")
    assert_near(actual, F.silu(a.double()) * (b.double() + 0.5), "f32")
