"""Stoker's operators as PyTorch's own: with autograd, and under `torch.compile`."""

from typing import TYPE_CHECKING

from stoker.torch import ops
from stoker.torch._host import synchronize

if TYPE_CHECKING:
    from stoker.torch._llama import swap

__all__ = ["ops", "swap", "synchronize"]


def __getattr__(name: str) -> object:
    # Only `swap` needs transformers, which takes seconds to import.
    if name != "swap":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stoker.torch._llama import swap

    return swap
