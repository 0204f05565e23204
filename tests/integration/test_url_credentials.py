"""A URL's credentials are used for reading, and appear in no repr, traceback or log."""

import base64
import logging
import pickle
import threading
import traceback
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image
from support.images import read_image_bytes

import dtex
from dtex.config.overrides import build_recipe, list_overrides
from dtex.datasets.discovery import find_samples
from dtex.datasets.samples import Sample
from dtex.errors import DamagedError, InputError
from dtex.io import paths

SECRET = "hunter2"
AUTHORIZATION = "Basic " + base64.b64encode(f"ann:{SECRET}".encode()).decode()


class AuthenticatingHandler(SimpleHTTPRequestHandler):
    def send_head(self):
        if "broken" in self.path:
            return self.send_error(500)
        if self.headers["Authorization"] != AUTHORIZATION and SECRET not in self.path:
            return self.send_error(403)
        return super().send_head()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    (directory / "oak").mkdir()
    for name in ("a.png", "oak/b.png"):
        Image.fromarray(np.full((16, 16), 51, np.uint8)).save(directory / name)
    (directory / "list.csv").write_text(f"path,label\noak/b.png?id=7&token={SECRET},oak\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(AuthenticatingHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def _disable_retries(monkeypatch):
    monkeypatch.setattr(paths, "_RETRY_DELAYS", ())


@pytest.mark.parametrize(
    ("url", "name", "label"),
    [
        ("ann:{secret}@{host}/oak/b.png", "http://{host}/oak/b.png", "oak"),
        ("ann:{secret}@{host}/a.png", "http://{host}/a.png", "{host}"),
        ("{host}/oak/b.png?id=7&sig=a/{secret}/c", "http://{host}/oak/b.png?id=7", "oak"),
        ("{host}/list.csv?sig=a/{secret}", "oak/b.png?id=7", "oak"),
    ],
)
def test_sample_is_readable_and_shows_no_secret(host, url, name, label):
    source = "http://" + url.format(host=host, secret=SECRET)
    (sample,) = find_samples(source, labelled=True, group_pattern=".+")
    assert (sample.name, sample.label) == (name.format(host=host), label.format(host=host))
    assert read_image_bytes(sample.path).startswith(b"\x89PNG")
    grouped_sample = replace(Sample(sample.path, source), group=source)
    assert SECRET not in f"{sample!r} {grouped_sample!r} {grouped_sample}"


@pytest.mark.parametrize("read", [dtex.read_image, partial(find_samples, labelled=False)])
@pytest.mark.parametrize(
    "url",
    [
        "http://ann:{secret}@{host}/missing.png",
        "http://{host}/broken.png?X-Amz-Signature={secret}",
        "http://ann:{secret}/x@{host}/a.png",
        "ftp://ann:{secret}/x@{host}/a.png",
        "zip://a.png::http://{host}/missing.zip?token={secret}",
        "unknown://{secret}@{host}/a.png",
    ],
)
def test_traceback_and_log_show_no_secret(host, caplog, read, url):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(InputError) as error:
        read(url.format(host=host, secret=SECRET))
    assert host in str(error.value)
    assert SECRET not in "".join(traceback.format_exception(error.value)) + caplog.text


@pytest.mark.parametrize("is_explicit", [True, False])
def test_chained_exception_shows_no_secret(is_explicit):
    def raise_chained_error():
        try:
            raise OSError(f"no response from https://host/a?token={SECRET}")
        except OSError as cause:
            if is_explicit:
                raise DamagedError("unusable") from cause
            raise DamagedError("unusable")  # noqa: B904

    with pytest.raises(DamagedError) as error:
        raise_chained_error()
    text = "".join(traceback.format_exception(error.value))
    assert "no response from https://host/a\n" in text
    assert SECRET not in text
    assert str(pickle.loads(pickle.dumps(error.value))) == "unusable"


def test_cause_without_secret_is_preserved(tmp_path):
    with pytest.raises(InputError) as error:
        read_image_bytes(str(tmp_path / "missing.png"))
    assert isinstance(error.value.__cause__, FileNotFoundError)


def test_recipe_serialises_dictionary_without_secret():
    url = f"https://ann:{SECRET}@host/model"
    recipe = build_recipe("fast", {"dictionary": url})
    assert recipe.dictionary == url
    assert list_overrides(recipe) == {"dictionary": "https://host/model"}
    assert SECRET not in repr(recipe) + recipe.model_dump_json()
