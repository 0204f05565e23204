"""A model whose class is stored in NFD, as Python's labels or an earlier release on macOS leave it."""

from pathlib import Path

import pytest

from dtex import TextureClassifier
from dtex.cli import main
from dtex.model.reader import Model
from dtex.tasks.training.sampling import list_records

COMPOSED = "ch\xeane"
DECOMPOSED = "che\u0302ne"


def list_images(directory, label):
    """Return the images in `directory` and their labels, of which `label` replaces that of the first class."""
    images = sorted(Path(directory).glob("*/*"))
    return images, [label if image.parent == images[0].parent else image.parent.name for image in images]


@pytest.fixture
def classifier():
    classifier = TextureClassifier(preset="fast", workers=1).fit(*list_images("train", DECOMPOSED))
    classifier.save("decomposed")
    return classifier


def test_commands_match_composed_label(classifier):
    images, _ = list_images("test", COMPOSED)
    Path("list.csv").write_text(f"path,label\n{images[0]},{COMPOSED}\n", encoding="utf-8")
    assert main(["add", "decomposed", "list.csv", "--workers", "1"]) == 0
    assert [record.label for record in list_records(Model.open("decomposed"))].count(DECOMPOSED) == 6
    assert main(["remove", "decomposed", "--label", COMPOSED, "--workers", "1"]) == 0
    assert set(Model.open("decomposed").classes) == set(classifier.classes_) - {DECOMPOSED}


def test_score_and_evaluate_match_composed_label(classifier):
    test_images, test_labels = list_images("test", COMPOSED)
    expected = classifier.score(*list_images("test", DECOMPOSED))
    assert expected > 2 / 3  # so some images of the first class are right
    assert classifier.score(test_images, test_labels) == expected
    result = classifier.evaluate(*list_images("train", DECOMPOSED), test=test_images, test_labels=test_labels)
    assert list(result.accuracy.values()) == [pytest.approx(expected)]
