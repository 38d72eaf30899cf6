"""The way from a request to the detector, shared by every route that detects."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from service.detector import Detector
from service.errors import UnauthorisedError, UnavailableError
from service.http.admission import Admission
from service.http.uploads import Upload, receive_upload
from service.results import Result
from service.settings import ServerSettings


class Gateway:
    def __init__(self, detector: Detector, settings: ServerSettings) -> None:
        self.detector, self.settings = detector, settings
        self._admission = Admission(settings.max_requests)

    def check_key(self, key: str | None) -> None:
        expected = self.settings.api_key
        if expected and not secrets.compare_digest((key or "").encode(), expected.encode()):
            raise UnauthorisedError(
                "The API key is missing or wrong. Send `Authorization: Bearer KEY`."
            )

    def check_engine(self) -> None:
        if failure := self.detector.scheduler.failure:
            raise UnavailableError(failure)

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Upload]:
        """Take a slot first, so that a refused request costs no memory."""
        self.check_engine()
        with self._admission.hold():
            async with receive_upload(request, self.settings) as upload:
                yield upload

    async def detect(self, request: Request, file: IO[bytes], threshold: float) -> Result:
        """Gives up, and drops the queued work, when the client leaves or the deadline passes."""
        work = asyncio.ensure_future(self.detector.detect(file, threshold))
        # The body has been read, so the next message can only be a disconnect.
        departure = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait(
                (work, departure),
                timeout=self.settings.timeout,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if work.done():
                return work.result()
            if departure.done():
                raise ClientDisconnect
            raise UnavailableError(
                f"The image was not processed within {self.settings.timeout:g} s."
            )
        finally:
            work.cancel()
            departure.cancel()


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


OpenGateway = Annotated[Gateway, Depends(_gateway)]
_bearer = HTTPBearer(auto_error=False, description="Needed only if the server has an API key.")


async def _keyed_gateway(
    gateway: OpenGateway, token: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Gateway:
    gateway.check_key(token.credentials if token else None)
    return gateway


KeyedGateway = Annotated[Gateway, Depends(_keyed_gateway)]
