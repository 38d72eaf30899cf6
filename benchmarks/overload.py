"""A server under 300 simultaneous uploads, and its memory over a long mixed run."""

import asyncio
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import httpx
import pytest
from PIL import Image

from benchmarks.coco import CocoFolder
from benchmarks.harness import DETR, Json, Server, load, print_header, print_row, running
from benchmarks.inputs import encode

BURST = 300
MIXED_REQUESTS = 2000


async def post(server: Server, image: bytes) -> tuple[int, bytes]:
    """A bare client, so that 300 of them leave the cores to the server."""
    url = httpx.URL(server.url)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(
        b"POST /detect HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
        % len(image)
    )
    for start in range(0, len(image), 2**18):
        writer.write(image[start : start + 2**18])
        await writer.drain()
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    return int(head.split()[1]), body


def burst(server: Server, name: str, images: list[bytes]) -> None:
    load(server, images[:4], 4)
    calm = load(server, images * max(1, 8 // len(images)), 4)

    async def everyone() -> list[tuple[int, bytes]]:
        return await asyncio.gather(*(post(server, images[n % len(images)]) for n in range(BURST)))

    health_ms = []
    with ThreadPoolExecutor(1) as pool, httpx.Client() as client:
        started = time.perf_counter()
        replies = pool.submit(asyncio.run, everyone())
        while not replies.done():
            health_ms.append(
                1000 * client.get(f"{server.url}/health").raise_for_status().elapsed.total_seconds()
            )
            time.sleep(0.05)
        seconds = time.perf_counter() - started
    outcomes = Counter(
        status
        if status != 200
        else "right"
        if same(json.loads(body), calm.replies[n % len(images)])
        else "wrong"
        for n, (status, body) in enumerate(replies.result())
    )
    right, refused = outcomes.pop("right", 0), outcomes.pop(503, 0)
    print_row(
        name,
        right,
        refused,
        outcomes.total(),
        max(health_ms),
        right / seconds,
        calm.per_second,
        server.peak_memory_mb(),
    )


def same(first: Json, second: Json) -> bool:
    pairs = zip(first["detections"], second["detections"], strict=False)
    return len(first["detections"]) == len(second["detections"]) and all(
        one["label"] == other["label"]
        and abs(one["score"] - other["score"]) < 1e-3
        and one["box"] == pytest.approx(other["box"], abs=0.1)
        for one, other in pairs
    )


def mixed(server: Server, photos: list[Image.Image]) -> None:
    rng = random.Random(0)
    bodies = [b"", b"junk"]
    for file_format in ("JPEG", "PNG", "WEBP", "TIFF", "GIF") * 6:
        bodies.append(
            encode(
                rng.choice(photos).resize((rng.randint(20, 1500), rng.randint(20, 1500))),
                file_format,
            )
        )
    bodies += [body[: len(body) // 2] for body in bodies[2:7]] + [
        encode(photos[0].resize((4000, 3000)), "JPEG")
    ]
    print_header("Mixed requests so far | Memory, MB")
    with httpx.Client(timeout=600) as client, ThreadPoolExecutor(4) as pool:
        for done in range(0, MIXED_REQUESTS, 400):
            replies = pool.map(
                lambda body: client.post(f"{server.url}/detect", content=body),
                rng.choices(bodies, k=400),
            )
            assert {reply.status_code for reply in replies} <= {200, 400, 415}
            print_row(done + 400, server.memory_mb())


@click.command()
@click.argument("coco", type=click.Path(exists=True, path_type=Path))
@click.argument("part", type=click.Choice(["burst", "mixed"]))
def main(coco: Path, part: str) -> None:
    """COCO is a folder of photos with an _annotations.coco.json. DETR_MODEL chooses the model."""
    data = CocoFolder(coco, 16)
    photos = [Image.open(path).convert("RGB") for path in data.paths]
    with running(DETR, "serve") as server:
        if part == "mixed":
            mixed(server, photos)
            return
        print_header(
            "300 at once | Right | 503 | Other | Slowest /health, ms | Images/s | With 4 clients "
            "| Peak MB"
        )
        burst(server, "Photos", data.images)
        huge = photos[0].resize((12_240, 8_170), Image.Resampling.NEAREST)
        burst(server, "100-megapixel PNGs", [encode(huge, "PNG", compress_level=3)])


if __name__ == "__main__":
    main()
