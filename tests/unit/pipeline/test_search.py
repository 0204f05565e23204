import pickle
from dataclasses import replace

import numpy as np
import pytest

import dtex
from dtex.datasets.synthetic import generate_texture
from dtex.execution.connection import ExecutionOptions
from dtex.pipeline.extraction import View
from dtex.pipeline.queries import create_held_out_blocks, create_query_blocks
from dtex.pipeline.search import search_shards

IMAGES = [
    generate_texture(class_index, sample_index, height=64, width=64)
    for class_index in range(6)
    for sample_index in range(8)
]
LABELS = np.repeat(range(6), 8)


def fit_classifier(workers=None, **settings):
    return dtex.TextureClassifier("fast", settings=settings, workers=workers).fit(IMAGES, LABELS)


def replace_views(model, changes):
    return replace(model, manifest=model.manifest.replace_views(**changes))


def find_held_out_neighbours(model):
    view_names = list(model.manifest.views)
    with ExecutionOptions().open_runner() as runner:
        blocks = create_held_out_blocks(runner, model, view_names, range(len(IMAGES)))
        neighbours = runner.compute_bag("Searching", search_shards(runner, model, blocks))
    return {name: np.concatenate([block[name] for block in neighbours]) for name in view_names}


def measure_search_graph_bytes(shard_count):
    classifier = fit_classifier(shards=shard_count)  # it owns the model's directory
    model = classifier.model_
    with ExecutionOptions().open_runner() as runner:
        blocks = create_query_blocks(runner, model, runner.create_bag([None]), 1)
        graph = dict(search_shards(runner, model, blocks).dask)
    return sum(len(pickle.dumps(task)) for task in graph.values())


@pytest.mark.parametrize("index", ["exact", "cells"])
def test_neighbours_are_independent_of_shard_and_thread_counts(index):
    unsharded = fit_classifier(workers=1, shards=1, index=index)
    sharded = fit_classifier(workers=7, shards=7, index=index)
    assert len(unsharded.model_.manifest.shards) == 1
    assert len(sharded.model_.manifest.shards) == 7
    np.testing.assert_equal(find_held_out_neighbours(sharded.model_), find_held_out_neighbours(unsharded.model_))
    np.testing.assert_array_equal(sharded.predict_proba(IMAGES[::5]), unsharded.predict_proba(IMAGES[::5]))


def test_stored_recall_equals_measured_recall():
    classifier = fit_classifier(index="cells", recall=0.9, shards=3)
    model = classifier.model_
    views = model.manifest.views
    approximate = find_held_out_neighbours(model)
    exact = find_held_out_neighbours(replace_views(model, {name: {"index": "exact"} for name in views}))
    for name, view in views.items():
        key_pairs = zip(approximate[name], exact[name], strict=True)
        recall = np.mean([np.isin(keys, exact_keys).mean() for keys, exact_keys in key_pairs])
        assert view.recall >= 0.9
        assert view.recall == pytest.approx(recall, abs=1e-3)
    assert min(view.recall for view in views.values()) < 1


def test_view_with_zero_weight_is_not_extracted(monkeypatch):
    classifier = fit_classifier(**{"klein.weight": 1e-4})
    extracted_names = set()
    get_extractor = View.get_extractor

    def record_view_name(view):
        extracted_names.add(view.name)
        return get_extractor(view)

    monkeypatch.setattr(View, "get_extractor", record_view_name)
    assert classifier.predict(IMAGES[:1]).tolist() == [0]
    assert classifier.weights_["klein"] == 0
    assert "klein" not in extracted_names
    assert extracted_names >= {name for name, weight in classifier.weights_.items() if weight}


def test_search_graph_size_is_at_most_linear_in_shard_count():
    assert measure_search_graph_bytes(16) < 4 * measure_search_graph_bytes(4)
