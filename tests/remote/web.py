"""A web server on loopback that wants a password or a query, and may lack what better servers have."""

import base64
import hashlib
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.s3 import Seen

SECRET = "made-up-password-2718"


class Site(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.scheme = "http"
        self.files = {}
        self.seen = []
        self.lacks = set()  # of "HEAD", "ETag", "Range" and "Content-Length"
        self.faults = []  # for the next requests: a status, "cut" or None

    def url(self, name, secret_in="password", secret=SECRET):
        if secret_in == "password":
            return f"{self.scheme}://me:{secret}@{self.host}/{name}"
        return f"{self.scheme}://{self.host}/{name}?token={secret}"

    def handle_error(self, *_):
        """A client may hang up on a body that it does not need."""


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        site = self.server
        site.seen.append(seen := Seen(self.command, self.path))
        name, _, query = self.path.partition("?")
        content = site.files.get(unquote(name[1:]))
        password = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
        fault = site.faults.pop(0) if site.faults else None
        if isinstance(fault, int):
            return self.send_error(fault)
        if self.command in site.lacks or (query != f"token={SECRET}" and self.headers["Authorization"] != password):
            return self.send_error(403)
        if content is None:
            return self.send_error(404)
        headers = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
        wanted = "Range" not in site.lacks and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if wanted:
            headers["Content-Range"] = f"bytes {wanted[1]}-{wanted[2]}/{len(content)}"
            content = content[int(wanted[1]) : int(wanted[2]) + 1]
        headers["Content-Length"] = len(content)
        self.send_response(206 if wanted else 200)
        for header in headers.keys() - site.lacks:
            self.send_header(header, headers[header])
        self.end_headers()
        if self.command == "GET":
            seen.sent = len(content)
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_GET = do_HEAD = serve

    def log_message(self, *_):
        pass


@contextmanager
def web_site():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.shutdown()
