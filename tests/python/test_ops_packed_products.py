"""Packed weights of a model's size, which a GPU cuts up differently for each number of tokens."""

import functools

import pytest
import torch

import stoker
from stoker import ops
from torch_peer import normal, on, to_torch

TOKENS = [1, 3, 9, 40, 130, 520]


@pytest.mark.parametrize("kind", ["q4_k", "q4_0", "bf16"])
@pytest.mark.parametrize(("rows", "depth"), [(4101, 2304), (18_000, 768)])
def test_any_number_of_tokens(device, rows, depth, kind):
    if device == "cpu":
        pytest.skip("the samples of `verify` reach all that the CPU does")
    dtype = "bf16" if kind == "bf16" else "f32"
    x, w = on(
        device, normal(max(TOKENS), depth, dtype=dtype), normal(rows, depth, dtype=dtype, seed=1)
    )
    if kind == "bf16":
        multiply = functools.partial(ops.matmul, b=ops.pack(w.transpose(0, 1)), out_dtype="f32")
    else:
        blocks = ops.quantize(w, format=kind)
        multiply = functools.partial(ops.matmul_quant, w=ops.pack(blocks, kind))
        w = ops.dequantize(blocks, format=kind)
    exact = to_torch(x).float() @ to_torch(w).float().T

    invariant = stoker.Contract(batch_invariant=True)
    whole = to_torch(multiply(x, contract=invariant))
    for tokens in TOKENS:
        last = x.slice(0, max(TOKENS) - tokens, max(TOKENS))
        assert torch.equal(to_torch(multiply(last, contract=invariant)), whole[-tokens:])
        for actual in (to_torch(multiply(last)), whole[-tokens:]):
            # Rounding x to 8 bits, the coarsest that is allowed, costs 0.5% of a typical result.
            torch.testing.assert_close(actual, exact[-tokens:], rtol=0, atol=0.04 * depth**0.5)
