from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from stoker import _native
from stoker._native import Error, Tensor


class Tape:
    """Within its `with` block, notes this thread's calls on watched tensors and on their results.

    Gradients follow memory, so they pass through every view and through `out`. The block may lie
    within a function that is captured.
    """

    def __init__(self) -> None:
        self._tape: _native.Tape | None = None
        self._has_gradients = False

    def __enter__(self) -> Self:
        self._tape = _native.Tape()
        self._has_gradients = False
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._has_gradients:
            self._tape = None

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
        self._entered().watch(x, gradient, accumulate, on_complete)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """A block whose calls are not noted, so that their new results are constants."""
        self._entered().pause()
        try:
            yield
        finally:
            self._entered().resume()

    def backward(self, y: object, g: object = None) -> None:
        """Computes the gradients. `g` is that of `y`: by default 1, for a `y` of one element."""
        self._entered().backward(y, g)
        self._has_gradients = True

    def gradient(self, x: object) -> Tensor:
        """That of a watched tensor, from `backward` on, also once the block has ended."""
        return self._entered().gradient(x)

    def _entered(self) -> _native.Tape:
        if self._tape is None:
            error = Error("call `watch` and `backward` within the tape's `with` block")
            error.code = "invalid_argument"
            raise error
        return self._tape
