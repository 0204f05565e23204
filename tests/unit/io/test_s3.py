"""Retries and request counts, against a scripted S3 server."""

import http.server
import pickle
import threading

import pytest
from support.images import read_image_bytes

from dtex.errors import StorageUnavailableError
from dtex.io import paths, s3
from dtex.io.directory import Directory
from dtex.io.read_ahead import FIRST_BLOCK_BYTES, announce_reads

BUCKET = Directory("s3://bucket")


class Handler(http.server.BaseHTTPRequestHandler):
    """Applies one of `server.failures` to each request: a status, "drop" for no response, or "truncate"."""

    def handle_request(self):
        self.server.requests.append(self.command)
        if self.server.barrier:
            self.server.barrier.wait(30)
        failure = self.server.failures.pop(0) if self.server.failures else None
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = (failure, b"") if isinstance(failure, int) else self.apply_request(request_body)
        if failure == "drop":
            return
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:1] if failure == "truncate" else body)

    do_GET = do_HEAD = do_PUT = handle_request  # noqa: N815

    def apply_request(self, request_body):
        objects = self.server.objects
        key = self.path.removeprefix("/bucket/")
        if "list-type" in self.path:
            contents = "".join(f"<Contents><Key>{name}</Key><Size>1</Size></Contents>" for name in objects)
            return 200, f"<ListBucketResult>{contents}</ListBucketResult>".encode()
        if self.command == "PUT":
            if key in objects and "If-None-Match" in self.headers:
                return 412, b"<Error><Code>PreconditionFailed</Code></Error>"
            objects[key] = request_body
            return 200, b""
        if key not in objects:
            return 404, b"<Error><Code>NoSuchKey</Code></Error>"
        if "Range" not in self.headers:
            return 200, objects[key]
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        content = objects[key][first : last + 1]
        return (206, content) if content else (416, b"<Error><Code>InvalidRange</Code></Error>")

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, pytest.MonkeyPatch.context() as patch:
        absent_path = str(tmp_path_factory.mktemp("aws") / "none")
        for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "dummy")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, absent_path)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(s3, "_MAX_DELAY_SECONDS", 0.001)
        patch.setattr(s3.RetryingS3FileSystem, "retries", 1)
        patch.setattr(s3.RetryingS3FileSystem, "_cache", {})  # an instance keeps its endpoint
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(running_server, monkeypatch):
    monkeypatch.setattr(s3.RETRY_POLICY, "is_server_expected", True)
    running_server.objects = {"a": b"image"}
    running_server.failures = []
    running_server.requests = []
    running_server.barrier = None
    return running_server


@pytest.mark.parametrize("failure", [500, 429, "drop"])
def test_every_kind_of_request_outlasts_failures(server, failure):
    for request, expected in [
        (lambda: BUCKET.read("a", 10), b"image"),
        (lambda: BUCKET.list_names(), ["a"]),
        (lambda: (BUCKET / "a").is_file(), True),
        (lambda: BUCKET.write("b", b"model"), None),
    ]:
        server.failures = [failure] * 6
        assert request() == expected
        assert not server.failures
    assert server.objects["b"] == b"model"


def test_truncated_body_is_fetched_again(server):
    server.failures = ["truncate"] * 5
    assert read_image_bytes("s3://bucket/a") == b"image"


@pytest.mark.parametrize("failure", [503, "truncate"])
@pytest.mark.parametrize("read", [read_image_bytes, paths.is_readable, lambda _: BUCKET.read("a", 10)])
def test_outage_stops_job_instead_of_skipping_image(server, monkeypatch, read, failure):
    monkeypatch.setattr(s3, "OUTAGE_TIMEOUT_SECONDS", 0)
    server.failures = [503 if read is paths.is_readable else failure] * 100
    with pytest.raises(StorageUnavailableError, match=r"^Requests for '.*bucket/a' have failed") as error:
        read("s3://bucket/a")
    assert len(server.requests) == 2
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


def test_unknown_server_gets_short_timeout_until_it_is_expected(server, monkeypatch):
    monkeypatch.setattr(s3, "CONNECT_TIMEOUT_SECONDS", 0)
    s3.RETRY_POLICY.is_server_expected = False
    server.failures = [503] * 10
    with pytest.raises(StorageUnavailableError, match="AWS_ENDPOINT_URL"):
        BUCKET.read("a", 10)
    paths.expect_server(BUCKET.url)
    assert BUCKET.read("a", 10) == b"image"


def test_exclusive_write_recognises_its_own_lost_response(server):
    server.failures = ["drop"]
    assert BUCKET.write_exclusive("manifest", b"first")
    assert server.requests.count("PUT") == 2
    assert not BUCKET.write_exclusive("manifest", b"firs")
    assert server.objects["manifest"] == b"first"


@pytest.mark.parametrize(("size", "request_count"), [(0, 1), (5, 1), (FIRST_BLOCK_BYTES, 2), (1_500_000, 3)])
def test_read_checks_limit_with_few_requests(server, size, request_count):
    content = server.objects["a"] = (bytes(range(251)) * 6000)[:size]
    assert paths.read_file("s3://bucket/a", limit=size) == content
    assert len(server.requests) == request_count
    if size:
        with pytest.raises(OSError, match=f"{size:,} bytes are over the limit"):
            paths.read_file("s3://bucket/a", limit=size - 1)


def test_announced_reads_are_concurrent_and_lazy(server):
    server.objects["b"] = b"other"
    server.barrier = threading.Barrier(3)
    with announce_reads(["s3://bucket/skipped", "s3://bucket/a", "/local", "s3://bucket/absent", "s3://bucket/b"]):
        assert not server.requests
        assert BUCKET.read("a", 10) == b"image"
        server.barrier = None
        assert BUCKET.read("b", 10) == b"other"
        assert len(server.requests) == 3
        assert not paths.is_readable("s3://bucket/absent")


def test_mapped_requests_are_concurrent_and_ordered(server):
    server.objects["b"] = b"other"
    server.barrier = threading.Barrier(2)
    assert BUCKET.map_requests(lambda name: BUCKET.read(name, 10), "ba") == [b"other", b"image"]
