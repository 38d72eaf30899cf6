"""COCO JSON, as the official sets, Roboflow, CVAT and Label Studio lay it out."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from model.data.files import AmbiguousError, Files, clean_name, split_named
from model.data.records import Annotations, LabelledBox, LabelledImage

Json = dict[str, Any]


def read_coco(files: Files, candidates: Sequence[Path], result: Annotations) -> None:
    # The official captions and keypoints cover the same photos as the instances.
    if any(path.name.startswith("instances_") for path in candidates):
        candidates = [
            path
            for path in candidates
            if not path.name.startswith(("captions_", "person_keypoints_"))
        ]
    splits = {path: split_named([path.stem]) or files.split_of(path) for path in candidates}
    parents = set()
    for path in sorted(candidates, key=lambda path: splits[path] not in ("train", None)):
        try:
            document = json.loads(path.read_bytes())
            if (
                isinstance(document, dict)
                and {"images", "annotations", "categories"} <= document.keys()
            ):
                _read_document(document, path, splits[path], files, result)
                parents |= {
                    clean_name(c.get("supercategory"))
                    for c in document["categories"]
                    if c.get("supercategory") != c["name"]
                }
        except (ValueError, KeyError, TypeError, AttributeError, OSError) as error:
            result.report(path, f"skipped: not valid COCO JSON ({type(error).__name__}: {error})")
    # Roboflow adds a category that only groups the others.
    for name in parents - {box.name for image in result.images for box in image.boxes}:
        result.class_ids.pop(name, None)


def _whole(id_: object) -> object:
    return int(id_) if isinstance(id_, float) and id_.is_integer() else id_


def _key(id_: object) -> str:
    """Tools write one id as 7, "7" and 7.0."""
    return str(_whole(id_))


def _read_document(
    document: Json, path: Path, split: str | None, files: Files, result: Annotations
) -> None:
    names = _read_categories(document, result)
    entries: dict[str, dict[str, Json]] = defaultdict(dict)
    for entry in document["images"]:
        entries[_key(entry["id"])][entry["file_name"]] = entry

    boxes = defaultdict(list)
    for number, annotation in enumerate(document["annotations"], 1):
        try:
            if (image_id := _key(annotation["image_id"])) not in entries:
                raise ValueError(f"no image has the id {image_id}")
            boxes[image_id].append(_read_box(annotation, names))
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            result.report(
                path, f"annotation {number} (id {annotation.get('id')}) skipped: {reason}"
            )

    for image_id, named in entries.items():
        (file_name, entry), *others = named.items()
        try:
            if others:
                raise AmbiguousError(
                    f"it shares the id {image_id} with {others[0][0]}, so their boxes cannot "
                    "be told apart"
                )
            if not (image := files.find_image(file_name, path, split)):
                raise LookupError("the image is missing")
            declared_wh = (
                int(float(entry.get("width") or 0)),
                int(float(entry.get("height") or 0)),
            )
            result.images.append(
                LabelledImage(image, path, split, boxes[image_id], declared_wh=declared_wh)
            )
        except (LookupError, ValueError, OverflowError) as error:
            result.report(path, f"{file_name} skipped: {error}")


def _read_categories(document: Json, result: Annotations) -> dict[str, set[str]]:
    """The names under each id. Classes are joined by name, as splits number them differently."""
    annotated = {_key(annotation.get("category_id")) for annotation in document["annotations"]}
    names = defaultdict(set)
    ids: dict[str, object] = {}
    for category in document["categories"]:
        name, key = clean_name(category["name"] or ""), _key(category["id"])
        if not name:
            raise ValueError(f"category {key} has no name")
        names[key].add(name)
        if name not in ids or (key in annotated and _key(ids[name]) not in annotated):
            ids.pop(name, None)
            ids[name] = _whole(category["id"])
    # The training split's file is read first.
    result.class_ids = (
        (dict.fromkeys([*result.class_ids, *ids]) | result.class_ids) if result.class_ids else ids
    )
    return names


def _read_box(annotation: Json, names: dict[str, set[str]]) -> LabelledBox:
    category = _key(annotation["category_id"])
    candidates = names.get(category, set())
    if len(candidates) != 1:
        raise ValueError(
            f"category {category} is {' or '.join(sorted(candidates)) or 'not defined'}"
        )
    if len(annotation["bbox"] or ()) != 4:
        raise ValueError("its bbox is not four numbers")
    x, y, width, height = map(float, annotation["bbox"])
    crowd = int(annotation.get("iscrowd") or 0)
    area = float(annotation.get("area") or 0) or None
    return LabelledBox(
        next(iter(candidates)), (x, y, x + width, y + height), "crowd" if crowd else "plain", area
    )
