"""The calls that operators.py times: the same work, as Stoker and PyTorch each say it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from stoker import ops


@dataclass(frozen=True)
class Case:
    """`operands` has a letter for each argument. Of a shape [rows, columns]:

    x: values of that shape    r: a row of values    c: a column of values    m: a mask
    i: a row's index for each row    j: a column's index for each element    p: a position, 0
    d: like x, but the call updates it
    """

    name: str
    operands: str
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    bytes_read: Callable[..., int] | None = None  # If not those of all the operands.


def other_float(x: Any) -> Any:
    swaps = {"f32": "bf16", "bf16": "f32", torch.float32: torch.bfloat16}
    return swaps.get(x.dtype, torch.float32)


def nonzero_static(mask: torch.Tensor) -> torch.Tensor:
    return torch.nonzero_static(mask.flatten(), size=mask.numel(), fill_value=0)[:, 0]


CASES = [
    Case("add", "xx", ops.add, torch.add),
    Case("add a row", "xr", ops.add, torch.add),
    Case("mul by a column", "xc", ops.mul, torch.mul),
    Case("swiglu", "xx", ops.swiglu, lambda a, b: F.silu(a) * b),
    Case("gelu_erf", "x", ops.gelu_erf, F.gelu),
    Case("exp", "x", ops.exp, torch.exp),
    Case("tanh", "x", ops.tanh, torch.tanh),
    Case("clamp", "x", lambda x: ops.clamp(x, min=-1, max=1), lambda x: torch.clamp(x, -1, 1)),
    Case("lt", "xx", ops.lt, torch.lt),
    Case("where", "mxx", ops.where, torch.where),
    Case("cast", "x", lambda x: ops.cast(x, to=other_float(x)), lambda x: x.to(other_float(x))),
    Case("sum, last axis", "x", lambda x: ops.sum(x, dims=(1,)), lambda x: x.sum(1)),
    Case("sum, first axis", "x", lambda x: ops.sum(x, dims=(0,)), lambda x: x.sum(0)),
    Case("mean of all", "x", lambda x: ops.mean(x, dims=(0, 1)), torch.mean),
    Case("amax, first axis", "x", lambda x: ops.amax(x, dims=(0,)), lambda x: x.amax(0)),
    Case("argmax, last axis", "x", lambda x: ops.argmax(x, dim=1), lambda x: x.argmax(1)),
    Case("argmin, first axis", "x", lambda x: ops.argmin(x, dim=0), lambda x: x.argmin(0)),
    Case("cumsum, last axis", "x", lambda x: ops.cumsum(x, dim=1), lambda x: x.cumsum(1)),
    Case("cumsum, first axis", "x", lambda x: ops.cumsum(x, dim=0), lambda x: x.cumsum(0)),
    Case("copy", "x", ops.copy, torch.clone),
    Case("transpose", "x", lambda x: ops.transpose(x, dim0=0, dim1=1), lambda x: x.T.contiguous()),
    Case(
        "concat, last axis",
        "xx",
        lambda a, b: ops.concat(a, b, dim=1),
        lambda a, b: torch.cat((a, b), 1),
    ),
    Case("flip, last axis", "x", lambda x: ops.flip(x, dims=(1,)), lambda x: x.flip(1)),
    Case("flip, first axis", "x", lambda x: ops.flip(x, dims=(0,)), lambda x: x.flip(0)),
    Case("roll, last axis", "x", lambda x: ops.roll(x, shift=3, dim=1), lambda x: x.roll(3, 1)),
    Case("triu", "x", ops.triu, torch.triu, lambda x: int(x.triu().count_nonzero()) * x.itemsize),
    Case(
        "pad",
        "x",
        lambda x: ops.pad(x, pads=((1, 1), (1, 1)), mode="constant"),
        lambda x: F.pad(x, (1, 1, 1, 1)),
    ),
    Case(
        "index_select, first axis",
        "xi",
        lambda x, i: ops.index_select(x, i, dim=0),
        lambda x, i: x.index_select(0, i),
    ),
    Case(
        "gather, last axis", "xj", lambda x, j: ops.gather(x, j, dim=1), lambda x, j: x.gather(1, j)
    ),
    Case(
        "index_add, first axis",
        "xix",
        lambda x, i, y: ops.index_add(x, i, y, dim=0),
        lambda x, i, y: x.index_add(0, i, y),
    ),
    Case(
        "scatter_add, last axis",
        "xjx",
        lambda x, j, y: ops.scatter_add(x, j, y, dim=1),
        lambda x, j, y: x.scatter_add(1, j, y),
    ),
    Case("nonzero", "m", ops.nonzero, nonzero_static),
    Case(
        "cache_write_at",
        "dxp",
        lambda d, x, p: ops.cache_write_at(d, x, p, dim=0),
        lambda d, x, p: d.copy_(x),
        lambda d, x, p: x.nbytes,
    ),
    Case("softmax, last axis", "x", ops.softmax, lambda x: x.softmax(1)),
    Case("softmax, first axis", "x", lambda x: ops.softmax(x, dim=0), lambda x: x.softmax(0)),
    Case("log_softmax, last axis", "x", ops.log_softmax, lambda x: x.log_softmax(1)),
    Case(
        "rms_norm",
        "xr",
        lambda x, w: ops.rms_norm(x, w, eps=1e-5),
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-5),
    ),
    Case(
        "layer_norm",
        "xrr",
        lambda x, w, b: ops.layer_norm(x, w, b, eps=1e-5),
        lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-5),
    ),
]

# The memory-bound operators that the geometric means are taken over.
IN_MEAN = {
    "add a row",
    "swiglu",
    "gelu_erf",
    "sum, last axis",
    "sum, first axis",
    "argmax, last axis",
    "cumsum, last axis",
    "cumsum, first axis",
    "transpose",
    "flip, last axis",
    "triu",
    "pad",
    "softmax, last axis",
    "rms_norm",
    "layer_norm",
}


def eight_steps(x: Any) -> Any:
    """Cheap operators, on tensors or on a symbolic value."""
    x = ops.relu(ops.affine(x, scale=0.5, shift=0.25))
    x = ops.neg(ops.square(ops.affine(x, shift=-1)))
    return ops.affine(ops.abs(ops.affine(x, shift=0.5)), scale=3)
