import numpy as np
import pytest
import torch

import stoker
from stoker import ops
from torch_peer import FLOATS, assert_equal, assert_near, normal, on, to_torch

FORMATS = ["q4_0", "q8_0", "q4_k", "q6_k"]
STRICT = stoker.Contract(precision="strict")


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


@pytest.fixture(params=FORMATS)
def quantised(request, device):
    """A matrix, its format, its blocks, and what the gguf package decodes them to."""
    gguf = pytest.importorskip("gguf")
    matrix, name = normal(40, 512, seed=3), request.param
    blocks = ops.quantize(*on(device, matrix), format=name)
    decoded = gguf.dequantize(blocks.numpy(), gguf.GGMLQuantizationType[name.upper()])
    return matrix, name, blocks, torch.from_numpy(decoded)


def test_dequantize_equals_gguf(quantised):
    _, name, blocks, decoded = quantised
    assert_equal(ops.dequantize(blocks, format=name), decoded)


def test_quantize_loses_no_more_than_its_bits_must(quantised):
    matrix, name, _, decoded = quantised
    rms_error = {"q4_0": 0.09, "q8_0": 0.0056, "q4_k": 0.075, "q6_k": 0.019}[name]
    assert (decoded - matrix).square().mean().sqrt() < rms_error


@pytest.mark.parametrize("name", ["q4_0", "q8_0"])
def test_quantize_is_as_good_as_gguf(device, name):
    gguf = pytest.importorskip("gguf")
    matrix, kind = normal(64, 512), gguf.GGMLQuantizationType[name.upper()]
    ours = ops.quantize(*on(device, matrix), format=name).numpy()
    errors = [
        np.linalg.norm(gguf.dequantize(blocks, kind) - matrix.numpy())
        for blocks in (ours, gguf.quantize(matrix.numpy(), kind))
    ]
    assert errors[0] <= 1.02 * errors[1]


def test_embedding_from_a_quantised_table(device, quantised):
    _, name, blocks, decoded = quantised
    ids = torch.tensor([39, 2, 2])
    assert_equal(ops.embedding(blocks, *on(device, ids), format=name), decoded[ids])
    assert_equal(ops.embedding(ops.pack(blocks, name), *on(device, ids)), decoded[ids])


@pytest.mark.parametrize("rows", [1, 19])
def test_strict_matmul_quant(device, quantised, rows):
    _, name, blocks, decoded = quantised
    x = normal(rows, 512)
    actual = ops.matmul_quant(*on(device, x), blocks, format=name, contract=STRICT)
    assert_near(actual, x.double() @ decoded.double().T, "f32")


@pytest.mark.parametrize("rows", [1, 19])
def test_packed_matmul_quant_errs_by_no_more_than_8_bit_activations(device, quantised, rows):
    _, name, blocks, decoded = quantised
    x = normal(rows, 512)
    actual = to_torch(ops.matmul_quant(*on(device, x), ops.pack(blocks, name)))
    allowed = x.abs().amax(-1, keepdim=True) / 254 * decoded.abs().sum(-1)
    assert ((actual - x @ decoded.T).abs() <= allowed).all()
