import pickle
from itertools import product

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtex.datasets.annotations import UNLABELLED, Annotation, build_array_annotations
from dtex.datasets.annotations.regions import create_line, create_polygon, create_rectangle
from dtex.errors import InputError
from dtex.images.geometry import Box

SHAPE = (24, 32)
seeds = st.integers(0, 2**32)


def rasterise_regions(*regions, box=None, shape=None, image_shape=SHAPE):
    return Annotation("'a'", regions).rasterise(image_shape, box, shape)


def count_components(is_inside):
    return cv2.connectedComponents(is_inside.astype(np.uint8))[0] - 1


@given(seeds)
def test_polygon_covers_pixel_centres_and_only_pixels_that_it_touches(seed):
    points = np.random.default_rng(seed).uniform(-4, 36, (6, 2)).astype(np.float32)
    is_inside = rasterise_regions(create_polygon([points], 0)) == 0
    centres = product(np.arange(SHAPE[0]) + 0.5, np.arange(SHAPE[1]) + 0.5)
    distances = np.reshape([cv2.pointPolygonTest(points, (x, y), True) for y, x in centres], SHAPE)
    assert is_inside[distances > 1e-4].all()
    assert not is_inside[distances < -0.5].any()


@given(seeds)
def test_box_equals_crop_of_full_raster(seed):
    random = np.random.default_rng(seed)
    points = random.integers(0, 48, (3, 5, 2)) / 2
    regions = [create_polygon(points[:2], 0), create_line(points[2], 1)]
    box = Box(*random.integers(0, 12, 2).tolist(), *random.integers(1, 12, 2).tolist())
    expected = rasterise_regions(*regions)[box.slices]
    annotation = Annotation("'a'", tuple(regions))
    np.testing.assert_array_equal(annotation.crop_to_box(box, SHAPE).rasterise(SHAPE, box), expected)
    assert annotation.intersects(box) or (expected == UNLABELLED).all()


@pytest.mark.parametrize("shape", [(400, 600), (100, 150), (37, 55)])
@pytest.mark.parametrize(
    "region",
    [
        create_line([(10, 20), (500, 130), (520, 390)], 0),
        create_polygon([[(10, 20.1), (500, 130.1), (500, 130.3)]], 0),
        create_polygon([[(10, 20), (10, 300)]], 0),
        create_rectangle(100.1, 100.1, 100.3, 100.3, 0),
        create_line([(77.2, 13.9)], 0),
    ],
    ids=["line", "sliver", "degenerate", "sub-pixel", "point"],
)
def test_thin_shape_stays_one_connected_region(region, shape):
    assert count_components(rasterise_regions(region, shape=shape, image_shape=(400, 600)) == 0) == 1


@pytest.mark.parametrize("shape", [(300, 350), (75, 88), (40, 47)])
def test_reduced_mask_keeps_thin_parts_and_wide_areas(shape):
    mask = np.ones((600, 700), np.uint8)
    cv2.line(mask, (20, 30), (680, 200), 2)
    mask[511, 511] = 3
    cv2.circle(mask, (200, 420), 150, 4, -1)
    values = build_array_annotations([mask]).annotations[0].rasterise(mask.shape, shape=shape)
    assert count_components(values == 1) == 1
    assert np.count_nonzero(values == 2) == 1
    assert np.mean(values == 3) == pytest.approx(np.mean(mask == 4), rel=0.03)


def test_mask_survives_pickling_cropping_and_enlargement():
    mask = np.random.default_rng(0).integers(0, 4, (30, 40)).repeat(20, axis=0).repeat(20, axis=1)
    annotation = pickle.loads(pickle.dumps(build_array_annotations([mask]).annotations[0]))
    box = Box(490, 500, 70, 50)
    expected = mask[box.slices].repeat(2, axis=0).repeat(2, axis=1) - 1
    np.testing.assert_array_equal(annotation.rasterise(mask.shape, box, (100, 140)), expected)


def test_slide_is_rasterised_by_box():
    annotation = Annotation("'a'", (create_rectangle(1000, 1000, 900_000, 900_000, 0),))
    values = annotation.rasterise((10**6, 10**6), Box(899_990, 5000, 20, 4))
    assert values.tolist() == [[0] * 10 + [UNLABELLED] * 10] * 4
    assert not annotation.intersects(Box(0, 0, 1000, 1000))


def test_shapes_outside_image_are_rejected():
    with pytest.raises(InputError, match="Every shape in 'a' lies outside its image of 32×24"):
        rasterise_regions(create_rectangle(500, 500, 600, 600, 0))
