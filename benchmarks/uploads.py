"""`/detect` on every kind of upload with 1, 4 and 32 clients, beside the fastest peer."""

import itertools
import statistics
from pathlib import Path

import click

from benchmarks.coco import CocoFolder
from benchmarks.harness import load, print_header, print_row, running
from benchmarks.inputs import make_inputs
from benchmarks.serving import CONTENDERS, OURS

# Clients, requests, and the peer with the hint that suits that load.
LOADS = (
    (1, 9, "OpenVINO, latency hint"),
    (4, 8, "OpenVINO, throughput hint"),
    (32, 64, "OpenVINO, throughput hint"),
)


def measure(name: str, inputs: dict[str, list[bytes]], clients: int, count: int) -> list[list]:
    """A row for each kind of input."""
    rows = []
    with running(*CONTENDERS[name], "--device", "cpu") as server:
        load(server, next(iter(inputs.values()))[: min(clients, 4)], clients)
        for images in inputs.values():
            sent = list(itertools.islice(itertools.cycle(images), count))
            if clients > 1:
                result = load(server, sent, clients)
                rows.append([result.per_second, *result.spread_ms])
            elif name == OURS:
                before = server.model_seconds()
                result = load(server, sent, clients)
                inside_ms = 1000 * (server.model_seconds() - before) / count
                rows.append([*result.spread_ms, statistics.mean(result.latencies_ms) - inside_ms])
            else:
                rows.append(load(server, sent, clients).spread_ms)
        print(f"{name}, {clients} at once: peak {server.peak_memory_mb():,.0f} MB")
    return rows


@click.command()
@click.argument("coco", type=click.Path(exists=True, path_type=Path))
def main(coco: Path) -> None:
    """COCO is a folder of photos with an _annotations.coco.json."""
    kinds = make_inputs(CocoFolder(coco).paths)
    in_turn = zip(*(itertools.cycle(images) for images in kinds.values()), strict=True)
    mixed = {"All kinds in turn": list(itertools.chain(*itertools.islice(in_turn, 9)))}
    for clients, count, peer in LOADS:
        inputs = mixed if clients > 4 else kinds
        print()
        ours, theirs = (measure(name, inputs, clients, count) for name in (OURS, peer))
        if clients == 1:
            columns = "Median ms | p99 ms | Outside the model, ms | Peer: median ms | p99 ms"
        else:
            columns = "Images/s | Median ms | p99 ms | Peer: images/s | Median ms | p99 ms"
        print_header(f"{clients} at once | KB | {columns}")
        for (kind, images), our_row, their_row in zip(inputs.items(), ours, theirs, strict=True):
            print_row(
                kind, f"{statistics.mean(map(len, images)) / 1000:,.0f}", *our_row, *their_row
            )


if __name__ == "__main__":
    main()
