"""The forms in which TextureClassifier takes images: Pillow images, arrays, tables and paths with patterns."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image
from support.textures import IMAGE_SIZE, generate_dataset, write_dataset

import dtex
from dtex.tasks.training.sampling import list_records

IMAGES, LABELS = generate_dataset()
GREY_IMAGES = np.stack(IMAGES)[..., 1]


def create_classifier():
    return dtex.TextureClassifier("fast", settings={"views": "tone"})


def open_truncated_image():
    buffer = io.BytesIO()
    Image.fromarray(IMAGES[0]).save(buffer, "PNG")
    return Image.open(io.BytesIO(buffer.getvalue()[:500]))


def list_groups(classifier):
    return sorted({record.group for record in list_records(classifier.model_)})


@pytest.fixture(scope="module")
def model():
    return dtex.TextureClassifier("fast").fit(IMAGES, LABELS)


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    write_dataset(directory)
    return directory


@pytest.fixture(scope="module")
def image_paths(image_directory):
    return sorted(image_directory.glob("*/*.png"))


@pytest.mark.parametrize(
    ("mode", "equivalent_mode"),
    [
        *((mode, "L") for mode in ("1", "L", "LA", "I", "I;16", "F")),
        *((mode, "RGB") for mode in ("P", "PA", "RGB", "RGBA", "RGBa", "RGBX", "CMYK", "YCbCr", "HSV", "LAB")),
    ],
)
def test_pillow_mode_matches_equivalent_array(model, mode, equivalent_mode):
    image = Image.fromarray(IMAGES[0]).convert(equivalent_mode).convert(mode)
    actual, expected = model.transform([image, np.asarray(image.convert(equivalent_mode))])
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_pillow_image_matches_its_file(model, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(IMAGES[0][:40]).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(model.transform(image), model.transform(tmp_path / "a.png"))


def test_pillow_images_train_same_model_as_arrays(model):
    fitted = dtex.TextureClassifier("fast").fit(map(Image.fromarray, IMAGES), LABELS)
    np.testing.assert_array_equal(fitted.predict_proba(IMAGES[:2]), model.predict_proba(IMAGES[:2]))


@pytest.mark.parametrize(
    ("create_image", "reason"),
    [(open_truncated_image, "cannot decode"), (lambda: [[1, 2], [3]], "rectangular")],
    ids=["truncated", "ragged"],
)
def test_unreadable_in_memory_image_affects_only_its_row(model, create_image, reason):
    readable, unreadable = model.classify([IMAGES[0], create_image()])
    assert (readable.label, unreadable.status) == (0, "unreadable")
    assert reason in unreadable.reason
    assert reason in model.map([create_image()])[0].fault
    for method in model.predict, model.transform:
        with pytest.raises(dtex.InputError, match=f"'array 1'.*{reason}"):
            method([IMAGES[0], create_image()])
    with pytest.warns(UserWarning, match=f"'array 12'.*{reason}") as caught:
        create_classifier().fit([*IMAGES, create_image()], [*LABELS, 0])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "images",
    [
        pytest.param(GREY_IMAGES.reshape(12, -1), id="grey"),
        pytest.param(np.stack(IMAGES).reshape(12, -1), id="rgb"),
        pytest.param(GREY_IMAGES[:1].reshape(1, -1), id="one-row"),
        pytest.param(np.tile(GREY_IMAGES.reshape(12, -1), (40, 1)), id="many-rows"),
    ],
)
def test_flattened_images_are_rejected(model, images):
    with pytest.raises(dtex.InputError, match=f"{len(images)} flattened images"):
        model.predict(images)
    with pytest.raises(dtex.InputError, match=f"{len(images)} flattened images"):
        create_classifier().fit(images, np.arange(len(images)) % 2)


def test_channels_first_images_are_rejected(model):
    images = np.stack(IMAGES).transpose(0, 3, 1, 2)
    for image in images[::4]:
        with pytest.raises(dtex.InputError, match=r"channels-first.*np\.moveaxis"):
            model.predict(image)
    with pytest.raises(dtex.InputError, match=r"shape \(3, 48, 48\) is not an image"):
        model.predict(images)
    with pytest.raises(dtex.InputError, match=r"shape \(3, 48, 48\) is not an image"):
        create_classifier().fit(images, LABELS)


@pytest.mark.parametrize("indices", [[0], [0, 4], [0, 4, 8], [0, 1, 2], [0, 1, 2, 3], range(12)], ids=str)
def test_grey_stack_matches_list(model, indices):
    images = GREY_IMAGES[list(indices)]
    np.testing.assert_array_equal(model.predict_proba(images), model.predict_proba(list(images)))


def test_elongated_image_is_accepted_in_list(model):
    assert model.predict([np.tile(IMAGES[0], (1, 10, 1))]).tolist() == [0]


@pytest.mark.parametrize(
    "convert_paths",
    [
        pytest.param(lambda paths: pd.Series(paths, index=range(len(paths), 0, -1)), id="series"),
        pytest.param(lambda paths: pd.Series(map(str, paths), dtype="string"), id="string-series"),
        pytest.param(lambda paths: pd.DataFrame({"file": paths}), id="one-column"),
        pytest.param(lambda paths: pd.DataFrame({"note": "a", " Path": paths}), id="path-column"),
        pytest.param(lambda paths: np.array([[str(path)] for path in paths]), id="array-column"),
        pytest.param(iter, id="iterator"),
    ],
)
def test_path_container_preserves_order(model, image_paths, convert_paths):
    predictions = model.classify(convert_paths(image_paths[::-4]))
    assert [row.path for row in predictions] == [str(path) for path in image_paths[::-4]]
    assert [row.label for row in predictions] == [6, 3, 0]


def test_series_of_arrays_is_matched_with_labels_by_position():
    fitted = create_classifier().fit(pd.Series(IMAGES), pd.Series(LABELS, index=range(11, -1, -1)))
    np.testing.assert_array_equal(fitted.predict(IMAGES), LABELS)


def test_table_supplies_labels_groups_and_boxes(image_paths):
    table = pd.DataFrame({"path": image_paths, "label": LABELS, "group": np.arange(12) // 2})
    fitted = create_classifier().fit(table)
    assert fitted.classes_.tolist() == [0, 3, 6]
    assert list_groups(fitted) == [f"group {index}" for index in range(6)]
    boxes = pd.DataFrame({"x": [8, None], "y": [4, None], "width": [40, None], "height": [32, None]})
    assert [row.box for row in fitted.classify(table[:2].join(boxes))] == [(8, 4, 40, 32), None]


def test_table_with_repeated_column_is_rejected_only_if_ambiguous(model, image_paths):
    rows = [[image_paths[0], "a", "b"]]
    assert model.predict(pd.DataFrame(rows, columns=["path", "note", "note"])).tolist() == [0]
    with pytest.raises(dtex.InputError, match="more than one column named label"):
        model.predict(pd.DataFrame(rows, columns=["path", "label", "Label"]))


def test_table_without_path_column_is_rejected(model):
    with pytest.raises(dtex.InputError, match="column named path") as caught:
        model.predict(pd.DataFrame(np.zeros((3, IMAGE_SIZE**2))))
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize("source_fixture", ["image_directory", "image_paths"])
def test_patterns_select_label_and_group_images(source_fixture, request):
    source = request.getfixturevalue(source_fixture)
    fitted = create_classifier().fit(
        source, label_pattern=r"c(\d)_\d\.png", group_pattern=r"c\d_\d(?=\.png)", exclude=r"c6_\d\.png|_[23]\.png"
    )
    assert fitted.classes_.tolist() == ["0", "3"]
    assert list_groups(fitted) == ["group c0_0", "group c0_1", "group c3_0", "group c3_1"]
    fitted.add(source, label_pattern=r"c(\d)_\d\.png", exclude=r"c[03]_\d\.png")
    assert fitted.classes_.tolist() == ["0", "3", "6"]
    assert [row.label for row in fitted.classify(source, exclude=r"_[123]\.png")] == ["0", "3", "6"]
    assert len(fitted.map(source, exclude=r"c[03]_\d\.png|_[123]\.png")) == 1
    assert len(fitted.audit(source, label_pattern=r"c(\d)_\d\.png", exclude=r"_3\.png")) == 9


def test_exclude_drops_labels_with_their_images(image_paths):
    labels = [None] * 4 + LABELS[4:].tolist()
    fitted = create_classifier().fit(image_paths, labels, exclude=r"c0_\d\.png")
    assert fitted.predict(image_paths[4:]).tolist() == labels[4:]


def test_excluding_every_image_raises_input_error(model, image_paths):
    with pytest.raises(dtex.InputError, match="not excluded"):
        model.classify(image_paths, exclude="png")


def test_fit_transform_reads_list_in_given_encoding(image_paths, tmp_path):
    lines = ["path,label", *(f"{path},é{label}" for path, label in zip(image_paths, LABELS, strict=True))]
    (tmp_path / "list.csv").write_text("\n".join(lines), encoding="cp850")
    classifier = create_classifier()
    vectors = classifier.fit_transform(tmp_path / "list.csv", encoding="cp850")
    assert classifier.classes_.tolist() == ["é0", "é3", "é6"]
    np.testing.assert_array_equal(vectors, classifier.transform(image_paths))
