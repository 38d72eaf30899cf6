"""Bounds the work that the server takes on, and with it memory and waiting time."""

from collections.abc import Iterator
from contextlib import contextmanager

from service import metrics
from service.errors import UnavailableError


class Admission:
    """Counts slots. Only the event loop touches it, so it needs no lock."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._used = 0

    @contextmanager
    def hold(self, slots: int = 1) -> Iterator[None]:
        if self._used >= self._capacity:
            raise UnavailableError("The server is busy. Try again in a moment.")
        self._change(slots)
        try:
            yield
        finally:
            self._change(-slots)

    def _change(self, slots: int) -> None:
        self._used += slots
        metrics.ADMITTED.set(self._used)
