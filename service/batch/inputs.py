"""From the paths given to a stream of images and video frames."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
from av import AVRational
from PIL import Image

from model.images import SUFFIXES, ImageSource
from model.storage import walk

_VIDEO_SUFFIXES = ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .mts .m2ts .ts .wmv .flv .3gp .ogv"
_NAME_BYTES = 200  # File systems allow 255, and a counter and an extension follow.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Frame:
    number: int
    seconds: float
    rate: AVRational


@dataclass(frozen=True)
class Item:
    path: Path
    name: str  # unique among the inputs, without folders or an extension
    source: ImageSource
    frame: Frame | None = None


@dataclass(frozen=True)
class Unreadable:
    path: Path
    reason: str


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEO_SUFFIXES.split()


def list_files(inputs: Sequence[Path]) -> list[Path]:
    files = []
    for path in inputs:
        if not path.is_dir():
            files.append(path)
            continue
        closed: list[OSError] = []
        inside = list(walk(path, closed.append))
        media = [file for file in inside if file.suffix.lower() in SUFFIXES or is_video(file)]
        if len(media) < len(inside):
            log.info(
                "Passing over %d files in %s that are not named as images or videos.",
                len(inside) - len(media),
                path,
            )
        # Folders stand for themselves where they give nothing, so that they are reported.
        files += [*media, *(Path(error.filename) for error in closed)] or [path]
    return files


def read_items(files: Sequence[Path]) -> Iterator[Item | Unreadable]:
    for path, name in zip(files, _unique_names(files), strict=True):
        if path.is_dir():
            yield Unreadable(path, "This folder holds no images or videos that can be read.")
        elif is_video(path):
            yield from _read_video(path, name)
        else:
            yield Item(path, name, path)


def _unique_names(files: Sequence[Path]) -> Iterator[str]:
    absolute = [Path(os.path.normpath(file.absolute())) for file in files]
    shared = len(Path(os.path.commonpath([path.parent for path in absolute])).parts)
    taken = set()
    for path in absolute:
        name = "_".join([*path.parent.parts[shared:], path.stem])
        name = wanted = os.fsencode(name)[-_NAME_BYTES:].decode(errors="ignore").lstrip(".")
        copies = 1
        while name.casefold() in taken:
            copies += 1
            name = f"{wanted}-{copies}"
        taken.add(name.casefold())
        yield name


def _read_video(path: Path, name: str) -> Iterator[Item | Unreadable]:
    try:
        with av.open(str(path.absolute())) as container:
            if not container.streams.video:
                yield Unreadable(path, "This file has no video track.")
                return
            stream = container.streams.video[0]
            rate = stream.guessed_rate or AVRational(25)
            start, count = None, 0
            for count, frame in enumerate(container.decode(stream), 1):
                seconds = float((count - 1) / rate) if frame.time is None else frame.time
                start = seconds if start is None else start
                image = Image.fromarray(frame.to_ndarray(format="rgb24"))
                # Phones store frames as the sensor saw them, with the turn as a tag.
                if frame.rotation:
                    image = image.rotate(frame.rotation, expand=True)
                yield Item(path, name, image, Frame(count - 1, round(seconds - start, 6), rate))
            if not count:
                yield Unreadable(path, "This video has no frames.")
    except av.FFmpegError as error:
        yield Unreadable(path, f"The video cannot be read: {error.strerror}.")
