"""Training on annotations and mapping with the result, in Python, on the command line and from job files."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.metrics import jaccard_score
from support.command_line import read_error_line, read_table
from support.pixel_scenes import FIXED_SETTINGS, draw_strokes, generate_cracked_surface, generate_scene

from dtex import InputError, TextureClassifier, TextureSegmenter
from dtex.cli import main
from dtex.tasks.segmentation.pixels import features, training
from dtex.tasks.segmentation.voting import BLANK, FIRST_CLASS, TRANSPARENT, UNFAMILIAR

FIXED_OPTIONS = [f"--set={key}={value}" for key, value in FIXED_SETTINGS.items()]


@pytest.fixture(autouse=True, scope="module")
def _shorten_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_MIN_STEP_COUNT", 300)
        yield


@pytest.fixture(scope="module")
def segmenter():
    """Return a model whose settings were chosen on the strokes of one image."""
    image, mask = generate_scene(0)
    return TextureSegmenter(settings={"oriented": True}, seed=0, workers=1).fit([image], [draw_strokes(mask)])


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image, mask = generate_scene(0)
    for name, pixels in {"images": image, "strokes": draw_strokes(mask)}.items():
        Path(name).mkdir()
        Image.fromarray(pixels).save(f"{name}/scene.png")


def measure_iou(labels, mask):
    return jaccard_score(mask.ravel(), labels.filled(0).ravel(), labels=[1, 2], average="macro")


def test_strokes_label_another_image(segmenter):
    image, mask = generate_scene(1)
    [labels] = segmenter.predict([image])
    assert measure_iou(labels, mask) > 0.93
    assert segmenter.classes_.tolist() == [1, 2]
    assert segmenter.model_.manifest.validation.unit == "strokes"
    assert segmenter.model_.manifest.smoothing >= 6


def test_lines_one_pixel_wide_are_chosen_no_smoothing_and_survive():
    images, masks = zip(*map(generate_cracked_surface, range(4)), strict=True)
    segmenter = TextureSegmenter(settings={"context": 4, "oriented": False}, workers=1).fit(images[:3], masks[:3])
    manifest = segmenter.model_.manifest
    assert (manifest.validation.unit, manifest.smoothing) == ("images", 0)
    assert measure_iou(segmenter.predict(images[3:])[0], masks[3]) > 0.95


def test_class_with_one_stroke_is_learned():
    image, mask = generate_scene(0)
    strokes = draw_strokes(mask)
    strokes[30:, :64] = 0
    segmenter = TextureSegmenter(settings={"context": 4, "oriented": True}, workers=1).fit([image], [strokes])
    assert measure_iou(segmenter.predict([image])[0], mask) > 0.9


def test_smoothing_does_not_erase_a_thin_class_that_has_one_stroke():
    image, mask = generate_cracked_surface(0)
    strokes = np.zeros_like(mask)
    strokes[::12, 10:40] = mask[::12, 10:40] == 1
    first_line = (mask == 2) & (np.cumsum(mask == 2, axis=0) == 1)
    strokes[first_line] = 2
    segmenter = TextureSegmenter(settings={"context": 2, "oriented": False}, workers=1).fit([image], [strokes])
    assert segmenter.model_.manifest.validation is None
    assert np.mean(segmenter.predict([image])[0][mask == 2] == 2) > 0.95


def test_unfamiliar_blank_and_transparent_areas_get_no_class(segmenter):
    pixels = np.dstack([generate_scene(1, 96, 400)[0], np.full((96, 400), 255, np.uint8)])
    pixels[:, 100:200, :3] = np.random.default_rng(0).integers(256, size=(96, 100, 3))
    pixels[:, 200:300, :3] = 128
    pixels[:, 360:, 3] = 0
    [area_map] = segmenter.map([pixels])
    assert area_map.values[48, [20, 150, 250, 380]].tolist() == [FIRST_CLASS, UNFAMILIAR, BLANK, TRANSPARENT]
    assert UNFAMILIAR not in segmenter.map([pixels], unfamiliar=0)[0].values


def test_labelled_flat_area_keeps_its_class():
    image, mask = generate_scene(0, width=160)
    image[mask == 2] = 255
    segmenter = TextureSegmenter(settings=FIXED_SETTINGS, workers=1).fit([image], [draw_strokes(mask)])
    assert segmenter.predict([image])[0][:, 100:].tolist() == np.full((96, 60), 2).tolist()


@pytest.mark.parametrize(("context", "smoothing"), [(2, 0), (8, 12), (32, 2)])
def test_map_does_not_depend_on_the_blocks(context, smoothing, monkeypatch, tmp_path):
    image, mask = generate_scene(0)
    settings = {"context": context, "smoothing": smoothing, "oriented": True}
    segmenter = TextureSegmenter(settings=settings, workers=1).fit([image], [draw_strokes(mask)])
    large_image = generate_scene(1, 75, 1101)[0]
    large_image[:, 500:600] = 90
    monkeypatch.setattr(features, "_MAX_BLOCK_SIZE", 10_000)
    [expected] = segmenter.map([large_image])
    monkeypatch.setattr(features, "_MAX_BLOCK_SIZE", 0)
    [actual] = segmenter.set_params(store=tmp_path, workers=2).map([large_image])
    assert len(list(tmp_path.glob("dtex-rows/*"))) > 3
    np.testing.assert_array_equal(actual.values, expected.values)


def test_training_reads_labels_from_several_blocks(monkeypatch):
    monkeypatch.setattr(features, "_MAX_BLOCK_SIZE", 0)
    image, mask = generate_scene(0, 48, 800)
    sparse_mask = np.where(np.arange(800) % 512 < 256, mask, 0)
    segmenter = TextureSegmenter(settings=FIXED_SETTINGS, workers=1).fit([image], [sparse_mask])
    assert list(segmenter.model_.manifest.classes.values()) == np.bincount(sparse_mask.ravel())[1:].tolist()
    assert measure_iou(segmenter.predict([image])[0], mask) > 0.93


def test_model_survives_pickling_saving_and_cloning(segmenter, tmp_path):
    images = [generate_scene(2)[0]]
    segmenter.save(tmp_path / "model")
    loaded = TextureSegmenter.load(tmp_path / "model", workers=1)
    for restored in (loaded, pickle.loads(pickle.dumps(segmenter))):
        np.testing.assert_array_equal(restored.predict(images)[0], segmenter.predict(images)[0])
        assert clone(restored).get_params() == segmenter.get_params()
    with pytest.raises(InputError, match=r"is a pixel classifier, not an image classifier.*TextureSegmenter"):
        TextureClassifier.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("arguments", "masks", "message"),
    [
        ({"preset": "klein"}, None, "preset must be one of"),
        ({"settings": {"context": 7}}, None, "context cannot be 7"),
        ({"settings": {"atoms": 7}}, None, "no setting 'atoms'"),
        ({}, [], r"a mask for each of 1 images; got len\(y\)=0"),
        ({}, [np.eye(50, dtype=int) + 1], "is 50×50 pixels, but its image is 128×96"),
    ],
)
def test_invalid_arguments_are_named(arguments, masks, message):
    image, mask = generate_scene(0)
    with pytest.raises(InputError, match=message):
        TextureSegmenter(**arguments).fit([image], [mask] if masks is None else masks)


def test_class_that_is_labelled_only_on_transparent_pixels_is_named():
    image, mask = generate_scene(0)
    with pytest.raises(InputError, match="The class '2' has no labelled pixel"):
        TextureSegmenter().fit([np.dstack([image, np.uint8(255) * (mask == 1)])], [mask])


@pytest.mark.usefixtures("project")
def test_commands_job_files_and_python_give_one_map(capsys):
    options = ["--annotations", "strokes", "--classes", "1=oak,2==pine", *FIXED_OPTIONS]
    assert main(["train", "images", "model", *options]) == 0
    assert main(["map", "model", "images", "-o", "maps"]) == 0
    assert [row["label"].lstrip("'") for row in read_table("maps/objects.csv")] in (["oak", "=pine"], ["=pine", "oak"])
    assert len(json.loads(Path("maps/scene.geojson").read_text())["features"]) == 2
    assert main(["info", "model"]) == 0
    assert "context=8, smoothing=6" in capsys.readouterr().out

    Path("job.toml").write_text(
        'command = "train"\nimages = "images"\nmodel = "job-model"\nannotations = "strokes"\n'
        'classes = "1=oak,2==pine"\n'
        "[set]\ncontext = 8\nsmoothing = 6\noriented = true\n"
    )
    assert main(["run", "job.toml"]) == 0
    fitted = TextureSegmenter(settings=FIXED_SETTINGS).fit("images", "strokes", classes={1: "oak", 2: "=pine"})
    for segmenter in (fitted, TextureSegmenter.load("job-model")):
        np.testing.assert_array_equal(segmenter.map("images")[0].values, Image.open("maps/scene.labels.png"))

    capsys.readouterr()
    assert main(["map", "model", "images", "-o", "maps", "--window", "20"]) == 2
    assert "has no windows" in read_error_line(capsys)
    assert main(["classify", "model", "images"]) == 2
    assert "use it with `dtex map`" in read_error_line(capsys)


@pytest.mark.usefixtures("project")
def test_training_without_a_readable_image_names_the_cause(capsys):
    Path("images/scene.png").write_bytes(b"")
    assert main(["train", "images", "model", "--annotations", "strokes"]) == 2
    assert "'images/scene.png' is unreadable" in read_error_line(capsys)
    assert not Path("model").exists()


@pytest.mark.usefixtures("project")
def test_unreadable_images_are_reported_and_the_rest_are_used(capsys):
    Path("images/cut.png").write_bytes(Path("images/scene.png").read_bytes()[:200])
    Path("strokes/cut.png").write_bytes(Path("strokes/scene.png").read_bytes())
    assert main(["train", "images", "model", "--annotations", "strokes", *FIXED_OPTIONS]) == 3
    assert "Unreadable: 'images/cut.png'" in capsys.readouterr().err
    assert main(["map", "model", "images", "-o", "maps"]) == 3
    assert [row["status"] for row in read_table("maps/areas.csv")] == ["unreadable", "ok", "ok"]
