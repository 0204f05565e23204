import numpy as np
import pytest
from scipy import ndimage

from dtex.images import components
from dtex.images.components import find_components
from dtex.storage.compressed_arrays import create_compressed_array


def generate_values(seed):
    generator = np.random.default_rng(seed)
    noise = generator.normal(size=(3, *generator.integers(1, 60, 2)))
    noise[seed % 3] += generator.uniform(0, 0.8)
    return ndimage.gaussian_filter(noise, (0, seed % 4 / 2, seed % 4 / 2)).argmax(axis=0).astype(np.uint8)


def list_reference_components(values):
    expected = {}
    for value in set(np.unique(values).tolist()) - {0}:
        labels, _ = ndimage.label(values == value)
        for label, slices in enumerate(ndimage.find_objects(labels), 1):
            y, x = np.nonzero(labels == label)
            expected[y[-1], x[-1]] = (value, len(y), slices, pytest.approx((x.mean() + 0.5, y.mean() + 0.5)))
    return [expected[last_pixel] for last_pixel in sorted(expected)]


@pytest.mark.parametrize(("band_pixels", "strip_runs"), [(2**26, 2**16), (500, 70), (1, 1)])
def test_components_match_scipy_for_any_strips(monkeypatch, band_pixels, strip_runs):
    monkeypatch.setattr(components, "_MAX_BAND_PIXELS", band_pixels)
    monkeypatch.setattr(components, "_MAX_STRIP_RUNS", strip_runs)
    for values in [*map(generate_values, range(12)), np.zeros((3, 3), np.uint8), np.eye(4, dtype=bool)]:
        actual = [(c.value, c.pixel_count, c.box.slices, c.centre) for c in find_components(values)]
        assert actual == list_reference_components(values)


def test_component_is_joined_across_chunks_of_compressed_array(monkeypatch):
    monkeypatch.setattr(components, "_MAX_BAND_PIXELS", 600_000)
    values = create_compressed_array((1100, 1100), np.uint16)
    values[10:1090, 10:1090] = 300
    values[:1080, 20:1080] = 0  # leaves a U, whose arms meet only in the last band
    [component] = find_components(values)
    assert (component.value, component.pixel_count) == (300, 1080**2 - 1070 * 1060)
    assert component.box == (10, 10, 1080, 1080)
