import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gaitlu.sources import transfer


class Site(ThreadingHTTPServer):
    """A loopback server. A path's replies are used in turn, and the last one repeats."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies = {}
        self.requests = []  # (path with query, headers, time)
        self.closing = threading.Event()
        self.host = f"127.0.0.1:{self.server_port}"

    def serve(self, path, *replies):
        """A reply is a body, (status, headers, body), or a function of the request handler."""
        self.replies[path] = list(replies)
        return f"http://{self.host}{path}"

    def page(self, path, body, content_type="text/html"):
        return self.serve(path, (200, {"Content-Type": content_type}, body.encode()))

    def feed(self, path, links):
        items = "".join(f'<item><title>t</title><enclosure url="{link}"/></item>' for link in links)
        return self.page(
            path, f'<?xml version="1.0"?><rss><channel><title>f</title>{items}</channel></rss>', "text/xml"
        )

    def asked(self, path):
        return [request for request in self.requests if request[0].partition("?")[0] == path]

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers, time.monotonic()))
        replies = self.server.replies.get(self.path.partition("?")[0], [(404, {}, b"")])
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if callable(reply):
            reply(self)
        else:
            self.answer(*(reply if isinstance(reply, tuple) else (200, {"Content-Type": "video/mp4"}, reply)))

    def answer(self, status, headers, body):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(transfer, "FIRST_PAUSE_S", 0.01)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
