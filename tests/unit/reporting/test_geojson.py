import csv
import json

import numpy as np
import pytest
import shapely
import tifffile
from scipy import ndimage

import dtex
from dtex.config.pixel_size import PixelSize
from dtex.datasets.lists import read_list
from dtex.datasets.samples import Sample
from dtex.execution.connection import ExecutionOptions
from dtex.images import components
from dtex.images.geometry import apply_orientation
from dtex.images.source import open_image
from dtex.reporting.overlays import MapDirectory
from dtex.storage.compressed_arrays import create_compressed_array
from dtex.tasks.segmentation import objects
from dtex.tasks.segmentation.area_maps import AreaMap, count_values, list_areas

CLASSES = ["=1+1", 'two\nlines, "quoted"']


def create_map(values, **fields):
    return AreaMap("a.png", values, list_areas(count_values(values[:], 2), CLASSES), **fields)


def save_map(directory, area_map):
    with ExecutionOptions().open_runner() as runner:
        list(MapDirectory(str(directory), [Sample(str(directory / "a.png"), "a.png")]).save_maps([area_map], runner))
    with open(directory / "objects.csv", newline="") as file:
        return list(csv.DictReader(file)), json.loads((directory / "a.geojson").read_text())


def generate_values(seed):
    generator = np.random.default_rng(seed)
    return generator.choice(5, generator.integers(1, 40, 2), p=[0.04, 0.04, 0.04, 0.66, 0.22]).astype(np.uint8)


def check_polygons(values, polygons):
    """Check that the polygons are valid, and that those of each object cover one connected region exactly."""
    y, x = np.indices(values.shape) + 0.5
    object_ids = np.zeros(values.shape, int)
    for map_object, (exterior, *holes) in polygons:
        polygon = shapely.Polygon(exterior, holes)
        assert shapely.is_valid_reason(polygon) == "Valid Geometry"
        assert [ring.is_ccw for ring in (polygon.exterior, *polygon.interiors)] == [True] + [False] * len(holes)
        is_inside = shapely.contains_xy(polygon, x, y)
        assert polygon.area == map_object.pixels == is_inside.sum()
        assert (values[is_inside] == map_object.value).all()
        assert not object_ids[is_inside].any()
        object_ids[is_inside] = map_object.object_id
    assert np.array_equal(object_ids > 0, values >= 2)
    assert object_ids.max() == sum(ndimage.label(values == value)[1] for value in (2, 3, 4))


@pytest.mark.parametrize("seed", range(6))
def test_polygons_cover_each_region_exactly(seed):
    area_map = create_map(generate_values(seed))
    polygons = area_map.list_polygons()
    check_polygons(area_map.values, polygons)
    assert [map_object for map_object, _ in polygons] == area_map.list_objects()


def test_long_boundary_is_split_into_parts_of_one_object(monkeypatch):
    monkeypatch.setattr(components, "_MAX_STRIP_RUNS", 40)
    monkeypatch.setattr(objects, "_MAX_POLYGON_RUNS", 50)
    monkeypatch.setattr(objects, "_MAX_BATCH_RUNS", 30)
    area_map = create_map(generate_values(0))
    polygons = area_map.list_polygons()
    check_polygons(area_map.values, polygons)
    assert len(polygons) > len(area_map.list_objects())
    assert max(sum(map(len, rings)) for _, rings in polygons) <= 5 * 50


def test_outputs_have_physical_units_and_image_coordinates(tmp_path):
    values = create_compressed_array((6, 8), np.uint8)
    values[:] = 3
    values[1:3, 2:6] = 4
    values[5, :2] = [2, 1]
    area_map = create_map(values, pixel_size=PixelSize(5e-7, 2e-6), origin=(100, 10))
    area_map = area_map._replace(areas=[area._replace(unit="um2") for area in area_map.areas])
    rows, collection = save_map(tmp_path, area_map)
    assert list(rows[0].values()) == [
        *("a.png", "1", CLASSES[1], "ok", "4", "8", "8.0", "um2", "102", "11", "4", "2", "104.0", "12.0"),
        *("2.0", "4.0", "52.0", "24.0", "", ""),
    ]
    assert [(row["label"], row["status"]) for row in rows[1:]] == [("", "unfamiliar"), ("'=1+1", "ok")]
    assert "crs" not in collection
    inner, _, outer = collection["features"]
    assert shapely.geometry.shape(inner["geometry"]).equals(shapely.box(102, 11, 106, 13))
    assert inner["properties"]["classification"]["name"] == 'two lines, "quoted"'
    assert (outer["properties"]["label"], outer["properties"]["area"]) == ("=1+1", 38)
    samples = read_list(str(tmp_path / "objects.csv"))
    assert (samples[2].label, samples[2].box) == ("=1+1", (100, 10, 8, 6))


@pytest.mark.parametrize(("orientation", "raster_type", "shift"), [(1, 1, 0), (1, 2, 0.25), (6, 1, 0), (7, 1, 0)])
def test_georeferenced_polygons_lie_on_stored_pixels(tmp_path, orientation, raster_type, shift):
    stored = np.zeros((20, 30), np.uint8)
    stored[2:6, 10:18] = 3
    keys = [1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, raster_type, 3072, 0, 1, 32633]
    tags = [(33550, "d", 3, (0.5, 0.5, 0)), (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0)), (34735, "H", 16, keys)]
    tifffile.imwrite(tmp_path / "a.tif", stored, extratags=[*tags, (274, "H", 1, orientation)])
    with open_image(str(tmp_path / "a.tif")) as source:
        area_map = create_map(apply_orientation(stored, orientation), georeference=source.georeference)
    [row], collection = save_map(tmp_path, area_map)
    polygon = shapely.geometry.shape(collection["features"][0]["geometry"])
    assert collection["crs"]["properties"]["name"] == "urn:ogc:def:crs:EPSG::32633"
    assert polygon.bounds == (500_005 - shift, 3_999_997 + shift, 500_009 - shift, 3_999_999 + shift)
    assert polygon.exterior.is_ccw
    assert (float(row["map_x"]), float(row["map_y"])) == (polygon.centroid.x, polygon.centroid.y)


def test_edited_polygons_are_not_replaced(tmp_path):
    area_map = create_map(np.full((4, 4), 3, np.uint8))
    save_map(tmp_path, area_map)
    save_map(tmp_path, area_map)
    path = tmp_path / "a.geojson"
    path.write_text(path.read_text().replace("[4,4]", "[4,5]"))
    with pytest.raises(dtex.InputError, match=r"a\.geojson' exists and is not"):
        save_map(tmp_path, area_map)


def test_map_without_objects_has_empty_outputs(tmp_path):
    rows, collection = save_map(tmp_path, create_map(np.ones((4, 4), np.uint8)))
    assert rows == collection["features"] == []
