import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.images import convert_array

from dtex.datasets.discovery import find_samples
from dtex.datasets.synthetic import generate_texture, get_class_name, write_collection
from dtex.images.source import read_image


def compute_descriptor(image):
    """Return the log contrast at several offsets, which is invariant to tint and brightness."""
    grey = image.mean(axis=2)
    contrasts = [np.abs(grey - np.roll(grey, offset, axis)).mean() for offset in (1, 2, 4, 8) for axis in (0, 1)]
    return np.log(np.array(contrasts) / grey.std())


@pytest.mark.parametrize("class_index", range(10))
def test_family_is_deterministic_at_any_size(class_index):
    image = generate_texture(class_index, 3, height=20, width=33)
    assert (image.shape, image.dtype) == ((20, 33, 3), np.uint8)
    assert image.std() > 10
    assert_array_equal(generate_texture(class_index, 3, height=20, width=33), image)
    assert generate_texture(class_index, 3, height=1, width=1).shape == (1, 1, 3)


@pytest.mark.parametrize("overrides", [{"class_index": 10}, {"sample_index": 1}, {"seed": 1}, {"variation": 2}])
def test_argument_changes_image(overrides):
    assert (
        generate_texture(**{"class_index": 0, "sample_index": 0} | overrides) != generate_texture(0, 0)
    ).mean() > 0.5


def test_variation_reduces_class_separability():
    def compute_accuracy(variation):
        queries = np.array([compute_descriptor(generate_texture(index, 0, variation=variation)) for index in range(30)])
        references = np.array(
            [compute_descriptor(generate_texture(index, 1, variation=variation)) for index in range(30)]
        )
        predictions = np.linalg.norm(queries[:, None] - references, axis=2).argmin(axis=1)
        return np.mean(predictions == np.arange(30))

    baseline_accuracy = compute_accuracy(0)
    assert baseline_accuracy > 0.8
    assert compute_accuracy(2) < baseline_accuracy


def test_class_names_are_distinct():
    assert len({get_class_name(class_index) for class_index in range(1000)}) == 1000


def test_written_collection_round_trip(tmp_path):
    write_collection(tmp_path / "é", classes=11, samples=range(4, 6), height=16, width=24, seed=2)
    samples = find_samples(str(tmp_path / "é"), labelled=True)
    assert len(samples) == 22
    assert {sample.label for sample in samples} == {get_class_name(class_index) for class_index in range(11)}
    expected = convert_array(generate_texture(10, 5, height=16, width=24, seed=2)).pixels
    assert_array_equal(read_image(tmp_path / "é" / "weave-2" / "5.png"), expected)
