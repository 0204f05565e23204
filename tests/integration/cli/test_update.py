"""The ``add`` and ``remove`` commands."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.command_line import CLASS_NAMES, SMALL_RECIPE, read_table

from dtex.cli import main
from dtex.datasets.synthetic import write_collection
from dtex.model.reader import Model
from dtex.pipeline import reading


@pytest.fixture
def read_directories(monkeypatch):
    """Return a set that gains the name of each collection from which an image is read."""
    directory_names = set()
    open_image = reading.open_image

    def record_read(path, *arguments, **options):
        directory_names.add(Path(path).parts[-3])
        return open_image(path, *arguments, **options)

    monkeypatch.setattr(reading, "open_image", record_read)
    return directory_names


def test_add_and_remove_work_without_old_images(read_directories, capsys):
    write_collection(Path("added"), classes=4, samples=range(10, 13), height=64, width=64)
    shutil.rmtree("train")
    for _ in range(2):
        assert main(["add", "model", "added"]) == 0
    assert read_directories == {"added"}
    assert Model.open("model").manifest.classes == dict.fromkeys(CLASS_NAMES[:3], 8) | {CLASS_NAMES[3]: 3}

    removed_label = CLASS_NAMES[0]
    assert main(["remove", "model", "--label", removed_label]) == 0
    assert not any(removed_label.encode() in path.read_bytes() for path in Path("model").rglob("*") if path.is_file())
    write_collection(Path("queries"), classes=4, samples=range(20, 22), height=64, width=64)
    assert main(["classify", "model", "queries", "--exclude", removed_label, "-o", "out.csv"]) == 0
    assert [row["label"] for row in read_table("out.csv")] == np.repeat(sorted(CLASS_NAMES[1:]), 2).tolist()
    assert main(["info", "model"]) == 0
    assert "calibrated on 19 held-out images" in capsys.readouterr().out


def test_add_with_old_images_equals_training_on_all_images(read_directories):
    write_collection(Path("added"), classes=4, samples=range(10, 12), height=64, width=64)
    assert main(["add", "model", f"added/{CLASS_NAMES[3]}/*.png"]) == 0
    assert read_directories == {"train", "added"}

    shutil.copytree(f"added/{CLASS_NAMES[3]}", f"train/{CLASS_NAMES[3]}")
    assert main(["train", "train", "expected", *SMALL_RECIPE]) == 0
    assert Model.open("model").manifest.calibration == Model.open("expected").manifest.calibration
    for model_name in "model", "expected":
        assert main(["classify", model_name, "test", "-o", f"{model_name}.csv"]) == 0
    assert read_table("model.csv") == read_table("expected.csv")
