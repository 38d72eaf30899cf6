"""From a label file's entry to a checked sample: the photo decodes, and its boxes lie on it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from model.canvas import SizeWH
from model.data.records import LabelledImage, Problem
from model.images import Photo

_OVERHANG = 0.02  # Less than this is rounding, and is clipped without a word.


@dataclass(frozen=True, slots=True)
class Sample:
    path: Path
    size_wh: SizeWH
    boxes_xyxy: NDArray[np.float64]  # fractions of the upright image
    labels: NDArray[np.int64]  # indices into the data set's labels
    areas: NDArray[np.float64]  # pixels
    crowd: NDArray[np.bool_]  # neither trained on nor scored
    difficult: NDArray[np.bool_]  # trained on, not scored

    @property
    def ignored(self) -> NDArray[np.bool_]:
        return self.crowd | self.difficult


def has_objects(samples: Iterable[Sample]) -> bool:
    return any((~sample.ignored).any() for sample in samples)


def to_sample(
    image: LabelledImage, photo: Photo, indices: dict[str, int], problems: list[Problem]
) -> Sample | None:
    def report(message: str) -> None:
        problems.append(Problem(image.label_file, f"{image.path.name}: {message}"))

    boxes_xyxy = np.array([box.xyxy for box in image.boxes], np.float64).reshape(-1, 4)
    width, height = photo.size_wh
    if image.in_pixels:
        frame_wh = (
            image.declared_wh if image.declared_wh and min(image.declared_wh) > 0 else photo.size_wh
        )
        sizes = f"labelled at {frame_wh[0]}x{frame_wh[1]}, but the photo is {width}x{height}"
        if frame_wh == photo.size_wh:
            boxes_xyxy /= frame_wh * 2
        elif frame_wh == (height, width) and photo.orientation >= 5:
            # Some tools show the upright photo, and still write its stored size.
            if (boxes_xyxy / (frame_wh * 2) > 1 + _OVERHANG).any():
                boxes_xyxy /= photo.size_wh * 2
            else:
                report(f"{sizes} once turned by its EXIF tag: the boxes were turned with it")
                boxes_xyxy = _turn_upright(boxes_xyxy / (frame_wh * 2), photo.orientation)
        elif math.isclose(frame_wh[0] / frame_wh[1], width / height, rel_tol=0.01):
            report(f"{sizes}: the boxes were scaled")
            boxes_xyxy /= frame_wh * 2
        else:
            report(f"skipped: {sizes}. Correct the size in the labels")
            return None

    clipped_xyxy = boxes_xyxy.clip(0, 1)
    sizes_wh = clipped_xyxy[:, 2:] - clipped_xyxy[:, :2]
    usable = (sizes_wh > 0).all(axis=1) & np.isfinite(boxes_xyxy).all(axis=1)
    overhanging = (np.abs(boxes_xyxy - clipped_xyxy) > _OVERHANG).any(axis=1)
    for index in np.flatnonzero(~usable | overhanging):
        box = image.boxes[index]
        fault = "clipped to the photo" if usable[index] else "skipped: it has no area on the photo"
        report(f"{box.name} box ({', '.join(f'{edge:g}' for edge in box.xyxy)}) {fault}")

    kept = [box for box, keep in zip(image.boxes, usable, strict=True) if keep]
    box_areas = sizes_wh[usable].prod(axis=1) * width * height
    return Sample(
        path=image.path,
        size_wh=photo.size_wh,
        boxes_xyxy=clipped_xyxy[usable],
        labels=np.array([indices[box.name] for box in kept], np.int64),
        areas=np.array(
            [box.area or area for box, area in zip(kept, box_areas, strict=True)], np.float64
        ),
        crowd=np.array([box.kind == "crowd" for box in kept], bool),
        difficult=np.array([box.kind == "difficult" for box in kept], bool),
    )


def _turn_upright(boxes_xyxy: NDArray[np.float64], orientation: int) -> NDArray[np.float64]:
    """Orientations 5 to 8 swap the axes, then mirror none, one or both."""
    turned_xyxy = boxes_xyxy[:, [1, 0, 3, 2]]
    if orientation in (6, 7):
        turned_xyxy[:, [0, 2]] = 1 - turned_xyxy[:, [2, 0]]
    if orientation in (7, 8):
        turned_xyxy[:, [1, 3]] = 1 - turned_xyxy[:, [3, 1]]
    return turned_xyxy
