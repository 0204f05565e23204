"""Widening each approximate search until it meets the recipe's recall on held-out training samples."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtex.array_types import IntArray
from dtex.execution.runner import Runner
from dtex.model.reader import Model
from dtex.neighbours.registry import INDEXES
from dtex.neighbours.search import MISSING
from dtex.pipeline.queries import create_held_out_blocks
from dtex.pipeline.search import search_shards
from dtex.tasks.training.sampling import draw_balanced_indices, list_records

_QUERY_COUNT = 1000
_MIN_SAMPLE_COUNT = 12
_MAX_WIDTH = 4096

_logger = logging.getLogger(__name__)


def tune_indexes(runner: Runner, model: Model) -> Model:
    """Return the model with the smallest search width that meets the recall in each view, and that recall."""
    manifest = model.manifest
    min_recall = manifest.recipe.recall
    labels = [record.label for record in list_records(model)]
    for name, view in model.manifest.views.items():
        width = INDEXES[view.index].min_width
        if not width:
            continue
        sample_count = max(_MIN_SAMPLE_COUNT, _QUERY_COUNT // manifest.recipe.views[name].count_vectors(queries=True))
        sample_indices = draw_balanced_indices(labels, sample_count, manifest.recipe.seed)
        exact_keys = _search_held_out(runner, model, name, sample_indices, None)
        while True:
            recall = _measure_recall(_search_held_out(runner, model, name, sample_indices, width), exact_keys)
            _logger.debug("The view %s has recall %.4f at width %d", name, recall, width)
            if recall >= min_recall or width >= _MAX_WIDTH:
                break
            is_far_below = 1 - recall > 5 * (1 - min_recall)
            width = int(width * (2 if is_far_below else 1.25)) + 1
        manifest = manifest.replace_views(**{name: {"width": width, "recall": round(recall, 4)}})
    return replace(model, manifest=manifest)


def _search_held_out(
    runner: Runner, model: Model, view_name: str, sample_indices: Sequence[int], width: int | None
) -> IntArray:
    """Return the samples' neighbours at this search width, or their exact ones if it is None."""
    model = replace(model, manifest=model.manifest.replace_views(**{view_name: {"width": width or 1}}))
    blocks = create_held_out_blocks(runner, model, [view_name], sample_indices)
    neighbours = runner.compute_bag("Measuring recall", search_shards(runner, model, blocks, is_exact=width is None))
    return np.concatenate([block[view_name] for block in neighbours])


def _measure_recall(keys: IntArray, exact_keys: IntArray) -> float:
    """Distances are exact, so a key is a true neighbour if it is no farther than the last exact one."""
    hit_count = np.sum((keys <= exact_keys[:, -1:]) & (keys != MISSING))
    total_count = np.sum(exact_keys != MISSING)
    return float(hit_count / total_count) if total_count else 1.0
