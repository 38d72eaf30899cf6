"""The one detection path: decode, schedule, select. Every interface is a thin layer over it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from export.cache import open_model
from export.engines.base import Engine
from export.engines.selection import open_engine
from export.folder import ExportedModel
from model.canvas import SizeWH, nearest_canvas
from model.images import ImageSource, Pixels, count_pixels, decode
from model.machine import usable_cores
from model.queries import Queries
from service import metrics
from service.results import Result, to_result
from service.scheduler import Scheduler
from service.settings import EngineSettings

# A decoded image takes 4 bytes a pixel or more, so larger ones are decoded one at a time.
_LARGE_PIXELS = 26e6
_MAX_DECODERS = 16


class Detector:
    def __init__(self, model: ExportedModel, engine: Engine) -> None:
        self.model, self.engine = model, engine
        self.scheduler = Scheduler(engine)
        self._decoders = ThreadPoolExecutor(min(usable_cores(), _MAX_DECODERS), "decode")
        self._large_decoder = ThreadPoolExecutor(1, "decode-large")

    @classmethod
    def open(cls, settings: EngineSettings) -> "Detector":
        model = open_model(settings.model)
        return cls(
            model,
            open_engine(
                model, settings.device, settings.precision, cuda_graphs=settings.cuda_graphs
            ),
        )

    def close(self) -> None:
        self.scheduler.close()

    async def detect(self, source: ImageSource, threshold: float) -> Result:
        queries, size_wh = await self.queries(source)
        return to_result(queries.above(threshold), size_wh, self.model.card)

    async def queries(self, source: ImageSource) -> tuple[Queries, SizeWH]:
        loop = asyncio.get_running_loop()
        pixels = await loop.run_in_executor(self._decoders, count_pixels, source)
        decoders = self._large_decoder if pixels > _LARGE_PIXELS else self._decoders
        canvas_hwc, size_wh = await loop.run_in_executor(decoders, self._decode, source)
        return await asyncio.wrap_future(self.scheduler.submit(canvas_hwc)), size_wh

    def _decode(self, source: ImageSource) -> tuple[Pixels, SizeWH]:
        with metrics.STAGE_SECONDS.labels("decode").time():
            photo = decode(source, partial(nearest_canvas, self.model.card.canvases_wh))
            return photo.pixels_hwc, photo.size_wh
