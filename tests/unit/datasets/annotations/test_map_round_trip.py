import json
from pathlib import Path

import numpy as np
import pyproj
import pytest
import tifffile
from numpy.testing import assert_array_equal
from support.annotations import SHAPE, load_class_names, name_values, save_text

from dtex.errors import InputError
from dtex.images.source import open_image
from dtex.reporting.geojson import save_geojson
from dtex.tasks.segmentation.area_maps import AreaMap, count_values, list_areas

pytestmark = pytest.mark.usefixtures("one_image")

VALUES = np.random.default_rng(0).integers(0, 5, (10, 12), np.uint8).repeat(4, axis=0).repeat(5, axis=1)
VALUES[20, ::2] = 4
EXPECTED = name_values(VALUES, "", "", "", "oxide", "crack")
UTM_CODE = 32633


def save_map(georeference=None):
    areas = list_areas(count_values(VALUES, 2), ["oxide", "crack"])
    save_geojson("a.geojson", AreaMap("a.png", VALUES, areas, georeference=georeference))


@pytest.fixture
def _geotiff_map(one_image):
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, UTM_CODE)
    tags = [(33550, "d", 3, (0.5, 0.5, 0)), (33922, "d", 6, (0, 0, 0, 500_000, 5_000_000, 0)), (34735, "H", 12, keys)]
    tifffile.imwrite("a.tif", np.zeros(SHAPE, np.uint8), extratags=tags)
    with open_image("a.tif") as source:
        save_map(source.georeference)


@pytest.mark.usefixtures("_geotiff_map")
@pytest.mark.parametrize("image", ["images/a.png", "a.tif"])
def test_map_in_pixels_loads_back(image):
    save_map()
    assert_array_equal(load_class_names("a.geojson", image)[image], EXPECTED)


@pytest.mark.usefixtures("_geotiff_map")
def test_map_coordinates_need_a_georeferenced_image():
    assert_array_equal(load_class_names("a.geojson", "a.tif")["a.tif"], EXPECTED)
    with pytest.raises(InputError, match="the image has no map coordinates"):
        load_class_names("a.geojson")


@pytest.mark.usefixtures("_geotiff_map")
def test_longitude_and_latitude_without_crs():
    features = json.loads(Path("a.geojson").read_text())["features"]
    transformer = pyproj.Transformer.from_crs(UTM_CODE, 4326, always_xy=True)
    for geometry in (feature["geometry"] for feature in features):
        geometry["coordinates"] = [list(transformer.itransform(ring)) for ring in geometry["coordinates"]]
    save_text("a.geojson", json.dumps({"type": "FeatureCollection", "features": features}))
    assert_array_equal(load_class_names("a.geojson", "a.tif")["a.tif"], EXPECTED)
