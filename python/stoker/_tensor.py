from typing import Any

from stoker import ops
from stoker._native import Tensor, from_dlpack


def tensor(array: Any, dtype: str | None = None, device: str | None = None) -> Tensor:
    """A dense copy of an array, a tensor, a number or nested lists of numbers.

    Values are converted to `dtype` as `ops.cast` does. By default an array keeps its dtype and its
    device, while Python's floats become f32 and its integers i64, on the CPU.
    """
    if hasattr(array, "__dlpack__"):
        source = from_dlpack(array)
    else:
        # Imported late, so that the command starts without it.
        import numpy as np

        source = from_dlpack(np.asarray(array))
        if dtype is None and source.dtype == "f64" and not isinstance(array, np.generic):
            dtype = "f32"
    dense: Tensor = ops.copy(source) if dtype is None else ops.cast(source, to=dtype)
    return dense if device is None else dense.to(device)
