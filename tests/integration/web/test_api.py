"""The server's routes, with real background training and no browser."""

import contextlib
import io
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.command_line import read_error_line, read_table
from support.review import QUICK_OPTIONS, VIEWS, wait_until

import dtex
from dtex.cli import main
from dtex.config.overrides import build_recipe
from dtex.execution.connection import ExecutionOptions
from dtex.model.reader import Model
from dtex.model.revisions import compute_revision
from dtex.tasks.inputs import collect_samples
from dtex.tasks.training.sampling import list_records
from dtex.web import learner
from dtex.web.routes import create_app
from dtex.web.session import Session

TOKEN = "the-token"
RECIPE = build_recipe("fast", {"views": VIEWS}, None)


class Client:
    def __init__(self, session):
        self.session = session
        self.http = create_app(session, TOKEN).test_client()

    def get_json(self, path, **query):
        response = self.http.get(f"/{TOKEN}/api/{path}", query_string=query)
        assert response.status_code == 200, response.json
        return response.json

    def post_json(self, path, status=200, **body):
        response = self.http.post(f"/{TOKEN}/api/{path}", json=body)
        assert response.status_code == status, response.json
        return response.json

    def list_images(self, view, **query):
        return self.get_json(f"views/{view}", **query)["images"]

    def label_images(self, images, label=None, **body):
        changes = [{"id": image["id"], "label": label or get_true_label(image["name"])} for image in images]
        return self.post_json("labels", changes=changes, **body)

    def wait_for_state(self):
        def get_idle_state():
            state = self.get_json("state")
            assert state["error"] is None
            return state["is_complete"] and not state["is_training"] and not state["export"]["is_running"] and state

        return wait_until(get_idle_state)


def get_true_label(name):
    return Path(name).parent.name


@contextlib.contextmanager
def open_client(images, model=None):
    dataset = collect_samples(str(images))
    with Session(dataset, "labels.csv", RECIPE, ExecutionOptions(workers=1), model) as session:
        client = Client(session)
        client.wait_for_state()
        yield client


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def idle_client(image_directory):
    """A client whose session has started no background work."""
    dataset = collect_samples(str(image_directory))
    return Client(Session(dataset, "labels.csv", RECIPE, ExecutionOptions()))


def test_loop_predicts_checks_and_exports(image_directory, monkeypatch):
    monkeypatch.setattr(learner, "SUBSET_SIZES", (8,))
    with open_client(image_directory) as client:
        given_images = client.list_images("suggested")[:9]
        client.label_images(given_images)
        state = client.wait_for_state()
        assert (state["view_counts"]["given"], state["predicted_count"]) == (9, 51)
        assert {image["id"] for image in given_images}.isdisjoint(
            image["id"] for image in client.list_images("suggested")
        )
        images = client.list_images("predicted", label="weave")
        confidences = [image["prediction"]["confidence"] for image in images]
        assert confidences == sorted(confidences)
        assert np.mean([get_true_label(image["name"]) == "weave" for image in images]) > 0.8
        neighbours = client.get_json(f"images/{images[-1]['id']}/neighbours", label="weave")
        assert {image["label"] for image in neighbours["examples"]} == {"weave"}
        assert get_true_label(neighbours["similar"][0]["name"]) == "weave"

        # Two of ten checks contradict their prediction. Had they been learned from, all ten would agree.
        assert client.label_images(images[:2], is_check=True)["conflict_count"] == 2
        for index in range(10):
            [image] = client.list_images("check")
            assert image["prediction"] is None
            predicted_label = client.session.get_snapshot().get_prediction(image["id"]).label
            client.label_images([image], "other" if index < 2 else predicted_label, is_check=True)
        state = client.wait_for_state()
        assert (state["estimate"]["correct_count"], state["estimate"]["checked_count"]) == (8, 10)

    with open_client(image_directory) as client:
        assert client.wait_for_state()["estimate"] == state["estimate"]
        client.post_json("export", model="labels-model")
        assert "Wrote the model" in client.wait_for_state()["export"]["message"]
        rows = read_table("labels-predictions.csv")
        given_labels = {Path(row["path"]).resolve(): row["label"] for row in read_table("labels.csv")}
        assert {Path(row["path"]): row["label"] for row in rows if row["source"] == "given"} == given_labels
        assert [row["source"] for row in rows].count("predicted") == 60 - 19
        assert sum(not record.is_inferred for record in list_records(Model.open("labels-model"))) == 19

        client.label_images(client.list_images("suggested")[:11])
        state = client.wait_for_state()
        assert (state["estimate"], state["has_expired_checks"]) == (None, True)


def test_starting_model_is_replaced_only_on_request(image_directory):
    shutil.copytree(image_directory, "old")
    assert main(["train", "old/*/[01].png", "model", *QUICK_OPTIONS]) == 0
    shutil.rmtree("old/cells")
    revision = compute_revision(Model.open("model"))
    with open_client(image_directory, "model") as client:
        assert client.wait_for_state()["predicted_count"] == 60
        client.label_images(client.list_images("predicted", label="weave")[-1:])
        # The model's classes remain, even the one whose training images are gone.
        assert all(entry["predicted_count"] > 0 for entry in client.wait_for_state()["classes"])
        assert client.get_json("export")["models"][0] == {"location": "labels-model", "has_model": False}
        assert "holds a model" in client.post_json("export", 400, model="model")["error"]
        assert "must be one of" in client.post_json("export", 400, model="elsewhere")["error"]
        assert compute_revision(Model.open("model")) == revision
        client.label_images(client.list_images("predicted", label="cells")[-1:], "new")
        client.wait_for_state()
        client.post_json("export", model="model", allows_replace=True)
        client.wait_for_state()
    assert set(Model.open("model").classes) == {"new", *(path.name for path in image_directory.iterdir())}


def test_16_bit_images_share_one_value_range():
    Path("scans").mkdir()
    samples = np.random.default_rng(0).integers(0, 4096, (40, 40), np.uint16)
    tifffile.imwrite("scans/0.tif", samples)
    tifffile.imwrite("scans/1.tif", samples // 4)
    Path("scans/2.tif").write_bytes(b"II*\0 truncated")
    with open_client("scans") as client:
        responses = [client.http.get(f"/{TOKEN}/images/{index}/large") for index in range(3)]
        [unreadable_image] = client.list_images("unreadable")
    bright, dark = (np.asarray(Image.open(io.BytesIO(response.data))) for response in responses[:2])
    np.testing.assert_allclose(bright, dtex.read_image("scans/0.tif") * 255, atol=0.51)
    np.testing.assert_allclose(dark, bright / 4, atol=1)
    assert unreadable_image["name"] == "scans/2.tif"
    assert responses[2].json["error"] == unreadable_image["error"]


def test_every_route_requires_token(idle_client):
    rules = idle_client.http.application.url_map.iter_rules()
    values = {"sample_id": 0, "size": "small", "view": "given", "filename": "main.js"}
    for rule in rules:
        _, path = rule.build(values, append_unknown=False)
        method = "POST" if "POST" in rule.methods else "GET"
        for wrong_path in (path.replace(TOKEN, "wrong"), path.replace(f"/{TOKEN}", "")):
            assert idle_client.http.open(wrong_path, method=method).status_code == 403, wrong_path
    assert idle_client.http.get(f"/?token={TOKEN}").location == f"/{TOKEN}/"


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "example.com"}, 400),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8001"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked(idle_client, headers, expected_status):
    body = {"changes": [{"id": 0, "label": "oak"}]}
    response = idle_client.http.post(f"/{TOKEN}/api/labels", json=body, headers=headers)
    assert response.status_code == expected_status
    assert Path("labels.csv").exists() == (expected_status == 200)
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")


@pytest.mark.parametrize("path", ["images/60/small", "images/-1/small", "images/a.png/small", "static/../routes.py"])
def test_only_known_ids_are_served(idle_client, path):
    assert idle_client.http.get(f"/{TOKEN}/{path}").status_code == 404


@pytest.mark.parametrize("body", [[], {"changes": [{"id": 0, "label": 7}]}, {"changes": [], "cls": 1}])
def test_malformed_body_is_refused(idle_client, body):
    assert idle_client.http.post(f"/{TOKEN}/api/labels", json=body).status_code == 400


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["-o", "labels.png"], "end its name in .csv"),
        (["-o", "memory://labels.csv"], "must be a local file"),
        (["-o", "predictions.csv"], "would count as given"),
        (["-o", "labels.csv", "--model", "predictions.csv"], "is not a dtex model"),
        (["-o", "labels.csv"], "choose another --port"),
    ],
)
def test_invalid_arguments_are_refused(image_directory, capsys, arguments, expected_message):
    Path("predictions.csv").write_text("path,label,source,confidence,status,reason\n1.png,oak,predicted,0.5,ok,\n")
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = str(occupied.getsockname()[1])
        assert main(["review", str(image_directory), "--no-browser", "--port", port, *arguments]) == 2
    assert expected_message in read_error_line(capsys)
