"""A folder of COCO photos, and pycocotools' AP for replies to them."""

import contextlib
import io
import json
from collections.abc import Sequence
from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.harness import Json

LABELS_FILE = "_annotations.coco.json"


class CocoFolder:
    def __init__(self, folder: Path, limit: int | None = None) -> None:
        self.labels = json.loads((folder / LABELS_FILE).read_bytes())
        self.labels["images"] = self.labels["images"][:limit]
        self.paths = [folder / image["file_name"] for image in self.labels["images"]]
        self.images = [path.read_bytes() for path in self.paths]


def average_precision(labels: Json, replies: Sequence[Json], max_detections: int = 100) -> float:
    """AP over IoU 0.5 to 0.95, in percent. There is one reply per image, in order."""
    ids = {category["name"]: category["id"] for category in labels["categories"]}
    results = [
        {
            "image_id": image["id"],
            "category_id": ids[found["label"]],
            "score": found["score"],
            "bbox": [
                box["xmin"],
                box["ymin"],
                box["xmax"] - box["xmin"],
                box["ymax"] - box["ymin"],
            ],
        }
        for image, reply in zip(labels["images"], replies, strict=True)
        for found in reply["detections"]
        if found["label"] in ids and (box := found["box"])
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {"info": {}, **labels}
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.params.maxDets = [max_detections]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][:, :, :, 0, 0]
    return 100 * float(precision[precision > -1].mean())
