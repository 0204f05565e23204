import numpy as np
import pytest
from sklearn.metrics import accuracy_score, jaccard_score

from dtex.datasets.annotations import build_array_annotations
from dtex.images.geometry import Box
from dtex.tasks.evaluation.pixel_metrics import ClassAlignment, compute_pixel_metrics, count_pixels


def test_metrics_equal_scikit_learn_with_classes_matched_by_name():
    random = np.random.default_rng(0)
    masks = random.integers(0, 4, (2, 30, 40))
    values = random.integers(0, 6, (2, 30, 40), np.uint8)
    truth = build_array_annotations(masks, classes="1=oxide,2=crack,3=new")
    alignment = ClassAlignment.from_classes(["oxide", "absent", "crack"], truth.classes)
    pairs = zip(values, truth.annotations, strict=True)
    confusion = sum(count_pixels(array, annotation, alignment, array.shape) for array, annotation in pairs)
    metrics = compute_pixel_metrics(confusion, alignment.classes)

    is_counted = (masks > 0) & (values > 0)
    true_names = np.array(["", "oxide", "crack", "new"])[masks[is_counted]]
    predicted_names = np.array(["", "blank", "unfamiliar", "oxide", "absent", "crack"])[values[is_counted]]
    labels = ["oxide", "crack", "new"]
    ious = jaccard_score(true_names, predicted_names, labels=labels, average=None)
    assert metrics["iou"] == pytest.approx(dict(zip(labels, ious, strict=True)) | {"absent": None})
    assert metrics["mean_iou"] == pytest.approx(ious.mean())
    assert metrics["pixel_accuracy"] == pytest.approx(accuracy_score(true_names, predicted_names))
    assert metrics["unfamiliar"] == pytest.approx(np.mean(predicted_names == "unfamiliar"))
    expected_error = np.sum(predicted_names == "crack") / np.sum(true_names == "crack") - 1
    assert metrics["area_error"]["crack"] == pytest.approx(expected_error)


def test_box_of_several_blocks_is_compared_with_its_part_of_the_mask():
    mask = np.random.default_rng(0).integers(1, 3, (12, 12), np.uint8).repeat(100, axis=0).repeat(100, axis=1)
    classes, [annotation] = build_array_annotations([mask])
    box = Box(50, 70, 1100, 1050)
    alignment = ClassAlignment.from_classes(classes, classes)
    confusion = count_pixels(mask[box.slices] + 2, annotation, alignment, mask.shape, box)
    np.testing.assert_array_equal(confusion[:, 3:], np.diag(np.bincount(mask[box.slices].ravel())[1:]))
