"""Detects a folder's format and reads its labels. No photo is opened."""

from collections.abc import Iterator
from pathlib import Path

from model.data.coco import read_coco
from model.data.files import Files
from model.data.records import Annotations
from model.data.voc import read_voc
from model.data.yolo import read_yolo
from model.data.yolo_layout import described_folder
from model.errors import UserError

_YAML = (".yaml", ".yml")


def read_annotations(data: Path) -> Annotations:
    """`data` is a folder, or one COCO JSON or YOLO YAML file in it."""
    data = data.expanduser().resolve()
    if not data.exists():
        raise UserError(f"{data} does not exist.")
    if data.is_file() and data.suffix.lower() not in (".json", *_YAML):
        raise UserError(
            f"{data} is not a folder, a COCO JSON file or a YOLO YAML file. Unpack it first."
        )
    try:
        files = Files(_root(data))
        attempts = list(_attempts(data, files))
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error

    result = max(attempts, key=lambda attempt: (_labelled(attempt), len(attempt.images)))
    if not result.images:
        problems = [
            f"\n  {file}: {message}" for attempt in attempts for file, message in attempt.problems
        ]
        raise UserError(
            "Found no COCO, YOLO or Pascal VOC labels with their images in "
            f"{data}.{''.join(problems[:10])}"
        )
    for failure in files.unreadable:
        result.report(Path(failure.filename), f"skipped: {failure.strerror}")
    if result.format != "YOLO" and data.is_dir():
        for path in sorted(set(files.images) - {image.path for image in result.images}):
            result.report(path, f"not used: it has no usable {result.format} labels")
    return result


def _root(data: Path) -> Path:
    if data.is_dir():
        return data
    if data.suffix.lower() in _YAML:
        return described_folder(data)
    return data.parents[1] if data.parent.name.lower() == "annotations" else data.parent


def _attempts(data: Path, files: Files) -> Iterator[Annotations]:
    """Each format's reading, until one labels most of the images: stray files are common."""

    def ending(*suffixes: str) -> list[Path]:
        return (
            files.ending(*suffixes) if data.is_dir() else [data] * (data.suffix.lower() in suffixes)
        )

    if candidates := ending(".json"):
        read_coco(files, candidates, result := Annotations("COCO"))
        yield result
        if 2 * _labelled(result) > len(files.images):
            return
    if ending(".xml"):
        read_voc(files, result := Annotations("VOC"))
        yield result
        if 2 * _labelled(result) > len(files.images):
            return
    if data.is_dir() or ending(*_YAML):
        read_yolo(files, ending(*_YAML), result := Annotations("YOLO"))
        yield result


def _labelled(annotations: Annotations) -> int:
    return len({image.path for image in annotations.images if image.boxes})
