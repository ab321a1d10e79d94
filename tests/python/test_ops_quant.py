import numpy as np
import pytest
import torch

import stoker
from stoker import ops
from torch_peer import assert_equal, assert_near, normal, on, to_torch

gguf = pytest.importorskip("gguf")

PLAINLY_ROUNDED = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "mxfp4"]
FORMATS = [*PLAINLY_ROUNDED, "q8_1", *(f"q{bits}_k" for bits in "234568"), "iq4_nl", "iq4_xs"]
STRICT = stoker.Contract(precision="strict")


def decode(blocks, name):
    """By the gguf package. It leaves out the two formats that only GGML's activations take."""
    if name not in ("q8_1", "q8_k"):
        return gguf.dequantize(blocks, gguf.GGMLQuantizationType[name.upper()])
    fields = [("d", "f2"), ("s", "f2"), ("q", "i1", 32)]
    if name == "q8_k":
        fields = [("d", "f4"), ("q", "i1", 256), ("sums", "i2", 16)]
    parts = blocks.view(np.dtype(fields))
    return (parts["d"].astype(np.float32)[..., None] * parts["q"]).reshape(len(blocks), -1)


@pytest.fixture(params=FORMATS)
def quantised(request, device):
    """A matrix, its format, its blocks, and what the gguf package decodes them to."""
    matrix, name = normal(40, 512, seed=3), request.param
    blocks = ops.quantize(*on(device, matrix), format=name)
    return matrix, name, blocks, torch.from_numpy(decode(blocks.numpy(), name))


@pytest.mark.parametrize("name", FORMATS)
def test_any_bytes_decode_to_the_bits_that_gguf_gives(device, name):
    width = ops.quantize(normal(512), format=name).shape[0]
    blocks = np.random.default_rng(0).integers(256, size=(256, width), dtype=np.uint8)
    blocks[:, 0] = np.arange(256)
    with np.errstate(all="ignore"):
        expected = decode(blocks, name)
    [table, ids] = on(device, blocks, np.arange(256))
    for decoded in (ops.dequantize(table, format=name), ops.embedding(ops.pack(table, name), ids)):
        actual = decoded.numpy()
        same_bits = actual.view(np.uint32) == expected.view(np.uint32)
        assert (same_bits | np.isnan(actual) & np.isnan(expected)).all()


@pytest.mark.parametrize("name", PLAINLY_ROUNDED)
def test_quantize_is_as_good_as_gguf(device, name):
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


# fmt: off
NF4_BOOK = torch.tensor([
    -1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
])
# fmt: on


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(("block_size", "low_first"), [(64, False), (128, True), (3, False)])
def test_nf4(device, dtype, block_size, low_first):
    matrix = normal(70, 384, seed=3)
    options = {"block_size": block_size, "low_first": low_first}
    w, absmax = ops.quantize(*on(device, matrix), format="nf4", **options)
    scales = matrix.unflatten(1, (-1, block_size)).abs().amax(-1)
    assert_equal(absmax, scales)
    scales = scales.repeat_interleave(block_size, 1)
    codes = ((matrix / scales)[..., None] - NF4_BOOK).abs().argmin(-1)
    first, second = codes.unflatten(1, (-1, 2)).to(torch.uint8).unbind(-1)
    assert_equal(w, first + 16 * second if low_first else 16 * first + second)

    decoded, ids = NF4_BOOK[codes] * scales, torch.tensor([69, 2, 2])
    assert_equal(ops.dequantize(w, absmax, format="nf4", **options), decoded)
    assert_equal(ops.embedding(w, *on(device, ids), absmax, format="nf4", **options), decoded[ids])
    for rows, weight in [(1, w), (3, ops.pack(w, "nf4")), (600, w)]:
        x = normal(rows, 384, dtype=dtype)
        actual = ops.matmul_nf4(*on(device, x), weight, absmax, **options)
        assert_near(actual, x.double() @ decoded.double().T, dtype)


@pytest.mark.parametrize("block_size", [64, 256])
def test_nf4_reads_what_bitsandbytes_wrote(device, block_size):
    peer = pytest.importorskip("bitsandbytes.functional")
    matrix = normal(40, 512)
    codes, state = peer.quantize_4bit(matrix, blocksize=block_size, quant_type="nf4")
    w, absmax = on(device, codes.reshape(40, -1), state.absmax.reshape(40, -1))
    expected = peer.dequantize_4bit(codes, state)
    assert_equal(ops.dequantize(w, absmax, format="nf4", block_size=block_size), expected)
    ours = ops.quantize(*on(device, matrix), format="nf4", block_size=block_size)
    decoded = to_torch(ops.dequantize(*ours, format="nf4", block_size=block_size))
    assert (decoded - matrix).norm() <= 1.02 * (expected - matrix).norm()
