"""Writing that an interruption cannot leave half done, and the version check for reading back."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from model.errors import UserError


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at. It replaces `target` whole, or not at all."""
    target = target.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
            path = Path(scratch, target.name)
            yield path
            for file in filter(Path.is_file, (path, *path.rglob("*"))):
                with file.open("r+b") as written:
                    os.fsync(written.fileno())
            if path.is_dir() and target.is_dir():
                target.rename(path.with_name(f"{target.name}.old"))
            path.replace(target)
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror or error}.") from error


def require_format(path: Path, found: object, supported: int) -> None:
    if found is None:
        raise UserError(f"{path} was not written by detr-service: it has no format version.")
    if str(found) != str(supported):
        raise UserError(
            f"{path} has format version {found}, and this release reads version {supported}. "
            "Upgrade detr-service."
        )
