"""What TextureClassifier displays: reprs, notebook output and progress."""

import base64
import html
import io
import pickle
import re

import numpy as np
import pytest
from PIL import Image
from support.textures import generate_dataset

import dtex
from dtex.reporting import progress

IMAGES, CLASS_INDICES = generate_dataset()
LABELS = [f"<b>{index}" for index in CLASS_INDICES]


def create_classifier(**parameters):
    return dtex.TextureClassifier("fast", settings={"views": "tone"}, **parameters)


def decode_png(content):
    return np.asarray(Image.open(io.BytesIO(content), formats=["PNG"]))


@pytest.fixture(scope="module")
def model():
    return create_classifier().fit(IMAGES, LABELS)


def test_rows_have_short_repr_and_escaped_table(model):
    predictions = model.classify(IMAGES * 3)
    assert len(predictions) == 36
    assert repr(predictions).count("Prediction(") == 5
    assert repr(predictions).endswith("31 more]")
    table = predictions._repr_html_()
    assert table.count("<tr>") == 21
    assert "16 more" in table
    assert "<td>&lt;b&gt;0</td>" in table
    assert "<b>" not in table
    assert pickle.loads(pickle.dumps(predictions)) == list(predictions)


def test_findings_have_short_repr_and_table(model):
    findings = model.audit(IMAGES, LABELS)
    assert repr(findings).endswith("7 more]")
    assert "<th>doubt</th>" in findings._repr_html_()


def test_explanation_has_short_repr_and_displays_saved_figure(model, tmp_path):
    explanation = model.explain(IMAGES[0], tmp_path / "figure.png")
    assert "<b>0" in repr(explanation)
    assert len(repr(explanation)) < 300
    assert "\\x" not in repr(explanation.regions)  # the thumbnails' bytes
    np.testing.assert_array_equal(
        decode_png(explanation._repr_png_()), decode_png((tmp_path / "figure.png").read_bytes())
    )


def test_maps_have_short_repr_and_display_saved_overlays(model, tmp_path):
    area_maps = model.map([np.hstack(IMAGES[::4]), tmp_path / "<i>.png"], tmp_path / "maps")
    assert len(repr(area_maps[0])) < 100
    page = area_maps._repr_html_()
    [encoded_overlay] = re.findall(r'base64,([^"]+)', page)
    [overlay_path] = (tmp_path / "maps").rglob("*.overlay.png")
    np.testing.assert_array_equal(decode_png(base64.b64decode(encoded_overlay)), decode_png(overlay_path.read_bytes()))
    assert area_maps[1]._repr_png_() is None
    assert html.escape(f"<i>.png: {area_maps[1].fault}") in page


def test_evaluation_has_short_repr_and_displays_report(model):
    result = model.evaluate(IMAGES, LABELS, train_per_class=2, trials=1)
    assert repr(result) == f"EvaluationResult(accuracy={{2: {round(result.accuracy[2], 4)}}}, notes=[])"
    assert html.unescape(re.search(r'srcdoc="([^"]+)"', result._repr_html_())[1]) == result.report


def test_fitted_estimator_displays_parameters(model):
    bundle = model._repr_mimebundle_()
    assert bundle["text/plain"] == "TextureClassifier(preset='fast', settings={'views': 'tone'})"
    assert "views" in bundle["text/html"]


@pytest.mark.parametrize("repeat_count", [1, 200])
def test_estimator_display_omits_credentials(repeat_count):
    url = f"sftp://user:{'hunter2' * repeat_count}@localhost/cache"
    classifier = dtex.TextureClassifier(store=url, settings={"dictionary": url})
    for text in classifier._repr_mimebundle_().values():
        assert "localhost/cache" in text
        assert "hunter2" not in text
    assert classifier.store == classifier.settings["dictionary"] == url


@pytest.mark.parametrize("show_progress", [False, True])
def test_progress_is_written_to_standard_error_only_on_request(show_progress, monkeypatch, capfd):
    monkeypatch.setattr(progress, "_MIN_LOGGED_SECONDS", -1)  # so that short stages are logged too
    create_classifier(progress=show_progress).fit(IMAGES, LABELS).predict(IMAGES)
    output = capfd.readouterr()
    assert output.out == ""
    if show_progress:
        assert re.search("Reading images: done.*Classifying: done", output.err, re.DOTALL)
    else:
        assert output.err == ""
