"""How opening a data set grows with its size, in each format. The photos are 8 pixels wide."""

import io
import json
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image

from benchmarks.harness import print_header, print_row
from model.data.dataset import load_dataset
from model.data.formats import read_annotations

BOXES = 5


def write_data(root: Path, data_format: str, count: int) -> None:
    Image.new("RGB", (8, 8)).save(photo := io.BytesIO(), "PNG")
    edges = "<xmin>2</xmin><ymin>2</ymin><xmax>6</xmax><ymax>6</ymax>"
    voc = f"<object><name>thing</name><bndbox>{edges}</bndbox></object>" * BOXES
    for folder in ("images", "labels"):
        (root / folder).mkdir()
    for n in range(count):
        (root / f"images/{n}.png").write_bytes(photo.getvalue() + b"%d" % n)
        if data_format == "YOLO":
            (root / f"labels/{n}.txt").write_text("0 0.5 0.5 0.5 0.5\n" * BOXES)
        elif data_format == "VOC":
            (root / f"labels/{n}.xml").write_text(f"<annotation>{voc}</annotation>")
    if data_format == "COCO":
        document = {
            "categories": [{"id": 1, "name": "thing"}],
            "images": [{"id": n, "file_name": f"{n}.png"} for n in range(count)],
            "annotations": [
                {"image_id": n, "category_id": 1, "bbox": [2, 2, 4, 4]} for n in range(count)
            ]
            * BOXES,
        }
        (root / "labels.json").write_text(json.dumps(document))


def measure(root: Path, check: bool) -> tuple[int, float, float]:
    started = time.process_time()
    count = len(load_dataset(root).samples if check else read_annotations(root).images)
    return (
        count,
        time.process_time() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000,
    )


def main() -> None:
    print_header("Format | Photos checked | Images | CPU seconds | Peak MB")
    # Checking the photos is the same work in every format.
    for data_format, check in (("COCO", False), ("YOLO", False), ("VOC", False), ("COCO", True)):
        for count in (5_000, 50_000):
            with (
                tempfile.TemporaryDirectory() as root,
                ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh,
            ):
                fresh.submit(write_data, Path(root), data_format, count).result()
                print_row(
                    data_format,
                    "yes" if check else "no",
                    *fresh.submit(measure, Path(root), check).result(),
                )


if __name__ == "__main__":
    main()
