"""The HTTP interface."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from .. import __version__
from ..io.images import encode_drawing
from ..io.results import Entry
from ..visualization.pages import render_page
from .access import AccessControl
from .station import Station

MAX_BODY_BYTES, MAX_WAITING, UPLOAD_SECONDS = 64_000_000, 8, 30.0
IMAGE_BODY = {
    "requestBody": {"required": True, "content": {"image/*": {"schema": {"type": "string", "format": "binary"}}}}
}
ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"description": 'An entry of results.json. "ok" is true if it has parts, and all are good.'},
    422: {"description": 'The frame cannot be judged; "error" says why.'},
    429: {"description": f"{MAX_WAITING} requests are waiting already."},
}
TOO_LARGE = f"the body is over the limit of {MAX_BODY_BYTES:,} bytes"
#: No page loads anything from elsewhere, or shows inside another.
POLICY = {"Content-Security-Policy": "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'"}


async def _body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise HTTPException(413, TOO_LARGE)
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "send the image itself as the body, not a form")
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_BODY_BYTES:
            raise HTTPException(413, TOO_LARGE)
    return bytes(data)


def build_app(station: Station, token: bytes | None) -> FastAPI:
    app = FastAPI(title="occlusion-anomaly", version=__version__, docs_url=None, redoc_url=None)
    monitor, places = station.monitor, asyncio.Semaphore(MAX_WAITING)
    app.add_middleware(AccessControl, token=token, refused=lambda status: monitor.refused.labels(status).inc())

    @app.exception_handler(HTTPException)
    @app.exception_handler(RequestValidationError)
    async def refuse(_: Request, error: Exception) -> Response:
        status, cause = (
            (error.status_code, error.detail) if isinstance(error, HTTPException) else (400, "a bad parameter")
        )
        monitor.refused.labels(status).inc()
        return JSONResponse({"error": cause}, status, {"Retry-After": "1"} if status == 429 else None)

    async def answer(judge: Callable[[], Awaitable[Entry]]) -> Response:
        if places.locked():
            raise HTTPException(429, f"{MAX_WAITING} requests are waiting already")
        async with places:
            entry = await judge()
        return JSONResponse(entry, 422 if "error" in entry else 200)

    too_large = {413: {"description": f"The body is over {MAX_BODY_BYTES:,} bytes."}}

    @app.post("/inspect", openapi_extra=IMAGE_BODY, responses=ANSWERS | too_large)
    async def inspect(request: Request, name: Annotated[str | None, Query(max_length=200)] = None) -> Response:
        """Judge the encoded image in the body. `name` becomes its `file_name`."""

        async def judge() -> Entry:
            try:
                data = await asyncio.wait_for(_body(request), UPLOAD_SECONDS)
            except (TimeoutError, ClientDisconnect):
                raise HTTPException(408, f"the body did not arrive within {UPLOAD_SECONDS:.0f} seconds") from None
            return await asyncio.wrap_future(station.inspect(data, name))

        return await answer(judge)

    @app.post("/trigger", responses=ANSWERS)
    async def trigger() -> Response:
        """Judge a frame that the camera takes after this request."""
        return await answer(lambda: asyncio.wrap_future(station.trigger()))

    def problems() -> dict[str, str | None]:
        return {"model_error": station.model.error, "camera_error": station.camera.error if station.camera else None}

    @app.get("/health")
    async def health() -> dict[str, bool]:
        """200 while a model is loaded. Says whether it is the folder's present one, and whether the camera is lost."""
        return {"ready": True, **{name: bool(cause) for name, cause in problems().items()}}

    @app.get("/status")
    async def status() -> dict[str, Any]:
        """The counts, the last frame's summary and drift, the latest rejects, and any fault of model or camera."""
        return monitor.status() | problems()

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Counters in Prometheus' text format."""
        return Response(generate_latest(monitor.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/last.jpg", response_class=Response)
    def last_frame() -> Response:
        """The last frame, with its parts drawn."""
        if (last := monitor.last) is None or last.image is None:
            raise HTTPException(404, "there is no frame to show")
        return Response(encode_drawing(last.plot()), media_type="image/jpeg", headers={"Cache-Control": "no-store"})

    @app.get("/", response_class=HTMLResponse)
    def live_page() -> Response:
        """The live page."""
        return HTMLResponse(render_page("live.html", name=station.model.folder.resolve().name), headers=POLICY)

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:  # FastAPI's own page loads its scripts from the internet
        return HTMLResponse(render_page("openapi.html", schema=app.openapi()), headers=POLICY)

    return app
