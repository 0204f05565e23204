"""Training on good images, detecting and evaluating, from the command line and from Python."""

import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from support.command_line import read_error_line, read_results, read_table
from support.defects import SIZE, add_spot, generate_surface, tint_surface

import dtex
from dtex.classifiers.anomaly.detector import Detector
from dtex.cli import main
from dtex.tasks.anomaly import detection

SETTINGS = {"components": 3}
RECIPE = ["--preset", "anomaly", "--set", "components=3"]
SPOTS = [(30, 60), (70, 25), (48, 48)]


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """Return a directory with a collection in MVTec AD's layout, and a `model` of it."""
    directory = tmp_path_factory.mktemp("anomalies")
    for index in range(6):
        save_image(directory / f"data/train/good/{index}.png", generate_surface(index))
    for index, (x, y) in enumerate(SPOTS):
        image, mask = add_spot(generate_surface(20 + index), x, y)
        save_image(directory / f"data/test/good/{index}.png", generate_surface(10 + index))
        save_image(directory / f"data/test/spot/{index}.png", image)
        save_image(directory / f"data/ground_truth/spot/{index}_mask.png", np.uint8(255 * mask))
    assert main(["train", str(directory / "data/train/good"), str(directory / "model"), *RECIPE]) == 0
    return directory


@pytest.fixture
def _enter_copy(template_directory, tmp_path, monkeypatch):
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def detector(template_directory):
    return dtex.AnomalyDetector.load(template_directory / "model")


@pytest.mark.usefixtures("_enter_copy")
def test_detect_writes_tables_overlays_and_score_maps():
    Path("data/test/spot/3.png").write_bytes(b"not an image")
    assert main(["detect", "model", "data/test", "-o", "out", "--score-maps"]) == 3
    assert Path("out/images.csv").read_text().startswith("path,score,status,defect_count,reason")
    assert Path("out/defects.csv").read_text().startswith("path,x,y,width,height,area,score")
    images = read_table("out/images.csv")
    assert [row["status"] for row in images] == ["ok"] * 3 + ["defective"] * 3 + ["unreadable"]
    assert [row["defect_count"] for row in images] == [*"000111", ""]
    for index, (row, defect, (x, y)) in enumerate(zip(images[3:6], read_table("out/defects.csv"), SPOTS, strict=True)):
        assert (defect["path"], defect["score"]) == (row["path"], row["score"])
        assert int(defect["x"]) + int(defect["width"]) / 2 == pytest.approx(x, abs=6)
        assert int(defect["y"]) + int(defect["height"]) / 2 == pytest.approx(y, abs=6)
        assert 12 <= int(defect["width"]) <= 32
        scores = tifffile.imread(f"out/spot-{index}.score.tif")
        assert (scores.shape, scores.dtype) == ((SIZE, SIZE), np.float32)
        assert np.unravel_index(scores.argmax(), scores.shape) == pytest.approx((y, x), abs=8)
        with Image.open(f"out/spot-{index}.overlay.png") as overlay:
            red, green, _ = overlay.convert("RGB").getpixel((x, y))
        assert red > green + 40


@pytest.mark.usefixtures("_enter_copy")
def test_another_threshold_scores_nothing_again_and_replaces_outputs(monkeypatch):
    arguments = ["detect", "model", "data/test", "-o", "out"]
    assert main([*arguments, "--score-maps"]) == 0
    scores = [row["score"] for row in read_table("out/images.csv")]
    monkeypatch.delattr(Detector, "compute_scores")
    for options, expected_status in [("--threshold=99", "ok"), ("--false-reject-rate=0.999999", "defective")]:
        assert main([*arguments, options]) == 0
        rows = read_table("out/images.csv")
        assert [(row["score"], row["status"]) for row in rows] == [(score, expected_status) for score in scores]
    assert not list(Path("out").glob("*.tif"))


@pytest.mark.usefixtures("_enter_copy")
@pytest.mark.parametrize("name", ["images.csv", "defects.csv", "good-0.overlay.png", "good-0.score.tif"])
def test_detect_keeps_a_file_that_it_did_not_write(name, capsys):
    Path("out").mkdir()
    Path("out", name).write_text("notes")
    assert main(["detect", "model", "data/test", "-o", "out", "--score-maps"]) == 2
    assert name in read_error_line(capsys)
    assert [path.read_text() for path in Path("out").iterdir()] == ["notes"]


@pytest.mark.usefixtures("_enter_copy")
def test_evaluation_job_agrees_with_detect(detector, capsys):
    save_image(Path("data/test/<b>faint/0.png"), generate_surface(30))
    Path("job.toml").write_text('command="evaluate"\nimages="data"\noutput="out"\npreset="anomaly"\nset.components=3')
    assert main(["run", "job.toml"]) == 0
    results = read_results()
    scores = detector.decision_function([image["path"] for image in results["images"]])
    is_defective = np.array([image["label"] != "good" for image in results["images"]])
    assert results["auroc"] == pytest.approx(roc_auc_score(is_defective, scores))
    assert results["auroc_by_label"]["spot"] == 1
    assert results["aupro"] > 0.9
    assert "have no mask (1)" in results["notes"][0]
    assert "<b>faint" not in Path("out/report.html").read_text()

    [option] = re.findall(r"`dtex detect (--threshold \S+)`", capsys.readouterr().out)
    assert main(["detect", "model", "data/test", "-o", "detections", *option.split()]) == 0
    is_rejected = np.array([row["status"] == "defective" for row in read_table("detections/images.csv")])
    assert np.sum(is_rejected & ~is_defective) == results["recommended"]["false_reject_count"]
    assert np.sum(~is_rejected & is_defective) == results["recommended"]["miss_count"]


def test_python_evaluates_arrays_after_training_on_one_image():
    image, mask = add_spot(generate_surface(2), 40, 40)
    result = dtex.AnomalyDetector(settings=SETTINGS).evaluate(
        [generate_surface(0)], test=[generate_surface(1), image], test_labels=[0, 1], test_annotations=[None, mask]
    )
    assert (result.auroc, result.results["default"]["miss_count"]) == (1, 0)
    assert result.results["default"]["false_reject_count"] == 0
    assert result.aupro > 0.9


def test_estimator_survives_cloning_and_pickling(detector):
    images = [generate_surface(40), add_spot(generate_surface(41), 40, 40)[0]]
    refitted = clone(detector).fit([generate_surface(index) for index in range(6)])
    restored = pickle.loads(pickle.dumps(refitted))
    np.testing.assert_array_equal(restored.decision_function(images), detector.decision_function(images))
    assert restored.predict(images).tolist() == [False, True]
    with pytest.raises(dtex.InputError, match="too small"):
        restored.predict([np.zeros((4, 4))])


def test_blank_images_and_other_surfaces_are_defective(detector):
    images = [np.full((SIZE, SIZE), value, np.uint8) for value in (0, 128, 255)]
    images += [generate_surface(50) // 40, generate_surface(50).T]
    for result in detector.detect(images):
        assert result.status == "defective"
        assert "as a whole" in result.reason
        assert (0, 0, SIZE, SIZE) in [defect[:4] for defect in result.defects]


def test_slight_defocus_and_dimming_pass_the_surface_check(detector):
    images = [0.9 * gaussian_filter(generate_surface(seed) / 255, 0.7) for seed in range(51, 55)]
    assert [result.reason for result in detector.detect(images)] == [None] * 4


def test_large_good_image_is_ok_and_a_spot_in_it_is_found(detector):
    image = generate_surface(60, (640, 640))
    good, defective = detector.detect([image, add_spot(image, 500, 100)[0]])
    assert (good.status, len(defective.defects)) == ("ok", 1)


def test_transparent_pixels_are_no_defect(detector):
    image = np.float32(generate_surface(70) / 255)
    image[:32, :48] = np.nan
    partial, empty = detector.detect([image, np.full_like(image, np.nan)])
    assert (partial.status, empty.status) == ("ok", "unreadable")
    np.testing.assert_array_equal(np.isnan(partial.score_map), np.isnan(image))


def test_grey_and_colour_images_mix(detector):
    images = [tint_surface(generate_surface(index)) for index in range(5)]
    colour_detector = dtex.AnomalyDetector(settings=SETTINGS).fit([*images[:4], generate_surface(5)])
    stained = images[4].copy()
    stained[40:56, 40:56] = stained[40:56, 40:56] * [0.85, 1.05, 1.2]  # of the same luma
    assert colour_detector.predict([images[4], generate_surface(6), stained]).tolist() == [False, False, True]
    assert not detector.predict([stained]).any()


def test_blocks_give_the_result_of_the_entire_image(detector, tmp_path, monkeypatch):
    image, _ = add_spot(generate_surface(80, (1001, 963)), 480, 496)  # where four blocks meet
    tifffile.imwrite(tmp_path / "large.tif", image, tile=(128, 128))
    [expected] = detector.detect(tmp_path / "large.tif")
    monkeypatch.setattr(detection, "BLOCK_LAYOUT", detection.BLOCK_LAYOUT._replace(max_step_count=31))
    monkeypatch.setattr(detection, "_MAX_TASK_PIXELS", 0)
    monkeypatch.setattr("dtex.reporting.detection_outputs._MAX_PLAIN_TIFF_PIXELS", 0)
    [result] = detector.detect(tmp_path / "large.tif", tmp_path / "out", score_maps=True)
    np.testing.assert_allclose(tifffile.imread(tmp_path / "out/large.score.tif"), expected.score_map, atol=1e-3)
    assert result.defects[0].x < 480 < result.defects[0].x + result.defects[0].width
    np.testing.assert_allclose(result.defects, expected.defects, atol=1e-3)


def test_training_divides_a_large_image(monkeypatch):
    monkeypatch.setattr("dtex.tasks.anomaly.training.BLOCK_LAYOUT", detection.BLOCK_LAYOUT._replace(max_step_count=6))
    monkeypatch.setattr(detection, "_MAX_TASK_PIXELS", SIZE**2)
    image = np.float32(generate_surface(90, (2 * SIZE, 2 * SIZE)) / 255)
    image[:SIZE, :SIZE] = np.nan
    fitted = dtex.AnomalyDetector(settings=SETTINGS).fit([image])
    assert fitted.model_.manifest.held_out_count == 3
    assert fitted.predict([generate_surface(91), add_spot(generate_surface(91), 40, 40)[0]]).tolist() == [False, True]


@pytest.mark.usefixtures("_enter_copy")
def test_other_commands_describe_or_refuse_the_model(capsys):
    assert main(["info", "model"]) == 0
    assert "1.29, which rejects about 5% of good images" in capsys.readouterr().out
    for arguments in (["classify", "model", "data/test"], ["map", "model", "data/test", "-o", "out"]):
        assert main(arguments) == 2
        assert "`dtex detect`" in read_error_line(capsys)
