import contextlib
import http.server
import re
import shutil
import threading
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from support.command_line import read_table

from dtex.cli import main


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves the working directory. A list needs a query, and /export and /download are lists without a suffix."""

    def do_GET(self):
        url = urlsplit(self.path)
        is_list = not url.path.endswith((".png", ".zip"))
        path = Path("list.csv" if is_list else unquote(url.path[1:]))
        if not path.is_file() or (is_list and "token=a/b" not in unquote(url.query)):
            self.send_error(404)
            return
        content = path.read_bytes()
        byte_range = self.server.supports_ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if byte_range:
            content = content[int(byte_range[1]) : int(byte_range[2]) + 1]
        self.send_response(206 if byte_range else 200)
        self.send_header("Content-Type", "text/csv" if url.path == "/download" else "application/octet-stream")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):  # a client that needs only the size closes the connection
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.supports_ranges = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def classify_source(source, output="out/labels.csv"):
    assert main(["classify", "model", source, "-o", output, "--workers", "1"]) == 0
    return [(row["label"], row["confidence"]) for row in read_table(output)]


def assert_predictions_read_back(source):
    """Check that `source` has the predictions of the test directory, and that their table is a list of its images."""
    expected = classify_source("test")
    assert classify_source(source) == expected
    assert "token" not in Path("out/labels.csv").read_text()
    assert classify_source("out/labels.csv", "again.csv") == expected


@pytest.mark.parametrize("path", ["list.csv?v=1&token=a/b", "export?format=csv&token=a/b", "download?token=a/b"])
def test_http_list_with_query(server, path):
    Path("list.csv").write_text("".join(f"{image}\n" for image in sorted(Path("test").glob("*/*"))))
    assert_predictions_read_back(f"{server.url}/{path}")


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_http_archive_with_query(server, supports_ranges):
    server.supports_ranges = supports_ranges
    shutil.make_archive("all", "zip", base_dir="test")
    assert_predictions_read_back(f"zip://test::{server.url}/all.zip?token=secret")


def test_relative_archive():
    shutil.make_archive("all", "gztar", base_dir="test")
    assert_predictions_read_back("tar://test::all.tar.gz")


def test_ids_of_images_in_subdirectory():
    ids = [path.relative_to("test").with_suffix("") for path in sorted(Path("test").glob("*/*"))]
    Path("test.csv").write_text("id\n" + "".join(f"{image_id}\n" for image_id in ids))
    assert_predictions_read_back("test.csv")


def test_model_among_images_is_not_reported(capsys):
    shutil.copytree("model", "test/model")
    classify_source("test")
    assert "Skipped" not in capsys.readouterr().err


def test_model_in_archive():
    expected = classify_source("test")
    shutil.make_archive("model", "zip", base_dir="model")
    assert main(["classify", "zip://model::model.zip", "test", "-o", "labels.csv", "--workers", "1"]) == 0
    assert [(row["label"], row["confidence"]) for row in read_table("labels.csv")] == expected
