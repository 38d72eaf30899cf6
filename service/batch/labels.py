"""Writes detections as a data set that `detr train` and labelling tools read."""

import json
import shutil
from pathlib import Path

import yaml

from model.card import ModelCard
from model.images import SUFFIXES, decode
from service.batch.inputs import Item
from service.detector import Found
from service.results import to_result

_CREDIT = "Model-labelled by detr-service. Review the boxes before relying on them."


class CocoWriter:
    def __init__(self, folder: Path, card: ModelCard) -> None:
        self._folder, self._card = folder, card
        self._images: list[str] = []
        self._boxes = 0
        # Boxes go straight to the file, as a long video has millions.
        self._file = (folder / "annotations.json").open("w")
        self._file.write('{"annotations": [')

    def write(self, item: Item, found: Found) -> None:
        result = to_result(found.queries, found.size_wh, self._card)
        image_id = len(self._images) + 1
        file_name = f"images/{_store_image(self._folder, item).name}"
        self._images.append(
            json.dumps(
                {
                    "id": image_id,
                    "file_name": file_name,
                    "width": result.width,
                    "height": result.height,
                }
            )
        )
        for detection in result.detections:
            box = detection.box
            width, height = round(box.xmax - box.xmin, 2), round(box.ymax - box.ymin, 2)
            self._boxes += 1
            annotation = {
                "id": self._boxes,
                "image_id": image_id,
                "category_id": detection.label_id,
                "bbox": [box.xmin, box.ymin, width, height],
                "area": round(width * height, 2),
                "iscrowd": 0,
                "score": detection.score,
            }
            self._file.write(f"{',' if self._boxes > 1 else ''}\n{json.dumps(annotation)}")

    def close(self) -> None:
        categories = json.dumps([label.model_dump() for label in self._card.labels])
        with self._file:
            self._file.write(f'],\n"images": [{", ".join(self._images)}],\n')
            self._file.write(f'"categories": {categories},\n')
            self._file.write(f'"info": {json.dumps({"description": _CREDIT})}}}\n')


class YoloWriter:
    def __init__(self, folder: Path, card: ModelCard) -> None:
        self._folder = folder
        (folder / "labels").mkdir()
        config = {"train": "images", "names": dict(enumerate(label.name for label in card.labels))}
        (folder / "data.yaml").write_text(
            f"# {_CREDIT}\n{yaml.safe_dump(config, allow_unicode=True)}", "utf-8"
        )

    def write(self, item: Item, found: Found) -> None:
        lines = [
            f"{label} {(xmin + xmax) / 2:.6f} {(ymin + ymax) / 2:.6f} {xmax - xmin:.6f} "
            f"{ymax - ymin:.6f}\n"
            for label, (xmin, ymin, xmax, ymax) in zip(
                found.queries.labels, found.queries.boxes_xyxy, strict=True
            )
        ]
        (self._folder / "labels" / f"{_store_image(self._folder, item).stem}.txt").write_text(
            "".join(lines)
        )

    def close(self) -> None:
        pass


def _store_image(folder: Path, item: Item) -> Path:
    """A copy beside the labels, so that the folder is a whole data set."""
    (folder / "images").mkdir(exist_ok=True)
    stem = item.name if item.frame is None else f"{item.name}@{item.frame.number:06}"
    if item.frame is None and item.path.suffix.lower() in SUFFIXES:
        return Path(shutil.copyfile(item.path, folder / "images" / f"{stem}{item.path.suffix}"))
    target = folder / "images" / f"{stem}.jpg"
    decode(item.source).image.save(target, quality=95)
    return target
