"""What tiling gains on small objects (5x5 mosaics) and costs on large ones (enlarged photos)."""

from collections.abc import Sequence
from pathlib import Path

import click
from PIL import Image

from benchmarks.coco import CocoFolder, average_precision
from benchmarks.harness import DETR, Json, load, print_header, print_row, running
from benchmarks.inputs import encode

GRID, CELL = 5, 640
ENLARGED_SIDE = 1600
TILE = 800

Scenes = tuple[Json, list[bytes]]  # COCO labels, and their images


def compose(data: CocoFolder, groups: Sequence[Sequence[int]], enlarged: bool) -> Scenes:
    """Each group of photos on a grid, or a group of one enlarged."""
    labels: Json = {"categories": data.labels["categories"], "images": [], "annotations": []}
    images = []
    for scene_id, group in enumerate(groups, 1):
        photos = [Image.open(data.paths[index]).convert("RGB") for index in group]
        scale = ENLARGED_SIDE / max(photos[0].size) if enlarged else 1
        photos = [
            photo.resize((round(photo.width * scale), round(photo.height * scale)))
            for photo in photos
        ]
        scene = Image.new(
            "RGB", photos[0].size if len(group) == 1 else (GRID * CELL, GRID * CELL), "grey"
        )
        for place, (index, photo) in enumerate(zip(group, photos, strict=True)):
            left, top = place % GRID * CELL, place // GRID * CELL
            scene.paste(photo, (left, top))
            for box in data.labels["annotations"]:
                if box["image_id"] == data.labels["images"][index]["id"]:
                    x, y, width, height = (scale * value for value in box["bbox"])
                    labels["annotations"].append(
                        box | {"image_id": scene_id, "bbox": [left + x, top + y, width, height]}
                    )
        labels["images"].append({"id": scene_id})
        images.append(encode(scene, quality=98, subsampling=0))
    return labels, images


@click.command()
@click.argument("coco", type=click.Path(exists=True, path_type=Path))
def main(coco: Path) -> None:
    """COCO is a folder of photos with an _annotations.coco.json."""
    count = len(CocoFolder(coco).paths) // GRID**2 * GRID**2
    data = CocoFolder(coco, count)
    mosaics = compose(
        data, [range(start, start + GRID**2) for start in range(0, count, GRID**2)], enlarged=False
    )
    enlarged = compose(data, [[index] for index in range(count)], enlarged=True)
    print_header(f"{count} photos | Tile | AP")
    with running(DETR, "serve", "--max-requests", "256") as server:
        for name, (labels, images), tiles in (
            ("Singly", (data.labels, data.images), [None]),
            ("In 5x5 mosaics", mosaics, [None, TILE]),
            (f"Enlarged to {ENLARGED_SIDE} px", enlarged, [TILE]),
        ):
            for tile in tiles:
                replies = load(
                    server, images, 3, threshold=0, **({"tile": tile} if tile else {})
                ).replies
                print_row(
                    name,
                    tile or "none",
                    average_precision(labels, replies, max_detections=100 * GRID**2),
                )


if __name__ == "__main__":
    main()
