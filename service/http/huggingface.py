"""Hugging Face's object-detection task format, as `InferenceClient` speaks it."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from fastapi import APIRouter, Request
from pydantic import BaseModel, ValidationError

from model.defaults import THRESHOLD
from service.detector import Selection
from service.errors import BadParameterError, BadRequestError
from service.http.errors import ERRORS, describe_faults
from service.http.gateway import KeyedGateway
from service.http.parameters import Threshold
from service.http.uploads import OPENAPI_BODY

router = APIRouter(responses=ERRORS, tags=["Other clients"])
# A JSON body is held in memory whole, so one is unpacked at a time.
_unpacker = ThreadPoolExecutor(1, "unpack")


class Parameters(BaseModel):
    threshold: Threshold | None = None


class Payload(BaseModel):
    inputs: str
    parameters: Parameters | None = None


class Element(BaseModel):
    label: str
    score: float
    box: dict[str, int]


@router.post("/v1/object-detection", openapi_extra=OPENAPI_BODY)
async def hugging_face(request: Request, gateway: KeyedGateway) -> list[Element]:
    """Takes the image's bytes, or `{"inputs": base64, "parameters": {"threshold": t}}`."""
    async with gateway.admit(request) as upload:
        # Clients send no content type, or a wrong one, and no image format starts with a brace.
        is_json = upload.file.read(64).lstrip().startswith(b"{")
        threshold = (
            await asyncio.wrap_future(_unpacker.submit(_unpack, upload.file)) if is_json else None
        )
        result = await gateway.detect(
            request, upload.file, Selection(THRESHOLD if threshold is None else threshold)
        )
    return [
        Element(
            label=found.label,
            score=found.score,
            box={edge: round(value) for edge, value in found.box},
        )
        for found in result.detections
    ]


def _unpack(file: IO[bytes]) -> float | None:
    """Replaces the JSON in the file with its image, and returns its threshold."""
    file.seek(0)
    try:
        payload = Payload.model_validate_json(file.read())
        if payload.inputs.startswith(("http:", "https:")):
            raise BadRequestError("This server fetches no URL. Send the image itself.")
        image = base64.b64decode(payload.inputs.rpartition(",")[2])  # It may be a data URL.
    except ValidationError as error:
        raise BadParameterError(describe_faults(error.errors())) from error
    except ValueError as error:
        raise BadRequestError(f"`inputs` is not base64: {error}.") from error
    file.seek(0)
    file.truncate(file.write(image))
    return payload.parameters.threshold if payload.parameters else None
