from pathlib import Path

import pytest

from dtex.datasets.discovery import find_samples
from dtex.errors import InputError


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_directories(names):
    for name in names.split():
        Path("data", name).mkdir(parents=True, exist_ok=True)
        Path("data", name, "1.png").touch()


def find_labels(source, **options):
    return [sample.label for sample in find_samples(source, labelled=True, **options)]


@pytest.mark.parametrize("source", ["data", "data/**/*.png"])
@pytest.mark.parametrize(
    ("directories", "message"),
    [
        ("images masks", "'data/masks' contains masks.* give 'data/images'"),
        ("img gt previews", "'data/gt'"),
        ("raw Labels", "'data/Labels'"),
        ("JPEGImages SegmentationClass", "give 'data/JPEGImages'"),
        ("imagesTr labelsTr", "'data/labelsTr'"),
        ("train train_masks test", "give 'data/train'"),
        ("images/oak annotations/oak", "'data/annotations'"),
        ("train/good test/good test/hole ground_truth/hole", "'data/ground_truth'.* give 'data/train'"),
        ("wood/train/good wood/test/hole wood/ground_truth/hole", "give 'data/wood/train'"),
        ("oak/images oak/masks ash/images ash/masks", r"--exclude '\(\^\|/\)masks/'"),
        ("oak oak/masks ash", "'data/oak/masks'"),
        ("oak oak_masks ash", "'data/oak_masks'"),
        ("train/images train/labels val/images val/labels", "'data/train/labels'"),
        ("train test", "splits.* use 'data/train'"),
        ("train2017 val2017", "splits.* use 'data/train2017'"),
    ],
)
def test_annotations_and_splits_are_not_classes(source, directories, message):
    create_directories(directories)
    with pytest.raises(InputError, match=message):
        find_labels(source)
    assert len(find_samples(source, labelled=False)) == len(directories.split())


@pytest.mark.parametrize("source", ["data", "data/*/*.png"])
@pytest.mark.parametrize(
    "classes",
    [
        "ash mask oak",
        "mask oak test",
        "mask no_mask",
        "face face_mask",
        "label mask",
        "car test train",
        "test1 test2",
        "image text",
        "label oak raw",
        "1 2 mask",
    ],
)
def test_class_with_layout_name_is_accepted(source, classes):
    create_directories(classes)
    assert find_labels(source) == classes.split()


def test_splits_with_extra_directory_raise():
    create_directories("train/oak test/oak samples")
    with pytest.raises(InputError, match="use 'data/train'"):
        find_labels("data")


def test_suggested_options_select_classes():
    create_directories("ash/images ash/masks oak/images oak/masks")
    assert find_labels("data", exclude="(^|/)masks/") == ["ash", "oak"]
    with pytest.raises(InputError, match=r"one class.* '\(\[\^/\]\+\)/images/'"):
        find_labels("data/*/images/*.png")
    assert find_labels("data/*/images/*.png", label_pattern="([^/]+)/images/") == ["ash", "oak"]
    with pytest.raises(InputError, match="contains masks"):
        find_labels("data", label_pattern="^[^/]+")


def test_mask_file_next_to_image_raises():
    create_directories("ash oak")
    Path("data/oak/1_mask.png").touch()
    with pytest.raises(InputError, match=r"is the mask of 'data/oak/1\.png'"):
        find_labels("data")
    assert find_labels("data", exclude=r"_mask\.") == ["ash", "oak"]
