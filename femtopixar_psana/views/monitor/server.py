"""Serves the page, the plotting library and the monitor's state. It answers GET and nothing else."""

from __future__ import annotations

import gzip
import hashlib
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from ...core.errors import InputError
from .state import MonitorState

POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"
)
LOOPBACK_NAMES = "localhost", "127.0.0.1", "::1"
SCRIPT = "text/javascript; charset=utf-8"
STALLED_SECONDS = 120.0  # a browser that stops reading holds its thread no longer
PIECE_BYTES = 1 << 14


class Content(NamedTuple):
    """A browser may keep what has a `tag`, and asks each time whether it is still the same."""

    kind: str
    plain: bytes
    packed: bytes
    tag: str = ""


def make_server(state: MonitorState, host: str, port: int) -> ThreadingHTTPServer:
    static = {
        "/": _static("text/html; charset=utf-8", __package__, "page.html"),
        "/page.js": _static(SCRIPT, __package__, "page.js"),
        "/page.plots.js": _static(SCRIPT, __package__, "page.plots.js"),
        "/plotly.js": _static(SCRIPT, "plotly", "package_data/plotly.min.js"),
    }

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # with 1.0, Chromium ignores the tag and loads the script again
        timeout, disable_nagle_algorithm = STALLED_SECONDS, True

        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            # Another site can point its own name at 127.0.0.1, to read this page through a visitor's browser.
            if private and urlsplit(f"//{self.headers['Host']}").hostname not in (*LOOPBACK_NAMES, host):
                return self.send_error(HTTPStatus.FORBIDDEN, "Open this page as localhost")
            if path in static:
                return self._send(static[path])
            if path != "/state":
                return self.send_error(HTTPStatus.NOT_FOUND)
            choices = dict(parse_qsl(query))
            try:
                body = state.as_json(choices.get("window", ""), choices.get("since", ""))
            except InputError as error:
                return self.send_error(HTTPStatus.BAD_REQUEST, str(error))
            self._send(Content("application/json", body, gzip.compress(body, 3)))

        def _send(self, content: Content) -> None:
            headers = {
                "Content-Type": content.kind,
                "Content-Security-Policy": POLICY,
                "X-Content-Type-Options": "nosniff",
                "Vary": "Accept-Encoding",
                "Cache-Control": "no-store",
            }
            status, body = HTTPStatus.OK, content.plain
            if "gzip" in self.headers.get("Accept-Encoding", ""):
                body, headers["Content-Encoding"] = content.packed, "gzip"
            headers["Content-Length"] = str(len(body))
            if content.tag:
                headers |= {"Cache-Control": "no-cache", "ETag": content.tag}
                if self.headers["If-None-Match"] == content.tag:
                    status, body = HTTPStatus.NOT_MODIFIED, b""
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            # The timeout is for each write as a whole, and would cut a long one off on a slow link.
            for first in range(0, len(body), PIECE_BYTES):
                self.wfile.write(body[first : first + PIECE_BYTES])

        def handle(self) -> None:
            with suppress(OSError, ValueError):  # a browser that left, or a Host that is none
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"cannot serve on {host} port {port} ({error}); choose another --port or --host"
        ) from error
    private = ip_address(server.socket.getsockname()[0]).is_loopback
    return server


def _static(kind: str, package: str, name: str) -> Content:
    body = (files(package) / name).read_bytes()
    return Content(kind, body, gzip.compress(body, 6), f'W/"{hashlib.sha256(body).hexdigest()[:16]}"')
