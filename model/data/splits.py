"""Settles which photos train, validate and test, so that none does two of these."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from model.data.records import LabelledImage, Problem
from model.data.samples import Sample

Splits = dict[str, list[Sample]]

VALIDATION_SHARE = 0.2
MAX_VALIDATION_PHOTOS = 1000
_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9A-Za-z]+$")


def settle_names(images: list[LabelledImage], problems: list[Problem]) -> list[LabelledImage]:
    """Leaves only train, val and test. `trainval` stands in for an absent `train`."""
    has_train = any(image.split == "train" for image in images)
    placed = {image.path for image in images if image.split in ("train", "val", "test")}
    settled = []
    for image in images:
        if image.split in ("trainval", None):
            if image.path in placed:
                continue
            if has_train:
                problems.append(
                    Problem(image.path, "not used: it is in none of train, val and test")
                )
                continue
            image.split = "train"
        settled.append(image)
    return _once_each(settled, problems)


def _once_each(images: list[LabelledImage], problems: list[Problem]) -> list[LabelledImage]:
    """Of two entries for one photo in one split, the one named like it or lying nearer is meant."""

    def claim(image: LabelledImage) -> tuple[bool, int]:
        shared = os.path.commonpath([image.label_file, image.path])
        return image.label_file.stem == image.path.stem, len(shared)

    kept: dict[tuple[str | None, Path], LabelledImage] = {}
    for image in images:
        key = (image.split, image.path)
        if (earlier := kept.setdefault(key, image)) is not image:
            kept[key], loser = (
                (image, earlier) if claim(image) > claim(earlier) else (earlier, image)
            )
            problems.append(
                Problem(
                    loser.label_file,
                    f"skipped: {image.path} has its labels in {kept[key].label_file.name}",
                )
            )
    return list(kept.values())


def separate(splits: Splits, digests: Mapping[Path, str], problems: list[Problem]) -> Splits:
    """A photo that lies in two splits stays in one: test before train, and train before val."""
    homes: dict[str, tuple[str, Path]] = {}
    sources: dict[str, tuple[str, Path]] = {}
    separated: Splits = defaultdict(list)
    for split in ("test", "train", "val"):
        for sample in splits.get(split, ()):
            home, twin = homes.setdefault(digests[sample.path], (split, sample.path))
            if home != split:
                problems.append(
                    Problem(
                        sample.path,
                        f"left out of {split}: the same photo is in {home} ({twin.name})",
                    )
                )
                continue
            if source := _roboflow_source(sample.path):
                home, twin = sources.setdefault(source, (split, sample.path))
                if home != split:
                    problems.append(
                        Problem(
                            sample.path, f"is in {split}, and seems a copy of {twin.name} in {home}"
                        )
                    )
            separated[split].append(sample)
    return dict(separated)


def hold_out(
    samples: list[Sample], digests: Mapping[Path, str]
) -> tuple[list[Sample], list[Sample]]:
    """Train and val, the same wherever the folder lies. Copies of one photo stay together."""
    groups = defaultdict(list)
    for sample in samples:
        groups[_roboflow_source(sample.path) or digests[sample.path]].append(sample)
    # Photos with objects come first, so that there is something to validate on.
    order = sorted(
        groups,
        key=lambda key: (
            not any(len(s.labels) for s in groups[key]),
            hashlib.sha256(key.encode(errors="replace")).digest(),
        ),
    )
    positives = sum(any(len(sample.labels) for sample in group) for group in groups.values())
    share = min(VALIDATION_SHARE, MAX_VALIDATION_PHOTOS / len(samples))
    chosen = order[: min(max(1, round(share * positives)), positives - 1)] if positives else []
    chosen += order[positives:][: round(share * (len(order) - positives))]
    held = {sample.path for key in chosen for sample in groups[key]}
    return [s for s in samples if s.path not in held], [s for s in samples if s.path in held]


def _roboflow_source(path: Path) -> str | None:
    match = _ROBOFLOW_COPY.match(path.stem)
    return match[1] if match else None
