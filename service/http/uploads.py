"""Reads a request's image, as a multipart file or raw bytes, within the size and time limits."""

import asyncio
import io
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartParser
from starlette.requests import Request
from starlette.types import Message

from service import metrics
from service.errors import BadRequestError, UploadTimeoutError, UploadTooLargeError
from service.settings import ServerSettings

FILE_FIELDS = ("image", "file")
_MAX_PARTS = 16

_BINARY = {"type": "string", "format": "binary"}
OPENAPI_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "required": ["image"],
                    "properties": {"image": _BINARY},
                }
            },
            "application/octet-stream": {"schema": _BINARY},
        },
    }
}


@dataclass(frozen=True)
class Upload:
    file: IO[bytes]  # in memory when small, else an unnamed temporary file
    fields: Mapping[str, str]


@asynccontextmanager
async def receive_upload(request: Request, settings: ServerSettings) -> AsyncIterator[Upload]:
    request = _limited(request, settings.max_upload_mb)
    multipart = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    async with AsyncExitStack() as cleanup:
        try:
            with metrics.STAGE_SECONDS.labels("upload").time():
                async with asyncio.timeout(settings.timeout):
                    file, fields = await (_form if multipart else _raw)(request, cleanup)
        except TimeoutError:
            raise UploadTimeoutError(
                f"The upload did not arrive within {settings.timeout:g} s."
            ) from None
        if not file.size:
            raise BadRequestError(
                "The upload is empty. Send an image, as in `curl -F image=@photo.jpg`."
            )
        # Pillow asks for a file's descriptor, which would send a small one to disk after all.
        is_small = file.size <= MultiPartParser.spool_max_size
        yield Upload(io.BytesIO(await file.read()) if is_small else file.file, fields)


def _limited(request: Request, megabytes: float) -> Request:
    received = 0

    def check(size: int) -> None:
        if size > megabytes * 1e6:
            raise UploadTooLargeError(f"The upload is larger than {megabytes:g} MB.")

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        check(received)
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


async def _raw(request: Request, cleanup: AsyncExitStack) -> tuple[UploadFile, dict[str, str]]:
    spool = cleanup.enter_context(SpooledTemporaryFile(MultiPartParser.spool_max_size))  # noqa: SIM115
    file = UploadFile(spool, size=0)  # type: ignore[arg-type]
    async for chunk in request.stream():
        await file.write(chunk)
    await file.seek(0)
    return file, {}


async def _form(request: Request, cleanup: AsyncExitStack) -> tuple[UploadFile, dict[str, str]]:
    form = await cleanup.enter_async_context(
        request.form(max_files=_MAX_PARTS, max_fields=_MAX_PARTS)
    )
    files = [
        part for name in FILE_FIELDS for part in form.getlist(name) if isinstance(part, UploadFile)
    ]
    if len(files) != 1:
        raise BadRequestError(
            f"The form must hold one whole file named `image` or `file`, and holds {len(files)}. "
            "With curl: -F image=@photo.jpg"
        )
    return files[0], {name: value for name, value in form.items() if isinstance(value, str)}
