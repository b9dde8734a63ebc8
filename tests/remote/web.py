"""A web server on loopback that wants a password or a query, and may lack what better servers have."""

import base64
import hashlib
import re
import ssl
import threading
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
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
        self.etag = None  # for every file, in place of its hash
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
        headers = {"ETag": site.etag or f'"{hashlib.sha1(content).hexdigest()}"'}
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


def _self_signed():
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=tests")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2100, 1, 1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    return certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


@contextmanager
def web_site(certificate=None):
    """With a path, it writes a certificate there, and speaks HTTPS."""
    with Site() as site:
        if certificate:
            certificate.write_bytes(_self_signed())
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            site.socket, site.scheme = context.wrap_socket(site.socket, server_side=True), "https"
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.shutdown()
