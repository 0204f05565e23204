"""From the predictions for an image's windows to a value for each pixel."""

import numpy as np

from dtex.array_types import BoolArray
from dtex.pipeline.decisions import DecisionRule
from dtex.tasks.segmentation.refinement import ScoreThresholds, refine_votes
from dtex.tasks.segmentation.voting import BLANK, TRANSPARENT, count_votes, resize_nearest
from dtex.tasks.segmentation.window_classification import WindowPredictions


def render_values(
    rule: DecisionRule, predictions: WindowPredictions, is_blank: BoolArray, is_transparent: BoolArray
) -> np.ndarray:
    """Return the map's values, in the shape of the two masks."""
    windows, small_windows, is_scored = predictions
    median_score = rule._replace(false_positive_rate=0.5).min_score
    thresholds = ScoreThresholds(rule.min_score, median_score, marks_gaps=rule.false_positive_rate > 0)
    votes = count_votes(windows, len(rule.manifest.classes))
    point_values = refine_votes(windows, votes, small_windows, is_scored, is_transparent | is_blank, thresholds)
    values = resize_nearest(point_values, is_blank.shape)
    values[is_blank] = BLANK
    values[is_transparent] = TRANSPARENT
    return values
