"""Serves the page, the plotting library and the monitor's state. It answers GET and nothing else."""

from __future__ import annotations

from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from ipaddress import ip_address
from urllib.parse import urlsplit

from ...core.errors import InputError
from .state import MonitorState

POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"
)
LOOPBACK_NAMES = "localhost", "127.0.0.1", "::1"


def make_server(state: MonitorState, host: str, port: int) -> ThreadingHTTPServer:
    static = {
        "/": ("text/html; charset=utf-8", (files(__package__) / "page.html").read_bytes()),
        "/page.js": ("text/javascript; charset=utf-8", (files(__package__) / "page.js").read_bytes()),
        "/plotly.js": (
            "text/javascript; charset=utf-8",
            (files("plotly") / "package_data/plotly.min.js").read_bytes(),
        ),
    }

    class Handler(BaseHTTPRequestHandler):
        timeout = 10  # a browser that stops reading holds its thread no longer

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            # Another site can point its own name at 127.0.0.1, to read this page through a visitor's browser.
            if private and urlsplit(f"//{self.headers['Host']}").hostname not in (*LOOPBACK_NAMES, host):
                return self.send_error(HTTPStatus.FORBIDDEN, "Open this page as localhost")
            if path != "/state" and path not in static:
                return self.send_error(HTTPStatus.NOT_FOUND)
            kind, body = static.get(path) or ("application/json", state.as_json())
            self.send_response(HTTPStatus.OK)
            headers = {"Content-Type": kind, "Content-Length": len(body), "Content-Security-Policy": POLICY}
            for name, value in (
                headers | {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
            ).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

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
