"""Classifying the windows of large images, in a pass at the full window size and one at a smaller size."""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from math import prod
from typing import NamedTuple

import numpy as np

from dtex.array_types import BoolArray
from dtex.execution.batches import Batch
from dtex.execution.crash_isolation import isolate_crashes
from dtex.execution.runner import Runner
from dtex.model.reader import Model
from dtex.pipeline.decisions import DecisionRule, predict_labels
from dtex.pipeline.queries import create_query_blocks, estimate_query_bytes
from dtex.pipeline.scoring import ViewScores, fuse_views, score_block
from dtex.pipeline.search import search_shards
from dtex.tasks.segmentation.refinement import select_small_windows
from dtex.tasks.segmentation.voting import WINDOW_DTYPE, count_votes
from dtex.tasks.segmentation.window_queries import WindowedImage, extract_window_queries
from dtex.tasks.segmentation.windows import create_tile_layouts

_MAX_TASK_BYTES = 48_000_000  # of one task's queries


class WindowPlan(NamedTuple):
    """How windows are classified. Their sizes are in the model's pixels."""

    model: Model
    rule: DecisionRule
    window_size: int
    small_window_size: int


class WindowPredictions(NamedTuple):
    """One image's grids of `WINDOW_DTYPE` at both sizes. `is_scored` marks the small windows that were classified."""

    windows: np.ndarray
    small_windows: np.ndarray
    is_scored: BoolArray


def classify_windows(runner: Runner, plan: WindowPlan, images: Sequence[WindowedImage]) -> list[WindowPredictions]:
    """Classify every full window of each image, then the small windows where the full ones are uncertain."""
    model, rule, window_size, small_window_size = plan
    full_selections = [image.select_windows(window_size) for image in images]
    grids = _classify_selected_windows(runner, model, images, rule, window_size, full_selections)
    selections = []
    for image, grid in zip(images, grids, strict=True):
        selection = image.select_windows(small_window_size)
        if (grid["label"] < 0).any():
            selection[:] = False
        else:
            selection &= select_small_windows(grid, count_votes(grid, len(model.classes)), selection.shape)
        selections.append(selection)
    small_rule = rule._replace(false_positive_rate=0)
    small_grids = _classify_selected_windows(runner, model, images, small_rule, small_window_size, selections)
    return list(map(WindowPredictions, grids, small_grids, selections, strict=True))


@isolate_crashes
def _classify_selected_windows(
    runner: Runner,
    model: Model,
    images: Sequence[WindowedImage],
    rule: DecisionRule,
    window_size: int,
    selections: Sequence[BoolArray],
) -> list[np.ndarray]:
    """Return a grid of `WINDOW_DTYPE` for each image. A window outside its mask in `selections` has no features."""
    max_window_count = max(1, _MAX_TASK_BYTES // estimate_query_bytes(model))
    grids = [np.zeros(selection.shape, WINDOW_DTYPE) for selection in selections]
    batches: list[Batch] = []
    destinations = []
    for image, selection, grid in zip(images, selections, grids, strict=True):
        layouts = create_tile_layouts(image.shape, window_size, max_window_count)
        tiles = [image.create_tile(layout, selection[layout.grid_slices]) for layout in layouts]
        tiles = [tile for tile in tiles if tile.is_selected.any()]
        destinations += [grid[tile.layout.grid_slices] for tile in tiles]
        # A task that decodes the full file takes as many tiles as it can hold.
        decodes_file = image.pixels is None and image.sample.region_access is None
        tiles_per_batch = max(1, max_window_count // prod(layouts[0].grid_shape)) if decodes_file else 1
        batches += map(Batch.from_samples, batched(tiles, tiles_per_batch, strict=False))
    if not batches:
        return grids

    queries = runner.map_batches(partial(extract_window_queries, model), batches)
    blocks = create_query_blocks(runner, model, queries, max_window_count)
    scores = runner.map_bags(score_block, blocks, search_shards(runner, model, blocks))
    predictions = runner.map_bags(partial(_predict_windows, rule), scores)
    joined = runner.join_bag(f"Mapping with {window_size}-pixel windows", predictions, np.concatenate)

    offsets = np.cumsum([destination.size for destination in destinations[:-1]], dtype=int)
    for destination, tile_predictions in zip(destinations, np.split(joined, offsets), strict=True):
        destination[:] = tile_predictions.reshape(destination.shape)
    return grids


def _predict_windows(rule: DecisionRule, scores: ViewScores) -> np.ndarray:
    decisions = predict_labels(rule, fuse_views(rule.manifest, scores))
    windows = np.empty(len(scores.infos), WINDOW_DTYPE)
    windows["label"] = decisions.labels
    windows["score"] = np.nan_to_num(decisions.in_distribution_scores)
    windows["has_features"] = ~np.isnan(scores.values[:, :, 0]).all(axis=1)
    windows["is_familiar"] = windows["has_features"] & (np.array(decisions.statuses) == "ok")
    return windows
