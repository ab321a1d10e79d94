import inspect

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import stoker
from stoker import ops
from torch_peer import DTYPES, FLOATS, assert_equal, assert_near, normal, on

# Any other operator is PyTorch's of the same name, so a new one is tested with no edit here.
RENAMED = {
    "step": lambda x: (x > 0).to(x.dtype),
    "gelu_erf": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "swiglu": lambda gate, up: F.silu(gate) * up,
}


def inputs_of(name):
    parameters = inspect.signature(getattr(ops, name)).parameters.values()
    return [p.name for p in parameters if p.name not in ("out", "contract")]


def is_plain_elementwise(name):
    if name in ("pack", "where") or len(inputs_of(name)) > 2:
        return False
    try:
        stoker.fuse(lambda x: getattr(ops, name)(*[x] * len(inputs_of(name))))
    except stoker.Error:
        return False
    return True


PLAIN = [name for name in ops.__all__ if is_plain_elementwise(name)]


def peer_of(name):
    return RENAMED.get(name) or getattr(torch, name, None) or getattr(F, name)


def test_the_plain_operators_were_found():
    assert {"add", "swiglu", "ge", "neg", "gelu_tanh"} <= set(PLAIN)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", PLAIN)
def test_floats(device, name, dtype):
    operands = [normal(3, 1, 67, dtype=dtype), normal(5, 1, dtype=dtype, seed=1)]
    operands = operands[: len(inputs_of(name))]
    actual = getattr(ops, name)(*on(device, *operands))
    exact = peer_of(name)(*(x.double() for x in operands))
    if exact.dtype == torch.bool:
        assert_equal(actual, exact)
    else:
        assert_near(actual, exact, dtype)


@pytest.mark.parametrize("dtype", ["u8", "i8", "i16", "i32", "i64"])
def test_integers_wrap(device, dtype):
    limits = torch.iinfo(DTYPES[dtype])
    a = torch.tensor([limits.max, limits.min, 3, 0, 100], dtype=DTYPES[dtype])
    b = torch.tensor([2, 1, 3, 7, limits.min + 9], dtype=DTYPES[dtype])
    for name in ["neg", "abs", "square", "sign", "relu"]:
        assert_equal(getattr(ops, name)(*on(device, a)), peer_of(name)(a))
    for name in ["add", "sub", "mul", "maximum", "minimum", "remainder", "eq", "ne", "lt", "ge"]:
        assert_equal(getattr(ops, name)(*on(device, a, b)), peer_of(name)(a, b))
    assert_equal(ops.affine(*on(device, a), scale=3, shift=5), a * 3 + 5)
    assert_equal(ops.clamp(*on(device, a), min=1, max=2**62), a.clamp(1, min(limits.max, 2**62)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_operators_with_parameters(device, dtype):
    x = normal(7, 131, dtype=dtype)
    (ours,), exact = on(device, x), x.double()
    assert_near(ops.affine(ours, scale=0.3, shift=-2), exact * 0.3 - 2, dtype)
    assert_near(ops.affine(ours, shift=1), exact + 1, dtype)
    assert_equal(ops.clamp(ours, min=-0.5), x.clamp(min=-0.5))
    assert_equal(ops.clamp(ours, min=1, max=0.25), x.clamp(1, 0.25))
    base = x.sign() * (1 + x.tanh() / 4)
    for n in (0, 2, -5, 11):
        assert_near(ops.pow_int(*on(device, base), n=n), base.double() ** n, dtype)


@pytest.mark.parametrize("dtype", ["f64", "bf16", "i32", "bool"])
def test_where_and_masked_fill(device, dtype):
    a, b = ((normal(*shape, seed=len(shape)) * 9).to(DTYPES[dtype]) for shape in [(4, 35), (35,)])
    mask = normal(4, 1, seed=5) > 0
    assert_equal(ops.where(*on(device, mask, a, b)), torch.where(mask, a, b))
    assert_equal(ops.masked_fill(*on(device, a, mask), value=-3), a.masked_fill(mask, -3))


def test_in_place(device):
    x = normal(9, 33)
    (ours,) = on(device, x)
    assert ops.mul(ours, ours, out=ours) is ours
    assert_equal(ours, x * x)


def gated(a, b, leak=0.5):
    return ops.where((a > 0) & ~(b >= 1), ops.silu(a) * (b + leak), ops.clamp(2 - b**2, min=-1))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_formula_as_a_function_or_as_text(device, dtype):
    a, b = normal(4, 50, dtype=dtype), normal(50, dtype=dtype, seed=1)
    x, y = a.double(), b.double()
    exact = torch.where((x > 0) & (y < 1), F.silu(x) * (y + 0.5), (2 - y**2).clamp(min=-1))
    text = """where(mul(gt(x0, 0), lt(x1, 1)), mul(silu(x0), add(x1, 0.5)),
                    clamp(sub(2, pow_int(x1, 2)), min=-1))"""
    assert_near(stoker.fuse(gated)(*on(device, a, b)), exact, dtype)
    for expr in (gated, text, stoker.fuse(text)):
        assert_near(ops.fused_expr(*on(device, a, b), expr=expr), exact, dtype)


def test_a_function_of_any_number_of_inputs():
    x = normal(6)
    assert_equal(ops.fused_expr(x, x, x, expr=lambda *terms: sum(terms)), x + x + x)
    assert_equal(stoker.fuse(lambda *terms: np.float32(2) * terms[1], inputs=2)(-x, x), 2 * x)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x > 0 else -x, "no truth value; choose with stoker.ops.where"),
        (lambda x: x + torch.ones(2), "with its arguments and with numbers, got torch.Tensor"),
        (lambda x: None, "with numbers, got NoneType"),
        (lambda x: ops.softmax(x), "'softmax' is not an elementwise operator"),
        (lambda x: ops.exp(x, out=x), "only parameters go by keyword"),
        (lambda: 1, "takes 1 to 8 inputs, got 0"),
        (3, "expected a function or its text"),
    ],
)
def test_what_cannot_be_traced(function, words):
    with pytest.raises(stoker.Error, match=words):
        stoker.fuse(function)


def test_a_plan_fuses_a_chain(device):
    x = normal(4, 64, dtype="bf16")
    (ours,) = on(device, x)
    plan = stoker.capture(device, lambda: ops.relu(ops.add(ops.mul(ours, ours), ops.neg(ours))))
    assert plan.launches == 1
    assert_equal(plan.run(), torch.relu(x * x - x))
