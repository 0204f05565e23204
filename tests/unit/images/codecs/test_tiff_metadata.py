import numpy as np
import pytest
import tifffile

from dtex.images.source import open_image

GREY = np.zeros((20, 30), np.uint8)
MODEL_TYPE = 1024
GEOGRAPHIC_CRS = 2048
PROJECTED_CRS = 3072
LINEAR_UNITS = 3076


@pytest.fixture
def read_pixel_size(tmp_path):
    """A function that writes a TIFF file with the given options, and returns the pixel size that dtex reads."""

    def write_and_read(**options):
        tifffile.imwrite(tmp_path / "a.tif", GREY, **options)
        with open_image(str(tmp_path / "a.tif")) as source:
            assert source.read_region().shape == source.shape
            return source.pixel_size

    return write_and_read


def create_geotiff_tags(keys, scale, origin=(0, 0)):
    directory = [1, 1, 0, len(keys), *(number for key, value in keys.items() for number in (key, 0, 1, value))]
    return [
        (34735, "H", len(directory), directory),
        (33550, "d", 3, (scale, scale, 0)),
        (33922, "d", 6, (0, 0, 0, *origin, 0)),
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25}}, (0.5e-6, 0.25e-6)),
        ({"ome": True, "metadata": {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm"}}, (0.5e-6, 0.5e-6)),
        ({"description": "Aperio Image Library v12\n30x20|AppMag = 20|MPP = 0.4990|Left = 25"}, (0.499e-6, 0.499e-6)),
        ({"imagej": True, "resolution": (2, 4), "metadata": {"unit": "micron"}}, (0.5e-6, 0.25e-6)),
        ({"imagej": True, "resolution": (2, 2), "metadata": {"unit": r"\u00B5m", "yunit": "mm"}}, (0.5e-6, 0.5e-3)),
        ({"imagej": True, "resolution": (2, 4), "metadata": {"unit": "m"}, "extratags": [(274, 3, 1, 6)]}, (0.25, 0.5)),
    ],
    ids=["OME", "OME in nm", "Aperio", "ImageJ", "ImageJ with two units", "rotated"],
)
def test_declared_pixel_size_is_read(read_pixel_size, options, expected):
    assert read_pixel_size(**options) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": (300, 300), "resolutionunit": "inch"},
        {"resolution": (1234, 1234), "resolutionunit": "centimeter"},
        {"imagej": True, "resolution": (2, 2)},
        {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "pixel"}},
        {"imagej": True, "resolution": (72, 72), "metadata": {"unit": "inch"}},
        {"imagej": True, "resolution": (118.11, 118.11), "metadata": {"unit": "cm"}},
        {"imagej": True, "resolution": (0, 0), "metadata": {"unit": "cm"}},
        {"ome": True},
        {"ome": True, "metadata": {"PhysicalSizeX": 352.7778}},
        {"ome": True, "metadata": {"PhysicalSizeX": 1, "PhysicalSizeXUnit": "pixel"}},
        {"description": "Aperio Image Library v12\n30x20|MPP = unknown"},
        {"extratags": create_geotiff_tags({}, 1)},
        {"extratags": create_geotiff_tags({MODEL_TYPE: 1, PROJECTED_CRS: 32767}, 1)},
    ],
    ids=str,
)
def test_default_resolution_or_unknown_unit_is_no_pixel_size(read_pixel_size, options):
    assert read_pixel_size(**options) is None


@pytest.mark.parametrize(
    ("keys", "scale", "origin", "expected"),
    [
        ({MODEL_TYPE: 1, PROJECTED_CRS: 32633}, 0.3, (400_000, 5_000_000), (0.3, 0.3)),
        ({MODEL_TYPE: 1, PROJECTED_CRS: 32767, LINEAR_UNITS: 9002}, 2, (0, 0), (0.6096, 0.6096)),
        ({MODEL_TYPE: 1, PROJECTED_CRS: 2263}, 1, (1_000_000, 200_000), (1200 / 3937, 1200 / 3937)),
        # At 60° north, a degree spans 55,800 m from east to west, and 111,412 m from north to south.
        ({MODEL_TYPE: 2, GEOGRAPHIC_CRS: 4326}, 1e-5, (10, 60), (0.55800, 1.11412)),
        ({MODEL_TYPE: 1, PROJECTED_CRS: 3857}, 1, (0, 8_399_738), (55_800 / 111_319.5, 111_412 / 222_639)),
    ],
    ids=["UTM", "feet", "feet by EPSG code", "degrees", "Web Mercator"],
)
def test_geotiff_pixel_size_is_in_metres_on_the_ground(read_pixel_size, keys, scale, origin, expected):
    assert read_pixel_size(extratags=create_geotiff_tags(keys, scale, origin)) == pytest.approx(expected, rel=2e-5)


def test_rotated_geotiff_transform_gives_side_lengths(read_pixel_size):
    key_tag, *_ = create_geotiff_tags({MODEL_TYPE: 1, LINEAR_UNITS: 9001}, 1)
    matrix = [0.3, 0.8, 0, 100, 0.4, -0.6, 0, 200, 0, 0, 0, 0, 0, 0, 0, 1]
    assert read_pixel_size(extratags=[key_tag, (34264, "d", 16, matrix)]) == (0.5, 1)
