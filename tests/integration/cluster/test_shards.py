"""A memory bank that the workers cannot each cache stays divided among them."""

from collections import Counter

import pytest
from support.cluster import classify_images, get_model_contents, open_runner

from dtex.config.overrides import build_recipe
from dtex.model.reader import Model
from dtex.tasks.inputs import collect_samples
from dtex.tasks.parameters import TilingParameters
from dtex.tasks.training.train import train_model


@pytest.fixture
def list_reads(cluster, monkeypatch):
    """Treat every memory bank as large, and return a function that lists each read's process, view and shard."""
    monkeypatch.setattr("dtex.execution.cluster.shard_access.MAX_CACHED_FRACTION", 1e-9)
    log_path = cluster.trigger_directory / "shard-reads"
    log_path.touch()
    return lambda: [line.split() for line in log_path.read_text().splitlines()]


def test_each_shard_is_read_once_across_waves(cluster, images, baseline, model_copy, list_reads, small_waves):
    with open_runner(cluster.address) as runner:
        assert classify_images(runner, Model.open(model_copy), images.test) == baseline.predictions
    reads = list_reads()
    assert sorted(read[1:] for read in reads) == [[view, shard] for view in ("sift", "tone") for shard in "012"]
    assert sorted(Counter(process_id for process_id, _, _ in reads).values()) == [2, 4]


def test_shards_of_killed_worker_move(cluster, images, baseline, model_copy, list_reads):
    (cluster.trigger_directory / "kill-search_shard").touch()
    with open_runner(cluster.address) as runner:
        assert classify_images(runner, Model.open(model_copy), images.test) == baseline.predictions
    assert not (cluster.trigger_directory / "kill-search_shard").exists()
    assert 6 < len(list_reads()) <= 16


def test_vectors_are_read_from_model_if_holder_fails(cluster, images, baseline, model_copy, list_reads):
    (cluster.trigger_directory / "fail-shard-requests").touch()
    with open_runner(cluster.address) as runner:
        assert classify_images(runner, Model.open(model_copy), images.test) == baseline.predictions
    assert len(list_reads()) > 6


def test_training_reads_each_shard_once(cluster, images, list_reads, tmp_path):
    recipe = build_recipe("fast", {"views": "oriented,tails", "shards": 3, "index": "cells", "map": "none"})
    dataset = collect_samples(images.train, labelled=True)
    contents = []
    for index, scheduler in enumerate(["threads", cluster.address]):
        with open_runner(scheduler) as runner:
            model = train_model(runner, tmp_path / str(index), recipe, dataset, TilingParameters()).model
        contents.append(get_model_contents(model))
    assert contents[0] == contents[1]
    expected_reads = [[view, shard] for view in ("oriented", "tails") for shard in "012"]
    assert sorted(read[1:] for read in list_reads()) == expected_reads
