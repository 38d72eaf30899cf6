"""`detr predict` on a folder beside the engine by itself, and its memory over a long video."""

import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import av
import click
import numpy as np
import psutil

from benchmarks.coco import CocoFolder
from benchmarks.harness import DETR, print_header, print_row
from export.cache import open_model
from export.engines.selection import open_engine
from model.canvas import nearest_canvas
from model.defaults import MODEL
from model.images import decode

PHOTOS = 48
WARM_UP = 8
FRAMES = 3000


def folder(paths: list[Path], model_name: str) -> None:
    with subprocess.Popen(
        [DETR, "predict", "--model", model_name, "--device", "cpu", *paths], stdout=subprocess.PIPE
    ) as process:
        arrivals = [time.perf_counter() for _ in process.stdout or ()]
    assert process.returncode == 0
    predict_rate = (len(paths) - WARM_UP) / (arrivals[-1] - arrivals[WARM_UP - 1])

    model = open_model(model_name)
    engine = open_engine(model, "cpu")
    batches_nhwc = [
        decode(path, partial(nearest_canvas, model.card.canvases_wh)).pixels_hwc[None]
        for path in paths
    ]
    with ThreadPoolExecutor(engine.streams) as pool:
        arrivals = [
            time.perf_counter() for _ in pool.map(partial(engine.run, alone=False), batches_nhwc)
        ]
    engine_rate = (len(paths) - WARM_UP) / (arrivals[-1] - arrivals[WARM_UP - 1])
    print_header("predict, images/s", "Engine alone, images/s", "Share")
    print_row([predict_rate, engine_rate, f"{predict_rate / engine_rate:.0%}"])


def video(photo: Path, model_name: str) -> None:
    pixels_hwc = decode(photo, lambda _: (640, 360)).pixels_hwc
    print_header("Frames so far", "Memory, MB")
    with tempfile.TemporaryDirectory() as scratch:
        with av.open(f"{scratch}/long.mp4", "w") as container:
            stream = container.add_stream(
                "h264", 30, {"preset": "ultrafast"}, width=640, height=360
            )
            for n in range(FRAMES + 10):
                container.mux(
                    stream.encode(av.VideoFrame.from_ndarray(np.roll(pixels_hwc, n, axis=1)))
                )
            container.mux(stream.encode())
        command = [
            DETR,
            "predict",
            "--model",
            model_name,
            f"{scratch}/long.mp4",
            "--output",
            f"{scratch}/out",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            for count, _ in enumerate(process.stdout or (), 1):
                if count % (FRAMES // 5) == 0:
                    print_row([count, psutil.Process(process.pid).memory_info().rss / 1e6])
        assert process.returncode == 0


@click.command()
@click.argument("coco", type=click.Path(exists=True, path_type=Path))
@click.argument("part", type=click.Choice(["folder", "video"]))
@click.option("--model", default=MODEL)
def main(coco: Path, part: str, model: str) -> None:
    """COCO is a folder of photos with an _annotations.coco.json."""
    paths = CocoFolder(coco, PHOTOS).paths
    if part == "folder":
        folder(paths, model)
    else:
        video(paths[0], model)


if __name__ == "__main__":
    main()
