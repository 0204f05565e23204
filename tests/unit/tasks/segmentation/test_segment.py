import distributed
import numpy as np
import pytest
from support.segmentation import WINDOW_SIZE, fit_classifier, generate_image, generate_two_class_image

import dtex
from dtex.tasks.segmentation import window_classification, windows
from dtex.tasks.segmentation.voting import BLANK, FIRST_CLASS, TRANSPARENT, UNFAMILIAR


def test_classes_blank_and_transparent_pixels_get_distinct_values(classifier):
    image = np.dstack([generate_two_class_image(), np.full((96, 192), 255, np.uint8)])
    image = np.hstack([image, np.full((96, 70, 4), 255, np.uint8)])
    image[:10, :20, 3] = 0
    [area_map] = classifier.map([image])
    assert np.mean(area_map.values[10:, :96] == FIRST_CLASS) > 0.85
    assert np.mean(area_map.values[:, 96:192] == FIRST_CLASS + 2) > 0.85
    assert np.array_equal(area_map.values == TRANSPARENT, image[..., 3] == 0)
    assert np.array_equal(np.flatnonzero((area_map.values == BLANK).any(axis=0)), np.arange(192, 262))
    areas_by_status = {area.status: area for area in area_map.areas}
    assert areas_by_status["blank"].pixels == 96 * 70
    assert areas_by_status["blank"].share is None
    assert areas_by_status["transparent"].pixels == 10 * 20
    assert sum(area.share or 0 for area in area_map.areas) == pytest.approx(1, abs=1e-5)
    assert sum(area.pixels for area in area_map.areas) == 96 * 262


def test_patch_of_unknown_class_is_unfamiliar(classifier):
    image = generate_image(0, 9, 144, 192)
    image[40:104, 60:124] = generate_image(6, 0, 64, 64)
    [area_map] = classifier.map([image])
    assert np.mean(area_map.values[40:104, 60:124] == UNFAMILIAR) > 0.7
    assert np.mean(area_map.values[:, 160:] == FIRST_CLASS) > 0.9
    assert UNFAMILIAR not in classifier.map([image], unfamiliar=0)[0].values


def compute_signed_distance(shape):
    """Return each pixel's signed distance to a line or a circle that is off the window grid."""
    rows, columns = np.indices((5 * WINDOW_SIZE, 5 * WINDOW_SIZE))
    return {
        "vertical": columns[: 2 * WINDOW_SIZE] - 125,
        "horizontal": rows[:, : 2 * WINDOW_SIZE] - 110,
        "diagonal": (rows + columns - 233) / np.sqrt(2),
        "ring": np.hypot(rows - 118, columns - 123) - 70,
    }[shape]


def generate_rgba_image(texture, shape):
    if texture in ("blank", "transparent"):
        return np.full((*shape, 4), 255 if texture == "blank" else 0, np.uint8)
    return np.dstack([generate_image(texture, 9, *shape), np.full(shape, 255, np.uint8)])


def generate_stripe_image(shape, width, textures):
    """Return an RGBA image of the three `textures`, and each pixel's index in them. The stripe has index 1."""
    regions = np.digitize(compute_signed_distance(shape), [-width / 2, width / 2])
    layers = [generate_rgba_image(texture, regions.shape) for texture in textures]
    return np.choose(regions[..., np.newaxis], layers), regions


@pytest.mark.parametrize(
    ("shape", "width", "textures", "expected"),
    [
        ("vertical", 24, (0, 6, 2), {UNFAMILIAR}),
        ("vertical", 24, (0, 1, 2), {UNFAMILIAR, FIRST_CLASS + 1}),
        ("horizontal", 48, (0, 3, 2), {FIRST_CLASS + 3}),
        ("horizontal", 96, (0, 7, 2), {UNFAMILIAR}),
        ("diagonal", 24, (3, 4, 1), {UNFAMILIAR}),
        ("ring", 30, (1, 9, 3), {UNFAMILIAR}),
        ("vertical", 40, (2, 0, 2), {FIRST_CLASS}),
        ("vertical", 24, (2, 6, 2), {UNFAMILIAR}),
        ("horizontal", 24, (1, 6, "blank"), {UNFAMILIAR}),
        ("vertical", 24, (3, 4, "transparent"), {UNFAMILIAR}),
    ],
)
def test_stripe_gets_its_class_or_unfamiliar(classifier, shape, width, textures, expected):
    image, regions = generate_stripe_image(shape, width, textures)
    [area_map] = classifier.map([image])
    assert np.isin(area_map.values[regions == 1], list(expected)).mean() > 0.75
    assert np.mean(area_map.values[regions == 0] == FIRST_CLASS + textures[0]) > 0.8


@pytest.mark.parametrize(
    ("shape", "textures"), [("vertical", (0, 2)), ("horizontal", (1, "blank")), ("diagonal", (3, 1)), ("ring", (2, 3))]
)
def test_class_boundary_is_not_unfamiliar(classifier, shape, textures):
    image, regions = generate_stripe_image(shape, 0, (textures[0], *textures))
    [area_map] = classifier.map([image])
    is_near_boundary = np.abs(compute_signed_distance(shape)) < WINDOW_SIZE
    assert np.mean(area_map.values[is_near_boundary] == UNFAMILIAR) < 0.02
    assert np.mean((area_map.values == FIRST_CLASS + textures[0]) == (regions == 0)) > 0.96


def test_two_workers_give_same_segmentation(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(window_classification, "_MAX_TASK_BYTES", 1_000_000)
    classifier.save(tmp_path / "model")
    image, _ = generate_stripe_image("vertical", 24, (0, 6, 2))
    [area_map] = dtex.TextureClassifier.load(tmp_path / "model", workers=2).map([image])
    assert np.array_equal(area_map.values, classifier.map([image])[0].values)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("klein", {"drawn": 400, "kept": 200, "map": "whiten"}),
        ("lc-crc", {"atoms": 32, "rounds": 1, "levels": "2", "descriptors": 100}),
    ],
)
def test_paper_presets_segment_in_several_tiles(preset, settings, monkeypatch):
    monkeypatch.setattr(windows, "_MAX_TILE_CELLS", 6)
    [area_map] = fit_classifier(preset, **settings).map([generate_two_class_image()], unfamiliar=0)
    assert {area.label for area in area_map.areas[:2]} == {"../x", "=1+1"}
    expected = np.where(np.arange(192) < 96, FIRST_CLASS, FIRST_CLASS + 2)
    assert np.mean(area_map.values == expected) > 0.75


def test_cluster_gives_same_segmentation_and_explanation(classifier, tmp_path):
    classifier.save(tmp_path / "model")
    image = generate_two_class_image()
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, protocol="tcp", n_workers=1, **addresses) as client:
        cluster_classifier = dtex.TextureClassifier.load(tmp_path / "model", scheduler=client)
        [area_map] = cluster_classifier.map([image])
        explanation = cluster_classifier.explain(image[:, :96])
    assert np.array_equal(area_map.values, classifier.map([image])[0].values)
    assert explanation == classifier.explain(image[:, :96])


def test_window_below_minimum_is_rejected(classifier):
    with pytest.raises(dtex.InputError, match=r"window must be at least \d+ pixels for this model; got window=2"):
        classifier.map([generate_two_class_image()], window=2)
