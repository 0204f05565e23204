"""Evaluating a pixel classifier from the command line, a job file and Python."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import jaccard_score
from support.annotations import save_image
from support.command_line import read_error_line, read_results

import dtex
from dtex.cli import main

SETTINGS = {"context": 4, "smoothing": 0, "oriented": False}
TRAINING = ["train", "--annotations", "strokes", "--workers", "1", *(f"--set={k}={v}" for k, v in SETTINGS.items())]
TEST = ["--test", "test", "--test-annotations", "truth"]


def create_scene(seed):
    """Return an image of faint and strong noise, its ground truth, and a stroke in each part."""
    truth = np.ones((64, 96), np.uint8)
    truth[:, 40 + 2 * seed :] = 2
    noise = np.random.default_rng(seed).normal(size=truth.shape)
    strokes = np.zeros_like(truth)
    strokes[10:54, [20, 76]] = (1, 2)
    return (128 + noise * np.where(truth == 1, 6, 40)).clip(0, 255).astype(np.uint8), truth, strokes


@pytest.fixture(autouse=True)
def _create_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(2):
        image, _, strokes = create_scene(seed)
        save_image(f"train/{seed}.png", image)
        save_image(f"strokes/{seed}.png", strokes)
        image, truth, _ = create_scene(seed + 2)
        save_image(f"test/{seed}.png", image)
        save_image(f"truth/{seed}.png", truth)


def test_fixed_split_agrees_with_the_trained_model_and_reports_the_worst_image_first(capsys):
    _, truth, _ = create_scene(3)
    truth[:20] = 3
    save_image("truth/1.png", truth)
    Path("test/2.png").write_bytes(b"damaged")
    shutil.copy("truth/1.png", "truth/2.png")
    assert main(["evaluate", *TRAINING, *TEST, "--classes", "3=<pore>", "-o", "out"]) == 3

    images = [create_scene(seed)[0] for seed in (2, 3)]
    truths = [create_scene(2)[1], truth]
    model = dtex.TextureSegmenter(settings=SETTINGS, workers=1).fit("train", "strokes")
    predictions = [prediction.filled(0) for prediction in model.predict(images)]
    ious = jaccard_score(np.ravel(truths), np.ravel(predictions), labels=[1, 2, 3], average=None)
    results = read_results()
    assert results["iou"] == pytest.approx(dict(zip(["1", "2", "<pore>"], ious, strict=True)))
    assert model.score(images, truths) == pytest.approx(results["mean_iou"])
    assert results["images"][0]["mean_iou"] > 0.8
    assert [entry["path"] for entry in results["unreadable"]] == ["test/2.png"]
    output, errors = capsys.readouterr()
    assert f"Mean IoU {ious.mean():.1%} on 2 test images." in output
    assert "No training image has '<pore>'" in errors
    report = Path("out/report.html").read_text()
    assert report.index("Ground truth of test/1.png") < report.index("Ground truth of test/0.png")
    assert "<pore>" not in report


def test_sweep_in_job_file_replaces_its_earlier_results():
    shutil.copy("train/0.png", "test/0.png")
    Path("job.toml").write_text(
        'command = "evaluate"\nimages = "train"\nannotations = "strokes"\ntest = "test"\ntest-annotations = "truth"\n'
        'output = "out"\nworkers = 1\n[classes]\n1 = "smooth"\n2 = "rough"\n'
        "[set]\nsmoothing = 0\noriented = false\n[sweep]\ncontext = [2]\n"
    )
    assert main(["run", "job.toml"]) == 0
    Path("job.toml").write_text(Path("job.toml").read_text().replace("[2]", "[4]"))
    assert main(["run", "job.toml"]) == 0
    assert [path.name for path in Path("out").iterdir()] == ["context-4"]
    results = read_results("out/context-4")
    assert results["classes"] == ["rough", "smooth"]
    assert "'test/0.png', are also training images" in results["notes"][0].replace(f"{Path.cwd()}/", "")


def test_folds_keep_copies_together_and_drop_classes_that_they_lack():
    images, truths, strokes = zip(*map(create_scene, (0, 1, 0)), strict=True)
    strokes[1][2, 2:8] = 3
    segmenter = dtex.TextureSegmenter(settings=SETTINGS, workers=1)
    result = segmenter.evaluate(images, strokes, test_annotations=truths, output="out")
    assert sorted((trial["train"], trial["test"]) for trial in result.results["trials"]) == [(1, 2), (2, 1)]
    assert sum(result.results["true_pixels"].values()) == np.size(truths)
    assert result.results["notes"] == ["No training image has '3' in some folds. Those pixels count as errors."]
    assert result.mean_iou == read_results()["mean_iou"] > 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*TRAINING, "--test", "test"], "needs its ground truth"),
        ([*TRAINING, *TEST, "--trials", "3"], "A test set is one split"),
        ([*TRAINING, "--trials", "1"], "trials must be greater than or equal to 2"),
        ([*TRAINING, "--train-per-class", "3"], "leave them out with --annotations"),
        ([*TRAINING, "--group-pattern", "png"], "There is one annotated image or group"),
        ([*TRAINING, "--test", "test/0.png", "--test-annotations", "small.png"], "'small.png' is 8×8 pixels"),
        ([*TRAINING, "--test", "test/0.png", "--test-annotations", "white.png"], "has the classes '255', but"),
        (["train", *TEST], "needs --annotations"),
        (["train", "--background", "matrix"], "add --annotations"),
    ],
)
def test_invalid_arguments_are_refused_before_training(arguments, message, capsys):
    save_image("small.png", np.ones((8, 8), np.uint8))
    save_image("white.png", np.full((64, 96), 255, np.uint8))
    assert main(["evaluate", *arguments, "-o", "out"]) == 2
    assert message in read_error_line(capsys)
    assert not Path("out/results.json").exists()
