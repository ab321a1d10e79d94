"""causal_conv1d and the scans, against their definitions in PyTorch."""

import pytest
import torch
import torch.nn.functional as F

from stoker import ops
from torch_peer import FLOATS, assert_near, normal, on


def recurrence(x, dt, a, b, c, h):
    """Each operand has its steps first, and then broadcasts against h."""
    y = []
    for t in range(len(x)):
        h = (dt[t] * a).exp() * h + dt[t] * b[t] * x[t]
        y.append((h * c[t]).sum(-1))
    return torch.stack(y, 1), h


def steps_first(*tensors):
    return [tensor.double().transpose(0, 1) for tensor in tensors]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("channels_last", [False, True])
def test_causal_conv1d(device, dtype, channels_last):
    x = normal(2, 150, 24, dtype=dtype).mT if channels_last else normal(2, 24, 150, dtype=dtype)
    w, bias = normal(24, 4, dtype=dtype, seed=1), normal(24, dtype=dtype, seed=2)
    history = normal(2, 24, 3, dtype=dtype, seed=3)
    z = torch.cat([history, x], 2).double()
    exact = F.silu(F.conv1d(z, w.double()[:, None], bias.double(), groups=24))
    operands = (x, w, bias, history) if device == "cpu" else on(device, x, w, bias, history)
    assert_near(ops.causal_conv1d(*operands, silu=True), exact, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("states", [16, 24])
def test_selective_scan(device, dtype, states):
    x, dt = normal(2, 500, 40, dtype=dtype), normal(2, 500, 40, dtype=dtype, seed=1) - 5
    b, c = normal(2, 2, 500, states, dtype=dtype, seed=2)
    a = -normal(40, states, dtype=dtype, seed=3).exp()
    h0 = normal(2, 40, states, dtype=dtype, seed=4)
    y, h = ops.selective_scan(*on(device, x, dt, a, b, c, h0), softplus=True)
    x, dt, b, c = steps_first(x[..., None], dt[..., None], b[:, :, None], c[:, :, None])
    exact_y, exact_h = recurrence(x, F.softplus(dt), a.double(), b, c, h0.double())
    assert_near(y, exact_y, dtype)
    assert_near(h, exact_h, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("steps", [3, 1200])
def test_ssd_scan(device, dtype, steps):
    x = normal(2, steps, 6, 12, dtype=dtype)
    dt = F.softplus(2 * normal(2, steps, 6, dtype=dtype, seed=1) - 4)
    b, c = normal(2, 2, steps, 2, 20, dtype=dtype, seed=2)
    a = -torch.logspace(-1, 2, 6).to(x.dtype)
    h0 = normal(2, 6, 12, 20, dtype=dtype, seed=3)
    y, h = ops.ssd_scan(*on(device, x, dt, a, b, c, h0), chunk_size=100)
    b, c = (shared.repeat_interleave(3, 2)[..., None, :] for shared in (b, c))
    x, dt, b, c = steps_first(x[..., None], dt[..., None, None], b, c)
    exact_y, exact_h = recurrence(x, dt, a.double()[:, None, None], b, c, h0.double())
    assert_near(y, exact_y, dtype)
    assert_near(h, exact_h, dtype)
