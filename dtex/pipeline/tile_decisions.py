"""Deciding on a sample that is much larger than the training samples, from tiles of their size."""

from collections.abc import Sequence
from math import exp, log

import numpy as np

from dtex.classifiers.novelty import compute_tile_threshold
from dtex.images.geometry import Box
from dtex.pipeline.decisions import DecisionRule, Decisions, get_status, predict_labels
from dtex.pipeline.extraction import SampleInfo
from dtex.pipeline.scoring import FusedScores

_MIN_SCORE = 1e-4  # the resolution of stored percentiles


def combine_tiles(rule: DecisionRule, boxes_by_sample: Sequence[Sequence[Box]], blocks: list[FusedScores]) -> Decisions:
    """Return one decision for each sample: the label of its tiles' mean scores, and the status of its worst tile."""
    tiles = FusedScores.from_parts(blocks)
    decisions = []
    start = 0
    for boxes in boxes_by_sample:
        stop = start + len(boxes)
        decisions.append(_combine_sample(rule, boxes, tiles.select_samples(range(start, stop))))
        start = stop
    return Decisions.from_parts(decisions)


def _combine_sample(rule: DecisionRule, boxes: Sequence[Box], tiles: FusedScores) -> Decisions:
    # A tile that was decoded but has no features is transparent, and is skipped.
    error_indices = [index for index, info in enumerate(tiles.infos) if info.error_message and not info.is_decoded]
    opaque_indices = [index for index, info in enumerate(tiles.infos) if not info.error_message]
    if error_indices or not opaque_indices:
        return predict_labels(rule, tiles.select_samples(error_indices[:1] or [0]))

    tiles = tiles.select_samples(opaque_indices)
    sample_info = SampleInfo(
        is_blank=all(info.is_blank for info in tiles.infos), brightness=max(info.brightness for info in tiles.infos)
    )
    # A slide may be mostly empty background, which says nothing about its class.
    counts_blank_tiles = rule.manifest.training_statistics.has_blank or sample_info.is_blank
    is_counted = [counts_blank_tiles or not info.is_blank for info in tiles.infos]
    mean_scores = tiles.values[is_counted].mean(axis=0, keepdims=True)
    scores = FusedScores([sample_info], mean_scores, tiles.in_distribution_scores.min(keepdims=True))
    decision = predict_labels(rule._replace(false_positive_rate=0), scores)
    outlier = _find_outlying_tile(rule, int(decision.labels[0]), tiles) if decision.statuses[0] == "ok" else None
    if outlier:
        index, reason = outlier
        box = boxes[opaque_indices[index]]
        decision.statuses[0] = "unfamiliar"
        decision.reasons[0] = f"the tile at x={box.x}, y={box.y}: {reason}"
    elif decision.statuses[0] == "ok":
        # No single tile may be conclusive where all are doubtful. Their mean varies no more than one tile's score.
        is_doubtful = float(tiles.in_distribution_scores[is_counted].mean()) < rule.min_score
        decision.statuses[0], decision.reasons[0] = get_status(rule.manifest, sample_info, is_doubtful)
    return decision


def _find_outlying_tile(rule: DecisionRule, label: int, tiles: FusedScores) -> tuple[int, str] | None:
    """Return a tile that is unlike every class, or unlike `label`, and the reason. The two tests share the rate."""
    calibration = rule.manifest.calibration
    tile_count, class_count = tiles.values.shape
    tests_label = bool(calibration.label_scores) and class_count > 1
    test_count = 2 * tile_count if tests_label else tile_count
    held_out_count = calibration.held_out_count or calibration.held_out_regions

    # In-distribution scores approach 0 without reaching it, so their tail is extrapolated in logarithms.
    log_percentiles = [log(max(score, _MIN_SCORE)) for score in calibration.in_distribution_percentiles]
    threshold = exp(compute_tile_threshold(log_percentiles, held_out_count, rule.false_positive_rate, test_count))
    for index in np.argsort(tiles.in_distribution_scores, kind="stable").tolist():
        is_out_of_distribution = max(tiles.in_distribution_scores[index], _MIN_SCORE) < threshold
        status, reason = get_status(rule.manifest, tiles.infos[index], is_out_of_distribution)
        if status != "ok":
            return index, reason

    index = int(tiles.values[:, label].argmin())
    threshold = compute_tile_threshold(calibration.label_scores, held_out_count, rule.false_positive_rate, test_count)
    if tests_label and tiles.values[index, label] < threshold:
        return index, f"most like the class {list(rule.manifest.classes)[tiles.values[index].argmax()]!r}"
    return None
