from collections.abc import Callable
from typing import Generic, TypeVar

from stoker import _native

Result = TypeVar("Result")


class Plan(Generic[Result]):
    """Recorded operator calls, ready to replay. `capture` makes one."""

    def __init__(self, launches: _native.Plan, result: Result) -> None:
        self._launches = launches
        self._result = result

    @property
    def launches(self) -> int:
        """How many calls are left once chains of elementwise ones are fused."""
        return self._launches.launches

    def run(self) -> Result:
        """Replays the calls, and gives what the captured function returned, with new values."""
        self._launches.run()
        return self._result


def capture(device: str, calls: Callable[[], Result]) -> Plan[Result]:
    """Checks and records the operator calls that `calls` makes, without running them.

    The plan keeps their tensors alive and freezes their parameters, so whatever should change
    between runs belongs in a tensor.
    """
    results: list[Result] = []
    launches = _native.capture(device, lambda: results.append(calls()))
    return Plan(launches, results[0])
