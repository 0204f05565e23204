import http.server
import threading

import pytest
from support.images import read_image_bytes

from dtex.errors import UnreadableImageError
from dtex.io import paths


@pytest.fixture
def server(monkeypatch):
    """Start an HTTP server that sends each status in `failures`, and then 200. None drops the connection."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            status = server.failures.pop(0) if server.failures else 200
            if status is not None:
                self.send_response(status)
                self.send_header("Content-Length", "5")
                self.end_headers()
            return status

        def do_GET(self):
            if self.do_HEAD():
                self.wfile.write(b"image")

    monkeypatch.setattr(paths, "_RETRY_DELAYS", (0, 0, 0))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/image.png"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("failures", [[503] * 4, [429] * 4, [200, 500, 502], [None] * 6, [200, None, None, None]])
def test_transient_failure_is_retried(server, failures):
    server.failures = failures.copy()
    assert read_image_bytes(server.url) == b"image"


def test_persistent_server_error_reports_status(server):
    server.failures = [503] * 100
    with pytest.raises(UnreadableImageError, match="503"):
        read_image_bytes(server.url)


def test_missing_file_is_not_retried(server):
    server.failures = [404] * 2  # fsspec tries HEAD, then GET
    with pytest.raises(UnreadableImageError, match="no such file"):
        read_image_bytes(server.url)
