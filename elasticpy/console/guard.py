"""Who may look, and who may change: the checks that every request passes first."""

import base64
import hmac
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="elasticpy", charset="UTF-8"'}
_MAX_BODY = 1024 * 1024


@dataclass(frozen=True)
class Access:
    secrets: Sequence[str] = field(default=(), repr=False)
    """Any of these lets a caller in, as a Basic password or a Bearer token."""
    hosts: Sequence[str] = ()
    """The names by which the console is reached, beyond `localhost`."""
    read_only: bool = False


def is_loopback(host: str) -> bool:
    return host == "localhost" or (_is_address(host) and ip_address(host).is_loopback)


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access
        self._names = {name.lower() for name in access.hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                cached = scope["path"].startswith("/static/")
                headers["Cache-Control"] = "no-cache" if cached else "no-store"
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> Response | None:
        def refuse(status: int, why: str, extra: dict[str, str] | None = None) -> Response:
            if scope["path"].startswith("/api/"):
                return JSONResponse({"error": why}, status, extra)
            return PlainTextResponse(why, status, extra)

        headers = Headers(scope=scope)
        if not self._knows(headers.get("host", "")):
            return refuse(
                403, "The console does not answer to this name. Add it with --allow-host."
            )
        if scope["path"] != "/healthz" and not self._admits(headers.get("authorization", "")):
            return refuse(401, "Give the console's password, with any user name.", _CHALLENGE)
        if scope["method"] in ("GET", "HEAD"):
            return None
        if not self._same_origin(headers):
            return refuse(403, "The request came from another site's page, so it is refused.")
        if self._access.read_only:
            return refuse(403, "This console is read-only. Start it without --read-only.")
        # No page elsewhere can send this type without asking first, which we never grant.
        if headers.get("content-type", "").partition(";")[0].strip() != "application/json":
            return refuse(415, "Send JSON, with Content-Type: application/json.")
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _MAX_BODY:
            return refuse(413, "Send at most 1 MB, with a Content-Length.")
        return None

    def _knows(self, host: str) -> bool:
        """A stranger's name can be made to resolve to us, but an address is what it is."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        public = bool(self._access.secrets) and _is_address(name)
        return "@" not in host and (is_loopback(name) or public or name in self._names)

    def _admits(self, authorization: str) -> bool:
        scheme, _, credentials = authorization.partition(" ")
        given = credentials.strip().encode("latin-1")
        if scheme.lower() == "basic":
            try:
                given = base64.b64decode(given).partition(b":")[2]
            except ValueError:
                given = b""
        secrets = self._access.secrets
        return not secrets or any(hmac.compare_digest(given, one.encode()) for one in secrets)

    def _same_origin(self, headers: Headers) -> bool:
        """A browser always names the origin of a POST, so a request with none is a program's."""
        if headers.get("sec-fetch-site", "same-origin") != "same-origin":
            return False
        # Behind a proxy, Host may be the console's own address and not the page's.
        hosts = {headers["host"].lower(), *self._names}
        origins = {f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts}
        return "origin" not in headers or headers["origin"].lower() in origins


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
