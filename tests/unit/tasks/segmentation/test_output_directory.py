import csv

import numpy as np
import pytest
from PIL import Image
from support.segmentation import generate_two_class_image

import dtex
from dtex.cli import main
from dtex.datasets.samples import Sample
from dtex.execution.connection import ExecutionOptions
from dtex.reporting.overlays import MapDirectory, choose_file_stems
from dtex.tasks.segmentation.area_maps import AreaMap, count_values, list_areas
from dtex.tasks.segmentation.voting import WINDOW_DTYPE, count_votes


def read_table(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_map_command_writes_each_image_and_reports_unreadable_file(classifier, tmp_path):
    classifier.save(tmp_path / "model")
    image = generate_two_class_image()
    images = {"a/scan.png": image, "b/scan.png": image[:, :96], "b/blank.png": np.zeros_like(image)}
    for name, pixels in images.items():
        (tmp_path / "input" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "input" / name)
    (tmp_path / "input/b/corrupt.png").write_bytes(b"no image")
    output_directory = tmp_path / "output"
    assert main(["map", str(tmp_path / "model"), str(tmp_path / "input"), "-o", str(output_directory)]) == 3

    rows = read_table(output_directory / "areas.csv")
    assert {row["file"] for row in rows} == {"a-scan.labels.png", "b-scan.labels.png", "blank.labels.png", ""}
    assert [(row["status"], row["pixels"]) for row in rows if "blank.png" in row["path"]] == [("blank", "18432")]
    assert [row["status"] for row in rows if "corrupt.png" in row["path"]] == ["unreadable"]
    [row] = [row for row in rows if row["label"] == "'=1+1" and row["file"].startswith("a-")]
    assert float(row["share"]) == pytest.approx(0.5, abs=0.08)
    with Image.open(output_directory / row["file"]) as label_image:
        assert (label_image.mode, label_image.size) == ("P", (192, 96))
        assert np.sum(np.asarray(label_image) == int(row["value"])) == int(row["pixels"])
    with Image.open(output_directory / "a-scan.overlay.png") as overlay:
        assert overlay.width > 2 * 192


def test_output_that_replaces_input_is_rejected(classifier, tmp_path):
    for name in ("scan.png", "scan.labels.png"):
        Image.fromarray(generate_two_class_image()).save(tmp_path / name)
    with pytest.raises(dtex.InputError, match="also an input"):
        classifier.map(tmp_path, tmp_path)


def test_file_names_are_distinct_and_have_no_separators():
    paths = ["/a/x.png", "/a/X.tif", "/b/x.png", "/c/a-x.png", "/c/<b>.png", "/c/织物.png", "/c/..\\y.png"]
    names = choose_file_stems([Sample(path, path) for path in paths])
    assert names == ["a-x-2", "a-X-3", "b-x", "a-x", "_b_", "织物", ".._y"]


def test_values_beyond_palette_size_are_saved_in_16_bits(tmp_path):
    windows = np.ones((2, 2), WINDOW_DTYPE)
    windows["label"] = 299
    values = count_votes(windows, 300).values
    area_map = AreaMap("x", values, list_areas(count_values(values, 300), range(300)))
    with ExecutionOptions().open_runner() as runner:
        list(MapDirectory(str(tmp_path), [Sample("/x.png", "x")], []).save_maps([area_map], runner))
    with Image.open(tmp_path / "x.labels.png") as label_image:
        assert np.unique(label_image).tolist() == [302]
    assert [(row["label"], row["value"]) for row in read_table(tmp_path / "areas.csv")] == [("299", "302")]
