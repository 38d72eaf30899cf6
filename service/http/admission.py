"""Bounds the work that the server takes on, and with it memory and waiting time."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from prometheus_client import Gauge

from service.errors import UnavailableError

_TILES_SHARE = 0.25


class Admission:
    """Counts slots. Only the event loop touches it, so it needs no lock."""

    def __init__(self, capacity: int, gauge: Gauge | None = None) -> None:
        self._capacity, self._gauge = capacity, gauge
        self._used = 0

    def hold(self) -> AbstractContextManager[None]:
        """One slot, for a request."""
        return self._take(1, allowed=self._used < self._capacity)

    def extend(self, tiles: int) -> AbstractContextManager[None]:
        """A slot per tile, up to a share, so that one large image cannot shut others out."""
        slots = min(tiles, int(self._capacity * _TILES_SHARE))
        return self._take(slots, allowed=self._used + slots <= self._capacity)

    @contextmanager
    def _take(self, slots: int, *, allowed: bool) -> Iterator[None]:
        if not allowed:
            raise UnavailableError("The server is busy. Try again in a moment.")
        self._change(slots)
        try:
            yield
        finally:
            self._change(-slots)

    def _change(self, slots: int) -> None:
        self._used += slots
        if self._gauge:
            self._gauge.set(self._used)
