import pytest
import torch

import stoker
from stoker import ops
from torch_peer import FLOATS, INTEGERS, assert_equal, assert_near, normal, on

INVARIANT = stoker.Contract(batch_invariant=True)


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


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("transposed", [False, True])
def test_matmul_of_grouped_heads(device, dtype, transposed):
    a, b = normal(2, 6, 24, 40, dtype=dtype), normal(2, 2, 40, 56, dtype=dtype, seed=1)
    x, weight = on(device, a, b.mT if transposed else b)
    actual = ops.matmul(x, weight.transpose(-1, -2) if transposed else weight)
    assert_near(actual, a.double() @ b.double().repeat_interleave(3, 1), dtype)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("rows", [64, 1024, 1096])
def test_matmul_of_enough_outputs_for_the_largest_tiles(device, rows, dtype):
    a, b = normal(2048, 128, dtype=dtype)[:rows], normal(128, 3072, dtype=dtype, seed=1)
    exact = (a.float() @ b.float()).double()
    x, weight, flipped = on(device, a, b, b.T)
    assert_near(ops.matmul(x, weight), exact, dtype)
    assert_near(ops.matmul(x, flipped.transpose(0, 1), contract=INVARIANT), exact, dtype)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(33, 2601, 70), (48, 256, 192)])
def test_matmul_of_bytes(device, rows, depth, columns, dtype, transposed):
    generator = torch.Generator().manual_seed(0)
    a, b = (
        torch.randint(256, shape, generator=generator).to(INTEGERS[dtype])
        for shape in [(rows, depth), (depth, columns)]
    )
    x, weight = on(device, a, b.T if transposed else b)
    weight = weight.transpose(0, 1) if transposed else weight
    exact, limits = a.long() @ b.long(), torch.iinfo(a.dtype)
    assert_equal(ops.matmul(x, weight), exact.int())
    assert_equal(ops.matmul(x, weight, out_dtype=dtype), exact.to(a.dtype))
    clamped = exact.clamp(limits.min, limits.max).to(a.dtype)
    assert_equal(ops.matmul(x, weight, out_dtype=dtype, saturate=True), clamped)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("count", [0, 2, 131, 200])
def test_matmul_rows(device, count, dtype, packed):
    a, b = normal(2, 200, 48, dtype=dtype), normal(48, 72, dtype=dtype, seed=1)
    exact = a.double() @ b.double()
    exact[:, count:] = 0
    a[:, count:] = torch.nan
    x, weight, rows = on(device, a, b, torch.tensor([count]))
    assert_near(ops.matmul_rows(x, ops.pack(weight) if packed else weight, rows), exact, dtype)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rows", [1, 150])
def test_an_epilogue_sees_the_sum_before_it_is_rounded(device, rows, dtype, packed):
    a, b = normal(rows, 64, dtype=dtype), normal(64, 136, dtype=dtype, seed=1)
    bias = torch.full((136,), 256, dtype=FLOATS[dtype])
    x, weight, addend = on(device, a, b, bias)
    weight = ops.pack(weight) if packed else weight
    exact = a.double() @ b.double()
    actual = ops.matmul_bias(x, weight, addend, epilogue="silu(sub(x0, 256))")
    assert_near(actual, torch.nn.functional.silu(exact), dtype)
    actual = ops.matmul(x, weight, epilogue="gelu_erf(x0)")
    assert_near(actual, torch.nn.functional.gelu(exact), dtype)


def test_a_packed_weight_describes_its_matrix(device):
    matrix = stoker.tensor(normal(8, 64), device=device)
    plain, quantised = ops.pack(matrix), ops.pack(ops.quantize(matrix, format="q8_0"), "q8_0")
    assert (plain.shape, plain.dtype, plain.format) == ((8, 64), "f32", None)
    assert (quantised.shape, quantised.dtype, quantised.format) == ((8, 68), "u8", "q8_0")
    assert plain.device == matrix.device
