"""gaitlu's own requests to S3, against a small server on loopback that keeps S3's rules for conditional writes."""

import hashlib
import importlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import s3fs

import gaitlu.pipeline
from gaitlu.ledger.lock import _Lease
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format import store
from gaitlu.pipeline.format.store import Store


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """It also stands in for the metadata service. `before_put` runs once, ahead of the next write."""
    state = SimpleNamespace(objects={}, paths=[], before_put=[])

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def serve(self):
            state.paths.append(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.command == "PUT" and state.before_put:
                state.before_put.pop()()
            old = state.objects.get(self.path)
            tag, status, reply = f'"{hashlib.sha256(old or b"").hexdigest()}"', 200, b""
            if self.path.startswith("/latest") or (old is None and self.command != "PUT"):
                status, reply = 404, b"<Error><Code>NoSuchKey</Code></Error>"
            elif (self.headers["If-None-Match"] and old is not None) or self.headers.get("If-Match", tag) != tag:
                status, reply = 412, b"<Error><Code>PreconditionFailed</Code></Error>"
            elif self.command == "PUT":
                state.objects[self.path] = body
            elif self.command == "DELETE":
                del state.objects[self.path]
            else:
                reply = old
            self.send_response(status)
            self.send_header("ETag", tag)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply if self.command != "HEAD" else b"")

        do_GET = do_HEAD = do_PUT = do_DELETE = serve

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            monkeypatch.setenv(name, str(tmp_path / "none"))
        store._aws_session.cache_clear()
        s3fs.S3FileSystem.clear_instance_cache()
        yield state
        store._aws_session.cache_clear()
        server.shutdown()


@pytest.mark.parametrize("before", [None, b'{"holder": "a dead machine", "expires": 0}'])
def test_of_two_machines_that_find_the_lease_free_only_one_takes_it(s3, monkeypatch, before):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    key, rival = "/bucket/data.ledger/lock", b'{"holder": "the rival", "expires": 1e12}'
    s3.objects = {key: before} if before else {}
    lease = _Lease(Store("s3://bucket/data"), "ours")
    s3.before_put.append(lambda: s3.objects.update({key: rival}))  # between our reading and our writing
    with pytest.raises(GaitluError, match="on the rival"), lease.held():
        pass
    assert s3.objects == {key: rival}
    s3.objects = {key: before} if before else {}
    with lease.held():
        assert b"ours" in s3.objects[key]
    assert s3.objects == {}


@pytest.mark.parametrize(("switch", "is_asked"), [(None, False), ("false", True)])
def test_gaitlu_asks_for_an_instance_role_only_when_told_to(s3, monkeypatch, switch, is_asked):
    if switch:
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", switch)
    with pytest.raises(OSError, match="credentials"):
        Store("s3://bucket/data").read("manifest.json")
    assert bool(s3.paths) == is_asked


def test_the_calling_programs_own_requests_still_find_an_instance_role(s3):
    with pytest.raises(OSError, match="credentials"):
        Store("s3://bucket/data").read("manifest.json")
    with pytest.raises(Exception, match="credentials"):
        s3fs.S3FileSystem().cat_file("bucket/data/manifest.json")
    assert any(path.startswith("/latest") for path in s3.paths)
    importlib.reload(gaitlu.pipeline)
    assert "AWS_EC2_METADATA_DISABLED" not in os.environ
