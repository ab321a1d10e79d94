"""Random operands for operators.py, with the same values in PyTorch and on each Stoker device."""

from typing import Any

import torch

import stoker

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
MOST_SETS = 256


class Pool:
    """A buffer, larger than any cache, from which operands are cut one after another."""

    def __init__(self, values: torch.Tensor, devices: list[str]) -> None:
        self._flat: dict[str, Any] = {"torch": values}
        for device in devices:
            self._flat[device] = stoker.ops.copy(values).to(device)
        self._used = 0

    def rewind(self) -> None:
        self._used = 0

    def cut(self, shape: tuple[int, ...]) -> dict[str, Any]:
        count = torch.Size(shape).numel()
        first = self._used if self._used + count <= len(self._flat["torch"]) else 0
        self._used = first + -(-count // 64) * 64
        return {
            name: flat[first : first + count].view(shape)
            if name == "torch"
            else flat.slice(0, first, first + count).reshape(shape)
            for name, flat in self._flat.items()
        }


class Operands:
    """Makes the arguments that a case's letters name."""

    def __init__(self, devices: list[str], large: tuple[int, int]) -> None:
        self._devices = devices
        self._home = "cpu" if devices[0] == "cpu" else "cuda"
        self._large = large[0] * large[1]
        self._pools: dict[tuple[object, ...], Pool] = {}

    def sets(self, letters: str, shape: tuple[int, int], dtype: str) -> dict[str, list[list[Any]]]:
        """For PyTorch and each device: sets of arguments that together fill the pools."""
        pools = [self._pool(letter, shape, dtype) for letter in letters]
        for pool in pools:
            pool.rewind()
        rows, columns = shape
        shapes = {"r": (columns,), "c": (rows, 1), "i": (rows,), "p": (1,)}
        count = min(MOST_SETS, 4 * self._large // (rows * columns))
        sets: dict[str, list[list[Any]]] = {name: [] for name in ["torch", *self._devices]}
        for _ in range(count):
            cuts = [pool.cut(shapes.get(x, shape)) for x, pool in zip(letters, pools, strict=True)]
            for name, own in sets.items():
                own.append([cut[name] for cut in cuts])
        return sets

    def _pool(self, letter: str, shape: tuple[int, int], dtype: str) -> Pool:
        limit = {"i": shape[0], "j": shape[1], "p": 1, "m": 2}.get(letter)
        key = (letter, limit) if limit else (letter if letter in "xd" else "r", dtype)
        if key not in self._pools:
            self._pools[key] = Pool(self._values(letter, limit, dtype), self._devices)
        return self._pools[key]

    def _values(self, letter: str, limit: int | None, dtype: str) -> torch.Tensor:
        # The CPU's cache could hold one large operand; the GPU's could not.
        shares = {"x": 4 if self._home == "cpu" else 2, "d": 1, "m": 2, "j": 1}
        count = self._large * shares[letter] if letter in shares else 1 << 22
        if limit is None:
            return torch.randn(count, device=self._home).to(DTYPES[dtype])
        kind = torch.bool if letter == "m" else torch.int64
        return torch.randint(limit, (count,), device=self._home, dtype=kind)
