"""The HTML reports of evaluations and classifications."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from PIL import Image

import dtex
from dtex.cli import main
from dtex.datasets.samples import Sample
from dtex.datasets.synthetic import generate_texture
from dtex.execution.connection import ExecutionOptions
from dtex.pipeline.decisions import Decisions
from dtex.reporting.reports import save_classification_report
from dtex.tasks.classification import Classification

LABELS = ["<b>", "=1+1", "织物"]
# The report allows no script, so an enclosing page measures it.
MEASUREMENT_PAGE = """<iframe src="report.html" width="1200" height="800" onload="
  const page = this.contentDocument;
  const selectAll = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    thumbnailWidths: selectAll('img').map(image => image.naturalWidth),
    classNames: selectAll('.recall bdi').map(name => name.textContent),
    minCellWidth: Math.min(...selectAll('.overview rect').map(cell => cell.getBoundingClientRect().width)),
    minTextHeight: Math.min(...selectAll('.matrix text').map(text => text.getBBox().height)),
    overflowWidth: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })"></iframe>"""


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    for class_index, label in enumerate(LABELS):
        (directory / label).mkdir()
        for sample_index in range(4):
            pixels = generate_texture(class_index, sample_index, height=48, width=48)
            Image.fromarray(pixels).save(directory / label / f"{sample_index}.png")
    (directory / LABELS[0] / "corrupt.png").write_bytes(b"no image")
    return directory


@pytest.fixture(scope="module")
def large_report_path(tmp_path_factory):
    """Write a report on 250 classes of four samples, with one misclassified sample in every fifth class."""
    path = tmp_path_factory.mktemp("large") / "report.html"
    classes = [f"<b>织物 {index}" for index in range(250)]
    sample_count = 1000
    true_labels = np.arange(sample_count) // 4
    pixels = generate_texture(0, 0, height=32, width=32)
    samples = [
        Sample(f"{index}.png", f"{index}.png", classes[label], array=pixels) for index, label in enumerate(true_labels)
    ]
    confidences = np.linspace(0.3, 1, sample_count)
    decisions = Decisions(
        labels=np.where(np.arange(sample_count) % 20, true_labels, (true_labels + 7) % len(classes)),
        confidences=confidences,
        runner_ups=true_labels,
        in_distribution_scores=confidences,
        statuses=["ok"] * sample_count,
        reasons=[""] * sample_count,
        probabilities=np.empty((sample_count, 0)),
        oversized_shapes=[None] * sample_count,
    )
    with ExecutionOptions(workers=1).open_runner() as runner:
        save_classification_report(runner, str(path), classes, Classification(samples, decisions))
    return path


def list_gallery_names(page, css_class):
    gallery = re.search(rf'class="gallery {css_class}">(.*?)</div>', page, re.S)[1]
    return re.findall(r'<img alt="(.*?)"', gallery)


def test_evaluation_report_is_self_contained_and_matches_results(image_directory, tmp_path):
    options = ["--train-per-class", "1,2", "--trials", "1", "--preset", "fast", "--workers", "1"]
    assert main(["evaluate", str(image_directory), "-o", str(tmp_path), *options]) == 3
    page = (tmp_path / "report.html").read_text()
    for run in json.loads((tmp_path / "results.json").read_text())["runs"]:
        assert f"<tr><td>{run['train_per_class']}</td><td>1</td><td>{run['mean']:.2%}</td>" in page
        assert f"<tr><td>0%</td><td>100.0%</td><td>{run['mean']:.1%}</td><td>{run['trials'][0]['test']}</td>" in page
    charts = ("learning", "matrix", "reliability", "coverage")
    assert [page.count(f'<svg class="{chart}"') for chart in charts] == [1, 2, 2, 2]
    assert {unescape(name) for name in re.findall(r'<bdi title="(.*?)"', page)} == set(LABELS)
    assert "&lt;b&gt;/corrupt.png" in page
    assert not re.search(r'https?:|<script|<link|src="(?!data:)', page)
    thumbnail = base64.b64decode(re.search(r'base64,(.*?)"', page)[1])
    assert Image.open(io.BytesIO(thumbnail)).size == (48, 48)


def test_classify_writes_requested_report(image_directory, tmp_path, capsys):
    training_images = [generate_texture(*indices, height=48, width=48) for indices in np.ndindex(2, 4)]
    classifier = dtex.TextureClassifier("fast", workers=1).fit(training_images, np.repeat(LABELS[:2], 4))
    classifier.classify([training_images[0], np.zeros((48, 48))], report=tmp_path / "arrays.html")
    page = (tmp_path / "arrays.html").read_text()
    assert list_gallery_names(page, "unfamiliar") == ["array 1"]
    assert "accuracy" not in page

    classifier.save(tmp_path / "model")
    command = ["classify", str(tmp_path / "model"), str(image_directory)]
    report_path = tmp_path / "report.html"
    assert main([*command, "--report", str(report_path)]) == 3
    assert "<b>88.89%</b>accuracy on the 9 " in report_path.read_text()
    assert main([*command, "--report", str(report_path), "-o", str(report_path)]) == 2
    assert main([*command, "--report", str(image_directory / LABELS[0] / "0.png")]) == 2
    assert "also an input" in capsys.readouterr().err


def test_report_lists_lowest_precision_first(large_report_path):
    bars = re.search(r'class="bars precision">(.*?)<h3>', large_report_path.read_text(), re.S)[1]
    assert re.findall(r"<span>(.*?)</span>", bars) == ["80.0%"] * 50 + ["100.0%"] * 200


def test_galleries_are_sorted_by_confidence(large_report_path):
    page = large_report_path.read_text()
    assert list_gallery_names(page, "errors") == [f"{index}.png" for index in range(980, 740, -20)]
    assert list_gallery_names(page, "uncertain") == [f"{index}.png" for index in range(12)]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_report_of_250_classes_is_readable_in_browser(large_report_path, tmp_path):
    page_path = large_report_path.with_name("measurement.html")
    page_path.write_text(MEASUREMENT_PAGE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}", page_path.as_uri()]
    document = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    measurements = json.loads(unescape(re.search(r"<body>(.*)</body>", document, re.S)[1]))
    assert measurements["thumbnailWidths"] == [32] * 24
    assert len(measurements["classNames"]) == 250
    assert measurements["classNames"][:2] == ["<b>织物 0", "<b>织物 5"]
    assert measurements["minCellWidth"] >= 3.9
    assert measurements["minTextHeight"] >= 11
    assert measurements["overflowWidth"] == 0
