"""Random shapes, axes and layouts, against PyTorch."""

import random

import pytest
import torch
import torch.nn.functional as F

import stoker
from stoker import ops
from torch_peer import DTYPES, to_torch

EXTENTS = [1, 1, 2, 3, 5, 8, 16, 33, 64, 130, 260, 1100]


class Draw:
    def __init__(self, seed, device):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.device = device
        self.dtype = self.random.choice(["f64", "f32", "f32", "f16", "bf16", "bf16"])
        self.shape = [60_000] * 2
        while torch.Size(self.shape).numel() > 50_000:
            self.shape = self.random.choices(EXTENTS, k=self.random.randint(1, 5))
        self.dim = self.random.randrange(-len(self.shape), len(self.shape))
        self.dims = self.random.sample(range(len(self.shape)), self.dim % len(self.shape) + 1)

    def values(self, shape=None):
        """Small integers, whose sums are exact in any order."""
        return self.view(self.integers(-4, 5, shape or self.shape).to(DTYPES[self.dtype]))

    def broadcastable(self):
        return self.values([self.random.choice([1, extent]) for extent in self.shape])

    def indices(self, shape):
        return self.view(self.integers(0, self.shape[self.dim], shape))

    def integers(self, low, high, shape):
        return torch.randint(low, high, shape, generator=self.generator)

    def view(self, values):
        """`values` in f64, and in Stoker with permuted, gapped and reversed axes."""
        order = list(range(values.ndim))
        if self.random.random() < 0.4:
            self.random.shuffle(order)
        strides, step, offset = [0] * values.ndim, 1, self.random.choice([0, 0, 1, 16])
        for axis in reversed(order):
            step *= self.random.choice([1] * 7 + [2])
            strides[axis] = self.random.choice([step] * 7 + [-step])
            offset -= min(strides[axis], 0) * (values.shape[axis] - 1)
            step *= values.shape[axis]
        buffer = stoker.tensor(values.new_zeros(step + 16), device=self.device)
        view = buffer.as_strided(values.shape, strides, offset)
        ops.copy(stoker.tensor(values, device=self.device), out=view)
        return view, values.double() if values.is_floating_point() else values


def elementwise(draw):
    (x, a), (y, b), (z, c) = draw.values(), draw.broadcastable(), draw.broadcastable()
    return ops.where(ops.lt(y, z), ops.mul(x, y), ops.maximum(z, x)), torch.where(
        b < c, a * b, c.maximum(a)
    )


def in_place(draw):
    (x, a), (y, b) = draw.values(), draw.broadcastable()
    return ops.sub(y, x, out=x), b - a


def reduction(draw):
    x, a = draw.values()
    name, keepdim = draw.random.choice(["sum", "amax", "amin"]), draw.random.random() < 0.5
    return getattr(ops, name)(x, dims=draw.dims, keepdim=keepdim), getattr(a, name)(
        draw.dims, keepdim
    )


def along_an_axis(draw):
    x, a = draw.values()
    name = draw.random.choice(["argmax", "argmin", "cumsum", "softmax", "log_softmax"])
    return getattr(ops, name)(x, dim=draw.dim), getattr(a, name)(draw.dim)


def norm(draw):
    (x, a), (w, weight) = draw.values(), draw.values(draw.shape[-1:])
    name = draw.random.choice(["rms_norm", "layer_norm"])
    return getattr(ops, name)(x, w, eps=0.1), getattr(F, name)(a, weight.shape, weight, eps=0.1)


def rearrangement(draw):
    (x, a), (y, b), dim = draw.values(), draw.values(), draw.dim
    shift = draw.random.randint(-2000, 2000)
    return draw.random.choice(
        [
            lambda: (ops.flip(x, dims=draw.dims), a.flip(draw.dims)),
            lambda: (ops.roll(x, shift=shift, dim=dim), a.roll(shift, dim)),
            lambda: (ops.transpose(x, dim0=dim, dim1=-1), a.transpose(dim, -1)),
            lambda: (ops.concat(x, y, x, dim=dim), torch.cat([a, b, a], dim)),
        ]
    )()


def padding(draw):
    x, a = draw.values()
    mode = draw.random.choice(["replicate", "reflect", "circular"])
    pads = [[draw.random.randrange(min(extent, 4)) for _ in range(2)] for extent in draw.shape]
    for axis, (n, (before, after)) in enumerate(zip(draw.shape, pads, strict=True)):
        sources = F.pad(torch.arange(float(n))[None], (before, after), mode)[0]
        a = a.index_select(axis, sources.long())
    return ops.pad(x, pads=pads, mode=mode), a


def indexing(draw):
    (x, a), dim = draw.values(), draw.dim
    shape = list(draw.shape)
    shape[dim] = draw.random.choice(EXTENTS[:9])
    (y, b), (i, vector), (j, each) = (
        draw.values(shape),
        draw.indices([shape[dim]]),
        draw.indices(shape),
    )
    return draw.random.choice(
        [
            lambda: (ops.index_select(x, i, dim=dim), a.index_select(dim, vector)),
            lambda: (ops.gather(x, j, dim=dim), a.gather(dim, each)),
            lambda: (ops.index_add(x, i, y, dim=dim), a.index_add(dim, vector, b)),
            lambda: (ops.scatter_add(x, j, y, dim=dim), a.scatter_add(dim, each, b)),
        ]
    )()


@pytest.mark.parametrize(
    "family",
    [elementwise, in_place, reduction, along_an_axis, norm, rearrangement, padding, indexing],
)
def test_any_layout(device, family):
    # A GPU compiles kernels for most of them.
    for seed in range(150 if device == "cpu" else 20):
        actual, exact = family(Draw(seed, device))
        result = to_torch(ops.copy(actual))
        exactly = family not in (along_an_axis, norm) or not exact.is_floating_point()
        tolerances = {"rtol": 0, "atol": 0} if exactly else {}
        torch.testing.assert_close(
            result,
            exact.to(result.dtype),
            **tolerances,
            msg=lambda text, seed=seed: f"seed {seed}: {text}",
        )
