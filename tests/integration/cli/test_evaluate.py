import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from sklearn.metrics import confusion_matrix
from support.command_line import CLASS_NAMES, FAST_RECIPE, SMALL_RECIPE, read_results, read_table

from dtex.cli import main
from dtex.datasets.synthetic import write_collection

TILED_TRIAL = ["--tiles", "2x2", "--train-per-class", "2", "--trials", "1"]


def test_metrics_match_saved_predictions():
    write_collection(Path("hard"), classes=4, samples=range(6), height=24, width=24, variation=4)
    protocol = ["--train-per-class", "1,3", "--trials", "2"]
    assert main(["evaluate", "hard", *protocol, "-o", "out", "--preset", "klein"]) == 0
    runs = read_results()["runs"]
    assert [run["train_per_class"] for run in runs] == [1, 3]
    for run in runs:
        tables = [read_table(f"out/{trial['predictions']}") for trial in run["trials"]]
        accuracies = [np.mean([row["label"] == row["truth"] for row in rows]) for rows in tables]
        assert run["mean"] == pytest.approx(np.mean(accuracies))
        assert run["std"] == pytest.approx(np.std(accuracies, ddof=1))
        assert run["best"] == pytest.approx(max(accuracies))
        assert run["mean"] < 1
        all_rows = [*rows for rows in tables]
        matrix = confusion_matrix([row["truth"] for row in all_rows], [row["label"] for row in all_rows])
        assert run["confusion"] == matrix.tolist()
        assert list(run["recall"].values()) == pytest.approx(matrix.diagonal() / matrix.sum(axis=1))
        assert list(run["precision"].values()) == pytest.approx(matrix.diagonal() / matrix.sum(axis=0))
        confident_rows = [row for row in all_rows if float(row["confidence"]) >= 0.7]
        [point] = [point for point in run["coverage"] if point["threshold"] == 0.7]
        assert point["coverage"] == pytest.approx(len(confident_rows) / len(all_rows))
        split = read_table(f"out/{run['trials'][0]['split']}")
        assert [row["path"] for row in split if row["side"] == "test"] == [row["path"] for row in tables[0]]
        assert sum(row["side"] == "train" for row in split) == 4 * run["train_per_class"]


def test_trial_equals_separate_train_and_classify():
    assert main(["evaluate", "train", *TILED_TRIAL, "-o", "out", *SMALL_RECIPE]) == 0
    [trial] = read_results()["runs"][0]["trials"]
    split = read_table(f"out/{trial['split']}")
    assert len({(row["path"], row["side"]) for row in split}) == 15
    for side in "train", "test":
        lines = dict.fromkeys(f"{row['path']},{row['label']}" for row in split if row["side"] == side)
        Path(f"{side}.csv").write_text("\n".join(["path,label", *lines]))
    assert main(["train", "train.csv", "separate", *SMALL_RECIPE, "--tiles", "2x2", "--store", "empty-cache"]) == 0
    assert main(["classify", "separate", "test.csv", "--tiles", "2x2", "-o", "separate.csv"]) == 0
    expected_rows = read_table(f"out/{trial['predictions']}")
    for row in expected_rows:
        del row["truth"]
        assert Path(row.pop("path_root")) == Path("../..")
    assert read_table("separate.csv") == expected_rows


def test_notes_report_reused_dictionary_and_split_tiles():
    recipe = [*SMALL_RECIPE, "--set", "dictionary=model"]
    assert main(["evaluate", "train/*/0.png", *TILED_TRIAL, "-o", "out", *recipe]) == 0
    notes = read_results()["notes"]
    assert "dictionary is reused" in notes[0]
    assert "tiles were split" in notes[1]


def test_fixed_split_reports_duplicates_and_matches_classes_by_name():
    cv2.imwrite(f"test/{CLASS_NAMES[0]}/copy.jpg", cv2.imread(f"train/{CLASS_NAMES[0]}/1.png"))
    shutil.rmtree(f"test/{CLASS_NAMES[1]}")  # so that matching classes by index would fail
    assert main(["evaluate", "train", "--test", "test", "-o", "out", *FAST_RECIPE]) == 0
    results = read_results()
    assert "copy.jpg" in results["notes"][0]
    assert results["runs"][0]["recall"] == {CLASS_NAMES[0]: 1, CLASS_NAMES[1]: None, CLASS_NAMES[2]: 1}
