from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from stoker import _native
from stoker._native import Tensor


class Tape:
    """Within its `with` block, notes this thread's calls on watched tensors and on their results.

    Gradients follow memory, so they pass through every view and through `out`. The block may lie
    within a function that is captured.
    """

    def __init__(self) -> None:
        self._tape = _native.Tape()

    def __enter__(self) -> Self:
        self._tape.enter()
        return self

    def __exit__(self, *exception: object) -> None:
        self._tape.exit()

    def watch(
        self,
        x: object,
        *,
        gradient: object = None,
        accumulate: bool = False,
        on_complete: Callable[[Tensor], object] | None = None,
    ) -> None:
        """Asks for the gradient of `x`, to be written to `gradient` or added to it, if given.

        During `backward`, `on_complete` gets it as soon as the last call that adds to it is made.
        """
        self._tape.watch(x, gradient, accumulate, on_complete)

    def recompute(self, y: object, remake: Callable[[Tensor], object]) -> None:
        """Later calls do not keep `y`. When it is needed, `remake` writes it to its argument."""
        self._tape.recompute(y, remake)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """A block whose calls are not noted, so that their new results are constants."""
        self._tape.pause()
        try:
            yield
        finally:
            self._tape.resume()

    def backward(self, y: object, g: object = None) -> None:
        """Computes the gradients. `g` is that of `y`: by default 1, for a `y` of one element."""
        self._tape.backward(y, g)

    def gradient(self, x: object) -> Tensor:
        """That of a watched tensor, from `backward` on, also once the block has ended."""
        return self._tape.gradient(x)
