"""YOLO text labels, as from Ultralytics, Darknet, Roboflow, CVAT, Label Studio and labelImg."""

from collections.abc import Sequence
from pathlib import Path

from model.data.files import Files, read_lines
from model.data.records import Annotations, LabelledBox, LabelledImage
from model.data.yolo_layout import Layout, Names, read_layout
from model.errors import UserError

# Boxes may overhang the image a little. Well past that, the numbers are pixels.
_LARGEST_FRACTION = 1.5


def read_yolo(files: Files, yaml_files: Sequence[Path], result: Annotations) -> None:
    if not files.ending(".txt"):
        return
    layout = read_layout(files, yaml_files, result)
    label_files = _pair_up(files, layout, result)
    if not label_files:
        return
    for image in files.images:
        splits: Sequence[str | None] = (
            layout.splits.get(image, ()) if layout.splits else [files.split_of(image)]
        )
        label_file = label_files.get(image)
        if not splits:
            result.report(image, "skipped: it is in none of the listed splits")
            continue
        if not label_file:
            result.report(image, "no label file: taken to show no objects")
        try:
            boxes = _read_file(label_file, layout, result) if label_file else []
        except (ValueError, OSError, UserError) as error:
            result.report(label_file or image, f"skipped with its image: {error}")
            continue
        result.images += [
            LabelledImage(image, label_file or image, split, boxes, in_pixels=False)
            for split in splits
        ]

    if first := min(result.images, key=lambda image: image.split != "train", default=None):
        result.class_ids = {
            name: id_ for id_, name in (layout.names_for(first.label_file) or {}).items()
        }
    found = {box.name for image in result.images for box in image.boxes}
    if not layout.names:
        result.report(files.root, "no data.yaml or classes.txt: classes are named by their numbers")
        result.class_ids = {name: int(name) for name in sorted(found, key=int)}
    result.class_ids |= dict.fromkeys(sorted(found - result.class_ids.keys()))


def _pair_up(files: Files, layout: Layout, result: Annotations) -> dict[Path, Path]:
    """Each image's label file."""
    pairs: dict[Path, Path] = {}
    for path in files.ending(".txt"):
        if path in layout.own_files:
            continue
        inside = path.with_suffix("").parts[len(files.root.parts) :]
        mirrored = "/".join("images" if part.lower() == "labels" else part for part in inside)
        try:
            if not (image := files.find_image(mirrored, path, files.split_of(path), stem=True)):
                raise LookupError("no image has its name")
            if image in pairs:
                raise LookupError(f"{image} already has the labels in {pairs[image]}")
            pairs[image] = path
        except LookupError as error:
            result.report(path, f"skipped: {error}")
    return pairs


def _read_file(path: Path, layout: Layout, result: Annotations) -> list[LabelledBox]:
    names = layout.names_for(path)
    boxes = []
    lines = read_lines(path)
    for number, line in enumerate(lines, 1):
        try:
            if line:
                boxes.append(_read_box(line, names, layout.keypoints))
        except ValueError as error:
            result.report(path, f"line {number} skipped: {error}")
    if any(lines) and not boxes:
        raise ValueError("none of its lines could be read")
    return boxes


def _read_box(line: str, names: Names | None, keypoints: bool) -> LabelledBox:
    class_id, *values = map(float, line.split())
    if not class_id.is_integer() or class_id < 0 or (names and class_id not in names):
        raise ValueError(f"class {class_id:g} is not among the names")
    # A fifth value is a confidence or a track id.
    if len(values) in (4, 5) or (keypoints and len(values) > 4):
        x, y, width, height = values[:4]
        xyxy = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(values) >= 6 and len(values) % 2 == 0:
        xyxy = (min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2]))
    else:
        raise ValueError(f"{len(values)} coordinates make neither a box nor a polygon")
    if max(xyxy) > _LARGEST_FRACTION:
        raise ValueError("coordinates must be fractions of the image, not pixels")
    return LabelledBox(names[int(class_id)] if names else str(int(class_id)), xyxy)
