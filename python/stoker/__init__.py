"""Tensor kernels for CPUs and GPUs, behind one table."""

from stoker import ops
from stoker._capture import Plan, capture
from stoker._native import (
    Contract,
    Error,
    Formula,
    Model,
    PackedWeight,
    Tensor,
    __version__,
    devices,
    from_dlpack,
    fuse,
    synchronize,
)
from stoker._tape import Tape
from stoker._tensor import tensor

__all__ = [
    "Contract",
    "Error",
    "Formula",
    "Model",
    "PackedWeight",
    "Plan",
    "Tape",
    "Tensor",
    "__version__",
    "capture",
    "devices",
    "from_dlpack",
    "fuse",
    "ops",
    "synchronize",
    "tensor",
]
