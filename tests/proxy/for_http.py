"""A proxy for S3 and plain HTTP, with a fault."""

import http.client
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from common import FAULT, UPSTREAM, count, damaged, hang, log, meet_other_writer


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"content-length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        log(self.command, path=self.path, key=self.headers.get("x-key"), user=self.headers.get("authorization"))
        is_content = self.command == "GET" and "/cas/" in self.path
        if FAULT == "hang":
            hang()
        if FAULT == "die" and count("requests") > 6:
            os._exit(1)
        if FAULT == "throttle" or FAULT == "stutter" and count(self.command + self.path) <= 2:
            return self.answer(429)
        if FAULT.startswith("first-write-") and self.command == "PUT" and count("writes") == 1:
            return self.answer(int(FAULT.removeprefix("first-write-")))
        if FAULT == "refuse":
            return self.answer(403, str(self.headers).encode())
        if FAULT == "redirect":
            return self.answer(307, headers={"location": f"http://{UPSTREAM}{self.path}"})
        if FAULT == "evict" and is_content:
            return self.answer(404)
        if FAULT == "race" and self.command == "PUT" and "/ac/" in self.path:
            meet_other_writer(self.path)

        # The signature of an S3 request covers its Host header, which is therefore kept.
        connection = http.client.HTTPConnection(UPSTREAM)
        connection.request(self.command, self.path, body or None, dict(self.headers))
        response = connection.getresponse()
        body = response.read()
        kept = {name: response.getheader(name) for name in ("content-length", "etag") if response.getheader(name)}
        self.answer(response.status, damaged(body) if FAULT == "corrupt" and is_content else body, kept)

    do_GET = do_HEAD = do_PUT = do_POST = handle_request

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """A client that has given up closes its connections."""


server = Server(("127.0.0.1", 0), Proxy)
print(server.server_port, flush=True)
server.serve_forever()
