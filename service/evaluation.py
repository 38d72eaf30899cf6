"""Scores a model as it is served: same decoder, engine and precision."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from model.card import Label, ModelCard
from model.data.dataset import Dataset
from model.data.files import split_named
from model.data.samples import Sample, has_objects
from model.errors import UserError
from model.evaluation.average_precision import AveragePrecision, average_precision
from model.evaluation.counts import Counts, count_at
from model.queries import Queries
from service.detector import Detector, Selection
from service.pipeline import in_order

log = logging.getLogger(__name__)


class Report(Counts, AveragePrecision):
    split: str
    images: int
    engine: str
    classes: list[str]  # of the confusion matrix


def choose_split(
    data: Dataset, path: Path, split: str | None, card: ModelCard
) -> tuple[str, list[Sample]]:
    """By default the most held-out split with labels, or else the whole folder."""
    marks = set(card.trained_on or ())

    def trained_on(samples: list[Sample]) -> bool:
        return not marks.isdisjoint(data.marks(samples))

    # A made split means something only to a model that was trained on the rest, and not on it.
    held_out = trained_on(data.samples) and not trained_on(data.splits.get("val", []))
    whole = data.val_is_made and not held_out and not has_objects(data.splits.get("test", ()))
    name, samples = _named_split(data, path, split, whole)
    if name != "train" and trained_on(samples):
        log.warning("The model was trained on photos among these, so its scores are too high.")
    return name, samples


def _named_split(
    data: Dataset, path: Path, split: str | None, whole: bool
) -> tuple[str, list[Sample]]:
    labelled = [name for name in ("test", "val", "train") if has_objects(data.splits.get(name, ()))]
    if not labelled:
        raise UserError(f"{path} has only crowd and difficult boxes, which are not scored.")
    if not split and whole:
        return "all", [*data.splits["train"], *data.splits.get("val", ())]
    split = split or labelled[0]
    # A folder called `val` is the validation split, not something to hold a fifth out of.
    name = split_named([split])
    if split == "all" or (whole and name and name == split_named([path.resolve().name])):
        return split, data.samples
    if name not in data.splits:
        raise UserError(f"{path} has no {split} split. It has: {', '.join(data.splits)}.")
    return name, data.splits[name]


async def evaluate(
    detector: Detector, data: Dataset, split: str, samples: Sequence[Sample], threshold: float
) -> Report:
    names, to_name = _join_classes(data.labels, detector.model.card.labels)
    found: list[Queries] = []
    with tqdm(desc="Detecting", total=len(samples), disable=None, leave=False) as bar:
        every = Selection(threshold=0)
        jobs = (detector.detect(sample.path, every) for sample in samples)
        async for result in in_order(detector, every, jobs):
            found.append(replace(result.queries, labels=to_name[result.queries.labels]))
            bar.update()
    engine = detector.engine
    return Report(
        split=split,
        images=len(samples),
        engine=f"{engine.name} {engine.device} {engine.precision}",
        classes=names,
        **dict(average_precision(samples, found, names)),
        **dict(count_at(samples, found, len(names), threshold)),
    )


def _join_classes(ours: Sequence[Label], models: Sequence[Label]) -> tuple[list[str], np.ndarray]:
    """The data's classes, then the model's others; and each model class's place among them."""
    names = [label.name for label in ours]
    loose = {label.comparable_name: index for index, label in enumerate(ours)}
    places = []
    for label in models:
        if label.name not in names and label.comparable_name not in loose:
            names.append(label.name)
        places.append(
            names.index(label.name) if label.name in names else loose[label.comparable_name]
        )
    unknown = [label.name for index, label in enumerate(ours) if index not in places]
    if len(unknown) == len(ours):
        listed = ", ".join(unknown[:10])
        raise UserError(f"The model knows none of the data's classes ({listed}). Is --model right?")
    if unknown:
        log.warning(
            "The model does not know these classes, so they score 0: %s", ", ".join(unknown)
        )
    return names, np.array(places)
