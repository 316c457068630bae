"""Who may use the HTTP server."""

import base64
import hmac
import re
from collections.abc import Callable, Mapping
from ipaddress import ip_address
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _sent_token(authorization: str) -> bytes:
    """As a bearer token, or as the password that a browser asks for."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() != "basic":
        return value.strip().encode("latin-1")
    try:
        return base64.b64decode(value).partition(b":")[2]
    except ValueError:
        return b""


def refusal(method: str, path: str, headers: Mapping[str, str], token: bytes | None) -> tuple[int, str] | None:
    host = headers.get("host", "")
    # A page can make its own domain point at this machine, and is then of the same origin.
    if token is None and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
        return 403, "without a token, the server answers only as localhost"
    origin, site = headers.get("origin"), headers.get("sec-fetch-site", "none")
    is_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    if (origin and origin.partition("://")[2] != host) or (site not in ("none", "same-origin") and not is_link):
        return 403, "a web page from elsewhere may not use this server"
    if token and path != "/health" and not hmac.compare_digest(_sent_token(headers.get("authorization", "")), token):
        return 401, "send the token as 'Authorization: Bearer TOKEN'"
    return None


class AccessControl:
    def __init__(self, app: ASGIApp, token: bytes | None, refused: Callable[[int], Any]) -> None:
        self.app, self.token, self.refused = app, token, refused

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http" and (
            found := refusal(scope["method"], scope["path"], Headers(scope=scope), self.token)
        ):
            self.refused(found[0])
            app = JSONResponse({"error": found[1]}, found[0], {"WWW-Authenticate": 'Basic realm="occlusion-anomaly"'})
        await app(scope, receive, send)
