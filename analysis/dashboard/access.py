"""Who may read the dashboard, which shows everyone's transcripts."""

import hmac
import ipaddress
from base64 import b64decode

from aiohttp import web

from proxy.errors import NetliftError

TOKEN_VARIABLE = "NETLIFT_DASHBOARD_TOKEN"
SHORTEST_TOKEN = 16


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_exposure(host: str, token: str) -> None:
    if token and len(token) < SHORTEST_TOKEN:
        raise NetliftError(
            f"{TOKEN_VARIABLE} is too short; use {SHORTEST_TOKEN} characters or more"
        )
    if not token and not is_loopback(host):
        raise NetliftError(
            f"anyone who can reach {host or 'this machine'} could read every transcript; set "
            f"{TOKEN_VARIABLE} to a secret token, or leave out --host"
        )


def admit(request: web.Request, token: str) -> None:
    headers = request.headers
    # Another site may link here, but not load a page for its own ends.
    foreign = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if foreign and headers.get("Sec-Fetch-Dest") != "document":
        raise web.HTTPForbidden(text="Other sites may not load the dashboard.")
    if token:
        if not hmac.compare_digest(_presented(request), token.encode(errors="surrogateescape")):
            raise web.HTTPUnauthorized(
                text="Give the dashboard's token as the password, with any user name.",
                headers={"WWW-Authenticate": 'Basic realm="netlift", charset="UTF-8"'},
            )
    # A site can point its own name at loopback, and a reverse proxy can bring anyone here.
    elif not _names_loopback(request) or "Forwarded" in headers or "X-Forwarded-For" in headers:
        raise web.HTTPForbidden(
            text=f"Open the dashboard as localhost, or start it with {TOKEN_VARIABLE} set."
        )


def _names_loopback(request: web.Request) -> bool:
    try:
        return is_loopback(request.url.host or "")
    except ValueError:
        return False


def _presented(request: web.Request) -> bytes:
    """Never from a cookie or the address: other ports get the one, and history keeps the other."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return value.strip().encode(errors="surrogateescape")
    try:
        return b64decode(value).partition(b":")[2]
    except ValueError:
        return b""
