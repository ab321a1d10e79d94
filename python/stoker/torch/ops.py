"""A function on PyTorch's tensors for each operator, named and called as in `stoker.ops`.

The contract goes by its fields: `precision`, `repeatable` and `batch_invariant`. There is no `out`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stoker._native import records
from stoker.torch._define import define

_functions = {record.name: define(record) for record in records()}
globals().update(_functions)

__all__: list[str] = []
__all__ += _functions

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Any]: ...
