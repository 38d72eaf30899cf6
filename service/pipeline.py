"""Keeps the engine busy over a long stream of inputs, in bounded memory."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Iterator
from typing import Any, TypeVar

from service.detector import Detector, Selection

T = TypeVar("T")


async def in_order(
    detector: Detector, selection: Selection, jobs: Iterator[Coroutine[Any, Any, T]]
) -> AsyncIterator[T]:
    """Runs a few jobs ahead, and yields their results in the order given."""
    # One tiled image fills the engine by itself.
    ahead = 3 * (1 if selection.tile else detector.engine.streams * detector.engine.max_batch)
    running: deque[asyncio.Task[T]] = deque()
    try:
        # In a thread, because producing a job may decode a video frame.
        while job := await asyncio.to_thread(next, jobs, None):
            running.append(asyncio.create_task(job))
            if len(running) >= ahead:
                yield await running.popleft()
        while running:
            yield await running.popleft()
    finally:
        for task in running:
            task.cancel()
