"""A web server on loopback that serves bytes from memory, and goes wrong on request."""

import hashlib
import re
import socket
import threading
from dataclasses import dataclass, field
from email.utils import parsedate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class File:
    body: bytes
    cuts: list = field(default_factory=list)  # how many bytes each of the next responses gets to send
    stalls: bool = False  # a cut leaves the connection open
    has_etag: bool = True
    heeds_range: bool = True
    heeds_if_range: bool = True
    gives_excerpts: bool = False  # heeds a range that has an end, too
    before: object = None  # called before each answer
    framing: str = "length"  # or "chunked", or "none"
    headers: dict = field(default_factory=dict)  # further ones, or another ETag


@dataclass
class Reply:
    """With no file. A status of 0 hangs up."""

    status: int
    headers: dict = field(default_factory=dict)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        routes = self.server.routes
        route = routes.get(self.path) or routes.get(self.path.partition("?")[0], self.server.default)
        if isinstance(route, list):
            route = route.pop(0) if len(route) > 1 else route[0]
        if isinstance(route, str):
            route = Reply(302, {"Location": route})
        if isinstance(route, int):
            route = Reply(route)
        if isinstance(route, File):
            self.send_file(route)
        elif route.status:
            self.start(route.status, route.headers | {"Content-Length": 4})
            self.wfile.write(b"oops" if self.command == "GET" else b"")
        self.close_connection = True

    def do_HEAD(self):
        self.do_GET()

    def start(self, status, headers):
        self.server.answers.append((self.path, status))
        self.send_response(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()

    def is_no_newer(self, headers):
        dates = headers.get("Last-Modified"), self.headers["If-Modified-Since"]
        return all(dates) and parsedate(dates[0]) <= parsedate(dates[1])

    def send_file(self, file):
        if file.before:
            file.before()
        etag = f'"{hashlib.sha256(file.body).hexdigest()}"'
        status, body, headers = 200, file.body, ({"ETag": etag} if file.has_etag else {}) | file.headers
        validator = headers.get("ETag") or headers.get("Last-Modified")
        if self.headers.get("If-None-Match", "") == headers.get("ETag") or self.is_no_newer(headers):
            return self.start(304, headers)
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        if wanted and file.heeds_range and (self.headers["If-Range"] == validator or not file.heeds_if_range):
            status, body = 206, body[int(wanted[1]) :]
            headers["Content-Range"] = f"bytes {wanted[1]}-{len(file.body) - 1}/{len(file.body)}"
        excerpt = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if excerpt and file.gives_excerpts:
            first = int(excerpt[1])
            status, body = 206, body[first : int(excerpt[2]) + 1]
            headers["Content-Range"] = f"bytes {first}-{first + len(body) - 1}/{len(file.body)}"
        if file.framing == "length":
            headers["Content-Length"] = len(body)
        elif file.framing == "chunked":
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        self.start(status, headers)
        if self.command == "HEAD":
            return None
        cut = file.cuts.pop(0) if file.cuts and not excerpt else None
        self.server.sent.append((self.path, len(body[:cut])))
        self.wfile.write(body[:cut])
        if cut is not None and file.stalls:
            self.server.stalled.set()
            self.rfile.read()  # until the client leaves


class FileServer(ThreadingHTTPServer):
    """`routes` maps a path to a File, a Reply, a URL to redirect to, a status, or a list of these in turn."""

    def __init__(self, tls=None):
        # The system holds a port that was asked for by number until the socket is closed.
        with socket.socket() as chooser:
            chooser.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            chooser.bind(("127.0.0.1", 0))
            super().__init__(chooser.getsockname(), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.routes, self.requests, self.answers, self.default = {}, [], [], 404
        self.sent = []
        self.stalled = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        """A client may hang up on a response that it does not want."""

    def add(self, path, route):
        self.routes[path] = route
        return self.url + path

    def seen(self, header, path=None):
        return [headers[header] for asked, headers in self.requests if path in (None, asked)]

    def statuses(self, path):
        return [status for asked, status in self.answers if asked == path]

    def bytes_sent(self, ending=""):
        return sum(count for path, count in self.sent if path.endswith(ending))

    def stop(self):
        """Refuses connections from now on, and keeps its port from being given to another program."""
        self.shutdown()
        self.socket.shutdown(socket.SHUT_RD)

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
