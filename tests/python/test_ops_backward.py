"""The loss, the optimiser and the row-wise gradients, against PyTorch's autograd in f64."""

import pytest
import torch
import torch.nn.functional as F

import stoker
from stoker import ops
from torch_peer import FLOATS, assert_equal, assert_near, normal, on, to_torch

WIDTH = 203


def gradients(function, g, *inputs):
    leaves = [x.double().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*leaves), leaves, g.double())


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_cross_entropy(device, dtype, reduction):
    logits, target = normal(6, WIDTH, dtype=dtype) * 3, torch.tensor([0, 202, 7, 31, 7, 100])
    options = {"reduction": reduction, "ignore_index": 7}
    exact = F.cross_entropy(logits.double(), target, **options)
    g = normal(*exact.shape, seed=1)
    (dlogits,) = gradients(lambda x: F.cross_entropy(x, target, **options), g, logits)

    x, ids, scale = on(device, logits, target, g)
    assert_near(ops.cross_entropy(x, ids, **options), exact, dtype)
    loss, written = ops.cross_entropy_with_grad(
        x, ids, grad_scale=scale, out_dtype="f32", out=(None, x), **options
    )
    assert written is x
    assert_near(loss, exact, "f32")
    assert_near(x, dlogits, dtype)
    assert not to_torch(x)[[2, 4]].any()


def test_the_mean_of_no_rows(device):
    inputs = on(device, normal(2, 5), torch.tensor([-100, -100]))
    assert to_torch(ops.cross_entropy(*inputs)).isnan()
    loss, dlogits = ops.cross_entropy_with_grad(*inputs, zero_if_empty=True)
    assert_equal(loss, torch.tensor(0.0))
    assert_equal(dlogits, torch.zeros(2, 5))


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_backward(device, name, dim):
    x, g = normal(2, 3, 6, WIDTH, dtype="f64")
    forward = getattr(F, name)
    actual = getattr(ops, f"{name}_backward")(*on(device, g, forward(x, dim)), dim=dim)
    assert_near(actual, *gradients(lambda x: forward(x, dim), g, x), "f64")


@pytest.mark.parametrize("dtype", FLOATS)
def test_rms_norm_backward(device, dtype):
    x, g, residual = normal(3, 2, 50, WIDTH, dtype=dtype)
    weight = normal(WIDTH, dtype=dtype, seed=1)
    exact = gradients(lambda x, w: F.rms_norm(x, [WIDTH], w, eps=0.1), g, x, weight)
    inputs = on(device, g, x, weight, residual)
    dx, dweight = ops.rms_norm_backward(*inputs, eps=0.1)
    assert_near(dx, exact[0] + residual, dtype)
    assert_near(dweight, exact[1], dtype)
    alone = ops.rms_norm_backward(*inputs[:3], eps=0.1, parameter_grads=False)
    assert_near(alone, exact[0], dtype)


@pytest.mark.parametrize(("dtype", "affine"), [*zip(FLOATS, FLOATS, strict=True), ("bf16", "f32")])
def test_layer_norm_backward(device, dtype, affine):
    x, g = normal(2, 2, 50, WIDTH, dtype=dtype)
    weight, bias = normal(2, WIDTH, dtype=affine, seed=1)
    exact = gradients(lambda x, w, b: F.layer_norm(x, [WIDTH], w, b), g, x, weight, bias)
    actual = ops.layer_norm_backward(*on(device, g, x, weight))
    for own, expected, kind in zip(actual, exact, [dtype, affine, affine], strict=True):
        assert_near(own, expected, kind)
    plain = gradients(lambda x: F.layer_norm(x, [WIDTH]), g, x)
    assert_near(ops.layer_norm_backward(*on(device, g, x)), *plain, dtype)


@pytest.mark.parametrize("n", [-3, 0, 1, 2, 13])
def test_pow_int_backward(device, n):
    x, g = normal(2, WIDTH)
    exact = gradients(lambda x: x**n, g, x)
    assert_near(ops.pow_int_backward(*on(device, g, x), n=n), *exact, "f32")


@pytest.mark.parametrize("dims", [(0,), (2,), (0, 2), (0, 1, 2)])
def test_amax_to_shape_backward(device, dims):
    x = normal(4, 5, 33).round()
    g = normal(*x.amax(dims, keepdim=True).shape, seed=1)
    exact = gradients(lambda x: x.amax(dims, keepdim=True), g, x)
    assert_near(ops.amax_to_shape_backward(*on(device, g, x)), *exact, "f32")


@pytest.mark.parametrize("mode", ["constant", "replicate", "reflect", "circular"])
def test_pad_backward(device, mode):
    x, g = normal(2, 5, 9), normal(2, 9, 19, seed=1)
    exact = gradients(lambda x: F.pad(x, (2, 8, 3, 1), mode), g, x)
    actual = ops.pad_backward(*on(device, g), pads=[(0, 0), (3, 1), (2, 8)], mode=mode)
    assert_near(actual, *exact, "f32")


@pytest.mark.parametrize("padding_idx", [None, 3])
@pytest.mark.parametrize("dtype", FLOATS)
def test_embedding_backward(device, dtype, padding_idx):
    ids, g = torch.arange(300).square().remainder(11).view(4, 75), normal(4, 75, 24, dtype=dtype)
    exact = gradients(lambda table: F.embedding(ids, table, padding_idx), g, torch.zeros(13, 24))
    actual = ops.embedding_backward(*on(device, g, ids), vocab=13, padding_idx=padding_idx)
    assert_near(actual, *exact, dtype)


@pytest.mark.parametrize("dtype", ["f64", "f32"])
def test_adamw_follows_pytorch(device, dtype):
    start = normal(5, WIDTH, dtype=dtype)
    peer = start.double().clone()
    optimiser = torch.optim.AdamW([peer], lr=0.05, betas=(0.8, 0.99), eps=1e-6, weight_decay=0.1)
    options = {"lr": 0.05, "beta1": 0.8, "beta2": 0.99, "eps": 1e-6, "weight_decay": 0.1}
    p, m, v = on(device, start, start * 0, start * 0)
    for step in range(1, 6):
        g = normal(5, WIDTH, dtype=dtype, seed=step)
        peer.grad = g.double()
        optimiser.step()
        assert ops.adamw_update(p, *on(device, g), m, v, step=step, **options)[2] is v
    assert_near(p, peer, dtype)
    assert_near(m, optimiser.state[peer]["exp_avg"], dtype)
    assert_near(v, optimiser.state[peer]["exp_avg_sq"], dtype)


def test_a_captured_adamw_is_one_launch_that_follows_its_tensors(device):
    peers = [normal(size, seed=size) for size in (1, 70, 5000)]
    grads = [normal(len(p), dtype="bf16") for p in peers]
    states = [on(device, p, g, p * 0, p * 0, g * 0) for p, g in zip(peers, grads, strict=True)]
    lr, step, scale = on(device, torch.tensor(0.5), torch.tensor(0), torch.tensor(0.25))

    def train():
        ops.affine(lr, scale=0.5, out=lr)
        ops.affine(step, shift=1, out=step)
        for state in states:
            ops.adamw_update(*state, lr=lr, step=step, grad_scale=scale)

    plan = stoker.capture(device, train)
    assert plan.launches == 3
    optimiser = torch.optim.AdamW(peers, lr=0.5)
    for p, g in zip(peers, grads, strict=True):
        p.grad = g.float() / 4
    for _ in range(3):
        optimiser.param_groups[0]["lr"] /= 2
        optimiser.step()
        plan.run()
    for peer, (p, _, m, _, rounded) in zip(peers, states, strict=True):
        assert_near(p, peer.double(), "f32")
        assert_near(m, optimiser.state[peer]["exp_avg"].double(), "f32")
        assert_equal(rounded, to_torch(p).bfloat16())
