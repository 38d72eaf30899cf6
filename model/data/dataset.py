"""A data set, read and checked: what `inspect` reports is what `train` and `eval` use."""

import hashlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tqdm import tqdm

from model.card import Label
from model.data.formats import read_annotations
from model.data.records import LabelledImage, Problem
from model.data.samples import Sample, has_objects, to_sample
from model.data.splits import Splits, hold_out, separate, settle_names
from model.errors import UserError
from model.images import ImageError, decode
from model.machine import usable_cores
from model.storage import sha256_of

_CHECKED_AT_ONCE = 1024


@dataclass(frozen=True)
class Dataset:
    format: str
    labels: tuple[Label, ...]
    splits: Splits
    val_is_made: bool  # The data has no validation split, so one was held out of train.
    problems: list[Problem]
    digests: dict[Path, str]  # of each photo's bytes

    @property
    def samples(self) -> list[Sample]:
        return [sample for samples in self.splits.values() for sample in samples]

    def marks(self, samples: list[Sample]) -> tuple[str, ...]:
        return tuple(sorted({self.digests[sample.path][:12] for sample in samples}))

    def fingerprint(self) -> str:
        """Changes when what training sees changes, but not when the folder moves."""
        digest = hashlib.sha256(repr(self.labels).encode())
        for split in ("train", "val"):
            for sample in self.splits.get(split, ()):
                digest.update(
                    repr((split, sample.path.name)).encode()
                    + sample.boxes_xyxy.tobytes()
                    + sample.labels.tobytes()
                )
        return digest.hexdigest()


def load_dataset(data: Path) -> Dataset:
    annotations = read_annotations(data)
    problems = annotations.problems
    labels = _number(annotations.class_ids)
    images = settle_names(annotations.images, problems)

    splits: Splits = defaultdict(list)
    digests = {}
    check = partial(_check, indices={label.name: index for index, label in enumerate(labels)})
    with (
        ThreadPoolExecutor(usable_cores()) as pool,
        tqdm(desc="Checking photos", total=len(images), disable=None, leave=False) as bar,
    ):
        for start in range(0, len(images), _CHECKED_AT_ONCE):
            chunk = images[start : start + _CHECKED_AT_ONCE]
            for image, (sample, digest, found) in zip(chunk, pool.map(check, chunk), strict=True):
                bar.update()
                problems += found
                if sample:
                    splits[str(image.split)].append(sample)
                    digests[sample.path] = digest

    splits = separate(splits, digests, problems)
    if not any(len(sample.labels) for samples in splits.values() for sample in samples):
        listed = "".join(f"\n  {file}: {message}" for file, message in problems[:10])
        raise UserError(f"{data} has no usable boxes.{listed}")
    if "train" in splits and "val" in splits and not has_objects(splits["val"]):
        problems.append(Problem(data, "the val split has no boxes to score, so it is not used"))
        del splits["val"]
    val_is_made = "train" in splits and "val" not in splits
    if val_is_made:
        splits["train"], splits["val"] = hold_out(splits["train"], digests)
    if "train" in splits:
        trained = {
            label for sample in splits["train"] for label in sample.labels[~sample.crowd].tolist()
        }
        problems += [
            Problem(data, f"class {label.name!r} has no training boxes")
            for i, label in enumerate(labels)
            if i not in trained
        ]
    ordered = {split: splits[split] for split in ("train", "val", "test") if splits.get(split)}
    return Dataset(
        annotations.format, labels, ordered, val_is_made, list(dict.fromkeys(problems)), digests
    )


def _check(
    image: LabelledImage, indices: dict[str, int]
) -> tuple[Sample | None, str, list[Problem]]:
    try:
        photo = decode(image.path, lambda _: (8, 8))
    except ImageError as error:
        return None, "", [Problem(image.path, f"skipped: {error.message}")]
    problems: list[Problem] = []
    return to_sample(image, photo, indices, problems), sha256_of(image.path), problems


def _number(class_ids: dict[str, object]) -> tuple[Label, ...]:
    """The training split's own ids where they are unique integers, else each class's index."""
    given = [id_ for id_ in class_ids.values() if id_ is not None]
    ids = [id_ for id_ in given if type(id_) is int]
    if len(set(ids)) != len(given):
        ids = []
    while len(ids) < len(class_ids):
        ids.append(max(ids, default=-1) + 1)
    return tuple(Label(id=id_, name=name) for id_, name in zip(ids, class_ids, strict=True))
