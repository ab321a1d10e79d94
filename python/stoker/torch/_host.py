"""What Stoker needs of PyTorch to run within it, and how a custom op's arguments reach Stoker."""

import functools
from typing import Any

import torch

from stoker import _native

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "u32": torch.uint32,
    "i64": torch.int64,
    "f8e4m3": torch.float8_e4m3fn,
    "bool": torch.bool,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

# A schema cannot say "a tensor or a number", so such a number has a name of its own.
AS_NUMBER = "_as_number"
CONTRACT_FIELDS = ("precision", "repeatable", "batch_invariant")


class Host:
    tensor_type = torch.Tensor
    threads = staticmethod(torch.get_num_threads)

    @staticmethod
    def empty(like: torch.Tensor, shape: tuple[int, ...], dtype: str) -> torch.Tensor:
        return like.new_empty(shape, dtype=DTYPES[dtype])

    @staticmethod
    def before_new_stream() -> None:
        # A stream's first call allocates what it keeps for good, which must be no part of a graph.
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "Stoker must make a call on a stream before a CUDA graph is captured on it: "
                "warm up on a stream of your own, and pass that to torch.cuda.graph(stream=...)"
            )


FRAMEWORK = _native.Framework(Host)
LIBRARY = torch.library.Library("stoker", "DEF")  # type: ignore[no-untyped-call]

_parsed = functools.lru_cache(_native.fuse)


def to_keywords(named: dict[str, Any]) -> dict[str, Any]:
    """A custom op's keywords, as `stoker.ops` takes them."""
    keywords, contract = {}, {}
    for name, value in named.items():
        if name in CONTRACT_FIELDS:
            contract[name] = value
        elif value is not None:
            is_formula = name in ("expr", "epilogue")
            keywords[name.removesuffix(AS_NUMBER)] = _parsed(value) if is_formula else value
    if contract:
        keywords["contract"] = _native.Contract(**contract)
    return keywords


def synchronize(device: torch.device | str = "cuda") -> None:
    """Waits for the device's current stream, and raises any error that a kernel deferred on it."""
    FRAMEWORK.synchronize(torch.empty(0, device=device))
