"""Helpers for holding Stoker's operators to PyTorch's."""

import os

import torch

import stoker

FLOATS = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
INTEGERS = {
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "u32": torch.uint32,
    "i64": torch.int64,
}
DTYPES = FLOATS | INTEGERS | {"f8e4m3": torch.float8_e4m3fn, "bool": torch.bool}

# The documented bound of a standard kernel, as a share of |exact| + 2 RMS of the output.
TOLERANCES = {"f64": 1e-11, "f32": 2e-5, "f16": 2e-3, "bf16": 1.2e-2}

IS_FULL = bool(os.environ.get("STOKER_FULL_TESTS"))
# For torch.compile. Inductor takes seconds over each graph's C++.
COMPILER = "inductor" if IS_FULL else "aot_eager"


def normal(*shape, dtype="f32", seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float64).to(DTYPES[dtype])


def on(device, *tensors):
    return [stoker.tensor(tensor, device=device) for tensor in tensors]


def to_torch(tensor):
    return torch.from_dlpack(tensor.to("cpu"))


def assert_equal(actual, expected):
    torch.testing.assert_close(to_torch(actual), expected, rtol=0, atol=0, equal_nan=True)


def assert_near(actual, exact, dtype):
    """`exact` was computed in f64, from the same rounded inputs."""
    assert actual.dtype == dtype
    tolerance = TOLERANCES[dtype]
    spread = 2 * exact[exact.isfinite()].square().mean().sqrt().item()
    torch.testing.assert_close(
        to_torch(actual).double(), exact, rtol=tolerance, atol=tolerance * spread, equal_nan=True
    )
