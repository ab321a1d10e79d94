"""The outputs of a call on fake tensors, whose extents may be symbols.

A record's shape rule takes only numbers. So it is asked again with each symbol scaled, which shows
how the outputs follow that symbol. A symbol that they do not follow by a whole factor is fixed at
its present value, and `torch.compile` then compiles anew for another.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from stoker import _native
from stoker.torch._host import DTYPE_NAMES, DTYPES

# Scaling keeps what must divide an extent. This one is far enough out to show any rounding.
SCALE = 101


class ShapeRule:
    """Of one call. A symbol goes by its text, and a group is symbols that must stay equal."""

    def __init__(
        self, op: str, inputs: Sequence[torch.Tensor | None], keywords: dict[str, Any]
    ) -> None:
        self.op, self.inputs, self.keywords = op, inputs, keywords
        extents: list[Any] = [n for x in inputs if x is not None for n in x.shape]
        self.symbols: dict[str, Any] = {str(n): n for n in extents if isinstance(n, torch.SymInt)}
        self.values: dict[str, int] = {
            name: n.node.hint or int(n) for name, n in self.symbols.items()
        }
        self.outputs = self.infer({})

    def infer(self, scales: Mapping[str, int]) -> list[tuple[str, tuple[int, ...]]]:
        def extent(n: int) -> int:
            return self.values.get(str(n), n) * scales.get(str(n), 1)

        def outline(x: torch.Tensor) -> tuple[str, list[int]]:
            return DTYPE_NAMES.get(x.dtype, str(x.dtype)), [extent(n) for n in x.shape]

        outlines = [None if x is None else outline(x) for x in self.inputs]
        return _native.infer(self.op, outlines, self.keywords)

    def growth(self, scales: Mapping[str, int]) -> list[int] | None:
        """What scaling adds to each extent of each output. None if the call is then refused."""
        try:
            scaled = self.infer(scales)
        except _native.Error:
            return None
        return [
            after - before
            for (_, old), (_, new) in zip(self.outputs, scaled, strict=True)
            for before, after in zip(old, new, strict=True)
        ]

    def slopes(self, group: Sequence[str]) -> list[int] | None:
        step = (SCALE - 1) * self.values[group[0]]
        # An extent of 1 broadcasts, where no other does.
        growth = self.growth(dict.fromkeys(group, SCALE)) if self.values[group[0]] > 1 else None
        if growth is None or any(each % step for each in growth):
            return None
        return [each // step for each in growth]

    def free_groups(self) -> dict[tuple[str, ...], list[int]]:
        """Those that may vary, with their slopes."""
        free: dict[tuple[str, ...], list[int]] = {}
        tied = defaultdict(list)
        for name, value in self.values.items():
            if (slopes := self.slopes([name])) is not None:
                free[name,] = slopes
            else:
                tied[value].append(name)
        for group in tied.values():
            if len(group) > 1 and (slopes := self.slopes(group)) is not None:
                free[tuple(group)] = slopes
        return free if self.add_up(free) else {}

    def add_up(self, free: Mapping[tuple[str, ...], list[int]]) -> bool:
        """Whether the slopes still hold when all groups move at once, as for no product."""
        scales = {name: 3 + 2 * index for index, group in enumerate(free) for name in group}
        steps = [(scales[group[0]] - 1) * self.values[group[0]] for group in free]
        expected = [
            sum(slope * step for slope, step in zip(slopes, steps, strict=True))
            for slopes in zip(*free.values(), strict=True)
        ]
        return self.growth(scales) == expected

    def symbolic_outputs(self) -> list[tuple[str, list[Any]]]:
        """Has the compiled code check what they assume."""
        free = self.free_groups() if self.symbols else {}
        leaders = {name: group[0] for group in free for name in group}
        for name, symbol in self.symbols.items():
            equal = self.symbols[leaders[name]] if name in leaders else self.values[name]
            torch._check(symbol == equal)
        extents: list[Any] = [n for _, shape in self.outputs for n in shape]
        for (leader, *_), slopes in free.items():
            excess = self.symbols[leader] - self.values[leader]
            extents = [
                n + slope * excess if slope else n for n, slope in zip(extents, slopes, strict=True)
            ]
        remaining = iter(extents)
        return [(dtype, [next(remaining) for _ in shape]) for dtype, shape in self.outputs]


def fake_outputs(
    op: str, inputs: Sequence[torch.Tensor | None], keywords: dict[str, Any]
) -> list[torch.Tensor]:
    outputs = ShapeRule(op, inputs, keywords).symbolic_outputs()
    like = next(x for x in inputs if x is not None)
    return [like.new_empty(shape, dtype=DTYPES[dtype]) for dtype, shape in outputs]
