"""Puts the routes and the middleware together, and runs them."""

import logging
import socket
from importlib.metadata import version

import uvicorn
from fastapi_offline import FastAPIOffline
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from model.errors import UserError
from model.images import limit_pixels
from service.detector import Detector
from service.http import routes
from service.http.access_log import ID_HEADER, AccessLog
from service.http.errors import install_error_handlers
from service.http.gateway import Gateway
from service.http.lingering import Lingering
from service.settings import ServerSettings

log = logging.getLogger(__name__)


def create_app(detector: Detector, settings: ServerSettings) -> ASGIApp:
    # The offline variant serves Swagger UI itself, where FastAPI would load it from a CDN.
    api = FastAPIOffline(
        title="detr-service",
        version=version("detr-service"),
        redoc_url=None,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    api.state.gateway = Gateway(detector, settings)
    api.include_router(routes.router)
    install_error_handlers(api)
    app: ASGIApp = api
    if settings.cors_origin:
        app = CORSMiddleware(
            app,
            settings.cors_origin,
            allow_methods=("GET", "POST"),
            allow_headers=("*",),
            expose_headers=(ID_HEADER, "Retry-After"),
        )
    return Lingering(AccessLog(app), settings.timeout)


def create_server(detector: Detector, settings: ServerSettings) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(detector, settings),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        # Longer than nginx's and cloud balancers' 60 s, so that they never reuse what we just closed.
        timeout_keep_alive=75,
    )
    return uvicorn.Server(config)


def serve(settings: ServerSettings) -> None:
    """The port opens only once the model has passed its check. SIGTERM finishes accepted requests."""
    _listen(settings).close()  # A taken port should fail now, not after a download and an export.
    limit_pixels(settings.max_megapixels)
    detector = Detector.open(settings)
    server = create_server(detector, settings)
    listener = _listen(settings)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    log.info("Ready at http://%s:%d", host, listener.getsockname()[1])
    server.run([listener])


def _listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}"
        ) from error
