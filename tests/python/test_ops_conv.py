import pytest
import torch
import torch.nn.functional as F

import stoker
from stoker import ops
from torch_peer import FLOATS, assert_equal, assert_near, normal, on, to_torch

INVARIANT = stoker.Contract(batch_invariant=True)


def operands(image, kernel, channels, dtype):
    shapes = [image, kernel, (channels,)]
    return [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("image", "kernel", "options"),
    [
        ((2, 3, 45, 39), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((5, 150, 7, 7), (130, 150, 3, 3), {"padding": 1}),
        ((2, 12, 15, 70), (18, 4, 2, 3), {"stride": (1, 3), "dilation": (4, 2), "groups": 3}),
        ((2, 24, 30, 33), (48, 1, 5, 5), {"padding": (2, 7), "groups": 24}),
        ((1, 40, 9, 9), (7, 40, 1, 1), {"stride": 2}),
    ],
)
def test_conv2d(device, image, kernel, options, dtype):
    inputs = operands(image, kernel, kernel[0], dtype)
    exact = F.conv2d(*(tensor.double() for tensor in inputs), **options)
    assert_near(ops.conv2d(*on(device, *inputs), **options), exact, dtype)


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
    inputs = operands((2, 24, 11, 13), kernel, kernel[1] * options.get("groups", 1), dtype)
    exact = F.conv_transpose2d(*(tensor.double() for tensor in inputs), **options)
    assert_near(ops.conv_transpose2d(*on(device, *inputs), **options), exact, dtype)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("channels", [48, 128])
def test_conv2d_of_enough_pixels_for_the_largest_tiles(device, channels, dtype):
    x, w = normal(9, 8, 57, 56, dtype=dtype), normal(channels, 8, 3, 3, dtype=dtype, seed=1)
    together = ops.conv2d(*on(device, x, w), padding=1)
    assert_near(together, F.conv2d(x.float(), w.float(), padding=1).double(), dtype)

    together = ops.conv2d(*on(device, x, w), padding=1, contract=INVARIANT)
    alone = ops.conv2d(*on(device, x[4:5], w), padding=1, contract=INVARIANT)
    assert_equal(alone, to_torch(together)[4:5])


def test_conv2d_reads_channels_last_where_it_lies():
    x, w = (
        t.to(memory_format=torch.channels_last) for t in (normal(2, 9, 8, 8), normal(4, 9, 3, 3))
    )
    assert_near(ops.conv2d(x, w), F.conv2d(x.double(), w.double()), "f32")


def test_an_option_of_the_axes_is_an_integer_or_a_pair():
    with pytest.raises(stoker.Error, match=r"stride: expected an integer or a \(height, width\)"):
        ops.conv2d(normal(1, 1, 4, 4), normal(1, 1, 1, 1), stride=(1, 2, 3))
