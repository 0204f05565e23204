"""Band selection and pixel sizes, in the commands, job files and Python."""

import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from support.command_line import read_table
from support.segmentation import generate_image

import dtex
from dtex.cli import main
from dtex.config.pixel_size import parse_pixel_size
from dtex.datasets.samples import Sample
from dtex.execution.batches import Batch
from dtex.features.vectors import SCALE
from dtex.model.reader import Model
from dtex.pipeline.extraction import extract_features, get_model_views

CLASS_INDICES = (0, 1, 2)
SMALL_RECIPE = ["--preset=fast", "--set=views=steered,klein", "--workers=1"]


def write_bands(path, texture, micrometres, band_number=4):
    """Write an OME-TIFF of five bands, of which one holds `texture` and the others noise."""
    bands = np.random.default_rng(0).integers(0, 256, (5, *texture.shape), np.uint8)
    bands[band_number - 1] = texture
    metadata = {"axes": "CYX", "PhysicalSizeX": micrometres, "PhysicalSizeY": micrometres}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, bands, ome=True, photometric="minisblack", metadata=metadata)


def render_texture(class_index, sample_index, micrometres, size=64):
    """Return a square of `size` micrometres, with pixels of this size."""
    texture = generate_image(class_index, sample_index, size, size)[..., 1]
    return cv2.resize(texture, None, fx=1 / micrometres, fy=1 / micrometres, interpolation=cv2.INTER_CUBIC)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """Train on band 4 of images whose pixels measure 1 µm, but for one of 0.5 µm in each class."""
    directory = tmp_path_factory.mktemp("bands")
    for class_index in CLASS_INDICES:
        for sample_index, micrometres in enumerate([1, 1, 0.5, 1]):
            texture = render_texture(class_index, sample_index, micrometres)
            write_bands(directory / f"train/{class_index}/{sample_index}.ome.tif", texture, micrometres)
    assert main(["train", str(directory / "train"), str(directory / "model"), "--channels=4", *SMALL_RECIPE]) == 0
    return directory / "model"


@pytest.fixture
def classifier(model_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return dtex.TextureClassifier.load(model_directory, workers=1)


def test_model_stores_channels_and_median_pixel_size(model_directory):
    manifest = Model.open(model_directory).manifest
    assert (manifest.recipe.channels, manifest.recipe.pixel_size) == ((4,), (1e-6, 1e-6))
    assert manifest.tile.max_untiled_area < 2 * 64**2


@pytest.mark.parametrize("micrometres", [1, 0.5, 0.25])
def test_declared_pixel_size_gives_result_of_model_size(classifier, micrometres):
    for class_index in CLASS_INDICES:
        write_bands(f"test/{class_index}.ome.tif", render_texture(class_index, 9, micrometres), micrometres)
    references = [render_texture(class_index, 9, 1) for class_index in CLASS_INDICES]
    expected = classifier.classify(references, channels=1)
    predictions = classifier.classify("test")
    assert [prediction.label for prediction in predictions] == ["0", "1", "2"]
    for prediction, reference in zip(predictions, expected, strict=True):
        assert prediction.confidence == pytest.approx(reference.confidence, abs=0.03)


def test_enlarged_image_has_no_interpolated_scales(classifier):
    views = get_model_views(classifier.model_, ["steered"])
    scales = {}
    for micrometres in (1, 2):
        texture = render_texture(0, 9, micrometres)
        sample = Sample("array", "array", array=texture, channels=(1,), pixel_size=parse_pixel_size(f"{micrometres}um"))
        features = extract_features(None, views, Batch.from_samples([sample]), queries=True).features["steered"]
        scales[micrometres] = set(features.metadata[:, SCALE].tolist())
    assert scales[2] < scales[1]
    assert max(scales[2]) < 1 < max(scales[1])


def test_options_override_file_and_model_in_job_file(classifier, model_directory):
    write_bands("scan.ome.tif", render_texture(1, 9, 0.25), micrometres=100, band_number=2)
    [prediction] = classifier.classify("scan.ome.tif")
    assert "pixel size of 0.1mm is over 16 times the model's 1um" in prediction.reason

    job = {"command": "classify", "model": str(model_directory), "images": "scan.ome.tif", "output": "labels.csv"}
    job |= {"channels": [2], "pixel-size": "250nm", "workers": 1}
    Path("job.toml").write_text("\n".join(f"{key} = {json.dumps(value)}" for key, value in job.items()))
    assert main(["run", "job.toml"]) == 0
    [row] = read_table("labels.csv")
    assert (row["label"], row["status"]) == ("1", "ok")


def test_cache_entries_depend_on_options(classifier):
    write_bands("scan.ome.tif", render_texture(1, 9, 1, size=192), micrometres=1)
    classifier.set_params(store="store")
    entry_counts = []
    for options in ({}, {}, {"channels": 1}, {"pixel_size": "1.2um"}):
        classifier.classify("scan.ome.tif", tiles="8x8", **options)
        entry_counts.append(len(os.listdir("store/dtex-rows")))
    assert np.divide(entry_counts, entry_counts[0]).tolist() == [1, 1, 2, 3]


def test_boxes_stay_in_file_pixels_and_areas_are_physical(classifier, model_directory):
    texture = np.hstack([render_texture(class_index, 9, 0.5, size=128) for class_index in (0, 2)])
    write_bands("scan.ome.tif", texture, micrometres=0.5)
    predictions = classifier.classify("scan.ome.tif", tiles="128px")
    assert [prediction.label for prediction in predictions] == ["0", "0", "2", "2"] * 2
    assert predictions[-1].box == (384, 128, 128, 128)

    for _ in range(2):  # the second run replaces the first's table
        assert main(["map", str(model_directory), "scan.ome.tif", "-o", "out", "--unfamiliar=0", "--workers=1"]) == 0
    rows = read_table("out/areas.csv")
    assert sum(int(row["pixels"]) for row in rows) == texture.size
    assert {row["unit"] for row in rows} == {"um2"}
    areas = {row["label"]: float(row["area"]) for row in rows}
    assert areas["0"] == pytest.approx(128**2, rel=0.1)
    assert sum(areas.values()) == 2 * 128**2


def test_oversized_sample_is_tiled_at_physical_size(classifier):
    texture = render_texture(0, 9, 0.5, size=192)
    texture[128:256, 256:] = render_texture(2, 9, 0.5)
    write_bands("scan.ome.tif", texture, micrometres=0.5)
    [prediction] = classifier.classify("scan.ome.tif")
    assert prediction.label == "0"
    assert "the tile at x=256, y=128" in prediction.reason


def test_adding_images_reads_earlier_ones_with_their_options(tmp_path):
    for class_index, micrometres in zip(CLASS_INDICES, [0.5, 0.5, 1], strict=True):
        for sample_index in range(3):
            texture = render_texture(class_index, sample_index, micrometres)
            write_bands(tmp_path / f"{micrometres}/{class_index}/{sample_index}.ome.tif", texture, micrometres=7)
    classifier = dtex.TextureClassifier("fast", settings={"views": "tone", "pixel_size": "1um"}, workers=1)
    classifier.fit(tmp_path / "0.5", channels=4, pixel_size="0.5um")
    classifier.add(tmp_path / "1", pixel_size="1um")
    assert classifier.model_.manifest.tile.max_untiled_area < 2 * 64**2
