"""Us beside the stock servers: speed and AP through HTTP, in one run."""

import sys
from pathlib import Path

import click

from benchmarks.coco import CocoFolder, average_precision
from benchmarks.harness import DETR, load, print_header, print_row, running

PEERS = ("transformers", "onnxruntime", "openvino-throughput", "openvino-latency")
CONTENDERS = {
    "detr-service": (DETR, "serve"),
    "detr-service-fp32": (DETR, "serve", "--precision", "fp32"),
    **{peer: (sys.executable, "-m", "benchmarks.peers", peer) for peer in PEERS},
}
LONE_REQUESTS = 8


@click.command()
@click.argument("coco", type=click.Path(exists=True, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(list(CONTENDERS)))
@click.option("--photos", type=int, help="Use only the first so many.")
@click.option("--device", default="cpu")
@click.option("--clients", default=4)
def main(coco: Path, only: tuple[str, ...], photos: int | None, device: str, clients: int) -> None:
    """COCO is a folder of photos with an _annotations.coco.json."""
    data = CocoFolder(coco, photos)
    print_header(
        "Server",
        "AP",
        f"Images/s, {clients} clients",
        "Median ms, 1 client",
        "Ready in s",
        "Peak MB",
    )
    for name in only or CONTENDERS:
        with running(*CONTENDERS[name], "--device", device) as server:
            load(server, data.images[:clients], clients)
            busy = load(server, data.images, clients, threshold=0)
            lone = load(server, data.images[:LONE_REQUESTS], 1)
            accuracy = average_precision(data.labels, busy.replies)
            print_row(
                [
                    name,
                    accuracy,
                    busy.per_second,
                    lone.percentile_ms(50),
                    server.start_seconds,
                    server.peak_memory_mb(),
                ]
            )


if __name__ == "__main__":
    main()
