import shutil

import numpy as np
import pytest
from PIL import Image

import dtex
from dtex.cli import main
from dtex.datasets.synthetic import generate_texture, get_class_name, write_collection
from dtex.reporting.explanations import draw_explanation

IMAGE_SIZE = {"height": 64, "width": 64}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Create a directory with a moved model of two shards, and a copy of one of its deleted training images."""
    directory = tmp_path_factory.mktemp("explain")
    write_collection(directory / "train", classes=3, samples=range(3), **IMAGE_SIZE)
    classifier = dtex.TextureClassifier("fast", settings={"shards": 2}, workers=1).fit(directory / "train")
    classifier.save(directory / "original")
    shutil.copy(directory / "train" / get_class_name(1) / "2.png", directory / "copy.png")
    shutil.rmtree(directory / "train")
    (directory / "original").rename(directory / "model")
    return directory


def run_explain(directory, image_name, output_name):
    return main(["explain", str(directory / "model"), str(directory / image_name), "-o", str(directory / output_name)])


def test_training_image_is_reconstructed_from_its_regions(directory):
    classifier = dtex.TextureClassifier.load(directory / "model", workers=1)
    explanation = classifier.explain(directory / "copy.png")
    assert [explanation.prediction] == classifier.classify([directory / "copy.png"])
    assert len(explanation.regions) == 5
    for region, (winner, runner_up) in explanation.regions.items():
        assert winner.matches[0].path.endswith(f"{get_class_name(1)}/2.png")
        assert winner.matches[0].region == region
        assert winner.evidence > runner_up.evidence
        assert all(explanation.prediction.runner_up in match.path for match in runner_up.matches)
        assert 0 < sum(match.share for match in winner.matches + runner_up.matches) <= 1 + 1e-6

    figure = np.asarray(draw_explanation(explanation), float)
    query_tile = figure[108:220, 20:132]
    best_match_tile = figure[108:220, 160:272]
    assert query_tile.std() > 5
    assert np.abs(query_tile - best_match_tile).mean() < 2


@pytest.mark.parametrize(
    ("preset", "settings", "labels"),
    [
        ("klein", {"drawn": 400, "kept": 200}, [7, 7, 8, 8]),
        ("lc-crc", {"atoms": 32, "rounds": 1, "levels": "3"}, ["<b>"] * 4),
    ],
)
def test_explain_supports_paper_presets_and_one_class(preset, settings, labels, tmp_path):
    images = [generate_texture(*indices, **IMAGE_SIZE) for indices in np.ndindex(2, 2)]
    classifier = dtex.TextureClassifier(preset, settings=settings, workers=1).fit(images, labels)
    explanation = classifier.explain(images[0], tmp_path / "explanation.png")
    assert explanation.prediction.label == labels[0]
    assert explanation.regions
    for supports in explanation.regions.values():
        assert len(supports) == len(set(labels))
        assert "array 0" in [match.path for match in supports[0].matches]
    with Image.open(tmp_path / "explanation.png") as figure:
        assert figure.size == draw_explanation(explanation).size


def test_explain_command_writes_figure_or_reports_error(directory, capsys):
    (directory / "corrupt.png").write_bytes(b"no image")
    assert run_explain(directory, "copy.png", "explanation.png") == 0
    assert get_class_name(1) in capsys.readouterr().err
    for image_name, output_name, expected_message in [
        ("copy.png", "copy.png", "also an input"),
        ("copy.png", "rejected.jpg", "end its name in .png"),
        ("corrupt.png", "rejected.png", "Cannot explain"),
        ("*.png", "rejected.png", "one image"),
    ]:
        assert run_explain(directory, image_name, output_name) == 2
        assert expected_message in capsys.readouterr().err
    assert sorted(path.name for path in directory.glob("*.*")) == ["copy.png", "corrupt.png", "explanation.png"]
