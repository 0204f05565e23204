"""Training and using models that have a backbone view."""

import hashlib
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from support.backbones import IGNORE_IMPORT_WARNING, generate_image, save_network
from support.command_line import read_table

from dtex import TextureClassifier
from dtex.cli import main
from dtex.datasets.synthetic import generate_texture
from dtex.features.backbone.extractor import BackboneExtractor
from dtex.model.lru_cache import PROCESS_CACHE
from dtex.model.reader import Model
lazy from dtex.features.backbone import network

pytestmark = IGNORE_IMPORT_WARNING


def build_recipe_arguments(backbone_directory):
    return ["--preset", "pretrained", "--set", "views=backbone", "--set", f"backbone={backbone_directory}"]


def clear_process_caches():
    PROCESS_CACHE.clear_entries()
    network._load_cached_backbone.cache_clear()


def test_train_prints_nothing_at_interpreter_exit(backbone_directory, image_directory, tmp_path):
    arguments = ["train", image_directory, tmp_path / "model", *build_recipe_arguments(backbone_directory)]
    output = subprocess.check_output([sys.executable, "-m", "dtex", *arguments], stderr=subprocess.STDOUT, text=True)
    assert output.splitlines()[-1].endswith("holds 9 images in 3 classes.")


def test_fit_is_silent_and_relative_backbone_survives_directory_change(
    backbone_directory, image_directory, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    capfd.readouterr()
    settings = {"views": "backbone,tone", "backbone": backbone_directory.name}
    classifier = TextureClassifier("pretrained", settings=settings).fit(image_directory)
    assert capfd.readouterr() == ("", "")
    assert classifier.weights_["backbone"] > 0
    classifier.save("model")

    monkeypatch.chdir(image_directory)
    new_images = [generate_texture(3, sample_index, height=48, width=48) for sample_index in range(2)]
    loaded = TextureClassifier.load(tmp_path / "model").add(new_images, ["new", "new"])
    paths = sorted(Path(image_directory).glob("*/0.png"))
    assert loaded.predict([*paths, new_images[0]]).tolist() == [*(path.parent.name for path in paths), "new"]


def test_model_records_weights_digest_and_rejects_other_weights(backbone_directory, image_directory, tmp_path, capsys):
    model_directory = str(tmp_path / "model")
    assert main(["train", image_directory, model_directory, *build_recipe_arguments(backbone_directory)]) == 0
    model = Model.open(model_directory)
    recorded_digest = model.read(model.manifest.views["backbone"].learned)["digest"].tobytes()
    assert recorded_digest == hashlib.sha256((backbone_directory / "model.safetensors").read_bytes()).digest()

    clear_process_caches()
    save_network(backbone_directory, seed=1)
    capsys.readouterr()
    assert main(["classify", model_directory, image_directory]) == 2
    assert "other weights" in capsys.readouterr().err
    shutil.rmtree(backbone_directory)
    assert main(["classify", model_directory, image_directory]) == 2
    assert "does not exist" in capsys.readouterr().err


def test_model_fetches_recorded_revision_after_upstream_change(hub, image_directory, tmp_path):
    hub.publish_revision("a" * 40, seed=0)
    settings = {"views": "backbone", "backbone": hub.name}
    classifier = TextureClassifier("pretrained", settings=settings).fit(image_directory)
    expected = classifier.predict_proba([generate_image()])
    classifier.save(tmp_path / "model")

    hub.publish_revision("b" * 40, seed=1)
    hub.downloads.clear()
    clear_process_caches()
    loaded = TextureClassifier.load(tmp_path / "model", store=tmp_path / "empty-cache")
    np.testing.assert_array_equal(loaded.predict_proba([generate_image()]), expected)
    assert hub.downloads == ["a" * 40]


def test_explain_and_map_support_backbone_view(backbone_directory, image_directory, tmp_path):
    model_directory = str(tmp_path / "model")
    image_path = next(Path(image_directory).glob("*/0.png"))
    assert main(["train", image_directory, model_directory, *build_recipe_arguments(backbone_directory)]) == 0
    assert main(["explain", model_directory, str(image_path), "-o", str(tmp_path / "explanation.png")]) == 0
    assert (tmp_path / "explanation.png").read_bytes().startswith(b"\x89PNG")
    cv2.imwrite(tmp_path / "mosaic.png", np.tile(cv2.imread(image_path), (2, 3, 1)))
    assert main(["map", model_directory, str(tmp_path / "mosaic.png"), "-o", str(tmp_path / "map")]) == 0
    assert cv2.imread(tmp_path / "map" / "mosaic.labels.png").shape[:2] == (96, 144)


def test_transparent_image_is_unreadable(backbone_directory, image_directory):
    settings = {"views": "backbone", "backbone": backbone_directory}
    classifier = TextureClassifier("pretrained", settings=settings).fit(image_directory)
    image = np.full((48, 48), np.nan, np.float32)
    image[:2, :2] = [[0.2, 0.4], [0.6, 0.8]]  # less than a patch
    [prediction] = classifier.classify([image])
    assert prediction.status == "unreadable"
    assert "opaque" in prediction.reason


def test_trials_extract_each_image_once(backbone_directory, image_directory, tmp_path, monkeypatch):
    image_shapes = []
    compute_stack_codes = BackboneExtractor.compute_stack_codes

    def record_extraction(extractor, stack, plan):
        image_shapes.extend([stack.images.shape[1:3]] * len(stack))
        return compute_stack_codes(extractor, stack, plan)

    monkeypatch.setattr(BackboneExtractor, "compute_stack_codes", record_extraction)
    monkeypatch.chdir(tmp_path)
    options = ["--train-per-class", "1", "--trials", "3", "--workers", "1", "--store", "cache", "-o", "out"]
    assert main(["evaluate", image_directory, *options, *build_recipe_arguments(backbone_directory)]) == 0
    # With one image for each class, a trial calibrates on the four quadrants of each training image.
    split_rows = [*read_table(path) for path in Path("out").glob("*/split.csv")]
    training_paths = {row["path"] for row in split_rows if row["side"] == "train"}
    assert Counter(image_shapes) == {(48, 48): 9, (24, 24): 4 * len(training_paths)}
