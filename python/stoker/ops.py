"""The operators: one function for each record of the library's table.

Inputs go by position or by keyword, and parameters by keyword. `out` is where to write, and
`contract` the numerical promise to keep.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stoker._native import operators, pack

globals().update(operators)

__all__ = ["pack"]
__all__ += operators

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Any]: ...
