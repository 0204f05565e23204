import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps
from support.annotations import create_mask, load_class_names, name_values, save_image

from dtex.errors import InputError


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_pairs(masks_by_image):
    """Save each mask with its own constant value, from 1."""
    for value, (image_path, mask_path) in enumerate(masks_by_image.items(), 1):
        save_image(image_path)
        save_image(mask_path, np.full_like(create_mask(), value))


def load_values(location, images):
    return {name: names[0, 0] for name, names in load_class_names(location, images, for_training=False).items()}


@pytest.mark.parametrize(
    ("images", "location", "masks_by_image"),
    [
        ("x", "y", {"x/a.jpg": "y/a_mask.png", "x/B 1.tif": "y/b 1.png", "x/c.jpg": "y/c.jpg.png"}),
        ("x", "y", {"x/a.ome.tif": "y/a-labels.png", "x/image_1.png": "y/mask_1.png", "x/é.png": "y/e\u0301.png"}),
        ("x", "y", {"x/face.png": "y/face.png", "x/face_mask.png": "y/face_mask.png"}),
        ("x", "y", {"x/p/1.png": "y/p/1.png", "x/q/1.png": "y/q/1.png", "x/p/q/1.png": "y/p/q/1.png"}),
        ("x", "y", {"x/p/1.png": "y/1.png", "x/q/2.png": "y/2.png"}),
        ("x", "y/*/*.png", {"x/1.png": "y/p/1.png", "x/2.png": "y/q/2.png"}),
        ("x", "x", {"x/a.png": "x/a_mask.png", "x/b.png": "x/b_mask.png"}),
        ("x", "x", {"x/a.jpg": "x/a.png", "x/b.jpg": "x/b.png"}),
        ("x", "x/*_gt.png", {"x/a.png": "x/a_gt.png", "x/b.png": "x/b_gt.png"}),
        ("x", "x/drawn", {"x/a.png": "x/drawn/a.png", "x/b.png": "x/drawn/b.png"}),
        ("x", "x", {"x/p/images/1.png": "x/p/masks/1.png", "x/q/images/1.png": "x/q/masks/1.png"}),
        ("x/a.png", "drawing.png", {"x/a.png": "drawing.png"}),
    ],
)
def test_each_image_gets_its_mask_and_no_mask_is_an_image(images, location, masks_by_image, caplog):
    save_pairs(masks_by_image)
    assert load_values(location, images) == {name: str(value) for value, name in enumerate(masks_by_image, 1)}
    assert not caplog.text


def test_masks_in_archive():
    save_pairs({"x/a.png": "y/a.png", "x/b.png": "y/b.png"})
    shutil.make_archive("export", "zip", ".", "y")
    assert load_values("export.zip", "x") == {"x/a.png": "1", "x/b.png": "2"}


def test_mask_of_another_split_is_not_used(caplog):
    save_pairs({"x/train/1.png": "y/train/1.png", "x/train/2.png": "y/test/2.png"})
    assert load_values("y", "x/train") == {"x/train/1.png": "1"}
    assert caplog.messages == [
        "Left out 1 annotation with no image: 'y/test/2.png'.",
        "Left out 1 image with no annotation: 'x/train/2.png'.",
    ]


@pytest.mark.parametrize(
    ("location", "masks_by_image", "message"),
    [
        ("y", {"x/p/1.png": "y/1.png", "x/q/1.png": "y/1.png"}, "'y/1.png' could belong to 'x/p/1.png' or 'x/q/1.png'"),
        ("y", {"x/1.png": "y/1.png", "x/2.png": "y/1_mask.png"}, "'x/1.png' has two annotations"),
        ("y", {"x/1.png": "y/3.png", "x/2.png": "y/4.png"}, "has an image, starting with 'y/3.png'"),
        ("y", {"x/1.png": "y/2.png"}, "has an image, starting with 'y/2.png'"),
        ("x", {"x/1.png": "y/1.png"}, "There are no annotations at 'x'"),
        ("z", {"x/1.png": "y/1.png"}, "'z' do not exist"),
    ],
)
def test_ambiguous_or_missing_pairs_are_rejected(location, masks_by_image, message):
    save_pairs(masks_by_image)
    with pytest.raises(InputError, match=message):
        load_values(location, "x")


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("is_upright", [False, True])
def test_mask_follows_exif_orientation(orientation, is_upright):
    stored_mask = Image.fromarray(create_mask())
    exif = stored_mask.getexif()
    exif[274] = orientation
    upright_mask = np.asarray(ImageOps.exif_transpose(stored_mask))
    save_image("images/a.jpg", exif=exif)
    save_image("masks/a.png", upright_mask if is_upright else create_mask())
    names = load_class_names("masks", shape=upright_mask.shape)["images/a.jpg"]
    assert_array_equal(names, name_values(upright_mask, "", "1", "2"))
