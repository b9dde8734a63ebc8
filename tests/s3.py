"""A real S3 server on loopback, and a proxy in front of it that counts requests, delays them and makes faults."""

import http.client
import json
import os
import shutil
import socket
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.processes import eventually, free_port, started

KEY, SECRET = "made-up-key-4711", "made-up-secret-0815"
HAS_SEAWEED = bool(shutil.which("weed"))  # unlike moto, it checks credentials


def environment_for(port):
    """With these, no client looks for credentials or an endpoint anywhere else."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",  # so that it is batchmill that retries
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def client_of(port):
    import boto3

    return boto3.client(
        "s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}", aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )


def _seaweed_command(folder, port):
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    others = [
        "master.port",
        "master.port.grpc",
        "volume.port",
        "volume.port.grpc",
        "filer.port",
        "filer.port.grpc",
        "s3.port.grpc",
    ]
    return [
        *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-s3", f"-s3.port={port}", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=100"),
        *(f"-{name}={free_port()}" for name in others),
    ]


@contextmanager
def s3_server(folder):
    """Gives its port, once it has the bucket `data`. It is SeaweedFS, or moto where that is not installed."""
    port = free_port()
    moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]

    def takes_objects():
        with suppress(Exception):
            socket.create_connection(("127.0.0.1", port), 1).close()
            with suppress(client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou):
                client.create_bucket(Bucket="data")
            return client.put_object(Bucket="data", Key="ready", Body=b"x" * 4096)

    with started(_seaweed_command(folder, port) if HAS_SEAWEED else moto, folder):
        client = client_of(port)
        eventually(takes_objects, 90)
        yield port


@dataclass
class Seen:
    method: str
    path: str
    sent: int = 0  # bytes of the answer's body


class Proxy(ThreadingHTTPServer):
    """`fault` is asked of each request, and may give "503", "cut", "lost" (done, but not answered) or "flip"."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream
        self.port = self.server_address[1]
        self.reset()

    def reset(self):
        self.seen = []
        self.delay = 0
        self.fault = lambda seen: None

    def handle_error(self, *_):
        """A killed client is no fault of the proxy."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(seen := Seen(self.command, self.path))
        time.sleep(self.server.delay)
        fault = self.server.fault(seen)
        if fault == "503":
            error = b"<Error><Code>ServiceUnavailable</Code><Message>Try later</Message></Error>"
            return self.answer(503, [("Content-Length", len(error))], b"" if self.command == "HEAD" else error)
        connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        connection.request(
            self.command, self.path, body, {k: v for k, v in self.headers.items() if k.lower() != "expect"}
        )
        response = connection.getresponse()
        content = response.read()
        connection.close()
        skipped = ["connection", "transfer-encoding", "content-length" if self.command != "HEAD" else ""]
        headers = [(name, value) for name, value in response.getheaders() if name.lower() not in skipped]
        if self.command != "HEAD":
            headers.append(("Content-Length", len(content)))
        if fault == "flip" and content:
            content = content[:-1] + bytes([content[-1] ^ 1])
            headers = [(name, value) for name, value in headers if "checksum" not in name.lower()]
        if fault == "lost" or (fault == "cut" and not content):
            self.close_connection = True
            return
        if fault == "cut":
            content, self.close_connection = content[: len(content) // 2], True
        seen.sent = len(content)
        self.answer(response.status, headers, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def proxy_to(port):
    with Proxy(port) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()


@dataclass
class Bucket:
    """A folder of its own in the bucket. batchmill reaches it through the proxy, and these methods do not."""

    proxy: Proxy
    client: object
    prefix: str

    @classmethod
    def new(cls, proxy):
        proxy.reset()
        return cls(proxy, client_of(proxy.upstream), uuid.uuid4().hex)

    @property
    def url(self):
        return f"s3://data/{self.prefix}"

    def put(self, name, content):
        self.client.put_object(Bucket="data", Key=f"{self.prefix}/{name}", Body=content)
        return f"{self.url}/{name}"

    def put_folder(self, name, folder):
        for file in folder.rglob("*"):
            if file.is_file():
                self.put(f"{name}/{file.relative_to(folder)}", file.read_bytes())
        return f"{self.url}/{name}"
