"""Authentication and authorization of workspace requests.

Any web page can make a browser send requests to loopback. The Host check prevents DNS rebinding; the Origin
check and the token prevent cross-site request forgery.
"""

import ipaddress
import os
import secrets
from base64 import b64decode
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from replaygate.errors import UsageError
from replaygate.reports.urls import URL_VARIABLE, get_workspace_url

PASSWORD_VARIABLE = "REPLAYGATE_WORKSPACE_PASSWORD"
TOKEN_HEADER = "X-Replaygate-Token"


@dataclass(frozen=True)
class AccessPolicy:
    hosts: frozenset[str]
    password: str | None
    token: str = field(default_factory=secrets.token_urlsafe)

    @classmethod
    def from_host(cls, host: str) -> AccessPolicy:
        password = os.environ.get(PASSWORD_VARIABLE) or None
        host_names = {host.lower(), urlsplit(get_workspace_url()).hostname or host}
        if password is None and not _is_loopback(host):
            raise UsageError(
                f"{host} is not a loopback address, and the workspace shows traces and edits cases; "
                f"set {PASSWORD_VARIABLE} to serve it there"
            )
        # Without a password, allowing another host name would let a proxy expose the workspace publicly.
        allowed = host_names if password else set(filter(_is_loopback, host_names))
        return cls(frozenset({"localhost", "127.0.0.1", "::1", *allowed}), password)

    def authorize_read(self, headers: Headers) -> None:
        if _parse_host_name(headers.get("host", "")) not in self.hosts:
            raise HTTPException(
                403,
                "the Host header is not a name of this workspace; "
                f"to serve it under another, set {URL_VARIABLE} and {PASSWORD_VARIABLE}",
            )
        if self.password and not secrets.compare_digest(
            _parse_basic_password(headers), self.password.encode()
        ):
            challenge = {"WWW-Authenticate": 'Basic realm="replaygate", charset="UTF-8"'}
            raise HTTPException(401, "the workspace needs its password, with any user name", challenge)

    def authorize_write(self, headers: Headers, form_token: str) -> None:
        host = headers["host"]
        if headers.get("origin") not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, f"a write needs the header Origin: http://{host}")
        if not secrets.compare_digest(headers.get(TOKEN_HEADER, form_token).encode(), self.token.encode()):
            raise HTTPException(
                403,
                "the token is missing, or from an earlier start of the workspace; reload the page, "
                f"or send the token that `replaygate ui` printed in {TOKEN_HEADER}",
            )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _parse_host_name(header: str) -> str | None:
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None


def _parse_basic_password(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    try:
        return b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
