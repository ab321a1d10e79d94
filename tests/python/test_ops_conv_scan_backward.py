"""The gradients of the convolutions and the scans, against PyTorch's autograd."""

import functools

import pytest
import torch
import torch.nn.functional as F

import stoker
from stoker import ops
from test_ops_state_space import recurrence
from torch_peer import FLOATS, assert_equal, assert_near, normal, on, to_torch

INVARIANT = stoker.Contract(batch_invariant=True)

# Enough for errors to build up, in the one dtype whose bound would show them.
STEPS = dict.fromkeys(FLOATS, 70) | {"f32": 600}


def draw(dtype, *shapes):
    return [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def autograd(forward, inputs, dtype):
    """Random gradients for the forward's outputs, and the exact ones that those give its inputs."""
    leaves = [tensor.double().clone().requires_grad_() for tensor in inputs]
    outputs = forward(*leaves)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    given = [normal(*y.shape, dtype=dtype, seed=10 + i) for i, y in enumerate(outputs)]
    return given, torch.autograd.grad(outputs, leaves, [g.double() for g in given])


def assert_matches(backward, forward, inputs, device, dtype, **options):
    (g, *gh), exact = autograd(forward, inputs, dtype)
    actual = backward(*on(device, g, *inputs, *gh), **options)
    for own, wanted in zip(actual, exact, strict=True):
        assert_near(own, wanted, dtype)


def causal_conv1d(x, w, bias, history):
    return F.silu(F.conv1d(torch.cat([history, x], 2), w[:, None], bias, groups=len(w)))


def selective_scan(x, dt, a, b, c, h0):
    by_step = [x[..., None], F.softplus(dt)[..., None], b[:, :, None], c[:, :, None]]
    x, dt, b, c = (operand.unbind(1) for operand in by_step)
    return recurrence(x, dt, a, b, c, h0)


def ssd_scan(x, dt, a, b, c, h0):
    b, c = (shared.repeat_interleave(len(a) // shared.shape[2], 2) for shared in (b, c))
    by_step = [x[..., None], dt[..., None, None], b[..., None, :], c[..., None, :]]
    x, dt, b, c = (operand.unbind(1) for operand in by_step)
    return recurrence(x, dt, a[:, None, None], b, c, h0)


def selective_inputs(dtype, batch=2, steps=70, channels=70, states=16):
    by_channel, by_state = (batch, steps, channels), (batch, steps, states)
    shapes = [by_channel, by_channel, (channels, states), by_state, by_state]
    x, dt, a, b, c, h0 = draw(dtype, *shapes, (batch, channels, states))
    return [x, dt - 5, -a.exp(), b, c, h0]


def ssd_inputs(dtype, batch=2, steps=70, states=20):
    shapes = [(batch, steps, 6, 35), (batch, steps, 6), *[(batch, steps, 2, states)] * 2]
    x, dt, b, c, h0 = draw(dtype, *shapes, (batch, 6, 35, states))
    return [x, F.softplus(2 * dt - 4), -torch.logspace(-1, 2, 6).to(x.dtype), b, c, h0]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("image", "kernel", "options"),
    [
        ((2, 3, 46, 39), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((5, 70, 7, 7), (130, 70, 3, 3), {"padding": 1}),
        ((2, 12, 15, 70), (18, 4, 2, 3), {"stride": (1, 3), "dilation": (4, 2), "groups": 3}),
        ((2, 24, 30, 33), (48, 1, 5, 5), {"padding": (2, 7), "groups": 24}),
        ((3, 8, 14, 15), (8, 1, 3, 3), {"stride": 2, "padding": 1, "groups": 8}),
        ((11, 6, 57, 56), (7, 6, 1, 1), {}),
    ],
)
def test_conv2d(device, image, kernel, options, dtype):
    inputs = draw(dtype, image, kernel, kernel[:1])
    forward = functools.partial(F.conv2d, **options)
    assert_matches(ops.conv2d_backward, forward, inputs, device, dtype, **options)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        ((24, 10, 4, 4), {"stride": 2, "padding": 1}),
        ((24, 5, 3, 2), {"stride": (3, 2), "dilation": 2, "output_padding": (2, 1), "groups": 2}),
        ((24, 1, 3, 3), {"padding": (0, 3), "groups": 24}),
    ],
)
def test_conv_transpose2d(device, kernel, options, dtype):
    inputs = draw(dtype, (2, 24, 11, 13), kernel, (kernel[1] * options.get("groups", 1),))
    forward = functools.partial(F.conv_transpose2d, **options)
    assert_matches(ops.conv_transpose2d_backward, forward, inputs, device, dtype, **options)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("steps", [2, 300])
def test_causal_conv1d(device, dtype, steps):
    inputs = draw(dtype, (3, 24, steps), (24, 4), (24,), (3, 24, 3))
    assert_matches(ops.causal_conv1d_backward, causal_conv1d, inputs, device, dtype, silu=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_selective_scan(device, dtype):
    inputs = selective_inputs(dtype, steps=STEPS[dtype])
    assert_matches(
        ops.selective_scan_backward, selective_scan, inputs, device, dtype, softplus=True
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("states", [5, 16])
def test_ssd_scan(device, dtype, states):
    inputs = ssd_inputs(dtype, steps=STEPS[dtype], states=states)
    assert_matches(ops.ssd_scan_backward, ssd_scan, inputs, device, dtype, chunk_size=64)


def test_an_input_left_out_counts_as_zeros_and_ends_the_gradients(device):
    x, w = on(device, *draw("f32", (1, 2, 4, 4), (2, 2, 1, 1)))
    out = ops.conv2d_backward(x, x, w)
    assert [d.shape for d in out] == [x.shape, w.shape]
    assert all(a is b for a, b in zip(ops.conv2d_backward(x, x, w, out=out), out, strict=True))

    *inputs, zeros = on(device, *ssd_inputs("f32", steps=5)[:5], torch.zeros(2, 6, 35, 20))
    full = ops.ssd_scan_backward(inputs[0], *inputs, zeros, zeros, chunk_size=1)
    short = ops.ssd_scan_backward(inputs[0], *inputs, chunk_size=1)
    for own, wanted in zip(short, full[:5], strict=True):
        assert_equal(own, to_torch(wanted))

    x, w, history, zeros = on(device, *draw("f32", (2, 3, 9), (3, 4), (2, 3, 3)), torch.zeros(3))
    full = ops.causal_conv1d_backward(x, x, w, zeros, history, silu=True)
    unbiased = ops.causal_conv1d_backward(x, x, w, history=history, silu=True)
    for own, wanted in zip(unbiased, full, strict=True):
        assert_equal(own, to_torch(wanted))


@pytest.mark.parametrize(
    ("name", "inputs", "shared", "options"),
    [
        ("conv2d", draw("f32", (9, 8, 12, 12), (8, 8, 3, 3)), {1}, {"padding": 1}),
        ("causal_conv1d", draw("f32", (9, 5, 70), (5, 4)), {1}, {"silu": True}),
        ("selective_scan", selective_inputs("f32", batch=9), {2}, {"softplus": True}),
        ("ssd_scan", ssd_inputs("f32", batch=9, states=16), {2}, {"chunk_size": 8}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_batch_row_has_the_same_gradients_alone(device, name, inputs, shared, options):
    def gradients(rows):
        own = [tensor if i in shared else tensor[rows] for i, tensor in enumerate(inputs)]
        backward = getattr(ops, f"{name}_backward")
        return backward(*on(device, own[0].flip(-1), *own), **options, contract=INVARIANT)

    together, alone = gradients(slice(None)), gradients(slice(7, 8))
    for i in set(range(len(inputs))) - shared:
        assert_equal(alone[i], to_torch(together[i])[7:8])


def test_errors_name_the_operand():
    x, w = draw("f32", (1, 2, 4, 4), (3, 2, 3, 3))
    g = normal(1, 3, 2, 2)
    with pytest.raises(stoker.Error, match=r"g must have the shape \[1, 3, 2, 2\], got \[1, 2, 4"):
        ops.conv2d_backward(x, x, w)
    with pytest.raises(stoker.Error, match=r"w must have one of the dtypes f32, got f64"):
        ops.conv2d_backward(g, x, w.double())
    with pytest.raises(stoker.Error, match=r"g must have one of the dtypes f32, got f16"):
        ops.conv2d_backward(g.half(), x, w)
    with pytest.raises(stoker.Error, match=r"conv_transpose2d_backward: stride must be positive"):
        ops.conv_transpose2d_backward(x, g, w, stride=0)
    with pytest.raises(stoker.Error, match=r"history must have the shape \[1, 2, 2\]"):
        ops.causal_conv1d_backward(x[:, :, 0], x[:, :, 0], w[0, :, 0], history=x[:, :, 0])

    inputs = ssd_inputs("f32", steps=3)
    with pytest.raises(stoker.Error, match=r"gh must have the shape \[2, 6, 35, 20\]"):
        ops.ssd_scan_backward(inputs[0], *inputs, inputs[0], chunk_size=1)
    with pytest.raises(stoker.Error, match="chunk_size is required"):
        ops.ssd_scan_backward(inputs[0], *inputs)
