"""The way from a request to the detector, shared by every route that detects."""

import asyncio
import math
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from typing import IO, Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from service import metrics
from service.detector import Detector, Selection
from service.errors import UnauthorisedError, UnavailableError
from service.http.admission import Admission
from service.http.uploads import Upload, receive_upload
from service.results import Result
from service.settings import ServerSettings

_STRANGERS_SHARE = 0.25


class Gateway:
    def __init__(
        self, detector: Detector, settings: ServerSettings, is_draining: Callable[[], bool]
    ) -> None:
        self.detector, self.settings, self.is_draining = detector, settings, is_draining
        self._admission = Admission(settings.max_requests, metrics.ADMITTED)
        self._strangers = Admission(math.ceil(settings.max_requests * _STRANGERS_SHARE))

    def _accepts(self, key: str | None) -> bool:
        expected = self.settings.api_key
        return not expected or secrets.compare_digest(
            (key or "").encode(errors="replace"), expected.encode()
        )

    def check_key(self, key: str | None) -> None:
        if not self._accepts(key):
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

    @asynccontextmanager
    async def admit_with_key_in_form(
        self, request: Request, token: str | None, field: str
    ) -> AsyncIterator[Upload]:
        """Such a key is known only after the upload, so until then few slots are open to it."""
        async with AsyncExitStack() as held:
            with nullcontext() if self._accepts(token) else self._strangers.hold():
                upload = await held.enter_async_context(self.admit(request))
            self.check_key(upload.fields.get(field) or token)
            yield upload

    async def detect(self, request: Request, file: IO[bytes], selection: Selection) -> Result:
        """Gives up, and drops the queued work, when the client leaves or the deadline passes."""
        seconds = self.settings.timeout
        deadline, waiting = asyncio.timeout(seconds), True

        def renew() -> None:
            """Each finished tile starts the clock again, as a hundred may take minutes."""
            if waiting and not deadline.expired() and not self.is_draining():
                deadline.reschedule(asyncio.get_running_loop().time() + seconds)

        detection = self.detector.detect(file, selection, self._admission.extend, renew)
        work = asyncio.ensure_future(detection)
        # The body has been read, so the next message can only be a disconnect.
        departure = asyncio.ensure_future(request.receive())
        try:
            async with deadline:
                await asyncio.wait((work, departure), return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise ClientDisconnect
            return self.detector.result(work.result())
        except TimeoutError:
            raise UnavailableError(f"The image was not processed within {seconds:g} s.") from None
        finally:
            waiting = False
            work.cancel()
            departure.cancel()
            del work  # Its exception refers to this frame, and the cycle would outlive the request.


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


OpenGateway = Annotated[Gateway, Depends(_gateway)]
_bearer = HTTPBearer(auto_error=False, description="Needed only if the server has an API key.")


async def _token(
    header: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> str | None:
    return header.credentials if header else None


BearerToken = Annotated[str | None, Depends(_token)]


async def _keyed_gateway(gateway: OpenGateway, token: BearerToken) -> Gateway:
    gateway.check_key(token)
    return gateway


KeyedGateway = Annotated[Gateway, Depends(_keyed_gateway)]
