"""Each kind of error has one status, and every error is JSON that names the cause."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from model.errors import UserError
from model.images import ImageError, ImageTooLargeError, UnsupportedImageError
from service import errors

STATUS: dict[type[Exception], int] = {
    errors.BadRequestError: 400,
    ImageError: 400,
    errors.UnauthorisedError: 401,
    errors.UploadTimeoutError: 408,
    errors.UploadTooLargeError: 413,
    ImageTooLargeError: 413,
    UnsupportedImageError: 415,
    errors.BadParameterError: 422,
    ClientDisconnect: 499,  # nginx's code. It reaches only the log.
    errors.InferenceError: 500,
    errors.UnavailableError: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class ErrorReply(BaseModel):
    error: str


def install_error_handlers(app: FastAPI) -> None:
    for kind in (UserError, ClientDisconnect, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _reply)


async def _reply(_: Request, error: Exception) -> JSONResponse:
    status = STATUS.get(type(error), 500)
    headers = _HEADERS.get(status, {})
    if isinstance(error, UserError):
        message = error.message
    elif isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, dict(error.headers or {})
    elif isinstance(error, RequestValidationError):
        status = STATUS[errors.BadParameterError]
        message = " ".join(
            f"{'.'.join(map(str, fault['loc'][1:]))}: {fault['msg']}." for fault in error.errors()
        )
    else:
        message = "The request could not be completed. The server's log has the cause."
    return JSONResponse({"error": message}, status, headers)
