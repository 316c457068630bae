"""`serve`: the network in one thread, the judging in another, and the run that records it in the caller's."""

import asyncio
import codecs
import logging
import math
import re
import socket
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing
from ipaddress import ip_network
from pathlib import Path

import uvicorn

from ..errors import FileError, InputError
from ..inference.frame_sources import ImageResult, Result
from ..inference.run import Run
from ..inference.sinks import MAX_KEPT_MEGABYTES
from ..io.files import read_bytes
from ..io.output_folder import REPORT
from ..io.sources import Source, list_sources
from .access import is_loopback
from .camera import Camera
from .handshake import Handshake
from .http import build_app
from .modbus import HandshakeServer, Network
from .models import WatchedModel
from .station import Station

logger = logging.getLogger(__name__)
MIN_TOKEN_LENGTH, MAX_CONNECTIONS = 16, 200
MODEL_SECONDS, REPORT_SECONDS = 1.0, 60.0  # between two looks at the model's folder, and two writes of the report


def serve(
    model: Path,
    out: Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token_file: Path | None = None,
    camera: str | None = None,
    mode: str | None = None,
    modbus_port: int | None = None,
    modbus_clients: Sequence[str] = (),
    timeout: float = 10.0,
    keep_mb: float = MAX_KEPT_MEGABYTES,
    device: str | None = None,
    runtime: str | None = None,
) -> None:
    """Until Ctrl-C or SIGTERM. The arguments are the command's options."""
    token, clients = _token(token_file, host), _clients(modbus_clients, host, modbus_port)
    if not (0 < timeout < math.inf and keep_mb >= 0 and all(0 <= each < 2**16 for each in (port, modbus_port or 0))):
        raise InputError("--timeout must be positive, --keep-mb 0 or more, and a port from 0 to 65535")
    sources, watched = _camera_sources(camera), WatchedModel(model, device, runtime)
    run = Run(watched.inspector, out, draw=False, keep_earlier=True, kept_megabytes=keep_mb)
    continuous = bool(sources) and (mode or ("continuous" if modbus_port is None else "trigger")) == "continuous"
    if modbus_port is not None:
        _listen(host, modbus_port).close()  # so that a port in use is an error before any result is moved
    size = watched.inspector.manifest.image_quality.frame_size
    with _listen(host, port) as listener:
        station = Station(watched, Camera(sources[0], size, run.stop) if sources else None, run.stop)

        async def network() -> None:
            options = {"log_level": "warning", "ws": "none", "lifespan": "off", "limit_concurrency": MAX_CONNECTIONS}
            server = uvicorn.Server(uvicorn.Config(build_app(station, token), **options))  # type: ignore[arg-type]
            modbus = None
            if modbus_port is not None:
                modbus = HandshakeServer(Handshake(station, timeout), (host, modbus_port), clients)
                await modbus.serve_forever(background=True)
            serving = asyncio.create_task(server.serve([listener]))
            logger.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
            while not (run.stop.is_set() or serving.done()):
                await asyncio.sleep(0.1)
            server.should_exit = True
            await serving
            if modbus:
                await modbus.shutdown()

        def follow_model() -> None:
            while not run.stop.wait(MODEL_SECONDS):
                watched.follow()

        jobs = [lambda: asyncio.run(network()), follow_model, *[station.run_continuously] * continuous]
        with closing(_results(station, jobs)) as results:
            run.record(
                results, sources or [Source("HTTP", "HTTP")], [station.monitor.note_rejects, _Refresh(run, watched)]
            )
    logger.info("%s\nReport: %s", run.report.summary(), out / REPORT)


def _results(station: Station, jobs: Sequence[Callable[[], None]]) -> Generator[ImageResult, None, None]:
    """The station's, while ``jobs`` run in threads. If one of them or the recording fails, all stop."""

    def run_jobs() -> None:
        with closing(station), ThreadPoolExecutor(len(jobs)) as pool:
            futures = [pool.submit(job) for job in jobs]
            wait(futures, return_when=FIRST_COMPLETED)
            station.stop.set()
        for future in futures:
            future.result()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_jobs)
        try:
            yield from station.results(lambda: not running.done())
        finally:
            station.stop.set()
        running.result()


class _Refresh:
    """A sink that writes the report now and then, for a shift that is still going on."""

    def __init__(self, run: Run, model: WatchedModel) -> None:
        self.run, self.model, self.written = run, model, time.monotonic()

    def __call__(self, _: Result) -> None:
        self.run.report.manifest = self.model.inspector.manifest
        if time.monotonic() - self.written > REPORT_SECONDS:
            self.run.report.write(self.run.out / REPORT)
            self.written = time.monotonic()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms
    return listener


def _token(path: Path | None, host: str) -> bytes | None:
    if path is None:
        if not is_loopback(host):
            raise InputError(f"other machines can reach {host!r}, so it needs a token; pass --token-file")
        return None
    token = read_bytes(path).removeprefix(codecs.BOM_UTF8).strip()
    if not re.fullmatch(rb"[!-~]{%d,}" % MIN_TOKEN_LENGTH, token):
        raise FileError(path, f"a token is {MIN_TOKEN_LENGTH} or more ASCII characters, without spaces")
    return token


def _clients(addresses: Sequence[str], host: str, port: int | None) -> list[Network]:
    if port is not None and not addresses and not is_loopback(host):
        raise InputError(f"Modbus has no passwords, so on {host!r} it needs --modbus-clients")
    try:
        return [ip_network(each, strict=False) for each in addresses]
    except ValueError as error:
        raise InputError(f"--modbus-clients: {error}") from None


def _camera_sources(camera: str | None) -> list[Source]:
    sources = list_sources([camera] if camera else [])
    for source in sources:
        if len(sources) > 1 or source.is_image or not (source.is_camera or Path(source.shown).is_file()):
            raise FileError(str(camera), "not a camera or a video file")
    return sources
